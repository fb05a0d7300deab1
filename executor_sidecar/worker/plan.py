"""What a supervisor and a zygote tell each other."""

import msgspec

from executor_sidecar.frames import Pid

# Stands for the worker's pid in a compiled seccomp filter. No real pid is this large.
PID_PLACEHOLDER = 0x7C0DE0DE


class Plan(msgspec.Struct):
    """How a zygote's workers are set up."""

    directory: str
    confined: bool
    landlock_abi: int
    seccomp_filter: bytes
    max_memory_bytes: int
    max_disk_bytes: int
    blocked_imports: list[str]
    allowed_imports: list[str] | None
    blocked_calls: list[str]
    preload: tuple[str, ...] = ()
    rehearsal: str = "len(str(1))"


class Special(msgspec.Struct):
    """Rights that spare workers lack."""

    libraries: list[str] = []
    node: str = ""
    seccomp_filter: bytes = b""


class Fork(msgspec.Struct, tag=True):
    """Fork a worker, which answers with Born or Stillborn under this number."""

    number: int
    special: Special | None = None
    is_awaited: bool = False  # Runs come faster than workers.


class AskExit(msgspec.Struct, tag=True):
    """Answer with Exit."""

    pid: Pid


class Retire(msgspec.Struct, tag=True):
    """Reap a killed worker and remove its directories. Until then, its pid can't be reused."""

    pid: Pid
    directories: tuple[str, ...]


Order = Fork | AskExit | Retire


class Born(msgspec.Struct, tag=True):
    """A new worker's first words. The far ends of its link, stdout and stderr travel with this."""

    number: int
    pid: Pid
    work: str
    home: str
    max_data_bytes: int


class Stillborn(msgspec.Struct, tag=True):
    """A worker couldn't be made. `remains` is what there is to retire."""

    number: int
    reason: str
    remains: Retire | None = None


class Exit(msgspec.Struct, tag=True):
    """A worker's exit code, negative for a signal, or None while it lives."""

    pid: Pid
    code: int | None = None
    peak_memory_bytes: int = 0


Report = Born | Stillborn | Exit
