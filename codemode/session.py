"""A live worker that keeps variables, imports and files between runs."""

import weakref
from collections.abc import Iterable, Mapping
from typing import Any, Self

from codemode._util import steps
from codemode._util.files import FileContent
from codemode._util.names import listed
from codemode.result import ExecutionResult
from codemode.runs.driver import OnOutput
from codemode.runs.host import Host
from codemode.runs.sessions import SessionState


class Session:
    """Made by `Codemode.session`. Its worker starts with the first run, and its runs take turns."""

    def __init__(self, host: Host, libraries: Iterable[str] | None) -> None:
        self._state = SessionState(host, listed(libraries or (), "libraries"))
        self._end = weakref.finalize(self, self._state.close)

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
        return steps.run(self._state.step(code, context, on_output, **options))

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
        return await steps.run_async(self._state.step(code, context, on_output, **options))

    def close(self) -> None:
        """End the worker and delete its files."""
        self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()
