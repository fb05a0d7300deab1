"""Values on the bridge: MessagePack, extended with a closed set of Python types.

Decoding builds only those types and runs no code that the sender chose.
"""

import dataclasses
import enum
import gc
import numbers
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Set
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from io import IOBase
from itertools import compress
from typing import Any
from uuid import UUID

from msgspec import MsgspecError, msgpack

MAX_DEPTH = 200

# Extension codes. Stored continuations hold them, so they never change.
_TUPLE, _SET, _FROZENSET, _BIG_INT, _RAW_STR, _DECIMAL, _UUID, _DATE, _TIME, _DATETIME, _TIMEDELTA = range(11)

_NATIVE = frozenset({type(None), bool, int, float, str, bytes, list, dict})
_CONTAINERS = frozenset({list, dict, tuple, set, frozenset})
_pack = msgpack.Encoder().encode
_pack_lowered = msgpack.Encoder(enc_hook=lambda key: key.lowered).encode


class CodecError(ValueError):
    """A value can't cross the bridge, or bytes aren't a value."""


def encode(
    value: object,
    limit: int,
    *,
    place: str = "value",
    lenient: bool = False,
    envelope: int = 0,
    fallback: Callable[[Any], object] | None = None,
) -> bytes:
    """Encode a value of at most `limit` bytes.

    `place` names it in errors. `lenient` sends unknown types as their repr.
    `fallback` gives what to send for an unknown type, or for an iterable that has no rule of its own.
    `envelope` is the number of outer levels that don't count towards the depth limit.
    """
    max_depth = MAX_DEPTH + envelope
    try:
        payload = _pack(value)
        exact = _is_native(value, max_depth)
    except (TypeError, ValueError, OverflowError, RecursionError):
        exact = False
    if not exact:
        try:
            payload = _pack_lowered(_Lowering(limit, lenient, fallback).lower(value, max_depth))
        except _UnsupportedError as error:
            path = error.path[:-1] if envelope and type(value) is list else error.path
            where = place + "".join(f"[{key!r}]" for key in reversed(path))
            raise CodecError(f"{where} is of type {error.kind}, which can't cross the bridge") from None
        except (_TooDeepError, RecursionError):
            raise CodecError(f"{place} contains itself or is nested past the limit of {MAX_DEPTH}") from None
        except _TooLongError:
            raise CodecError(f"{place} is more than {limit:,} bytes, the limit (max_value_bytes)") from None
    if len(payload) > limit:
        raise CodecError(f"{place} is {len(payload):,} bytes; the limit is {limit:,} (max_value_bytes)")
    return payload


def decode_trusted(payload: bytes) -> Any:
    """For a worker: the host has checked what it encoded."""
    return _unpack(payload)


def decode(payload: bytes, *, envelope: int = 0) -> Any:
    """Decode bytes from anywhere. Raises CodecError and nothing else."""
    try:
        value = _unpack(payload)
    except (MsgspecError, ValueError, TypeError, ArithmeticError, RecursionError) as error:
        raise CodecError(f"malformed value: {type(error).__name__}: {str(error)[:200]}") from None
    if len(payload) > MAX_DEPTH and _deeper_than(value, MAX_DEPTH + envelope):
        raise CodecError(f"the value is nested past the limit of {MAX_DEPTH}")
    return value


# The next two walk a level at a time with gc.get_referents, which keeps large values out of Python loops.
def _is_native(value: object, max_depth: int) -> bool:
    level = [value]
    for _ in range(max_depth):
        if not _NATIVE.issuperset(map(type, level)):
            return False
        if not (level := gc.get_referents(*level)):
            return True
    return False


def _deeper_than(value: object, max_depth: int) -> bool:
    level = [value]
    for _ in range(max_depth + 1):
        containers = list(compress(level, map(_CONTAINERS.__contains__, map(type, level))))
        if not containers:
            return False
        level = gc.get_referents(*containers)
    return True


class _TooDeepError(Exception):
    pass


class _TooLongError(Exception):
    pass


class _UnsupportedError(Exception):
    def __init__(self, value: object) -> None:
        self.kind = type(value).__name__
        self.path: list[object] = []


class _Lowering:
    """Rewrites a value in the types that MessagePack carries unchanged."""

    def __init__(self, limit: int, lenient: bool, fallback: Callable[[Any], object] | None) -> None:
        self._items_left = limit  # Each item takes a byte, so this ends an endless iterator.
        self._lenient = lenient
        self._fallback = fallback

    def lower(self, value: Any, depth_left: int, hashable: bool = False) -> Any:
        kind = type(value)
        if value is None or kind is bool or kind is float or kind is bytes:
            return value
        if scalar := _SCALARS.get(kind):
            return scalar(value)
        if kind not in _CONTAINERS and not isinstance(value := self._simplify(value), _Items):
            return self.lower(value, depth_left, hashable)
        if depth_left == 0:
            raise _TooDeepError
        key: object = None
        try:
            if kind is dict:
                mapping = {}
                for key, item in value.items():
                    lowered = self.lower(key, depth_left - 1, hashable=True)
                    mapping[key if lowered is key else _Key(lowered)] = self.lower(item, depth_left - 1)
                if hashable:
                    raise _UnsupportedError(value)
                return mapping
            items = []
            for key, item in enumerate(value):  # noqa: B007
                self._items_left -= 1
                if self._items_left < 0:
                    raise _TooLongError
                items.append(self.lower(item, depth_left - 1, hashable or kind in (set, frozenset)))
        except _UnsupportedError as error:
            error.path.append(key)
            raise
        if kind is set or kind is frozenset:  # A replay knows a call by its bytes, and a set's order can drift.
            items.sort(key=_pack_lowered)
        code = _SEQUENCES.get(kind, _TUPLE if hashable else None)
        return items if code is None else msgpack.Ext(code, _pack_lowered(items))

    def _simplify(self, value: Any) -> Any:
        """Take one step from a foreign type towards a supported one."""
        if isinstance(value, enum.Enum):
            return value.value
        if (plain := _from_data_library(value)) is not NotImplemented:
            return plain
        for base, convert in _BASES:
            if isinstance(value, base):
                return convert(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if self._fallback:
            return self._fallback(value)
        if isinstance(value, Iterable) and not isinstance(value, IOBase | type):
            return _Items(value)
        if self._lenient:
            return repr(value)
        raise _UnsupportedError(value)


class _Items:
    """An iterable that is sent as a list, read an item at a time."""

    def __init__(self, iterable: Iterable[Any]) -> None:
        self._iterable = iterable

    def __iter__(self) -> Any:
        return iter(self._iterable)


class _Key:
    """Holds a lowered dict key, since an Ext isn't hashable."""

    def __init__(self, lowered: object) -> None:
        self.lowered = lowered


def _from_data_library(value: Any) -> Any:
    """Convert values of numpy, pandas, polars and pydantic, without importing any of them."""
    if (pydantic := sys.modules.get("pydantic.main")) and isinstance(value, pydantic.BaseModel):
        return value.model_dump(by_alias=True)
    if pandas := sys.modules.get("pandas"):
        if value is pandas.NA or value is pandas.NaT:
            return None
        if isinstance(value, pandas.Series) and _has_labels(value.index):
            return value.to_dict() if value.index.is_unique else list(value.items())
        if isinstance(value, pandas.DataFrame):
            levels = [level for level, name in enumerate(value.index.names) if name not in value.columns]
            return (value.reset_index(levels) if levels and _has_labels(value.index) else value).to_dict("records")
        if isinstance(value, pandas.Period | pandas.Interval):
            return str(value)
    if (polars := sys.modules.get("polars")) and isinstance(value, polars.DataFrame):
        return value.to_dicts()
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
        if value.dtype.kind in "mM":  # In nanoseconds, tolist() would give integers.
            coarse = numpy.datetime_data(value.dtype)[0] in ("W", "D")
            return (value if coarse else value.astype(f"{value.dtype.kind}8[us]")).tolist()
        if value.dtype.kind in "fc":  # A long double's tolist() is itself.
            return value.astype(float if value.dtype.kind == "f" else complex).tolist()
        return value.tolist()
    return NotImplemented


def _has_labels(index: Any) -> bool:
    """Whether a pandas index holds data, such as the keys of a groupby, and not just row numbers."""
    return len(index) > 0 and (index.names != [None] or index.dtype.kind != "i")


def _lower_int(value: int) -> Any:
    if -(2**63) <= value < 2**64:
        return value
    return msgpack.Ext(_BIG_INT, value.to_bytes(value.bit_length() // 8 + 1, signed=True))


def _lower_str(value: str) -> Any:
    try:
        value.isascii() or value.encode()
    except UnicodeEncodeError:
        return msgpack.Ext(_RAW_STR, value.encode(errors="surrogatepass"))
    return value


def _lower_moment(code: int, value: datetime | time) -> Any:
    return msgpack.Ext(code, _pack([value.isoformat(), value.fold, getattr(value.tzinfo, "key", None)]))


def _raise_moment(kind: type[datetime] | type[time], data: memoryview) -> datetime | time:
    text, fold, zone = _unpack(data)
    moment = kind.fromisoformat(text).replace(fold=fold)
    if zone is None:
        return moment
    from zoneinfo import ZoneInfo

    try:
        return moment.replace(tzinfo=ZoneInfo(zone))
    except (KeyError, OSError):  # This side lacks the zone; the offset still gives the instant.
        return moment


def _plain_moment(value: datetime) -> datetime:
    offset = value.utcoffset()
    zone = value.tzinfo if offset is None or hasattr(value.tzinfo, "key") else timezone(offset)
    return datetime.combine(value.date(), value.time(), zone)


_SEQUENCES: dict[type, int] = {tuple: _TUPLE, set: _SET, frozenset: _FROZENSET}

_SCALARS: dict[type, Callable[[Any], Any]] = {
    int: _lower_int,
    str: _lower_str,
    Decimal: lambda value: msgpack.Ext(_DECIMAL, str(value).encode()),
    UUID: lambda value: msgpack.Ext(_UUID, value.bytes),
    date: lambda value: msgpack.Ext(_DATE, value.isoformat().encode()),
    time: lambda value: _lower_moment(_TIME, value),
    datetime: lambda value: _lower_moment(_DATETIME, value),
    timedelta: lambda value: msgpack.Ext(_TIMEDELTA, _pack([value.days, value.seconds, value.microseconds])),
}

# Subclasses and look-alikes, most specific first.
_BASES: list[tuple[Any, Callable[[Any], Any]]] = [
    (str, str.__str__),
    (numbers.Integral, int),
    (float, float),
    (bytes | bytearray | memoryview, bytes),
    (Decimal, Decimal),
    (UUID, lambda value: UUID(int=value.int)),
    (datetime, _plain_moment),
    (date, lambda value: date(value.year, value.month, value.day)),
    (time, lambda value: time.fromisoformat(value.isoformat())),
    (timedelta, lambda value: timedelta(value.days, value.seconds, value.microseconds)),
    (os.PathLike, os.fspath),
    (Mapping, dict),
    (tuple, tuple),
    (set, set),
    (frozenset, frozenset),
    (Set, list),
]

_EXTENSIONS: dict[int, Callable[[memoryview], Any]] = {
    _TUPLE: lambda data: tuple(_unpack(data)),
    _SET: lambda data: set(_unpack(data)),
    _FROZENSET: lambda data: frozenset(_unpack(data)),
    _BIG_INT: lambda data: int.from_bytes(data, signed=True),
    _RAW_STR: lambda data: str(data, errors="surrogatepass"),
    _DECIMAL: lambda data: Decimal(str(data, "ascii")),
    _UUID: lambda data: UUID(bytes=bytes(data)),
    _DATE: lambda data: date.fromisoformat(str(data, "ascii")),
    _TIME: lambda data: _raise_moment(time, data),
    _DATETIME: lambda data: _raise_moment(datetime, data),
    _TIMEDELTA: lambda data: timedelta(*_unpack(data)),
}


def _raise_extension(code: int, data: memoryview) -> Any:
    if code not in _EXTENSIONS:
        raise ValueError(f"unknown extension {code}")
    return _EXTENSIONS[code](data)


_unpack: Callable[[bytes | memoryview], Any] = msgpack.Decoder(ext_hook=_raise_extension).decode
