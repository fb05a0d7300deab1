"""A worker as its conversation holds it: a socket, two pipes, a pid and a directory."""

import _socket
import os
import resource
import time
from collections import deque
from contextlib import suppress

from executor_sidecar.conversation.orders import Handover
from executor_sidecar.conversation.workspace import Workspace
from executor_sidecar.frames import Frame, FrameReader
from executor_sidecar.frames.channel import open_socket

# Most reads are small, and a large buffer would be mapped anew for each.
_SMALL_READ, _LARGE_READ = 1 << 14, 1 << 18
_JOIN_BYTES = 1 << 16


class Worker:
    """Its descriptors close with the last reference to it, so never while a thread or an event loop polls them.

    Its pid stays its own until the desk gives it back, as the zygote reaps it only then. If the zygote dies first,
    the link shows that the worker has died too.
    """

    def __init__(self, handover: Handover, descriptors: list[int]) -> None:
        self.link, self.stdout, self.stderr = descriptors
        self._socket = open_socket(self.link, _socket.SOCK_STREAM)
        self._is_open = True
        self.id, self.pid, self.preload = handover.worker, handover.pid, handover.preload
        self.workspace = Workspace(handover.work)
        self.unsent_bytes = 0
        self.cpu_ms_spent = 0.0  # By a session's earlier steps.
        self._max_data_bytes = handover.max_data_bytes
        self._unsent: deque[bytes | memoryview] = deque()
        self._reader = FrameReader()
        self._read_size = _SMALL_READ

    def queue(self, data: bytes | memoryview) -> None:
        """Add frames to what `flush` writes."""
        self._unsent.append(data)
        self.unsent_bytes += len(data)

    def flush(self) -> None:
        """Write as much as the socket takes."""
        unsent = self._unsent
        while unsent:
            data = unsent.popleft()
            if unsent and (size := len(data)) < _JOIN_BYTES:
                parts = [data]
                while unsent and (size := size + len(unsent[0])) < _JOIN_BYTES:
                    parts.append(unsent.popleft())
                data = b"".join(parts)
            try:
                sent = self._socket.send(data, _socket.MSG_NOSIGNAL)
            except BlockingIOError:
                sent = 0
            except OSError:  # It has died, which the reading side reports.
                sent = len(data)
            self.unsent_bytes -= sent
            if sent < len(data):
                unsent.appendleft(memoryview(data)[sent:])
                return

    def receive(self, *, all_at_hand: bool = False) -> list[Frame] | None:
        """The frames that the next bytes complete; None once the worker has closed its end. Raises FrameError."""
        try:
            data = self._socket.recv(_LARGE_READ if all_at_hand else self._read_size)
        except BlockingIOError:
            return []
        except OSError:
            return None
        self._read_size = _SMALL_READ if len(data) < _SMALL_READ else _LARGE_READ
        return self._reader.feed(data) if data else None

    def has_hung_up(self) -> bool:
        """Whether its end of the link is closed, as it is once it has died."""
        try:
            self._socket.send(b"", _socket.MSG_NOSIGNAL)
        except OSError:
            return True
        return False

    def signal(self, number: int) -> bool:
        """Send it a signal. False if it has hung up: the supervisor then ends it, as its pid may be another's."""
        if self.has_hung_up():
            return False
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)
        return True

    def lower_limits(self, less_memory: int, max_disk_bytes: int) -> None:
        """Bind it more tightly than its zygote did. A limit is never raised again."""
        if self.has_hung_up():
            return
        wanted = {resource.RLIMIT_DATA: self._max_data_bytes - less_memory, resource.RLIMIT_FSIZE: max_disk_bytes}
        with suppress(ProcessLookupError):
            for kind, limit in wanted.items():
                if not 0 <= resource.prlimit(self.pid, kind)[1] <= limit:
                    resource.prlimit(self.pid, kind, (limit, limit))

    def cpu_ms(self) -> float:
        """Its CPU time so far, by the kernel's count."""
        try:
            return 1000 * time.clock_gettime(~self.pid << 3 | 2)  # What clock_getcpuclockid(3) gives.
        except OSError:
            return self.cpu_ms_spent

    def peak_memory_bytes(self) -> int:
        """The most that it has had resident; 0 if it has died."""
        try:
            descriptor = os.open(f"/proc/{self.pid}/status", os.O_RDONLY)
            try:
                status = os.read(descriptor, 4096)
            finally:
                os.close(descriptor)
        except OSError:
            return 0
        # The first line holds a name that the script can set, but no line break.
        return int(status.partition(b"\nVmHWM:")[2].partition(b"kB")[0] or 0) << 10

    def close(self) -> None:
        """Close the descriptors now. Only a forked child needs to."""
        if self._is_open:
            self._is_open = False
            self._socket.close()
            os.close(self.stdout)
            os.close(self.stderr)

    __del__ = close
