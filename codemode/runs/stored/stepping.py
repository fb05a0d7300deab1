"""One turn of a stored session: deal with what the last one left, catch up, run a step, and store how it ends."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import structs

from codemode._util import files
from codemode._util.steps import Steps, off_loop
from codemode.errors import CodemodeError, SessionClosedError
from codemode.record.journal import Journal
from codemode.record.request import Request
from codemode.record.store import parts
from codemode.record.store.parts import Step, Whole
from codemode.result import ExecutionResult, ScriptError, Status
from codemode.runs.driver import OnOutput
from codemode.runs.host import Host
from codemode.runs.stored import notes
from codemode.runs.stored.catching_up import CatchUp, OutOfTimeError, size_of
from codemode.runs.stored.keeping import StepKeeper, read_step, record_of
from codemode.runs.stored.looking_ahead import PausableStep
from codemode.runs.stored.runs import did_nothing
from codemode.runs.stored.workers import Worker, WorkerRun, has_lost_its_worker, idle_workers

if TYPE_CHECKING:
    from codemode.record.store.turns import Turn

_COMPLETE = (Status.OK, Status.ERROR, Status.REJECTED)  # A step that ends otherwise is undone.
_SMALL_VALUE = 1 << 16  # Of a larger one, only the digest is kept.
_STOPPED_BY_THE_HOST = ("ReplayDiverged", "NotResumable")
_WORKERS_A_STEP = 3
_MOST_NOTES = 20


class Stepping:
    """Lives for one turn."""

    def __init__(self, host: Host, turn: "Turn", libraries: Sequence[str] = ()) -> None:
        self._host, self._turn, self._wanted_libraries = host, turn, libraries
        self._run: WorkerRun | None = None
        self._is_closed = False

    def step(self, request: Request, on_output: OnOutput | None) -> Steps[ExecutionResult]:
        """Run a new step."""
        host, turn = self._host, self._turn
        if turn.line.head.pause or turn.unfinished_intent is not None:
            yield off_loop(settle, host, turn)
        keeper = StepKeeper(host, turn, turn.line.head.length + 1, request, Journal(host.config.max_journal_bytes))
        return (yield from self._on_worker(keeper, on_output))

    def resume(self, keeper: StepKeeper, on_output: OnOutput | None) -> Steps[ExecutionResult]:
        """Finish the step that has paused."""
        if result := keeper.refusal():
            result.notes = [*self._turn.line.head.untold, notes.UNDONE]
            yield off_loop(self._conclude, keeper, result, None, self._turn.line.head.libraries)
            return result
        return (yield from self._on_worker(keeper, on_output))

    def close(self) -> None:
        """End the step and its worker, from any thread."""
        self._is_closed = True
        if (run := self._run) and run.driver and run.driver.link:
            run.driver.link.close(SessionClosedError("the session was closed"))

    def _on_worker(self, keeper: StepKeeper, on_output: OnOutput | None) -> Steps[ExecutionResult]:
        host, line, idle = self._host, self._turn.line, idle_workers(self._host)
        libraries = _merged(line.head.libraries, self._wanted_libraries)
        worker = idle.take(line.key)
        if not (worker and worker.is_sound_for(line, libraries)):
            if worker:
                worker.close()
            worker = Worker(line.token, libraries, len(line.head.lost))
        try:
            return (yield from self._catch_up_and_run(worker, keeper, on_output))
        except BaseException as error:
            if not isinstance(error, CodemodeError) or (self._run and self._run.has_begun):
                worker.close()  # It may hold more than the record does.
            if self._turn.failure and isinstance(error, CodemodeError):
                raise self._turn.failure from None
            raise
        finally:
            if worker.link and not self._is_closed:
                idle.put(line.key, worker, host.config.session_idle_timeout)
            else:
                worker.close()

    def _catch_up_and_run(
        self, worker: Worker, keeper: StepKeeper, on_output: OnOutput | None
    ) -> Steps[ExecutionResult]:
        host, turn, journal = self._host, self._turn, keeper.journal
        catch_up, shown = CatchUp(host, turn, worker), dict(journal.shown)
        for workers_left in reversed(range(_WORKERS_A_STEP)):
            try:
                yield from catch_up.run()
            except OutOfTimeError:
                return keeper.failure(Status.TIMEOUT, _out_of_time(host))
            if self._is_closed:
                raise SessionClosedError("the session was closed")
            if keeper.earlier and not turn.line.head.pause:
                return (yield from self._lost_with_its_past(keeper))
            room = host.config.max_journal_bytes - worker.size
            if not keeper.earlier:
                yield from self._make_ready(keeper, worker, room)
            run = self._run = PausableStep(
                host, keeper.request, journal, on_output, keeper.decisions, keeper, worker=worker, turn=turn
            )
            result = yield from run.execute()
            # An executor drops idle workers, and we find that out only now. What nobody has seen can be done again.
            is_unseen = not (run.acted or turn.has_appended) and journal.shown == shown
            if not (has_lost_its_worker(result) and is_unseen and workers_left):
                break
        yield from self._end(run, keeper, result, room)
        return result

    def _make_ready(self, keeper: StepKeeper, worker: Worker, room: int) -> Steps[None]:
        host, request = self._host, keeper.request
        if worker.link is None and host.options.files:  # A view's files are for the first step.
            given = host.options.with_files(request.files)
            request.files = yield off_loop(files.load, given, host.config.max_files_bytes, host.config.max_file_count)
        keeper.journal.max_bytes = room - size_of(request)

    def _end(self, run: WorkerRun, keeper: StepKeeper, result: ExecutionResult, room: int) -> Steps[None]:
        turn, worker, error = self._turn, run.worker, result.error
        if turn.failure:
            raise turn.failure
        is_whole = result.status in _COMPLETE and not (error and error.type in _STOPPED_BY_THE_HOST)
        in_state = run.has_begun and is_whole and worker.link is not None
        if run.has_begun and not in_state:
            worker.close()
        if error and has_lost_its_worker(result):
            result.error = ScriptError("ExecutorLost", error.message.replace("the session has ended", "it was cut off"))
        if keeper.earlier and did_nothing(keeper, run.acted, result) and not in_state:
            return
        size = size_of(keeper.request) + keeper.journal.size + len(result.stdout)
        result.notes = list(turn.line.head.untold)
        if in_state and not (result.resumable and size <= room):
            result.resumable = False
            result.notes.append(notes.NOT_STORED)
        elif not (in_state or result.continuation or result.status is Status.REJECTED):
            result.notes.append(notes.UNDONE)
        libraries = worker.libraries if run.has_begun else turn.line.head.libraries
        yield off_loop(self._conclude, keeper, result, run.encoded_value, libraries, in_state=in_state)
        if worker.link:
            worker.length, worker.size = keeper.number, worker.size + in_state * size

    def _conclude(
        self,
        keeper: StepKeeper,
        result: ExecutionResult,
        value: bytes | None,
        libraries: tuple[str, ...],
        *,
        in_state: bool = False,
    ) -> None:
        head, record, ending = self._turn.line.head, keeper.record(), keeper.ending(result, value)
        if result.continuation:  # A model may never read the text of a pause, so the notes wait for the next.
            keeper.conclude(structs.replace(head, libraries=libraries), Whole(record, ending))
            return
        is_small = ending.value is not None and len(ending.value) <= _SMALL_VALUE
        ending = structs.replace(ending, value=ending.value if is_small else None, files={}, images=[])
        record = record if in_state and result.resumable else parts.without_data(record)
        whole = Whole(record, ending, in_state, outgrown=not result.resumable)
        keeper.conclude(structs.replace(head, libraries=libraries, untold=()), whole)

    def _lost_with_its_past(self, keeper: StepKeeper) -> Steps[ExecutionResult]:
        head = self._turn.line.head
        error = ScriptError("ReplayDiverged", "the paused step can't go on, as steps before it are gone")
        result = keeper.failure(Status.ERROR, error)
        result.notes = list(head.untold)
        yield off_loop(self._conclude, keeper, result, None, head.libraries)
        return result


def settle(host: Host, turn: "Turn") -> None:
    """Undo the step that has paused, or whose holder never finished it. This blocks."""
    head = turn.line.head
    number = head.settled + 1
    step = read_step(turn, number)
    if step is None:  # It never got as far as a call.
        step = Step(record_of(Request(turn.unfinished_intent or ""), host.view, Journal(0), host.config))
    how = "was cut off" if step.interrupted or not head.pause else "was waiting for approval, and is now withdrawn"
    stdout = parts.details_of(step.ending)["stdout"] if step.ending else ""
    result = ExecutionResult(Status.CRASHED, stdout=stdout, exit_code=1, error=ScriptError("CutOff", f"the step {how}"))
    untold = (*head.untold, notes.cut_off(number, how, step.calls))[-_MOST_NOTES:]
    if head.pause and not step.interrupted:
        head = structs.replace(head, withdrawn=(*head.withdrawn, head.pause)[-_MOST_NOTES:])
    head = structs.replace(head, length=number, status=Status.CRASHED.value, pause=b"", untold=untold)
    turn.save(head, number, Whole(parts.without_data(step.record), parts.ending_of(result, None)))


def _out_of_time(host: Host) -> ScriptError:
    limit = f"{host.config.max_catch_up_time:g} s (max_catch_up_time)"
    return ScriptError("CatchUpTimeout", f"this step didn't run, as rebuilding the session takes more than {limit}")


def _merged(stored: tuple[str, ...], wanted: Sequence[str]) -> tuple[str, ...]:
    """Old steps may import any library that the session has had, so only another version of one replaces it."""
    if not wanted:
        return stored
    by_project = {
        re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", each.strip())[0]).lower(): each for each in (*stored, *wanted)
    }
    return tuple(by_project.values())
