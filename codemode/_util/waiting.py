"""Things that a thread and a task can wait for alike."""

from __future__ import annotations

import threading
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING

from codemode._util.steps import Steps, either

if TYPE_CHECKING:
    from asyncio import Future


class Bell:
    """Wakes its one waiter. A ring that comes before the wait isn't lost."""

    def __init__(self) -> None:
        self._silent = threading.Lock()
        self._silent.acquire()
        self._waiter: Future[None] | None = None

    def ring(self) -> None:
        """Any thread may ring."""
        with suppress(RuntimeError):  # It has been rung already.
            self._silent.release()
        if waiter := self._waiter:
            with suppress(RuntimeError):  # The waiter's loop is closed.
                waiter.get_loop().call_soon_threadsafe(self.nudge)

    def nudge(self) -> None:
        """End a task's wait, from its own loop. Unlike a ring, this isn't remembered."""
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def wait(self, timeout: float | None = None) -> None:
        """Block until it rings, or the time is up."""
        self._silent.acquire(timeout=-1 if timeout is None else timeout)

    async def wait_async(self, timeout: float | None = None) -> None:
        """`wait`, without blocking the loop."""
        import asyncio

        loop = asyncio.get_running_loop()
        self._waiter = waiter = loop.create_future()
        timer = None if timeout is None else loop.call_later(timeout, self.nudge)
        try:
            if not self._silent.acquire(blocking=False):
                await waiter
        finally:
            self._waiter = None
            if timer:
                timer.cancel()


class Turns:
    """A fair lock. Any thread may end a turn."""

    def __init__(self) -> None:
        self._line: deque[Bell] = deque()

    def take(self) -> Steps[Bell]:
        """Wait for a turn, and return it."""
        self._line.append(turn := Bell())
        try:
            while self._line[0] is not turn:
                yield either(turn.wait, turn.wait_async)
        except BaseException:
            self.end(turn)
            raise
        return turn

    def end(self, turn: Bell) -> None:
        """Let the next in line go on."""
        self._line.remove(turn)
        with suppress(IndexError):
            self._line[0].ring()

    def __contains__(self, turn: Bell) -> bool:
        return turn in self._line
