"""The records of failed runs, each under the token that a corrected script presents."""

import hashlib
import secrets
import time
from collections import Counter, OrderedDict
from typing import Any, Literal, NamedTuple, Protocol

from msgspec import Struct, msgpack

from codemode._util.locks import fork_safe_lock
from codemode.errors import ContinuationError
from codemode.record.contexts import described

LIFETIME_SECONDS = 3600
MAX_BYTES = 32 << 20  # Of all the records in memory.
MAX_RECORD_BYTES = 8 << 20
_OVERHEAD = 4096  # Counted for each record, which also bounds their number.
_ALPHABET = "abcdefghjkmnpqrstuvwxyz23456789"  # Without the characters that look alike.
_TOKEN_LENGTH = 12

_lock = fork_safe_lock()


class EarlierCall(Struct, array_like=True):
    """A call of a failed run that took effect, or may have. It has no reply if that was lost or too large."""

    id: str
    name: str
    payload: bytes
    outcome: Literal["ok", "unknown"]
    reply: bytes | None = None
    # A second try works these out as it begins, with the tools of that time.
    level: int = 0  # How many times `.anew` was written.
    forms: list[bytes] = []
    arguments: dict[str, str] = {}  # As text, to show how another call differs.


class Tries(Struct):
    """All the calls of one chain of tries, and the seed that the first had."""

    token: str
    seed: bytes
    calls: list[EarlierCall]


class Keeping(Protocol):
    """What is needed of the store. Its methods may block."""

    def keep(self, tenant: str, token: str, payload: bytes, seconds: float) -> None: ...

    def recall(self, tenant: str, token: str) -> bytes | None: ...

    def claim(self, tenant: str, token: str, holder: bytes, seconds: float) -> bool: ...

    def release(self, tenant: str, token: str, holder: bytes) -> None: ...


class InUseError(ContinuationError):
    """Another try has the token, so the record lacks the calls that it is making."""


class _Kept(NamedTuple):
    payload: bytes
    expires: float
    context: Any  # Only one that has no digest.
    holder: bytes = b""  # The try that is under way.


class Tokens:
    """One client's records. They are in the store if it has one, and in bounded memory if not.

    A context that isn't plain data can be compared only in this process, so its records stay in memory.
    """

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[str, str], _Kept] = OrderedDict()  # The oldest first.
        self._keys: dict[str, OrderedDict[str, None]] = {}  # By tenant, in the same order.
        self._sizes: Counter[str] = Counter()
        self._size = 0

    def keep(self, tries: Tries, tenant: str, context: Any, store: Keeping | None) -> bool:
        """False if the record is too large even without its replies. Its token then stops working."""
        payload = _within_bound(tries)
        key, portable = _key(tries.token, context)
        if store and portable:
            store.keep(tenant, key, payload, LIFETIME_SECONDS)
            return bool(payload)
        now = time.monotonic()
        with _lock:
            self._remove(tenant, key)
            self._add(tenant, key, _Kept(payload, now + LIFETIME_SECONDS, None if portable else context))
            while self._kept and next(iter(self._kept.values())).expires <= now:
                self._remove(*next(iter(self._kept)))
            while self._size > MAX_BYTES:
                self._remove(*self._first_to_go())
        return bool(payload)

    def take(self, token: str, holder: bytes, tenant: str, context: Any, store: Keeping | None) -> Tries | None:
        """The record, which is then the holder's alone until `release`. Raises InUseError.

        None for a token that is unknown, expired or another's. The three can't be told apart.
        """
        key, portable = _key(token, context)
        if store and portable:
            if not store.recall(tenant, key):
                return None
            is_mine = store.claim(tenant, key, holder, LIFETIME_SECONDS)
            payload = store.recall(tenant, key)  # The last holder may have added to it just before the claim.
        else:
            if not ((kept := self._kept.get((tenant, key))) and (portable or _are_equal(kept.context, context))):
                return None
            with _lock:
                if not (kept := self._kept.get((tenant, key))) or kept.expires <= time.monotonic():
                    return None
                self._kept[tenant, key] = kept = kept._replace(holder=kept.holder or holder)
            is_mine, payload = kept.holder == holder, kept.payload
        if not is_mine:
            raise InUseError(
                "another script with this token is still running, or was cut off before its calls were recorded. "
                "Wait for its result. If none comes, find out what took effect before you do the rest"
            )
        return decode(payload) if payload else None

    def release(self, token: str, holder: bytes, tenant: str, context: Any, store: Keeping | None) -> None:
        """Let the next try take the record."""
        key, portable = _key(token, context)
        if store and portable:
            store.release(tenant, key, holder)
            return
        with _lock:
            if (kept := self._kept.get((tenant, key))) and kept.holder == holder:
                self._kept[tenant, key] = kept._replace(holder=b"")

    def _first_to_go(self) -> tuple[str, str]:
        """The oldest record, unless one tenant's failures are pushing out the others'."""
        largest = max(self._sizes, key=self._sizes.__getitem__)
        if self._sizes[largest] > MAX_BYTES // 2:
            return largest, next(iter(self._keys[largest]))
        return next(iter(self._kept))

    def _add(self, tenant: str, key: str, kept: _Kept) -> None:
        self._kept[tenant, key] = kept
        self._keys.setdefault(tenant, OrderedDict())[key] = None
        self._sizes[tenant] += len(kept.payload) + _OVERHEAD
        self._size += len(kept.payload) + _OVERHEAD

    def _remove(self, tenant: str, key: str) -> None:
        if kept := self._kept.pop((tenant, key), None):
            del self._keys[tenant][key]
            self._sizes[tenant] -= len(kept.payload) + _OVERHEAD
            self._size -= len(kept.payload) + _OVERHEAD
            if not self._keys[tenant]:
                del self._keys[tenant], self._sizes[tenant]


def new_token() -> str:
    """Short enough for a model to copy, and too long to guess."""
    return "".join(secrets.choice(_ALPHABET) for _ in range(_TOKEN_LENGTH))


def decode(payload: bytes) -> Tries:
    """The record in these bytes, which the host wrote itself."""
    return msgpack.decode(payload, type=Tries)


def _within_bound(tries: Tries) -> bytes:
    """The largest replies go first. Their calls are still known to have been made."""
    excess = len(payload := msgpack.encode(tries)) - MAX_RECORD_BYTES
    if excess <= 0:
        return payload
    for call in sorted(tries.calls, key=lambda call: -len(call.reply or b"")):
        excess, call.reply = excess - len(call.reply or b""), None
        if excess <= 0:
            return msgpack.encode(tries)
    return b""


def _are_equal(ours: Any, theirs: Any) -> bool:
    try:
        return ours is theirs or bool(ours == theirs)
    except Exception:  # An array, for one, has no answer to this.
        return False


def _key(token: str, context: Any) -> tuple[str, bool]:
    """Where a record is kept, and whether that place stands for the context."""
    try:
        return hashlib.sha256(ascii((token, described(context))).encode()).hexdigest(), True
    except Exception:  # Whatever the application's object does when it is read.
        return token, False
