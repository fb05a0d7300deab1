"""Skipping the sleeps of a step that is run again to rebuild a stored session.

Time jumps to the end of the earliest sleep whenever nothing else could happen before it: no tool call is unanswered,
and every thread sleeps or waits for another. So threads, tasks and their timers still wake in their first order.
"""

import selectors
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from executor_sidecar.worker import loop_clock, stalls

_T = TypeVar("_T")
_LOOK_SECONDS = 0.0005
_LOOKS = 4  # A thread that has been woken and hasn't yet run looks idle, so one look isn't enough.


class Hurry:
    def __init__(self, awaits_reply: Callable[[], bool]) -> None:
        self.on = False
        self._awaits_reply = awaits_reply
        self._sleepers: dict[int, float] = {}  # When each sleeping thread is to wake.
        self._jumping = threading.Lock()
        self._sleep = time.sleep

    def install(self) -> None:
        """Done in every stored session, since a step may bind `sleep` to a name long before it calls it."""
        select, wait = selectors.DefaultSelector.select, threading.Event.wait

        def hurried_select(selector: Any, timeout: float | None = None) -> Any:
            return self._wait(lambda seconds: select(selector, seconds), timeout)

        def hurried_wait(event: threading.Event, timeout: float | None = None) -> bool:
            return self._wait(lambda seconds: wait(event, seconds), timeout)

        time.sleep = self.sleep
        selectors.DefaultSelector.select = hurried_select  # type: ignore[method-assign,assignment]
        threading.Event.wait = hurried_wait  # type: ignore[method-assign,assignment]

    def sleep(self, seconds: Any, /) -> None:
        self._wait(self._sleep, seconds)

    def _wait(self, wait: Callable[[Any], _T], seconds: Any) -> _T:
        """`wait(seconds)` blocks, and gives something true if it was woken early."""
        if not (self.on and isinstance(seconds, int | float) and 0 < seconds < threading.TIMEOUT_MAX):
            return wait(seconds)
        me, looks = threading.get_ident(), 0
        self._sleepers[me] = due = loop_clock.now() + seconds
        try:
            while self.on and (left := due - loop_clock.now()) > 0:
                alone = threading.active_count() == 1
                looks = looks + 1 if self._is_next(due) else 0
                if woken := wait(0 if alone and looks else min(left, _LOOK_SECONDS)):
                    return woken
                if looks >= (1 if alone else _LOOKS):
                    with self._jumping:
                        loop_clock.skip(max(0, due - loop_clock.now()))
            return wait(max(0, due - loop_clock.now()))
        finally:
            del self._sleepers[me]

    def _is_next(self, due: float) -> bool:
        sleepers = self._sleepers.copy()
        if self._awaits_reply() or due > min(sleepers.values()):
            return False
        others = (frame for thread, frame in sys._current_frames().items() if thread not in sleepers)
        return all(stalls.waits_forever(frame) or stalls.reads_the_link(frame) for frame in others)
