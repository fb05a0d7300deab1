"""What rewritten code calls where a tool call meets asyncio. See rewriting.py."""

import asyncio
import inspect
from collections.abc import Callable
from types import GeneratorType
from typing import Any

from executor_sidecar.worker.rewriting import SCHEDULERS_OF_MANY, SCHEDULERS_OF_ONE
from executor_sidecar.worker.tools import Pending, Tool


def starter(function: Any) -> Any:
    """The form of a tool call that doesn't block; any other function as it is."""
    if isinstance(function, _Settling):
        return _Settling(starter(function.function))
    if isinstance(function, Tool):
        start = function.run_async
    elif isinstance(tool := getattr(function, "__self__", None), Tool) and function.__name__ in ("run", "map"):
        start = getattr(tool, f"{function.__name__}_async")
    else:
        return function

    def start_implicitly(*args: Any, **kwargs: Any) -> Pending:
        pending = start(*args, **kwargs)
        pending.implicit = True
        return pending

    return start_implicitly


def awaitable(value: Any) -> Any:
    return value if inspect.isawaitable(value) else _ready(value)


def scheduler(function: Any) -> Callable[..., Any]:
    """Adapt arguments to a function that is named like one of asyncio's."""
    if not str(getattr(function, "__module__", "")).startswith(("asyncio.", "_asyncio")):
        return _Settling(function)

    def schedule(*args: Any, **kwargs: Any) -> Any:
        name = function.__name__
        if name == "gather":
            args = tuple(map(awaitable, args))
        elif args and name in SCHEDULERS_OF_ONE:
            args = (awaitable(args[0]), *map(_settle, args[1:]))
        elif args and name in SCHEDULERS_OF_MANY:
            args = ([asyncio.ensure_future(awaitable(item)) for item in args[0]], *args[1:])
        return function(*args, **kwargs)

    return schedule


class _Settling:
    """Calls a function that turned out not to be asyncio's."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*map(_settle, args), **kwargs)


async def _ready(value: Any) -> Any:
    return value


def _settle(value: Any) -> Any:
    """Give back plain values for calls that were started on the guess that asyncio would take them."""
    kind = type(value)
    if kind is Pending and value.implicit:
        return value.result()
    if kind in (list, tuple, set) and any(type(item) is Pending for item in value):
        return kind(map(_settle, value))
    if kind is GeneratorType and "starter" in value.gi_code.co_names:
        return (_settle(item) for item in value)
    return value
