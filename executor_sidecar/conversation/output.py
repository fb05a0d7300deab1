"""One of a worker's output pipes: streamed up to the limit, and after that only its tail is kept."""

import os
import time

from executor_sidecar.wire.messages import ExecutorMessage, Output

_READ_BYTES = 1 << 16
_RECENT_BYTES = 4096
_SECONDS_A_TURN = 0.001


class Turns:
    """The reads that all chatty scripts share. One that outruns them waits on its pipe, and delays no other run."""

    def __init__(self) -> None:
        self._last = 0.0

    def next(self) -> float:
        """Take a turn, and return its time. Two threads may now and then get the same, which does no harm."""
        self._last = turn = max(self._last, time.monotonic()) + _SECONDS_A_TURN
        return turn


class OutputPipe:
    """Reads a pipe that never blocks, and adds what it finds to a list of events."""

    def __init__(self, descriptor: int, limit: int, *, stderr: bool) -> None:
        self._descriptor = descriptor
        self._stderr = stderr
        self._room = limit
        self._tail_size = limit - limit // 2
        self._tail = bytearray()
        self._skipped = 0
        self.recent = b""  # The last words of a process that dies.

    def read(self, events: list[ExecutorMessage]) -> bytes | None:
        """Read once. Returns None if nothing is in the pipe, and b"" if it is closed."""
        try:
            data = os.read(self._descriptor, _READ_BYTES)
        except BlockingIOError:
            return None
        self.recent = (self.recent + data[-_RECENT_BYTES:])[-_RECENT_BYTES:]
        if head := data[: self._room]:
            self._room -= len(head)
            events.append(Output(self._stderr, head))
        self._tail += data[len(head) :]
        if (excess := len(self._tail) - self._tail_size) > 0:
            self._skipped += excess
            del self._tail[:excess]
        return data

    def drain(self, events: list[ExecutorMessage]) -> None:
        """Read what the script has left. The bound is for an unconfined worker's children."""
        for _ in range(32):
            if len(self.read(events) or b"") < _READ_BYTES:
                return

    def finish(self, events: list[ExecutorMessage]) -> None:
        """Drain the pipe, and add the tail that was held back."""
        self.drain(events)
        if self._tail:
            events.append(Output(self._stderr, bytes(self._tail), self._skipped))
