"""A framework's tools, lent to one agent's scripts without entering the caller's registry."""

import inspect
from collections.abc import Callable, Iterable

from codemode._util.names import listed
from codemode.client import Codemode, derive
from codemode.errors import InputError
from codemode.registry.components import ComponentRegistry, shelf_of
from codemode.registry.tools import ToolOptions, ToolSpec


def check_options(client: Codemode, tool_filter: Iterable[str] | None, timeout: float | None) -> list[str] | None:
    """Refuse what every adapter would otherwise trip over in the middle of a task. Gives the filter as a list."""
    if not isinstance(client, Codemode):
        raise InputError(f"the first argument is a Codemode or a view of one, not {type(client).__name__}")
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise InputError(f"timeout is a positive number of seconds, not {timeout!r}")
    return None if tool_filter is None else listed(tool_filter, "tool_filter")


class Loan:
    """Its `client` runs on the caller's executor, with the caller's tools and the lent ones."""

    def __init__(self, owner: Codemode, tool_filter: Iterable[str] | None = None) -> None:
        self._owned = owner.registry.view if tool_filter is None else owner.registry.view.scoped(tool_filter)
        self._offered: tuple[int, list[ToolSpec]] | None = None
        self.client = derive(owner, registry=ComponentRegistry())

    def lend(self, specs: list[ToolSpec]) -> None:
        """Replace the lent tools, and catch up with the caller's registry. A lent tool hides one of the same name."""
        offered = (self._owned.version, specs)
        if offered != self._offered:
            registry = self.client.registry
            shelf_of(registry).replace(registry.view.specs(), [*self._owned.specs(), *specs], overwrite=True)
            self._offered = offered


def lent(name: str, function: Callable[..., object], like: Callable[..., object] | None = None) -> ToolSpec:
    """A tool that calls `function` with the parameters of `like`, without their hints: the framework checks values."""
    like = like or function

    async def call_async(*args: object, **kwargs: object) -> object:
        return await function(*args, **kwargs)  # type: ignore[misc]

    def call(*args: object, **kwargs: object) -> object:
        return function(*args, **kwargs)

    caller = call_async if inspect.iscoroutinefunction(function) else call
    try:
        declared = inspect.signature(like).parameters.values()
    except ValueError:  # Some built-ins have no signature, and take whatever they are given.
        pass
    else:  # smolagents' @tool declares a `self` that its function doesn't take.
        parameters = [one.replace(annotation=one.empty) for one in declared if one.name != "self"]
        caller.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return ToolSpec(caller, ToolOptions(name, inspect.getdoc(like)))
