"""The part of the run machine that decides, for each call of one attempt, what happens to it next.

Every call is untrusted, and the limits here hold whatever the worker does.
"""

import math
from collections import deque
from collections.abc import Callable

from codemode.calls.call import Approved, Call, Checked, Job, Outcome, Report, Stage, denial, failure
from codemode.calls.showing import same
from codemode.record import journal as journals
from codemode.record.journal import Entry, Journal
from codemode.record.packed import arguments_of, copy_of, with_arguments
from codemode.registry.view import ANEW, CONTINUE
from codemode.result import ToolCall
from codemode.runs.clock import Clock
from codemode.runs.matching import Matcher
from codemode.runs.plan import Command, Plan, ProtocolError, Settled
from codemode.runs.replay import Replay
from executor_sidecar.wire import codec
from executor_sidecar.wire.messages import Hold, Reply

MAX_WAITING_BYTES = 256 << 20
_ACTIVE_BYTES = 128 << 20  # While the arguments of the calls under way may take more memory, no other call begins.
_LIGHT_BYTES = 1 << 20
_DECODED_AHEAD = 256  # Calls further back in the queue stay as bytes until their check.
_FOLLOW_UP_SECONDS = 0.05  # A call that comes this soon after a reply is taken to follow from it.
_BATCHING_SECONDS = 2.0  # How long such calls may still begin once another waits for approval.


class Dispatcher:
    """Answers calls from the record where it can, and moves the others through their stages."""

    def __init__(self, plan: Plan, journal: Journal, clock: Clock, command: Callable[[Command], None]) -> None:
        self._plan = plan
        self._journal = journal
        self._clock = clock
        self._command = command
        self.replay = Replay(journal, clock, command, plan.repeat)
        self._occurrences: dict[bytes, int] = {}
        self._calls_left = plan.limits.max_tool_calls
        self._room = min(plan.config.max_concurrent_calls, plan.request.limits.max_concurrent_calls or math.inf)
        self._awaited: dict[int, Call | Entry] = {}  # By the id on the wire. An Entry is answered from the record.
        self._unknown: list[ToolCall] = []  # The script was told that these may have taken effect.
        self.held: list[Call] = []
        self._queue: deque[Call] = deque()
        self._line: deque[Call] = deque()
        self._asking: Call | None = None
        self._given_up: set[Call] = set()  # The script stopped waiting for these while they were being checked.
        is_second_try = any(map(self._begins_second_try, journal.entries.values()))
        self.matcher = Matcher(journal, plan.request) if is_second_try else None
        self._compared: Call | None = None  # A second try checks one call at a time, so equal calls keep their order.
        self.in_doubt: dict[str, list[Checked]] = {}  # By tool.
        self._cleared: deque[Checked] = deque()  # No longer in doubt, and waiting for room.
        self.active: set[Call] = set()  # From the start of their check until they are settled.
        self._heavy: set[Call] = set()  # The active calls whose arguments are large.
        self.waiting_bytes = 0
        self.backlogged = False
        self.open = True
        self.acted = False
        self.pending_since: float | None = None  # When a call first came to wait for approval.
        self.must_pause = False
        self.last_activity = self._last_reply = clock.now

    @property
    def busy(self) -> bool:
        """Whether a call is on its way to a reply."""
        return bool(self.active or self._queue or self._cleared)

    def submit(self, wire_id: int, payload: bytes) -> None:
        """Take a call from the script."""
        self._calls_left -= 1
        if self._calls_left < 0:
            raise ProtocolError("more tool calls than max_tool_calls")
        if not self.open or self._clock.left < 0:  # The script is over, and this is its backlog.
            return
        now = self.last_activity = self._clock.now
        self._journal.elapsed = max(self._journal.elapsed, self._clock.used)
        has_room = len(self.held) + len(self._queue) < _DECODED_AHEAD
        decoded = codec.decode_small_call(payload, self._plan.config.max_value_items) if has_room else None
        name = decoded[0] if decoded else codec.name_of_call(payload)
        name, level = self._plan.view.without_anew(name) if name.endswith(ANEW) else (name, 0)
        digest = journals.digest(payload)
        key = digest, self._occurrences.get(digest, 0) + 1
        self._occurrences[digest] = key[1]
        recorded = self._journal.entries.get(key)
        entry = recorded or Entry(key, ToolCall(journals.call_id(self._plan.request.seed, key), name, {}))
        if not recorded and (listed := self._journal.upcoming.get(key)) and listed.call.id in self._plan.decisions:
            entry = Entry(key, copy_of(listed.call, "unknown"), shown_whole=True)
        if recorded and self._is_settled_by_record(entry, wire_id):
            self._awaited[wire_id] = entry
            return
        size = decoded[3] if decoded else codec.memory_at_most(payload, self._plan.request.dialect)
        call = self._awaited[wire_id] = Call(entry, wire_id, payload, decoded, now, size, recorded=bool(recorded))
        call.level, entry.payload = level, b"" if self._plan.in_session else payload
        # A call that is made again after an interruption was approved before it began.
        call.decision = self._plan.decisions.get(entry.call.id, entry.shown_whole or None)
        call.may_run = bool(recorded) or self._may_follow_up()
        self.held.append(call)
        self.waiting_bytes += len(payload)

    def abandon(self, wire_id: int) -> None:
        """The script no longer waits for a call. That mustn't get it past a pause."""
        match self._awaited.pop(wire_id, None):
            case Entry(call=ToolCall(status="pending")) | Call(stage=Stage.PENDING):
                self.must_pause = True
            case Entry() as entry:
                self.replay.abandon(entry)
            case Call() as call if (
                call.decision is None or not call.recorded or call.stage in (Stage.RUNNING, Stage.ANSWERED)
            ):
                call.entry.abandoned = True
                self._journal.abandoned.append(call.entry)
                if call.stage is Stage.CHECKING:
                    self._given_up.add(call)

    def take(self, report: Report) -> None:
        """Take what a job found out."""
        call = report.call
        if call not in self.active:  # It was dropped meanwhile.
            return
        self._given_up.discard(call)
        if call is self._compared:
            self._compared = None
        if call is self._asking:
            self._asking = None
            self._hold_clock(False)
        if type(report) is Outcome:  # A denial stands too, even if the executor was lost while the person decided.
            self._answer(self.matcher.begin(report) if self.matcher and report.earlier else report)
        elif not self.open or self._clock.left < 0:
            self._drop(call)
        elif type(report) is Checked and call.likeness:
            self._match(report)
        elif type(report) is Checked:
            self._judge(report)
        elif type(report) is Approved and call.entry.abandoned:
            self._answer(denial(call))
        else:
            self._start(call, Stage.RUNNING)

    def advance(self) -> None:
        """Begin whatever may begin now."""
        if self.held and self.open and self.replay.caught_up and not (self.must_pause or self._given_up):
            for call in self.held:
                call.move(Stage.QUEUED)
                self._journal.entries[call.entry.key] = call.entry
            self._queue += self.held
            self.held = []
        while self._cleared and len(self.active) < self._room and self._clock.left >= 0:
            call = (checked := self._cleared.popleft()).call
            self.waiting_bytes -= call.size
            if call.entry.abandoned:
                self._drop(call)
            else:
                self.active.add(call)
                self._judge(checked)
        while self._line and not self._asking:
            if (call := self._line.popleft()).entry.abandoned:
                self._answer(denial(call))
            else:
                self._asking = call
                self._hold_clock(True)
                self._start(call, Stage.ASKING)
        while self._queue and len(self.active) < self._room and not self.backlogged and self._clock.left >= 0:
            if self._compared or (self._heavy and self._heavy_bytes() > _ACTIVE_BYTES):
                break
            call = self._queue.popleft()
            self.waiting_bytes -= len(call.payload)
            if call.entry.abandoned:
                self._drop(call)
            elif call.decision is False:
                self._answer(denial(call))
            else:
                if not call.recorded and (self.matcher or self._begins_second_try(call.entry)):
                    self.matcher = self.matcher or Matcher(self._journal, self._plan.request)
                    self._compared, call.compared = call, True
                self.active.add(call)
                if call.size > _LIGHT_BYTES:
                    self._heavy.add(call)
                self._start(call, Stage.CHECKING)

    def refuse_those_in_doubt(self) -> None:
        """The script can go no further, so it won't repeat the earlier calls that these have waited for."""
        assert self.matcher
        for checked in self._take_those_in_doubt():
            self.waiting_bytes -= checked.call.size
            self._answer(self.matcher.refusal(checked.call))

    def close(self) -> None:
        """From here on, no call begins and nothing is sent. Those under way may still report their outcomes."""
        self.open = False
        doubted = [checked.call for checked in (*self._take_those_in_doubt(), *self._cleared)]
        self._cleared.clear()
        for call in [*self._queue, *self.active, *doubted]:
            if call.stage is not Stage.RUNNING and call is not self._asking:
                self._drop(call)
        self._queue.clear()
        self._line.clear()

    def forget_question(self) -> None:
        """The run is over, so an answer from the approver would come too late."""
        if self._asking:
            self._drop(self._asking)
            self._asking = None

    def _heavy_bytes(self) -> int:
        self._heavy &= self.active
        return sum(call.size for call in self._heavy)

    def _is_settled_by_record(self, entry: Entry, wire_id: int) -> bool:
        self.replay.unasked.remove(entry)
        if entry.call.status == "pending":
            if entry.call.id not in self._plan.decisions and self.pending_since is None:
                self.pending_since = self._clock.now
            return entry.call.id not in self._plan.decisions
        if entry.call.status == "unknown" and not entry.abandoned:
            spec = self._plan.view.get(entry.call.name)
            if not (spec and spec.repeatable):
                self._unknown.append(entry.call)
            elif entry.reply is None:
                return False
        self.replay.answer(entry, wire_id)
        return True

    def _begins_second_try(self, entry: Entry) -> bool:
        return entry.call.name == CONTINUE and CONTINUE not in self._plan.view

    def _match(self, checked: Checked) -> None:
        assert self.matcher
        call, name = checked.call, checked.call.entry.call.name
        call.entry.call = with_arguments(call.entry.call, checked.arguments)
        verdict = self.matcher.judge(call)
        if isinstance(verdict, Outcome):
            self._answer(verdict)
        elif verdict == "make it":
            self._judge(checked)
        else:
            call.move(Stage.IN_DOUBT)
            self.active.discard(call)
            self.waiting_bytes += call.size
            self.in_doubt.setdefault(name, []).append(checked)
        if not self.matcher.has_unclaimed(name):
            self._cleared += self.in_doubt.pop(name, ())

    def _take_those_in_doubt(self) -> list[Checked]:
        in_doubt, self.in_doubt = self.in_doubt, {}
        return [checked for of_one_tool in in_doubt.values() for checked in of_one_tool]

    def _judge(self, checked: Checked) -> None:
        """The gate before every effect."""
        call, plan, name = checked.call, self._plan, checked.call.entry.call.name
        call.entry.call = with_arguments(call.entry.call, checked.arguments)
        call.entry.shown_whole = checked.verdict != "needs no approval"
        if not call.recorded and self._unknown and self._repeats_unknown(call.entry.call):
            message = f"{name} wasn't called again: an equal call was cut off, and may have taken effect. Check first"
            self._answer(failure(call, message))
        elif checked.verdict == "as approved" or (checked.verdict == "needs no approval" and call.may_run):
            self._start(call, Stage.RUNNING)
        elif checked.verdict == "needs no approval":
            self._drop(call)
        elif checked.verdict == "changed since approval":
            self._leave_pending(call)
        elif plan.has_approver:
            call.move(Stage.IN_LINE)
            self._line.append(call)
        elif plan.in_session and not plan.stored:
            reason = f"{name} needs approval, and a session can't pause; its client needs an approver"
            self._answer(failure(call, reason, status="denied"))
        elif not self._journal.resumable:
            reason = f"{name} needs approval, and the run can't pause: it is past max_journal_bytes"
            self._answer(failure(call, reason, status="denied"))
        else:
            self._leave_pending(call)

    def _repeats_unknown(self, call: ToolCall) -> bool:
        namesakes = (earlier for earlier in self._unknown if earlier.name == call.name)
        return any(same(arguments_of(earlier), arguments_of(call)) for earlier in namesakes)

    def _may_follow_up(self) -> bool:
        """While a call is pending, others may finish their chains of calls, so that approvals come in one batch.

        A call that a timer has set off may be the script's plan B for the pending one, and must wait for the resume.
        """
        if (since := self.pending_since) is None:
            return True
        now = self._clock.now
        return now - max(self._last_reply, since) < _FOLLOW_UP_SECONDS and now - since < _BATCHING_SECONDS

    def _start(self, call: Call, stage: Stage) -> None:
        call.move(stage)
        if stage is Stage.RUNNING:
            call.entry.call.status, self.acted = "unknown", True
        self._command(Job(stage, call))

    def _answer(self, outcome: Outcome) -> None:
        call, entry, now = outcome.call, outcome.call.entry, self._clock.now
        self._command(Settled(call, invoked=call.stage is Stage.RUNNING))
        call.move(Stage.ANSWERED)
        self.active.discard(call)
        entry.call.status, entry.call.error, entry.call.duration_ms = outcome.status, outcome.error, outcome.duration_ms
        if outcome.arguments is not None:
            entry.call = with_arguments(entry.call, outcome.arguments)
        if outcome.status == "unknown" and not call.spec.repeatable:
            self._unknown.append(entry.call)
        entry.latency, entry.gap = now - call.asked, now - self._last_reply
        self.last_activity = self._last_reply = now
        self._journal.record(entry, len(call.payload), outcome.reply)
        call.release()
        self.acted = True
        if self.open:
            self._command(Reply(call.wire_id, outcome.reply))

    def _leave_pending(self, call: Call) -> None:
        call.move(Stage.PENDING)
        self.active.discard(call)
        self.waiting_bytes += len(call.payload) + min(call.size, _LIGHT_BYTES)  # Its arguments stay in memory.
        call.release()
        self.must_pause = self.must_pause or call.entry.abandoned
        call.entry.call.status, call.entry.abandoned = "pending", False
        if self.pending_since is None:
            self.pending_since = self._clock.now
        self._command(Settled(call, invoked=False))

    def _drop(self, call: Call) -> None:
        call.move(Stage.DROPPED)
        self.active.discard(call)
        if not call.recorded:
            del self._journal.entries[call.entry.key]

    def _hold_clock(self, held: bool) -> None:
        self._clock.hold(held)
        if self.open:
            self._command(Hold(held))
