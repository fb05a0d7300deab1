"""Values on the bridge: MessagePack, extended with a closed set of Python types.

Decoding builds only those types and runs no code that the sender chose. The parts are in wire/values/.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import MsgspecError, msgpack

from executor_sidecar.wire.values import rows, scalars, tables
from executor_sidecar.wire.values.bounds import MAX_DEPTH, MAX_ITEMS, BoundError, Budget, CodecError
from executor_sidecar.wire.values.dialect import Dialect, FrameParameters, unpack_dialect
from executor_sidecar.wire.values.lowering import (
    AsFrame,
    Lowering,
    TooDeepError,
    TooLongError,
    UnsupportedError,
    pack_native,
)
from executor_sidecar.wire.values.reading import (
    WINDOW,
    NeedsCareError,
    Reader,
    check_depth,
    first_text,
    unpack_harmless,
)

__all__ = [
    "LOSSLESS",
    "MAX_DEPTH",
    "MAX_ITEMS",
    "BoundError",
    "CodecError",
    "Dialect",
    "as_released",
    "decode",
    "decode_call",
    "decode_inputs",
    "decode_small_call",
    "decode_trusted",
    "encode",
    "encode_call",
    "encode_inputs",
    "memory_at_most",
    "name_of_call",
    "unpack_dialect",
]

LOSSLESS = Dialect(keep_frames=True)
"""For what the host stores and reads again."""

DecodedCall = tuple[str, list[Any], dict[str, Any], int]
"""A tool's name, the positional and keyword arguments, and about how many bytes of memory they take."""

_TINY = 1024
_SMALL = WINDOW  # So few bytes can't hold enough of anything to matter, except levels.
_BYTES_PER_OPENER = 200
_MAX_GROWTH = 75  # One byte can ask for an empty dict, and four for an empty set.
# Every byte but those that may begin an array or a map.
_NOT_OPENERS = bytes({*range(256)} - {*range(0x80, 0xA0), *range(0xDC, 0xE0)})
_MALFORMED = (MsgspecError, ValueError, TypeError, ArithmeticError, LookupError, RecursionError)
_RICHER_INPUTS = "__inputs__"


def encode(
    value: object,
    limit: int,
    *,
    place: str = "value",
    lenient: bool = False,
    envelope: int = 0,
    fallback: Callable[[Any], object] | None = None,
    dialect: Dialect | None = None,
    keep_names: bool = True,
    losses: list[str] | None = None,
) -> bytes:
    """Encode a value of at most `limit` bytes.

    `place` names it in errors. `lenient` sends unknown types as their repr.
    `fallback` gives what to send for an unknown type, or for an iterable that has no rule of its own.
    `envelope` is the number of outer levels that don't count towards the depth limit.
    Without a `dialect`, the bytes are those of the first release. With one, a row keeps its names unless
    `keep_names` is false, and `losses` collects sentences about the names and labels that were left out.
    """
    max_depth = MAX_DEPTH + envelope
    if (payload := pack_native(value, max_depth)) is None:
        lowering = Lowering(limit, lenient=lenient, fallback=fallback)
        if dialect is not None:
            lowering.released, lowering.losses = False, losses
            lowering.keep_names, lowering.keep_frames = keep_names, dialect.keep_frames
        try:
            payload = lowering.pack(value, max_depth)
        except UnsupportedError as error:
            path = error.path[:-1] if envelope and type(value) is list else error.path
            where = place + "".join(f"[{key!r}]" for key in reversed(path))
            reason = error.reason and f": {error.reason}"
            raise CodecError(f"{where} is of type {error.kind}, which can't cross the bridge{reason}") from None
        except (TooDeepError, RecursionError):
            raise CodecError(f"{place} contains itself or is nested past the limit of {MAX_DEPTH}") from None
        except TooLongError:
            raise CodecError(f"{place} is more than {limit:,} bytes, the limit (max_value_bytes)") from None
    if len(payload) > limit:
        raise CodecError(f"{place} is {len(payload):,} bytes; the limit is {limit:,} (max_value_bytes)")
    return payload


def encode_call(
    name: str, args: Sequence[Any], kwargs: Mapping[str, Any], limit: int, dialect: Dialect | None
) -> bytes:
    """Encode a script's call. A tool gets rows as the plain tuples and lists that they are."""
    if dialect is not None and (hints := _frame_parameters(name, dialect)):
        args = [_as_hinted(item, hints, position, "*") for position, item in enumerate(args)]
        kwargs = {key: _as_hinted(item, hints, key, "**") for key, item in kwargs.items()}
    call = [name, list(args), kwargs]
    return encode(call, limit, place=f"{name}: arguments", envelope=2, dialect=dialect, keep_names=False)


def _frame_parameters(name: str, dialect: Dialect) -> FrameParameters | None:
    """A second try may write `.anew` after the tool's name."""
    hinted = dialect.frame_parameters
    return (hinted.get(name) or hinted.get(name.partition(".anew")[0])) if hinted else None


def _as_hinted(argument: Any, hints: FrameParameters, key: str | int, rest: str) -> Any:
    key = key if key in hints else rest
    return AsFrame(argument, hints[key]) if key in hints else argument


def encode_inputs(inputs: Mapping[str, Any], limit: int, dialect: Dialect) -> tuple[bytes, bool]:
    """Encode a run's variables, and tell whether only a worker that knows dialects can read them.

    They leave before the executor has said what it knows. So where the first release has another form for them, both
    forms go, the newer under a name that no input may have.
    """
    if (plain := pack_native(inputs := dict(inputs), MAX_DEPTH + 1)) and len(plain) <= limit:
        return plain, False
    rich = encode(inputs, limit, place="inputs", envelope=1, dialect=dialect)
    if dialect.keep_frames:
        return rich, True
    try:
        released = as_released(rich)
    except CodecError:
        return rich, True
    if released is rich:
        return rich, False
    both = encode(_unpack_trusted(released) | {_RICHER_INPUTS: rich}, sys.maxsize, envelope=1)
    return (both, False) if len(both) <= limit else (rich, True)


def as_released(payload: bytes) -> bytes:
    """The host's own payload as a worker of the first release reads it. Raises CodecError if it has no such form."""
    try:
        _unpack_released(payload)
    except NeedsCareError:
        return encode(_unpack_trusted(payload), sys.maxsize, envelope=1)
    return payload


def decode_inputs(payload: bytes) -> dict[str, Any]:
    """For a worker: the reverse of `encode_inputs`."""
    inputs: dict[str, Any] = _unpack_trusted(payload) if payload else {}
    return decode_inputs(inputs[_RICHER_INPUTS]) if _RICHER_INPUTS in inputs else inputs


def decode(
    payload: bytes, *, envelope: int = 0, max_items: int | None = None, dialect: Dialect | None = LOSSLESS
) -> Any:
    """Decode bytes from anywhere, letting other threads run meanwhile. Raises CodecError and nothing else.

    For a script's value, give `max_items` and the run's dialect.
    """
    if small := _decode_small(payload, max_items, envelope):
        return small[0]
    frames = dialect is not None and dialect.keep_frames
    return _read(Reader(Budget(max_items), frames=frames, rows=max_items is None), payload, envelope)


def decode_call(payload: bytes, max_items: int, dialect: Dialect | None) -> DecodedCall:
    """Raises BoundError where an honest worker may have sent the call, and otherwise CodecError."""
    if small := _decode_small(payload, max_items, 2):
        return _as_call(*small)
    budget = Budget(max_items, uncounted=3)
    reader = Reader(budget, frames=dialect is not None and dialect.has_frames, rows=False, for_tool=True)
    return _as_call(_read(reader, payload, 2), budget.bytes)


def decode_small_call(payload: bytes, max_items: int) -> DecodedCall | None:
    """As `decode_call`, but None for a call that might take more than microseconds."""
    small = _decode_small(payload, max_items, 2) if len(payload) <= _TINY else None
    return small and _as_call(*small)


def name_of_call(payload: bytes) -> str:
    """The text that a packed list begins with, without reading on. Raises CodecError."""
    try:
        if payload[0] == 0x93 and 0xA0 <= payload[1] <= 0xBF:  # Nearly every call: three items, and a short name.
            return unpack_harmless(payload[1 : payload[1] - 0xA0 + 2])  # type: ignore[no-any-return]
        if 0x90 < payload[0] <= 0x9F and type(name := first_text(memoryview(payload)[1:])) is str:
            return name
    except _MALFORMED:
        pass
    raise CodecError("a malformed tool call")


def memory_at_most(payload: bytes, dialect: Dialect | None) -> int:
    """What decoding it could take. A few bytes of a frame can stand for many cells."""
    return sys.maxsize if dialect is not None and dialect.has_frames else _MAX_GROWTH * len(payload)


def _as_call(call: Any, size: int) -> DecodedCall:
    if type(call) is list and [*map(type, call)] == [str, list, dict] and {*map(type, call[2])} <= {str}:
        return call[0], call[1], call[2], size
    raise CodecError("a malformed tool call")


def _decode_small(payload: bytes, max_items: int | None, envelope: int) -> tuple[Any, int] | None:
    """The value and a generous guess at its memory, if it is small and needs no Reader."""
    if (size := len(payload)) > _SMALL or (max_items is not None and size > max_items):
        return None
    try:
        value = unpack_harmless(payload)
    except NeedsCareError:
        return None
    except _MALFORMED as error:
        raise _malformed(error) from None
    if (openers := len(payload.translate(None, _NOT_OPENERS))) > MAX_DEPTH:
        check_depth(value, MAX_DEPTH + envelope)
    return value, 16 * size + _BYTES_PER_OPENER * openers


def _read(reader: Reader, payload: bytes, envelope: int) -> Any:
    try:
        return reader.read(memoryview(payload), MAX_DEPTH + envelope)
    except CodecError:
        raise
    except _MALFORMED as error:
        raise _malformed(error) from None


def _malformed(error: Exception) -> CodecError:
    return CodecError(f"malformed value: {type(error).__name__}: {str(error)[:200]}")


def _trusted_extension(code: int, data: memoryview) -> Any:
    if scalar := scalars.RAISE.get(code):
        return scalar(data)
    if code == scalars.FRAME:
        header, body = tables.split(data)
        return tables.unpack(_unpack_trusted(header), body, None)
    content = _unpack_trusted(data)
    if code not in (scalars.ROW, scalars.ROWS):
        return (tuple, set, frozenset)[code](content)
    fields, is_tuple, items = content
    make = rows.row_maker(tuple(fields), is_tuple)
    return make(items) if code == scalars.ROW else list(map(make, items))


def _released_extension(code: int, data: memoryview) -> None:
    if code >= scalars.FRACTION:
        raise NeedsCareError
    if code <= scalars.FROZENSET:
        _unpack_released(data)


_unpack_trusted: Callable[[bytes | memoryview], Any] = msgpack.Decoder(ext_hook=_trusted_extension).decode
_unpack_released: Callable[[bytes | memoryview], Any] = msgpack.Decoder(ext_hook=_released_extension).decode

decode_trusted = _unpack_trusted
"""For a worker: the host has checked what it encoded."""
