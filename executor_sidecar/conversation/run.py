"""One run in its worker: what it says, its clock, and its end. Nothing here waits."""

from __future__ import annotations

import select
import signal
import time
from collections.abc import Iterator
from typing import Literal

from msgspec import MsgspecError, msgpack

from executor_sidecar.conversation import endings, orders
from executor_sidecar.conversation.desk import Desk
from executor_sidecar.conversation.output import OutputPipe
from executor_sidecar.conversation.waiting import NOTHING, Interest
from executor_sidecar.conversation.worker import Worker
from executor_sidecar.conversation.workspace import FilesError
from executor_sidecar.frames import GRACE_SECONDS, INTERRUPT, Failure, Frame, FrameError, Kind, Outcome, frame, frames
from executor_sidecar.wire import HEARTBEAT_SECONDS, PIECE_BYTES, messages
from executor_sidecar.wire.messages import ExecutorMessage, Finished, Limits, Piece

_INTERRUPT_INTERVAL = 0.02
_CHATTY_READS = 32  # Of output, with no word on the link between them. Later ones wait for a turn.
_FILE_COST = 4096  # What looking at one file counts as, toward a pause.
_decode_outcome = msgpack.Decoder(Outcome).decode
_CALL, _REPLY = Kind.CALL, Kind.REPLY  # Reading a member from its enum is slow.
_PIECES: dict[int, Literal["clock", "value", "image"]] = {Kind.CLOCK: "clock", Kind.VALUE: "value", Kind.IMAGE: "image"}


class Run:
    """It begins when the worker has its job, and is over once `outcome` is set. `finish` then gives the rest."""

    def __init__(
        self, desk: Desk, worker: Worker, due: orders.Due, timeout: float, limits: Limits, max_hold: float
    ) -> None:
        self._desk = desk
        self._worker = worker
        self._number, self._deadline, self._session = due.run, due.deadline, due.session
        self._timeout = timeout
        self._limits = limits
        self._held_since: float | None = None
        self._hold_left = max_hold  # While the clock is held, the deadline includes all of this.
        self._calls_left = limits.max_tool_calls
        self._interrupted = self._hung_up = False
        self._verdict: Outcome | None = None  # Ours, which overrides the worker's own account.
        self._stop_reason = ""
        self._peak_memory = 0  # Of a worker that has died, and can no longer be asked.
        self._pipes = {
            pipe: OutputPipe(pipe, limits.max_output_bytes, stderr=pipe == worker.stderr)
            for pipe in (worker.stdout, worker.stderr)
        }
        self._is_writing = False
        self._reads_in_a_row = 0
        self._paused: list[int] = []  # The pipes that are left unread until `_turn`.
        self._turn = 0.0
        self.interest = Interest(dict.fromkeys((*self._pipes, worker.link), select.POLLIN), worker)
        self.outcome: Outcome | None = None
        self.worker_survives = False
        self.status = "CANCELLED"  # For the log.

    def patience(self) -> float:
        """How long `step` may stay uncalled if no descriptor is ready."""
        left = self._deadline - time.monotonic()
        if self._paused and not self._hung_up:
            return max(0, min(self._turn - time.monotonic(), max(left, _INTERRUPT_INTERVAL), HEARTBEAT_SECONDS))
        if left > HEARTBEAT_SECONDS or self._hung_up:
            return HEARTBEAT_SECONDS
        return left if left > 0 else _INTERRUPT_INTERVAL * self._interrupted

    def send(self, message: messages.HostMessage) -> None:
        """Take a message of the host's. `flush` writes it."""
        match message:
            case messages.Reply():
                for part in frames(_REPLY, message.payload, message.id):
                    self._worker.queue(part)
            case messages.Probe():
                self._worker.queue(frame(Kind.PROBE))
            case messages.Hold():
                self._hold(message.held)
                self._worker.queue(frame(Kind.HOLD, frame_id=message.held))
            case messages.Stop():
                self._stop(message.reason)

    def flush(self) -> bool:
        """Write what the worker will take. Returns whether `interest` has changed."""
        worker = self._worker
        worker.flush()
        if self._is_writing == bool(worker.unsent_bytes) or self._hung_up:
            return False
        self._is_writing = not self._is_writing
        events = select.POLLIN | select.POLLOUT if self._is_writing else select.POLLIN
        self.interest = Interest(self.interest.events | {worker.link: events}, worker)
        return True

    def step(self, ready: list[tuple[int, int]], events: list[ExecutorMessage]) -> None:
        """Read the descriptors that are ready, add what they bring to `events`, and keep the time."""
        if self._hung_up or self.outcome:
            return
        link_is_ready = False
        for descriptor, _ in ready:
            if descriptor == self._worker.link:
                link_is_ready = True
            elif descriptor in self._pipes:
                self._read_pipe(descriptor, events)
        if link_is_ready:
            self._reads_in_a_row = 0
        if self._paused and (link_is_ready or time.monotonic() >= self._turn):  # Output precedes the call after it.
            self._resume_pipes(events)
        if self._is_writing:
            self.flush()
        overdue = time.monotonic() - self._deadline
        # A host that was held up may find that the script had finished in time.
        if link_is_ready or overdue >= 0:
            self._read_link(events, is_late=overdue >= 0)
        if overdue >= 0 and not (self.outcome or self._hung_up):
            self._interrupt()
            if overdue > GRACE_SECONDS[self._session]:
                self._end(Outcome("TIMEOUT"))

    def take_exit(self, exited: orders.Exited, events: list[ExecutorMessage]) -> None:
        """Learn from the supervisor why the worker has hung up."""
        (stderr := self._pipes[self._worker.stderr]).drain(events)
        self._peak_memory = exited.peak_memory_bytes
        self._end(
            exited.verdict or endings.outcome_of_exit(exited.code, stderr.recent, oom_killer_ran=exited.oom_killer_ran)
        )

    def finish(self, events: list[ExecutorMessage], queued_ms: float) -> Iterator[Finished | None]:
        """Add the last output and the changed files to `events`. Yields None after each share, and then the end."""
        worker, outcome = self._worker, self.outcome
        assert outcome
        self.interest = NOTHING
        # A session stays stopped between steps. Others are killed once the result is out, as that takes a core.
        self.worker_survives = worker.signal(signal.SIGSTOP) and self._session and self._verdict is None
        if self._interrupted:
            outcome.status = "TIMEOUT"
        for pipe in self._pipes.values():
            pipe.finish(events)
        try:
            size = 0
            for piece in worker.workspace.changes(self._limits):
                if piece:
                    events.append(piece)
                if (size := size + _FILE_COST + (len(piece.data) if piece else 0)) >= PIECE_BYTES:
                    size = 0
                    yield None
        except FilesError as error:
            if outcome.status == "OK":
                outcome = Outcome("ERROR", 1, Failure("LimitError", str(error)))
        self.status = (outcome.status == "TIMEOUT" and self._stop_reason) or outcome.status
        before, worker.cpu_ms_spent = worker.cpu_ms_spent, worker.cpu_ms()
        usage = messages.Usage(worker.cpu_ms_spent - before, self._peak_memory or worker.peak_memory_bytes(), queued_ms)
        yield endings.finished(outcome, self._timeout, self._limits, usage, session_alive=self.worker_survives)

    def _read_pipe(self, descriptor: int, events: list[ExecutorMessage]) -> None:
        if (data := self._pipes[descriptor].read(events)) is None:
            return
        self._reads_in_a_row += 1
        if data and self._reads_in_a_row <= _CHATTY_READS:
            return
        others = {other: mask for other, mask in self.interest.events.items() if other != descriptor}
        self.interest = Interest(others, self._worker)
        if data:
            self._paused.append(descriptor)
            self._turn = self._desk.turns.next()

    def _resume_pipes(self, events: list[ExecutorMessage]) -> None:
        paused, self._paused = self._paused, []
        self.interest = Interest(self.interest.events | dict.fromkeys(paused, select.POLLIN), self._worker)
        for descriptor in paused:
            self._read_pipe(descriptor, events)

    def _hold(self, held: bool) -> None:
        now = time.monotonic()
        if held and self._held_since is None and now < self._deadline:
            self._held_since = now
            self._move_deadline(self._deadline + self._hold_left)
        elif not held and self._held_since is not None:
            self._hold_left = max(0, self._hold_left - (now - self._held_since))
            self._held_since = None
            self._move_deadline(self._deadline - self._hold_left)

    def _stop(self, reason: str) -> None:
        """End the script early; where a session's step is cancelled, so that the state survives if it can."""
        self._held_since, self._stop_reason = None, reason.upper()
        if self._session and reason == "cancelled":
            self._move_deadline(min(self._deadline, time.monotonic()))
            self._interrupt()
        else:
            self._end(Outcome("TIMEOUT"))

    def _move_deadline(self, deadline: float) -> None:
        self._deadline = deadline
        self._desk.tell(orders.Due(self._number, deadline, self._session))

    def _interrupt(self) -> None:
        self._interrupted = True
        self._worker.signal(INTERRUPT)

    def _end(self, verdict: Outcome) -> None:
        if not self.outcome:
            self.outcome = self._verdict = verdict
            self._peak_memory = self._peak_memory or self._worker.peak_memory_bytes()
            self._worker.signal(signal.SIGKILL)

    def _read_link(self, events: list[ExecutorMessage], *, is_late: bool) -> None:
        try:
            if (received := self._worker.receive(all_at_hand=is_late)) is None:
                self._hung_up, self.interest = True, NOTHING
                self._desk.tell(orders.AskExit(self._number))
                return
            for part in received:
                kind, more, frame_id, data = part
                if kind == _CALL:
                    self._calls_left -= not more
                    if self._calls_left < 0:
                        raise FrameError("too many tool calls")
                    if is_late:  # No side effect may begin once time is up.
                        self._interrupted = True
                    else:
                        events.append(Piece("call", data, more, frame_id))
                elif kind == Kind.OUTCOME:
                    self.outcome = _decode_outcome(data)
                    return
                else:
                    events.append(_event_for(part))
        except (FrameError, MsgspecError, UnicodeError, RecursionError) as error:
            self._end(endings.crash(f"the script wrote to the executor's link and broke its rules: {error}"))


def _event_for(part: Frame) -> ExecutorMessage:
    kind, more, frame_id, data = part
    if name := _PIECES.get(kind):
        return Piece(name, data, more, frame_id)
    if kind == Kind.STALLED:
        return messages.Stalled(bool(frame_id))
    if kind == Kind.ABANDONED:
        return messages.Abandoned(frame_id)
    raise FrameError(f"a frame of unknown kind {kind}")
