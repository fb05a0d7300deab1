"""A paused run as bytes that users store. Every later release must open them.

    b"codemode" | version: 1 byte | signed: 1 byte | SHA-256, or HMAC-SHA-256 if signed | body

The digest covers all the rest. The body is `Record` as MessagePack; a field added later needs a default.
A replay must repeat the worker's bytes, so the format also covers how worker/bridge.py and wire/codec.py encode a
call, and how worker/repeatable.py derives randomness and files clock readings. tests/stored holds all of it.
"""

import hashlib
import hmac
import os
from dataclasses import dataclass

from msgspec import MsgspecError, Struct, msgpack
from pydantic import SecretStr

from codemode.config import ClientConfig
from codemode.errors import ContinuationError
from codemode.limits import UNLIMITED, Limits
from codemode.record.journal import Entry, Journal
from codemode.record.packed import Packed, packed_bytes, with_arguments
from codemode.record.request import Home, Request
from codemode.registry.view import View
from codemode.result import CallStatus, ToolCall
from executor_sidecar.wire import codec

_MAGIC = b"codemode"
_VERSION = 1
_HEADER_SIZE = len(_MAGIC) + 2
_DIGEST_SIZE = 32
_UNLIMITED = 1 << 62


class SavedCall(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """An entry of a journal."""

    id: str
    digest: bytes
    occurrence: int
    name_and_arguments: bytes  # In the value codec, as are `reply`, `inputs` and `tools`.
    status: CallStatus
    duration_ms: float
    error: bytes
    reply: bytes | None
    abandoned: bool
    latency: float
    gap: float
    shown_whole: bool = False
    replayed: bool = False
    payload: bytes = b""
    earlier: bytes = b""
    met: str = ""


class Record(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A run's request and journal. A continuation holds one, and so does each step in the store."""

    id: str
    home: Home | None = None
    code: str
    timeout: float | None
    inputs: bytes
    env: dict[str, str]
    files: dict[str, bytes]
    libraries: list[str]
    correlation_id: str
    seed: bytes
    tools: bytes
    calls: list[SavedCall]
    reply_order: list[int]
    clock: list[bytes]
    shown: dict[str, int]
    journal_bytes: int
    elapsed: float
    tenant: str | None = None
    limits: Limits | None = None
    dialect: codec.Dialect | None = None
    needs_dialect: bool = False
    upcoming: list[SavedCall] = []


@dataclass
class Paused:
    """What a continuation holds."""

    id: str
    request: Request
    tools: list[str] | None  # The names that the run could see; None for all.
    journal: Journal


def seal(request: Request, view: View, journal: Journal, config: ClientConfig) -> bytes:
    """A run's record as a continuation, under a new id."""
    header = _MAGIC + bytes([_VERSION, config.continuation_secret is not None])
    encoded = msgpack.encode(saved(request, view, journal, os.urandom(16).hex()))
    return header + _digest(header + encoded, config.continuation_secret) + encoded


def saved(request: Request, view: View, journal: Journal, id: str = "") -> Record:
    """A run as it stands, as plain values."""
    positions = {key: position for position, key in enumerate(journal.entries)}
    return Record(
        id=id,
        home=request.home,
        code=request.code,
        timeout=request.timeout,
        inputs=request.inputs,
        env=request.env,
        files=request.files,
        libraries=request.libraries,
        correlation_id=request.correlation_id,
        seed=request.seed,
        tools=codec.encode(None if view.scope is None else sorted(view.scope), _UNLIMITED),
        calls=[saved_call(entry) for entry in journal.entries.values()],
        reply_order=[positions[entry.key] for entry in journal.answered],
        clock=journal.clock,
        shown=journal.shown,
        journal_bytes=journal.size,
        elapsed=journal.elapsed,
        tenant=request.tenant,
        limits=None if request.limits == UNLIMITED else request.limits,
        dialect=request.dialect,
        needs_dialect=request.needs_dialect,
        upcoming=[saved_call(entry) for entry in journal.upcoming.values()],
    )


def unseal(continuation: bytes, config: ClientConfig) -> Paused:
    """Open a continuation. Raises ContinuationError."""
    try:
        return restored(msgpack.decode(_verified_body(continuation, config), type=Record), config)
    except (MsgspecError, ValueError, TypeError, IndexError) as error:
        raise ContinuationError(f"the continuation is damaged, or from a newer release: {error}") from None


def restored(body: Record, config: ClientConfig) -> Paused:
    """The reverse of `saved`."""
    entries = [restored_call(call) for call in body.calls]
    upcoming = [restored_call(call) for call in body.upcoming]
    answered = [entries[position] for position in body.reply_order]
    tools = codec.decode(body.tools)
    request = Request(
        home=body.home,
        code=body.code,
        timeout=body.timeout,
        inputs=body.inputs,
        env=body.env,
        files=body.files,
        libraries=body.libraries,
        correlation_id=body.correlation_id,
        seed=body.seed,
        tenant=body.tenant,
        limits=body.limits or UNLIMITED,
        dialect=body.dialect,
        needs_dialect=body.needs_dialect,
    )
    # A lower bound here than where it was written mustn't throw the answers away.
    max_bytes = max(config.max_journal_bytes, 2 * body.journal_bytes)
    by_key = {entry.key: entry for entry in entries}
    journal = Journal(max_bytes, by_key, answered, body.clock, body.shown, body.journal_bytes, body.elapsed)
    journal.upcoming = {entry.key: entry for entry in upcoming}
    return Paused(body.id, request, tools, journal)


def _verified_body(continuation: bytes, config: ClientConfig) -> bytes:
    if not isinstance(continuation, bytes | bytearray | memoryview):
        raise ContinuationError(f"a continuation is bytes, not {type(continuation).__name__}")
    data = bytes(continuation)
    header, rest = data[:_HEADER_SIZE], data[_HEADER_SIZE:]
    if not header.startswith(_MAGIC) or len(rest) < _DIGEST_SIZE:
        raise ContinuationError("this isn't a continuation, or it is damaged")
    version, signed = header[-2:]
    if version != _VERSION:
        raise ContinuationError(f"the continuation has format {version}: it is damaged, or from a newer release")
    if bool(signed) != (config.continuation_secret is not None):
        raise ContinuationError(
            "the continuation is signed, and continuation_secret isn't set"
            if signed
            else "the continuation isn't signed, and continuation_secret demands it"
        )
    digest, body = rest[:_DIGEST_SIZE], rest[_DIGEST_SIZE:]
    secrets = {
        config.continuation_secret,
        (signed and config.previous_continuation_secret) or config.continuation_secret,
    }
    if not any(hmac.compare_digest(digest, _digest(header + body, secret)) for secret in secrets):
        raise ContinuationError("the continuation is damaged" + (", or signed with another secret" if signed else ""))
    return body


def _digest(data: bytes, secret: SecretStr | None) -> bytes:
    if secret:
        return hmac.digest(secret.get_secret_value().encode(), data, "sha256")
    return hashlib.sha256(data).digest()


def saved_call(entry: Entry) -> SavedCall:
    """An entry as plain values."""
    call = entry.call
    shown = packed_bytes(call)
    error = codec.encode(call.error, _UNLIMITED)
    return SavedCall(
        call.id,
        *entry.key,
        shown,
        call.status,
        call.duration_ms,
        error,
        entry.reply,
        entry.abandoned,
        entry.latency,
        entry.gap,
        entry.shown_whole,
        call.replayed,
        entry.payload,
        entry.earlier,
        entry.met,
    )


def restored_call(stored: SavedCall) -> Entry:
    """The reverse of `saved_call`."""
    packed = Packed(stored.name_and_arguments)
    call = ToolCall(stored.id, packed.name, {}, stored.status, stored.duration_ms, codec.decode(stored.error))
    call = with_arguments(call, packed.unpack() if packed.is_small else packed)
    key = (stored.digest, stored.occurrence)
    entry = Entry(key, call, stored.reply, stored.shown_whole, stored.abandoned, stored.latency, stored.gap)
    call.replayed, entry.payload, entry.earlier, entry.met = stored.replayed, stored.payload, stored.earlier, stored.met
    return entry
