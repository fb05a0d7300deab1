"""An MCP tool's result as the plain value that a script expects. A result that breaks its schema still arrives."""

import base64
import json
from contextlib import suppress
from typing import Any

from codemode.sources.responses import from_text

_REST = "_content"
_MAX_SUMMARY = 100


def output_schema(tool: dict[str, Any]) -> dict[str, Any] | None:
    """The schema of what `value_of` gives."""
    schema: dict[str, Any] | None = tool["outputSchema"]
    if not (schema and _wraps(tool)):
        return schema
    inner = schema["properties"]["result"]
    if _is_text(inner):
        return None  # It may hold JSON.
    return inner | {"$defs": schema["$defs"]} if "$defs" in schema else inner  # type: ignore[no-any-return]


def failure_of(result: dict[str, Any]) -> str | None:
    """The server's message, if the result is an error."""
    if not result.get("isError"):
        return None
    blocks = [_flat(block) for block in _blocks(result)]
    lines = [block["text"] for block in blocks if isinstance(block.get("text"), str) and block["text"]]
    structured = result.get("structuredContent")
    if structured not in (None, {}) and structured not in map(from_text, lines):
        lines.append(json.dumps(structured, ensure_ascii=False))
    return "\n".join(lines) or "the call failed"


def value_of(tool: dict[str, Any], result: dict[str, Any]) -> Any:
    """The value of a result that isn't an error."""
    blocks = _blocks(result)
    if (structured := result.get("structuredContent")) is None:
        values = [_from_block(block) for block in blocks]
        return values if len(values) > 1 else next(iter(values), None)
    wrapped = _wraps(tool) and isinstance(structured, dict) and list(structured) == ["result"]
    if rest := [block for block in blocks if not _is_text_block(block)] if wrapped else _beyond(structured, blocks):
        whole = structured if isinstance(structured, dict) and _REST not in structured else {"result": structured}
        return whole | {_REST: [_from_block(block) for block in rest]}
    if not wrapped:
        return structured
    value = structured["result"]
    return (
        from_text(value) if isinstance(value, str) and _is_text(tool["outputSchema"]["properties"]["result"]) else value
    )


def _beyond(structured: Any, blocks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The blocks that say more than the structured content. Servers repeat that as text, or sum it up in a line."""
    own = [structured, *(structured.values() if isinstance(structured, dict) else ())]
    texts = [block["text"] for block in blocks if _is_text_block(block)]
    is_line = len(texts) == 1 and "\n" not in texts[0] and isinstance(from_text(texts[0]), str)
    is_summary = is_line and len(texts[0]) <= min(_MAX_SUMMARY, len(json.dumps(structured, ensure_ascii=False)))
    return [
        block
        for block in blocks
        if not (_is_text_block(block) and (is_summary or block["text"] in own or from_text(block["text"]) in own))
    ]


def _wraps(tool: dict[str, Any]) -> bool:
    """Structured content must be an object, so Python servers send any other value as {"result": value}.

    A class of the author's with that one field has its own name as its title.
    """
    schema = tool["outputSchema"] or {}
    marked = schema.get("x-fastmcp-wrap-result") or str(schema.get("title", "Output")).endswith("Output")
    return (
        bool(marked)
        and isinstance(schema.get("properties"), dict)
        and list(schema["properties"]) == schema.get("required") == ["result"]
        and isinstance(schema["properties"]["result"], dict)
    )


def _is_text(schema: dict[str, Any]) -> bool:
    return schema.get("type") == "string"


def _blocks(result: dict[str, Any]) -> list[dict[str, Any]]:
    content = result.get("content") or []
    listed = content if isinstance(content, list) else [content]
    return [block if isinstance(block, dict) else {"type": "text", "text": str(block)} for block in listed]


def _is_text_block(block: dict[str, Any]) -> bool:
    return block.get("type") == "text" and isinstance(block.get("text"), str)


def _flat(block: dict[str, Any]) -> dict[str, Any]:
    return block | block["resource"] if isinstance(block.get("resource"), dict) else block


def _from_block(block: dict[str, Any]) -> Any:
    if _is_text_block(block):
        return from_text(block["text"])
    left_out = ("resource", "annotations", "_meta")
    plain = {key: value for key, value in _flat(block).items() if key not in left_out and value is not None}
    for key in plain.keys() & {"data", "blob"}:
        with suppress(TypeError, ValueError):  # What isn't base64 is passed on as it came.
            plain[key] = base64.b64decode(plain[key])
    return plain
