"""The bridge between threads and event loops: `in_thread` crosses it one way, and `settle` the other.

All threads are daemons, unlike those of concurrent.futures: a tool that hangs mustn't keep the process from exiting.
Nothing of `queue` or `threading` is bound at import: under `gunicorn --preload`, gevent patches them later.
"""

from __future__ import annotations

import os
import queue
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from typing import TYPE_CHECKING, Any, TypeVar

from codemode._util.locks import fork_safe_lock

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Task
    from concurrent.futures import Future

_T = TypeVar("_T")
_IDLE_SECONDS = 30

_idle: list[queue.SimpleQueue[Callable[[], object]]] = []
_loops: dict[Hashable, AbstractEventLoop] = {}
_loops_lock = fork_safe_lock()
_homes: dict[int, Home] = {}  # By thread.

nesting_depth: ContextVar[int] = ContextVar("codemode.depth", default=0)
"""How many runs wait for the tool that the present code is part of."""


def spawn(job: Callable[[], object]) -> None:
    """Run a job on an idle thread, or on a new one."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="codemode", daemon=True).start()
    inbox.put(job)


def _serve(inbox: queue.SimpleQueue[Callable[[], object]]) -> None:
    while True:
        try:
            inbox.get(timeout=_IDLE_SECONDS)()
        except queue.Empty:
            with suppress(ValueError):  # Otherwise a job is on its way.
                _idle.remove(inbox)
                return
        else:
            _idle.append(inbox)


class Home:
    """The event loop on which one caller's coroutines run, and those of them that are under way.

    A caller who has no loop gets a background one. Each depth of nesting has its own, because a tool that
    calls `run` blocks the loop that it is on.
    """

    def __init__(self, loop: AbstractEventLoop | None = None) -> None:
        self.cancelled = False
        self._loop = loop
        self._depth = nesting_depth.get()
        self._tasks: set[Task[None]] = set()
        self._used = False

    def start(self, work: Coroutine[Any, Any, None], context: Context) -> None:
        """Run a coroutine as a task, from any thread."""
        loop = self._loop = self._loop or background_loop(self._depth)
        self._used = True
        if running_loop() is not loop:
            loop.call_soon_threadsafe(self.start, work, context)
            return
        self._tasks.add(task := loop.create_task(work, context=context))
        task.add_done_callback(self._tasks.discard)
        if self.cancelled:
            loop.call_soon(task.cancel)  # Only once it has begun, so that it can report the cancellation.

    def cancel(self, after: float = 0) -> None:
        """Cancel the tasks, now or after so many seconds, from any thread."""
        self.cancelled = self.cancelled or after <= 0
        if self._used and self._loop:
            with suppress(RuntimeError):  # The loop is closed, and its tasks with it.
                self._loop.call_soon_threadsafe(self._cancel_tasks, self._loop, after)

    def _cancel_tasks(self, loop: AbstractEventLoop, after: float) -> None:
        if after > 0 and self._tasks:
            loop.call_later(after, self.cancel)
        else:
            for task in self._tasks:
                task.cancel()


def at_home(home: Home, job: Callable[..., _T], *args: Any) -> _T:
    """Do a job on this thread. What it passes to `settle` runs on the given home's loop."""
    _homes[thread := threading.get_ident()] = home
    try:
        return job(*args)
    finally:
        _homes.pop(thread, None)


def current_home() -> Home | None:
    """The home of the caller that this thread works for."""
    return _homes.get(threading.get_ident())


def running_loop() -> AbstractEventLoop | None:
    """The loop that runs on this thread. A program that has no use for asyncio isn't made to import it."""
    try:
        loop: AbstractEventLoop | None = sys.modules["asyncio"]._get_running_loop()  # Exported, and never raises.
    except (KeyError, AttributeError):
        return None
    # Under gevent, asyncio takes the loop of one greenlet for that of all.
    return loop if loop and getattr(loop, "_thread_id", None) in (None, threading.get_ident()) else None


def are_greenlets() -> bool:
    """Whether gevent has patched this process's threads."""
    return bool((monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("threading"))


async def in_thread(job: Callable[[], _T]) -> _T:
    """Like asyncio.to_thread, but with no cap on threads, which nested runs could exhaust.

    What the job passes to `settle` runs on this loop, and is cancelled if this is.
    """
    import asyncio
    from concurrent.futures import Future

    future: Future[tuple[Any, BaseException | None]] = Future()
    future.set_running_or_notify_cancel()
    context, home = copy_context(), Home(asyncio.get_running_loop())

    def work() -> None:
        try:
            future.set_result((context.run(at_home, home, job), None))
        except BaseException as error:  # As a result, because a future can't carry every exception.
            future.set_result((None, error))

    spawn(work)
    try:
        return _unwrap(*await asyncio.wrap_future(future))  # type: ignore[no-any-return]
    except asyncio.CancelledError:
        home.cancel()
        raise


def settle(value: Any) -> Any:
    """What a function returned, or the end of it if the function is async. This thread waits for that."""
    while hasattr(type(value), "__await__"):
        outcome: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        (current_home() or Home()).start(_report(value, outcome), copy_context())
        value = _unwrap(*outcome.get())
    return value


def stop_if_cancelled() -> None:
    """Raise if the caller that this thread works for no longer waits."""
    if (home := current_home()) and home.cancelled:
        import asyncio

        raise asyncio.CancelledError


def is_cancellation(error: BaseException) -> bool:
    """Whether it is asyncio's CancelledError."""
    return isinstance(error, getattr(sys.modules.get("asyncio"), "CancelledError", ()))


async def _report(awaitable: Awaitable[Any], outcome: queue.SimpleQueue[tuple[Any, BaseException | None]]) -> None:
    try:
        outcome.put((await awaitable, None))
    except BaseException as error:  # SystemExit would stop the loop.
        outcome.put((None, error))


def _unwrap(value: Any, error: BaseException | None) -> Any:
    if error:
        raise error
    return value


def submit(work: Coroutine[Any, Any, _T], purpose: Hashable) -> Future[_T]:
    """Begin work that belongs to no one caller, on the background loop for that purpose."""
    import asyncio

    return asyncio.run_coroutine_threadsafe(work, background_loop(purpose))


def background_loop(purpose: Hashable) -> AbstractEventLoop:
    """A lasting loop on a thread of its own, one for each purpose."""
    import asyncio

    if are_greenlets():  # They share one real thread, and asyncio allows that only one loop.
        purpose = None
    with _loops_lock:
        if purpose not in _loops:
            loop = _loops[purpose] = asyncio.new_event_loop()
            Context().run(threading.Thread(target=loop.run_forever, name="codemode-loop", daemon=True).start)
        return _loops[purpose]


if hasattr(os, "register_at_fork"):  # Threads don't survive a fork.
    os.register_at_fork(after_in_child=_idle.clear)
    os.register_at_fork(after_in_child=_loops.clear)
    os.register_at_fork(after_in_child=_homes.clear)
