"""Putting calls that need approval to the MCP client's user.

Before revision 2026-07-28 the server sends a request of its own. From then on it answers with the question, and the
client sends its request again with the reply.
"""

import asyncio
import hashlib
import json
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Self

from mcp import types
from msgspec import Struct, msgpack

from codemode._util import threads
from codemode._util.text import jsonable
from codemode.client import Codemode, host_of
from codemode.errors import ContinuationError, StoreError
from codemode.integrations.runner import Answer
from codemode.result import ToolCall

_FORM = {"type": "object", "properties": {"approve": {"type": "boolean", "title": "Approve"}}, "required": ["approve"]}
_KEY = "approval"
_FIRST_WITHOUT_REQUESTS = "2026-07-28"
_KEPT_SECONDS = 3600
_MAX_KEPT = 1000
_MAX_KEPT_BYTES = 256 << 20


class Pause(Struct, frozen=True):
    """All that it takes to ask about a paused script, and to go on with it."""

    code: str
    question: str
    call_ids: list[str]
    continuation: bytes
    stdout: str
    stderr: str
    footer: str

    @classmethod
    def of(cls, code: str, paused: Answer) -> Self:
        """The calls are shown as ASCII JSON, so that no argument can pose as a line of the question."""
        result = paused.result
        assert result.continuation
        question = f"A script asks to make these calls:\n{_lines(result.pending)}"
        question += f"\nAnd then these:\n{_lines(result.upcoming)}" if result.upcoming else ""
        ids = [call.id for call in result.pending + result.upcoming]
        return cls(code, question, ids, result.continuation, result.stdout, result.stderr, paused.footer)

    @property
    def name(self) -> str:
        """The same however often it is asked about. It can't be guessed, since a continuation holds a random id."""
        return hashlib.sha256(self.continuation).hexdigest()


def _lines(calls: list[ToolCall]) -> str:
    return "\n".join(f"{call.name} {json.dumps(jsonable(call.arguments))}" for call in calls)


def can_ask(request: Any) -> bool:
    """Whether the client has said that it can put a question to its user."""
    needed = types.ClientCapabilities(elicitation=types.ElicitationCapability())
    return bool(request.session.check_client_capability(needed))


def asks_through_results(request: Any) -> bool:
    """Whether the client is on a revision in which a server sends no requests."""
    return getattr(request, "protocol_version", "") >= _FIRST_WITHOUT_REQUESTS


async def elicit(request: Any, pause: Pause) -> bool | None:
    """Ask with a request of our own. None if that can't be done."""
    if not can_ask(request):
        return None
    try:
        return _approves(await request.session.elicit(pause.question, _FORM, request.request_id))
    except Exception:  # Whatever went wrong, the model must still learn which calls were made.
        return None


def input_required(pause: Pause) -> Any:
    """Ask with a result."""
    form = {"mode": "form", "message": pause.question, "requestedSchema": _FORM}
    asked = {"inputRequests": {_KEY: {"method": "elicitation/create", "params": form}}, "requestState": pause.name}
    return import_module("mcp.types").InputRequiredResult.model_validate(asked)


@dataclass
class _Question:
    pause: Pause
    asked_at: float = field(default_factory=time.monotonic)
    sequel: asyncio.Task[Answer] | None = None

    @property
    def size(self) -> int:
        size = len(self.pause.continuation) + len(self.pause.stdout)
        if self.sequel and self.sequel.done() and not (self.sequel.cancelled() or self.sequel.exception()):
            result = self.sequel.result().result
            size += sum(map(len, (result.continuation or b"", result.stdout, *result.images, *result.files.values())))
        return size


class OpenQuestions:
    """Paused runs whose clients will come back. The client gets only a name, and so can alter nothing.

    With a store they are kept there too, since the reply may reach another process. The store lets one resume each.
    """

    def __init__(self, client: Codemode) -> None:
        self._host = host_of(client)
        self._kept: dict[str, _Question] = {}  # The oldest first.

    async def keep(self, pause: Pause) -> None:
        """Wait for the reply to this one."""
        if pause.name not in self._kept:
            self._remember(pause)
            with suppress(StoreError):  # This process can still take the reply.
                await threads.in_thread(lambda: self._store(pause))

    async def answered(
        self,
        name: str,
        code: str,
        replies: Mapping[str, Any] | None,
        go_on: Callable[[Pause, bool], Coroutine[Any, Any, Answer]],
    ) -> Answer | Pause:
        """What follows a reply, or the pause if there is none.

        The first reply decides, and a request that is sent again gets the same outcome.
        """
        if name not in self._kept and (stored := await threads.in_thread(lambda: self._recall(name))):
            self._remember(stored)
        kept = self._kept.get(name)
        if kept is None or kept.pause.code != code or time.monotonic() - kept.asked_at > _KEPT_SECONDS:
            raise ContinuationError(
                "this approval has expired, or belongs to another script or server, so nothing ran now. "
                "Calls that the script made earlier have taken effect"
            )
        if kept.sequel is None:
            if not replies or _KEY not in replies:
                return kept.pause
            kept.sequel = asyncio.create_task(go_on(kept.pause, _approves(replies[_KEY])))
        return await asyncio.shield(kept.sequel)  # A client that lost its connection will be back for the outcome.

    def _store(self, pause: Pause) -> None:
        if store := self._host.shared.store:
            store.keep("", f"mcp/{pause.name}", msgpack.encode(pause), _KEPT_SECONDS)

    def _recall(self, name: str) -> Pause | None:
        store = self._host.shared.store
        payload = store.recall("", f"mcp/{name}") if store else None
        return msgpack.decode(payload, type=Pause) if payload else None

    def _remember(self, pause: Pause) -> None:
        self._forget_old()
        self._kept.setdefault(pause.name, _Question(pause))

    def _forget_old(self) -> None:
        size = sum(kept.size for kept in self._kept.values())
        for state, kept in list(self._kept.items()):
            fits = len(self._kept) < _MAX_KEPT and size <= _MAX_KEPT_BYTES
            if fits and time.monotonic() - kept.asked_at <= _KEPT_SECONDS:
                return
            if kept.sequel is None or kept.sequel.done():
                size -= self._kept.pop(state).size


def _approves(reply: Any) -> bool:
    return getattr(reply, "action", None) == "accept" and (reply.content or {}).get("approve") is True
