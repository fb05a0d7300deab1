"""Threads and event loops for tools.

All are daemons, unlike those of concurrent.futures: a tool that hangs mustn't keep the process from exiting.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_T = TypeVar("_T")
_IDLE_SECONDS = 30

_idle: list[SimpleQueue[Callable[[], object]]] = []
_loops: list[AbstractEventLoop] = []
_loops_lock = threading.Lock()


def spawn(job: Callable[[], object]) -> None:
    """Run a job on an idle thread, or on a new one."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="codemode", daemon=True).start()
    inbox.put(job)


def _serve(inbox: SimpleQueue[Callable[[], object]]) -> None:
    while True:
        try:
            inbox.get(timeout=_IDLE_SECONDS)()
        except Empty:
            with suppress(ValueError):  # Otherwise a job is on its way.
                _idle.remove(inbox)
                return
        else:
            _idle.append(inbox)


async def in_thread(job: Callable[[], _T], on_cancel: Callable[[], object] = bool) -> _T:
    """Like asyncio.to_thread, but with no cap on threads, which nested runs could exhaust."""
    import asyncio
    from concurrent.futures import Future

    future: Future[_T] = Future()
    future.set_running_or_notify_cancel()
    context = copy_context()

    def work() -> None:
        try:
            future.set_result(context.run(job))
        except BaseException as error:
            future.set_exception(error)

    spawn(work)
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        on_cancel()
        raise


def wait_for(awaitable: Awaitable[_T], loop: AbstractEventLoop) -> _T:
    """Await something on a loop of another thread, in this thread's context."""
    import asyncio

    async def guarded() -> tuple[Any, BaseException | None]:
        try:
            return await awaitable, None
        except (SystemExit, KeyboardInterrupt) as error:  # These would stop the loop.
            return None, error

    value, error = asyncio.run_coroutine_threadsafe(guarded(), loop).result()
    if error:
        raise error
    return value  # type: ignore[no-any-return]


def background_loop(depth: int) -> AbstractEventLoop:
    """The lasting loop for async tools under a blocking `run`.

    Each depth of nesting has its own, since a tool that calls `run` blocks the loop that it is on.
    """
    import asyncio

    with _loops_lock:
        while len(_loops) <= depth:
            _loops.append(loop := asyncio.new_event_loop())
            threading.Thread(target=loop.run_forever, name="codemode-loop", daemon=True).start()
        return _loops[depth]


if hasattr(os, "register_at_fork"):  # Threads don't survive a fork.
    os.register_at_fork(after_in_child=_idle.clear)
    os.register_at_fork(after_in_child=_loops.clear)
