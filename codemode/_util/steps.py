"""Logic that must run both blocking and async is written once, as a generator of things to wait for."""

import inspect
from collections.abc import Awaitable, Callable, Generator
from functools import partial
from typing import Any, NamedTuple, TypeVar

from codemode._util import threads

_T = TypeVar("_T")
_shielded: set[object] = set()  # An event loop holds its tasks only weakly.


class Wait(NamedTuple):
    """One thing to wait for, in its two forms."""

    blocking: Callable[[], Any]
    not_blocking: Callable[[], Awaitable[Any]]


Steps = Generator[Wait, Any, _T]


async def _running_loop() -> object:
    return threads.running_loop()


CALLERS_LOOP = Wait(lambda: None, _running_loop)
"""Gives the event loop that takes the steps; None if they block."""


def either(blocking: Callable[..., Any], not_blocking: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Wait:
    """A function and its async twin, with their arguments."""
    return Wait(partial(blocking, *args, **kwargs), partial(not_blocking, *args, **kwargs))


def off_loop(job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Wait:
    """Blocking work, which gets a thread if the caller is on an event loop."""
    work = partial(job, *args, **kwargs)
    return Wait(work, partial(threads.in_thread, work))


def calling(function: Callable[..., Any], /, *args: Any, may_block: bool = True) -> Wait:
    """A user's function, sync or async. A sync one that `may_block` is kept off the caller's loop."""

    async def not_blocking() -> Any:
        work = partial(function, *args)
        value = await threads.in_thread(work) if may_block and not is_async(function) else work()
        while inspect.isawaitable(value):
            value = await value
        return value

    return Wait(lambda: threads.settle(function(*args)), not_blocking)


def shielded(steps: Steps[Any]) -> Wait:
    """Steps that are taken to their end even if the task that waits for them is cancelled."""

    async def not_blocking() -> Any:
        import asyncio

        _shielded.add(task := asyncio.ensure_future(run_async(steps)))
        task.add_done_callback(_shielded.discard)
        return await asyncio.shield(task)

    return Wait(partial(run, steps), not_blocking)


def is_async(function: Callable[..., Any]) -> bool:
    """Whether calling it only makes something to await. A callable object counts by its `__call__`."""
    return any(
        inspect.iscoroutinefunction(candidate) or inspect.isasyncgenfunction(candidate)
        for candidate in (function, type(function).__call__)
    )


def run_for_caller(steps: Steps[_T]) -> _T:
    """Block on the steps. In a thread that works for an async caller, they run on that caller's loop."""
    threads.stop_if_cancelled()
    return threads.settle(run_async(steps)) if threads.current_home() else run(steps)


def run(steps: Steps[_T]) -> _T:
    """Take the steps on this thread."""
    advance: Callable[[Any], Wait] = steps.send
    answer: Any = None
    while True:
        try:
            wait = advance(answer)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            advance, answer = steps.send, wait.blocking()
        except BaseException as error:
            advance, answer = steps.throw, error


async def run_async(steps: Steps[_T]) -> _T:
    """Take the steps on this event loop."""
    advance: Callable[[Any], Wait] = steps.send
    answer: Any = None
    while True:
        try:
            wait = advance(answer)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            advance, answer = steps.send, await wait.not_blocking()
        except BaseException as error:
            advance, answer = steps.throw, error
