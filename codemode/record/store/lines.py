"""What the store holds, as plain values. A line is a session, a run with an id or a resume: a list of steps."""

import hashlib
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct, msgpack

from codemode.errors import InputError

Kind = Literal["session", "run", "resume"]
MAX_ID_LENGTH = 200


class Key(NamedTuple):
    """Names a line. No tenant is the empty one."""

    tenant: str
    kind: Kind
    id: str

    @property
    def digest(self) -> bytes:
        """What the database is asked for, so that its encoding and collation can't confuse two ids."""
        return hashlib.sha256(msgpack.encode([*map(raw, self)])).digest()

    def __str__(self) -> str:
        return f"the {self.kind} {self.id!r}"


class Head(Struct, frozen=True, forbid_unknown_fields=True):
    """Where a line stands. It is rewritten with every step, so it doesn't grow with their number."""

    length: int = 0
    status: str = ""  # Of the last step.
    shared: tuple[tuple[bytes, int], ...] = ()  # A fork's first steps: each line that holds some, and its last one.
    lost: tuple[tuple[int, int], ...] = ()  # The first and the last of each span of steps that no longer replays.
    libraries: tuple[str, ...] = ()
    untold: tuple[str, ...] = ()  # Notes for the next text that the model reads.
    pause: bytes = b""  # While the last step waits for approval, the digest of its continuation.
    withdrawn: tuple[bytes, ...] = ()  # Those of the latest pauses that a new step has withdrawn.

    @property
    def settled(self) -> int:
        """How many steps have ended for good."""
        return self.length - bool(self.pause)

    def has_lost(self, step: int) -> bool:
        return any(first <= step <= last for first, last in self.lost)


class Line(NamedTuple):
    """A line as it was read. One that is deleted and begun again has the same key and another `token`."""

    key: Key
    token: bytes
    head: Head


class Summary(NamedTuple):
    """A line in a listing."""

    key: Key
    steps: int
    status: str
    created: datetime
    updated: datetime


def checked_id(id: object) -> str:
    """Raises InputError."""
    if not isinstance(id, str):
        raise InputError(f"id must be a string, not {type(id).__name__}")
    if not 0 < len(id) <= MAX_ID_LENGTH:
        raise InputError(f"id has {len(id):,} characters; it must have 1 to {MAX_ID_LENGTH}")
    return id


def raw(text: str) -> bytes:
    """Any text as bytes. PostgreSQL's own text holds no NUL, and UTF-8 no lone surrogate."""
    return text.encode(errors="surrogatepass")


def text_of(data: bytes) -> str:
    """The reverse of `raw`."""
    return data.decode(errors="surrogatepass")
