"""An MCP tool's result as the plain value that a script expects."""

import base64
import json
from typing import Any


def output_schema(tool: dict[str, Any]) -> dict[str, Any] | None:
    """The schema of what `value_of` gives."""
    schema: dict[str, Any] | None = tool.get("outputSchema")
    if not (schema and _wraps(tool)):
        return schema
    inner = schema["properties"]["result"]
    if _is_text(inner):
        return None  # It may hold JSON.
    return inner | {"$defs": schema["$defs"]} if "$defs" in schema else inner  # type: ignore[no-any-return]


def value_of(tool: dict[str, Any], result: dict[str, Any]) -> Any:
    blocks = result.get("content", [])
    if result.get("isError"):
        raise RuntimeError("\n".join(block["text"] for block in blocks if "text" in block) or "the call failed")
    if (structured := result.get("structuredContent")) is not None:
        if not _wraps(tool):
            return structured
        value = structured["result"]
        return _from_text(value) if _is_text(tool["outputSchema"]["properties"]["result"]) else value
    values = [_from_block(block) for block in blocks]
    return values if len(values) > 1 else next(iter(values), None)


def _wraps(tool: dict[str, Any]) -> bool:
    """Structured content must be an object, so Python servers send any other value as {"result": value}.

    A class of the author's with that one field has its own name as its title.
    """
    schema = tool.get("outputSchema") or {}
    marked = schema.get("x-fastmcp-wrap-result") or str(schema.get("title", "Output")).endswith("Output")
    return (
        bool(marked)
        and list(schema.get("properties", ())) == schema.get("required") == ["result"]
        and isinstance(schema["properties"]["result"], dict)
    )


def _is_text(schema: dict[str, Any]) -> bool:
    return schema.get("type") == "string"


def _from_block(block: dict[str, Any]) -> Any:
    if block["type"] == "text":
        return _from_text(block["text"])
    plain = block | block.get("resource", {})
    return {
        key: base64.b64decode(value) if key in ("data", "blob") else value
        for key, value in plain.items()
        if key not in ("resource", "annotations", "_meta")
    }


def _from_text(text: str) -> Any:
    """Only an object or an array counts as JSON: "007" and "1e5" may well be names."""
    try:
        return json.loads(text) if text.lstrip().startswith(("{", "[")) else text
    except (ValueError, RecursionError):
        return text
