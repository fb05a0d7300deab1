"""A tool's parameters: their schema, and checking a script's arguments against it on the host."""

import inspect
import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import cached_property
from inspect import Parameter
from types import SimpleNamespace
from typing import Annotated, Any, NotRequired

from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError, with_config
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from typing_extensions import TypedDict

from codemode.core.rendering import jsonable, shorten

Arguments = dict[str, Any]
_PROBLEMS_SHOWN = 5


class Parameters(ABC):
    """Calling a tool takes three steps: `bind`, `validate`, `call`."""

    def __init__(self, function: Callable[..., Any], positional: Sequence[str], rest: str | None = None) -> None:
        self._function = function
        self.positional = positional
        self._rest = rest  # The name of *args.

    @property
    @abstractmethod
    def schema(self) -> dict[str, Any]: ...

    @abstractmethod
    def validate(self, arguments: Arguments) -> Arguments:
        """The arguments as the tool gets them. Raises ValueError with a message for the model."""

    def bind(self, args: list[Any], kwargs: Arguments) -> Arguments:
        """Name the positional arguments."""
        if not args:
            return kwargs
        named = dict(zip(self.positional, args, strict=False))
        if extra := args[len(self.positional) :]:
            if self._rest is None:
                raise TypeError(f"it takes ({', '.join(self.positional)}), but got {len(args)} positional arguments")
            named[self._rest] = extra
        if twice := named.keys() & kwargs.keys():
            raise TypeError(f"{twice.pop()!r} is given twice")
        return named | kwargs

    def call(self, validated: Arguments) -> Any:
        return self._function(**validated)

    def _explain(self, error: ValidationError) -> ValueError:
        problems = []
        for problem in error.errors(include_url=False)[:_PROBLEMS_SHOWN]:
            place = ".".join(map(str, problem["loc"])) or "arguments"
            if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
                names = list(self.schema.get("properties", ()))
                near = get_close_matches(place[:100], names, n=1)
                hint = f"did you mean {near[0]!r}?" if near else f"it takes ({', '.join(names)})"
                problems.append(f"unknown argument {place[:100]!r}; {hint}")
            else:
                problems.append(f"{shorten(place, 200)}: {problem['msg']}")
        return ValueError("; ".join(problems))


class _FromHints(Parameters):
    def __init__(self, function: Callable[..., Any]) -> None:
        parameters = _signature(function)
        self._by_position = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
        super().__init__(function, self._by_position, rest)
        self._needs_positions = any(p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) for p in parameters)
        # Passed as they are: pydantic would copy them, and a default may be a connection or a shared list.
        self._defaults = {
            p.name: p.default for p in parameters if p.default is not p.empty and not isinstance(p.default, FieldInfo)
        }
        # A TypedDict takes any name, where a model would trip over `self`, `_x` or `model_config`.
        hints = {p.name: _field(function, p) for p in parameters if p.kind is not p.VAR_KEYWORD}
        open_ended = any(p.kind is p.VAR_KEYWORD for p in parameters)
        config = ConfigDict(extra="allow" if open_ended else "forbid", arbitrary_types_allowed=True)
        self._adapter: TypeAdapter[Arguments] = TypeAdapter(with_config(config)(TypedDict("Arguments", hints)))  # type: ignore[operator]

    @cached_property
    def schema(self) -> dict[str, Any]:
        schema = _json_schema(self._adapter, "validation")
        schema.pop("title", None)
        for name, default in self._defaults.items():
            if isinstance(default, str | int | float | list | tuple | dict | None):
                schema["properties"].get(name, {})["default"] = jsonable(default)
        return schema

    def validate(self, arguments: Arguments) -> Arguments:
        try:
            return self._defaults | self._adapter.validator.validate_python(arguments)  # type: ignore[no-any-return]
        except ValidationError as error:
            raise self._explain(error) from None

    def call(self, validated: Arguments) -> Any:
        if not self._needs_positions:
            return self._function(**validated)
        named = dict(validated)
        args = [named.pop(name) for name in self._by_position]
        return self._function(*args, *named.pop(self._rest or "", ()), **named)


class _FromModel(Parameters):
    """The function gets the model's fields, or the model itself where that is its one parameter."""

    def __init__(self, function: Callable[..., Any], model: type[BaseModel]) -> None:
        super().__init__(function, [field.alias or name for name, field in model.model_fields.items()])
        self._model = model
        parameters = _signature(function)
        self._takes_model = len(parameters) == 1 and _hint(function, parameters[0].annotation) is model

    @cached_property
    def schema(self) -> dict[str, Any]:
        return _json_schema(TypeAdapter(self._model), "validation")

    def validate(self, arguments: Arguments) -> Arguments:
        try:
            return dict(self._model.model_validate(arguments))
        except ValidationError as error:
            raise self._explain(error) from None

    def call(self, validated: Arguments) -> Any:
        if self._takes_model:
            return self._function(self._model.model_construct(**validated))
        return self._function(**validated)


class _FromJsonSchema(Parameters):
    def __init__(self, function: Callable[..., Any], schema: dict[str, Any]) -> None:
        super().__init__(function, list(schema.get("properties") or ()))
        self._schema = schema

    @property
    def schema(self) -> dict[str, Any]:
        return self._schema

    @cached_property
    def _validator(self) -> Any:
        import jsonschema_rs

        try:
            return jsonschema_rs.validator_for(self._schema, retriever=_refuse_to_fetch)
        except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError, ValueError) as error:
            try:  # Generators still write draft 4's boolean exclusiveMinimum, under any $schema.
                legacy = {key: value for key, value in self._schema.items() if key != "$schema"}
                return jsonschema_rs.Draft4Validator(legacy, validate_formats=False, retriever=_refuse_to_fetch)
            except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError, ValueError):
                raise ValueError(f"the tool's input schema is invalid: {str(error).splitlines()[0]}") from None

    def validate(self, arguments: Arguments) -> Arguments:
        instance = jsonable(arguments)
        if self._validator.is_valid(instance):
            return arguments
        problems = [
            f"{'.'.join(map(str, problem.instance_path)) or 'arguments'}: {shorten(problem.message, 300)}"
            for problem, _ in zip(self._validator.iter_errors(instance), range(_PROBLEMS_SHOWN), strict=False)
        ]
        raise ValueError("; ".join(problems))


def parameters_of(function: Callable[..., Any], schema: type[BaseModel] | dict[str, Any] | None) -> Parameters:
    if schema is None:
        return _FromHints(function)
    return _FromJsonSchema(function, schema) if isinstance(schema, dict) else _FromModel(function, schema)


def output_schema_of(function: Callable[..., Any], schema: Any) -> dict[str, Any] | None:
    if isinstance(schema, dict):
        return schema
    try:
        hint = schema or _hint(function, inspect.signature(function).return_annotation)
        return _json_schema(TypeAdapter(hint), "serialization") or None
    except (ValueError, PydanticUserError):  # No signature, or a type that JSON Schema can't express.
        return None


def _signature(function: Callable[..., Any]) -> list[Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # Some built-ins have none.
        return [Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)]


def _hint(function: Callable[..., Any], annotation: Any) -> Any:
    """Resolve one annotation, so that a name known only to type checkers doesn't cost the others."""
    if annotation is Parameter.empty:
        return Any
    function = inspect.unwrap(getattr(function, "func", function))
    scope = getattr(function, "__globals__", None) or vars(inspect.getmodule(function) or inspect)
    try:
        holder = SimpleNamespace(__annotations__={"hint": annotation})
        return typing.get_type_hints(holder, scope, include_extras=True)["hint"]
    except NameError:
        return Any


def _field(function: Callable[..., Any], parameter: Parameter) -> Any:
    hint: Any = _hint(function, parameter.annotation)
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

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _json_schema(adapter: TypeAdapter[Any], mode: JsonSchemaMode) -> dict[str, Any]:
    return adapter.json_schema(mode=mode, schema_generator=_LenientSchema)


def _refuse_to_fetch(uri: str) -> Any:
    raise ValueError(f"a $ref to {uri} isn't followed")
