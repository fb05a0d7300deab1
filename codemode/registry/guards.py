"""Validating a script's arguments with pydantic, without letting them stall the host or fill its memory.

pydantic checks a whole value in one call, during which no other thread runs, and it keeps every error that it finds.
So its schema is rewritten. A container stops at its first bad item. Each item passes through a Python function, which
is where the interpreter changes threads. And the steps whose cost a script can multiply are counted.
"""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal, InvalidOperation
from functools import partial
from typing import Any

from pydantic_core import SchemaValidator, core_schema

from codemode.registry import conversions
from executor_sidecar.wire.values import tables
from executor_sidecar.wire.values.bounds import MAX_DIGITS

MAX_SECONDS = 10
MAX_REPEATS = 20_000
MAX_UNKNOWN_KEYS = 1000
MAX_JSON_LENGTH = 4 << 20
_REPEATS_PER_PART = 10
_KEYS_AT_ONCE = 256

# The keys under which a schema holds others.
_PARTS = {"schema", "steps", "choices", "fields", "definitions"} | {
    f"{part}_schema"
    for part in ("items", "keys", "values", "extras", "lax", "strict", "python", "arguments", "var_args")
}
_MAPPINGS = ("dict", "counter", "frozendict", "ordered-dict")
_CONTAINERS = ("list", "tuple", "set", "frozenset", "deque", "generator", *_MAPPINGS)
_RECORDS = ("typed-dict", "model-fields", "dataclass-args")
_BUILT_IN = frozenset({list, dict, tuple, set, frozenset})

Schema = dict[str, Any]


class TooCostlyError(Exception):
    """It is no ValueError, which pydantic would note and go on from."""


class _Work:
    """What one validation has done so far."""

    def __init__(self) -> None:
        self.deadline = time.thread_time() + MAX_SECONDS
        self.keys = self.visits = 0
        self.parts: set[int] = set()


_work: ContextVar[_Work] = ContextVar("codemode.validation")
_building = threading.Lock()


class Guarded:
    """A validator for a pydantic core schema. It accepts what pydantic's own does, and gives the same values."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._classes: set[Any] = set()
        self._counts = self._forbids = False
        self._shared = {part["ref"]: part for part in schema.get("definitions", ())}
        rewritten = self._rewrite(schema)
        with _building, _not_prebuilt(self._classes):
            self._validate = SchemaValidator(rewritten).validate_python

    def validate(self, value: Any) -> Any:
        """Raises pydantic's ValidationError, or a ValueError that names a bound."""
        token = _work.set(_Work()) if self._counts else None
        try:
            return self._validate(value)
        except TooCostlyError as error:
            raise ValueError(str(error)) from None
        finally:
            if token:
                _work.reset(token)

    def _rewrite(self, node: Any, converts: bool = True) -> Any:
        """`converts` is false in a union that takes both frames and other things, where each stays what it is."""
        if isinstance(node, list | tuple):
            return type(node)(self._rewrite(part, converts) for part in node)
        if not isinstance(node, Mapping):
            return node
        kind = node.get("type")
        converts_within = not (kind == "union" and any(map(_names_a_frame, node["choices"])))
        new, outer_forbids = dict(node), self._forbids
        if "config" in node:
            self._forbids = node["config"].get("extra_fields_behavior") == "forbid"
        for key in node.keys() & _PARTS:
            if key in ("fields", "choices") and isinstance(node[key], Mapping):
                new[key] = {name: self._rewrite(part) for name, part in node[key].items()}
            else:
                new[key] = self._rewrite(node[key], converts_within)
        if kind in ("model", "dataclass"):
            self._classes.add(node["cls"])
        if kind == "union":  # Errors name each choice, and should not name our functions.
            new["choices"] = list(map(self._labelled, node["choices"], new["choices"]))
        if kind in _CONTAINERS:
            self._guard_items(new)
        guard, self._forbids = self._guard_for(new, converts), outer_forbids
        return new if guard is None else _before(guard, new)

    def _guard_for(self, node: Schema, converts: bool) -> Callable[[Any], Any] | None:
        kind = node.get("type")
        if kind in _CONTAINERS or (kind == "chain" and node["steps"][0].get("cls_repr") == "Sequence"):
            return _unless_frame if converts else None
        if kind in _RECORDS and (self._forbids or node.get("extra_behavior") == "forbid"):
            return partial(_few_unknown_keys, len(node["fields"]))
        if kind == "definition-ref" and self._recurs(node["schema_ref"]):
            self._counts = True
            return _count_visit
        if kind in ("decimal", "fraction") or _function_name(node) == "fraction_validator":
            return _short_number
        if kind == "json":
            return _short_json
        return partial(conversions.as_class, node["cls"]) if converts and _names_a_frame(node) else None

    def _guard_items(self, container: Schema) -> None:
        container["fail_fast"] = True
        for key in container.keys() & {"items_schema", "keys_schema", "values_schema"}:
            parts = container[key] if isinstance(container[key], list) else [container[key]]
            guarded = [part if part["type"] in ("any", "default") else _before(_as_it_is, part) for part in parts]
            container[key] = guarded if isinstance(container[key], list) else guarded[0]
        key = "keys_schema" if container["type"] in _MAPPINGS else "items_schema"
        hashes_anew = container["type"] in ("set", "frozenset") or (key == "keys_schema" and key in container)
        keys = container.get(key, {"type": "any"})
        # Python salts the hashes of text, so a script can't make such keys collide.
        if hashes_anew and keys.get("schema", keys)["type"] != "str":
            self._counts = True
            container[key] = _before(_count_key, keys)

    def _labelled(self, choice: Any, rewritten: Any) -> Any:
        if isinstance(choice, tuple):
            return rewritten
        whole = core_schema.definitions_schema(choice, [*self._shared.values()]) if self._shared else choice
        return rewritten, SchemaValidator(whole).title

    def _recurs(self, reference: str) -> bool:
        pending, seen = [self._shared.get(reference)], set()
        while pending:
            if isinstance(node := pending.pop(), list | tuple):
                pending += node
            elif isinstance(node, Mapping) and node.get("type") == "definition-ref":
                if node["schema_ref"] not in seen:
                    seen.add(node["schema_ref"])
                    pending.append(self._shared.get(node["schema_ref"]))
            elif isinstance(node, Mapping):
                for key in node.keys() & _PARTS:
                    is_named = key in ("fields", "choices") and isinstance(node[key], Mapping)
                    pending.append([*node[key].values()] if is_named else node[key])
        return reference in seen


@contextmanager
def _not_prebuilt(classes: set[Any]) -> Iterator[None]:
    """For a class that says it is complete, pydantic takes the class's own validator and ignores the schema given."""
    complete = [kind for kind in classes if vars(kind).get("__pydantic_complete__")]
    for kind in complete:
        kind.__pydantic_complete__ = False
    try:
        yield
    finally:
        for kind in complete:
            kind.__pydantic_complete__ = True


def _before(function: Callable[[Any], Any], schema: Schema) -> Any:
    inner: Any = {key: part for key, part in schema.items() if key != "ref"}
    return core_schema.no_info_before_validator_function(function, inner, ref=schema.get("ref"))


def _names_a_frame(node: Any) -> bool:
    return (
        isinstance(node, Mapping) and node.get("type") == "is-instance" and bool(tables.library_of_class(node["cls"]))
    )


def _function_name(node: Schema) -> str:
    return getattr(node["function"].get("function"), "__name__", "") if node.get("type") == "function-plain" else ""


def _as_it_is(value: Any) -> Any:
    return value


def _unless_frame(value: Any) -> Any:
    """pydantic would take a frame for any iterable, and so for the list of its columns' names."""
    return value if type(value) in _BUILT_IN else conversions.as_plain(value)


def _few_unknown_keys(fields: int, value: Any) -> Any:
    if type(value) is dict and len(value) > fields + MAX_UNKNOWN_KEYS:
        raise ValueError(f"it has more than {MAX_UNKNOWN_KEYS:,} unknown keys")
    return value


def _count_key(key: Any) -> Any:
    """Items of a list can be chosen to collide when they become a set, or keys when they become numbers."""
    if work := _work.get(None):
        work.keys += 1
        if not work.keys % _KEYS_AT_ONCE and time.thread_time() > work.deadline:
            raise TooCostlyError(f"checking them took more than {MAX_SECONDS} s; the keys of a dict or set may collide")
    return key


def _count_visit(part: Any) -> Any:
    """A union that contains itself tries each choice at each level, which doubles the work with every level."""
    if (work := _work.get(None)) and type(part) in _BUILT_IN:
        work.parts.add(id(part))
        work.visits += 1
        if work.visits > MAX_REPEATS + _REPEATS_PER_PART * len(work.parts):
            raise TooCostlyError("they are nested too deeply for the union that describes them. Send a flatter value")
    return part


def _short_number(value: Any) -> Any:
    """The codec refuses such a Decimal, and text must not be a way round that."""
    if type(value) is str and (len(value) > MAX_DIGITS or "e" in value or "E" in value):
        try:
            digits = len(value) if len(value) > MAX_DIGITS else abs(Decimal(value).adjusted())
        except InvalidOperation:  # Its exponent is past even Decimal's range, or it is no number.
            digits = 10 ** sum(map(str.isdigit, value.lower().rpartition("e")[2]))
        if digits > MAX_DIGITS:
            raise ValueError(f"it has more than {MAX_DIGITS:,} digits when written out")
    return value


def _short_json(value: Any) -> Any:
    if isinstance(value, str | bytes) and len(value) > MAX_JSON_LENGTH:
        raise ValueError(f"JSON in text may have {MAX_JSON_LENGTH:,} characters")
    return value
