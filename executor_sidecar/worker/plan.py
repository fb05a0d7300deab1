"""What the sidecar tells a zygote."""

import signal

import msgspec

# Tells a worker that its time is up. Scripts use SIGINT and SIGALRM themselves.
INTERRUPT = signal.SIGXCPU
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


class Spare(msgspec.Struct, tag=True):
    """Fork a worker and leave it on the socket of spares."""


class Special(msgspec.Struct, tag=True):
    """Fork a worker with extra rights and answer with it."""

    libraries: list[str] = []
    node: str = ""
    seccomp_filter: bytes = b""


class AskExit(msgspec.Struct, tag=True):
    """Answer with a worker's exit code, negative for a signal, or None while it lives."""

    pid: int


class Retire(msgspec.Struct, tag=True):
    """Reap a killed worker and remove its directories. Until then, its pid can't be reused."""

    pid: int
    directories: tuple[str, ...]


Order = Spare | Special | AskExit | Retire


class Born(msgspec.Struct):
    """A new worker's first words. The sidecar's ends of its link, stdout and stderr travel with this."""

    pid: int
    work: str
    home: str
    max_data_bytes: int
