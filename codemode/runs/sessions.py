"""Runs that take turns on one worker."""

import os
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from codemode._util import steps, threads
from codemode._util.steps import Steps
from codemode._util.waiting import Bell, Turns
from codemode.errors import CodemodeError, InputError, SessionClosedError
from codemode.precheck.check import Precheck
from codemode.record.journal import Journal
from codemode.result import ExecutionResult, RunEvent, ScriptError, Status
from codemode.runs.driver import Driver, OnOutput
from codemode.runs.host import Host
from codemode.runs.plan import End, Plan
from codemode.runs.reporting import reported
from codemode.runs.run import Run, requesting
from codemode.transport.link import Link

_enclosing_turns: ContextVar[tuple[Bell, ...]] = ContextVar("codemode.turns", default=())


@dataclass
class SessionState:
    """A session's worker, once it has one, and whose turn it is."""

    host: Host
    libraries: list[str]
    tenant: str | None = None  # That of its first step.
    link: Link | None = None
    lost: str | None = None
    closed: bool = False
    current: "Step | None" = None
    time_left: float = 0  # What the last step had to spare.
    turns: Turns = field(default_factory=Turns)
    precheck: Precheck = field(default_factory=Precheck)
    owner: int = field(default_factory=os.getpid)

    def step(
        self, code: str, context: Any = None, on_output: OnOutput | None = None, **options: Any
    ) -> Steps[ExecutionResult]:
        """Wait for a turn, and run a script. The options are those of `build_request`."""
        host = self.host if context is None else replace(self.host, context=context)
        return reported(host, RunEvent(code), self._step(host, code, on_output, options))

    def _step(
        self, host: Host, code: str, on_output: OnOutput | None, options: dict[str, Any]
    ) -> Steps[ExecutionResult]:
        if self.owner != os.getpid() and self.link:
            raise CodemodeError("this session belongs to the process that this one was forked from; start another")
        if any(turn in self.turns for turn in _enclosing_turns.get()):
            raise CodemodeError("a tool or a callback can't run a step of the session that is waiting for it")
        # The turn comes first, so that steps keep their order and only one of them gets the view's files.
        turn = yield from self.turns.take()
        enclosing = _enclosing_turns.set((*_enclosing_turns.get(), turn))
        try:
            request = yield from requesting(host, code, first=self.link is None, libraries=self.libraries, **options)
            self.tenant = self.tenant or request.tenant
            if request.tenant != self.tenant:
                raise InputError("this session belongs to another tenant than that of the step's context")
            step = self.current = Step(host, request, Journal(host.config.max_journal_bytes), on_output, session=self)
            if self.closed:
                raise SessionClosedError("the session is closed; start another with Codemode.session()")
            if host.shared.closed:
                raise CodemodeError("the client was closed")
            result = yield from step.execute()
            result.session_lost = self.lost is not None
            return result
        finally:
            _enclosing_turns.reset(enclosing)
            if self.current and self.current.is_unwinding:  # The caller's loop may be about to close.
                threads.spawn(lambda: self._end_turn(turn))
            else:
                self._end_turn(turn)

    def close(self) -> None:
        """End the worker, from any thread."""
        self.closed = True
        if self.owner == os.getpid():
            if self.link:
                self.link.close(SessionClosedError("the session was closed"))
            elif (step := self.current) and step.driver:
                step.driver.cancel()

    def _end_turn(self, turn: Bell) -> None:
        try:
            if self.current and self.current.is_unwinding:
                self.current.unwind()
        finally:
            self.current = None
            if self.closed:
                self.close()
            self.turns.end(turn)


@dataclass(kw_only=True)
class Step(Run):
    """One run in a session."""

    session: SessionState
    is_unwinding: bool = False  # Its caller was cancelled, and its script is being interrupted.

    def unwind(self) -> None:
        """Block until the interrupted script has ended."""
        assert self.driver
        steps.run(self._follow(self.driver))

    def _refusal(self) -> Steps[ExecutionResult | None]:
        if self.session.lost:
            return ExecutionResult(Status.CRASHED, exit_code=1, error=ScriptError("SessionLost", self.session.lost))
        return (yield from super()._refusal())

    def _precheck(self) -> Precheck:
        return self.session.precheck

    def _plan(self) -> Steps[Plan]:
        if self.session.link:  # The worker has the libraries already.
            self.request.libraries = []
        plan = yield from super()._plan()
        plan.in_session, plan.has_state = True, self.session.link is not None
        return plan

    def _connect(self) -> Link:
        return self.session.link or self.host.shared.connection.open(session=True)

    def _follow(self, driver: Driver) -> Steps[End]:
        session = self.session
        try:
            end = yield from driver.follow()
        except BaseException as error:
            self.is_unwinding = threads.is_cancellation(error) and driver.machine.has_worker
            if self.is_unwinding:
                driver.mute()
                driver.cancel()
            else:
                driver.abort()
                session.lost = "its step was cut off" if driver.machine.has_worker else None
            raise
        session.lost, session.time_left = end.session_lost, driver.machine.clock.left
        if end.link_is_sound:
            session.link = driver.link
        elif driver.link:
            driver.link.close()
        return end
