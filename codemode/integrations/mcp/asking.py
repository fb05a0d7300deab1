"""Putting calls that need approval to the MCP client's user.

Before revision 2026-07-28 the server sends a request of its own. From then on it answers with the question, and the
client sends its request again with the reply.
"""

import asyncio
import json
import secrets
import time
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from mcp import types

from codemode._util.text import jsonable
from codemode.errors import ContinuationError
from codemode.integrations.runner import Answer
from codemode.result import ExecutionResult, ToolCall

_FORM = {"type": "object", "properties": {"approve": {"type": "boolean", "title": "Approve"}}, "required": ["approve"]}
_KEY = "approval"
_FIRST_WITHOUT_REQUESTS = "2026-07-28"
_KEPT_SECONDS = 3600
_MAX_KEPT = 1000
_MAX_KEPT_BYTES = 256 << 20


def question(result: ExecutionResult) -> str:
    """The calls are shown as ASCII JSON, so that no argument can pose as a line of the question."""
    asked = f"A script asks to make these calls:\n{_lines(result.pending)}"
    return f"{asked}\nAnd then these:\n{_lines(result.upcoming)}" if result.upcoming else asked


def _lines(calls: list[ToolCall]) -> str:
    return "\n".join(f"{call.name} {json.dumps(jsonable(call.arguments))}" for call in calls)


def can_ask(request: Any) -> bool:
    """Whether the client has said that it can put a question to its user."""
    needed = types.ClientCapabilities(elicitation=types.ElicitationCapability())
    return bool(request.session.check_client_capability(needed))


def asks_through_results(request: Any) -> bool:
    """Whether the client is on a revision in which a server sends no requests."""
    return getattr(request, "protocol_version", "") >= _FIRST_WITHOUT_REQUESTS


async def elicit(request: Any, result: ExecutionResult) -> bool | None:
    """Ask with a request of our own. None if that can't be done."""
    if not can_ask(request):
        return None
    try:
        return _approves(await request.session.elicit(question(result), _FORM, request.request_id))
    except Exception:  # Whatever went wrong, the model must still learn which calls were made.
        return None


@dataclass
class _Question:
    code: str
    paused: Answer
    asked_at: float = field(default_factory=time.monotonic)
    sequel: asyncio.Task[Answer] | None = None

    @property
    def size(self) -> int:
        answers = [self.paused]
        if self.sequel and self.sequel.done() and not (self.sequel.cancelled() or self.sequel.exception()):
            answers.append(self.sequel.result())
        results = [answer.result for answer in answers]
        return sum(
            len(part)
            for one in results
            for part in (one.continuation or b"", one.stdout, *one.images, *one.files.values())
        )


class OpenQuestions:
    """Paused runs whose clients will come back. The client gets only a random name, and so can alter nothing."""

    def __init__(self) -> None:
        self._kept: dict[str, _Question] = {}  # The oldest first.

    def ask(self, code: str, paused: Answer) -> Any:
        """The input-required result for a pause. One pause always has one name, however often it is asked about."""
        state = next((name for name, kept in self._kept.items() if kept.paused is paused), None)
        if state is None:
            self._forget_old()
            self._kept[state := secrets.token_urlsafe()] = _Question(code, paused)
        form = {"mode": "form", "message": question(paused.result), "requestedSchema": _FORM}
        asked = {"inputRequests": {_KEY: {"method": "elicitation/create", "params": form}}, "requestState": state}
        return import_module("mcp.types").InputRequiredResult.model_validate(asked)

    async def answered(
        self,
        state: str,
        code: str,
        replies: Mapping[str, Any] | None,
        go_on: Callable[[Answer, bool], Coroutine[Any, Any, Answer]],
    ) -> Answer:
        """What follows a reply. The first reply decides, and a request that is sent again gets the same outcome."""
        kept = self._kept.get(state)
        if kept is None or kept.code != code or time.monotonic() - kept.asked_at > _KEPT_SECONDS:
            raise ContinuationError(
                "this approval has expired, or belongs to another script or server, so nothing ran now. "
                "Calls that the script made earlier have taken effect"
            )
        if kept.sequel is None:
            if _KEY not in (replies or {}):
                return kept.paused  # It is asked again.
            kept.sequel = asyncio.create_task(go_on(kept.paused, _approves((replies or {})[_KEY])))
        return await asyncio.shield(kept.sequel)  # A client that lost its connection will be back for the outcome.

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
