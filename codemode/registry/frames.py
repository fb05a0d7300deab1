"""Which parameters are hinted as frames. A worker is told, so that it sends a frame for them, and not its rows."""

import dataclasses
import inspect
import re
import sys
import typing
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from codemode.registry import hints
from executor_sidecar.wire.values import tables
from executor_sidecar.wire.values.dialect import FrameParameters, Library

_PLAIN_HINTS = (int, str, float, bool, list, dict, "int", "str", "float", "bool", "list", "dict")
_FRAME_IN_TEXT = re.compile(r"\b(?:pd|pandas|pl|polars|pa|pyarrow)\.")


def frame_parameters(function: Callable[..., Any], schema: Any) -> FrameParameters:
    """By name and by position. This runs for every tool of a registry, so it builds no validator."""
    if schema is None:
        found = _from_signature(function)
    elif isinstance(schema, dict):
        return {}
    else:
        fields = enumerate(schema.model_fields.items())
        found = (([position, field.alias or name], field.annotation) for position, (name, field) in fields)
    parameters: FrameParameters = {}
    for keys, hint in found:
        if libraries := libraries_in(hint):
            parameters |= dict.fromkeys(keys, libraries.pop() if len(libraries) == 1 else None)
    return parameters


def libraries_in(hint: Any) -> set[Library]:
    """The libraries whose frames, Series or arrays a hint names, at any depth."""
    libraries: set[Library] = set()
    pending, seen = [hint], {}
    while pending:
        if id(part := pending.pop()) in seen:
            continue
        seen[id(part)] = part  # Holding it keeps its id from being reused.
        if library := tables.library_of_class(typing.get_origin(part) or part):
            libraries.add(library)
        else:
            pending += _parts(part)
    return libraries


def _from_signature(function: Callable[..., Any]) -> Iterator[tuple[Sequence[str | int], Any]]:
    if inspect.isfunction(function) and not hasattr(function, "__wrapped__"):
        with suppress(NameError):
            if not any(map(_may_name_a_frame, function.__annotations__.values())):
                return
    for position, parameter in enumerate(hints.signature(function)):
        keys: dict[object, Sequence[str | int]] = {
            parameter.VAR_POSITIONAL: ["*"],
            parameter.VAR_KEYWORD: ["**"],
            parameter.KEYWORD_ONLY: [parameter.name],
        }
        yield keys.get(parameter.kind, [position, parameter.name]), hints.resolve(function, parameter.annotation)


def _may_name_a_frame(annotation: Any) -> bool:
    if any(annotation is plain or (type(annotation) is str and annotation == plain) for plain in _PLAIN_HINTS):
        return False
    return any(library in sys.modules for library in tables.LIBRARIES) or bool(_FRAME_IN_TEXT.search(str(annotation)))


def _parts(hint: Any) -> list[Any]:
    parts = list(typing.get_args(hint))
    if type(hint).__name__ == "TypeAliasType":
        parts.append(hint.__value__)
    elif isinstance(hint, type) and isinstance(fields := getattr(hint, "model_fields", None), dict):
        parts += [field.annotation for field in fields.values()]
    elif isinstance(hint, type) and (dataclasses.is_dataclass(hint) or issubclass(hint, dict | tuple)):
        with suppress(Exception):  # A name that only type checkers know.
            parts += typing.get_type_hints(hint).values()
    return parts
