"""The extension codes, and the types without items that MessagePack lacks."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID

from msgspec import msgpack

# Stored records hold these codes, so they never change.
TUPLE, SET, FROZENSET, BIG_INT, RAW_STR, DECIMAL, UUID_, DATE, TIME, DATETIME, TIMEDELTA = range(11)
# Only a run with a dialect uses these.
FRACTION, ROW, ROWS, FRAME = range(11, 15)

_pack = msgpack.Encoder().encode
_unpack_moment = msgpack.Decoder(tuple[str, int, str | None]).decode
_unpack_span = msgpack.Decoder(tuple[int, int, int]).decode
_unpack_ratio = msgpack.Decoder(tuple[bytes, bytes]).decode


def lower_fraction(value: Any) -> Any:
    """A Fraction as an extension."""
    return msgpack.Ext(FRACTION, _pack([_int_bytes(int(part)) for part in (value.numerator, value.denominator)]))


def _int_bytes(value: int) -> bytes:
    return value.to_bytes(value.bit_length() // 8 + 1, signed=True)


def _lower_int(value: int) -> Any:
    return value if -(2**63) <= value < 2**64 else msgpack.Ext(BIG_INT, _int_bytes(value))


def _lower_str(value: str) -> Any:
    try:
        value.isascii() or value.encode()
    except UnicodeEncodeError:
        return msgpack.Ext(RAW_STR, value.encode(errors="surrogatepass"))
    return value


def _lower_moment(code: int, value: datetime | time) -> Any:
    return msgpack.Ext(code, _pack([value.isoformat(), value.fold, getattr(value.tzinfo, "key", None)]))


def _raise_moment(kind: type[datetime] | type[time], data: memoryview) -> datetime | time:
    text, fold, key = _unpack_moment(data)
    moment = kind.fromisoformat(text)
    if key is not None and (zone := _zone(key)):  # Where this side lacks the zone, the offset still gives the instant.
        return moment.replace(fold=fold, tzinfo=zone)
    return moment.replace(fold=fold) if fold else moment


def _raise_fraction(data: memoryview) -> Any:
    from fractions import Fraction

    numerator, denominator = (int.from_bytes(part, signed=True) for part in _unpack_ratio(data))
    return Fraction(numerator, denominator)


@lru_cache(maxsize=1024)
def _zone(key: str) -> tzinfo | None:
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(key)
    except (KeyError, OSError):
        return None


LOWER: dict[type, Callable[[Any], Any]] = {
    int: _lower_int,
    str: _lower_str,
    Decimal: lambda value: msgpack.Ext(DECIMAL, str(value).encode()),
    UUID: lambda value: msgpack.Ext(UUID_, value.bytes),
    date: lambda value: msgpack.Ext(DATE, value.isoformat().encode()),
    time: lambda value: _lower_moment(TIME, value),
    datetime: lambda value: _lower_moment(DATETIME, value),
    timedelta: lambda value: msgpack.Ext(TIMEDELTA, _pack([value.days, value.seconds, value.microseconds])),
}

RAISE: dict[int, Callable[[memoryview], Any]] = {
    BIG_INT: lambda data: int.from_bytes(data, signed=True),
    RAW_STR: lambda data: str(data, errors="surrogatepass"),
    DECIMAL: lambda data: Decimal(str(data, "ascii")),
    UUID_: lambda data: UUID(bytes=bytes(data)),
    DATE: lambda data: date.fromisoformat(str(data, "ascii")),
    TIME: lambda data: _raise_moment(time, data),
    DATETIME: lambda data: _raise_moment(datetime, data),
    TIMEDELTA: lambda data: timedelta(*_unpack_span(data)),
    FRACTION: _raise_fraction,
}
