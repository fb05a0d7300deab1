"""A row's body: signed or checksummed for its place, with its large values taken out.

    signed: 1 byte | SHA-256, or HMAC-SHA-256 if signed, of the place and the payload | payload

The payload is MessagePack. A large value in it is an extension that holds the value's digest.
"""

import hashlib
import hmac
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import msgpack

from codemode.record.store.lines import raw

LARGE = 4096
_BYTES, _TEXT = 1, 2
_DIGEST_SIZE = 32

Place = tuple[str | bytes | int, ...]


class DamageError(Exception):
    """A body can't be trusted. The message completes a sentence about the record."""


class Sealer:
    """Detects damage to stored bytes with a checksum, or forgery with a signature where there is a secret."""

    def __init__(self, secret: str | None, previous_secret: str | None) -> None:
        self._secret = secret
        self._accepted = [secret, previous_secret] if secret and previous_secret else [secret]

    def seal(self, place: Place, payload: bytes) -> bytes:
        """The payload, with a digest that holds only for this place in the store."""
        return bytes([bool(self._secret)]) + _digest(place, payload, self._secret) + payload

    def open(self, place: Place, body: bytes) -> bytes:
        """The payload. Raises DamageError, also for a body that was copied from another place."""
        if not isinstance(body, bytes) or len(body) <= _DIGEST_SIZE or body[0] > 1:
            raise DamageError("is damaged")
        signed, digest, payload = body[0], body[1 : 1 + _DIGEST_SIZE], body[1 + _DIGEST_SIZE :]
        if signed and not self._secret:
            raise DamageError("is signed, and continuation_secret isn't set")
        if self._secret and not signed:
            raise DamageError("isn't signed, and continuation_secret demands it")
        if not any(hmac.compare_digest(digest, _digest(place, payload, secret)) for secret in self._accepted):
            raise DamageError("is damaged" + (", or signed with another secret" if signed else ""))
        return payload


def pack(tenant: str, part: object, large: dict[bytes, bytes]) -> bytes:
    """The payload for a struct. Its large values are added to `large`, by digest."""

    def slim(node: Any) -> Any:
        if isinstance(node, bytes | str) and len(node) >= LARGE:
            kind, data = (_TEXT, node.encode()) if isinstance(node, str) else (_BYTES, node)
            large[digest := value_digest(tenant, data)] = data
            return msgpack.Ext(kind, digest)
        if isinstance(node, dict):
            return {name: slim(item) for name, item in node.items()}
        return [*map(slim, node)] if isinstance(node, list | tuple) else node

    if len(payload := msgpack.encode(part)) < LARGE:
        return payload
    return msgpack.encode(slim(msgspec.to_builtins(part, builtin_types=[bytes])))


def unpack(tenant: str, payload: bytes, kind: Any, fetch: Callable[[bytes], bytes | None]) -> Any:
    """The reverse of `pack`, as the type `kind`. Raises DamageError."""

    def fill(code: int, digest: memoryview) -> bytes | str:
        data = fetch(bytes(digest))
        if not isinstance(data, bytes) or value_digest(tenant, data) != digest:
            raise DamageError("has a value that is missing or damaged")
        return data.decode() if code == _TEXT else data

    try:
        return msgspec.convert(msgpack.decode(payload, ext_hook=fill), kind, builtin_types=[bytes])
    except msgspec.MsgspecError as error:
        raise DamageError(f"is damaged, or from a newer release ({error})") from None


def value_digest(tenant: str, data: bytes) -> bytes:
    """Tenants share no value, so none can learn from a write's speed what another has stored."""
    digest = hashlib.sha256(msgpack.encode(raw(tenant)))
    digest.update(data)
    return digest.digest()


def _digest(place: Place, payload: bytes, secret: str | None) -> bytes:
    data = msgpack.encode(place) + payload
    return hmac.digest(secret.encode(), data, "sha256") if secret else hashlib.sha256(data).digest()
