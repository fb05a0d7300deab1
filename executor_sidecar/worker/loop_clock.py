"""asyncio's clock stands still while a person decides, so that `wait_for` doesn't give up on their answer.

It also jumps, where hurrying.py skips a sleep.
"""

import asyncio
from time import monotonic

_held_since: float | None = None
_held_for = 0.0


def hold(held: bool) -> None:
    global _held_since, _held_for
    if held and _held_since is None:
        _held_since = monotonic()
        asyncio.BaseEventLoop.time = _time  # type: ignore[method-assign]
    elif not held and _held_since is not None:
        _held_for += monotonic() - _held_since
        _held_since = None


def skip(seconds: float) -> None:
    global _held_for
    _held_for -= seconds
    asyncio.BaseEventLoop.time = _time  # type: ignore[method-assign]


def now() -> float:
    """Steady time, less what was spent waiting for a person, and plus what was skipped."""
    return (_held_since or monotonic()) - _held_for


def _time(self: asyncio.BaseEventLoop) -> float:
    return now()
