import ast
import inspect
import random
import types
import typing
from datetime import datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from codemode import ComponentRegistry
from codemode.catalogue.stubs import render_stubs, signature

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
STRING = {"type": "string"}


def echo(**arguments):
    return arguments


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def stub(schema, name="t", description="", output=None):
    """One tool's signature, after checking that its module is Python that runs."""
    registry = ComponentRegistry()
    registry.register_tool(name, lambda **arguments: arguments, description, schema, output)
    load(registry)
    return signature(registry.view.spec(name))


def load(registry):
    exec(render_stubs(registry.view.specs()), namespace := {})
    return namespace


def test_a_function_reads_as_it_was_written(client, registry):
    @registry.register
    def book(city: str, nights: Annotated[int, Field(ge=1, description="Of the stay")] = 2) -> list[str]:
        """Book a room."""

    assert client.describe_tools().endswith(
        "def book(\n    city: str,\n    nights: int = 2,  # Of the stay (>= 1)\n"
        ') -> list[str]:\n    """Book a room."""\n'
    )
    assert client.describe_tools([]) == ""


@pytest.mark.parametrize(
    ("schema", "annotation"),
    [
        ({"enum": ["a", 1, None]}, 'Literal["a", 1] | None'),
        ({"anyOf": [{"const": "a"}, {"const": "b"}, {"type": "integer"}]}, 'Literal["a", "b"] | int'),
        ({"type": ["null", "string"]}, "str | None"),
        ({"type": "string", "nullable": True}, "str | None"),
        ({"oneOf": [STRING, {"type": "array", "items": STRING}]}, "str | list[str]"),
        ({"type": "string", "anyOf": [{"title": "y"}, {"title": "x"}]}, "str"),
        ({"type": "array", "prefixItems": [STRING, {"type": "number"}]}, "tuple[str, float]"),
        ({"type": "object", "additionalProperties": {"type": "boolean"}}, "dict[str, bool]"),
        ({"allOf": [STRING]}, "str"),
        ({"anyOf": [{"not": {}}, STRING]}, "str"),
        ({"type": "object"}, "dict"),
        ({"$ref": "#/nowhere"}, "Any"),
        ({"$ref": "other.json"}, "Any"),
        (True, "Any"),
    ],
)
def test_a_schema_becomes_its_annotation(schema, annotation):
    assert stub(record("x", x=schema)) == f"def t(x: {annotation}): ..."


def test_a_default_that_the_schema_would_refuse_is_not_shown():
    schema = record(a=STRING | {"default": None}, b={"type": ["string", "null"], "default": None})
    assert stub(schema) == "def t(a: str = ..., b: str | None = None): ..."


def test_a_star_marks_what_a_position_would_not_reach():
    assert stub(record("b", a=STRING, b=STRING)) == "def t(*, b: str, a: str = ...): ..."


def test_a_choice_of_arguments_is_spelled_out():
    schema = {"oneOf": [record(["id"], id=STRING), record(["owner", "repo"], owner=STRING, repo=STRING)]}
    assert stub(schema) == (
        'def t(*, id: str = ..., owner: str = ..., repo: str = ...):\n    """Needs (id) or (owner, repo)."""'
    )


class Colour(Enum):
    RED = "red"


class Node(BaseModel):
    colour: Colour
    children: list["Node"] = []
    parent: "Node | None" = None


def test_recursive_models_are_defined_once_for_all_tools(registry):
    registry.register_tool("plant", echo, input_schema=Node)
    registry.register_tool("prune", echo, input_schema=Node)
    text = render_stubs(registry.view.specs())
    assert text.count("(TypedDict)") == 1
    node = (namespace := load(registry))["Node"]
    assert typing.get_type_hints(node, namespace) == {
        "colour": Literal["red"],
        "children": list[node],
        "parent": node | None,
    }
    assert node.__required_keys__ == {"colour"}


def test_a_recursive_union_gets_an_alias():
    tree = {"anyOf": [STRING, {"type": "array", "items": {"$ref": "#/$defs/Tree"}}]}
    text = stub(record("x", x={"$ref": "#/$defs/Tree"}) | {"$defs": {"Tree": tree}})
    assert text == 'Tree = str | list["Tree"]\ndef t(x: Tree): ...'


def test_types_that_share_only_a_name_stay_apart(registry):
    for name in ("a", "b", "Item"):
        registry.register_tool(name, echo, input_schema=record(["item"], item=record([name], **{name: STRING})))
    namespace = load(registry)
    for name in ("a", "b", "Item"):
        assert namespace[name].__annotations__["item"].__annotations__ == {name: str}


def test_results_have_the_types_in_which_they_arrive(client, registry):
    class Receipt(BaseModel):
        paid: datetime
        total: Decimal
        scan: bytes = b""
        tags: set[str]

    @registry.register
    def receipt() -> Receipt:
        return Receipt(paid=datetime(2030, 5, 1), total=Decimal(1), tags={"a"})

    hints = load(registry)["Receipt"].__annotations__
    arrived = client.run("{key: type(value).__name__ for key, value in tools.receipt().items()}").value
    assert {key: hint.__name__ for key, hint in hints.items()} == arrived
    assert stub({}, output=STRING | {"format": "date-time"}) == "def t() -> str: ..."


def test_names_that_are_not_identifiers_reach_their_own_tools(client, registry):
    names = ["from", "page-size", "name", "self"]
    for name in ("list-rooms", "list_rooms"):
        schema = record(names, **dict.fromkeys(names, STRING))
        registry.register_tool(name, lambda _name=name, /, **arguments: [_name, arguments], "", schema)
    text, namespace = client.describe_tools(), load(registry)
    assert '# tools["list-rooms"]\ndef _(' in text
    assert text.count("def list_rooms(") == 1
    (keys,) = typing.get_args(namespace["_"].__annotations__["kwargs"])
    assert keys.__required_keys__ == {"from", "page-size"}
    for name in ("list-rooms", "list_rooms"):
        called = client.run(f'tools["{name}"](name="n", self="s", **{{"from": "f", "page-size": "p"}})')
        assert called.value == [name, {"name": "n", "self": "s", "from": "f", "page-size": "p"}]


def test_the_order_of_registration_changes_nothing():
    texts = set()
    for seed in range(5):
        registry = ComponentRegistry()
        for name in random.Random(seed).sample("abcdef", 6):
            registry.register_tool(name, echo, input_schema=record(item=record(**{name: STRING})))
        texts.add(render_stubs(registry._shelf.specs.values()))
    assert len(texts) == 1


def test_deep_cyclic_and_doubling_schemas_stay_small():
    deep = STRING
    for _ in range(5000):
        deep = {"type": "array", "items": deep}
    cyclic = record()
    cyclic["properties"]["again"] = cyclic
    doubling = {f"d{n}": {"type": "array", "prefixItems": [{"$ref": f"#/$defs/d{n + 1}"}] * 9} for n in range(200)}
    schema = record(deep=deep, cyclic=cyclic, doubling={"$ref": "#/$defs/d0"}, loop={"$ref": "#/properties/loop"})
    assert len(stub(schema | {"$defs": doubling})) < 10_000


def test_a_tool_whose_hints_are_broken_does_not_cost_the_others(registry):
    def broken(x: "1 / 0"): ...

    registry.register(broken)
    registry.register_tool("sound", echo, input_schema=record(x=STRING))
    assert {"broken", "sound"} <= load(registry).keys()


PIECES = ['"""', "'''", '"', "\\", "\n", "\r", "\0", "\ud800", "\u2028", "\u202e", "\f", "```", " ", "#", "import os"]
awkward = st.lists(
    st.sampled_from([*PIECES, "a", "查", "ﬁ", "__debug__", "None", "str", "kwargs", "_"]), max_size=5
).map("".join)


@seeded
@given(name=awkward, about=awkward, parameter=awkward, note=awkward, value=awkward)
def test_no_text_becomes_code(name, about, parameter, note, value):
    member = {"enum": [value], "default": value, "description": note, "pattern": note}
    nested = record(**{"k" + parameter: member}) | {"title": note}
    text = stub({"properties": {parameter: member, "nested": nested}}, name, about)
    *definitions, function = ast.parse(text.encode()).body
    assert all(isinstance(node, ast.ClassDef | ast.Assign) for node in definitions)
    assert function.name in (name, "_")
    assert len(function.body) == 1
    assert isinstance(function.body[0].value, ast.Constant)
    assert value in [node.value for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant)]


KEYWORDS = "type properties required items prefixItems anyOf oneOf allOf enum const $ref default title minimum".split()  # noqa: SIM905
junk = st.recursive(
    st.sampled_from([None, True, False, 1, float("nan"), "object", "array", "string", "null", "#", "#/items", "Any"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYWORDS), inner, max_size=4),
    max_leaves=15,
)


@seeded
@given(st.dictionaries(st.sampled_from(KEYWORDS), junk, max_size=4))
def test_a_malformed_schema_still_gives_a_stub(schema):
    assert "def t(" in stub(schema, output=schema)
    assert "def t(" in stub(record(x=schema))


def random_schema(rng, depth):
    kind = rng.choice(["scalar", "enum", *["array", "union", "map", "object"] * (depth > 0)])
    if kind == "scalar":
        return {"type": rng.choice(["string", "integer", "number", "boolean", "null"])}
    if kind == "enum":
        return {"enum": rng.sample(["a", 'b"', 3, None], 2)}
    if kind == "array":
        return {"type": "array", "items": random_schema(rng, depth - 1)}
    if kind == "union":
        return {"anyOf": [random_schema(rng, depth - 1) for _ in range(2)]}
    if kind == "map":
        return {"type": "object", "additionalProperties": random_schema(rng, depth - 1)}
    return random_object(rng, depth - 1)


def random_object(rng, depth):
    names = rng.sample(["a", "item", "from", "page-size", "self", "str", "kwargs", "__x", "ﬁle"], rng.randint(1, 4))
    properties = {name: random_schema(rng, depth) for name in names}
    needed = [name for name in names if rng.random() < 0.6]
    return {"type": "object", "properties": properties, "required": needed, "additionalProperties": False}


def example(rng, hint):
    """A value that a reader of the annotation alone might write."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if typing.is_typeddict(hint):
        wanted = [key for key in hint.__annotations__ if key in hint.__required_keys__ or rng.random() < 0.5]
        return {key: example(rng, hint.__annotations__[key]) for key in wanted}
    if origin is Literal:
        return rng.choice(parts)
    if origin in (typing.Union, types.UnionType, typing.NotRequired, typing.Unpack):
        return example(rng, rng.choice(parts))
    if origin in (list, dict):
        return [example(rng, parts[0])] if origin is list else {"key": example(rng, parts[1])}
    return {str: "s", int: 1, float: 1.5, bool: True, None: None, type(None): None}[hint]


def test_a_call_written_from_the_stub_alone_is_accepted(registry):
    rng = random.Random(1)
    for number in range(300):
        registry.register_tool(f"t{number}", echo, input_schema=random_object(rng, 3))
    namespace = load(registry)
    for spec in registry.view.specs():
        args, kwargs = [], {}
        for parameter in inspect.signature(namespace[spec.name]).parameters.values():
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                args.append(example(rng, parameter.annotation))
            elif parameter.kind is parameter.VAR_KEYWORD:
                kwargs |= example(rng, parameter.annotation)
            elif parameter.default is parameter.empty or rng.random() < 0.5:
                kwargs[parameter.name] = example(rng, parameter.annotation)
        arguments = spec.parameters.bind(args, kwargs)
        assert spec.parameters.validate(arguments) == arguments


class Size(Enum):
    SMALL = "s"


@pytest.mark.parametrize(
    ("hint", "shown"),
    [
        (dict[int, str], "dict[int, str]"),
        (dict[datetime, float], "dict[datetime, float]"),
        (dict[Size, int], 'dict[Literal["s"], int]'),
        (dict[str, int], "dict[str, int]"),
        (typing.Iterator[int], "list[int]"),
        (typing.AsyncGenerator[str, None], "list[str]"),
    ],
)
def test_keys_and_streams_are_shown_as_a_script_gets_them(registry, hint, shown):
    @registry.register
    def look(size: Size = Size.SMALL) -> hint: ...

    load(registry)
    assert signature(registry.view.spec("look")) == f'def look(size: Literal["s"] = "s") -> {shown}: ...'
