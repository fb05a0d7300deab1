"""A JSON Schema as a Python annotation, with the TypedDicts and aliases that it needs."""

import re
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Any

from codemode.catalogue import schemas
from codemode.catalogue.literals import comment, is_name, literal, quoted
from codemode.catalogue.schemas import Schema

IMPORTS = {
    "datetime": ("date", "datetime", "time", "timedelta"),
    "decimal": ("Decimal",),
    "typing": ("Any", "Literal", "NamedTuple", "NotRequired", "TypedDict", "Union", "Unpack"),
    "uuid": ("UUID",),
}
LIBRARIES = ("numpy", "pandas", "polars", "pyarrow")
_BUILT_IN = ("bool", "bytes", "dict", "float", "int", "list", "set", "str", "tuple")
RESERVED = frozenset(_BUILT_IN).union(LIBRARIES, *IMPORTS.values())

_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
# A Python tool's result crosses the bridge as it is, though its schema has to call these strings.
_PYTHON_FORMATS = {
    "binary": "bytes",
    "date": "date",
    "date-time": "datetime",
    "decimal": "Decimal",
    "duration": "timedelta",
    "time": "time",
    "uuid": "UUID",
}
# What each class arrives as, where frames aren't kept.
_PLAIN_FRAMES = {
    "numpy.ndarray": "list",
    "pandas.DataFrame": "list[dict]",
    "pandas.Series": "list | dict",
    "polars.DataFrame": "list[dict]",
    "polars.Series": "list",
    "pyarrow.RecordBatch": "list[dict]",
    "pyarrow.Table": "list[dict]",
}
_CONSTRAINTS = {
    "format": "{}",
    "pattern": "matches {}",
    "minimum": ">= {}",
    "exclusiveMinimum": "> {}",
    "maximum": "<= {}",
    "exclusiveMaximum": "< {}",
    "multipleOf": "multiple of {}",
    "minLength": "length >= {}",
    "maxLength": "length <= {}",
    "minItems": "length >= {}",
    "maxItems": "length <= {}",
}
_SHAPING = {"properties", "required", "items", "enum", "const", "anyOf", "oneOf", "nullable"}
_MAX_DEPTH = 24
_MAX_INLINE = 120  # A longer type behind a $ref gets a name, so that using it again costs nothing.
_MAX_DEFAULT = 80
_MAX_CHAIN = 50  # The compiler recurses along `a | b | c`.


@dataclass(frozen=True)
class Field:
    name: str
    annotation: str
    required: bool
    default: str | None
    note: str


class Definitions:
    """The named types of one tool, in an order in which they can be defined."""

    def __init__(self, tool_name: str, taken: Container[str] = (), keep_frames: bool = False) -> None:
        self.keep_frames = keep_frames
        self.sources: dict[str, str] = {}
        self.imports: set[str] = set()
        self._prefix = _camel_case(tool_name)
        self._taken = taken
        self._claimed: set[str] = set()
        self._by_body: dict[tuple[Field, ...], str] = {}

    def use(self, name: str) -> str:
        """Note that the stubs must import this name, and return it."""
        self.imports.add(name)
        return name

    def claim(self, hint: str) -> str:
        """A class name like `hint` that nothing else in the stubs has."""
        name = base = _camel_case(hint)
        number = 1
        while name in self._claimed or name in self._taken or name in RESERVED or not is_name(name):
            number += 1
            name = f"{self._prefix}{base}{len(self._claimed) + number}" if number > 2 else f"{self._prefix}{base}"
        self._claimed.add(name)
        return name

    def typed_dict(self, fields: Iterable[Field], hint: str, claimed: str | None = None) -> str:
        """Define a TypedDict, and return its name. Unless a name was `claimed`, equal ones are shared."""
        fields = tuple(fields)
        if claimed is None and fields in self._by_body:
            return self._by_body[fields]
        name = self._by_body[fields] = claimed or self.claim(hint)
        bare = all(is_name(field.name) and field.name not in RESERVED and field.name[0] != "_" for field in fields)
        self.use("TypedDict")
        lines = [f"class {name}(TypedDict):" if bare else f'{name} = TypedDict("{name}", {{']
        for field in fields:
            kind = field.annotation if field.required else f"{self.use('NotRequired')}[{field.annotation}]"
            note = f"{field.note} (default {field.default})" if field.default not in (None, "None") else field.note
            lines.append(
                (f"    {field.name}: {kind}" if bare else f"    {quoted(field.name)}: {kind},") + comment(note)
            )
        self.sources[name] = "\n".join(lines if bare else [*lines, "})"])
        return name

    def named_tuple(self, names: list[str], annotations: list[str], hint: str) -> str:
        """The name of a class with these fields, which is defined if it is new."""
        fields = tuple(Field(name, kind, True, "", "") for name, kind in zip(names, annotations, strict=True))
        if fields not in self._by_body:
            name = self._by_body[fields] = self.claim(hint)
            lines = [f"    {field.name}: {field.annotation}" for field in fields]
            self.sources[name] = "\n".join([f"class {name}({self.use('NamedTuple')}):", *lines])
        return self._by_body[fields]


class Annotator:
    """Annotates the parts of one schema. Each part is visited once, however often it is referred to."""

    def __init__(
        self, root: Schema, definitions: Definitions, *, is_result: bool = False, python: bool = False
    ) -> None:
        self._root = root
        self._definitions = definitions
        self._is_result = is_result
        self._python = python
        self._done: dict[int, tuple[Schema, list[str]]] = {}  # Holds the schema, so that its id isn't reused.
        self._open: dict[int, str | None] = {}  # Parts under way, with their names if they turned out to recur.

    def annotation(self, schema: Any, hint: str) -> str:
        """The schema as a Python type. Any class that it needs is named after `hint`."""
        return self._union(self._members(schema, hint))

    def fields(self, flat: Schema) -> list[Field]:
        """The properties of a flattened object schema, without those that scripts can't give or get."""
        needed = set(flat["required"])
        shown = {name: part for name, part in flat["properties"].items() if part not in (False, schemas.HIDDEN)}
        return [self._field(name, part, name in needed) for name, part in shown.items()]

    def _field(self, name: str, schema: Any, required: bool) -> Field:
        members, flat = self._members(schema, name), schemas.flattened(schema, self._root)
        if self._is_result:  # What a result may hold binds the tool, not its caller.
            return Field(
                name, self._union(members), required or (self._python and "default" in flat), None, _about(flat)
            )
        default = literal(flat["default"]) if "default" in flat and not required else None
        if default and (len(default) > _MAX_DEFAULT or (default == "None" and not {"None", "Any"} & set(members))):
            default = None  # Schemas often give a default of null that they would refuse.
        parts = [flat, *(schemas.flattened(part, self._root) for part in schemas.alternatives(flat))]
        about = next(filter(None, map(_about, parts)), "")
        limits = [limit for part in parts for limit in _limits(part)]
        limits += [f"each {limit}" for part in parts for limit in _limits(schemas.mapping(part, "items"))]
        note = f"{about} ({', '.join(dict.fromkeys(limits))})" if limits else about
        return Field(name, self._union(members), required, default, note)

    def _members(self, schema: Any, hint: str) -> list[str]:
        """The alternatives of the schema's type."""
        referred = False
        for _ in range(_MAX_DEPTH):
            if not isinstance(schema, dict) or schema.keys() & _SHAPING:
                break
            if len(parts := schemas.sequence(schema, "allOf")) == 1 and "$ref" not in schema:
                schema = parts[0]
            elif not parts and (reference := schemas.text(schema, "$ref")):
                schema, referred = schemas.target(reference, self._root), True
                hint = reference.rpartition("/")[2] if re.search("defs/|definitions/|schemas/", reference) else hint
            else:
                break
        if not isinstance(schema, dict) or len(self._open) >= _MAX_DEPTH:
            return ["Any"]
        key = id(schema)
        if key in self._open:
            name = self._open[key] = self._open[key] or self._definitions.claim(hint)
            return [f'"{name}"']
        if key not in self._done:
            self._open[key] = None
            members = self._shape(schemas.flattened(schema, self._root), hint, key)
            recurs = self._open.pop(key)
            self._done[key] = schema, self._alias(recurs, members) if recurs and members != [recurs] else members
        else:
            referred = True
        members = self._done[key][1]
        if referred and sum(map(len, members)) > _MAX_INLINE:
            self._done[key] = schema, self._alias(self._definitions.claim(hint), members)
        return self._done[key][1]

    def _alias(self, name: str, members: list[str]) -> list[str]:
        self._definitions.sources[name] = f"{name} = {self._union(members)}"
        return [name]

    def _shape(self, flat: Schema, hint: str, key: int) -> list[str]:
        nullable = ["None"] if flat.get("nullable") is True else []
        if plain := _PLAIN_FRAMES.get(frame := schemas.text(flat, "x-python-frame")):
            if self._is_result and not self._definitions.keep_frames:
                return plain.split(" | ")
            self._definitions.use(frame.partition(".")[0])
            return [frame]
        values = [flat["const"]] if "const" in flat else schemas.sequence(flat, "enum")
        if sources := [source for value in values if (source := literal(value))]:
            return [source if source == "None" else f"Literal[{source}]" for source in sources] + nullable
        kinds = schemas.sequence(flat, "type") or [flat.get("type")]
        if (parts := schemas.alternatives(flat)) and not flat["properties"]:
            members = [member for part in parts for member in self._members(part, hint)]
            if "Any" not in members or kinds == [None]:
                return members + nullable
        if kinds == [None]:
            kinds = ["object" if flat["properties"] else "array" if "items" in flat else None]
        return [self._of_kind(kind, flat, hint, key if len(kinds) == 1 else None) for kind in kinds] + nullable

    def _of_kind(self, kind: object, flat: Schema, hint: str, key: int | None) -> str:
        if kind == "array":
            if places := schemas.sequence(flat, "prefixItems") or schemas.sequence(flat, "items"):
                items = [self.annotation(place, hint) for place in places]
                names = schemas.sequence(flat, "x-python-fields") if self._python else []
                if len(names) == len(items) and all(map(_can_name_a_field, names)):
                    return self._definitions.named_tuple(names, items, hint)
                return f"tuple[{', '.join(items)}]"
            container = "set" if self._python and flat.get("uniqueItems") else "list"
            item = self._members(flat.get("items"), f"{hint}_item")
            return container if item == ["Any"] else f"{container}[{self._union(item)}]"
        if kind == "object":
            if fields := self.fields(with_alternatives(flat, self._root)):
                return self._definitions.typed_dict(
                    fields, schemas.text(flat, "title") or hint, self._open.get(key or 0)
                )
            patterns = schemas.mapping(flat, "patternProperties").values()
            value = self._members(flat.get("additionalProperties") or next(iter(patterns), None), f"{hint}_value")
            if self._python and "x-python-keys" in flat:
                return f"dict[{self.annotation(flat['x-python-keys'], f'{hint}_key')}, {self._union(value)}]"
            return "dict" if value == ["Any"] else f"dict[str, {self._union(value)}]"
        if kind == "string" and flat.get("x-python-type") == "bytes":
            return "bytes"
        if kind == "string" and self._python and (name := _PYTHON_FORMATS.get(schemas.text(flat, "format"))):
            return self._definitions.use(name)
        return _SCALARS.get(kind, "Any") if isinstance(kind, str) else "Any"

    def _union(self, members: list[str]) -> str:
        if "Any" in members:
            return self._definitions.use("Any")
        members = sorted(dict.fromkeys(members), key=lambda member: member == "None")
        if values := [member[len("Literal[") : -1] for member in members if member.startswith("Literal[")]:
            others = [member for member in members if not member.startswith("Literal[")]
            members = [f"{self._definitions.use('Literal')}[{', '.join(values)}]", *others]
        if len(members) > _MAX_CHAIN or (len(members) > 1 and any(member[0] == '"' for member in members)):
            return f"{self._definitions.use('Union')}[{', '.join(members)}]"
        return " | ".join(members)


def with_alternatives(flat: Schema, root: Schema) -> Schema:
    """An object with the properties of all its alternatives. Only what each of them needs is required."""
    parts = [schemas.flattened(part, root) for part in schemas.alternatives(flat)]
    if not parts:
        return flat
    variants: dict[str, list[Any]] = {}
    for part in parts:
        for name, member in part["properties"].items():
            variants.setdefault(name, []).extend([member] if isinstance(member, dict) else [])
    added = {name: found[0] if len(found) == 1 else {"anyOf": found} for name, found in variants.items()}
    properties = flat["properties"] | {k: v for k, v in added.items() if flat["properties"].get(k, True) is True}
    common = set.intersection(*(set(part["required"]) for part in parts))
    return flat | {"properties": properties, "required": [*flat["required"], *common]}


def _can_name_a_field(name: object) -> bool:
    return isinstance(name, str) and is_name(name) and name[0] != "_"


def _about(flat: Schema) -> str:
    return schemas.text(flat, "description") or schemas.text(schemas.mapping(flat, "items"), "description")


def _limits(schema: Schema) -> list[str]:
    found = ((template, schema.get(keyword)) for keyword, template in _CONSTRAINTS.items())
    return [
        template.format(value)
        for template, value in found
        if isinstance(value, str) or (type(value) in (int, float) and abs(value or 0) < 2**53 - 1)
    ]


def _camel_case(text: str) -> str:
    name = "".join(word[0].upper() + word[1:] for word in re.findall("[A-Za-z0-9]+", text))[:60]
    return name if name[:1].isalpha() else f"Type{name}"
