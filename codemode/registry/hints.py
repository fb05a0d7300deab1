"""A function's annotations, as types that pydantic can check."""

import inspect
import operator
import re
import typing
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial, reduce
from importlib import import_module
from inspect import Parameter
from types import GenericAlias, SimpleNamespace, UnionType
from typing import Any, NotRequired

from typing_extensions import TypedDict

_FRAME_LIBRARIES = {"pd": "pandas", "pl": "polars", "pa": "pyarrow"}
_FRAME_LIBRARIES |= {name: name for name in _FRAME_LIBRARIES.values()}


def bound_keywords(function: Callable[..., Any]) -> Collection[str]:
    """Python treats these as defaults. But what an application binds, such as a key or a user, isn't a script's."""
    return function.keywords.keys() if isinstance(function, partial) else ()


def signature(function: Callable[..., Any]) -> list[Parameter]:
    """The parameters that a script may give, which leaves out those that a partial binds."""
    try:
        return [p for p in inspect.signature(function).parameters.values() if p.name not in bound_keywords(function)]
    except ValueError:  # Some built-ins have none.
        return [Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)]


def resolve(function: Callable[..., Any], annotation: Any) -> Any:
    """One annotation at a time, so that a name known only to type checkers doesn't cost the others."""
    if annotation is Parameter.empty:
        return Any
    function = inspect.unwrap(getattr(function, "func", function))
    scope = getattr(function, "__globals__", None) or vars(inspect.getmodule(function) or inspect)
    return _evaluated(annotation, scope)


def _evaluated(annotation: Any, scope: dict[str, Any]) -> Any:
    try:
        holder = SimpleNamespace(__annotations__={"hint": annotation})
        return _portable(typing.get_type_hints(holder, scope, include_extras=True)["hint"], ())
    except NameError as error:
        # `pd.DataFrame` decides what a tool gets, even where only type checkers import pandas.
        name = error.name or ""
        if name in _FRAME_LIBRARIES.keys() - scope and re.search(rf"\b{name}\.(DataFrame|Table)\b", str(annotation)):
            with suppress(ImportError):
                return _evaluated(annotation, scope | {name: import_module(_FRAME_LIBRARIES[name])})
        return Any
    except (AttributeError, SyntaxError, TypeError):
        return Any


def _portable(hint: Any, within: tuple[Any, ...]) -> Any:
    """On Python 3.11 pydantic refuses the standard library's TypedDict, so each is rebuilt as the kind it takes."""
    if typing.is_typeddict(hint) and not hasattr(typing, "TypeAliasType"):
        if hint in within:
            return dict[str, Any]
        fields = {}
        for name, field in typing.get_type_hints(hint, include_extras=True).items():
            optional = name in hint.__optional_keys__ and typing.get_origin(field) not in (NotRequired, typing.Required)
            field = _portable(field, (*within, hint))
            fields[name] = NotRequired[field] if optional else field
        rebuilt = TypedDict(hint.__name__, fields)  # type: ignore[misc]
        rebuilt.__doc__ = hint.__doc__
        return rebuilt
    old = hint.__args__ if typing.get_origin(hint) and hasattr(hint, "__args__") else ()
    new = tuple(_portable(argument, within) for argument in old)
    if all(map(operator.is_, old, new)):
        return hint
    if isinstance(hint, UnionType):
        return reduce(operator.or_, new)
    return GenericAlias(typing.get_origin(hint), new) if isinstance(hint, GenericAlias) else hint.copy_with(new)
