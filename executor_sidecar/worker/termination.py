"""Stopping a thread that stands in for a process.

It is stopped by an exception, which can strike between any two instructions. In the script's code that does no more
harm than a signal would. In code that all threads share, it would leave a lock taken or a message half sent. So a
thread is exposed only while it runs the script's code, and shared code is shielded.
"""

import ctypes
import functools
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")


class Terminated(BaseException):
    """Raised in a thread whose process was to be terminated."""


class Life:
    """Lets other threads stop the one that calls `run`."""

    def __init__(self) -> None:
        self._deciding = threading.RLock()
        self._thread_id = 0
        self.exposed = self.terminated = False

    def run(self, function: Callable[[], _T]) -> _T:
        """Terminated may come out of this call, but never strikes after it."""
        self._thread_id, _current.life = threading.get_ident(), self
        return self.call(function, exposed=True)

    def terminate(self) -> None:
        """The thread stops at its next line of unshielded Python."""
        if self.terminated:
            return
        with self._deciding:
            strikes, self.terminated = self.exposed and not self.terminated, True
            if strikes:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(self._thread_id), ctypes.py_object(Terminated)
                )

    def call(self, function: Callable[[], _T], *, exposed: bool) -> _T:
        if exposed == self.exposed:
            return function()
        try:
            self._expose(exposed)
            return function()
        finally:
            self._expose(not exposed)

    def stop_if_terminated(self) -> None:
        if self.terminated:
            raise Terminated

    def _expose(self, exposed: bool) -> None:
        with self._deciding:
            self.exposed = exposed
        self.stop_if_terminated()  # An exception that is on its way strikes as this call begins, at the latest.


class _Current(threading.local):
    life: Life | None = None


_current = _Current()


def shielded(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """A terminated thread stops before this function or after it, and never within it."""

    @functools.wraps(function)
    def shield(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        if (life := _current.life) is None:
            return function(*args, **kwargs)
        return life.call(lambda: function(*args, **kwargs), exposed=False)

    return shield


def exposed_lives() -> frozenset[Life]:
    """The life whose own code is running in this thread, if there is one."""
    return frozenset([life] if (life := _current.life) and life.exposed else [])


def stop_if_terminated() -> None:
    """For shielded code that has waited, at a point where it is safe to leave."""
    if _current.life:
        _current.life.stop_if_terminated()
