"""One of a worker's output pipes: streamed up to the limit, and after that only its tail is kept."""

import os

from executor_sidecar.wire import executor_pb2 as pb

_READ_BYTES = 1 << 16
_RECENT_BYTES = 4096


class OutputPipe:
    def __init__(self, descriptor: int, limit: int, *, stderr: bool) -> None:
        self._descriptor = descriptor
        self._stderr = stderr
        self._room = limit
        self._tail_size = limit - limit // 2
        self._tail = bytearray()
        self._skipped = 0
        self.recent = b""  # The last words of a process that dies.

    def read(self, message: pb.ExecutorMessage) -> bytes | None:
        """Add what is in the pipe to the message. Returns None if nothing is, and b"" if it is closed."""
        try:
            data = os.read(self._descriptor, _READ_BYTES)
        except BlockingIOError:
            return None
        self.recent = (self.recent + data[-_RECENT_BYTES:])[-_RECENT_BYTES:]
        if head := data[: self._room]:
            self._room -= len(head)
            message.events.add(output=pb.Output(stderr=self._stderr, data=head))
        self._tail += data[len(head) :]
        if (excess := len(self._tail) - self._tail_size) > 0:
            self._skipped += excess
            del self._tail[:excess]
        return data

    def drain(self, message: pb.ExecutorMessage) -> None:
        """Read what a finished step left. The bound is for an unconfined worker's children."""
        for _ in range(32):
            if len(self.read(message) or b"") < _READ_BYTES:
                return

    def tail(self) -> pb.Output | None:
        return pb.Output(stderr=self._stderr, data=bytes(self._tail), skipped=self._skipped) if self._tail else None
