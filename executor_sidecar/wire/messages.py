"""What a host and an executor say to each other, as plain values. proto/executor.proto gives their meaning.

A link carries them, over gRPC or over a worker's own socket, so a run needn't know which lies below it.
"""

from typing import Literal

from msgspec import Struct, field

Language = Literal["PYTHON", "PYTHON_VERBATIM", "JAVASCRIPT"]
Ending = Literal["OK", "ERROR", "REJECTED", "TIMEOUT", "OUT_OF_MEMORY", "CRASHED"]
StopReason = Literal["paused", "cancelled", "diverged"]
RAN_SHORT = "the executor ran short of"  # How the failure of a run begins that was ended to make room for others.


class Limits(Struct, frozen=True):
    """The bounds of one run. 0 leaves a bound to the executor."""

    max_output_bytes: int = 0
    max_value_bytes: int = 0
    max_files_bytes: int = 0
    max_file_count: int = 0
    max_tool_calls: int = 0
    max_memory_bytes: int = 0
    max_disk_bytes: int = 0
    max_timeout: float = 0
    max_concurrent_runs: int = 0  # Of the run's tenant, as is max_sessions.
    max_sessions: int = 0


class Wheel(Struct, frozen=True):
    """A library's file on the host. The link uploads it if the executor lacks it."""

    path: str
    sha256: str


class Start(Struct, kw_only=True):
    """Begins a run, with all that it needs."""

    code: str
    language: Language = "PYTHON"
    timeout: float = 0
    replay_time: float = 0
    env: dict[str, str] = {}
    correlation_id: str = ""
    tenant: str = ""
    seed: bytes = b""
    session: bool = False
    stored: bool = False
    hurried: bool = False
    looks_ahead: bool = False
    dialect: bytes = b""
    needs_dialect: bool = False  # An executor that doesn't know dialects must refuse the run.
    depth: int = 0
    limits: Limits = Limits()
    wheels: list[Wheel] = []
    files: dict[str, bytes] = {}
    inputs: bytes = b""
    clock: list[bytes] = []


class Reply(Struct):
    """The whole answer to the call with this id."""

    id: int
    payload: bytes


class Probe(Struct):
    """Asks whether the script can go on without another reply."""


class Hold(Struct):
    """Stops or restarts the run's clock."""

    held: bool


class Stop(Struct):
    """Ends the script now. Finished still follows."""

    reason: StopReason


class Started(Struct):
    """The script has a worker, under this time limit and these bounds."""

    timeout: float
    limits: Limits
    dialect: bool = False


class Output(Struct):
    """What the script wrote, after `skipped` bytes that were dropped."""

    stderr: bool
    data: bytes
    skipped: int = 0


class Piece(Struct):
    """Up to PIECE_BYTES of a payload. A call has an id, and a file a name."""

    kind: Literal["call", "clock", "value", "image", "file"]
    data: bytes
    more: bool = False
    id: int = 0
    name: str = ""


class Stalled(Struct):
    """Answers a Probe."""

    stalled: bool


class Abandoned(Struct):
    """The script no longer waits for the call with this id."""

    id: int


class Failure(Struct):
    """Why a script failed. `line` is 0 where no line is to blame."""

    type: str
    message: str
    line: int = 0
    traceback: str = ""


class Usage(Struct, frozen=True):
    """What a run cost the executor."""

    cpu_ms: float = 0
    peak_memory_bytes: int = 0
    queued_ms: float = 0


class Finished(Struct):
    """A run's last message."""

    status: Ending
    exit_code: int = 0
    error: Failure | None = None
    session_alive: bool = False
    usage: Usage = Usage()
    variables: list[str] = []
    value_note: str = ""


class Load(Struct):
    """How busy an executor is."""

    running: int = 0
    queued: int = 0
    sessions: int = 0
    warm_workers: int = 0
    max_running: int = 0
    max_sessions: int = 0


class Description(Struct):
    """What an executor is and has."""

    protocol: int = 0
    python_version: str = ""
    platforms: list[str] = []
    markers: dict[str, str] = {}
    packages: dict[str, str] = {}
    javascript: bool = False
    landlock_abi: int = 0
    seccomp: bool = False
    load: Load = field(default_factory=Load)


HostMessage = Start | Reply | Probe | Hold | Stop
ExecutorMessage = Started | Output | Piece | Stalled | Abandoned | Finished
