"""The record of a run's tool calls, from which a replay of the script is answered."""

import hashlib
from dataclasses import dataclass, field

from codemode.result import ToolCall

Key = tuple[bytes, int]  # The digest of a call's content, and which occurrence of that content it is.

_ENTRY_OVERHEAD = 200
_SMALL_ARGUMENTS = 1024


@dataclass(slots=True, eq=False)
class Entry:
    """One call, and what the script was told about it."""

    key: Key
    call: ToolCall
    reply: bytes | None = None
    shown_whole: bool = False  # Its arguments are all that the tool would get, as shown for approval.
    abandoned: bool = False  # The script stopped waiting, so a replay mustn't get the answer either.
    latency: float = 0  # Seconds from the request to the reply.
    gap: float = 0  # Seconds from the reply before it.
    payload: bytes = b""  # The call as a one-shot script sent it, which a second try validates again.
    earlier: bytes = b""  # For `__continue__`, the record that it opened.
    met: str = ""  # The id of the earlier try's equal call, where that didn't answer this one.


@dataclass
class Journal:
    """All that a run has asked and been told. Only the run machine changes it."""

    max_bytes: int
    entries: dict[Key, Entry] = field(default_factory=dict)  # In order of request.
    answered: list[Entry] = field(default_factory=list)  # In order of reply.
    # Those that the script gave up on while this process ran it.
    abandoned: list[Entry] = field(default_factory=list, init=False)
    clock: list[bytes] = field(default_factory=list)
    shown: dict[str, int] = field(default_factory=lambda: {"stdout": 0, "stderr": 0})  # Bytes of output.
    size: int = 0
    elapsed: float = 0  # Seconds that the script took to get as far as its last call.
    upcoming: dict[Key, Entry] = field(default_factory=dict)  # At a pause, the calls that were listed ahead.

    @property
    def resumable(self) -> bool:
        """False once it has outgrown its bound, and has dropped the replies."""
        return self.size <= self.max_bytes

    @property
    def earlier(self) -> bytes:
        """The record of the failed run that this one continues; empty for a first try."""
        return next((entry.earlier for entry in self.entries.values() if entry.earlier), b"")

    def record(self, entry: Entry, argument_bytes: int, reply: bytes) -> None:
        """Keep the reply to a call."""
        if self.grow(argument_bytes + len(reply) + _ENTRY_OVERHEAD):
            entry.reply = reply
            self.answered.append(entry)
        elif argument_bytes > _SMALL_ARGUMENTS:
            entry.call.arguments, entry.payload = {}, b""

    def record_clock(self, readings: bytes) -> None:
        """Keep what the script read from its clocks."""
        if self.grow(len(readings) + _ENTRY_OVERHEAD):
            self.clock.append(readings)

    def grow(self, size: int) -> bool:
        """Count bytes towards the bound. False once it is passed."""
        self.size += size
        if not self.resumable and (self.answered or self.clock):
            for entry in self.answered:
                entry.reply = None
            self.answered, self.clock = [], []
        return self.resumable


def digest(payload: bytes) -> bytes:
    """What a replay knows a call by."""
    return hashlib.sha256(payload).digest()


def call_id(seed: bytes, key: Key) -> str:
    """The same for the same call of the same run, in whichever process it is continued."""
    return hashlib.sha256(b"%b%b%d" % (seed, *key)).hexdigest()[:32]
