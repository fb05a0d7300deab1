"""A run from request to result: what comes before the run machine starts, and after it ends."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from codemode._util import steps, threads
from codemode._util.logs import Log
from codemode._util.steps import Steps, off_loop
from codemode._util.text import is_unicode
from codemode.calls import overdue
from codemode.calls.call import Job, Report, Stage
from codemode.calls.pipeline import Keeper, Pipeline
from codemode.context import run_context
from codemode.errors import CodemodeError
from codemode.precheck.check import Precheck
from codemode.record import continuation
from codemode.record.journal import Entry, Journal
from codemode.record.request import Request, build_request
from codemode.result import ExecutionResult, ScriptError, Status
from codemode.runs import aftermath, looking_ahead, telemetry
from codemode.runs.chain import Chain
from codemode.runs.dialects import note_frame_parameters
from codemode.runs.driver import Driver, OnOutput
from codemode.runs.host import Host
from codemode.runs.machine import Machine
from codemode.runs.options import bounds
from codemode.runs.plan import End, Plan, Retrying, Settled
from codemode.runs.retry import retrying
from codemode.transport.link import Link
from executor_sidecar.wire.messages import Wheel

_SHORT_CODE = 4000  # An event loop may parse this much itself.


def requesting(host: Host, code: str, *, first: bool = True, **options: Any) -> Steps[Request]:
    """Check a caller's arguments, which are those of `build_request`. A worker's `first` run gets the view's files."""
    tenant = host.tenant
    if first and host.options.files:
        options["files"] = host.options.with_files(options.get("files"))
    build = partial(build_request, host.config, code, **options)
    light = isinstance(code, str) and len(code) < _SHORT_CODE and not (options.get("inputs") or options.get("files"))
    request: Request = build() if light else (yield off_loop(build))
    request.tenant, request.limits = tenant, host.options.limits
    yield from note_frame_parameters(request, host.view)
    return request


def run_once(host: Host, code: str, on_output: OnOutput | None = None, **options: Any) -> Steps[ExecutionResult]:
    """Run a script in a new worker."""
    request = yield from requesting(host, code, **options)
    return (yield from Run(host, request, Journal(host.config.max_journal_bytes), on_output).execute())


@dataclass
class Run:
    """A one-shot run, new or resumed. A step of a session is a subclass."""

    host: Host
    request: Request
    journal: Journal
    on_output: OnOutput | None = None
    decisions: Mapping[str, bool] = field(default_factory=dict)
    keeper: Keeper | None = None
    driver: Driver | None = None

    @property
    def acted(self) -> bool:
        """Whether a call has begun or been answered, other than from the record."""
        return bool(self.driver and self.driver.machine.acted)

    def execute(self) -> Steps[ExecutionResult]:
        """Raises a CodemodeError only if no tool has been called."""
        began = time.perf_counter()
        with telemetry.traced_run(self.host.shared.connection, self.request) as finished:
            result = (yield from self._refusal()) or (yield from self._drive((yield from self._plan())))
            result.tool_calls = [entry.call for entry in self.journal.entries.values()]
            result.resumable = self.journal.resumable
            result.correlation_id = self.request.correlation_id
            result.max_text_length = self.host.config.max_text_length
            if result.status is Status.AWAITING_APPROVAL:
                seal = off_loop(continuation.seal, self.request, self.host.view, self.journal, self.host.config)
                result.continuation = yield seal
            elif self.journal.entries and not result.success:
                result.result_shapes = yield off_loop(aftermath.shapes, self.host, self.journal)
            result.duration_ms = 1000 * (time.perf_counter() - began)
            finished(result)
        self._log("run_finished", status=result.status, ms=round(result.duration_ms, 1), calls=len(result.tool_calls))
        return result

    def _refusal(self) -> Steps[ExecutionResult | None]:
        code, limit = self.request.code, self.host.config.max_code_length
        problem = None
        if len(code) > limit:
            too_long = f"the code is {len(code):,} characters; the limit is {limit:,} (max_code_length)"
            problem = ScriptError("ValidationError", too_long)
        elif not is_unicode(code):
            problem = ScriptError("ValidationError", "the code holds a lone surrogate, which isn't valid Unicode")
        elif self.request.language == "PYTHON" and not self.journal.entries:
            check = partial(self._precheck().find_problem, code, self.host.view)
            problem = check() if len(code) < _SHORT_CODE else (yield off_loop(check))
        return ExecutionResult(Status.REJECTED, exit_code=1, error=problem) if problem else None

    def _precheck(self) -> Precheck:
        return Precheck()

    def _plan(self) -> Steps[Plan]:
        host, config = self.host, self.host.config
        return Plan(
            config,
            self.request,
            host.view,
            bounds(config, self.request.limits),
            wheels=(yield off_loop(self._wheels)) if self.request.libraries else [],
            depth=threads.nesting_depth.get(),
            decisions=self.decisions,
            has_approver=host.approver is not None,
            shows_output=self.on_output is not None,
        )

    def _wheels(self) -> list[Wheel]:
        from codemode.libraries.resolving import wheels_for

        config = self.host.config
        describe = partial(retrying, config, self.host.shared.connection.describe)
        return [Wheel(str(wheel.path), wheel.sha256) for wheel in wheels_for(self.request.libraries, config, describe)]

    def _drive(self, plan: Plan) -> Steps[ExecutionResult]:
        host, home = self.host, threads.Home((yield steps.CALLERS_LOOP))
        machine = Machine(plan, self.journal, time.monotonic())
        pipeline = Pipeline(host.config, host.view, host.middleware, host.approver, self.keeper, self.request.tenant)
        chain = Chain(host, self.request, self.journal)
        pipeline.recall = None if plan.in_session else chain.take

        def do(job: Job) -> Steps[Report]:
            pipeline.max_value_bytes, pipeline.dialect = machine.max_value_bytes, plan.request.dialect
            if job.stage is Stage.RUNNING and telemetry.in_use():
                return telemetry.traced_call(job.call.entry.call, host.view, pipeline.tenant, pipeline.do(job))
            return pipeline.do(job)

        driver = self.driver = Driver(
            machine,
            home,
            connect=self._connect,
            do=do,
            needs_thread=pipeline.needs_thread,
            note=self._note,
            on_output=self.on_output,
        )
        driver.context.run(run_context.set, host.context)
        driver.context.run(threads.nesting_depth.set, plan.depth + 1)
        host.shared.homes[home] = None
        try:
            if self.journal.earlier:
                yield off_loop(chain.rejoin)
            end = yield from self._follow(driver)
        except GeneratorExit:  # The caller's task was destroyed with its loop, so nothing can be awaited.
            raise
        except BaseException:
            yield steps.shielded(self._leave(chain, machine, failed=False))
            raise
        finally:
            overdue.adopt(pipeline.tenant, pipeline.under_way)
        # A call that a finished script didn't wait for may still use the rest of the run's time.
        home.cancel(after=machine.clock.left if end.link_is_sound else 0)
        if isinstance(end.outcome, CodemodeError):
            yield from self._leave(chain, machine, failed=False)
            raise end.outcome
        result = end.outcome
        paused = result.status is Status.AWAITING_APPROVAL
        result.continue_token = yield from self._leave(chain, machine, failed=not (result.success or paused))
        if paused and host.config.max_look_ahead and not plan.repeat:
            upcoming = yield from self._upcoming(plan)
            self.journal.upcoming = {entry.key: entry for entry in upcoming}
            result.upcoming = [entry.call for entry in upcoming]
        return result

    def _upcoming(self, plan: Plan) -> Steps[list[Entry]]:
        return looking_ahead.upcoming(self.host, plan, self.journal, self.host.config.max_look_ahead)

    def _leave(self, chain: Chain, machine: Machine, *, failed: bool) -> Steps[str | None]:
        if machine.plan.in_session or not (
            chain.was_asked or machine.calls.matcher or (failed and self.journal.entries)
        ):
            return None
        token: str | None = yield off_loop(chain.leave, failed=failed)
        return token

    def _connect(self) -> Link:
        return self.host.shared.connection.open(session=False)

    def _follow(self, driver: Driver) -> Steps[End]:
        try:
            end = yield from driver.follow()
        except BaseException:
            driver.abort()
            raise
        if driver.link and end.link_is_sound:
            self.host.shared.connection.put_back(driver.link)
        elif driver.link:
            driver.link.close()
        return end

    def _note(self, news: Retrying | Settled) -> None:
        if isinstance(news, Retrying):
            self._log("run_retried", logging.WARNING, reason=str(news.error), replayed_calls=len(self.journal.entries))
            return
        call = news.call.entry.call
        if not news.invoked and telemetry.in_use() and self.driver:
            self.driver.context.copy().run(telemetry.note_call, call, self.host.view, self.request.tenant)
        if self.host.config.log_level == "DEBUG" and call.status != "pending":
            self._log("tool_called", logging.DEBUG, tool=call.name[:200], call_id=call.id, status=call.status)

    def _log(self, event: str, level: int = logging.INFO, **fields: object) -> None:
        if self.request.tenant:
            fields["tenant"] = self.request.tenant
        Log(self.host.config.log_level)(event, level, correlation_id=self.request.correlation_id, **fields)
