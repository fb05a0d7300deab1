"""A session with an id. Its state is its line in the store, so this object holds next to nothing."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import structs

from codemode._util.steps import Steps, off_loop
from codemode.errors import InputError, SessionClosedError
from codemode.record.store import history, parts
from codemode.record.store.lines import Key, raw
from codemode.result import ExecutionResult, RunEvent, SessionStep
from codemode.runs.driver import OnOutput
from codemode.runs.host import Host
from codemode.runs.reporting import reported
from codemode.runs.run import requesting
from codemode.runs.stored import notes
from codemode.runs.stored.keeping import read_step, storable
from codemode.runs.stored.stepping import Stepping, settle
from codemode.runs.stored.turns import check_id, in_turn, key_of, store_of
from codemode.runs.stored.workers import idle_workers

if TYPE_CHECKING:
    from codemode.record.store.turns import Turn

_T = TypeVar("_T")


class StoredSession:
    """Any number of these, in any processes, may have one id."""

    def __init__(self, host: Host, libraries: list[str], id: str) -> None:
        check_id(host, id)
        self.libraries = libraries
        self._host, self.id = host, id
        self._known_key: Key | None = None  # A step's context may be the first to tell the tenant.
        self._stepping: Stepping | None = None
        self._is_closed = False

    def step(
        self, code: str, context: Any = None, on_output: OnOutput | None = None, **options: Any
    ) -> Steps[ExecutionResult]:
        """Wait for the turn, and run a script. The options are those of `build_request`."""
        host = self._host if context is None else replace(self._host, context=context)

        def stepping() -> Steps[ExecutionResult]:
            self._check_open()
            key = key_of(host.tenant, "session", self.id)
            self._known_key = self._known_key or key
            if key != self._known_key:
                raise InputError("this session belongs to another tenant than that of the step's context")
            work = partial(self._step_in_turn, host, code, on_output, options)
            intent = storable(code, host.config) if isinstance(code, str) else None
            return (yield from in_turn(host, key, work, intent))

        return reported(host, RunEvent(code, session_id=self.id), stepping())

    def fork(self, id: str) -> Steps["StoredSession"]:
        """Begin another line with this one's steps."""
        fork = StoredSession(self._host, self.libraries, id)
        target = fork._known_key = self._key._replace(id=id)
        yield from in_turn(self._host, self._key, lambda turn: _blocking(self._fork, turn, target))
        return fork

    def history(self) -> Steps[list[SessionStep]]:
        """It doesn't wait for the turn."""
        return _blocking(lambda: history.steps_of(store_of(self._host), self._key))

    def paused(self) -> Steps[ExecutionResult | None]:
        """It doesn't wait for the turn."""
        return _blocking(self._read_pause)

    def delete(self) -> Steps[None]:
        """It waits for the step that is under way."""
        yield from in_turn(self._host, self._key, lambda turn: _blocking(turn.delete))
        self.close()

    def close(self) -> None:
        """End the worker, from any thread. A step that another object with this id has under way goes on."""
        self._is_closed = True
        if stepping := self._stepping:
            stepping.close()
        with suppress(InputError):  # No context has told its tenant, so it has run nothing.
            if worker := idle_workers(self._host).take(self._key):
                worker.close()

    @property
    def _key(self) -> Key:
        return self._known_key or key_of(self._host.tenant, "session", self.id)

    def _check_open(self) -> None:
        if self._is_closed:
            raise SessionClosedError("the session is closed; open it again with Codemode.session(id=...)")

    def _step_in_turn(
        self, host: Host, code: str, on_output: OnOutput | None, options: dict[str, Any], turn: "Turn"
    ) -> Steps[ExecutionResult]:
        # Reading the arguments may take a thread, so before the turn it would let a later step overtake this one.
        request = yield from requesting(host, code, first=False, **options)
        request.home = "session", raw(self.id)
        stepping = self._stepping = Stepping(host, turn, self.libraries)
        try:
            self._check_open()
            return (yield from stepping.step(request, on_output))
        finally:
            self._stepping = None

    def _fork(self, turn: "Turn", target: Key) -> None:
        if turn.unfinished_intent is not None and not turn.line.head.pause:
            settle(self._host, turn)
        head = turn.line.head
        if head.pause and (step := read_step(turn, head.length)):
            note = notes.cut_off(head.length, "was waiting for approval, and stayed behind in a fork", step.calls)
            head = structs.replace(head, length=head.settled, pause=b"", untold=(*head.untold, note))
        turn.fork(target, structs.replace(head, status="forked"))

    def _read_pause(self) -> ExecutionResult | None:
        store = store_of(self._host)
        if not ((line := store.line(self._key)) and line.head.pause):
            return None
        step = parts.Step.of(store.steps(line, line.head.length, line.head.length, parts.Part)[line.head.length])
        return step.result(self._host.config) if step.ending and step.ending.continuation else None


def _blocking(work: Callable[..., _T], *arguments: Any) -> Steps[_T]:
    outcome: _T = yield off_loop(work, *arguments)
    return outcome
