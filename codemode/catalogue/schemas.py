"""Reading JSON Schemas as they come: from other people's servers, so perhaps malformed, cyclic or very deep."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from codemode.registry.tools import ToolSpec

Schema = dict[str, Any]
HIDDEN = {"x-hidden": True}
"""A property that is accepted but not worth showing, such as one that only an API's server sets."""
_MAX_PARTS = 64


def input_of(spec: ToolSpec) -> Schema:
    """The tool's input schema, or a stand-in if that can't be worked out."""
    try:
        return spec.input_schema
    except Exception:  # One broken tool mustn't cost the catalogue. Calling it tells what is wrong.
        return {"additionalProperties": True}


def output_of(spec: ToolSpec) -> Schema | None:
    """The tool's output schema; None if it has none, or it can't be worked out."""
    try:
        return spec.output_schema
    except Exception:
        return None


def mapping(schema: Schema, keyword: str) -> Schema:
    """The keyword's value if it is a dict, else an empty one. A schema from elsewhere may hold anything."""
    return value if isinstance(value := schema.get(keyword), dict) else {}


def sequence(schema: Schema, keyword: str) -> list[Any]:
    """The keyword's value if it is a list, else an empty one."""
    return list(value) if isinstance(value := schema.get(keyword), list | tuple) else []


def text(schema: Schema, keyword: str) -> str:
    """The keyword's value if it is a string, else an empty one."""
    return value if isinstance(value := schema.get(keyword), str) else ""


def required(schema: Schema) -> list[str]:
    return [name for name in sequence(schema, "required") if isinstance(name, str)]


def alternatives(schema: Schema) -> list[Any]:
    """Without those that match nothing, which is how zod writes `undefined`."""
    parts = sequence(schema, "anyOf") or sequence(schema, "oneOf")
    return [part for part in parts if part is not False and not (isinstance(part, dict) and part.get("not") == {})]


def target(reference: str, root: Schema) -> Any:
    """What a $ref within the document points to. Anything else is unknown, and never fetched."""
    if reference != "#" and not reference.startswith("#/"):
        return None
    node: Any = root
    for step in reference.split("/")[1:]:
        key = unquote(step).replace("~1", "/").replace("~0", "~")
        if isinstance(node, list):
            node = {str(index): item for index, item in enumerate(node)}
        node = node.get(key) if isinstance(node, dict) else None
    return node


def flattened(schema: Any, root: Schema) -> Schema:
    """One schema that says what this one, its $ref and its allOf say. The nearest keyword wins."""
    merged: Schema = {}
    properties: Schema = {}
    needed: list[str] = []
    for part in _parts(schema, root):
        merged = part | merged
        needed += required(part)
        for name, member in mapping(part, "properties").items():
            properties[str(name)] = {"allOf": [properties[name], member]} if name in properties else member
    for name in needed:
        properties.setdefault(name, True)
    return merged | {"properties": properties, "required": needed}


def _parts(schema: Any, root: Schema) -> Iterator[Schema]:
    pending, seen = [schema], set[int]()
    while pending and len(seen) < _MAX_PARTS:
        if isinstance(part := pending.pop(), dict) and id(part) not in seen:
            seen.add(id(part))
            yield part
            pending += [*reversed(sequence(part, "allOf")), target(text(part, "$ref"), root)]
