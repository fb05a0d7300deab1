"""Checking a script's arguments against a JSON Schema."""

import sys
from collections.abc import Callable
from functools import cached_property
from numbers import Number
from typing import Any

from codemode._util.text import jsonable, shorten
from codemode.registry import conversions
from codemode.registry.json_schema_costs import UniqueItems, branching, can_explain
from codemode.registry.parameters import PROBLEMS_SHOWN, Arguments, Parameters

_LARGEST = sys.float_info.max
_RANGE_KEYWORDS = ("maximum", "minimum", "exclusiveMaximum", "exclusiveMinimum")


def validator_of(schema: dict[str, Any]) -> Any:
    """Raises ValueError if the schema is invalid."""
    import jsonschema_rs

    options: dict[str, Any] = {"retriever": _refuse_to_fetch, "keywords": {"uniqueItems": UniqueItems}}
    try:
        return jsonschema_rs.validator_for(schema, **options)
    except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError, ValueError) as error:
        try:  # Generators still write draft 4's boolean exclusiveMinimum, under any $schema.
            legacy = {key: value for key, value in schema.items() if key != "$schema"}
            return jsonschema_rs.Draft4Validator(legacy, validate_formats=False, **options)
        except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError, ValueError):
            raise ValueError(f"the tool's input schema is invalid: {str(error).splitlines()[0]}") from None


class FromJsonSchema(Parameters):
    """The tool gets the arguments as they were given, with rows in place of a frame."""

    def __init__(self, function: Callable[..., Any], schema: dict[str, Any]) -> None:
        super().__init__(function, list(schema.get("properties") or ()))
        self._schema = schema

    @property
    def schema(self) -> dict[str, Any]:
        return self._schema

    @cached_property
    def _validator(self) -> Any:
        return validator_of(self._schema)

    def validate(self, arguments: Arguments) -> Arguments:
        """The schema can only check a copy in JSON's types, so nothing may hide in the difference."""
        arguments = {name: conversions.all_plain(value) for name, value in arguments.items()}
        odd = _has_odd_numbers(arguments)
        errors = self._errors(jsonable(arguments))
        # The checked copy has null or text in place of inf and NaN, so no bound on numbers has applied to them.
        if odd and not errors:
            stand_ins = (_with_plain_numbers(arguments, nan) for nan in (-_LARGEST, _LARGEST))
            errors = [error for each in stand_ins for error in self._errors(each) if _is_range(error)]
        problems = [
            f"{'.'.join(map(str, problem.instance_path)) or 'arguments'}: {shorten(problem.message, 300)}"
            for problem in errors[:PROBLEMS_SHOWN]
        ]
        if problems:
            raise ValueError("; ".join(problems))
        return arguments

    def _errors(self, instance: Any) -> list[Any]:
        if self._validator.is_valid(instance):
            return []
        if not can_explain(instance, branching(self._schema)):
            raise ValueError("they don't fit the schema, and are too large or deep to say where. Try a smaller part")
        return list(self._validator.iter_errors(instance))


def _has_odd_numbers(value: Any) -> bool:
    """Whether it holds a number that JSON can't. Raises if two keys of a dict are the same in JSON."""
    if isinstance(value, dict):
        if not {*map(type, value)} <= {str} and len(jsonable(dict.fromkeys(value))) < len(value):
            raise ValueError("two keys of a dict are the same once they are text, as 1 and '1' are")
        value = list(value.values())
    if isinstance(value, list | tuple | set | frozenset):
        return sum(map(_has_odd_numbers, value)) > 0
    return isinstance(value, Number) and not isinstance(jsonable(value), int | float)


def _with_plain_numbers(value: Any, nan: float) -> Any:
    if isinstance(value, dict):
        return dict(zip(jsonable(dict.fromkeys(value)), _with_plain_numbers([*value.values()], nan), strict=True))
    if isinstance(value, list | tuple | set | frozenset):
        return [_with_plain_numbers(item, nan) for item in value]
    if not _has_odd_numbers(value):
        return jsonable(value)
    return nan if value != value else float(max(-_LARGEST, min(value, _LARGEST)))


def _is_range(error: Any) -> bool:
    causes = [cause for branch in getattr(error.kind, "context", ()) for cause in branch]
    return error.schema_path[-1] in _RANGE_KEYWORDS or any(map(_is_range, causes))


def _refuse_to_fetch(uri: str) -> Any:
    raise ValueError(f"a $ref to {uri} isn't followed")
