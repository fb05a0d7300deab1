"""What a step is written as. Later releases must read these, so a field that is added needs a default.

A step that has ended is one `Whole`. One that is under way is a `Whole` and then a `Progress` for each write.
"""

import hashlib
from dataclasses import dataclass, field, fields
from typing import Any

from msgspec import Struct, structs

from codemode.config import ClientConfig
from codemode.record.continuation import Record, SavedCall, restored_call
from codemode.result import ExecutionResult, ScriptError, Status, ToolCall, Usage
from executor_sidecar.wire import codec

_UNLIMITED = 1 << 62
# A result's other fields are plain data, and go into `Ending.details` under their names.
_SET_APART = {"status", "value", "error", "usage", "files", "images", "continuation", "tool_calls", "upcoming"}
_DETAILS = [each.name for each in fields(ExecutionResult) if each.name not in {*_SET_APART, "max_text_length"}]


class Ending(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A result, without the calls that its record holds."""

    status: Status
    details: bytes  # In the value codec, as is `value`.
    value: bytes | None = None
    value_digest: bytes = b""
    files: dict[str, bytes] = {}
    images: list[bytes] = []
    continuation: bytes | None = None


class Whole(Struct, tag="whole", forbid_unknown_fields=True, omit_defaults=True):
    """A step's record, and its result if it has ended or paused."""

    record: Record
    ending: Ending | None = None
    in_state: bool = False  # It has changed its session's state, and wasn't undone.
    outgrown: bool = False  # It is past max_journal_bytes, so the record lacks what a replay needs.


class Progress(Struct, tag="progress", forbid_unknown_fields=True, omit_defaults=True):
    """What has happened since the part before. Calls are named by their ids."""

    calls: list[SavedCall] = []
    begun: str = ""
    ended: str = ""
    replied: list[str] = []
    abandoned: list[str] = []
    clock: list[bytes] = []
    decisions: dict[str, bool] = {}
    elapsed: float = 0
    journal_bytes: int = 0
    outgrown: bool = False


Part = Whole | Progress


@dataclass
class Step:
    """A step's parts, put together."""

    record: Record
    ending: Ending | None = None  # That of its pause, if it was resumed and then interrupted.
    in_state: bool = False
    outgrown: bool = False
    interrupted: bool = False  # It has made progress that no ending covers.
    decisions: dict[str, bool] = field(default_factory=dict)
    cut_off: set[str] = field(default_factory=set)  # The calls that were begun and have no outcome.

    @classmethod
    def of(cls, parts: list[Any]) -> "Step":
        """From a Whole and the Progress after it."""
        whole, *later = parts
        step = cls(whole.record, whole.ending, whole.in_state, whole.outgrown, bool(later))
        if later:
            step._add(later)
        return step

    @property
    def calls(self) -> list[ToolCall]:
        """New objects each time."""
        return [restored_call(call).call for call in self.record.calls]

    def result(self, config: ClientConfig) -> ExecutionResult:
        """The result that it ended or paused with."""
        assert self.ending
        ending, details = self.ending, details_of(self.ending)
        error, usage = details.pop("error"), details.pop("usage")
        result = ExecutionResult(ending.status, **{name: details[name] for name in _DETAILS if name in details})
        result.error, result.usage = error and ScriptError(*error), Usage(*usage)
        result.files, result.images, result.continuation = ending.files, ending.images, ending.continuation
        if ending.value is not None:
            result.value = codec.decode(ending.value, max_items=_UNLIMITED, dialect=self.record.dialect)
        result.tool_calls, result.max_text_length = self.calls, config.max_text_length
        if ending.continuation:
            result.upcoming = [restored_call(call).call for call in self.record.upcoming]
        return result

    def _add(self, later: list[Progress]) -> None:
        record = self.record
        calls = {call.id: call for call in record.calls}
        replied, clock = [record.calls[position].id for position in record.reply_order], list(record.clock)
        ended: list[str] = []
        for progress in later:
            calls |= {call.id: call for call in progress.calls}
            replied += progress.replied
            ended.append(progress.ended)
            clock += progress.clock
            self.decisions |= progress.decisions
            self.cut_off.add(progress.begun)
            self.cut_off -= {progress.ended, ""}
            self.outgrown |= progress.outgrown
        for id in {id for progress in later for id in progress.abandoned} & calls.keys():
            calls[id] = structs.replace(calls[id], abandoned=True)
        positions = {id: position for position, (id, call) in enumerate(calls.items()) if call.reply is not None}
        self.record = structs.replace(
            record,
            calls=list(calls.values()),
            # An outcome that was written just before its process died may not have been sent. It comes last.
            reply_order=[positions[id] for id in dict.fromkeys(replied + ended) if id in positions],
            clock=clock,
            elapsed=later[-1].elapsed,
            journal_bytes=later[-1].journal_bytes,
        )


def ending_of(result: ExecutionResult, value: bytes | None) -> Ending:
    """`value` is the result's, as the script sent it."""
    details = {name: getattr(result, name) for name in _DETAILS}
    details |= {"error": result.error and _values(result.error), "usage": _values(result.usage)}
    value = value if result.has_value else None
    digest = b"" if value is None else hashlib.sha256(value).digest()
    encoded = codec.encode(details, _UNLIMITED)
    return Ending(result.status, encoded, value, digest, result.files, result.images, result.continuation)


def details_of(ending: Ending) -> dict[str, Any]:
    """The plain fields of its result, such as `stdout`."""
    details: dict[str, Any] = codec.decode(ending.details)
    return details


def without_replies(record: Record) -> Record:
    """For a step that won't be run again. Its calls stay listed."""
    calls = [structs.replace(call, reply=None, payload=b"", earlier=b"") for call in record.calls]
    return structs.replace(record, calls=calls, reply_order=[], clock=[], env={}, upcoming=[])


def without_data(record: Record) -> Record:
    """Like `without_replies`, for a step whose inputs and files won't be compared either."""
    return structs.replace(without_replies(record), inputs=b"", files={})


def _values(data: ScriptError | Usage) -> list[Any]:
    return [getattr(data, each.name) for each in fields(data)]
