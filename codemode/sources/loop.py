"""The event loop that holds the connections of every source."""

import asyncio
import logging
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, ContextVar
from typing import Any, TypeVar

from codemode._util import threads

_T = TypeVar("_T")
_SECONDS_TO_CLOSE = 10
_ours: ContextVar[bool] = ContextVar("codemode.sources", default=False)
_background: set[asyncio.Task[Any]] = set()


def submit(work: Coroutine[Any, Any, _T]) -> Future[_T]:
    """Begin work on a loop that no tool can block. Cancelling the future cancels the work.

    A connection outlives the request that opened it, so the work gets none of the caller's context.
    """
    context = Context()
    context.run(_ours.set, True)
    return context.run(threads.submit, work, "sources")


async def result_of(work: Coroutine[Any, Any, _T]) -> _T:
    """Await work on the sources' loop from any other."""
    return await asyncio.wrap_future(submit(work))


def spawn(work: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
    """Start a task that goes on though nothing waits for it."""
    _background.add(task := asyncio.create_task(work))
    task.add_done_callback(_background.discard)
    return task


def finish(closing: Coroutine[Any, Any, object]) -> None:
    """Close something, and wait for that unless this is the loop's thread, where the garbage collector may call."""
    closed = submit(closing)
    if threads.running_loop() is not threads.background_loop("sources"):
        with suppress(TimeoutError):
            closed.result(_SECONDS_TO_CLOSE)


def _without_keys(record: logging.LogRecord) -> bool:
    """httpx logs each URL whole, and a key may be in its path, in its query or before its host."""
    if _ours.get() and isinstance(record.args, tuple):
        record.args = tuple(
            part.copy_with(userinfo=b"", raw_path=b"/") if hasattr(part, "copy_with") else part for part in record.args
        )
    return True


def _without_noise(record: logging.LogRecord) -> bool:
    """The MCP SDK logs a traceback for each stray line and each failed login. We report both in our own words.

    Its debug lines, and httpcore's, hold whole URLs, headers and messages, and so credentials.
    """
    return not (_ours.get() and (record.exc_info or record.levelno <= logging.DEBUG))


# These filters leave alone what the application itself does with the same libraries.
for _name in ("httpx", "httpx2"):
    logging.getLogger(_name).addFilter(_without_keys)
for _name in ("mcp.client.stdio", "mcp.client.sse", "mcp.client.streamable_http", "mcp.client.auth.oauth2"):
    logging.getLogger(_name).addFilter(_without_noise)
for _name in ("httpcore.http11", "httpcore2.http11"):
    logging.getLogger(_name).addFilter(_without_noise)
