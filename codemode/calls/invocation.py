"""One tool call on the host: look it up, check its arguments, and run it inside the middleware."""

from __future__ import annotations

import builtins
import inspect
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from codemode._util import threads
from codemode._util.text import shorten
from codemode.catalogue.meta_tools import meta_tool
from codemode.config import ClientConfig
from codemode.errors import ComponentNotFoundError
from codemode.registry.tools import ToolSpec
from codemode.registry.view import META_TOOLS, View
from codemode.result import ToolCall
from executor_sidecar.wire import codec

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

Middleware = Callable[[ToolCall, Callable[..., Any]], Any]
Approver = Callable[[ToolCall], Any]

nesting_depth: ContextVar[int] = ContextVar("codemode.depth", default=0)
_SCALARS = frozenset({bool, int, float, str})
_PLAIN = _SCALARS | {type(None), dict, list}
_MAX_MESSAGE = 4000


class CallError(Exception):
    """A call failed, in words meant for the script."""

    def __init__(self, message: str, cause: BaseException | None = None) -> None:
        super().__init__(shorten(message, _MAX_MESSAGE))
        kinds = type(cause).__mro__ if isinstance(cause, Exception) else ()
        builtin = next((kind.__name__ for kind in kinds if getattr(builtins, kind.__name__, None) is kind), None)
        self.reply = failure_reply(str(self), builtin)


def failure_reply(message: str, builtin: str | None = None) -> bytes:
    return codec.encode([False, message, builtin], 1 << 20)


def as_shown(validated: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """A plain copy of what the tool would get for the given arguments."""
    shown = {name: validated.get(name, value) for name, value in given.items()}
    plain: dict[str, Any] = codec.decode(codec.encode(shown, sys.maxsize, lenient=True, envelope=1), envelope=1)
    return plain


@dataclass
class Invoker:
    """The host's side of one run: which tools it sees, and what surrounds each call."""

    config: ClientConfig
    view: View
    middleware: Sequence[Middleware]
    approver: Approver | None
    context: Any
    loop: AbstractEventLoop | None = None  # The caller's, under run_async.

    def __post_init__(self) -> None:
        self.depth = nesting_depth.get()
        self._meta_tools: dict[str, ToolSpec] = {}

    def prepare(self, call: ToolCall, args: list[Any], kwargs: dict[str, Any]) -> tuple[ToolSpec, dict[str, Any]]:
        """Name and validate the arguments. `call` then shows what the tool will get, where that is plain."""
        spec = self._find(call.name)
        try:
            call.arguments = spec.parameters.bind(args, kwargs)
            validated = spec.parameters.validate(call.arguments)
        except Exception as error:
            raise CallError(f"{call.name}: invalid arguments: {error}", error) from None
        for name, given in call.arguments.items():
            if type(checked := validated.get(name)) in _SCALARS and type(checked) is not type(given):
                call.arguments[name] = checked
        return spec, validated

    def needs_approval(self, spec: ToolSpec, validated: dict[str, Any]) -> bool:
        if not callable(spec.requires_approval):
            return bool(spec.requires_approval)
        try:
            return bool(self.settle(spec.requires_approval(validated)))
        except Exception:  # A predicate that can't tell must not wave the call through.
            return True

    def run(self, spec: ToolSpec, call: ToolCall, validated: dict[str, Any]) -> Any:
        try:
            if self.middleware:
                return self._through_middleware(0, call, self._last_step(spec, call, validated))
            return self.settle(spec.parameters.call(validated))
        except ComponentNotFoundError as error:
            raise CallError(str(error)) from None
        except BaseException as error:
            raise CallError(f"{call.name} raised {type(error).__name__}: {error}", error) from None

    def settle(self, value: Any) -> Any:
        """Await what an async function returned."""
        if type(value) in _PLAIN:
            return value
        if inspect.isasyncgen(value):
            value = _collect(value)
        while inspect.isawaitable(value):
            value = threads.wait_for(value, self.loop or threads.background_loop(self.depth))
        return value

    def notify(self, callback: Callable[..., Any], *args: Any) -> Any:
        """Call one of the caller's callbacks, on the caller's loop where there is one."""

        async def call() -> Any:
            return callback(*args)

        return self.settle(call() if self.loop else callback(*args))

    def _find(self, name: str) -> ToolSpec:
        if name in META_TOOLS:
            if name not in self._meta_tools:
                self._meta_tools[name] = meta_tool(name, self.view, self.config)
            return self._meta_tools[name]
        try:
            return self.view.spec(name)
        except ComponentNotFoundError as error:
            raise CallError(str(error)) from None

    def _last_step(self, spec: ToolSpec, call: ToolCall, validated: dict[str, Any]) -> Callable[[ToolCall], Any]:
        """Middleware may change arguments, so they are validated again. It can't change what a person decides on."""
        decided_on = as_shown(call.arguments, call.arguments) if spec.requires_approval else {}

        def last_step(final: ToolCall) -> Any:
            shown = as_shown(final.arguments, final.arguments) if spec.requires_approval else None
            if shown is not None and repr(shown) == repr(decided_on):
                return self.settle(spec.parameters.call(validated))
            checked = spec.parameters.validate(final.arguments)
            altered = [name for name, value in decided_on.items() if repr((shown or {}).get(name)) != repr(value)]
            if altered and self.needs_approval(spec, checked):
                raise PermissionError(f"middleware changed {altered[0]!r} in a call that needs approval")
            return self.settle(spec.parameters.call(checked))

        return last_step

    def _through_middleware(self, index: int, call: ToolCall, last_step: Callable[[ToolCall], Any]) -> Any:
        if index == len(self.middleware):
            return last_step(call)
        middleware = self.middleware[index]

        def proceed(changed: ToolCall | None = None) -> Any:
            rest = partial(self._through_middleware, index + 1, changed or call, last_step)
            return threads.in_thread(rest) if _on_a_loop() else rest()

        return self.settle(middleware(call, proceed))


def _on_a_loop() -> bool:
    """True in async middleware; sync middleware runs on a thread of its own."""
    import asyncio

    return asyncio._get_running_loop() is not None


async def _collect(items: Any) -> list[Any]:
    return [item async for item in items]
