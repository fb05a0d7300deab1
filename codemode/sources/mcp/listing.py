"""A server's list of tools, with each odd entry mended or left out."""

from collections.abc import Callable
from typing import Any

from codemode.registry.json_schema import validator_of

Tool = dict[str, Any]


def mended(listed: list[Any], fault_in: Callable[[dict[str, Any]], str | None] | None) -> tuple[list[Tool], list[str]]:
    """The tools that can be used, and a remark on each one that was changed or skipped."""
    tools: dict[str, Tool] = {}  # By name, since pages may overlap.
    remarks: dict[str, None] = {}
    for place, entry in enumerate(listed, 1):
        if not (isinstance(entry, dict) and isinstance(name := entry.get("name"), str) and name):
            remarks[f"entry {place} of its list of tools has no name, and is skipped"] = None
            continue
        if not isinstance(schema := entry.get("inputSchema"), dict) or not _can_be_an_object(schema):
            remarks[f"the tool {name!r} has no inputSchema for an object, so its arguments aren't checked"] = None
            schema = {"type": "object", "additionalProperties": True}
        schema = {key: value for key, value in schema.items() if value is not None}
        if fault_in and (fault := fault_in(schema)):
            remarks[f"the tool {name!r} is skipped: {fault}"] = None
            continue
        try:
            validator_of(schema)
        except ValueError as error:
            remarks[f"the tool {name!r}: {error}, so only the server checks its arguments"] = None
            schema = _names_only(schema)
        texts = [text for key in ("description", "title") if isinstance(text := entry.get(key), str) and text]
        tools[name] = {
            "name": name,
            "description": next(iter(texts), ""),
            "inputSchema": schema,
            "outputSchema": output if isinstance(output := entry.get("outputSchema"), dict) else None,
            "annotations": hints if isinstance(hints := entry.get("annotations"), dict) else {},
        }
    return list(tools.values()), list(remarks)


def _can_be_an_object(schema: dict[str, Any]) -> bool:
    kind = schema.get("type") or "object"
    sound = isinstance(schema.get("properties") or {}, dict) and isinstance(schema.get("required") or [], list)
    return sound and "object" in (kind if isinstance(kind, list) else [kind])


def _names_only(schema: dict[str, Any]) -> dict[str, Any]:
    """What a model can still learn from a broken schema: the parameters, and what is said of each."""
    properties = {
        name: {"description": part["description"]}
        if isinstance(part, dict) and isinstance(part.get("description"), str)
        else {}
        for name, part in (schema.get("properties") or {}).items()
    }
    required = [name for name in properties if name in (schema.get("required") or ())]
    return {"type": "object", "properties": properties, "required": required}
