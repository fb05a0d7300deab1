"""A worker's end of its link to the sidecar."""

import os
import select
import threading
from collections.abc import Iterable

from executor_sidecar.frames import FrameReader, Kind, frames
from executor_sidecar.worker.confinement import LINK_DESCRIPTOR

_RECEIVE_BYTES = 1 << 18

Message = tuple[int, int, bytes]  # kind, id, whole payload


class Link:
    def __init__(self) -> None:
        self._poller = select.poll()
        self._poller.register(LINK_DESCRIPTOR, select.POLLIN)
        self._reader = FrameReader()
        self._partial: dict[tuple[int, int], list[bytes]] = {}
        self._sending = threading.Lock()

    def send(self, messages: Iterable[tuple[Kind, int, bytes]]) -> None:
        """Send messages in one piece, whatever other threads send."""
        outgoing = [part for kind, message_id, payload in messages for part in frames(kind, payload, message_id)]
        with self._sending:
            for data in [b"".join(outgoing)] if len(outgoing[0]) < _RECEIVE_BYTES else outgoing:
                unsent = memoryview(data)
                while unsent:
                    unsent = unsent[os.write(LINK_DESCRIPTOR, unsent) :]

    def has_data(self) -> bool:
        return bool(self._poller.poll(0))

    def wait_for_data(self) -> None:
        """Block apart from receiving, so that an interrupt here loses nothing."""
        self._poller.poll()

    def receive(self) -> list[Message]:
        """The messages that the next bytes complete. One thread at a time may call this."""
        if not (received := os.read(LINK_DESCRIPTOR, _RECEIVE_BYTES)):
            raise ConnectionError("the sidecar is gone")
        messages = []
        for kind, more, message_id, data in self._reader.feed(received):
            if more:
                self._partial.setdefault((kind, message_id), []).append(data)
            elif self._partial and (parts := self._partial.pop((kind, message_id), None)):
                messages.append((kind, message_id, b"".join([*parts, data])))
            else:
                messages.append((kind, message_id, data))
        return messages
