"""Telling whether a script can go on without another reply.

The host asks before it pauses for approvals or declares a replay diverged. In doubt the answer is no.
"""

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# Where a thread may be blocked, and the local variable that holds its timeout.
_WAITS = {
    ("threading", "wait"): "timeout",
    ("threading", "join"): "timeout",
    ("threading", "_wait_for_tstate_lock"): "timeout",
    ("threading", "_shutdown"): None,
    ("selectors", "select"): "timeout",
    ("concurrent.futures.thread", "_worker"): None,
}
_looking = threading.RLock()


@contextmanager
def thread_frames() -> Iterator[dict[int, FrameType]]:
    """Every thread's frame, with the garbage collector off.

    CPython 3.11 may collect while it reads a frame. A finaliser then lets that frame's thread go on and free it.
    """
    with _looking:
        was_collecting = gc.isenabled()
        try:
            gc.disable()
            yield sys._current_frames()
        finally:
            if was_collecting:
                gc.enable()


def others_wait_forever() -> bool:
    with thread_frames() as frames:
        others = (frame for thread, frame in frames.items() if thread != threading.get_ident())
        return all(map(waits_forever, others)) and not one_is_about_to_start(frames)


def one_is_about_to_start(frames: dict[int, FrameType]) -> bool:
    """A new thread has no frame until its first turn. One that C code started stays listed after its end."""
    started_here = (thread for thread in threading.enumerate() if not isinstance(thread, threading._DummyThread))
    return any(thread.ident not in frames for thread in started_here)


def reads_the_link(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == f"{__package__}.link"


def waits_forever(frame: FrameType) -> bool:
    place = (frame.f_globals.get("__name__", ""), frame.f_code.co_name)
    return place in _WAITS and frame.f_locals.get(_WAITS[place] or "") in (None, -1)
