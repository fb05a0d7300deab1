"""A one-shot run that the store keeps: it happens at most once, and another process can finish it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from codemode._util.steps import Steps, off_loop
from codemode.calls.showing import same
from codemode.errors import CodemodeError, InputError
from codemode.record import continuation
from codemode.record.journal import Journal
from codemode.record.request import Request
from codemode.record.store import parts
from codemode.record.store.lines import raw
from codemode.record.store.parts import Step, Whole
from codemode.result import ExecutionResult, Status
from codemode.runs.chain import Chain
from codemode.runs.driver import OnOutput
from codemode.runs.host import Host
from codemode.runs.machine import Machine
from codemode.runs.run import Run, requesting
from codemode.runs.stored.keeping import StepKeeper, read_step, storable
from codemode.runs.stored.turns import check_id, in_turn, key_of
from executor_sidecar.wire import codec

if TYPE_CHECKING:
    from codemode.record.store.turns import Turn


@dataclass(kw_only=True)
class _StoredRun(Run):
    turn: "Turn"

    def _leave(self, chain: Chain, machine: Machine, *, failed: bool) -> Steps[str | None]:
        # A second try's token has passed on with the turn. Given back now, it would let in a third beside that one.
        if self.journal.earlier and (yield off_loop(self.turn.was_succeeded)):
            return None
        return (yield from super()._leave(chain, machine, failed=failed))


def run_by_id(
    host: Host, id: str, code: str, on_output: OnOutput | None, options: dict[str, Any]
) -> Steps[ExecutionResult]:
    """Give the stored result, go on from the record, or begin. The options are those of `build_request`."""
    check_id(host, id)
    request = yield from requesting(host, code, **options)
    request.home = "run", raw(id)
    return (yield from in_turn(host, key_of(request.tenant, "run", id), partial(_run, host, request, on_output)))


def going_on(host: Host, turn: "Turn", number: int, step: Step, decisions: dict[str, bool]) -> StepKeeper:
    """The keeper for a stored step that has paused or was interrupted. This blocks."""
    paused = continuation.restored(step.record, host.config)
    paused.request.limits = paused.request.limits.within(host.options.limits)
    if paused.tools is not None:
        host = replace(host, view=host.view.scoped(paused.tools))
    return StepKeeper(host, turn, number, paused.request, paused.journal, step, decisions)


def carry_out(keeper: StepKeeper, on_output: OnOutput | None) -> Steps[ExecutionResult]:
    """Run the line's only step, and store how it ends."""
    run = _StoredRun(keeper.host, keeper.request, keeper.journal, on_output, keeper.decisions, keeper, turn=keeper.turn)
    is_resumed = any(entry.call.status == "pending" for entry in keeper.journal.entries.values())
    try:
        if result := keeper.refusal():
            result.continue_token = yield off_loop(
                Chain(keeper.host, keeper.request, keeper.journal).leave, failed=True
            )
        else:
            result = yield from run.execute()
    except CodemodeError as error:
        raise keeper.turn.failure or error from None
    if keeper.turn.failure:
        raise keeper.turn.failure
    if result.status is Status.CRASHED and result.error and result.error.type == "ExecutorLost":
        result.continue_token = None  # It stays unfinished, and a second try beside it would make its last calls twice.
    elif not (is_resumed and did_nothing(keeper, run.acted, result)):
        yield off_loop(_conclude, keeper, result, run.driver and run.driver.machine.encoded_value)
    return result


def did_nothing(keeper: StepKeeper, acted: bool, result: ExecutionResult) -> bool:
    """Whether a resume has failed before it did anything new. Its pause then stands, as another try may do better."""
    return not (acted or result.continuation or (keeper.earlier and keeper.earlier.interrupted))


def _run(host: Host, request: Request, on_output: OnOutput | None, turn: "Turn") -> Steps[ExecutionResult]:
    found: ExecutionResult | StepKeeper = yield off_loop(_look_up, host, request, turn)
    return found if isinstance(found, ExecutionResult) else (yield from carry_out(found, on_output))


def _look_up(host: Host, request: Request, turn: "Turn") -> ExecutionResult | StepKeeper:
    if (step := read_step(turn, 1)) is None:
        return StepKeeper(host, turn, 1, request, Journal(host.config.max_journal_bytes))
    record = step.record
    matches = {
        "code": record.code == storable(request.code, host.config),
        "inputs": record.inputs == request.inputs or _same_values(record.inputs, request.inputs),
        "files": record.files == request.files,
    }
    if differing := [name for name, is_same in matches.items() if not is_same]:
        raise InputError(f"{turn.key} was begun with other {' and '.join(differing)}; give this run another id")
    if step.ending and not step.interrupted:
        return step.result(host.config)
    return going_on(host, turn, 1, step, step.decisions)


def _same_values(ours: bytes, theirs: bytes) -> bool:
    """The order of a dict's keys or a set's items may differ from one process to the next."""
    return bool(ours and theirs) and same(*(_ordered(codec.decode(each, envelope=1)) for each in (ours, theirs)))


def _ordered(value: Any) -> Any:
    if type(value) in (set, frozenset):
        return type(value).__name__, sorted(map(repr, map(_ordered, value)))
    if type(value) is dict:
        return {key: _ordered(value[key]) for key in sorted(value, key=repr)}
    return type(value)(map(_ordered, value)) if type(value) in (list, tuple) else value


def _conclude(keeper: StepKeeper, result: ExecutionResult, value: bytes | None) -> None:
    record, ending = keeper.record(), keeper.ending(result, value)
    if not keeper.request.home:  # Only the claim is kept, as nobody can ask for this result again.
        whole = Whole(parts.without_data(record), parts.Ending(ending.status, ending.details))
    else:
        whole = Whole(record if result.continuation else parts.without_replies(record), ending)
    keeper.conclude(keeper.turn.line.head, whole)
