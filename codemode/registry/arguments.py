"""A tool's parameters: their schema, and checking a script's arguments against it on the host."""

import inspect
import typing
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Container,
    Iterator,
    Mapping,
)
from enum import Enum
from functools import cached_property
from inspect import Parameter
from types import GenericAlias
from typing import Annotated, Any, NotRequired

from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    with_config,
)
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from pydantic_core import to_jsonable_python
from typing_extensions import TypedDict

from codemode._util.text import jsonable
from codemode.registry import hints
from codemode.registry.frames import libraries_in
from codemode.registry.guards import Guarded
from codemode.registry.json_schema import FromJsonSchema
from codemode.registry.lazy import read_iterators
from codemode.registry.parameters import Arguments, Parameters
from executor_sidecar.wire.values import tables

_LAZY_TYPES = ("generator", "function-after", "function-plain", "function-wrap")
_STREAMS = (Iterator, AsyncIterator, AsyncIterable, AsyncGenerator)  # Pydantic has no schema for these.


class _FromHints(Parameters):
    def __init__(self, function: Callable[..., Any]) -> None:
        parameters = hints.signature(function)
        self._by_position = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
        super().__init__(function, self._by_position, rest)
        self._needs_positions = any(p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) for p in parameters)
        # Defaults bypass pydantic, which would copy them: one may be a connection or a shared list.
        self._defaults = {
            p.name: p.default for p in parameters if p.default is not p.empty and not isinstance(p.default, FieldInfo)
        }
        self._fields = {p.name: _field(function, p) for p in parameters if p.kind is not p.VAR_KEYWORD}
        open_ended = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._config = ConfigDict(extra="allow" if open_ended else "forbid", arbitrary_types_allowed=True)
        self._adapter = self._adapter_for(self._fields)
        self._validator = Guarded(self._adapter.core_schema)
        self._validators: dict[frozenset[str], Guarded] = {}  # Of the parameters that middleware changes.
        self._is_lazy = _may_give_iterators(self._adapter.core_schema)

    @cached_property
    def schema(self) -> dict[str, Any]:
        schema = _json_schema(self._adapter, "validation")
        schema.pop("title", None)
        for name, default in self._defaults.items():
            if isinstance(default, str | int | float | list | tuple | dict | Enum | None):
                plain = to_jsonable_python(default, bytes_mode="base64", fallback=jsonable)  # An enum as its value.
                schema["properties"].get(name, {})["default"] = jsonable(plain)
        return schema

    def validate(self, arguments: Arguments) -> Arguments:
        return self._defaults | self._checked(self._validator, arguments)

    def revise(self, earlier: Arguments, arguments: Arguments, changed: set[str]) -> Arguments:
        kept = {name: earlier[name] for name in arguments.keys() - changed if name in earlier}
        if (rest := frozenset(self._fields.keys() - kept.keys())) not in self._validators:
            self._validators[rest] = Guarded(self._adapter_for(rest).core_schema)
        changes = {name: arguments[name] for name in arguments if name not in kept}
        checked = self._checked(self._validators[rest], changes)
        return self._defaults | checked | kept

    def _adapter_for(self, names: Container[str]) -> TypeAdapter[Arguments]:
        # A TypedDict takes any name, where a model would trip over `self`, `_x` or `model_config`.
        fields = {name: hint for name, hint in self._fields.items() if name in names}
        return TypeAdapter(with_config(self._config)(TypedDict("Arguments", fields)))  # type: ignore[operator]

    def _checked(self, validator: Guarded, arguments: Arguments) -> Arguments:
        try:
            checked: Arguments = validator.validate(arguments)
            return read_iterators(checked) if self._is_lazy else checked
        except ValidationError as error:
            raise self._explain(error) from None

    def call(self, validated: Arguments) -> Any:
        if not self._needs_positions:
            return self._function(**validated)
        named = dict(validated)
        args = [named.pop(name) for name in self._by_position]
        return self._function(*args, *named.pop(self._rest or "", ()), **named)


class _Checked(dict[str, Any]):
    """A model's fields, with the model and with the arguments that it was made from."""

    def __init__(self, model: BaseModel, given: Arguments) -> None:
        super().__init__(iter(model))
        self.model = model
        self.given = given

    def generated(self) -> Arguments:
        """The defaults that came from factories, which would give others if they were asked again."""
        fields = type(self.model).model_fields.items()
        left_out = self.keys() - self.model.model_fields_set
        return {field.alias or name: self[name] for name, field in fields if field.default_factory and name in left_out}


class _FromModel(Parameters):
    """The function gets the model's fields, or the model itself where that is its one parameter."""

    def __init__(self, function: Callable[..., Any], model: type[BaseModel], as_given: bool) -> None:
        super().__init__(function, [field.alias or name for name, field in model.model_fields.items()])
        self._model = model
        self._as_given = as_given
        self._is_lazy = _may_give_iterators(model.__pydantic_core_schema__)
        parameters = hints.signature(function)
        self._takes_model = len(parameters) == 1 and hints.resolve(function, parameters[0].annotation) is model
        # By default pydantic drops an unknown key, and a misspelt `dry_run` would go unnoticed.
        reshapes = any(one.info.mode != "after" for one in model.__pydantic_decorators__.model_validators.values())
        self._known = None if reshapes or model.model_config.get("extra") else _keys_of(model)

    @cached_property
    def schema(self) -> dict[str, Any]:
        schema = _json_schema(TypeAdapter(self._model), "validation")
        if self._known is not None and self._known == schema.get("properties", {}).keys():
            schema["additionalProperties"] = False
        return schema

    @cached_property
    def _validate(self) -> Callable[[Arguments], Any]:
        model = self._model
        is_overridden = model.model_validate.__func__ is not BaseModel.model_validate.__func__  # type: ignore[attr-defined]
        return model.model_validate if is_overridden else Guarded(TypeAdapter(model).core_schema).validate

    def validate(self, arguments: Arguments) -> Arguments:
        if self._known is not None and (unknown := arguments.keys() - self._known):
            raise ValueError(self._unknown(min(unknown)))
        try:
            model = self._validate(arguments)
            return _Checked(read_iterators(model) if self._is_lazy else model, arguments)
        except ValidationError as error:
            raise self._explain(error) from None

    def revise(self, earlier: Arguments, arguments: Arguments, changed: set[str]) -> Arguments:
        """A model's validators may relate its fields, so it is validated whole, from what was first given."""
        assert isinstance(earlier, _Checked)
        return self.validate(earlier.generated() | arguments)

    def call(self, validated: Arguments) -> Any:
        assert isinstance(validated, _Checked)
        if self._takes_model:
            return self._function(validated.model)
        return self._function(**(validated.generated() | validated.given if self._as_given else validated))


def _may_give_iterators(schema: object) -> bool:
    """Whether pydantic may leave an argument unread: it does for an Iterable, and a validator may return anything."""
    if isinstance(schema, Mapping):
        parts = [part for key, part in schema.items() if key != "default"]
        return schema.get("type") in _LAZY_TYPES or any(map(_may_give_iterators, parts))
    return isinstance(schema, list) and any(map(_may_give_iterators, schema))


def _keys_of(model: type[BaseModel]) -> set[object]:
    by_name = model.model_config.get("populate_by_name") or model.model_config.get("validate_by_name")
    keys: set[object] = set(model.model_fields if by_name else ())
    for name, field in model.model_fields.items():
        alias = field.validation_alias or name
        choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
        keys.update(choice.path[0] if isinstance(choice, AliasPath) else choice for choice in choices)
    return keys


def parameters_of(
    function: Callable[..., Any], schema: type[BaseModel] | dict[str, Any] | None, *, as_given: bool = False
) -> Parameters:
    """`as_given` is for a function that validates for itself: a model's validators mustn't work on their own output."""
    if schema is None:
        return _FromHints(function)
    return FromJsonSchema(function, schema) if isinstance(schema, dict) else _FromModel(function, schema, as_given)


def output_schema_of(function: Callable[..., Any], schema: Any) -> dict[str, Any] | None:
    """The given schema or the return hint, as JSON Schema; None if neither says anything."""
    if isinstance(schema, dict):
        return schema
    try:
        hint = schema or hints.resolve(function, inspect.signature(function).return_annotation)
        if typing.get_origin(hint) in _STREAMS:  # A script gets the items as a list.
            hint = GenericAlias(list, typing.get_args(hint)[:1] or Any)
        has_own_config = isinstance(hint, type) and not tables.library_of_class(hint)
        config = ConfigDict(arbitrary_types_allowed=True) if libraries_in(hint) and not has_own_config else None
        return _json_schema(TypeAdapter(hint, config=config), "serialization") or None
    except (ValueError, PydanticUserError):  # No signature, or a type that JSON Schema can't express.
        return None


def _field(function: Callable[..., Any], parameter: Parameter) -> Any:
    hint: Any = hints.resolve(function, parameter.annotation)
    if parameter.kind is parameter.VAR_POSITIONAL:
        return NotRequired[list[hint]]
    if isinstance(parameter.default, FieldInfo):
        return Annotated[hint, parameter.default]
    if parameter.default is None:  # `x: int = None` is common, and means it.
        hint = typing.Optional[hint]  # noqa: UP045
    return hint if parameter.default is parameter.empty else NotRequired[hint]


class _LenientSchema(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        """A script gets a Decimal, where JSON would have a string."""
        return super().decimal_schema(schema) | ({"format": "decimal"} if self.mode == "serialization" else {})

    def dict_schema(self, schema: Any) -> dict[str, Any]:
        """A script gets the keys as they are, where JSON would have strings."""
        described = super().dict_schema(schema)
        if self.mode == "serialization" and "keys_schema" in schema:
            keys = self.generate_inner(schema["keys_schema"])
            if keys not in ({}, {"type": "string"}):
                described["x-python-keys"] = keys
        return described

    def is_instance_schema(self, schema: Any) -> dict[str, Any]:
        """JSON has no frames, so a stub needs their class."""
        library = tables.library_of_class(kind := schema["cls"])
        return {"x-python-frame": f"{library}.{kind.__name__}"} if library else {}

    def call_schema(self, schema: Any) -> dict[str, Any]:
        """How pydantic 2.12 knows a named tuple."""
        return self._with_fields(super().call_schema(schema), schema["function"])

    def named_tuple_schema(self, schema: Any) -> dict[str, Any]:
        """How pydantic 2.14 does."""
        return self._with_fields(super().named_tuple_schema(schema), schema["cls"])  # type: ignore[misc]

    def _with_fields(self, described: dict[str, Any], kind: object) -> dict[str, Any]:
        """A script gets a named tuple's fields by name too."""
        if self.mode == "serialization" and (fields := getattr(kind, "_fields", None)):
            described["x-python-fields"] = list(fields)
        return described

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _json_schema(adapter: TypeAdapter[Any], mode: JsonSchemaMode) -> dict[str, Any]:
    return adapter.json_schema(mode=mode, schema_generator=_LenientSchema)
