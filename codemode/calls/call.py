"""A tool call's states, the jobs that move it on, and what each job reports."""

import builtins
import enum
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from codemode._util.text import shorten
from codemode.record.journal import Entry
from codemode.record.packed import Packed
from codemode.registry.tools import ToolSpec
from codemode.result import CallStatus, ToolCall
from executor_sidecar.wire import codec

Arguments = dict[str, Any]
_MAX_MESSAGE = 4000
# These follow the tool's name in a call's error. No other message of the host begins so, and a tool's own words come
# later. The error is the one mark that every continuation and stored step has, back to the first release.
RAN_BUT = " ran, but "  # It took effect all the same.
MAY_HAVE_RUN = " may have run, but "
HELD_BACK = " was held back"  # A second try refused it.
STAND_IN = codec.encode([True], 16)  # The reply with no result, for a script that is looking ahead.


class Stage(enum.IntEnum):
    """Where a call stands, within one attempt at its run."""

    HELD = enum.auto()  # New calls wait until a replay has caught up with the record.
    QUEUED = enum.auto()  # It waits for one of max_concurrent_calls.
    CHECKING = enum.auto()
    IN_DOUBT = enum.auto()  # In a second try, it waits for the script to repeat its tool's earlier calls.
    IN_LINE = enum.auto()  # The approver is asked about one call at a time.
    ASKING = enum.auto()
    RUNNING = enum.auto()  # The only stage in which an effect can happen.
    ANSWERED = enum.auto()
    PENDING = enum.auto()  # It waits for approval, so the run will pause.
    DROPPED = enum.auto()  # It never began and leaves no record. A replay may ask for it again.


NEXT_STAGES = {
    Stage.HELD: {Stage.QUEUED, Stage.DROPPED},
    Stage.QUEUED: {Stage.CHECKING, Stage.ANSWERED, Stage.DROPPED},
    Stage.CHECKING: {Stage.RUNNING, Stage.IN_DOUBT, Stage.IN_LINE, Stage.PENDING, Stage.ANSWERED, Stage.DROPPED},
    Stage.IN_DOUBT: {Stage.RUNNING, Stage.IN_LINE, Stage.PENDING, Stage.ANSWERED, Stage.DROPPED},
    Stage.IN_LINE: {Stage.ASKING, Stage.ANSWERED, Stage.DROPPED},
    Stage.ASKING: {Stage.RUNNING, Stage.ANSWERED, Stage.DROPPED},
    Stage.RUNNING: {Stage.ANSWERED},
    Stage.ANSWERED: set(),
    Stage.PENDING: set(),
    Stage.DROPPED: set(),
}


class Likeness(NamedTuple):
    """What a second try compares a call by."""

    forms: list[bytes]  # Calls to one tool are equal if they share one of these digests.
    arguments: dict[str, str]  # As text, to show a difference.


@dataclass(slots=True, eq=False)
class Call:
    """A call that the record can't answer. The run machine owns it, and has at most one job under way for it."""

    entry: Entry
    wire_id: int
    payload: bytes
    decoded: codec.DecodedCall | None  # Only a small call's. The check decodes the others.
    asked: float
    size: int  # The bytes of memory that its arguments take, or may take until the check has decoded them.
    decision: bool | None = None  # What a person decided about the arguments that the entry shows.
    recorded: bool = False  # An earlier attempt left the entry.
    may_run: bool = True  # False if it came too long after another call began to wait for approval.
    stage: Stage = Stage.HELD
    level: int = 0  # How many times the script wrote `.anew`.
    compared: bool = False  # It belongs to a second try, so its check works out its likeness.
    likeness: Likeness | None = None
    reached_tool: bool = False  # Middleware may call `proceed` again, to retry.
    # How often middleware has reached the tool: all that didn't plainly raise, and those of them that returned.
    entered: int = 0
    returned: int = 0
    # The check sets these, for the jobs that follow it.
    spec: ToolSpec = field(init=False)
    given: Arguments = field(init=False)
    validated: Arguments = field(init=False)

    def move(self, stage: Stage) -> None:
        """The only way to another stage, so no call can run twice."""
        if stage not in NEXT_STAGES[self.stage]:
            raise RuntimeError(f"a call can't go from {self.stage.name} to {stage.name}")
        self.stage = stage

    def release(self) -> None:
        """Let go of the arguments. A long run would otherwise keep several copies of them all."""
        self.payload, self.decoded, self.given, self.validated = b"", None, {}, {}


@dataclass(slots=True)
class Job:
    """Work that runs the application's code, and so happens outside the run machine. It gives one report."""

    stage: Stage  # CHECKING, ASKING or RUNNING.
    call: Call


@dataclass(slots=True)
class Checked:
    """The arguments are valid. `arguments` is the record's copy, which no tool or middleware holds."""

    call: Call
    arguments: Arguments | Packed
    verdict: Literal["needs no approval", "needs approval", "as approved", "changed since approval"]


@dataclass(slots=True)
class Approved:
    """The approver said yes."""

    call: Call


@dataclass(slots=True)
class Outcome:
    """How a call ended, and the reply that tells the script."""

    call: Call
    status: CallStatus
    reply: bytes
    error: str | None = None
    duration_ms: float = 0
    arguments: Arguments | Packed | None = None
    raised: str = ""  # The class of the exception behind a failure.
    earlier: bytes = b""  # The failed run's record, in answer to `__continue__`.

    @property
    def was_cancelled(self) -> bool:
        """Whether the tool's task was cancelled before it had an outcome of its own."""
        return self.status == "unknown" and not self.raised


Report = Checked | Approved | Outcome


def failure(call: Call, message: str, cause: BaseException | None = None, status: CallStatus = "error") -> Outcome:
    """The script gets a ToolError, which is also of the cause's nearest built-in type."""
    message = shorten(message, _MAX_MESSAGE)
    kinds = type(cause).__mro__ if isinstance(cause, Exception) else ()
    builtin = next((kind.__name__ for kind in kinds if getattr(builtins, kind.__name__, None) is kind), None)
    return Outcome(call, status, failure_reply(message, builtin), message, raised=kinds[0].__name__ if kinds else "")


def effect_of(call: ToolCall) -> Literal["ok", "unknown"] | None:
    """Whether a call took effect, or may have. None if it didn't. A call can fail after its tool has returned."""
    error = call.error or ""
    if call.status == "ok" or (call.status == "error" and error.startswith(call.name + RAN_BUT)):
        return "ok"
    return "unknown" if call.status == "unknown" or error.startswith(call.name + MAY_HAVE_RUN) else None


def denial(call: Call, reason: str = "") -> Outcome:
    """The outcome of a call that wasn't approved."""
    return failure(call, f"the call to {call.entry.call.name} was denied{reason}", status="denied")


def failure_reply(message: str, builtin: str | None = None) -> bytes:
    """A reply that raises in the script."""
    return codec.encode([False, message, builtin], 1 << 20)
