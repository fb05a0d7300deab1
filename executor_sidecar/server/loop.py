"""The supervisor's event loop. asyncio would add a third to its memory and to its start."""

import heapq
import select
import threading
import time
from collections import deque
from collections.abc import Callable
from itertools import count
from typing import Any, TypeVar

from executor_sidecar.conversation.waiting import Bell
from executor_sidecar.frames.channel import Channel

_T = TypeVar("_T")


class Loop:
    """Reads channels and keeps timers. Other threads may call only `call_soon_threadsafe` and `busy_for`."""

    def __init__(self) -> None:
        self._poller = select.poll()
        self._channels: dict[int, tuple[Channel, Callable[[Any, list[int]], object], Callable[[], object]]] = {}
        self._clogged: set[int] = set()
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._sequence = count()
        self._handed_in: deque[Callable[[], object]] = deque()
        self._woke_at: float | None = None
        self._bell = Bell()
        self._poller.register(self._bell.descriptor, select.POLLIN)

    def listen(self, channel: Channel, take: Callable[[Any, list[int]], object], ended: Callable[[], object]) -> None:
        """Call `take` with each message and its descriptors, and `ended` after the last."""
        self._channels[channel.descriptor] = channel, take, ended
        self._poller.register(channel.descriptor, select.POLLIN)

    def close(self, channel: Channel) -> None:
        """Close a channel, without calling its `ended`."""
        if self._channels.get(channel.descriptor, (None,))[0] is channel:
            del self._channels[channel.descriptor]
            self._poller.unregister(channel.descriptor)
            self._clogged.discard(channel.descriptor)
        channel.close()

    def call_later(self, seconds: float, callback: Callable[[], object]) -> None:
        """Call it once, after the messages that have arrived by then."""
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._sequence), callback))

    def call_soon_threadsafe(self, callback: Callable[[], object]) -> None:
        """Call it on the loop's thread."""
        self._handed_in.append(callback)
        self._bell.ring()

    def in_thread(self, work: Callable[[], _T], then: Callable[[_T], object] = id) -> None:
        """Do slow work elsewhere, and take its result on the loop's thread."""

        def run() -> None:
            result = work()
            self.call_soon_threadsafe(lambda: then(result))

        threading.Thread(target=run, name="chore", daemon=True).start()

    def busy_for(self) -> float:
        """The seconds that its present turn has taken so far."""
        return time.monotonic() - woke_at if (woke_at := self._woke_at) else 0

    def run_until(self, done: Callable[[], object]) -> None:
        """Serve until `done` is true."""
        timers = self._timers
        while not done():
            for descriptor, (channel, _, _) in self._channels.items():
                if channel.is_clogged != (descriptor in self._clogged):
                    self._clogged ^= {descriptor}
                    self._poller.register(descriptor, channel.interest)
            self._woke_at = None
            ready = self._poller.poll(1000 * max(0, timers[0][0] - time.monotonic()) if timers else None)
            self._woke_at = now = time.monotonic()
            for descriptor, _ in ready:
                if descriptor in self._channels:
                    self._read(descriptor, all_of_it=bool(timers) and timers[0][0] <= now)
                elif descriptor == self._bell.descriptor:
                    self._bell.silence()
                    while self._handed_in:
                        self._handed_in.popleft()()
            while timers and timers[0][0] <= now:
                heapq.heappop(timers)[2]()

    def _read(self, descriptor: int, *, all_of_it: bool) -> None:
        channel, take, ended = self._channels[descriptor]
        channel.flush()
        try:
            while received := channel.receive():
                take(*received)
                if not (all_of_it and descriptor in self._channels):
                    return
        except EOFError:
            self.close(channel)
            ended()
