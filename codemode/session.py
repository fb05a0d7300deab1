"""A live worker that keeps variables, imports and files between runs."""

import weakref
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from codemode._util import steps
from codemode._util.files import FileContent
from codemode._util.names import listed
from codemode.errors import InputError
from codemode.result import ExecutionResult, SessionStep
from codemode.runs.driver import OnOutput
from codemode.runs.host import Host
from codemode.runs.sessions import SessionState

if TYPE_CHECKING:
    from codemode.runs.stored.sessions import StoredSession


class Session:
    """Made by `Codemode.session`. Its worker starts with the first run, and its runs take turns.

    One with an `id` is kept in the store. Only that kind has `fork`, `history`, `paused` and `delete`.
    """

    def __init__(self, state: "SessionState | StoredSession") -> None:
        self._state = state
        # The worker of a stored session stays with the client, for whoever opens its id next.
        self._end = weakref.finalize(self, state.close) if isinstance(state, SessionState) else state.close

    @property
    def id(self) -> str | None:
        """What the store keeps it under."""
        return None if isinstance(self._state, SessionState) else self._state.id

    @property
    def lost(self) -> bool:
        """Whether the worker is known to be gone for good. Every further run then fails, and says so."""
        return isinstance(self._state, SessionState) and self._state.lost is not None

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

    def fork(self, id: str) -> "Session":
        """Begin a session with the same state, independent from here on. Raises InputError if the id is taken."""
        return Session(steps.run(self._stored.fork(id)))

    async def fork_async(self, id: str) -> "Session":
        """`fork`, without blocking the loop."""
        return Session(await steps.run_async(self._stored.fork(id)))

    def history(self) -> list[SessionStep]:
        """Its steps, the first one first. This runs nothing, and doesn't wait for a step that is under way."""
        return steps.run(self._stored.history())

    async def history_async(self) -> list[SessionStep]:
        """`history`, without blocking the loop."""
        return await steps.run_async(self._stored.history())

    def paused(self) -> ExecutionResult | None:
        """The result of the step that waits for approval, with its continuation; None if no step does."""
        return steps.run(self._stored.paused())

    async def paused_async(self) -> ExecutionResult | None:
        """`paused`, without blocking the loop."""
        return await steps.run_async(self._stored.paused())

    def delete(self) -> None:
        """Close the session and remove its record. Its forks keep the steps that they share."""
        steps.run(self._stored.delete())

    async def delete_async(self) -> None:
        """`delete`, without blocking the loop."""
        await steps.run_async(self._stored.delete())

    def close(self) -> None:
        """End the worker and delete its files. A stored session keeps its record."""
        self._end()

    @property
    def _stored(self) -> "StoredSession":
        if isinstance(self._state, SessionState):
            raise InputError('only a stored session has a record; open one with client.session(id="...")')
        return self._state

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()


def open_session(host: Host, libraries: Iterable[str] | None, id: str | None) -> Session:
    """A session, stored if it has an id. This starts no worker, and doesn't reach the store."""
    names = listed(libraries or (), "libraries")
    if id is None:
        return Session(SessionState(host, names))
    from codemode.runs.stored.sessions import StoredSession

    return Session(StoredSession(host, names, id))
