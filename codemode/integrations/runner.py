"""What every framework's tool does: run a model's script, and put the result into words."""

from __future__ import annotations

import copy
import hashlib
import inspect
import re
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field

from codemode._util.names import listed
from codemode._util.steps import Steps, either
from codemode.catalogue.advice import advice
from codemode.catalogue.prompt import CODE_DESCRIPTION
from codemode.client import Codemode, describe, host_of
from codemode.errors import ExecutorOverloadedError, InputError, PauseWithdrawnError
from codemode.record.contexts import described
from codemode.record.tries import InUseError
from codemode.registry.view import View
from codemode.result import ExecutionResult, ScriptError, Status
from codemode.session import Session

_RESTARTED = "Note: the session had been idle and was started anew, so earlier variables and files are gone."
_WILL_RESTART = "The next script does that by itself."
_PAUSED = "Those calls have not run. Don't send the script again; tell the user what waits for approval."
_WITHDRAWN = (
    "another script ran in this session while this one waited for approval, so this one is undone and its pending "
    "calls weren't made. Send what remains of it again, by itself"
)
_OVERTAKEN = (
    "another script with the same token went on while this one waited for approval, so its pending calls weren't "
    "made. If anything remains to do, send this script again by itself, with the same first line"
)
_NOT_STORED = (
    "this tool's sessions aren't stored, as their context isn't plain data, which another process could compare. "
    "In a dataclass, mark the other fields with field(compare=False)"
)
_CONVERSATIONS_REMEMBERED = 1000


class Script(BaseModel):
    code: str = Field(description=CODE_DESCRIPTION)


@dataclass(frozen=True)
class Answer:
    """A result, with what a framework's tool tells its model beside it."""

    result: ExecutionResult
    restarted: bool = False
    advice: str = ""
    footer: str = ""

    @property
    def failed(self) -> bool:
        """A pause isn't a failure."""
        return not self.result.success and self.result.continuation is None

    @property
    def text(self) -> str:
        parts = [
            f"ERROR: {self.result.text}" if self.failed else self.result.text,
            self.advice,
            _RESTARTED if self.restarted else "",
            _WILL_RESTART if self.result.session_lost else "",
            _PAUSED if self.result.continuation else "",
            self.footer,
        ]
        return "\n\n".join(filter(None, parts)).encode(errors="backslashreplace").decode()  # No lone surrogate.


@dataclass(eq=False)
class _Conversation:
    key: object
    session: Session | None = None
    started: bool = False
    users: int = 0


class Runner:
    """Holds a tool's settings and sessions. What belongs to one request is only ever an argument."""

    def __init__(
        self,
        client: Codemode,
        tool_filter: Iterable[str] | None,
        name: str,
        context: Any = None,
        session: bool = False,
        timeout: float | None = None,
        on_result: Callable[[ExecutionResult], object] | None = None,
    ) -> None:
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)):
            raise InputError(f"the tool's name is {name!r}; models' APIs take up to 64 letters, digits, _ and -")
        if not isinstance(session, bool):
            raise InputError("session is True or False; the tool opens its own sessions")
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise InputError(f"timeout is a positive number of seconds, not {timeout!r}")
        if on_result is not None and (not callable(on_result) or inspect.iscoroutinefunction(on_result)):
            raise InputError("on_result is a plain function of the result; nothing would await an async one")
        self.client = client
        self.name = name
        self._filter = None if tool_filter is None else listed(tool_filter, "tool_filter")
        self._context = context
        self._keeps_sessions = session
        self._timeout = timeout
        self._on_result = on_result
        self._conversations: list[_Conversation] = []  # The least recently used first.
        self._lock = threading.Lock()

    def __deepcopy__(self, memo: object) -> Runner:
        """Frameworks copy their tools; the copies share the client."""
        return self

    def on(self, client: Codemode) -> Runner:
        """This tool with all the tools of another client. The sessions are shared, so that any can give way."""
        other = copy.copy(self)
        other.client, other._filter = client, None
        return other

    @property
    def tools(self) -> View:
        """The tools that its scripts may call."""
        view = self.client.registry.view
        return view if self._filter is None else view.scoped(self._filter)

    @property
    def description(self) -> str:
        return describe(self.client, self._filter, session=self._keeps_sessions)

    def context(self, of_request: Any = None) -> Any:
        """A context bound to the tool comes first, so that no request can replace it."""
        if isinstance(self._context, ContextVar):
            try:
                return self._context.get()
            except LookupError:
                return None
        return of_request if self._context is None else self._context

    def implied(self, of_framework: Any) -> Any:
        """A framework's context may be a database handle, or come from stored state, so a view's user comes first."""
        of_view = host_of(self.client).context
        return of_framework if of_view is None else of_view

    def run(self, code: str, context: Any, thread: object = None) -> Steps[Answer]:
        """Run a script. If the tool keeps sessions, `thread` picks one, or else the context does."""
        client, options = self.client, {"timeout": self._timeout, "context": context}
        if not self._keeps_sessions:
            return self._answer((yield either(client.run, client.run_async, code, tool_filter=self._filter, **options)))
        if id := self._stored_id(context, thread):
            session = client.session(id=id, tool_filter=self._filter)
            return self._answer((yield either(session.run, session.run_async, code, **options)))
        with self._session(context, thread) as (session, restarted):
            while True:
                try:
                    return self._answer((yield either(session.run, session.run_async, code, **options)), restarted)
                except ExecutorOverloadedError as error:
                    self._make_room(error)

    def resume(self, continuation: bytes, stdout: str, stderr: str, /, **options: Any) -> Steps[Answer]:
        """A resumed run leaves out what it printed before the pause, which the model hasn't seen yet."""
        try:
            result = yield either(self.client.resume, self.client.resume_async, continuation, **options)
        except (PauseWithdrawnError, InUseError):  # A model may send two scripts at once, and must hear of each.
            error = ScriptError("PauseWithdrawn", _WITHDRAWN if self._keeps_sessions else _OVERTAKEN)
            result = ExecutionResult(Status.ERROR, exit_code=1, error=error)
        result.stdout, result.stderr = stdout + result.stdout, stderr + result.stderr
        return self._answer(result)

    def session_key(self, context: Any, thread: object) -> tuple[object, ...]:
        """Where the framework names no conversation, the context does: one user never gets another's variables."""
        try:
            tenant = host_of(self.client, None, context).tenant
        except InputError:  # The step raises this too, and is reported to on_run.
            tenant = None
        if thread is None:
            return tenant, "context", context
        return tenant, "thread", self._stored_id(context, thread) or str(thread)

    def _answer(self, result: ExecutionResult, restarted: bool = False) -> Answer:
        try:
            if self._on_result:
                self._on_result(result)
        except Exception as error:  # Frameworks retry a tool that raises, which would repeat the script's calls.
            warnings.warn(f"on_result raised {error!r}", stacklevel=1)
        if result.error is None:
            return Answer(result, restarted)
        return Answer(result, restarted, advice(result.error, self.tools))

    def _stored_id(self, context: Any, thread: object) -> str | None:
        """A thread's name may come from a browser. So the id covers the context, and a guess finds nothing."""
        if thread is None or not self.client.config.store_url:
            return None
        try:
            whose = described(host_of(self.client, None, context).context)
        except Exception:  # Whatever the application's object does when it is read.
            warnings.warn(_NOT_STORED, stacklevel=1)
            return None
        digest = hashlib.sha256(ascii((self.name, str(thread), whose)).encode()).hexdigest()
        return f"{self.name}/{str(thread)[:100]}/{digest[:32]}"

    @contextmanager
    def _session(self, context: Any, thread: object) -> Iterator[tuple[Session, bool]]:
        # A session that should have been stored is as private as one that is. Without a store, a thread is enough.
        whose = host_of(self.client, None, context).context if self.client.config.store_url else None
        key = self.session_key(context, thread), whose
        with self._lock:
            found = next((known for known in self._conversations if known.key == key), None) or _Conversation(key)
            self._conversations[:] = [known for known in self._conversations if known is not found] + [found]
            del self._conversations[:-_CONVERSATIONS_REMEMBERED]
            restarted = found.started and found.session is None
            if found.session is None or found.session.lost:
                found.session, found.started = self.client.session(tool_filter=self._filter), True
            found.users += 1
            session = found.session
        try:
            yield session, restarted
        finally:
            with self._lock:
                found.users -= 1

    def _make_room(self, refusal: ExecutorOverloadedError) -> None:
        """No framework says when a conversation is over, so the one that has been quiet longest gives way."""
        with self._lock:
            idle = next((known for known in self._conversations if known.session and not known.users), None)
            if "max_sessions" not in str(refusal) or not (idle and idle.session):
                raise refusal
            idle.session.close()
            idle.session = None
