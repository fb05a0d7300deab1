"""Rewriting any value in the types that MessagePack carries unchanged."""

import dataclasses
import enum
import gc
import numbers
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from io import IOBase
from itertools import chain
from typing import Any
from uuid import UUID

from msgspec import Raw, msgpack

from executor_sidecar.wire.values import foreign, rows, scalars, tables
from executor_sidecar.wire.values.dialect import Library

_NATIVE = frozenset({type(None), bool, int, float, str, bytes, list, dict})
_CONTAINERS = frozenset({list, dict, tuple, set, frozenset})
_SEQUENCES: dict[type, int] = {tuple: scalars.TUPLE, set: scalars.SET, frozenset: scalars.FROZENSET}
_MAX_LOSSES = 5
_pack = msgpack.Encoder().encode
pack_lowered = msgpack.Encoder(enc_hook=lambda key: key.lowered).encode


class TooDeepError(Exception):
    """The value is nested past the limit."""


class TooLongError(Exception):
    """The value has more items than it may have bytes."""


class UnsupportedError(Exception):
    """A part of the value has no form on the bridge. `path` leads from that part outwards."""

    def __init__(self, value: object, reason: str = "") -> None:
        self.kind = type(value).__name__
        self.reason = reason
        self.path: list[object] = []


@dataclasses.dataclass
class AsFrame:
    """An argument for a parameter whose hint names frames of this library, or of several."""

    value: Any
    library: Library | None


def pack_native(value: object, max_depth: int) -> bytes | None:
    """The value's bytes, if there is nothing to rewrite. gc.get_referents walks a level without a Python loop."""
    try:
        payload = _pack(value)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return None
    level = [value]
    for _ in range(max_depth):
        if not _NATIVE.issuperset(map(type, level)):
            break
        if not (level := gc.get_referents(*level)):
            return payload
    return None


@dataclasses.dataclass
class Lowering:
    """The rewriting of one value."""

    items_left: int  # Each item takes a byte, so the limit on bytes ends an endless iterator.
    released: bool = True  # Use only the forms of the first release.
    keep_names: bool = False
    keep_frames: bool = False
    lenient: bool = False
    fallback: Callable[[Any], object] | None = None
    losses: list[str] | None = None  # Collects, in words, the names and labels that are left out.
    has_frames: bool = False
    _hinted: AsFrame | None = None  # The argument that is being lowered.

    def pack(self, value: Any, max_depth: int) -> bytes:
        """The value's bytes."""
        lowered = self.lower(value, max_depth)
        return b"".join(_pieces(lowered)) if self.has_frames else pack_lowered(lowered)

    def lower(self, value: Any, depth_left: int, hashable: bool = False) -> Any:
        """`hashable` is true within a key or a set."""
        kind = type(value)
        if value is None or kind is bool or kind is float or kind is bytes:
            return value
        if scalar := scalars.LOWER.get(kind):
            return scalar(value)
        if kind not in _CONTAINERS:
            if not self.released and (extension := self._extension(value, depth_left, hashable)) is not None:
                return extension
            was_frame, value = tables.library_of(value), self._simplify(value)
            if was_frame and not hashable and (packed := pack_native(value, depth_left)):
                return Raw(packed)
            if not isinstance(value, _Items):
                return self.lower(value, depth_left, hashable)
        if depth_left <= 0:
            raise TooDeepError
        if kind is dict:
            return self._mapping(value, depth_left, hashable)
        if self.keep_names and not hashable and kind not in _SEQUENCES:
            return self._rows_or_list(value, depth_left)
        items = self._items(value, depth_left, hashable or kind is set or kind is frozenset)
        if kind is set or kind is frozenset:  # A replay knows a call by its bytes, and a set's order can drift.
            items.sort(key=pack_lowered)
        code = _SEQUENCES.get(kind, scalars.TUPLE if hashable else None)
        return items if code is None else msgpack.Ext(code, pack_lowered(items))

    def _mapping(self, value: dict[Any, Any], depth_left: int, hashable: bool) -> dict[Any, Any]:
        mapping = {}
        try:
            for key, item in value.items():
                lowered = key if type(key) is str and key.isascii() else self.lower(key, depth_left - 1, True)
                mapping[key if lowered is key else _Key(lowered)] = self.lower(item, depth_left - 1)
        except UnsupportedError as error:
            error.path.append(key)
            raise
        if hashable:
            raise UnsupportedError(value)
        return mapping

    def _items(self, value: Iterable[Any], depth_left: int, hashable: bool = False) -> list[Any]:
        items: list[Any] = []
        try:
            for item in value:
                self.items_left -= 1
                if self.items_left < 0:
                    raise TooLongError
                items.append(self.lower(item, depth_left - 1, hashable))
        except UnsupportedError as error:
            error.path.append(len(items))
            raise
        return items

    def _rows_or_list(self, value: Iterable[Any], depth_left: int) -> Any:
        """Rows of one shape share their names, so that the names cost nothing for each."""
        items = self._items(value, depth_left)
        if not items or type(first := items[0]) is not _Row:
            return items
        if any(type(item) is not _Row or item.shape != first.shape for item in items):
            return items
        return msgpack.Ext(scalars.ROWS, pack_lowered([*first.shape, [row.items for row in items]]))

    def _extension(self, value: Any, depth_left: int, hashable: bool) -> Any:
        """The form that only a dialect has for this value, if there is one."""
        if isinstance(value, getattr(sys.modules.get("fractions"), "Fraction", ())) and not isinstance(
            value, enum.Enum
        ):
            return scalars.lower_fraction(value)
        if type(value) is AsFrame:
            self._hinted = value
            lowered, self._hinted = self.lower(value.value, depth_left), None
            return lowered
        if (self.keep_frames or self._hinted) and self._keeps(value):
            return self._frame(value, depth_left)
        if isinstance(value, Mapping | enum.Enum) or not (fields := rows.fields_of(value)):
            if self.losses is not None and (labels := foreign.lost_labels(value)):
                self._note(f"The {type(value).__name__} had the index {labels}.")
            return None
        items = value if isinstance(value, Iterable) else [value[position] for position in range(len(fields))]
        is_tuple = hashable or isinstance(value, tuple)
        if not self.keep_names:
            self._note(f"Each {type(value).__name__} has the fields {', '.join(fields)}.")
            return self.lower(tuple(items) if is_tuple else list(items), depth_left, hashable)
        if depth_left <= 0:
            raise TooDeepError
        return _Row((fields, is_tuple), self._items(items, depth_left, hashable))

    def _keeps(self, value: Any) -> bool:
        if not tables.is_frame(value):
            return False
        wanted = self._hinted and self._hinted.library
        return self.keep_frames or wanted is None or (wanted == "numpy") == (tables.library_of(value) == "numpy")

    def _frame(self, value: Any, depth_left: int) -> Any:
        try:
            layout, data = tables.pack(value, self._hinted.library if self._hinted else None)
        except tables.FrameError as error:
            raise UnsupportedError(value, str(error)) from None
        # A cell of an object column may hold an array, which is far cheaper as a list than as a frame of its own.
        plainly = dataclasses.replace(self, keep_frames=False, _hinted=None)
        try:
            header = pack_lowered(plainly.lower(layout, depth_left))
        except UnsupportedError as error:
            raise UnsupportedError(value, f"it holds a value of type {error.kind}") from None
        self.has_frames = True
        return _Frame(tables.pieces(header, data))

    def _note(self, loss: str) -> None:
        if self.losses is not None and len(self.losses) < _MAX_LOSSES and loss not in self.losses:
            self.losses.append(loss)

    def _simplify(self, value: Any) -> Any:
        """Take one step from a foreign type towards a supported one."""
        if isinstance(value, enum.Enum):
            return value.value
        if (plain := foreign.plain_form(value, released=self.released)) is not NotImplemented:
            return plain
        for base, convert in _BASES:
            if isinstance(value, base):
                return convert(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if self.fallback:
            return self.fallback(value)
        if isinstance(value, Iterable) and not isinstance(value, IOBase | type):
            return _Items(value)
        if self.lenient:
            return repr(value)
        raise UnsupportedError(value)


class _Items:
    """An iterable that is sent as a list, read an item at a time."""

    def __init__(self, iterable: Iterable[Any]) -> None:
        self._iterable = iterable

    def __iter__(self) -> Any:
        return iter(self._iterable)


class _Key:
    """Holds a lowered dict key, since an Ext isn't hashable."""

    def __init__(self, lowered: object) -> None:
        self.lowered = lowered.lowered if isinstance(lowered, _Row) else lowered


class _Row:
    """A lowered row, which is packed alone unless its list turns out to hold only rows of its shape."""

    __slots__ = ("items", "shape")

    def __init__(self, shape: tuple[rows.Fields, bool], items: list[Any]) -> None:
        self.shape = shape
        self.items = items

    @property
    def lowered(self) -> Any:
        return msgpack.Ext(scalars.ROW, pack_lowered([*self.shape, self.items]))


class _Frame:
    """A lowered frame, whose data hasn't been copied yet."""

    def __init__(self, pieces: list[Any]) -> None:
        self.pieces = pieces

    @property
    def lowered(self) -> Any:
        return msgpack.Ext(scalars.FRAME, b"".join(self.pieces))


def _pieces(lowered: Any) -> Iterator[Any]:
    """The bytes of `pack_lowered`, but a large frame in short lists and dicts is copied once, and not three times."""
    if (
        type(lowered) is _Frame
        and 1 << 16 <= (size := sum(memoryview(each).nbytes for each in lowered.pieces)) < 1 << 32
    ):
        yield b"\xc9%b%c" % (size.to_bytes(4), scalars.FRAME)
        yield from lowered.pieces
    elif type(lowered) in (list, dict) and len(lowered) < 16:
        is_list = type(lowered) is list
        yield bytes([(0x90 if is_list else 0x80) + len(lowered)])
        for item in lowered if is_list else chain.from_iterable(lowered.items()):
            yield from _pieces(item)
    else:
        yield pack_lowered(lowered)


def _plain_moment(value: datetime) -> datetime:
    offset = value.utcoffset()
    zone = value.tzinfo if offset is None or hasattr(value.tzinfo, "key") else timezone(offset)
    return datetime.combine(value.date(), value.time(), zone)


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
