"""Turning a continuation and a person's decisions into a run, at most once."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from codemode.errors import ContinuationError
from codemode.record.continuation import unseal
from codemode.result import ExecutionResult, ToolCall
from codemode.runs.retry import retrying
from codemode.runs.run import OnOutput, Run

if TYPE_CHECKING:
    from codemode.client import Codemode

Claim = Callable[[str], Any]


class Resumptions:
    """The continuations that one client has resumed."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._lock = threading.Lock()

    def open(
        self,
        client: Codemode,
        continuation: bytes,
        approve: Iterable[str],
        deny: Iterable[str],
        context: Any,
        claim: Claim | None,
        on_output: OnOutput | None,
    ) -> Run:
        paused = unseal(continuation, client.config)
        invoker = client._invoker(None, context)
        if paused.tools is not None:
            invoker.view = invoker.view.scoped(paused.tools)
        pending = {
            entry.call.id: entry.call for entry in paused.journal.entries.values() if entry.call.status == "pending"
        }
        decisions = _decisions(pending, approve, deny)
        for call_id in filter(decisions.get, decisions):
            invoker.view.spec(pending[call_id].name)  # An approval mustn't be spent on a tool that isn't here.
        return _ResumedRun(
            client.config,
            client._connection,
            paused.request,
            invoker,
            paused.journal,
            on_output,
            decisions=decisions,
            continuation_id=paused.id,
            claim=claim,
            resumptions=self,
        )

    def take(self, continuation_id: str) -> None:
        with self._lock:
            if continuation_id in self._taken:
                raise ContinuationError("this continuation has already been resumed")
            self._taken.add(continuation_id)

    def give_back(self, continuation_id: str) -> None:
        self._taken.discard(continuation_id)


@dataclass(kw_only=True)
class _ResumedRun(Run):
    continuation_id: str
    claim: Claim | None
    resumptions: Resumptions

    def execute(self) -> ExecutionResult:
        self.resumptions.take(self.continuation_id)
        try:
            if self.claim:
                retrying(self.config, self.connection.describe)  # Don't spend the claim on an executor that is down.
                if not self.invoker.notify(self.claim, self.continuation_id):
                    raise ContinuationError("this continuation has already been resumed: its claim was refused")
            result = super().execute()
        except BaseException:
            if not self.dispatched:
                self.resumptions.give_back(self.continuation_id)
            raise
        if not self.dispatched and result.continuation is None:  # It failed to catch up, and may do better next time.
            self.resumptions.give_back(self.continuation_id)
        return result


def _decisions(pending: dict[str, ToolCall], approve: Iterable[str], deny: Iterable[str]) -> dict[str, bool]:
    approved, denied = ([ids] if isinstance(ids, str) else list(ids) for ids in (approve, deny))
    for call_id in approved + denied:
        if not isinstance(call_id, str) or call_id not in pending:
            raise ContinuationError(f"{call_id!r} is not the id of a pending call; those are {list(pending)[:10]}")
    if both := set(approved) & set(denied):
        raise ContinuationError(f"the call {both.pop()} is both approved and denied")
    return dict.fromkeys(approved, True) | dict.fromkeys(denied, False)
