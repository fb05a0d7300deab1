"""Messages with descriptors between two trusted processes. Neither can hold the other up."""

import _socket
import os
import select
from array import array
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec import msgpack

MAX_MESSAGE_BYTES = 1 << 17
_ANCILLARY_BYTES = 64  # Room for a worker's three descriptors.


def open_socket(descriptor: int, kind: int) -> _socket.socket:
    """Adopt one end of a Unix socket pair. It never waits, so gevent's socket class would only cost time."""
    adopted = _socket.socket(_socket.AF_UNIX, kind, 0, descriptor)
    adopted.setblocking(False)
    return adopted


def socket_pair() -> tuple[int, int]:
    """The two ends of a channel."""
    one, other = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    return one.detach(), other.detach()


class Channel:
    """One end. One thread at a time may send, and one may receive."""

    def __init__(self, descriptor: int, incoming: Any) -> None:
        self.descriptor = descriptor
        self._socket = open_socket(descriptor, _socket.SOCK_SEQPACKET)
        self._decode = msgpack.Decoder(incoming).decode
        self._buffer = memoryview(bytearray(MAX_MESSAGE_BYTES))
        self._unsent: deque[tuple[bytes, Sequence[int]]] = deque()

    @property
    def is_clogged(self) -> bool:
        """Whether messages wait for room, and so for another `flush`."""
        return bool(self._unsent)

    @property
    def interest(self) -> int:
        """The events to poll for."""
        return select.POLLIN | select.POLLOUT if self._unsent else select.POLLIN

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        """Send a message, now or at a later `flush`. The descriptors are closed once they have left."""
        self._unsent.append((msgpack.encode(message), descriptors))
        self.flush()

    def flush(self) -> None:
        """Send what there is room for."""
        while self._unsent:
            data, descriptors = self._unsent[0]
            rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, array("i", descriptors))] if descriptors else []
            try:
                self._socket.sendmsg([data], rights, _socket.MSG_NOSIGNAL)
            except BlockingIOError:
                return
            except OSError:  # Both ends then learn from `receive` that the channel is over.
                self.hang_up()
            self._unsent.popleft()
            for descriptor in descriptors:
                os.close(descriptor)

    def receive(self) -> tuple[Any, list[int]] | None:
        """The next message and its descriptors, or None if there is none yet. Raises EOFError at the end."""
        try:
            size, rights, _, _ = self._socket.recvmsg_into([self._buffer], _ANCILLARY_BYTES, _socket.MSG_CMSG_CLOEXEC)
        except BlockingIOError:
            return None
        except ConnectionResetError:  # The other end left ours unread. Its last words can still be read.
            return self.receive()
        except OSError:
            raise EOFError from None
        if not size:
            raise EOFError
        return self._decode(self._buffer[:size]), array("i", rights[0][2]).tolist() if rights else []

    def hang_up(self) -> None:
        """End the channel for both sides, even if a forked process has a copy of it. Any thread may call this."""
        with suppress(OSError):
            self._socket.shutdown(_socket.SHUT_RDWR)

    def close(self) -> None:
        """Close this process's copy."""
        self._socket.close()
        while self._unsent:
            for descriptor in self._unsent.popleft()[1]:
                os.close(descriptor)
