"""A worker's end of its link to the host, or to the sidecar when remote."""

import os
import select
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from executor_sidecar.frames import FrameReader, Kind, frames
from executor_sidecar.wire import PIECE_BYTES
from executor_sidecar.wire.buffers import LargeBuffer
from executor_sidecar.worker.confinement import LINK_DESCRIPTOR

_RECEIVE_BYTES = 1 << 16  # A larger buffer would be mapped anew for each read.
_VALUES = (Kind.REPLY, Kind.INPUTS)

Message = tuple[int, int, bytes]  # kind, id, whole payload


class Link:
    def __init__(self) -> None:
        self._attach(LINK_DESCRIPTOR, LINK_DESCRIPTOR)
        self._reader = FrameReader()
        self._partial: dict[tuple[int, int], LargeBuffer] = {}
        self._sending = threading.Lock()

    @contextmanager
    def looped_back(self) -> Iterator[None]:
        """For a rehearsal: what is sent comes back, and the other end sees none of it."""
        self._attach(*os.pipe())
        yield
        os.close(self._incoming)
        os.close(self._outgoing)
        self._attach(LINK_DESCRIPTOR, LINK_DESCRIPTOR)

    def _attach(self, incoming: int, outgoing: int) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._poller = select.poll()
        self._poller.register(incoming, select.POLLIN)

    def send(self, messages: Iterable[tuple[Kind, int, bytes]]) -> None:
        """Send messages in one piece, whatever other threads send."""
        outgoing = [part for kind, message_id, payload in messages for part in frames(kind, payload, message_id)]
        with self._sending:
            for data in [b"".join(outgoing)] if max(map(len, outgoing)) < PIECE_BYTES else outgoing:
                unsent = memoryview(data)
                while unsent:
                    unsent = unsent[os.write(self._outgoing, unsent) :]

    def has_data(self) -> bool:
        return bool(self._poller.poll(0))

    def wait_for_data(self) -> None:
        """Block apart from receiving, so that an interrupt here loses nothing."""
        self._poller.poll()

    def receive(self) -> list[Message]:
        """The messages that the next bytes complete. One thread at a time may call this."""
        if not (received := os.read(self._incoming, _RECEIVE_BYTES)):
            raise ConnectionError("the link to the host is closed")
        messages = []
        for kind, more, message_id, data in self._reader.feed(received):
            if more:
                self._partial.setdefault((kind, message_id), LargeBuffer()).write(data)
            elif self._partial and (whole := self._partial.pop((kind, message_id), None)):
                whole.write(data)
                payload: Any = whole.view()  # The codec reads a view as it does bytes.
                messages.append((kind, message_id, payload if kind in _VALUES else bytes(payload)))
            else:
                messages.append((kind, message_id, data))
        return messages
