"""Turning a continuation and a person's decisions into a run, at most once."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Any

from codemode._util.steps import Steps, calling, off_loop
from codemode.errors import ContinuationError
from codemode.record.continuation import Paused, unseal
from codemode.result import ExecutionResult, RunEvent
from codemode.runs.driver import OnOutput
from codemode.runs.host import Host
from codemode.runs.reporting import reported
from codemode.runs.retry import retrying
from codemode.runs.run import Run

Claim = Callable[[str], Any]


def resume(
    host: Host,
    continuation: bytes,
    approve: Iterable[str],
    deny: Iterable[str],
    claim: Claim | None,
    on_output: OnOutput | None,
) -> Steps[ExecutionResult]:
    """Replay a paused run and go on. The continuation stays taken if anything new was done."""
    event = RunEvent(code="")

    def resuming() -> Steps[ExecutionResult]:
        paused: Paused = yield off_loop(unseal, continuation, host.config)
        request = paused.request
        owner = request.tenant
        if host.tenant and (owner or request.home) and host.tenant != owner:
            raise ContinuationError("this continuation belongs to another tenant")
        request.tenant, request.limits = request.tenant or host.tenant, request.limits.within(host.options.limits)
        event.code, event.tenant = request.code, request.tenant
        scoped = host if paused.tools is None else replace(host, view=host.view.scoped(paused.tools))
        decisions, asking = _decided(scoped, paused, approve, deny), _asking(host, claim, paused.id)
        if not (host.config.store_url or request.home):
            return (yield from _go_on(Run(scoped, request, paused.journal, on_output, decisions), paused.id, asking))
        from codemode.runs.stored.resuming import Resumption

        resumption = Resumption(scoped, paused, bytes(continuation), decisions, asking, on_output)
        return (yield from resumption.go_on(owner, event))

    return reported(host, event, resuming())


def _decided(host: Host, paused: Paused, approve: Iterable[str], deny: Iterable[str]) -> dict[str, bool]:
    calls = [entry.call for entry in (*paused.journal.entries.values(), *paused.journal.upcoming.values())]
    pending = {call.id: call for call in calls if call.status == "pending"}
    decisions = _decisions(pending, approve, deny)
    for call_id in filter(decisions.get, decisions):
        host.view.spec(pending[call_id].name)  # An approval mustn't be spent on a tool that isn't here.
    return decisions


def _asking(host: Host, claim: Claim | None, id: str) -> Steps[None]:
    if claim:
        # The claim mustn't be spent on an executor that is down.
        yield off_loop(retrying, host.config, host.shared.connection.describe)
        if not (yield calling(claim, id, may_block=False)):
            raise ContinuationError("this continuation has already been resumed: its claim was refused")


def _go_on(run: Run, id: str, asking: Steps[None]) -> Steps[ExecutionResult]:
    """Without a store, the continuation is claimed in this process's memory."""
    resumed = run.host.shared.resumed
    if resumed.setdefault(id, taker := object()) is not taker:
        raise ContinuationError("this continuation has already been resumed")
    result = None
    try:
        yield from asking
        result = yield from run.execute()
        return result
    finally:
        if not run.acted and not (result and result.continuation):  # Another try may do better.
            del resumed[id]


def _decisions(pending: Collection[str], approve: Iterable[str], deny: Iterable[str]) -> dict[str, bool]:
    approved, denied = (
        list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids] for ids in (approve, deny)
    )
    for call_id in approved + denied:
        if not isinstance(call_id, str) or call_id not in pending:
            raise ContinuationError(
                f"{call_id!r:.60} is not the id of a pending call, or of an upcoming one; "
                f"those are {list(pending)[:10]}"
            )
    if both := set(approved) & set(denied):
        raise ContinuationError(f"the call {both.pop()} is both approved and denied")
    return dict.fromkeys(approved, True) | dict.fromkeys(denied, False)
