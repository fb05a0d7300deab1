"""One gRPC stream, as one conversation.

Two threads serve it. The reader takes the host's events, and writes uploads and replies. gRPC's own thread, in
`answers`, relays what the worker sends. Either blocks when its receiver is slow, so nothing piles up in between.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, get_args

import grpc

from executor_sidecar.conversation import intake
from executor_sidecar.conversation.conversation import Conversation
from executor_sidecar.conversation.refusals import RefusalError, invalid
from executor_sidecar.server import translation
from executor_sidecar.wire import HEARTBEAT_SECONDS, PIECE_BYTES, messages
from executor_sidecar.wire import executor_pb2 as pb

if TYPE_CHECKING:
    from executor_sidecar.server.executor import Executor

_IDLE_STREAM_SECONDS = 60
_IDLE_HEARTBEAT_SECONDS = 20  # Sparing, as the host reads these only at a session's next step.
_COMPANY_SECONDS = 0.005  # Started waits this long for other events, so that a quick run fits in one message.
_HUNG_UP = RefusalError("CANCELLED", "the host hung up")


class Stream:
    """A series of runs, or the steps of one session."""

    def __init__(self, executor: Executor, requests: Iterator[pb.HostMessage], context: grpc.ServicerContext) -> None:
        self._executor = executor
        self._context = context
        self._events = translation.Events(requests)
        self._conversation = Conversation(executor.desk, executor.terms)
        self._answers: deque[pb.ExecutorMessage | Exception] = deque()  # From the reader.
        self._is_preparing = False
        self._settled = threading.Event()  # The run that is being prepared has its place, or has ended.

    def answers(self) -> Iterator[pb.ExecutorMessage]:
        """What the executor sends."""
        conversation = self._conversation
        self._context.add_callback(self._hang_up)
        threading.Thread(target=self._read, name="reader", daemon=True).start()
        last_sent = last_busy = time.monotonic()
        try:
            while True:
                events = conversation.receive(HEARTBEAT_SECONDS / 2)
                if len(events) == 1 and type(events[0]) is messages.Started:
                    events += self._company()
                while self._answers:
                    if isinstance(answer := self._answers.popleft(), Exception):
                        raise answer
                    yield answer
                now = time.monotonic()
                if is_busy := bool(events) or conversation.is_busy or self._is_preparing:
                    last_busy = now
                if self._is_preparing and not conversation.is_busy:
                    self._settled.set()
                if events or now - last_sent >= (HEARTBEAT_SECONDS / 2 if is_busy else _IDLE_HEARTBEAT_SECONDS):
                    last_sent = now
                    yield translation.message_of(events)
                elif conversation.refusal:
                    break
                elif now - last_busy > _IDLE_STREAM_SECONDS and not conversation.has_session:
                    conversation.close(RefusalError("UNAVAILABLE", "the stream was idle"))
            if (refusal := conversation.refusal) is not _HUNG_UP:
                self._context.abort(grpc.StatusCode[refusal.code], str(refusal))
        finally:
            self._hang_up()

    def _company(self) -> list[messages.ExecutorMessage]:
        deadline = time.monotonic() + _COMPANY_SECONDS
        while (left := deadline - time.monotonic()) > 0 and not self._conversation.refusal:
            if events := self._conversation.receive(left):
                return events
        return []

    def _hang_up(self) -> None:
        self._conversation.close(_HUNG_UP)
        self._settled.set()

    # The reader's thread.

    def _read(self) -> None:
        conversation = self._conversation
        try:
            for event in self._events:
                match event.WhichOneof("kind"):
                    case "reply":
                        replies = [event.reply, *self._events.replies_at_hand()]
                        conversation.forward((reply.id, reply.data, reply.more) for reply in replies)
                        continue
                    case "start":
                        self._begin(event.start)
                    case "probe":
                        conversation.send(messages.Probe())
                    case "hold":
                        conversation.send(messages.Hold(event.hold))
                    case "stop":
                        is_known = event.stop.reason in get_args(messages.StopReason)
                        conversation.send(messages.Stop(event.stop.reason if is_known else ""))  # type: ignore[arg-type]
                conversation.flush()
        except grpc.RpcError:
            pass
        except Exception as error:
            self._answers.append(error)
        self._hang_up()

    def _begin(self, asked: pb.Start) -> None:
        """Prepare a run and start it. If it is rejected, `_read` skips what is left of its uploads."""
        conversation, placed = self._conversation, threading.Event()

        def note_place() -> None:
            placed.set()
            self._settled.set()

        self._is_preparing = True
        try:
            with ExitStack() as scope:
                start = translation.start_of(asked)
                if self._executor.admission.draining:
                    raise RefusalError("UNAVAILABLE", "the executor is shutting down")
                if start.wheels and not (conversation.has_session or conversation.is_busy):
                    self._receive_wheels(start.wheels, scope)
                if self._events.skip_go():  # It has no uploads.
                    conversation.reserve(start)
                    placed_later = bool(start.wheels)
                else:
                    conversation.reserve(start, note_place)
                    placed_later = True
                # The wheels stay in the cache until the supervisor holds them.
                while placed_later and conversation.is_waiting:
                    self._settled.wait(HEARTBEAT_SECONDS if not start.wheels else 0.01)
                    self._settled.clear()
            if placed.is_set():
                conversation.write_files(lambda limits: self._uploads(start, limits))
                conversation.go()
        except RefusalError as refusal:
            conversation.refuse(refusal)
        finally:
            self._is_preparing = False

    def _receive_wheels(self, wheels: list[messages.Wheel], scope: ExitStack) -> None:
        cache = self._executor.supervisor.libraries
        digests = [wheel.sha256 for wheel in wheels]
        scope.enter_context(cache.in_use(digests))
        wanted = [digest for digest in digests if not cache.has(digest)]
        self._answers.append(pb.ExecutorMessage(events=[{"wheels_wanted": {"sha256": wanted}}]))
        self._conversation.wake()
        for digest in wanted:
            cache.add(digest, self._events.file_data(self._events.expect().wheel, "wheel"))

    def _uploads(self, start: messages.Start, limits: messages.Limits) -> Iterator[tuple[str, Iterator[bytes]]]:
        """The run's files. Its inputs and clock readings, which come among them, are added to `start`."""
        parts: dict[str, list[bytes]] = {"inputs": [], "clock": []}
        sizes = dict.fromkeys(parts, 0)
        while (kind := (event := self._events.expect()).WhichOneof("kind")) != "go":
            if kind == "file":
                yield event.file.name, self._events.file_data(event.file, "file")
            elif kind in parts:
                piece = getattr(event, kind)
                if len(data := piece.data) > PIECE_BYTES:
                    raise invalid(f"a piece of {len(data):,} bytes")
                sizes[kind] += len(data) + 1
                intake.check_prelude(sizes["inputs"], sizes["clock"], limits)
                parts[kind].append(data)
                if kind == "clock" and not piece.more:
                    start.clock.append(b"".join(parts[kind]))
                    parts[kind].clear()
        start.inputs = b"".join(parts["inputs"])
