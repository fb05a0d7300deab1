from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Language(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PYTHON: _ClassVar[Language]
    PYTHON_VERBATIM: _ClassVar[Language]
    JAVASCRIPT: _ClassVar[Language]

class Status(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CRASHED: _ClassVar[Status]
    OK: _ClassVar[Status]
    ERROR: _ClassVar[Status]
    REJECTED: _ClassVar[Status]
    TIMEOUT: _ClassVar[Status]
    OUT_OF_MEMORY: _ClassVar[Status]
PYTHON: Language
PYTHON_VERBATIM: Language
JAVASCRIPT: Language
CRASHED: Status
OK: Status
ERROR: Status
REJECTED: Status
TIMEOUT: Status
OUT_OF_MEMORY: Status

class HostMessage(_message.Message):
    __slots__ = ("events",)
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    events: _containers.RepeatedCompositeFieldContainer[HostEvent]
    def __init__(self, events: _Optional[_Iterable[_Union[HostEvent, _Mapping]]] = ...) -> None: ...

class ExecutorMessage(_message.Message):
    __slots__ = ("events",)
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    events: _containers.RepeatedCompositeFieldContainer[ExecutorEvent]
    def __init__(self, events: _Optional[_Iterable[_Union[ExecutorEvent, _Mapping]]] = ...) -> None: ...

class HostEvent(_message.Message):
    __slots__ = ("start", "inputs", "clock", "file", "wheel", "go", "reply", "probe", "hold", "stop")
    START_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    CLOCK_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    WHEEL_FIELD_NUMBER: _ClassVar[int]
    GO_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    HOLD_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    start: Start
    inputs: Piece
    clock: Piece
    file: FilePiece
    wheel: FilePiece
    go: Signal
    reply: Piece
    probe: Signal
    hold: bool
    stop: Signal
    def __init__(self, start: _Optional[_Union[Start, _Mapping]] = ..., inputs: _Optional[_Union[Piece, _Mapping]] = ..., clock: _Optional[_Union[Piece, _Mapping]] = ..., file: _Optional[_Union[FilePiece, _Mapping]] = ..., wheel: _Optional[_Union[FilePiece, _Mapping]] = ..., go: _Optional[_Union[Signal, _Mapping]] = ..., reply: _Optional[_Union[Piece, _Mapping]] = ..., probe: _Optional[_Union[Signal, _Mapping]] = ..., hold: bool = ..., stop: _Optional[_Union[Signal, _Mapping]] = ...) -> None: ...

class ExecutorEvent(_message.Message):
    __slots__ = ("wheels_wanted", "started", "output", "call", "clock", "value", "image", "file", "stalled", "abandoned", "finished")
    WHEELS_WANTED_FIELD_NUMBER: _ClassVar[int]
    STARTED_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    CLOCK_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    STALLED_FIELD_NUMBER: _ClassVar[int]
    ABANDONED_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    wheels_wanted: WheelsWanted
    started: Started
    output: Output
    call: Piece
    clock: Piece
    value: Piece
    image: Piece
    file: FilePiece
    stalled: bool
    abandoned: int
    finished: Finished
    def __init__(self, wheels_wanted: _Optional[_Union[WheelsWanted, _Mapping]] = ..., started: _Optional[_Union[Started, _Mapping]] = ..., output: _Optional[_Union[Output, _Mapping]] = ..., call: _Optional[_Union[Piece, _Mapping]] = ..., clock: _Optional[_Union[Piece, _Mapping]] = ..., value: _Optional[_Union[Piece, _Mapping]] = ..., image: _Optional[_Union[Piece, _Mapping]] = ..., file: _Optional[_Union[FilePiece, _Mapping]] = ..., stalled: bool = ..., abandoned: _Optional[int] = ..., finished: _Optional[_Union[Finished, _Mapping]] = ...) -> None: ...

class Piece(_message.Message):
    __slots__ = ("id", "data", "more")
    ID_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    id: int
    data: bytes
    more: bool
    def __init__(self, id: _Optional[int] = ..., data: _Optional[bytes] = ..., more: bool = ...) -> None: ...

class FilePiece(_message.Message):
    __slots__ = ("name", "data", "more")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    name: str
    data: bytes
    more: bool
    def __init__(self, name: _Optional[str] = ..., data: _Optional[bytes] = ..., more: bool = ...) -> None: ...

class Signal(_message.Message):
    __slots__ = ("reason",)
    REASON_FIELD_NUMBER: _ClassVar[int]
    reason: str
    def __init__(self, reason: _Optional[str] = ...) -> None: ...

class Start(_message.Message):
    __slots__ = ("protocol", "code", "language", "timeout", "env", "correlation_id", "seed", "session", "depth", "limits", "wheels", "replay_time", "tenant", "stored", "hurried", "dialect", "looks_ahead")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    LANGUAGE_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    CORRELATION_ID_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    WHEELS_FIELD_NUMBER: _ClassVar[int]
    REPLAY_TIME_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    STORED_FIELD_NUMBER: _ClassVar[int]
    HURRIED_FIELD_NUMBER: _ClassVar[int]
    DIALECT_FIELD_NUMBER: _ClassVar[int]
    LOOKS_AHEAD_FIELD_NUMBER: _ClassVar[int]
    protocol: int
    code: str
    language: Language
    timeout: float
    env: _containers.ScalarMap[str, str]
    correlation_id: str
    seed: bytes
    session: bool
    depth: int
    limits: Limits
    wheels: _containers.RepeatedCompositeFieldContainer[Wheel]
    replay_time: float
    tenant: str
    stored: bool
    hurried: bool
    dialect: bytes
    looks_ahead: bool
    def __init__(self, protocol: _Optional[int] = ..., code: _Optional[str] = ..., language: _Optional[_Union[Language, str]] = ..., timeout: _Optional[float] = ..., env: _Optional[_Mapping[str, str]] = ..., correlation_id: _Optional[str] = ..., seed: _Optional[bytes] = ..., session: bool = ..., depth: _Optional[int] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., wheels: _Optional[_Iterable[_Union[Wheel, _Mapping]]] = ..., replay_time: _Optional[float] = ..., tenant: _Optional[str] = ..., stored: bool = ..., hurried: bool = ..., dialect: _Optional[bytes] = ..., looks_ahead: bool = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("max_output_bytes", "max_value_bytes", "max_files_bytes", "max_file_count", "max_tool_calls", "max_memory_bytes", "max_disk_bytes", "max_timeout", "max_concurrent_runs", "max_sessions")
    MAX_OUTPUT_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_VALUE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_FILES_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_FILE_COUNT_FIELD_NUMBER: _ClassVar[int]
    MAX_TOOL_CALLS_FIELD_NUMBER: _ClassVar[int]
    MAX_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_DISK_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    MAX_CONCURRENT_RUNS_FIELD_NUMBER: _ClassVar[int]
    MAX_SESSIONS_FIELD_NUMBER: _ClassVar[int]
    max_output_bytes: int
    max_value_bytes: int
    max_files_bytes: int
    max_file_count: int
    max_tool_calls: int
    max_memory_bytes: int
    max_disk_bytes: int
    max_timeout: float
    max_concurrent_runs: int
    max_sessions: int
    def __init__(self, max_output_bytes: _Optional[int] = ..., max_value_bytes: _Optional[int] = ..., max_files_bytes: _Optional[int] = ..., max_file_count: _Optional[int] = ..., max_tool_calls: _Optional[int] = ..., max_memory_bytes: _Optional[int] = ..., max_disk_bytes: _Optional[int] = ..., max_timeout: _Optional[float] = ..., max_concurrent_runs: _Optional[int] = ..., max_sessions: _Optional[int] = ...) -> None: ...

class Wheel(_message.Message):
    __slots__ = ("filename", "sha256")
    FILENAME_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    filename: str
    sha256: str
    def __init__(self, filename: _Optional[str] = ..., sha256: _Optional[str] = ...) -> None: ...

class WheelsWanted(_message.Message):
    __slots__ = ("sha256",)
    SHA256_FIELD_NUMBER: _ClassVar[int]
    sha256: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, sha256: _Optional[_Iterable[str]] = ...) -> None: ...

class Started(_message.Message):
    __slots__ = ("timeout", "limits", "dialect")
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    DIALECT_FIELD_NUMBER: _ClassVar[int]
    timeout: float
    limits: Limits
    dialect: bool
    def __init__(self, timeout: _Optional[float] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., dialect: bool = ...) -> None: ...

class Output(_message.Message):
    __slots__ = ("stderr", "data", "skipped")
    STDERR_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    stderr: bool
    data: bytes
    skipped: int
    def __init__(self, stderr: bool = ..., data: _Optional[bytes] = ..., skipped: _Optional[int] = ...) -> None: ...

class Finished(_message.Message):
    __slots__ = ("status", "exit_code", "error", "session_alive", "usage", "variables", "value_note")
    STATUS_FIELD_NUMBER: _ClassVar[int]
    EXIT_CODE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    SESSION_ALIVE_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    VALUE_NOTE_FIELD_NUMBER: _ClassVar[int]
    status: Status
    exit_code: int
    error: Error
    session_alive: bool
    usage: Usage
    variables: _containers.RepeatedScalarFieldContainer[str]
    value_note: str
    def __init__(self, status: _Optional[_Union[Status, str]] = ..., exit_code: _Optional[int] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., session_alive: bool = ..., usage: _Optional[_Union[Usage, _Mapping]] = ..., variables: _Optional[_Iterable[str]] = ..., value_note: _Optional[str] = ...) -> None: ...

class Usage(_message.Message):
    __slots__ = ("cpu_ms", "peak_memory_bytes", "queued_ms")
    CPU_MS_FIELD_NUMBER: _ClassVar[int]
    PEAK_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    QUEUED_MS_FIELD_NUMBER: _ClassVar[int]
    cpu_ms: float
    peak_memory_bytes: int
    queued_ms: float
    def __init__(self, cpu_ms: _Optional[float] = ..., peak_memory_bytes: _Optional[int] = ..., queued_ms: _Optional[float] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("type", "message", "line", "traceback")
    TYPE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    TRACEBACK_FIELD_NUMBER: _ClassVar[int]
    type: str
    message: str
    line: int
    traceback: str
    def __init__(self, type: _Optional[str] = ..., message: _Optional[str] = ..., line: _Optional[int] = ..., traceback: _Optional[str] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Description(_message.Message):
    __slots__ = ("protocol", "python_version", "platforms", "markers", "packages", "javascript", "landlock_abi", "seccomp", "load")
    class MarkersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class PackagesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    PYTHON_VERSION_FIELD_NUMBER: _ClassVar[int]
    PLATFORMS_FIELD_NUMBER: _ClassVar[int]
    MARKERS_FIELD_NUMBER: _ClassVar[int]
    PACKAGES_FIELD_NUMBER: _ClassVar[int]
    JAVASCRIPT_FIELD_NUMBER: _ClassVar[int]
    LANDLOCK_ABI_FIELD_NUMBER: _ClassVar[int]
    SECCOMP_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    protocol: int
    python_version: str
    platforms: _containers.RepeatedScalarFieldContainer[str]
    markers: _containers.ScalarMap[str, str]
    packages: _containers.ScalarMap[str, str]
    javascript: bool
    landlock_abi: int
    seccomp: bool
    load: Load
    def __init__(self, protocol: _Optional[int] = ..., python_version: _Optional[str] = ..., platforms: _Optional[_Iterable[str]] = ..., markers: _Optional[_Mapping[str, str]] = ..., packages: _Optional[_Mapping[str, str]] = ..., javascript: bool = ..., landlock_abi: _Optional[int] = ..., seccomp: bool = ..., load: _Optional[_Union[Load, _Mapping]] = ...) -> None: ...

class Load(_message.Message):
    __slots__ = ("running", "queued", "sessions", "warm_workers", "max_running", "max_sessions")
    RUNNING_FIELD_NUMBER: _ClassVar[int]
    QUEUED_FIELD_NUMBER: _ClassVar[int]
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    WARM_WORKERS_FIELD_NUMBER: _ClassVar[int]
    MAX_RUNNING_FIELD_NUMBER: _ClassVar[int]
    MAX_SESSIONS_FIELD_NUMBER: _ClassVar[int]
    running: int
    queued: int
    sessions: int
    warm_workers: int
    max_running: int
    max_sessions: int
    def __init__(self, running: _Optional[int] = ..., queued: _Optional[int] = ..., sessions: _Optional[int] = ..., warm_workers: _Optional[int] = ..., max_running: _Optional[int] = ..., max_sessions: _Optional[int] = ...) -> None: ...
