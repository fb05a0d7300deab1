"""One run in one worker: relaying both ways, the clock, and the end."""

from __future__ import annotations

import select
import signal
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, get_args

from msgspec import MsgspecError, msgpack

from executor_sidecar.frames import Failure, Frame, FrameError, Kind, Outcome
from executor_sidecar.server import endings
from executor_sidecar.server.output import OutputPipe
from executor_sidecar.server.workspace import FilesError, Workspace
from executor_sidecar.server.zygotes import Worker
from executor_sidecar.wire import HEARTBEAT_SECONDS, PIECE_BYTES
from executor_sidecar.wire import executor_pb2 as pb
from executor_sidecar.wire.messages import StopReason
from executor_sidecar.worker.plan import INTERRUPT

if TYPE_CHECKING:
    from executor_sidecar.server.executor import Executor

# How long an interrupted script has to unwind. That gives a line number, and saves a session's state.
_GRACE_SECONDS = {False: 0.1, True: 1.0}
_INTERRUPT_INTERVAL = 0.02
_decode_outcome = msgpack.Decoder(Outcome).decode
_PIECE_EVENTS: dict[int, str] = {Kind.CALL: "call", Kind.CLOCK: "clock", Kind.VALUE: "value", Kind.IMAGE: "image"}


class Run:
    def __init__(
        self, executor: Executor, start: pb.Start, limits: pb.Limits, worker: Worker, workspace: Workspace
    ) -> None:
        self.worker = worker
        self.correlation_id = start.correlation_id
        self._executor = executor
        self._workspace = workspace
        self._session = start.session
        self._limits = limits
        settings = executor.settings
        wanted = start.timeout if start.timeout > 0 else settings.code_timeout
        self._timeout = min(wanted + (start.replay_time if start.replay_time > 0 else 0), settings.max_timeout)
        self._began = time.monotonic()
        self._deadline = self._began + self._timeout
        self._held_since: float | None = None
        self._hold_left = settings.max_approval_wait
        self._interrupted = False
        self._stop_reason: str | None = None
        self._calls = 0
        self._verdict: Outcome | None = None  # Ours, which overrides the worker's own account.
        self._over = False
        self._ending = threading.Lock()
        self._pipes = {
            pipe: OutputPipe(pipe, limits.max_output_bytes, stderr=pipe == worker.stderr)
            for pipe in (worker.stdout, worker.stderr)
        }
        self.worker_survives = False
        self.status = "CANCELLED"

    # Called from other threads.

    def end(self, outcome: Outcome) -> None:
        with self._ending:
            if not self._over:
                self._verdict = self._verdict or outcome
                self.worker.signal(signal.SIGKILL)

    def enforce_deadline(self) -> None:
        """Also called by the monitor, since `relay` stands still while the host doesn't read."""
        if self._time_left() < -_GRACE_SECONDS[self._session]:
            self.end(Outcome("TIMEOUT"))

    def stop(self, reason: str) -> None:
        """End the script early; in a session, so that the state survives where it can."""
        self._stop_reason = reason.upper() if reason in get_args(StopReason) else None
        self._held_since, self._deadline = None, min(self._deadline, time.monotonic())
        if self._session:
            self._interrupt()
        else:
            self.end(Outcome("TIMEOUT"))

    def hold(self, held: bool) -> None:
        now = time.monotonic()
        if held and self._held_since is None:
            self._held_since = now
        elif not held and self._held_since is not None:
            waited = min(now - self._held_since, self._hold_left)
            self._deadline += waited
            self._hold_left -= waited
            self._held_since = None

    # Called from the stream's own thread.

    def relay(self) -> Iterator[pb.ExecutorMessage]:
        message = pb.ExecutorMessage()
        message.events.add(started=pb.Started(timeout=self._timeout, limits=self._limits))
        link = self.worker.link.fileno()
        poller = select.poll()
        for descriptor in (link, *self._pipes):
            poller.register(descriptor, select.POLLIN)
        outcome = None
        last_sent = self._began
        patience = 0.005  # Started waits this long for company, so that a quick run fits in one message.
        while True:
            for descriptor, _ in poller.poll(1000 * min(patience, self._next_wake())):
                if descriptor == link:
                    outcome = self._read_link(message)
                elif self._pipes[descriptor].read(message) == b"":
                    poller.unregister(descriptor)
            if outcome:
                break
            if self._time_left() <= 0:
                self._interrupt()
                self.enforce_deadline()
            now = time.monotonic()
            if message.events or now - last_sent >= HEARTBEAT_SECONDS:
                yield message
                self.worker.replace()
                message, last_sent, patience = pb.ExecutorMessage(), now, HEARTBEAT_SECONDS
        yield from self._finish(outcome, message)

    def _time_left(self) -> float:
        now, held_since = time.monotonic(), self._held_since
        return self._deadline - now + (0 if held_since is None else min(now - held_since, self._hold_left))

    def _next_wake(self) -> float:
        left = self._time_left()
        return min(left, 0.25) if left > 0 else _INTERRUPT_INTERVAL

    def _interrupt(self) -> None:
        with self._ending:
            if not self._over:
                self._interrupted = True
                self.worker.signal(INTERRUPT)

    def _read_link(self, message: pb.ExecutorMessage) -> Outcome | None:
        try:
            if (frames := self.worker.receive()) is None:
                return self._account_for_exit(message)
            for frame in frames:
                if frame[0] == Kind.OUTCOME:
                    return _decode_outcome(frame[3])
                self._translate(frame, message)
        except (FrameError, MsgspecError, UnicodeError) as error:
            self.end(endings.crash(f"the script wrote to the executor's link and broke its rules: {error}"))
            return self._verdict
        return None

    def _translate(self, frame: Frame, message: pb.ExecutorMessage) -> None:
        kind, more, frame_id, data = frame
        if kind == Kind.CALL:
            self._calls += not more
            if self._calls > self._limits.max_tool_calls:
                raise FrameError("too many tool calls")
            if self._interrupted:  # No side effect may begin once time is up.
                return
        if name := _PIECE_EVENTS.get(kind):
            piece = getattr(message.events.add(), name)
            piece.id, piece.data, piece.more = frame_id, data, more
        elif kind == Kind.STALLED:
            message.events.add(stalled=bool(frame_id))
        elif kind == Kind.ABANDONED:
            message.events.add(abandoned=frame_id)
        else:
            raise FrameError(f"a frame of unknown kind {kind}")

    def _account_for_exit(self, message: pb.ExecutorMessage) -> Outcome:
        if self._verdict is None:
            code = self.worker.wait_for_exit(1)
            (stderr := self._pipes[self.worker.stderr]).drain(message)
            oom_killer_ran = code == -signal.SIGKILL and self._executor.oom_kills.one_more()
            self.end(endings.outcome_of_exit(code, stderr.recent, oom_killer_ran=oom_killer_ran))
        assert self._verdict is not None
        return self._verdict

    def _finish(self, outcome: Outcome, message: pb.ExecutorMessage) -> Iterator[pb.ExecutorMessage]:
        with self._ending:
            self._over = True
        self.worker.listening = False
        self.worker_survives = self._session and self._verdict is None
        # A session stays stopped between steps. Others are killed once the result is out, as that takes a core.
        self.worker.signal(signal.SIGSTOP)
        outcome = self._verdict or outcome
        if self._interrupted:
            outcome.status = "TIMEOUT"

        for pipe in self._pipes.values():
            pipe.drain(message)
            if tail := pipe.tail():
                message.events.add(output=tail)
        try:
            size = 0
            for piece in self._workspace.changes(self._limits):
                message.events.add(file=piece)
                if (size := size + len(piece.data) + len(piece.name)) >= PIECE_BYTES:
                    yield message
                    message, size = pb.ExecutorMessage(), 0
        except FilesError as error:
            if outcome.status == "OK":
                outcome = Outcome("ERROR", 1, Failure("LimitError", str(error)))

        self.status = (outcome.status == "TIMEOUT" and self._stop_reason) or outcome.status
        finished = endings.finished(
            outcome,
            timeout=self._timeout,
            max_memory_bytes=self._executor.settings.max_memory_bytes,
            session_alive=self.worker_survives,
        )
        message.events.add(finished=finished)
        yield message
