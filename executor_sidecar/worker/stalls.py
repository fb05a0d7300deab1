"""Telling whether a script can go on without another reply.

The host asks before it pauses for approvals or declares a replay diverged. In doubt the answer is no.
"""

import sys
import threading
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


def others_wait_forever() -> bool:
    this_thread, frames = threading.get_ident(), sys._current_frames()
    others = (frame for thread, frame in frames.items() if thread != this_thread)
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
