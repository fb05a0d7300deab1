"""Writing a run to the store as it goes, so that another process can go on from where this one died."""

import hashlib
import sys
import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from msgspec import structs

from codemode._util.text import is_unicode
from codemode.calls.call import Call, Outcome
from codemode.config import ClientConfig
from codemode.record import continuation
from codemode.record.journal import Journal
from codemode.record.request import Request
from codemode.record.store import parts
from codemode.record.store.lines import Head
from codemode.record.store.parts import Ending, Progress, Step, Whole
from codemode.registry.view import META_TOOLS, View
from codemode.result import ExecutionResult, ScriptError, Status
from codemode.runs.host import Host
from executor_sidecar.wire import codec

if TYPE_CHECKING:
    from codemode.record.store.turns import Turn


class StepKeeper:
    """The pipeline's Keeper for one step of a line. `earlier` is what the store has of that step already.

    Each write carries all that the script has been told since the last, as its next call may depend on any of it.
    Nothing is written before the first call, so a step without calls costs one commit.
    """

    def __init__(
        self,
        host: Host,
        turn: "Turn",
        number: int,
        request: Request,
        journal: Journal,
        earlier: Step | None = None,
        decisions: Mapping[str, bool] | None = None,
    ) -> None:
        self.host, self.turn, self.number = host, turn, number
        self.request, self.journal, self.earlier = request, journal, earlier
        self.decisions = dict(decisions or {})
        self._lock = threading.Lock()
        self._has_written = False
        self._resumed_from = self.record() if journal.entries and not earlier else None
        self._with_reply = {entry.key for entry in journal.answered}
        self._replies = self._abandonments = 0
        self._readings = len(journal.clock)
        self._last_outcome = time.monotonic()

    def begin(self, call: Call) -> None:
        """Write that a call is about to be made."""
        if call.entry.call.name not in META_TOOLS:  # They change nothing, so their outcomes go with the next write.
            self._write(continuation.saved_call(call.entry), begun=call.entry.call.id)

    def finish(self, outcome: Outcome) -> None:
        """Write a call's outcome."""
        entry, now = outcome.call.entry, time.monotonic()
        if entry.call.name in META_TOOLS:
            return
        self._with_reply.add(entry.key)
        if outcome.was_cancelled:  # That is no answer, and a script that goes on mustn't take it for a failure.
            return
        fits = self.journal.size + len(outcome.reply) <= self.journal.max_bytes
        ended = structs.replace(
            continuation.saved_call(entry),
            status=outcome.status,
            error=codec.encode(outcome.error, sys.maxsize),
            duration_ms=outcome.duration_ms,
            reply=outcome.reply if fits else None,
            latency=now - outcome.call.asked,
            gap=max(0, now - self._last_outcome),
        )
        self._last_outcome = now
        self._write(ended, ended=ended.id, outgrown=not fits)

    def record(self) -> continuation.Record:
        """The step as it stands."""
        return record_of(self.request, self.host.view, self.journal, self.host.config)

    def ending(self, result: ExecutionResult, value: bytes | None) -> Ending:
        """What is stored of a result. It has the output from before a pause too."""
        if self.earlier and self.earlier.ending:
            before = parts.details_of(self.earlier.ending)
            result = replace(result, stdout=before["stdout"] + result.stdout, stderr=before["stderr"] + result.stderr)
            result.truncated |= before["truncated"]
        return parts.ending_of(result, value)

    def conclude(self, head: Head, whole: Whole) -> None:
        """Make `whole` all that the step has, and end the turn. Raises StoreError, also if an earlier write did."""
        assert whole.ending
        pause = pause_digest(whole.ending.continuation) if whole.ending.continuation else b""
        head = structs.replace(head, length=self.number, status=whole.ending.status.value, pause=pause)
        self.turn.finish(head, self.number, whole)

    def refusal(self) -> ExecutionResult | None:
        """The result of an interrupted step that can't go on; None if it can."""
        if not (step := self.earlier) or not step.interrupted:
            return None
        calls, view = [entry.call for entry in self.journal.entries.values()], self.host.view
        unknown = [call for call in calls if call.id in step.cut_off]
        if not step.outgrown:
            unknown = [call for call in unknown if not ((spec := view.get(call.name)) and spec.repeatable)]
        if unknown:
            named = ", ".join(f"{call.name!r} (id {call.id})" for call in unknown)
            problem = f"the run was cut off during its call to {named}, which may or may not have taken effect"
            error = ScriptError("OutcomeUnknown", problem)
        elif step.outgrown:
            error = ScriptError("NotResumable", "the run was cut off, and is past max_journal_bytes, so it can't go on")
        else:
            return None
        return self.failure(Status.CRASHED, error)

    def failure(self, status: Status, error: ScriptError) -> ExecutionResult:
        """The result of a step that ends without being run now."""
        return ExecutionResult(
            status,
            exit_code=1,
            error=error,
            tool_calls=[entry.call for entry in self.journal.entries.values()],
            correlation_id=self.request.correlation_id,
            max_text_length=self.host.config.max_text_length,
        )

    def _opening(self) -> continuation.Record:
        record = record_of(self.request, self.host.view, Journal(0), self.host.config)
        return record if self.journal.max_bytes >= 0 else parts.without_data(record)

    def _write(self, call: continuation.SavedCall, outgrown: bool = False, **news: Any) -> None:
        journal = self.journal
        with self._lock:  # The run machine only appends to these lists, or empties them once they are too large.
            replied, abandoned = journal.answered[self._replies :], journal.abandoned[self._abandonments :]
            clock = journal.clock[self._readings :]
            self._replies += len(replied)
            self._abandonments += len(abandoned)
            self._readings += len(clock)
            without_tool = [other for other in replied if other.key not in self._with_reply]
            progress = Progress(
                calls=[*map(continuation.saved_call, without_tool), call],
                replied=[other.call.id for other in replied],
                abandoned=[other.call.id for other in abandoned],
                clock=clock,
                decisions={} if self._has_written else self.decisions,
                elapsed=journal.elapsed,
                journal_bytes=journal.size,
                outgrown=outgrown or not journal.resumable,
                **news,
            )
            if not (self.earlier or self._has_written):
                self.turn.queue(Whole(self._resumed_from or self._opening()))
            self.turn.queue(progress)
            self._has_written = True
        self.turn.append(self.number)


def record_of(request: Request, view: View, journal: Journal, config: ClientConfig) -> continuation.Record:
    """A copy that the run's progress doesn't change."""
    record = continuation.saved(request, view, journal)
    code = storable(request.code, config)
    return structs.replace(record, code=code, clock=list(record.clock), shown=dict(record.shown))


def storable(code: str, config: ClientConfig) -> str:
    """Code that is too long or isn't Unicode is rejected, and what is stored of it is only for the eye."""
    code = code[: config.max_code_length + 1]
    return code if is_unicode(code) else code.encode(errors="backslashreplace").decode()


def pause_digest(paused: bytes) -> bytes:
    """What a line knows its continuation by."""
    return hashlib.sha256(paused).digest()


def read_step(turn: "Turn", number: int) -> Step | None:
    """A step of the turn's line. This blocks."""
    found = turn.read_step(number, parts.Part)
    return Step.of(found) if found else None
