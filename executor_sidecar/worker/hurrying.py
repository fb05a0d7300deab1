"""Skipping the sleeps of a step that is run again to rebuild a stored session.

Time jumps to the end of the earliest sleep whenever nothing else could happen before it: no tool call is unanswered,
and every thread sleeps or waits for another. So threads, tasks and their timers still wake in their first order.
"""

import select
import selectors
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from executor_sidecar.worker import loop_clock, stalls
from executor_sidecar.worker.termination import shielded

_T = TypeVar("_T")
_LOOK_SECONDS = 0.0005
_LOOKS = 4  # A thread may be caught between two lines of a wait that is over, so one look isn't enough.


class Hurry:
    def __init__(self, awaits_reply: Callable[[], bool]) -> None:
        self.on = False
        self._awaits_reply = awaits_reply
        self._sleepers: dict[int, tuple[float, Callable[[], bool]]] = {}  # When each is due, and whether it is woken.
        self._jumping = threading.Lock()
        self._sleep = time.sleep

    def install(self) -> None:
        """Done in every stored session, since a step may bind `sleep` to a name long before it calls it."""
        select_ready, wait = selectors.DefaultSelector.select, threading.Event.wait

        def hurried_select(selector: Any, timeout: float | None = None) -> Any:
            return self._wait(lambda seconds: select_ready(selector, seconds), timeout, lambda: _is_ready(selector))

        def hurried_wait(event: threading.Event, timeout: float | None = None) -> bool:
            return self._wait(lambda seconds: wait(event, seconds), timeout, event.is_set)

        time.sleep = self.sleep
        selectors.DefaultSelector.select = hurried_select  # type: ignore[method-assign,assignment]
        threading.Event.wait = hurried_wait  # type: ignore[method-assign,assignment]

    def sleep(self, seconds: Any, /) -> None:
        self._wait(self._sleep, seconds, bool)

    def _wait(self, wait: Callable[[Any], _T], seconds: Any, is_woken: Callable[[], bool]) -> _T:
        """`wait(seconds)` blocks, and gives something true if it was woken early."""
        if not (self.on and isinstance(seconds, int | float) and 0 < seconds < threading.TIMEOUT_MAX):
            return wait(seconds)
        me, looks = threading.get_ident(), 0
        due = loop_clock.now() + seconds
        self._sleepers[me] = due, is_woken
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

    @shielded
    def _is_next(self, due: float) -> bool:
        sleepers = self._sleepers.copy()
        if self._awaits_reply() or any(other < due or is_woken() for other, is_woken in sleepers.values()):
            return False
        with stalls.thread_frames() as frames:
            if stalls.one_is_about_to_start(frames):
                return False
            others = (frame for thread, frame in frames.items() if thread not in sleepers)
            return all(stalls.reads_the_link(frame) or _is_blocked(frame, frames) for frame in others)


def _is_blocked(frame: FrameType, frames: dict[int, FrameType]) -> bool:
    """A thread that has been woken stays in its wait until it gets a core, so look at what it waits for."""
    if not stalls.waits_forever(frame):
        return False
    names = frame.f_locals
    match frame.f_code.co_name:
        case "wait":
            return names.get("waiter") in getattr(names["self"], "_waiters", ())
        case "select":
            return not _is_ready(names["self"])
        case "_worker":
            return bool(names["work_queue"].empty())
        case _:
            return "self" not in names or names["self"].ident in frames


def _is_ready(selector: Any) -> bool:
    poller = select.poll()
    try:
        poller.register(selector.fileno(), select.POLLIN)
    except (AttributeError, ValueError):  # It isn't an epoll selector, or has been closed.
        return True
    return bool(poller.poll(0))
