"""What a run gives back."""

import enum
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from codemode._util import files as file_transfer

CallStatus = Literal["ok", "error", "denied", "pending", "unknown"]


class Status(enum.StrEnum):
    """How a run ended."""

    OK = "ok"
    ERROR = "error"
    REJECTED = "rejected"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    CRASHED = "crashed"
    AWAITING_APPROVAL = "awaiting_approval"


@dataclass(frozen=True)
class ScriptError:
    """Why a run failed. Lines are the script's own."""

    type: str
    message: str
    line: int | None = None
    traceback: str = ""

    def __str__(self) -> str:
        place = f"line {self.line}: " if self.line else ""
        return f"{place}{self.type}: {self.message}".removesuffix(": ")


@dataclass(slots=True)
class ToolCall:
    """One call from a script to a tool. `unknown` means that it began and the run ended first."""

    id: str
    name: str
    arguments: dict[str, Any]
    status: CallStatus = "unknown"
    duration_ms: float = 0.0
    error: str | None = None
    replayed: bool = False
    """An earlier try made the call, and this one got the result from its record."""


@dataclass(frozen=True, slots=True)
class Usage:
    """What a run cost the executor. All is zero where the script never reached it, or it was lost."""

    cpu_ms: float = 0.0
    peak_memory_bytes: int = 0
    queued_ms: float = 0.0
    """The wait for a slot, which the run's time limit doesn't pay for."""


@dataclass(repr=False)
class ExecutionResult:
    """All that came of one run, or of one step of a session."""

    status: Status
    value: Any = None
    has_value: bool = False
    """Tells `result = None` from a script that gave no value."""
    stdout: str = ""
    stderr: str = ""
    truncated: bool = False
    exit_code: int = 0
    error: ScriptError | None = None
    tool_calls: list[ToolCall] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    images: list[bytes] = field(default_factory=list)
    correlation_id: str = ""
    duration_ms: float = 0.0
    continuation: bytes | None = None
    """Set when the run awaits approval. Store it, and pass it to `resume`."""
    resumable: bool = True
    """False if the run outgrew `max_journal_bytes`, after which it can't pause or fail over."""
    session_lost: bool = False
    """The session's variables and files are gone, and it runs nothing more."""
    notes: list[str] = field(default_factory=list, kw_only=True)
    """What has happened to a stored session's state, as `text` tells it."""
    max_text_length: int = field(default=16_000, compare=False)
    usage: Usage = field(default=Usage(), compare=False)
    variables: list[str] = field(default_factory=list, compare=False)
    """For a script that gave no value: a line for each variable that it set, with its type and size."""
    value_note: str = field(default="", compare=False)
    """Why the value, or a part of it, couldn't be read."""
    upcoming: list[ToolCall] = field(default_factory=list)
    """At a pause, the calls that need approval and would come next. `resume` takes their ids too."""
    continue_token: str | None = field(default=None, compare=False)
    """After a failure with effects, what a corrected script gives `tools['__continue__']`. `text` offers it."""
    result_shapes: dict[str, str] = field(default_factory=dict, compare=False)
    """After a failure, the keys and types of what each tool returned, as `text` shows them."""

    @property
    def success(self) -> bool:
        """Whether the script ran to its end."""
        return self.status is Status.OK

    @property
    def pending(self) -> list[ToolCall]:
        """The calls that wait for approval."""
        return [call for call in self.tool_calls if call.status == "pending"]

    @property
    def text(self) -> str:
        """All that a model needs next, in at most `max_text_length` characters."""
        from codemode.runs.text import for_model

        return for_model(self)

    def save_files(self, directory: str | os.PathLike[str]) -> list[Path]:
        """Write `files` below a directory, never through a link, and return their paths."""
        return file_transfer.save(self.files, Path(directory))

    def __repr__(self) -> str:
        from codemode.runs.text import summary

        return summary(self)

    def _repr_html_(self) -> str:
        from codemode.runs.text import for_notebook

        return for_notebook(self)


@dataclass(frozen=True)
class SessionStep:
    """One step in the history of a stored session."""

    number: int
    code: str
    status: Status | None
    """None while the step is under way, or until its session finds that its process has died."""
    stdout: str
    tool_calls: list[ToolCall]
    kept: bool
    """Whether the session's state has what the step did."""


@dataclass
class RunEvent:
    """What `on_run` is told. It has a result, or else the exception that the caller gets."""

    code: str
    """Empty for a continuation that couldn't be opened."""
    tenant: str | None = None
    context: Any = None
    session_id: str | None = None
    result: ExecutionResult | None = None
    exception: BaseException | None = None
