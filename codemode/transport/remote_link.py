"""The link over a gRPC stream."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

import grpc
from google.protobuf.message import DecodeError

from codemode.errors import CodemodeError, ExecutorConnectionError
from codemode.transport import translation
from codemode.transport.call import Call
from codemode.transport.link import MAX_UNSENT_BYTES, Backlog, LinkEvent, Lost
from executor_sidecar.wire import HEARTBEAT_SECONDS, PIECE_BYTES
from executor_sidecar.wire import executor_pb2 as pb
from executor_sidecar.wire.messages import Finished, HostMessage, Reply, Start, Started

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Handle

_TICK_SECONDS = HEARTBEAT_SECONDS / 2
_EVENT_OVERHEAD = 32


class Exchange(Protocol):
    """Where a link's streams come from. No method waits."""

    def connect(self, link: RemoteLink) -> None:
        """Give the link a new stream through `attach`, or close it with the reason."""

    def patience(self, timeout: float) -> float:
        """How long the executor may be silent in a run that has this time limit, and could go on elsewhere."""

    def explain(self, code: grpc.StatusCode, details: str, then: Callable[[CodemodeError], object]) -> None:
        """Note that a stream has failed, and pass on the error that says why."""


class RemoteLink:
    """A Link. Whichever thread finds the stream free writes to it, and gRPC's thread fills the mailbox."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._patience = 0.0
        self._lock = threading.RLock()
        self._call: Call | None = None
        self.closed = False
        self._running = self._holds_session = False
        self._start: Start | None = None  # Until the executor has answered it. Other messages wait that long.
        self._outbox: deque[HostMessage] = deque()
        self._writing: Iterator[pb.HostEvent] = iter(())  # What is left of the message that is being written.
        self._unsent = self._unread = 0  # In bytes.
        self._backlog = False
        self._mailbox: list[LinkEvent] = []
        self._bell = threading.Lock()  # Free while `receive` is due.
        self._bell.acquire()
        self._watcher: tuple[AbstractEventLoop, Callable[[], object]] | None = None
        self._timer: Handle | None = None
        self._silence, self._listened = 0.0, time.monotonic()

    def send(self, message: HostMessage) -> None:
        with self._lock:
            if isinstance(message, Start):
                self._running, self._start, self._writing = True, message, _opening(message)
                self._be_patient(message, message.timeout)
                self._silence, self._listened = 0, time.monotonic()
            elif self._running:
                self._outbox.append(message)
                if isinstance(message, Reply):
                    self._count_unsent(len(message.payload))

    def flush(self) -> None:
        with self._lock:
            if (call := self._call) and not call.writing:
                try:
                    if (batch := self._next_batch()).events:
                        call.write(batch.SerializeToString())
                except CodemodeError as error:
                    self.close(error)
                except (TypeError, ValueError) as error:
                    self.close(CodemodeError(f"the run can't be put in the executor's protocol: {error}"))

    def receive(self, timeout: float | None) -> list[LinkEvent]:
        self._bell.acquire(timeout=_TICK_SECONDS if timeout is None else max(0, min(timeout, _TICK_SECONDS)))
        with self._lock:
            events, self._mailbox, self._unread = self._mailbox, [], 0
            if call := self._call:
                if not call.reading:
                    call.read()
                if self._running and not events:
                    self._listen(call)
        return events

    def wake(self) -> None:
        with suppress(RuntimeError):  # It has rung already.
            self._bell.release()
        if watcher := self._watcher:
            with suppress(RuntimeError):  # The loop is closed.
                watcher[0].call_soon_threadsafe(self._notify, watcher)

    def watch(self, loop: AbstractEventLoop, ready: Callable[[], object]) -> None:
        def tick() -> None:
            self._timer = loop.call_later(_TICK_SECONDS, tick)
            ready()

        self._watcher = loop, ready
        self._timer = loop.call_soon(tick)

    def unwatch(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._watcher = self._timer = None

    def close(self, error: CodemodeError | None = None, cause: str = "") -> None:
        error = error or CodemodeError("the link was closed")
        if call := self._end(Lost(error, cause or str(error))):
            call.cancel()

    # For the exchange.

    def attach(self, call: Call) -> None:
        """Take a stream, new or kept from an earlier run."""
        with self._lock:
            if self.closed:
                return call.cancel()
            self._call, call.listener = call, self
            if call.ended:
                return self.on_end(call)
            call.read()
            return self.flush()

    def detach(self) -> Call | None:
        """End the link, and give up its stream if that can carry another run."""
        if self._running or self._holds_session:
            self.close()
        return self._end(None)

    # For the stream.

    def on_message(self, call: Call, data: bytes) -> None:
        with self._lock:
            if call is not self._call:
                return call.read()
            self._silence, self._listened = 0, time.monotonic()
            try:
                for event in pb.ExecutorMessage.FromString(data).events:
                    self._take(event)
            except DecodeError:
                return self._fail(call, grpc.StatusCode.INTERNAL, "its answer isn't an executor's")
            self._unread += len(data)
            if self._unread < PIECE_BYTES:
                call.read()
        return self.wake()

    def on_written(self, call: Call) -> None:
        self.flush()

    def on_end(self, call: Call) -> None:
        assert call.status
        self._fail(call, *call.status)

    def _notify(self, watcher: tuple[AbstractEventLoop, Callable[[], object]]) -> None:
        if watcher is self._watcher:
            watcher[1]()

    def _next_batch(self) -> pb.HostMessage:
        """All that is ready, up to about one piece."""
        batch, size = pb.HostMessage(), 0
        while size < PIECE_BYTES:
            if (event := next(self._writing, None)) is not None:
                batch.events.append(event)
                size += event.ByteSize() + _EVENT_OVERHEAD
            elif self._outbox and not self._start:
                self._writing = translation.events_for(message := self._outbox.popleft())
                if isinstance(message, Reply):
                    self._count_unsent(-len(message.payload))
            else:
                break
        return batch

    def _count_unsent(self, change: int) -> None:
        self._unsent += change
        if self._backlog != (self._unsent > MAX_UNSENT_BYTES):
            self._backlog = not self._backlog
            self._mailbox.append(Backlog(self._backlog))
            self.wake()

    def _take(self, event: pb.ExecutorEvent) -> None:
        if (message := translation.message_for(event)) is None:
            if self._start and event.HasField("wheels_wanted"):
                self._writing = translation.uploads(self._start, list(event.wheels_wanted.sha256))
                self.flush()
            return
        if isinstance(message, Started) and self._start:
            self._holds_session = self._start.session
            self._be_patient(self._start, message.timeout)
            self._start = None
            self.flush()
        elif isinstance(message, Finished):
            self._forget_run()
        if not self.closed:
            self._mailbox.append(message)

    def _forget_run(self) -> None:
        self._running, self._start, self._writing = False, None, iter(())
        self._outbox.clear()
        self._count_unsent(-self._unsent)

    def _be_patient(self, start: Start, timeout: float) -> None:
        """A session that isn't stored has nowhere else to go, so it waits as long as it may."""
        self._patience = self._exchange.patience(math.inf if start.session and not start.stored else timeout)

    def _listen(self, call: Call) -> None:
        """Only time in which this process ran counts as silence, so a host that was stopped blames nobody."""
        now = time.monotonic()
        self._silence += min(now - self._listened, HEARTBEAT_SECONDS)
        self._listened = now
        if self._silence > self._patience + HEARTBEAT_SECONDS:
            silence = f"it was silent for {self._patience:g} s (executor_timeout)"
            self._fail(call, grpc.StatusCode.DEADLINE_EXCEEDED, silence)

    def _fail(self, call: Call, code: grpc.StatusCode, details: str) -> None:
        def conclude(error: CodemodeError) -> None:
            with self._lock:
                # A stream kept from an earlier run may have gone stale, which is no failure of the executor's.
                stale = call.runs and type(error) is ExecutorConnectionError
                if self.closed or not (stale and (self._start or not self._running)):
                    return self.close(error, details)
                if self._start:
                    self.send(self._start)
            return self._exchange.connect(self)

        with self._lock:
            if call is not self._call:
                return
            self._call = None
        call.cancel()
        self._exchange.explain(code, details, conclude)

    def _end(self, last: Lost | None) -> Call | None:
        with self._lock:
            if self.closed:
                return None
            call, self._call, self.closed = self._call, None, True
            self._forget_run()
            self._mailbox += [last] if last else []
        self.wake()
        return call


def _opening(start: Start) -> Iterator[pb.HostEvent]:
    yield translation.start_event(start)
    if not start.wheels:  # Otherwise the executor first says which it lacks.
        yield from translation.uploads(start, [])
