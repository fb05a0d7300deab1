"""Validation is bounded, and within its bounds it gives what pydantic and the JSON Schema validator give."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, Json, TypeAdapter, ValidationError, model_validator
from support.values import seeded

from codemode.registry import guards
from codemode.registry.arguments import parameters_of


class Narrow(BaseModel):
    a: int = 0


class Wide(BaseModel):
    model_config = ConfigDict(extra="forbid")
    a: int = 0
    b: list[date | int] = []

    @model_validator(mode="after")
    def count(self):
        self.a += 1
        return self


class All(BaseModel):
    a: "All | Either | int"
    b: Literal[1] = 1


class Either(BaseModel):
    a: "All | Either | int"
    b: Literal[2]


@dataclass
class Point:
    a: float
    b: tuple[int, ...] = ()


class Pair(NamedTuple):
    a: int
    b: str = ""


HINTS = [
    list[int] | list[str],
    list[float] | tuple[int, ...] | set[int],
    Annotated[list[int], Field(min_length=1, strict=True)],
    dict[int, Decimal | None] | frozenset[str],
    Narrow | Wide,
    list[Annotated[All | Either, Field(discriminator="b")]],
    All | Either,
    Point | Pair,
    Sequence[int] | deque[str] | Counter[str],
    tuple[Fraction, Any] | Json[int],
]
_leaves = st.sampled_from([None, True, 1, 2, 2.0, 2.5, "1", "x", "1e3", "2030-05-01"])
_keys = st.sampled_from(["a", "b", "1"])
_values = st.recursive(
    _leaves,
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(_keys, inner),
    max_leaves=5,
)
_PAIRS = [(TypeAdapter(hint).validate_python, guards.Guarded(TypeAdapter(hint).core_schema).validate) for hint in HINTS]


def outcome(validate, value):
    try:
        return repr(validate(value))
    except ValidationError as error:
        return "invalid", error.errors()[0]["loc"][:1]
    except TypeError as error:
        return str(error)


@settings(seeded, max_examples=300)
@given(_values)
def test_a_guarded_validator_gives_pydantic_s_value_or_refuses_as_it_does(value):
    for theirs, ours in _PAIRS:
        assert outcome(ours, value) == outcome(theirs, value)


def validate(hint, value):
    def tool(value): ...

    tool.__annotations__["value"] = hint
    return parameters_of(tool, None).validate({"value": value})["value"]


def nested(levels, innermost):
    return {"a": nested(levels - 1, innermost), "b": 2} if levels else innermost


@pytest.mark.parametrize(
    ("hint", "value", "words"),
    [
        (Wide, {"b": ["x"] * 100_000}, r"^value.b.0.date: [^;]*; value.b.0.int: [^;]*$"),
        (Wide, dict.fromkeys(map(str, range(2000))), "more than 1,000 unknown keys"),
        (All | Either, nested(60, 1), "nested too deeply"),
        (Fraction, "1e6000000", "more than 4,300 digits"),
        (Fraction, "1e99999999999999999999", "more than 4,300 digits"),
        (list[Decimal], ["1_0e-6000000"], "more than 4,300 digits"),
        (Json[Any], "[" + "[]," * 2_000_000 + "[]]", "JSON in text may have"),
    ],
    ids=range(7),
)
def test_what_would_cost_much_to_check_is_refused(hint, value, words):
    with pytest.raises(ValueError, match=words):
        validate(hint, value)


def test_what_real_data_needs_is_not_refused():
    assert len(validate(list[All | Either], [nested(2, 1) for _ in range(5000)])) == 5000
    assert validate(All | Either, nested(12, 1)).b == 2
    assert validate(Narrow, dict.fromkeys(map(str, range(2000)))) == Narrow()


def test_keys_that_collide_once_converted_end_at_the_deadline(monkeypatch):
    monkeypatch.setattr(guards, "MAX_SECONDS", 0)
    with pytest.raises(ValueError, match="may collide"):
        validate(set[int], [n * (2**61 - 1) for n in range(1_000)])


def test_a_model_is_left_as_it_was():
    validate(Wide, {})
    assert Wide.__pydantic_complete__
    with pytest.raises(ValidationError, match="4 validation errors"):
        Wide(b=["x", "y"])


def check(schema, value):
    return parameters_of(print, {"properties": {"value": schema}, "$defs": {"part": schema}}).validate({"value": value})


@settings(seeded, max_examples=200)
@given(st.lists(_values, max_size=4))
def test_unique_items_means_what_the_validator_s_own_keyword_means(items):
    try:
        is_unique = bool(check({"uniqueItems": True}, items))
    except ValueError:
        is_unique = False
    assert is_unique == jsonschema_rs.is_valid({"uniqueItems": True}, items)


def test_a_json_schema_s_errors_are_listed_only_where_that_is_cheap():
    choices = [{"type": "object", "properties": {"a": {"$ref": "#/$defs/part"}, "b": {"const": b}}} for b in (1, 2)]
    assert check({"anyOf": choices}, nested(60, {}))
    for schema, value in (({"anyOf": choices}, nested(60, 0)), ({"items": {"type": "integer"}}, ["x"] * 30_000)):
        with pytest.raises(ValueError, match="too large or deep to say where"):
            check(schema, value)
    with pytest.raises(ValueError, match=r'value\.0: "x" is not of type "integer"'):
        check({"items": {"type": "integer"}}, ["x"] * 1000)
