"""OpenAPI's schemas as JSON Schema 2020-12, each with the definitions that it needs.

The import only checks that references lead somewhere. A schema is converted when a tool first needs it.
"""

import math
import re
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, Literal
from urllib.parse import unquote

from codemode.sources.openapi.references import Node, References, UnusableError

Schema = dict[str, Any]
Direction = Literal["request", "response"]

_ONE = ("items", "additionalProperties", "not", "contains", "propertyNames", "if", "then", "else")
_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_MAPS = ("properties", "patternProperties", "dependentSchemas")
_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_NUMBERS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_HIDDEN_BY = {"request": "readOnly", "response": "writeOnly"}
# In some documents each schema leads to all the others. What lies past the nearest is left for the server to check.
_MAX_FIELDS = {"request": 1500, "response": 300}
_MAX_NOTE = 300
_MAX_PARTS = 64

BYTES: Schema = {"type": "string", "x-python-type": "bytes"}
FILE: Schema = {
    "anyOf": [
        BYTES,
        {
            "title": "Upload",
            "type": "object",
            "properties": {"content": BYTES, "filename": {"type": "string"}, "content_type": {"type": "string"}},
            "required": ["content"],
            "additionalProperties": False,
        },
    ]
}


def note(text: object, limit: int = _MAX_NOTE) -> str:
    """A description on one line, cut after a sentence if it is long."""
    words = " ".join(text[: 2 * limit].split()) if isinstance(text, str) else ""
    if len(words) <= limit:
        return words
    sentences, stop, _ = words[:limit].rpartition(". ")
    return f"{sentences}." if stop else f"{words[: limit - 3]}..."


def is_set(flag: object) -> bool:
    """Whether a flag is true, also in quotes or as YAML 1.1 spells it."""
    return flag is True or (isinstance(flag, str) and flag.lower() in ("true", "yes", "on"))


def is_binary(schema: Schema) -> bool:
    """Whether a schema stands for raw bytes, as 3.0 or 3.1 says it."""
    raw = "contentMediaType" in schema and "contentEncoding" not in schema and "contentSchema" not in schema
    return raw or schema.get("format") == "binary" or schema.get("type") == "file"


class Schemas:
    """The schemas of one document. Tools share the converted definitions, and must not change them."""

    def __init__(self, references: References) -> None:
        self._references = references
        self._sound: set[str] = set()
        self._broken: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._taken: set[str] = set()
        self._converted: dict[tuple[str, Direction], tuple[Any, list[str]]] = {}
        self._lock = threading.RLock()

    def check(self, node: Node) -> None:
        """Raise UnusableError unless every reference that this schema leads to can be followed."""
        reached_from: dict[str, str | None] = dict.fromkeys(self._referred(node))
        pending = list(reached_from)
        while pending:
            if (address := pending.pop()) in self._sound:
                continue
            try:
                if address in self._broken:
                    raise UnusableError(self._broken[address])
                new = [one for one in self._referred(self._references.target(address)) if one not in reached_from]
            except UnusableError as error:
                culprit: str | None = address
                while culprit is not None:  # The next operation that comes this way stops sooner.
                    self._broken[culprit], culprit = str(error), reached_from[culprit]
                raise
            reached_from |= dict.fromkeys(new, address)
            pending += new
        self._sound.update(reached_from)

    def convert(self, node: Node, direction: Direction, needs: list[str]) -> Any:
        """One schema. The addresses that it refers to are added to `needs`, for `complete`."""
        with self._lock:
            return self._convert(node.value, node.file, direction, needs, frozenset())

    def complete(self, schema: Schema, direction: Direction, needs: Iterable[str]) -> Schema:
        """A schema with its definitions under `$defs`, the nearest first."""
        definitions: Schema = {}
        pending, room = deque(needs), _MAX_FIELDS[direction]
        with self._lock:
            while pending:
                if (name := self._name(address := pending.popleft())) in definitions:
                    continue
                if room <= 0:
                    definitions[name] = True
                    continue
                if (address, direction) not in self._converted:
                    own: list[str] = []
                    self._converted[address, direction] = (
                        self.convert(self._references.target(address), direction, own),
                        own,
                    )
                definitions[name], further = self._converted[address, direction]
                pending += further
                room -= 1 + _count_fields(definitions[name])
        return schema | {"$defs": definitions} if definitions else schema

    def parts(self, node: Node, keywords: tuple[str, ...] = ("allOf",)) -> Iterator[Node]:
        """A schema, and those that it takes in through `$ref` and these keywords."""
        pending, seen = [node], set[int]()
        while pending and len(seen) < _MAX_PARTS:
            value, file = part = pending.pop()
            if isinstance(value, dict) and id(value) not in seen:
                seen.add(id(value))
                yield part
                pending += [Node(one, file) for keyword in keywords for one in _list(value, keyword)]
                if "$ref" in value:
                    pending.append(self._references.target(self._references.address(value["$ref"], file)))

    def _referred(self, node: Node) -> list[str]:
        found, pending = [], [node.value]
        while pending:
            if not isinstance(schema := pending.pop(), dict):
                continue
            for keyword, value in schema.items():
                if keyword == "$ref":
                    found.append(self._references.address(value, node.file))
                elif keyword in _MAPS and isinstance(value, dict):
                    pending += value.values()
                elif keyword in _LISTS and isinstance(value, list):
                    pending += value
                elif keyword in _ONE:
                    pending.append(value)
        return found

    def _name(self, address: str) -> str:
        if address not in self._names:
            last = re.sub(r"\.(json|ya?ml)#?$", "", unquote(address)).rpartition("/")[2]
            name = base = re.sub(r"[^\w.-]+", "_", last, flags=re.ASCII) or "Schema"
            if name in self._taken:
                name = f"{base}__{len(self._taken)}"
            self._taken.add(name)
            self._names[address] = name
        return self._names[address]

    def _convert(self, given: Any, file: str, direction: Direction, needs: list[str], hidden: frozenset[str]) -> Any:
        """Only sound keywords are kept: real documents have many slips, and one would make the whole schema invalid."""
        if not isinstance(given, dict):
            return given if isinstance(given, bool) else {}
        schema = _plain_keywords(given)
        if is_binary(given):
            return BYTES | {key: schema[key] for key in ("description",) if key in schema}
        if given.keys() & {"properties", "required", "allOf"}:
            hidden |= self._hidden(Node(given, file), direction)

        def inner(value: Any, hidden: frozenset[str] = frozenset()) -> Any:
            return self._convert(value, file, direction, needs, hidden)

        if "$ref" in given:
            needs.append(address := self._references.address(given["$ref"], file))
            schema["$ref"] = f"#/$defs/{self._name(address)}"
        schema |= {key: inner(given[key]) for key in _ONE if isinstance(given.get(key), dict | bool)}
        schema |= {key: [inner(one, hidden) for one in _list(given, key)] for key in _LISTS if _list(given, key)}
        for key in _MAPS:
            if isinstance(members := given.get(key), dict):
                schema[key] = {str(name): inner(member) for name, member in members.items()}
        if not all(map(_compiles, schema.get("patternProperties", ()))):
            del schema["patternProperties"]
            schema.pop("additionalProperties", None)
        if "oneOf" in schema and "anyOf" not in schema:  # Alternatives often overlap, and the server tells them apart.
            schema["anyOf"] = schema.pop("oneOf")
        if required := [str(name) for name in _list(given, "required") if str(name) not in hidden]:
            schema["required"] = list(dict.fromkeys(required))
        for name in hidden & schema.get("properties", {}).keys():
            # What was read may be sent back as it is, so the field is still accepted.
            schema["properties"][name] = {"x-hidden": True}
        return _or_null(schema) if is_set(given.get("nullable")) or is_set(given.get("x-nullable")) else schema

    def _hidden(self, node: Node, direction: Direction) -> set[str]:
        """The properties that don't travel in this direction."""
        flag = _HIDDEN_BY[direction]
        return {
            name
            for value, file in self.parts(node)
            if isinstance(value.get("properties"), dict)
            for name, member in value["properties"].items()
            if any(is_set(part.value.get(flag)) for part in self.parts(Node(member, file)))
        }


def _plain_keywords(given: Schema) -> Schema:
    """The keywords that hold no further schemas."""
    schema: Schema = {key: given[key] for key in ("const", "default") if key in given}
    schema |= {key: given[key] for key in ("title", "format") if isinstance(given.get(key), str)}
    numbers = {key: found for key in _NUMBERS + _COUNTS if key in given and (found := _number(given[key])) is not None}
    schema |= {key: one for key, one in numbers.items() if key in _NUMBERS or (type(one) is int and one >= 0)}
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if is_set(given.get(exclusive)) and bound in schema:  # As 3.0 writes it.
            schema[exclusive] = schema.pop(bound)
    if not (isinstance(step := schema.pop("multipleOf", 0), float) or step <= 0):  # 19.99 is no multiple of 0.01.
        schema["multipleOf"] = step
    listed = given["type"] if isinstance(given.get("type"), list) else [given.get("type", "")]
    if kinds := [kind for kind in _TYPES if kind in listed or (kind == "null" and None in listed)]:
        schema["type"] = kinds if len(kinds) > 1 else kinds[0]
    if schema.get("format") == "int-or-string":
        schema["type"] = ["string", "integer"]
    if choices := _list(given, "enum"):
        # YAML reads `enum: [1.0, true]` as a number and a bool, whatever the type says.
        as_text = schema.get("type") == "string"
        if schema.get("type") in ("integer", "number"):
            choices = [one if (number := _number(one)) is None else number for one in choices]
        schema["enum"] = [str(one).lower() if as_text and isinstance(one, int | float) else one for one in choices]
    if is_set(given.get("uniqueItems")):
        schema["uniqueItems"] = True
    if isinstance(pattern := given.get("pattern"), str) and _compiles(pattern):
        schema["pattern"] = pattern
    if description := note(given.get("description")):
        schema["description"] = description
    return schema


def _number(value: object) -> int | float | None:
    """A finite number, also from one in quotes. One that is whole is an int."""
    if type(value) is int:
        return value
    try:
        number = float(value) if isinstance(value, str | float) else math.nan
    except ValueError:
        return None
    return int(number) if number.is_integer() else number if math.isfinite(number) else None


def _count_fields(schema: Any) -> int:
    """Those of a converted schema, and of the schemas that it is combined from."""
    if not isinstance(schema, dict):
        return 0
    return len(schema.get("properties", ())) + sum(_count_fields(part) for key in _LISTS for part in _list(schema, key))


def _or_null(schema: Schema) -> Schema:
    if schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "not", "const"}:
        about = {key: schema.pop(key) for key in ("description", "default") if key in schema}
        return {"anyOf": [schema, {"type": "null"}]} | about
    if "type" in schema:
        kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
        schema["type"] = list(dict.fromkeys([*kinds, "null"]))
    if None not in schema.get("enum", [None]):
        schema["enum"] = [*schema["enum"], None]
    return schema


def _list(schema: Schema, keyword: str) -> list[Any]:
    return value if isinstance(value := schema.get(keyword), list) else []


@lru_cache(maxsize=4096)
def _compiles(pattern: str) -> bool:
    """Patterns come in the dialect of the server's language. One that we can't read is left to the server."""
    import jsonschema_rs

    try:
        jsonschema_rs.validator_for({"pattern": pattern})
    except ValueError:
        return False
    return True
