"""The tool calls of one attempt at a run: replayed, queued, approved, run and journaled.

Every call is untrusted, and the limits here hold whatever the worker does.
"""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from codemode._util import threads
from codemode.calls.approval import Approvals, DeniedError
from codemode.calls.invocation import CallError, nesting_depth
from codemode.context import active_call, run_context
from codemode.record import journal as journals
from codemode.record.journal import Entry, Journal
from codemode.result import CallStatus, ToolCall
from codemode.runs import telemetry
from codemode.runs.replay import Replay
from codemode.transport.stream import Stream
from executor_sidecar.wire import codec
from executor_sidecar.wire import executor_pb2 as pb

if TYPE_CHECKING:
    from codemode.runs.run import Run

_MAX_WAITING_BYTES = 256 << 20
_FOLLOW_UP = 0.05
_BATCHING = 2.0
_QUICK_SECONDS = 0.0001  # A call that takes longer is presumed to wait for something.
_STREAK = 8
_STANDBY_SECONDS = 0.002


class ProtocolError(Exception):
    """The other side sent what no honest worker would."""


@dataclass(slots=True)
class _Task:
    entry: Entry
    wire_id: int
    args: list[Any]
    kwargs: dict[str, Any]
    size: int
    asked: float
    may_run: bool = True
    duration: float = 0


class Dispatcher:
    def __init__(self, run: Run, stream: Stream) -> None:
        self._run = run
        self._journal = run.journal
        self._stream = stream
        self.replay = Replay(run.journal, stream.reply)
        self._replayed = set(run.journal.answered)
        self.max_value_bytes = run.config.max_value_bytes
        self._occurrences: dict[bytes, int] = {}
        self._calls_left = run.config.max_tool_calls
        self._by_wire_id: dict[int, Entry] = {}
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._approvals = Approvals(run, self._hold_clock)
        self._queue: deque[_Task] = deque()
        self._waiting_bytes = 0
        self._runners = 0
        self._runner_starting = False
        self._streak_thread, self._streak_seen = 0, 0.0
        self._closed = False
        self._logs_calls = run.config.log_level == "DEBUG"
        self._context = copy_context()
        self._context.run(run_context.set, run.invoker.context)
        self._context.run(nesting_depth.set, run.invoker.depth + 1)
        self.held: list[_Task] = []  # New calls, while journaled ones are still to be asked for.
        self.pending_since = 0.0  # When a call first came to wait for approval.
        self.pausing = False
        self.last_activity = self._last_reply = time.monotonic()
        self.on_idle: Callable[[], object] = bool

    @property
    def busy(self) -> bool:
        return self._runners > 0

    def submit(self, calls: list[tuple[int, bytes]]) -> None:
        """Take calls that arrived together, each with its id on the wire."""
        self._calls_left -= len(calls)
        if self._calls_left < 0:
            raise ProtocolError("more tool calls than max_tool_calls")
        if self._run.time_left() < 0:  # The script is over, and this is its backlog.
            return
        now = self.last_activity = time.monotonic()
        self._journal.elapsed = max(self._journal.elapsed, self._run.time_used())
        may_run = not self.pending_since or self._follows_a_reply(now)
        seed, size = self._run.request.seed, 0
        for wire_id, payload in calls:
            name, args, kwargs = _decode_call(payload)
            digest = journals.digest(payload)
            occurrence = self._occurrences[digest] = self._occurrences.get(digest, 0) + 1
            journaled = self._journal.entries.get(key := (digest, occurrence))
            entry = self._by_wire_id[wire_id] = journaled or Entry(
                key, ToolCall(journals.call_id(seed, key), name, kwargs)
            )
            if journaled:
                self.replay.ask(entry, wire_id)
                if entry.call.status != "pending":
                    continue
                if entry.call.id not in self._run.decisions:
                    self.pending_since = self.pending_since or now
                    continue
            self.held.append(_Task(entry, wire_id, args, kwargs, len(payload), now, may_run))
            size += len(payload)
        self._make_room(size)

    def dispatch(self) -> None:
        """Start the calls submitted so far, unless the replay hasn't yet caught up with the journal."""
        if not self.held or not self.replay.caught_up or self.pausing:
            return
        with self._lock:
            if self._closed:
                return
            self._journal.entries.update((task.entry.key, task.entry) for task in self.held)
            self._queue += self.held
            self.held = []
            self._add_runner()

    def abandon(self, wire_id: int) -> None:
        with self._lock:
            if entry := self._by_wire_id.pop(wire_id, None):
                if entry.call.status == "pending" and entry.call.id not in self._run.decisions:
                    self.pausing = True  # Giving up on the call mustn't get the script past the pause.
                elif entry in self._replayed:
                    self.replay.abandon(entry)
                elif entry.call.status != "pending":
                    entry.abandoned = True

    def record_clock(self, readings: bytes) -> None:
        with self._lock:
            self._journal.record_clock(readings)

    def close(self, last_word: pb.HostEvent | None = None) -> None:
        """From here on, no call begins and nothing is sent: the stream may go on to carry another run."""
        with self._lock:
            if last_word and not self._closed:
                self._stream.send([last_word])
            self._closed = True
            self._queue.clear()
            self._changed.notify_all()

    def snapshot(self) -> Journal:
        """The journal as it stands. A call that finishes later no longer changes it."""
        with self._lock:
            return self._journal.snapshot()

    def wait_until_idle(self, seconds: float) -> bool:
        with self._lock:
            return self._changed.wait_for(lambda: not self._runners, seconds)

    def _make_room(self, size: int) -> None:
        with self._lock:
            self._waiting_bytes += size
        if self._waiting_bytes > _MAX_WAITING_BYTES:  # Read no more until the tools catch up.
            self.dispatch()
            with self._lock:
                if not self._changed.wait_for(
                    lambda: self._closed or self._waiting_bytes <= _MAX_WAITING_BYTES, self._run.time_left()
                ):
                    raise ProtocolError(f"more than {_MAX_WAITING_BYTES:,} bytes of arguments wait at once")

    def _add_runner(self) -> None:
        """One at a time: quick tools are done before a second thread gets going, and slow ones fan out."""
        if self._queue and not self._runner_starting and self._runners < self._run.config.max_concurrent_calls:
            self._runner_starting = True
            self._runners += 1
            threads.spawn(self._work)

    def _work(self) -> None:
        task, streak = None, 0
        serve = self._serve_traced if telemetry.in_use() else self._serve
        # Tools that don't wait gain nothing from another thread.
        while self._runners > 1 and self._queue and time.monotonic() - self._streak_seen < _STANDBY_SECONDS:
            time.sleep(_STANDBY_SECONDS)
        while True:
            self._stream.wait_for_room()
            with self._lock:
                if task is None:
                    self._runner_starting = False
                if not self._queue or self._run.time_left() < 0 or (streak > _STREAK and self._yields_to_another()):
                    self._runners -= 1
                    if self._run.time_left() >= 0:
                        self._add_runner()
                    idle = not self._runners
                    self._changed.notify_all()
                    break
                task = self._queue.popleft()
                if self._waiting_bytes > _MAX_WAITING_BYTES:
                    self._changed.notify_all()
                self._waiting_bytes -= task.size
                if task.entry.abandoned:
                    continue
                task.entry.began = True
                task.entry.call.status = "unknown"
                self._run.dispatched = True
                self._add_runner()
            self._context.copy().run(serve, task)
            streak = streak + 1 if task.duration < _QUICK_SECONDS else 0
        if idle and self.pending_since and not self._closed:
            self.on_idle()

    def _yields_to_another(self) -> bool:
        """For a thread on a streak of quick calls. Two of those would only fight over the interpreter."""
        now = time.monotonic()
        if self._streak_thread != threading.get_ident() and now - self._streak_seen < _STANDBY_SECONDS:
            return True
        self._streak_thread, self._streak_seen = threading.get_ident(), now
        return False

    def _serve_traced(self, task: _Task) -> None:
        with telemetry.traced_call(task.entry.call, self._run.invoker.view):
            self._serve(task)

    def _serve(self, task: _Task) -> None:
        entry, call = task.entry, task.entry.call
        active_call.set(call)
        status: CallStatus = "ok"
        began = time.monotonic()
        try:
            reply = self._outcome(task)
        except CallError as error:
            status, reply, call.error = "denied" if type(error) is DeniedError else "error", error.reply, str(error)
        task.duration = time.monotonic() - began
        if reply is None:
            return
        with self._lock:
            now = self.last_activity = time.monotonic()
            call.status, entry.began = status, True
            entry.latency, entry.gap, self._last_reply = now - task.asked, now - self._last_reply, now
            self._journal.record(entry, task.size, reply)
            if not self._closed:
                self._stream.reply(task.wire_id, reply)
        if self._logs_calls:
            self._run.log("tool_called", logging.DEBUG, tool=call.name[:200], call_id=call.id, status=status)

    def _outcome(self, task: _Task) -> bytes | None:
        """The reply; None if the call is to wait until the run is resumed."""
        entry, call, invoker = task.entry, task.entry.call, self._run.invoker
        shown_before = call.arguments
        spec, validated = invoker.prepare(call, task.args, task.kwargs)
        if call.id in self._run.decisions or invoker.needs_approval(spec, validated):
            entry.began = call.id in self._run.decisions  # While an approver is asked, nothing has happened yet.
            approved = self._approvals.decide(entry, spec, validated, shown_before)
            with self._lock:
                if approved is None:
                    self._leave_pending(task)
                if approved is None or (self._closed and not entry.began):
                    return None
                entry.began, validated = True, approved
        elif not task.may_run:
            entry.began = False
            return None
        began = time.perf_counter()
        try:
            return self._encode_result(call, invoker.run(spec, call, validated))
        finally:
            call.duration_ms = 1000 * (time.perf_counter() - began)

    def _leave_pending(self, task: _Task) -> None:
        entry = task.entry
        self.pending_since = self.pending_since or time.monotonic()
        self.pausing = self.pausing or entry.abandoned
        self._waiting_bytes += task.size  # Its arguments stay in memory.
        entry.call.status, entry.began, entry.abandoned = "pending", True, False

    def _follows_a_reply(self, now: float) -> bool:
        """While a call is pending, others finish their chains of calls, so that approvals come in one batch.

        A call that a timer has set off may be the script's plan B for the pending one, and must wait.
        """
        return now - max(self._last_reply, self.pending_since) < _FOLLOW_UP and now - self.pending_since < _BATCHING

    def _encode_result(self, call: ToolCall, value: Any) -> bytes:
        try:
            return codec.encode([True, value], self.max_value_bytes, place="its result", envelope=1)
        except codec.CodecError as error:
            raise CallError(f"{call.name} ran, but {error}", error) from None
        except Exception as error:  # A generator runs only now.
            raise CallError(f"{call.name} raised {type(error).__name__}: {error}", error) from None

    def _hold_clock(self, held: bool) -> None:
        with self._lock:
            self._run.hold_clock(held)
            if not self._closed:
                self._stream.send([pb.HostEvent(hold=held)])


def _decode_call(payload: bytes) -> tuple[str, list[Any], dict[str, Any]]:
    call = codec.decode(payload, envelope=2)
    if type(call) is list and [*map(type, call)] == [str, list, dict] and {*map(type, call[2])} <= {str}:
        return call[0], call[1], call[2]
    raise ProtocolError("a malformed tool call")
