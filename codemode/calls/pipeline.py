"""The application's side of a call: check it, ask about it, and invoke its tool.

    decode -> resolve -> validate -> match -> approve -> write ahead -> middleware -> tool -> encode -> record -> reply

The run machine decides which of the three jobs comes next. Each gives one report, whatever raises.
"""

import inspect
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from codemode._util import steps, threads
from codemode._util.steps import Steps, calling, off_loop
from codemode.calls import overdue, second_try, showing
from codemode.calls.call import (
    MAY_HAVE_RUN,
    RAN_BUT,
    Approved,
    Arguments,
    Call,
    Checked,
    Job,
    Outcome,
    Report,
    Stage,
    denial,
    failure,
)
from codemode.catalogue.meta_tools import meta_tool
from codemode.config import ClientConfig
from codemode.context import active_call
from codemode.errors import ComponentNotFoundError, OutcomeUnknownError
from codemode.record.packed import Packed, arguments_of
from codemode.registry.lazy import SCALARS, is_small, read_iterators
from codemode.registry.tools import ToolSpec
from codemode.registry.view import CONTINUE, META_TOOLS, View
from codemode.result import ToolCall
from executor_sidecar.wire import codec

Middleware = Callable[[ToolCall, Callable[..., Any]], Any]
Approver = Callable[[ToolCall], Any]

# An event loop may check or encode this much itself.
_SMALL_BYTES = 1 << 16
# Once the arguments in a run's record take this much memory, it keeps all but the smallest as bytes.
_UNPACKED_BYTES = 32 << 20
_NEVER_PACKED_BYTES = 2048
_PLAIN = SCALARS | {list, dict, tuple}


class Keeper(Protocol):
    """Makes a run's record outlive its process. Both methods may block."""

    def begin(self, call: Call) -> None:
        """Called before the tool. If this raises, the call isn't made."""

    def finish(self, outcome: Outcome) -> None:
        """Called before the script sees the outcome. If this raises, the script is told that it is unknown."""


@dataclass
class Pipeline:
    """Does the jobs of one run's calls."""

    config: ClientConfig
    view: View
    middleware: Sequence[Middleware] = ()
    approver: Approver | None = None
    keeper: Keeper | None = None
    tenant: str | None = None
    recall: second_try.Recall | None = None  # Opens the token of a second try. Sessions have no second try.
    max_value_bytes: int = 0
    dialect: codec.Dialect | None = None
    under_way: overdue.UnderWay = field(default_factory=dict)
    _recorded_bytes: int = 0
    _meta_tools: dict[str, ToolSpec] = field(default_factory=dict)

    def needs_thread(self, job: Job) -> bool:
        """False if the job only awaits, and so can run on an event loop."""
        if job.stage is Stage.ASKING:
            return not (self.approver and steps.is_async(self.approver))
        if job.stage is Stage.CHECKING and job.call.decoded is None and self._may_be_heavy(job.call):
            return True
        if self.middleware:
            return not steps.is_async(self.middleware[0])
        spec = self.view.get(job.call.entry.call.name)
        return not (spec and spec.is_async)

    def do(self, job: Job) -> Steps[Report]:
        """The job's steps. They run in a context of their own."""
        call = job.call
        self.under_way[call] = call.entry.call.name
        try:
            if job.stage is Stage.CHECKING:
                return (yield from self._check(call))
            return (yield from self._invoke(call) if job.stage is Stage.RUNNING else self._ask(call))
        finally:
            del self.under_way[call]

    def _may_be_heavy(self, call: Call) -> bool:
        return len(call.payload) > _SMALL_BYTES or bool(self.dialect and self.dialect.has_frames)

    def _check(self, call: Call) -> Steps[Checked | Outcome]:
        name = call.entry.call.name
        try:
            _, args, arguments, call.size = call.decoded or self._decode(call)
        except codec.CodecError as error:
            return failure(call, f"{name[:200]} wasn't called: its arguments can't be taken, as {error}", error)
        call.decoded = None
        recorded: Packed | None = None
        self._recorded_bytes += call.size
        packs = self._recorded_bytes > _UNPACKED_BYTES and call.size > _NEVER_PACKED_BYTES
        try:
            if name == CONTINUE and name not in self.view:
                opened: Outcome = yield off_loop(
                    second_try.open_token, call, [*args, *arguments.values()], self.recall, self.view
                )
                return opened
            spec = call.spec = self._find(name)
            if refusal := overdue.refusal(self.tenant, name, self.config.max_overdue_calls):
                outcome = failure(call, refusal)
            else:
                active_call.set(ToolCall(call.entry.call.id, name, arguments))
                arguments = spec.parameters.bind(args, arguments)
                # The tool gets its own copy of the arguments, so that it can't change those in the record.
                if packs:
                    call.given, recorded = arguments, Packed.of(name, arguments)
                elif SCALARS.issuperset(map(type, arguments.values())):
                    call.given = dict(arguments)
                else:
                    call.given = spec.parameters.bind(*self._decode(call)[1:3])
                call.validated = spec.parameters.validate(call.given)
                if call.compared and name not in META_TOOLS:
                    call.likeness = second_try.likeness(arguments, call.validated)
                if call.decision or (spec.requires_approval and (yield from _needs_approval(spec, call.validated))):
                    return _for_approval(call, packs)
                coerced = _coerced_scalars(arguments, call.validated)
                kept = Packed(recorded.data, coerced) if recorded else arguments | coerced
                return Checked(call, kept, "needs no approval")
        except ComponentNotFoundError as error:
            outcome = failure(call, str(error))
        except BaseException as error:
            outcome = failure(call, f"{name}: invalid arguments: {_words(error)}", error)
        outcome.arguments = recorded or (_packed_or_nothing(name, arguments) if packs else arguments)
        return outcome

    def _decode(self, call: Call) -> codec.DecodedCall:
        return codec.decode_call(call.payload, self.config.max_value_items, self.dialect)

    def _ask(self, call: Call) -> Steps[Approved | Outcome]:
        assert self.approver
        recorded = call.entry.call
        try:
            active_call.set(question := ToolCall(recorded.id, recorded.name, showing.copied(arguments_of(recorded))))
            return Approved(call) if (yield calling(self.approver, question)) else denial(call)
        except BaseException as error:
            return denial(call, f": the approver raised {type(error).__name__}({_words(error)!r})")

    def _invoke(self, call: Call) -> Steps[Outcome]:
        name = call.entry.call.name
        try:
            if self.keeper:
                yield off_loop(self.keeper.begin, call)
        except BaseException as error:  # Its message names the store, which is none of the script's business.
            return failure(call, f"{name} wasn't called, as the call couldn't be recorded ({type(error).__name__})")
        began = time.perf_counter()
        outcome = yield from self._outcome(call)
        outcome.duration_ms = 1000 * (time.perf_counter() - began)
        try:
            if self.keeper:
                yield off_loop(self.keeper.finish, outcome)
        except BaseException as error:
            message = f"{name} ran, but its outcome couldn't be recorded ({type(error).__name__})"
            return failure(call, message, status="unknown")
        return outcome

    def _outcome(self, call: Call) -> Steps[Outcome]:
        recorded = call.entry.call
        try:
            if self.middleware:
                active_call.set(seen := ToolCall(recorded.id, recorded.name, showing.copied(_for_middleware(call))))
                value = yield from self._through_middleware(0, call, seen)
            else:
                given = call.given | _coerced_scalars(call.given, call.validated)
                active_call.set(ToolCall(recorded.id, recorded.name, given))
                value = yield from self._call_tool(call.spec, call.validated)
            try:
                reply = self._encode(value) if is_small(value) else (yield off_loop(self._encode, value))
            except codec.CodecError as error:
                return failure(call, f"{recorded.name}{RAN_BUT}{error}", error)
            return Outcome(call, "ok", reply)
        except BaseException as error:
            if isinstance(error, ComponentNotFoundError) and not call.entered:
                return failure(call, _words(error))
            culprit = recorded.name
            if call.entered and not _cuts_off(error):
                culprit += f"{RAN_BUT if call.returned else MAY_HAVE_RUN}its middleware"
            message = f"{culprit} raised {type(error).__name__}: {_words(error)}"
            return failure(call, message, error, "unknown" if _cuts_off(error) else "error")

    def _through_middleware(self, index: int, call: Call, seen: ToolCall) -> Steps[Any]:
        if index == len(self.middleware):
            if call.reached_tool and call.entry.shown_whole:
                yield off_loop(showing.restore, call)
            call.reached_tool = True
            return (yield from self._inside_middleware(call, (yield from _revised(call, seen.arguments))))

        def proceed(changed: ToolCall | None = None) -> Any:
            rest = self._through_middleware(index + 1, call, changed or seen)
            return steps.run_async(rest) if threads.running_loop() else steps.run(rest)

        return (yield from self._collected((yield calling(self.middleware[index], seen, proceed))))

    def _inside_middleware(self, call: Call, validated: Arguments) -> Steps[Any]:
        """Notes how far the tool got, since middleware may raise after it, or give up waiting for it."""
        call.entered += 1
        try:
            value = yield from self._call_tool(call.spec, validated)
            # A generator's body must run inside the middleware, which may hold a transaction open for it.
            value = value if is_small(value) else (yield off_loop(self._read, value))
        except Exception as error:
            call.entered -= not _cuts_off(error)
            raise
        call.returned += 1
        return value

    def _call_tool(self, spec: ToolSpec, validated: Arguments) -> Steps[Any]:
        if not threads.running_loop():
            value = threads.settle(spec.parameters.call(validated))
        elif spec.is_async:
            value = yield calling(spec.parameters.call, validated, may_block=False)
        else:
            value = yield calling(self._call_on_thread, spec, validated)
        return value if type(value) in _PLAIN else (yield from self._collected(value))

    def _call_on_thread(self, spec: ToolSpec, validated: Arguments) -> Any:
        """Cancelling the job that waits for this thread doesn't end it, so it is counted by itself."""
        self.under_way[thread := object()] = spec.name
        try:
            return spec.parameters.call(validated)
        finally:
            del self.under_way[thread]

    def _collected(self, value: Any) -> Steps[Any]:
        return (yield calling(_collect, value, self.max_value_bytes)) if inspect.isasyncgen(value) else value

    def _read(self, value: Any) -> Any:
        try:
            return read_iterators(value, self.max_value_bytes)
        except RecursionError:  # The value contains itself, which encoding it reports.
            return value

    def _encode(self, value: Any) -> bytes:
        return codec.encode([True, value], self.max_value_bytes, place="its result", envelope=1, dialect=self.dialect)

    def _find(self, name: str) -> ToolSpec:
        if name not in META_TOOLS:
            return self.view.spec(name)
        if name not in self._meta_tools:
            self._meta_tools[name] = meta_tool(name, self.view, self.config)
        return self._meta_tools[name]


def _cuts_off(error: BaseException) -> bool:
    return isinstance(error, OutcomeUnknownError) or threads.is_cancellation(error)


def _for_approval(call: Call, packs: bool) -> Checked:
    is_held = call.decision and showing.hold_to_approval(call)
    shown = showing.shown(call, call.validated)
    kept = Packed.of(call.entry.call.name, shown) if packs else shown
    if not call.decision:
        return Checked(call, kept, "needs approval")
    return Checked(call, kept, "as approved" if is_held else "changed since approval")


def _packed_or_nothing(name: str, arguments: Arguments) -> Packed | Arguments:
    try:
        return Packed.of(name, arguments)
    except Exception:  # A forged frame may decode and yet not encode.
        return {}


def _needs_approval(spec: ToolSpec, validated: Arguments) -> Steps[bool]:
    if not callable(spec.requires_approval):
        return spec.requires_approval
    try:
        return bool((yield calling(spec.requires_approval, validated)))
    except Exception:  # A predicate that can't tell must not wave the call through.
        return True


def _for_middleware(call: Call) -> Arguments:
    """What middleware sees: the arguments that the script gave, in the form that the record has them."""
    recorded = arguments_of(call.entry.call)
    return {name: recorded.get(name, value) for name, value in call.given.items()}


def _revised(call: Call, final: Arguments) -> Steps[Arguments]:
    """The tool's arguments after the middleware. Only those that it changed are validated again."""
    before = _for_middleware(call)
    changed = {name for name in final if name not in before or not showing.same(final[name], before[name])}
    if not changed and before.keys() == final.keys():
        return call.validated
    if call.entry.shown_whole and (altered := [name for name in before if name in changed or name not in final]):
        raise PermissionError(f"middleware changed {altered[0]!r} in a call that needs approval")
    given = {name: final[name] if name in changed else call.given[name] for name in final}
    revised = call.spec.parameters.revise(call.validated, given, changed)
    if not call.entry.shown_whole and (yield from _needs_approval(call.spec, revised)):
        raise PermissionError(f"middleware changed {min(changed or before)!r} in a call that needs approval")
    return revised


def _coerced_scalars(arguments: Arguments, validated: Arguments) -> Arguments:
    """The arguments that validation turned into a number or text of another type. The record shows them as that."""
    coerced = {}
    for name, given in arguments.items():
        if type(checked := validated.get(name)) is not type(given) and type(checked) in (bool, int, float, str):
            coerced[name] = checked
    return coerced


async def _collect(items: AsyncIterator[Any], limit: int) -> list[Any]:
    collected = []
    async for item in items:
        collected.append(item)
        if len(collected) > limit:
            raise OverflowError(f"an iterator gave more than {limit:,} items")
    return collected


def _words(error: BaseException) -> str:
    try:
        return str(error)
    except BaseException:
        return "(its message can't be read)"
