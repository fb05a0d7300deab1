"""Each method is written once, blocking. Its async twin runs it on a thread, tied to the caller's loop."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar

from codemode._util import threads
from codemode.calls.invocation import nesting_depth
from codemode.result import ExecutionResult
from codemode.runs.run import Run

_P = ParamSpec("_P")
_T = TypeVar("_T")
_this_thread = threading.local()  # Not a ContextVar, which tools would inherit.


@dataclass
class _Caller:
    loop: asyncio.AbstractEventLoop | None = None
    cancelled: bool = False
    cancellers: list[Callable[[], object]] = field(default_factory=list)

    def cancel(self) -> None:
        self.cancelled = True
        for cancel in list(self.cancellers):
            cancel()

    @contextmanager
    def waiting(self, cancel: Callable[[], object]) -> Iterator[None]:
        self.cancellers.append(cancel)
        try:
            if self.cancelled:
                cancel()
            else:
                yield
        finally:
            self.cancellers.remove(cancel)
            stop_if_cancelled()


def _caller() -> _Caller:
    return getattr(_this_thread, "caller", None) or _Caller()


async def off_loop(method: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
    """Cancelling this ends the script under way, and nothing further begins."""
    caller = _Caller(asyncio.get_running_loop())

    def work() -> _T:
        _this_thread.caller = caller
        try:
            return method(*args, **kwargs)
        finally:
            _this_thread.caller = None

    return await threads.in_thread(work, caller.cancel)


def stop_if_cancelled() -> None:
    if _caller().cancelled:
        raise asyncio.CancelledError


def perform(run: Run, execute: Callable[[Run], ExecutionResult] = Run.execute) -> ExecutionResult:
    caller = _caller()
    run.invoker.loop = caller.loop
    with caller.waiting(run.cancel):
        return execute(run)


def settle(value: Any) -> Any:
    """What one of the user's functions returned, awaited if the function is async."""
    if not inspect.isawaitable(value):
        return value
    caller = _caller()
    loop = caller.loop or threads.background_loop(nesting_depth.get())
    future = asyncio.run_coroutine_threadsafe(_awaited(value), loop)
    with caller.waiting(future.cancel):
        return future.result()


async def _awaited(value: Awaitable[_T]) -> _T:
    return await value
