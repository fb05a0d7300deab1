"""Resuming with a store: the continuation is claimed there, and a resume whose process died goes on."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from codemode._util.steps import Steps, off_loop
from codemode.errors import ContinuationError, PauseWithdrawnError
from codemode.record.continuation import Paused
from codemode.record.store.lines import text_of
from codemode.result import ExecutionResult, RunEvent
from codemode.runs.driver import OnOutput
from codemode.runs.host import Host
from codemode.runs.stored import runs
from codemode.runs.stored.keeping import StepKeeper, pause_digest, read_step
from codemode.runs.stored.stepping import Stepping
from codemode.runs.stored.turns import in_turn, key_of

if TYPE_CHECKING:
    from codemode.record.store.turns import Turn


@dataclass
class Resumption:
    """A run or a session with an id is claimed by its own turn. Any other continuation gets a line for that."""

    host: Host
    paused: Paused
    continuation: bytes
    decisions: dict[str, bool]
    asking: Steps[None]  # Asks the caller's own claim.
    on_output: OnOutput | None

    def go_on(self, owner: str | None, event: RunEvent) -> Steps[ExecutionResult]:
        """`owner` is the tenant that the continuation names."""
        if home := self.paused.request.home:
            key = key_of(owner, home[0], text_of(home[1]))
            event.session_id = key.id if key.kind == "session" else None
        else:
            key = key_of(owner, "resume", self.paused.id)
        if not self.host.config.store_url:
            raise ContinuationError(f"this continuation belongs to {key} in a store, and this client has no store_url")
        return (yield from in_turn(self.host, key, self._in_turn))

    def _in_turn(self, turn: "Turn") -> Steps[ExecutionResult]:
        keeper: StepKeeper = yield off_loop(self._claim, turn)
        yield from self.asking
        if turn.key.kind == "session":
            return (yield from Stepping(keeper.host, turn).resume(keeper, self.on_output))
        return (yield from runs.carry_out(keeper, self.on_output))

    def _claim(self, turn: "Turn") -> StepKeeper:
        head, paused = turn.line.head, self.paused
        if turn.key.kind == "resume" and head.length:
            raise ContinuationError("this continuation has already been resumed")
        if (digest := pause_digest(self.continuation)) in head.withdrawn:
            raise PauseWithdrawnError(
                f"a later step of {turn.key} has withdrawn this pause; its pending calls weren't made"
            )
        if turn.key.kind != "resume" and head.pause != digest:
            raise ContinuationError(f"this continuation has already been resumed, or {turn.key} no longer waits for it")
        number = head.length or 1
        if (step := read_step(turn, number)) is None:
            return StepKeeper(self.host, turn, number, paused.request, paused.journal, None, self.decisions)
        for id, approved in step.decisions.items():
            if self.decisions.get(id, approved) != approved:
                verdict = "approved" if approved else "denied"
                raise ContinuationError(f"the call {id} has already been {verdict}, by a resume that was cut off")
        return runs.going_on(self.host, turn, number, step, self.decisions | step.decisions)
