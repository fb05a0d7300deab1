"""Where a tool's schemas come from, and what the host lets through to it."""

import enum
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal, NotRequired, TypedDict

import pytest
from pydantic import AliasChoices, BaseModel, ConfigDict, Field


class Size(enum.Enum):
    SMALL = "s"


class Guest(BaseModel):
    name: str


@dataclass
class Span:
    nights: int


class Line(TypedDict):
    sku: str
    count: NotRequired[int]
    parts: NotRequired[list["Line"]]


class Query(BaseModel):
    text: str = Field(min_length=1)
    page_size: int = Field(10, alias="page-size")


@pytest.fixture
def call(client, registry):
    """Registers a tool and calls it from a script, past the check before the run. Gives its value or its error."""

    def call(function, /, *args, input_schema=None, **kwargs):
        registry.register_tool("t", function, input_schema=input_schema, overwrite=True)
        result = client.run("tools['t'](*args, **kwargs)", inputs={"args": args, "kwargs": kwargs})
        return result.value if result.success else result.error.message

    return call


@pytest.fixture
def schemas(client, registry):
    def schemas(function, **options):
        registry.register_tool("t", function, **options)
        found = client.run("tools['__schema__'](name='t')").value
        return found["input_schema"], found["output_schema"]

    return schemas


def test_hints_become_schemas(schemas):
    def book(
        city: Annotated[str, Field(description="Where.")], kind: Literal["a", "b"] = "a", note=None
    ) -> list[int]: ...

    given, returned = schemas(book)
    assert given["properties"]["city"] == {"type": "string", "description": "Where."}
    assert given["properties"]["kind"] == {"type": "string", "enum": ["a", "b"], "default": "a"}
    assert (given["required"], given["additionalProperties"]) == (["city"], False)
    assert returned == {"type": "array", "items": {"type": "integer"}}


def test_given_schemas_are_shown_as_they_are(schemas):
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
    given, returned = schemas(lambda a: a, input_schema=schema, output_schema=Guest)
    assert given == schema
    assert returned["required"] == ["name"]


def test_a_tool_gets_the_types_that_it_asked_for(call):
    def book(guest: Guest, span: Span, size: Size, day: date, price: Decimal, count: int):
        return [type(value).__name__ for value in (guest, span, size, day, price, count)]

    types = call(book, {"name": "Ada"}, {"nights": 2}, "s", "2030-05-01", "9.50", "3")
    assert types == ["Guest", "Span", "Size", "date", "Decimal", "int"]


def test_the_standard_librarys_typed_dict_is_checked_and_described(call, client):
    def order(lines: list[Line] | None) -> Line:
        return lines[0]

    assert call(order, [{"sku": "a", "count": "2", "parts": [{"sku": "b"}]}])["count"] == 2
    assert "lines.0.sku: Field required" in call(order, [{}])
    assert "sku: str" in client.describe_tools()


@pytest.mark.parametrize(
    ("args", "kwargs", "problem"),
    [
        ((), {"seat": "aisle"}, "seat: Input should be a valid integer"),
        ((), {"seat": 1.5}, "seat: Input should be a valid integer"),
        ((), {}, "seat: Field required"),
        ((1,), {"dryrun": True}, "unknown argument 'dryrun'; did you mean 'dry_run'?"),
        ((1, True, 3), {}, "it takes (seat, dry_run), but got 3"),
        ((1,), {"seat": 1}, "'seat' is given twice"),
    ],
)
@pytest.mark.parametrize("source", ["hints", "model"])
def test_bad_arguments_never_reach_the_tool(call, source, args, kwargs, problem):
    class Booking(BaseModel):
        seat: int
        dry_run: bool = False

    def book(seat: int, dry_run: bool = False):
        raise AssertionError

    assert problem in call(book, *args, input_schema=Booking if source == "model" else None, **kwargs)


def test_every_kind_of_parameter_is_reachable(call):
    def mixed(a, /, b=2, *rest: int, c, **more):
        return a, b, rest, c, more

    def odd(self, name, model_config, _hidden, schema):
        return self, name, model_config, _hidden, schema

    assert call(mixed, 1, c=3) == (1, 2, (), 3, {})
    assert call(mixed, 1, 5, "6", c=3, **{"page-size": 4}) == (1, 5, (6,), 3, {"page-size": 4})
    assert call(odd, self=1, name=2, model_config=3, _hidden=4, schema=5) == (1, 2, 3, 4, 5)


def test_defaults_are_the_functions_own(call):
    shared = []

    def collect(item: int, into: list = shared, limit: int = None, size: int = Field(3, gt=0)):  # noqa: RUF013
        into.append(item)
        return limit, size

    assert call(collect, 1, limit=None) == (None, 3)
    assert shared == [1]
    assert "size: Input should be greater than 0" in call(collect, 1, size=0)


def test_a_hint_that_cannot_be_resolved_costs_only_its_own_check(call):
    def find(db: "OnlyForCheckers", when: "a day or a time", count: "int"):  # noqa: F722, F821
        return count

    assert call(find, 1, 2, "3") == 3


def test_a_type_that_pydantic_cannot_use_does_not_break_the_catalogue(call, client):
    class Connection: ...

    def query(text: str, connection: Connection = Connection(), limit: 5 = 1) -> Connection:  # noqa: B008
        return text

    assert call(query, "a") == "a"
    assert "text: str" in client.describe_tools()


def test_a_model_gives_its_fields_or_itself(call):
    def whole(query: Query):
        return query.model_dump(exclude_unset=True)

    assert call(lambda text, page_size: page_size, text="a", input_schema=Query, **{"page-size": "5"}) == 5
    assert call(whole, "a", input_schema=Query) == {"text": "a"}
    assert "did you mean 'page-size'" in call(whole, text="a", page_size=5, input_schema=Query)


def test_a_model_decides_which_further_names_it_takes(call):
    class Either(BaseModel):
        model_config = ConfigDict(populate_by_name=True)
        limit: int = Field(validation_alias=AliasChoices("top", "max"))

    class Open(BaseModel):
        model_config = ConfigDict(extra="allow")

    assert [call(lambda limit: limit, input_schema=Either, **{name: 1}) for name in ("limit", "top", "max")] == [1] * 3
    assert call(lambda **given: given, input_schema=Open, a=1) == {"a": 1}


def test_json_schema_is_enforced_and_keeps_odd_names(call):
    names = {name: {"type": "integer", "minimum": 0} for name in ("from", "page-size", "name", "self")}
    schema = {"type": "object", "properties": names, "required": ["from"]}
    sent = dict.fromkeys(names, 1)
    assert call(lambda **given: given, input_schema=schema, **sent) == sent
    assert "page-size: -1 is less than the minimum" in call(dict, 1, -1, input_schema=schema)
    assert '"from" is a required property' in call(dict, input_schema=schema)


def test_json_schema_of_draft_4_is_enforced(call):
    schema = {"properties": {"n": {"minimum": 0, "exclusiveMinimum": True}}}
    assert call(dict, n=1, input_schema=schema) == {"n": 1}
    assert "invalid arguments" in call(dict, n=0, input_schema=schema)


def test_a_broken_schema_or_a_reference_to_a_file_stops_the_call(call, tmp_path):
    (tmp_path / "other.json").write_text("{}")
    for schema in ({"type": "objekt"}, {"$ref": (tmp_path / "other.json").as_uri()}):
        assert "input schema is invalid" in call(dict, input_schema=schema)
