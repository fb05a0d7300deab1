"""One open gRPC stream. Any thread may send; one thread receives."""

import threading
import time
from collections.abc import Iterable, Iterator
from queue import SimpleQueue
from typing import Any

import grpc

from codemode.transport.remote import Remote
from executor_sidecar.wire import HEARTBEAT_SECONDS, PIECE_BYTES, pieces
from executor_sidecar.wire import executor_pb2 as pb
from executor_sidecar.wire.executor_pb2_grpc import ExecutorStub

_MAX_UNSENT_BYTES = 128 << 20
_SMALL_REPLY_BYTES = 1024  # Not worth counting, as the number of calls is limited.
_EVENT_OVERHEAD = 32

Reply = tuple[int, bytes]


class StreamLostError(Exception):
    def __init__(self, code: grpc.StatusCode, details: str) -> None:
        super().__init__(details)
        self.code = code
        self.details = details


class Stream:
    def __init__(self, remote: Remote, patience: float) -> None:
        self.opened = time.monotonic()
        self.runs = 0
        self.waiting_since: float | None = None
        self._outbox: SimpleQueue[Reply | Iterable[pb.HostEvent] | None] = SimpleQueue()
        self._batch, self._batch_size = pb.HostMessage(), 0
        self._unsent = 0  # Bytes of large replies.
        self._room = threading.Condition()
        self._fault: Exception | None = None
        self.closed = False
        self._call: Any = ExecutorStub(remote.channel()).Run(self._messages(), metadata=remote.metadata)
        if not self._call.add_callback(self._release):
            self._release()
        remote.adopt(self)
        threading.Thread(target=self._end_if_silent, args=(patience,), daemon=True).start()

    def _end_if_silent(self, patience: float) -> None:
        while not self.closed:
            with self._room:
                self._room.wait_for(lambda: self.closed, HEARTBEAT_SECONDS / 2)
            if (since := self.waiting_since) and time.monotonic() - since > patience + HEARTBEAT_SECONDS:
                silence = f"it was silent for {patience:g} s (executor_timeout)"
                self.close(StreamLostError(grpc.StatusCode.DEADLINE_EXCEEDED, silence))

    def send(self, events: Iterable[pb.HostEvent]) -> None:
        """Queue events. A generator is read only as fast as the executor takes them."""
        self._outbox.put(events)

    def reply(self, call_id: int, payload: bytes) -> None:
        if len(payload) > _SMALL_REPLY_BYTES:
            with self._room:
                self._unsent += len(payload)
        self._outbox.put((call_id, payload))

    def wait_for_room(self) -> None:
        """Hold up new calls while a script leaves its replies unread."""
        if self._unsent > _MAX_UNSENT_BYTES:
            with self._room:
                self._room.wait_for(lambda: self.closed or self._unsent <= _MAX_UNSENT_BYTES)

    def receive(self) -> pb.ExecutorMessage:
        self.waiting_since = time.monotonic()
        try:
            message: pb.ExecutorMessage = next(self._call)
            return message
        except grpc.RpcError:
            raise self._fault or StreamLostError(self._call.code(), self._call.details() or "") from None
        except StopIteration:
            raise StreamLostError(grpc.StatusCode.UNAVAILABLE, "the executor ended the stream") from None
        finally:
            self.waiting_since = None

    def close(self, fault: Exception | None = None) -> None:
        """End the stream, and with it any script on it. `receive` raises `fault`, if one is given."""
        self._fault = self._fault or fault
        self._call.cancel()
        self._release()

    def _release(self) -> None:
        with self._room:
            self.closed = True
            self._room.notify_all()
        self._outbox.put(None)

    def _messages(self) -> Iterator[pb.HostMessage]:
        """What gRPC's sending thread reads: all that is ready, in messages of about one piece."""
        try:
            while (item := self._outbox.get()) is not None:
                for size in self._add_reply(*item) if isinstance(item, tuple) else self._add_events(item):
                    self._batch_size += size + _EVENT_OVERHEAD
                    if self._batch_size >= PIECE_BYTES:
                        yield self._take_batch()
                if self._batch_size and self._outbox.empty():
                    yield self._take_batch()
        except Exception as error:  # A file couldn't be read.
            self.close(error)

    def _take_batch(self) -> pb.HostMessage:
        batch, self._batch, self._batch_size = self._batch, pb.HostMessage(), 0
        return batch

    def _add_events(self, events: Iterable[pb.HostEvent]) -> Iterator[int]:
        for event in events:
            self._batch.events.append(event)
            yield event.ByteSize()

    def _add_reply(self, call_id: int, payload: bytes) -> Iterator[int]:
        for data, more in pieces(payload) if len(payload) > PIECE_BYTES else [(payload, False)]:
            piece = self._batch.events.add().reply
            piece.id, piece.data, piece.more = call_id, data, more
            yield len(data)
        if len(payload) > _SMALL_REPLY_BYTES:
            with self._room:
                self._unsent -= len(payload)
                self._room.notify_all()
