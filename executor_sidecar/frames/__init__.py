"""The private link between a conversation and its worker."""

import enum
import signal
import struct
from typing import Annotated, Literal

import msgspec

from executor_sidecar.wire import PIECE_BYTES

# Tells a worker that its time is up. Scripts use SIGINT and SIGALRM themselves.
INTERRUPT = signal.SIGXCPU
# How long an interrupted script has to unwind, in a session or not. That gives a line number, and saves the state.
GRACE_SECONDS = {False: 0.1, True: 1.0}

Pid = Annotated[int, msgspec.Meta(gt=1)]  # To kill(2), a lower number means a group, or every process.

_HEADER = struct.Struct("<B?QI")  # kind, more, id, length


class Kind(enum.IntEnum):
    # To the worker
    INPUTS = 1
    JOB = 2
    REPLY = 3
    PROBE = 4
    HOLD = 12
    # Both ways
    CLOCK = 5
    # From the worker
    CALL = 6
    ABANDONED = 7
    STALLED = 8
    VALUE = 9
    IMAGE = 10
    OUTCOME = 11


class Job(msgspec.Struct):
    code: str = ""
    language: str = "PYTHON"
    env: dict[str, str] = {}
    seed: bytes = b""
    session: bool = False
    max_value_bytes: int = 1024
    max_tool_calls: int = 0
    timeout: float = 0
    stored: bool = False
    hurried: bool = False
    looks_ahead: bool = False
    dialect: bytes = b""


class Failure(msgspec.Struct):
    type: str
    message: str
    line: int = 0
    traceback: str = ""


class Outcome(msgspec.Struct):
    status: Literal["OK", "ERROR", "REJECTED", "TIMEOUT", "OUT_OF_MEMORY", "CRASHED"] = "OK"
    exit_code: int = 0
    error: Failure | None = None
    variables: list[str] = []
    value_note: str = ""


Frame = tuple[int, bool, int, bytes]  # kind, more, id, data


class FrameError(ValueError):
    """The other side broke the link's rules."""


def frame(kind: Kind, data: bytes = b"", frame_id: int = 0, more: bool = False) -> bytes:
    return _HEADER.pack(kind, more, frame_id, len(data)) + data


def frames(kind: Kind, payload: bytes, frame_id: int = 0) -> list[bytes | memoryview]:
    """A payload's frames, to be written in this order. A large one isn't copied: headers and data alternate."""
    if len(payload) <= PIECE_BYTES:
        return [frame(kind, payload, frame_id)]
    parts: list[bytes | memoryview] = []
    for start in range(0, len(payload), PIECE_BYTES):
        data = memoryview(payload)[start : start + PIECE_BYTES]
        parts += _HEADER.pack(kind, start + PIECE_BYTES < len(payload), frame_id, len(data)), data
    return parts


class FrameReader:
    """Cuts a byte stream into frames, holding at most one incomplete frame."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Frame]:
        self._buffer += data
        complete = []
        start = 0
        with memoryview(self._buffer) as view:
            while (body := start + _HEADER.size) <= len(view):
                kind, more, frame_id, length = _HEADER.unpack_from(view, start)
                if length > PIECE_BYTES:
                    raise FrameError(f"a frame of {length:,} bytes")
                if body + length > len(view):
                    break
                start = body + length
                complete.append((kind, more, frame_id, view[body:start].tobytes()))
        del self._buffer[:start]
        return complete
