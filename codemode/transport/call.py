"""One gRPC stream that holds no thread: gRPC's one thread for the channel calls back when an operation is done.

This is the only code that reaches below grpcio's public API, to the layer on which that API is built. The blocking
API holds a thread for each stream. grpc.aio takes 1.7 times as long for a round trip from another thread, doesn't
run under gevent, and in older versions logs errors on every other loop of the application that uses it.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import grpc
from grpc._cython import cygrpc  # type: ignore[attr-defined]

from executor_sidecar.wire import SERVICE

_CODES = {code.value[0]: code for code in grpc.StatusCode}


class Listener(Protocol):
    """Its methods run on gRPC's thread, and must not wait."""

    def on_message(self, call: Call, data: bytes) -> None: ...
    def on_written(self, call: Call) -> None: ...
    def on_end(self, call: Call) -> None: ...


class Call:
    """At most one read and one write are under way. The end is reported once, after the last message."""

    def __init__(self, channel: grpc.Channel, metadata: list[tuple[str, str]], listener: Listener) -> None:
        self.listener = listener
        self.opened = time.monotonic()
        self.runs = 0
        self.reading = self.writing = self.ended = False
        self.status: tuple[grpc.StatusCode, str] | None = None
        self._owner = os.getpid()
        self._lock = threading.RLock()
        self._due = 2  # Batches of operations.
        path = f"/{SERVICE}/Run"
        method: Any = channel.stream_stream(path)
        batches = (
            (cygrpc.SendInitialMetadataOperation(tuple(metadata), 0), cygrpc.ReceiveStatusOnClientOperation(0)),
            (cygrpc.ReceiveInitialMetadataOperation(0),),
        )
        done = partial(self._complete, self._note_status)
        self._call = method._managed_call(0, path.encode(), None, None, None, None, batches, done, None, None)

    def read(self) -> None:
        """Ask for the next message."""
        with self._lock:
            self.reading = self.reading or self._begin(cygrpc.ReceiveMessageOperation(0), self._note_message)

    def write(self, data: bytes) -> None:
        """Send a message. Call this only while `writing` is false."""
        with self._lock:
            self.writing = self._begin(cygrpc.SendMessageOperation(data, 0), self._note_written)

    def cancel(self) -> None:
        """End the stream, and with it any script on it. A forked child leaves its parent's alone."""
        if os.getpid() == self._owner:
            self._call.cancel(cygrpc.StatusCode.cancelled, "the host hung up")

    def _begin(self, operation: object, then: Callable[[Any], None]) -> bool:
        begun = self.status is None and bool(self._call.operate((operation,), partial(self._complete, then)))
        self._due += begun
        return begun

    def _complete(self, then: Callable[[Any], None], event: Any) -> bool:
        """Returns whether gRPC is done with the stream."""
        then(event)
        with self._lock:
            self._due -= 1
            self.ended = not self._due
        if self.ended:
            self.listener.on_end(self)
        return self.ended

    def _note_status(self, event: Any) -> None:
        if isinstance(last := event.batch_operations[-1], cygrpc.ReceiveStatusOnClientOperation):
            with self._lock:
                self.status = _CODES.get(last.code(), grpc.StatusCode.UNKNOWN), last.details() or "it ended the stream"

    def _note_message(self, event: Any) -> None:
        if (data := event.batch_operations[0].message()) is not None:
            with self._lock:
                self.reading = False
            self.listener.on_message(self, data)

    def _note_written(self, event: Any) -> None:
        with self._lock:
            self.writing = not event.success  # Nothing can follow a write that failed.
        self.listener.on_written(self)
