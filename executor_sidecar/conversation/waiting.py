"""Two ways to wait for a worker's descriptors: on the calling thread, or on an event loop."""

from __future__ import annotations

import os
import select
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, TimerHandle


class Interest(NamedTuple):
    """What to wait for: poll's events by descriptor. Holding `owner` keeps those descriptors open."""

    events: dict[int, int]
    owner: object = None


NOTHING = Interest({})


class Bell:
    """Ends a poll from another thread. It closes with the last reference, so that no ring can go astray."""

    descriptor = -1

    def __init__(self) -> None:
        self.descriptor = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def ring(self) -> None:
        """Make the descriptor readable."""
        os.eventfd_write(self.descriptor, 1)

    def silence(self) -> None:
        """Undo every ring so far."""
        with suppress(BlockingIOError):
            os.eventfd_read(self.descriptor)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if self.descriptor >= 0:
            close(self.descriptor)


class Poller:
    """Waits on the calling thread. Under gevent, select.poll lets other greenlets run."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._interest = NOTHING
        self._bell: Bell | None = None
        self._is_waiting = self._is_woken = False

    def wait(self, interest: Interest, seconds: float) -> list[tuple[int, int]]:
        """The descriptors that are ready, with their events. Raises OSError if no descriptor is left for a bell."""
        if interest is not self._interest:
            for descriptor in self._interest.events.keys() - interest.events.keys():
                self._poll.unregister(descriptor)
            for descriptor, events in interest.events.items():
                self._poll.register(descriptor, events)
            self._interest = interest
        if seconds and not self._bell:
            self._bell = Bell()
            self._poll.register(self._bell.descriptor, select.POLLIN)
        # `wake` sets its flag before it reads this one, so one of the two always sees the other's.
        self._is_waiting = seconds > 0
        ready = self._poll.poll(0 if self._is_woken else 1000 * seconds)
        self._is_waiting = self._is_woken = False
        for descriptor, _ in ready:
            if self._bell and descriptor == self._bell.descriptor:
                self._bell.silence()
        return ready

    def wake(self) -> None:
        """End the wait that is under way, or else the next one."""
        self._is_woken = True
        if self._is_waiting and self._bell:
            self._bell.ring()


class LoopWatch:
    """Has an event loop call `ready`. All but `wake` is called on that loop."""

    def __init__(self, loop: AbstractEventLoop, ready: Callable[[], object]) -> None:
        self._loop = loop
        self._ready: Callable[[], object] | None = ready
        self._interest = NOTHING
        self._timer: TimerHandle | None = None
        self._due = 0.0

    def update(self, interest: Interest, seconds: float) -> None:
        """Have `ready` called for these descriptors, and after this time at the latest."""
        if self._ready is None:
            return
        if interest is not self._interest:
            self._register(interest)
        due = time.monotonic() + seconds
        if self._timer is None or due < self._due - 0.001:
            if self._timer:
                self._timer.cancel()
            self._timer, self._due = self._loop.call_later(seconds, self._time_is_up), due

    def wake(self) -> None:
        """Have `ready` called soon. Any thread may call this."""
        with suppress(RuntimeError):  # The loop is closed.
            self._loop.call_soon_threadsafe(self._call)

    def stop(self) -> None:
        """Call `ready` no more."""
        self._ready = None
        self._register(NOTHING)
        if self._timer:
            self._timer.cancel()

    def _register(self, interest: Interest) -> None:
        loop, old, new = self._loop, self._interest.events, interest.events
        for descriptor in old.keys() | new.keys():
            wanted = new.get(descriptor, 0)
            changed = old.get(descriptor, 0) ^ wanted
            for event, add, remove in (
                (select.POLLIN, loop.add_reader, loop.remove_reader),
                (select.POLLOUT, loop.add_writer, loop.remove_writer),
            ):
                if changed & event & wanted:
                    add(descriptor, self._call)
                elif changed & event:
                    remove(descriptor)
        self._interest = interest

    def _time_is_up(self) -> None:
        self._timer = None
        self._call()

    def _call(self) -> None:
        if self._ready:
            self._ready()
