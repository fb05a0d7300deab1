"""A live worker that keeps variables, imports and files between runs."""

import os
import threading
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from codemode._util.files import FileContent
from codemode._util.names import listed
from codemode.calls.invocation import Invoker
from codemode.context import current_call
from codemode.errors import CodemodeError, SessionClosedError
from codemode.record.request import build_request
from codemode.result import ExecutionResult
from codemode.runs.run import OnOutput, Run, SessionState, run_off_loop
from codemode.transport.connection import refuse_after_fork

if TYPE_CHECKING:
    from codemode.client import Codemode


class Session:
    """Made by `Codemode.session`. Its worker starts with the first run, and its runs take turns."""

    def __init__(self, client: "Codemode", invoker: Invoker, libraries: Iterable[str] | None) -> None:
        self._client = client
        self._invoker = invoker
        self._libraries = listed(libraries or (), "libraries")
        self._state = SessionState()
        self._turn = threading.Lock()
        self._current: Run | None = None
        self._end = weakref.finalize(self, _end, self._state)

    @property
    def lost(self) -> bool:
        """Whether the worker is known to be gone. Every further run then fails, and says so."""
        return self._state.lost is not None

    def run(
        self,
        code: str,
        *,
        timeout: float | None = None,
        inputs: Mapping[str, Any] | None = None,
        context: Any = None,
        files: Mapping[str, FileContent] | None = None,
        env: Mapping[str, str] | None = None,
        correlation_id: str | None = None,
        on_output: OnOutput | None = None,
    ) -> ExecutionResult:
        """Run one step. The arguments are those of `Codemode.run`; `context` replaces the session's for it."""
        options = {"timeout": timeout, "inputs": inputs, "files": files, "env": env, "correlation_id": correlation_id}
        return self._take_turn(self._prepare(code, context, on_output, options))

    async def run_async(
        self,
        code: str,
        *,
        timeout: float | None = None,
        inputs: Mapping[str, Any] | None = None,
        context: Any = None,
        files: Mapping[str, FileContent] | None = None,
        env: Mapping[str, str] | None = None,
        correlation_id: str | None = None,
        on_output: OnOutput | None = None,
    ) -> ExecutionResult:
        """`run`, without blocking the loop. Cancelling it interrupts the step, as a timeout does."""
        options = {"timeout": timeout, "inputs": inputs, "files": files, "env": env, "correlation_id": correlation_id}
        return await run_off_loop(lambda: self._prepare(code, context, on_output, options), self._take_turn)

    def close(self) -> None:
        """End the worker and delete its files."""
        self._end()
        if run := self._current:
            run.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def _prepare(self, code: str, context: Any, on_output: OnOutput | None, options: dict[str, Any]) -> Run:
        refuse_after_fork()
        request = build_request(self._client.config, code, libraries=self._libraries, **options)
        invoker = replace(self._invoker, context=self._invoker.context if context is None else context)
        call, waiting = current_call(), self._current
        if call and waiting and any(entry.call is call for entry in list(waiting.journal.entries.values())):
            raise CodemodeError("a tool can't run a step of the session that is waiting for it")
        return self._client._new_run(request, invoker, on_output=on_output, session=self._state)

    def _take_turn(self, run: Run) -> ExecutionResult:
        with self._turn:
            if not self._end.alive:
                raise SessionClosedError("the session is closed; start another with Codemode.session()")
            self._current = run
            try:
                return run.execute()
            finally:
                self._current = None
                if not self._end.alive:
                    _end(self._state)


def _end(state: SessionState) -> None:
    if state.stream and state.owner == os.getpid():
        state.stream.close(SessionClosedError("the session was closed"))
