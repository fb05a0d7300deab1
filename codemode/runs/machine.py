"""A run as a state machine. Events and the time go in, commands come out, and it does no I/O itself.

One-shot runs, steps of a session, resumed runs and runs that fail over are all this machine. They differ only in
the plan and in the journal that it starts from: each attempt replays the journal, and goes on live from its end.
"""

import enum
from collections.abc import Iterable

from codemode.calls.call import Approved, Checked, Outcome
from codemode.errors import CodemodeError, ExecutorConnectionError, ExecutorOverloadedError, InputError
from codemode.record.journal import Journal
from codemode.result import ExecutionResult, ScriptError, Status, Usage
from codemode.runs.clock import Clock
from codemode.runs.dispatch import MAX_WAITING_BYTES, Dispatcher
from codemode.runs.harvest import Harvest
from codemode.runs.plan import Cancel, Command, Connect, End, Event, Plan, ProtocolError, Retrying, Show
from codemode.runs.retry import Backoff
from codemode.runs.stalls import StallWatch
from codemode.transport.link import Backlog, Lost
from executor_sidecar.wire import messages
from executor_sidecar.wire.codec import CodecError, as_released
from executor_sidecar.wire.messages import Failure, Finished, Piece, Start, Started, Stop, StopReason

# A session outlives a step that the executor refuses in one of these ways.
_STEP_REFUSALS = {"INVALID_ARGUMENT": InputError, "RESOURCE_EXHAUSTED": ExecutorOverloadedError}


class Phase(enum.IntEnum):
    """Where a run stands."""

    WAITING = enum.auto()  # For its first attempt, or for the back-off before another.
    ATTEMPTING = enum.auto()
    STOPPING = enum.auto()  # The executor has been told to end the script.
    DRAINING = enum.auto()  # The executor is lost, and calls that are under way have no outcome to replay yet.
    ENDED = enum.auto()


NEXT_PHASES = {
    Phase.WAITING: {Phase.ATTEMPTING, Phase.ENDED},
    Phase.ATTEMPTING: {Phase.STOPPING, Phase.DRAINING, Phase.ENDED},
    Phase.STOPPING: {Phase.DRAINING, Phase.ENDED},
    Phase.DRAINING: {Phase.WAITING, Phase.ENDED},
    Phase.ENDED: set(),
}
_LINKED = {Phase.ATTEMPTING, Phase.STOPPING}
_REPORTS = (Checked, Outcome, Approved)


class Machine:
    """One run. `handle` must be called again at `wake_at`, if that is set, even with no event."""

    def __init__(self, plan: Plan, journal: Journal, now: float) -> None:
        self.plan = plan
        self.journal = journal
        self.clock = Clock(now, plan.request.timeout or plan.config.executor_timeout)
        self.phase = Phase.WAITING
        self.wake_at: float | None = now
        self.max_value_bytes = plan.limits.max_value_bytes
        self._commands: list[Command] = []
        self._returned = dict(journal.shown)
        self._backoff = Backoff(plan.config)
        self._acted = False
        self._furthest: Harvest | None = None  # What the last attempt that got a worker has sent.
        self._loss = CodemodeError("the run was cancelled")
        self._stop_reason: StopReason | None = None
        self._new_attempt()

    @property
    def acted(self) -> bool:
        """Whether a call has begun or been answered, other than from the record."""
        return self._acted or self.calls.acted

    @property
    def has_worker(self) -> bool:
        """Whether the present attempt has begun to run, or goes to a session's worker."""
        return self._furthest is self._harvest or self.plan.has_state

    @property
    def encoded_value(self) -> bytes | None:
        """The script's value, as it was sent."""
        return self._harvest.encoded_value

    @property
    def listening(self) -> bool:
        """Whether the link should be read. It isn't while too many arguments wait for their tools."""
        return self.phase in _LINKED and self.calls.waiting_bytes <= MAX_WAITING_BYTES

    def handle(self, events: Iterable[Event], now: float) -> list[Command]:
        """Take events, and return what is to be done, in order. The last command of a run is End."""
        self.clock.now = now
        try:
            for event in events:
                if self.phase is not Phase.ENDED:
                    self._take(event)
            self._advance()
        except (ProtocolError, CodecError) as error:
            self._crash("Crash", f"the script broke the rules of the bridge: {error}")
        commands = self._commands.copy()
        self._commands.clear()
        return commands

    def _take(self, event: Event) -> None:
        if isinstance(event, _REPORTS):
            self.calls.take(event)
        elif isinstance(event, Cancel):
            self._cancel()
        elif self.phase in _LINKED:
            self._take_from_link(event)

    def _take_from_link(self, event: Event) -> None:
        match event:
            case Piece():
                if (payload := self._harvest.assemble(event)) is None:
                    pass
                elif event.kind == "call":
                    self.calls.submit(event.id, payload)
                elif event.kind == "clock":
                    self.journal.record_clock(payload)
                else:
                    self._harvest.keep(event, payload)
            case messages.Output():
                self._harvest.outputs["stderr" if event.stderr else "stdout"].add(event.data, event.skipped)
            case Started():
                self._furthest = self._harvest
                self.clock.start(event.timeout)
                if not event.dialect and self.plan.request.dialect is not None:
                    self._fall_back_to_released_forms()
                self.max_value_bytes = min(self.plan.limits.max_value_bytes, event.limits.max_value_bytes)
                for output in self._harvest.outputs.values():
                    output.limit = min(output.limit, event.limits.max_output_bytes)
            case Finished():
                self._finish(event)
            case messages.Stalled():
                self._stalls.note_answer(event.stalled)
            case messages.Abandoned():
                self.calls.abandon(event.id)
            case Backlog():
                self.calls.backlogged = event.full
            case Lost():
                self._lose(event)

    def _fall_back_to_released_forms(self) -> None:
        """The executor is of the first release. The record changes for good, as its calls will have those forms."""
        try:
            replies = [(entry, entry.reply and as_released(entry.reply)) for entry in self.journal.answered]
        except CodecError as error:
            self._give_up(CodemodeError(f"this executor is too old to go on with the run: {error}. Upgrade it"))
            return
        self.plan.request.dialect = None
        for entry, reply in replies:
            entry.reply = reply

    def _advance(self) -> None:
        if self.phase is Phase.ATTEMPTING:
            self._advance_attempt()
            return
        if self.phase is Phase.DRAINING:
            self._drain()
        if self.phase is Phase.WAITING and self.wake_at is not None and self.wake_at <= self.clock.now:
            self._attempt()

    def _advance_attempt(self) -> None:
        calls = self.calls
        if calls.replay.output_is_due and all(output.caught_up for output in self._harvest.outputs.values()):
            calls.replay.output_is_due = False
        calls.advance()
        if reason := self._stalls.review():
            self._stop(reason)
        elif calls.waiting_bytes <= MAX_WAITING_BYTES:
            self.wake_at = self._stalls.next_probe
        elif calls.busy and self.clock.left > 0:
            self.wake_at = self.clock.now + self.clock.left
        else:
            raise ProtocolError(f"more than {MAX_WAITING_BYTES:,} bytes of arguments wait at once")

    def _move(self, phase: Phase, wake_at: float | None = None) -> None:
        if phase not in NEXT_PHASES[self.phase]:
            raise RuntimeError(f"a run can't go from {self.phase.name} to {phase.name}")
        self.phase, self.wake_at = phase, wake_at

    def _new_attempt(self) -> None:
        command = self._commands.append
        self.calls = Dispatcher(self.plan, self.journal, self.clock, command)
        self._stalls = StallWatch(self.calls, self.clock, command)
        self._harvest = Harvest(self.plan, lambda *shown: command(Show(*shown)), self.journal.shown, self._returned)

    def _attempt(self) -> None:
        plan, request = self.plan, self.plan.request
        if not self.calls.open:
            self._acted, self._stop_reason = self.acted, None
            self._new_attempt()
        self._move(Phase.ATTEMPTING)
        start = Start(
            code=request.code,
            language=request.language,
            timeout=max(self.clock.left, 0.001) if self.clock.granted else request.timeout or 0,
            replay_time=self.journal.elapsed,
            env=request.env,
            correlation_id=request.correlation_id,
            tenant=request.tenant or "",
            seed=request.seed,
            session=plan.in_session,
            looks_ahead=plan.looks_ahead,
            stored=plan.stored,
            hurried=plan.repeat == "hurried",
            depth=plan.depth,
            limits=plan.limits,
            wheels=plan.wheels,
            files=request.files,
            inputs=request.inputs,
            dialect=b"" if request.dialect is None else request.dialect.pack(),
            needs_dialect=request.needs_dialect,
            clock=list(self.journal.clock),
        )
        self._commands += [Connect(), start]

    def _close_attempt(self) -> None:
        self.calls.close()
        for name, output in self._harvest.outputs.items():
            self.journal.shown[name] = max(self.journal.shown[name], output.size)

    def _stop(self, reason: StopReason) -> None:
        self.calls.close()
        self._stop_reason = reason
        self._move(Phase.STOPPING)
        self._commands.append(Stop(reason))

    def _cancel(self) -> None:
        """A session's script is interrupted, so that its state may survive. Any other goes with its link."""
        if not (self.plan.in_session and self.has_worker):
            self._give_up(CodemodeError("the run was cancelled"))
        elif self.phase is Phase.ATTEMPTING:
            self._stop("cancelled")

    def _lose(self, lost: Lost) -> None:
        self._close_attempt()
        self._loss = lost.error
        if self.plan.in_session and self.has_worker:
            self._crash("SessionLost", f"the session has ended: {lost.cause}")
        elif isinstance(lost.error, ExecutorConnectionError):
            patience = self.clock.left + self.plan.has_approver * self.plan.config.max_approval_wait
            self._move(Phase.DRAINING, self.clock.now + patience * self.plan.config.retry_enabled)
        else:
            self._give_up(lost.error)

    def _drain(self) -> None:
        """A call that is still under way must never be made twice, so the next attempt waits for it."""
        if self.calls.busy:
            if self.wake_at is None or self.wake_at <= self.clock.now:
                self._give_up(self._loss)
            return
        # Once the script has begun, waiting for the executor to come back is bounded by time alone.
        delay = self._backoff.delay(self.clock.left, counts=self._furthest in (None, self._harvest))
        if delay is None or not self.journal.resumable:
            self._give_up(self._loss)
        else:
            self._move(Phase.WAITING, self.clock.now + delay)
            self._commands.append(Retrying(self._loss))

    def _give_up(self, error: CodemodeError) -> None:
        if self._furthest and self.acted:
            self._harvest = self._furthest
            self._crash("ExecutorLost", f"the run was cut off and can't be continued: {error}")
        else:
            self._end(End(error))

    def _crash(self, kind: str, message: str) -> None:
        self._end(End(self._harvest.result(Status.CRASHED, 1, ScriptError(kind, message)), session_lost=message))

    def _finish(self, finished: Finished) -> None:
        started = self._furthest is self._harvest
        if not started and finished.error and (refusal := _STEP_REFUSALS.get(finished.error.type)):
            self._end(End(refusal(finished.error.message), link_is_sound=self.plan.has_state))
            return
        self.calls.close()
        result, used = self._conclude(finished), finished.usage
        result.usage = Usage(used.cpu_ms, used.peak_memory_bytes, used.queued_ms)
        if result.success:
            result.variables, result.value_note = finished.variables, finished.value_note
        if not (self.plan.in_session and self.has_worker):
            self._end(End(result, link_is_sound=not self.plan.in_session))
        elif finished.session_alive:
            self._end(End(result, link_is_sound=True))
        else:
            self._end(End(result, session_lost=f"an earlier step ended its process ({result.error or 'it exited'})"))

    def _conclude(self, finished: Finished) -> ExecutionResult:
        status, failure, replay = Status[finished.status], finished.error or Failure("", ""), self.calls.replay
        error = ScriptError(failure.type, failure.message, failure.line or None, failure.traceback)
        if status is Status.OK and self._harvest.refusal:
            status, error, finished.exit_code = Status.ERROR, self._harvest.refusal, 1
        had_its_chance = self._stop_reason in ("paused", "diverged") or status in (Status.OK, Status.ERROR)
        went_further = self.plan.repeat and self._stop_reason == "diverged"
        if replay.diverged_at or went_further or (replay.unasked and (had_its_chance or self.calls.held)):
            return self._harvest.result(Status.ERROR, 1, self._divergence())
        if replay.unasked or not any(entry.call.status == "pending" for entry in self.journal.entries.values()):
            return self._harvest.result(status, finished.exit_code, None if status is Status.OK else error)
        # However the script ended, a call that waits for approval makes it a pause.
        if self.journal.resumable:
            return self._harvest.result(Status.AWAITING_APPROVAL, 0, None)
        problem = "a call needs approval, but the run is past max_journal_bytes and can't be resumed"
        return self._harvest.result(Status.ERROR, 1, ScriptError("NotResumable", problem))

    def _divergence(self) -> ScriptError:
        calls = self.calls
        if abandoned := calls.replay.diverged_at:
            how = f"gave up on its call to {abandoned.call.name!r}, which had been answered"
        elif not calls.replay.unasked:
            how = f"made a new call to {calls.held[-1].entry.call.name!r}"
        else:
            missed = next(entry.call.name for entry in self.journal.entries.values() if entry in calls.replay.unasked)
            other = calls.held[-1].entry.call.name if calls.held else None
            instead = " with the same arguments" if other == missed else f"; it called {other!r}" if other else ""
            how = f"didn't repeat its call to {missed!r}{instead}"
        return ScriptError("ReplayDiverged", f"the replay diverged: run again, the script {how}, and was stopped")

    def _end(self, end: End) -> None:
        self._close_attempt()
        self.calls.forget_question()
        self._move(Phase.ENDED)
        self._commands.append(end)
