"""Rebuilding a session's state: its steps run again, their calls are answered from the record, and each is checked."""

import hashlib
import re
import time
from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from msgspec import structs

from codemode._util.steps import Steps, off_loop
from codemode.errors import CodemodeError, ExecutorConnectionError, ExecutorOverloadedError
from codemode.limits import UNLIMITED, Limits
from codemode.record import continuation
from codemode.record.request import Request
from codemode.record.store import parts
from codemode.record.store.parts import Step
from codemode.result import ExecutionResult, Status, ToolCall
from codemode.runs.host import Host
from codemode.runs.plan import Repeat
from codemode.runs.stored import notes
from codemode.runs.stored.turns import store_of
from codemode.runs.stored.workers import Worker, WorkerRun, has_lost_its_worker
from executor_sidecar.wire import codec
from executor_sidecar.wire.messages import RAN_SHORT

if TYPE_CHECKING:
    from codemode.record.store.turns import Turn

# What differs from one worker to the next without meaning anything: addresses, its folder, and times taken.
_INCIDENTAL = re.compile(
    r"(?<= at )0x[0-9a-f]+|/codemode-\w+/[0-9a-f]{8}/[0-9a-f]{24}|(?<![\d.])\d+(?:\.\d+)? ?(?:[mµun]?s|secs?|seconds)\b"
)
_FOLDER_PREFIX = re.compile(r"(?<![\w./-])[\w./-]*(?=/codemode-\w+/[0-9a-f]{8}/)")
_OWN_LIMITS = ("max_tool_calls", "max_output_bytes")  # A script can tell these, so a replay keeps those that it had.
_CPU_MARGIN = 2


class OutOfTimeError(Exception):
    """Catching up has passed its limit. Nothing is lost."""


@dataclass
class CatchUp:
    """Brings a worker up to a line's settled steps. Steps that no longer replay are marked as lost in the store."""

    host: Host
    turn: "Turn"
    worker: Worker

    def __post_init__(self) -> None:
        self._deadline = time.monotonic() + self.host.config.max_catch_up_time
        self._paced: set[int] = set()  # The steps that went wrong in a hurry.
        self._has_advanced = False
        self._interruptions = 0

    def run(self) -> Steps[None]:
        """Raises OutOfTimeError, or a CodemodeError. No tool is called."""
        worker = self.worker
        while worker.length < self.turn.line.head.settled:
            batch: dict[int, Step] = yield off_loop(self._read, worker.length + 1, self.turn.line.head.settled)
            for number, step in batch.items():
                counts = step.in_state and not self.turn.line.head.has_lost(number)
                if counts and not (yield from self._take_in(number, step)):
                    break
                worker.length = number
        worker.losses = len(self.turn.line.head.lost)

    def _read(self, first: int, last: int) -> dict[int, Step]:
        found = store_of(self.host).steps(self.turn.line, first, last, parts.Part)
        return {number: Step.of(its_parts) for number, its_parts in found.items()}

    def _take_in(self, number: int, step: Step) -> Steps[bool]:
        """False if the worker or the line has changed instead, so that the reading must begin again."""
        if step.outgrown:
            yield off_loop(self._lose, number, notes.OUTGROWN)
            return False
        expected = step.result(self.host.config)
        left = self._deadline - time.monotonic()
        # Stopping between two steps keeps the worker, so that the next try goes on from here.
        if left <= 0 or (self._has_advanced and _CPU_MARGIN * expected.usage.cpu_ms > 1000 * left):
            raise OutOfTimeError
        repeat = self._repeat(step, left, "at its first pace" if number in self._paced else "hurried")
        result = yield from repeat.execute()
        if not (difference := self._difference(step, expected, result, repeat.encoded_value)):
            self.worker.size += size_of(step.record) + step.record.journal_bytes + len(expected.stdout)
            self._has_advanced = True
            return True
        self.worker.close()
        if result.error and has_lost_its_worker(result):
            self._interruptions += 1
            if self._interruptions > self.host.config.retry_max_attempts:
                raise ExecutorConnectionError(f"{self.turn.key} couldn't catch up, as {result.error.message}")
        elif result.error and result.error.message.startswith(RAN_SHORT):  # That passes, and a lost step stays lost.
            raise ExecutorOverloadedError(f"{self.turn.key} couldn't catch up, as {result.error.message}")
        elif result.status is Status.TIMEOUT:
            raise OutOfTimeError
        elif not repeat.has_begun:
            raise CodemodeError(f"{self.turn.key} can't catch up: its step {number} was refused, as {result.error}")
        elif number in self._paced:
            yield off_loop(self._lose, number, f"no longer replays: {difference}")
        else:
            self._paced.add(number)
        return False

    def _repeat(self, step: Step, timeout: float, pace: Repeat) -> "RepeatedStep":
        paused = continuation.restored(step.record, self.host.config)
        request, journal = paused.request, paused.journal
        request.timeout, request.limits = timeout, _limits_for_replay(request.limits, self.host.options.limits)
        journal.shown, journal.elapsed = dict.fromkeys(journal.shown, 0), 0
        return RepeatedStep(self.host, request, journal, worker=self.worker, repeat=pace)

    def _difference(self, step: Step, first: ExecutionResult, now: ExecutionResult, value: bytes | None) -> str | None:
        assert step.ending
        if now.error and now.error.type == "ReplayDiverged":
            return "it makes other calls"
        if (now.status, now.error and now.error.type) != (first.status, first.error and first.error.type):
            return f"it now ends with {now.error}"[:500] if now.error else "it no longer fails as it did"
        if not self.worker.link:
            return "it ends its process"
        digest = hashlib.sha256(value).digest() if now.has_value and value is not None else b""
        if digest != step.ending.value_digest and not _differ_incidentally(step.ending.value, value):
            return "its value differs"
        if now.stdout != first.stdout and not (first.truncated or now.truncated):
            ours, theirs = _essence(now.stdout), _essence(first.stdout)
            if ours != theirs and not (self.worker.may_interleave and Counter(ours) == Counter(theirs)):
                return "its output differs"
        return None

    def _lose(self, first: int, why: str) -> None:
        """A step that has paused goes with those before it."""
        head, calls, number = self.turn.line.head, list[ToolCall](), first
        while number <= head.length:
            batch = self._read(number, head.length)
            calls += [call for its, step in batch.items() if not head.has_lost(its) for call in step.calls]
            number += len(batch)
        untold, lost = (*head.untold, notes.gone(first, head.length, why, calls)), (*head.lost, (first, head.length))
        self.turn.save(structs.replace(head, pause=b"", lost=lost, untold=untold))


class RepeatedStep(WorkerRun):
    """It is no run of the application's, so it has no span, no log line and no `on_run`."""

    def execute(self) -> Steps[ExecutionResult]:
        yield from self.tell_precheck()
        return (yield from self._drive((yield from self._plan())))


def size_of(given: Request | continuation.Record) -> int:
    """What a step's code, inputs and files count towards its session's `max_journal_bytes`."""
    return len(given.code) + len(given.inputs) + sum(map(len, given.files.values()))


def _limits_for_replay(recorded: Limits, present: Limits) -> Limits:
    if recorded is present is UNLIMITED:
        return UNLIMITED
    return replace(present, max_timeout=None, **{name: getattr(recorded, name) for name in _OWN_LIMITS})


def _differ_incidentally(first: bytes | None, now: bytes | None) -> bool:
    if first is None or now is None:
        return False
    try:
        ours, theirs = (repr(codec.decode(value)) for value in (first, now))
    except ValueError:  # An int may have more digits than repr allows.
        return False
    return ours != theirs and _essence(ours) == _essence(theirs)


def _essence(text: str) -> str:
    return _INCIDENTAL.sub("", _FOLDER_PREFIX.sub("", text) if "/codemode-" in text else text)
