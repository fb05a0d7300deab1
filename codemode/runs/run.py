"""A run from start to result. Sync and async, one-shot, resumed and in a session, all come through here."""

from __future__ import annotations

import logging
import os
import threading
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from codemode._util import threads
from codemode._util.logs import Log
from codemode.calls.invocation import Invoker
from codemode.config import ClientConfig
from codemode.errors import CodemodeError, ExecutorConnectionError, ExecutorOverloadedError, InputError
from codemode.precheck.check import Precheck
from codemode.record import continuation
from codemode.record.journal import Journal
from codemode.record.request import Request, is_unicode
from codemode.result import ExecutionResult, ScriptError, Status
from codemode.runs import telemetry
from codemode.runs.retry import Backoff, retrying
from codemode.transport.connection import Connection
from executor_sidecar.wire.codec import CodecError

if TYPE_CHECKING:
    from codemode.libraries.resolving import Wheel
    from codemode.runs.attempt import Attempt
    from codemode.transport.stream import Stream, StreamLostError
    from executor_sidecar.wire import executor_pb2 as pb
    from executor_sidecar.wire.messages import Description

OnOutput = Callable[[str, str], Any]

_STEP_REFUSALS = {"INVALID_ARGUMENT": InputError, "RESOURCE_EXHAUSTED": ExecutorOverloadedError}


class _StepRefusedError(Exception):
    """Carries the error for a step that didn't run, in a session that lives on."""


@dataclass
class SessionState:
    """The stream that a session's worker lives on, once it has one."""

    stream: Stream | None = None
    lost: str | None = None
    precheck: Precheck = field(default_factory=Precheck)
    owner: int = field(default_factory=os.getpid)


@dataclass
class Run:
    config: ClientConfig
    connection: Connection
    request: Request
    invoker: Invoker
    journal: Journal
    on_output: OnOutput | None = None
    session: SessionState | None = None
    decisions: Mapping[str, bool] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.began = time.monotonic()  # Moved forward by the time that isn't charged to the run.
        self.returned_output = dict(self.journal.shown)
        self.wheels: list[Wheel] = []
        self.dispatched = False
        self.ended = False
        self._log = Log(self.config.log_level)
        self._timeout: float | None = None  # As the executor granted it.
        self._stopped_at: float | None = None
        self._cancelled = threading.Event()
        self._attempt: Attempt | None = None
        self._stream: Stream | None = None

    @property
    def in_session(self) -> bool:
        return self.session is not None

    def execute(self) -> ExecutionResult:
        """Raises only if no tool has been called."""
        return telemetry.traced_run(self.connection, self.request.correlation_id, self._execute)

    def cancel(self) -> None:
        """End the script, from any thread. A session keeps its state where it can."""
        self.ended = True
        self._cancelled.set()
        if self.session and self._attempt:
            self._attempt.stop()
        elif stream := self._stream:
            stream.close(CodemodeError("the run was cancelled"))

    # For the attempt.

    def note_start(self, timeout: float) -> None:
        self._timeout, self.began = timeout, time.monotonic()

    def time_used(self) -> float:
        """By this attempt."""
        return (self._stopped_at or time.monotonic()) - self.began

    def time_left(self) -> float:
        return (self._timeout or self.request.timeout or self.config.executor_timeout) - self.time_used()

    def hold_clock(self, held: bool) -> None:
        if self._stopped_at:
            self.began += time.monotonic() - self._stopped_at
        self._stopped_at = time.monotonic() if held else None

    def timeout_for_attempt(self) -> float:
        return max(self.time_left(), 0.001) if self._timeout else self.request.timeout or 0

    def log(self, event: str, level: int = logging.INFO, **fields: object) -> None:
        self._log(event, level, correlation_id=self.request.correlation_id, **fields)

    def show(self, stream: str, text: str) -> None:
        try:
            if self.on_output:
                self.invoker.notify(self.on_output, stream, text)
        except Exception as error:  # The run has effects, so its result matters more than its echo.
            self.on_output = None
            warnings.warn(f"on_output raised {error!r} and is not called again in this run", stacklevel=1)

    def _execute(self) -> ExecutionResult:
        began = time.perf_counter()
        try:
            result = self._refusal() or self._attempt_until_done()
        finally:
            self.ended = True
            self._attempt = None
        result.tool_calls = [entry.call for entry in self.journal.entries.values()]
        result.resumable = self.journal.resumable
        result.session_lost = bool(self.session and self.session.lost)
        result.correlation_id = self.request.correlation_id
        result.max_text_length = self.config.max_text_length
        result.duration_ms = 1000 * (time.perf_counter() - began)
        self.log("run_finished", status=result.status, ms=round(result.duration_ms, 1), calls=len(result.tool_calls))
        return result

    def _refusal(self) -> ExecutionResult | None:
        code, limit = self.request.code, self.config.max_code_length
        if self.session and self.session.lost:
            return ExecutionResult(Status.CRASHED, exit_code=1, error=ScriptError("SessionLost", self.session.lost))
        problem = None
        if len(code) > limit:
            too_long = f"the code is {len(code):,} characters; the limit is {limit:,} (max_code_length)"
            problem = ScriptError("ValidationError", too_long)
        elif not is_unicode(code):
            problem = ScriptError("ValidationError", "the code holds a lone surrogate, which isn't valid Unicode")
        elif self.request.language == "PYTHON" and not self.journal.entries:
            problem = (self.session.precheck if self.session else Precheck()).find_problem(code, self.invoker.view)
        return ExecutionResult(Status.REJECTED, exit_code=1, error=problem) if problem else None

    def _attempt_until_done(self) -> ExecutionResult:
        self.connection.start()
        from codemode.transport.stream import StreamLostError

        if self.request.libraries and not (self.session and self.session.stream):
            from codemode.libraries.resolving import wheels_for

            self.wheels = wheels_for(self.request.libraries, self.config, self._describe_executor)
            self.began = time.monotonic()
        backoff = Backoff(self.config, self._cancelled)
        furthest: Attempt | None = None  # The last attempt that got as far as running.
        fresh = False
        while True:
            self._attempt = self._stream = None
            try:
                return self._try(fresh)
            except StreamLostError as lost:
                loss: StreamLostError | None = lost
                error = self.connection.failed(lost)
            except _StepRefusedError as refused:
                raise refused.args[0] from None
            except CodemodeError as failure:
                loss, error = None, failure
            attempt, stream = self._attempt, self._stream
            started = bool(attempt and attempt.started)
            furthest = attempt if started else furthest
            if self.session and self.session.stream and attempt:
                return self._crash(attempt, "SessionLost", f"the session has ended: {loss or error}")
            if stream and stream.runs and not started and not fresh and type(error) is ExecutorConnectionError:
                fresh = True  # A stream kept open had gone stale, which is no failure of the executor's.
                continue
            fresh = True
            if not (isinstance(error, ExecutorConnectionError) and self._may_try_again(attempt, backoff, furthest)):
                if furthest is None or not self.dispatched:
                    raise error
                return self._crash(furthest, "ExecutorLost", f"the run was cut off and can't be continued: {error}")
            self.log("run_retried", logging.WARNING, reason=str(error), replayed_calls=len(self.journal.entries))

    def _describe_executor(self) -> Description:
        return retrying(self.config, self.connection.describe)

    def _try(self, fresh: bool) -> ExecutionResult:
        from codemode.runs.attempt import Attempt
        from codemode.runs.dispatch import ProtocolError

        session = self.session
        if self._cancelled.is_set():
            raise CodemodeError("the run was cancelled")
        stream = self._stream = (session and session.stream) or self.connection.stream(fresh=fresh or bool(session))
        attempt = self._attempt = Attempt(self, stream)
        try:
            if self._cancelled.is_set():  # Just now, before there was anything to cancel.
                self.cancel()
            finished = attempt.follow()
        except (ProtocolError, CodecError) as error:
            stream.close()
            return self._crash(attempt, "Crash", f"the script broke the rules of the bridge: {error}")
        except BaseException:
            stream.close()
            if session and (attempt.started or session.stream):
                session.stream, session.lost = stream, "its step was cut off"
            raise
        self._stream = None
        if not attempt.started and (refusal := _STEP_REFUSALS.get(finished.error.type)):
            raise _StepRefusedError(refusal(finished.error.message))
        self.journal = attempt.dispatcher.snapshot()
        result = self._conclude(attempt, finished)
        if session is None or (not attempt.started and not session.stream):
            self.connection.put_back(stream)
        elif finished.session_alive:
            session.stream = stream
        else:
            session.lost = f"an earlier step ended its process ({result.error or 'it exited'})"
            stream.close()
        return result

    def _may_try_again(self, attempt: Attempt | None, backoff: Backoff, furthest: Attempt | None) -> bool:
        """A call that is still under way has no outcome to replay, and must never be made twice."""
        if attempt:
            while self.config.retry_enabled and not attempt.dispatcher.wait_until_idle(0.05):
                if self.time_left() <= 0 or self._cancelled.is_set():
                    break
            busy = attempt.dispatcher.busy
            self.journal = attempt.dispatcher.snapshot()
            if busy or not self.journal.resumable:
                return False
        # Once the script has begun, waiting for the executor to come back is bounded by time alone.
        return backoff.wait(self.time_left(), counts=furthest in (None, attempt))

    def _conclude(self, attempt: Attempt, finished: pb.Finished) -> ExecutionResult:
        from executor_sidecar.wire import executor_pb2 as pb

        known = finished.status in pb.Status.values()
        status = Status[pb.Status.Name(finished.status)] if known else Status.CRASHED
        failure = finished.error
        error = ScriptError(failure.type, failure.message, failure.line or None, failure.traceback)
        replay = attempt.dispatcher.replay
        unasked = replay.unasked
        concluded = attempt.verdict or attempt.dispatcher.held or status in (Status.OK, Status.ERROR)
        if replay.diverged_at or (unasked and concluded):
            return attempt.result(Status.ERROR, 1, _divergence(attempt, self.journal))
        if not any(entry.call.status == "pending" for entry in self.journal.entries.values()):
            return attempt.result(status, finished.exit_code, None if status is Status.OK else error)
        if unasked:
            return attempt.result(status, finished.exit_code, error)
        return self._pause(attempt)

    def _pause(self, attempt: Attempt) -> ExecutionResult:
        """However the script ended, a call that waits for approval makes it a pause."""
        if not self.journal.resumable:
            problem = "a call needs approval, but the run is past max_journal_bytes and can't be resumed"
            return attempt.result(Status.ERROR, 1, ScriptError("NotResumable", problem))
        result = attempt.result(Status.AWAITING_APPROVAL, 0, None)
        result.value, result.has_value = None, False
        result.continuation = continuation.seal(self.request, self.invoker.view, self.journal, self.config)
        return result

    def _crash(self, attempt: Attempt, kind: str, message: str) -> ExecutionResult:
        self.journal = attempt.dispatcher.snapshot()
        if self.session:
            self.session.lost = message
        return attempt.result(Status.CRASHED, 1, ScriptError(kind, message))


async def run_off_loop(
    prepare: Callable[[], Run], execute: Callable[[Run], ExecutionResult] = Run.execute
) -> ExecutionResult:
    """Do a run on a thread, with its async tools on the caller's loop. Cancelling this ends the script."""
    import asyncio

    loop = asyncio.get_running_loop()
    cancelled = threading.Event()
    runs: list[Run] = []

    def work() -> ExecutionResult:
        runs.append(run := prepare())
        run.invoker.loop = loop
        if cancelled.is_set():
            run.cancel()
        return execute(run)

    def cancel() -> None:
        cancelled.set()
        for run in runs:
            run.cancel()

    return await threads.in_thread(work, cancel)


def _divergence(attempt: Attempt, journal: Journal) -> ScriptError:
    dispatcher = attempt.dispatcher
    if abandoned := dispatcher.replay.diverged_at:
        how = f"gave up on its call to {abandoned.call.name!r}, which had been answered"
    else:
        unasked = {entry.key for entry in dispatcher.replay.unasked}
        missed = next(entry.call.name for key, entry in journal.entries.items() if key in unasked)
        other = dispatcher.held[-1].entry.call.name if dispatcher.held else None
        instead = " with the same arguments" if other == missed else f"; it called {other!r}" if other else ""
        how = f"didn't repeat its call to {missed!r}{instead}"
    return ScriptError("ReplayDiverged", f"the replay diverged: run again, the script {how}, and was stopped")
