"""Reading a script's value. `result` may be any variable of the script's own, so this neither fails nor hangs it."""

import math
import signal
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from io import IOBase
from itertools import islice
from types import FrameType
from typing import Any

from executor_sidecar.frames import Job
from executor_sidecar.wire import codec
from executor_sidecar.worker import drawing, loop_clock
from executor_sidecar.worker.script import NO_VALUE, Script

_MAX_LAZY_ITEMS = 5_000_000
_TICK_SECONDS = 0.1
_MAX_IDLE_TICKS = 20
_BUSY_SECONDS = 0.002  # Less processor time than this in a tick is waiting.
_SHARE_OF_TIME_LEFT = 0.7
_MAX_NOTE = 500


class _GaveUp(BaseException):
    """Raised in an object that takes too long to read. `except Exception` there doesn't catch it."""


class ValueReader:
    """Encodes one run's value. `note` says what couldn't be read, and why."""

    def __init__(
        self, script: Script, job: Job, began: float, is_calling_a_tool: Callable[[FrameType | None], bool]
    ) -> None:
        self.note = ""
        self._script = script
        self._job = job
        self._deadline = began + (job.timeout or math.inf)
        self._is_calling_a_tool = is_calling_a_tool
        self._whole: object = NO_VALUE
        self._was_exhausted = False
        self._scripts_alarm: Any = None
        self._in_foreign_code = False
        self._idle_ticks = 0
        self._processor_time = 0.0

    def read(self) -> bytes | None:
        """`result`, else the final expression. Raises CodecError only for a value that was meant and is too large."""
        result, final = self._script.result(), self._script.final_expression()
        try:
            if result is not NO_VALUE:
                payload = self._encode(result, "`result`", self._script.means_result_as_value)
                if final is NO_VALUE or final is result or not (payload is None or self._was_exhausted):
                    return payload
                self.note = ""
            return None if final is NO_VALUE else self._encode(final, "The final expression", lambda: True)
        finally:
            if self._scripts_alarm is not None:
                signal.setitimer(signal.ITIMER_REAL, 0)
                signal.signal(signal.SIGALRM, self._scripts_alarm)

    def _encode(self, value: object, name: str, is_meant: Callable[[], bool]) -> bytes | None:
        self._whole = value
        losses: list[str] = []
        try:
            payload = codec.encode(
                value,
                self._job.max_value_bytes,
                place="result",
                fallback=self._stand_in,
                dialect=codec.unpack_dialect(self._job.dialect),
                keep_names=False,
                losses=losses,
            )
            self.note = self.note or " ".join(losses)[:_MAX_NOTE].encode(errors="backslashreplace").decode()
            return payload
        except (Exception, SystemExit, _GaveUp) as error:
            if isinstance(error, codec.CodecError) and "(max_" in str(error) and is_meant():
                raise
            self._explain(f"{name}, a {type(value).__name__}, is not returned", error)
            return None

    def _stand_in(self, item: Any) -> object:
        """What to send for an object that the codec has no rule for."""
        self._start_watching()
        try:
            self._in_foreign_code = True
            try:
                return self._convert(item)
            finally:
                self._in_foreign_code = False
        except (Exception, SystemExit, _GaveUp) as error:
            if item is self._whole:
                raise
            self._explain(f"A {type(item).__name__} in the value could not be read", error)
            return f"<{type(item).__name__}>"

    def _convert(self, item: Any) -> object:
        is_iterable = isinstance(item, Iterable) and not isinstance(item, IOBase | type)
        if (place := drawing.draw_value(item)) and is_iterable:  # Its items would say nothing.
            return f"<{type(item).__name__}, returned as {place}>"
        if not is_iterable:
            return repr(item)
        bound = self._job.max_value_bytes if isinstance(item, Sized) else _MAX_LAZY_ITEMS
        if isinstance(item, Sized) and len(item) > bound:
            raise OverflowError(f"it has {len(item):,} items")
        items: list[object] = []
        try:
            for element in islice(item, bound + 1):  # list() would not stop for a signal.
                items.append(element)
        except MemoryError:
            items.clear()
            raise
        finally:
            if self._job.session and item is self._script.result() and isinstance(item, Iterator):
                self._script.globals["result"] = _Rewound(item, items)
        if len(items) > bound:
            raise OverflowError(f"it gave more than {bound:,} items")
        self._was_exhausted = item is self._whole and isinstance(item, Iterator) and not items
        return items

    def _start_watching(self) -> None:
        if self._scripts_alarm is None:
            self._scripts_alarm = signal.signal(signal.SIGALRM, self._tick) or signal.SIG_DFL
            self._deadline = (now := loop_clock.now()) + _SHARE_OF_TIME_LEFT * (self._deadline - now)
            self._processor_time = time.process_time()
            signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)

    def _tick(self, number: int, frame: FrameType | None) -> None:
        earlier, self._processor_time = self._processor_time, time.process_time()
        if not self._in_foreign_code or self._is_calling_a_tool(frame):
            return
        self._idle_ticks += self._processor_time - earlier < _BUSY_SECONDS
        if self._idle_ticks >= _MAX_IDLE_TICKS:
            raise _GaveUp(f"it kept waiting for {_MAX_IDLE_TICKS * _TICK_SECONDS:g} s")
        if loop_clock.now() > self._deadline:
            raise _GaveUp("the run's time was nearly up")

    def _explain(self, what: str, error: BaseException) -> None:
        ours = isinstance(error, _GaveUp | OverflowError | codec.CodecError)
        try:
            cause = str(error) if ours else f"{type(error).__name__}: {error}".removesuffix(": ")
        except Exception:
            cause = type(error).__name__
        self.note = self.note or f"{what}: {cause}"[:_MAX_NOTE].encode(errors="backslashreplace").decode()


class _Rewound:
    """A session's `result` after it was read: the same iterator or cursor, with those items still to come."""

    def __init__(self, source: Any, items: list[object]) -> None:
        self._source = source
        self._items = deque(items)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return self._items.popleft() if self._items else next(self._source)

    def fetchone(self) -> Any:
        return next(self, None)

    def fetchmany(self, size: int = 1) -> list[Any]:
        return list(islice(self, size))

    def fetchall(self) -> list[Any]:
        return list(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("execute", "close")):
            self._items.clear()
        return getattr(self._source, name)
