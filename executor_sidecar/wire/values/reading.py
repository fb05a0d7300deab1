"""Decoding bytes that a script chose, without stalling the host or filling its memory.

msgspec decodes a whole message in one call, during which no other thread runs, and one byte can ask it for an object
of seventy. So it only ever gets a window's worth of whole items, which are then weighed. What is larger than the
window, or needs a closer look, is taken apart here.
"""

import gc
import sys
from collections.abc import Callable
from decimal import Decimal
from itertools import chain, compress
from typing import Any
from uuid import UUID

from msgspec import DecodeError, Raw, Struct, msgpack

from executor_sidecar.wire.values import rows, scalars, tables
from executor_sidecar.wire.values.bounds import MAX_DEPTH, MAX_DIGITS, MAX_SAME_HASH, BoundError, Budget, check_hashes

WINDOW = 16 << 10
_MAX_KEY_BYTES = 1786  # An integer of MAX_DIGITS digits.
_MAX_ARGUMENT_BYTES = 16 << 10
_MAX_INT_BYTES = 8_000_000
_SMALL_SCALAR = 128
_TIMESTAMP = 0xFF  # The one extension that MessagePack defines itself.
_MAX_FIELDS = 10_000
_CLASS_BYTES = 4096
_CONTAINERS = frozenset({list, dict, tuple, set, frozenset})
_COLLECTIONS: dict[int, Any] = {scalars.TUPLE: tuple, scalars.SET: set, scalars.FROZENSET: frozenset}
_ANY_LENGTH = (scalars.BIG_INT, scalars.RAW_STR, scalars.DECIMAL, scalars.FRACTION)

# From a first byte to the kind of item, the width of its length field, and the part of the length that is fixed.
_SCALAR, _ARRAY, _MAP, _EXTENSION = range(4)
_FORMATS: dict[int, tuple[int, int, int]] = {
    **dict.fromkeys([*range(0x80), 0xC0, 0xC1, 0xC2, 0xC3, *range(0xE0, 0x100)], (_SCALAR, 0, 0)),
    **{0x80 + count: (_MAP, 0, count) for count in range(16)},
    **{0x90 + count: (_ARRAY, 0, count) for count in range(16)},
    **{0xA0 + size: (_SCALAR, 0, size) for size in range(32)},
    **{first + power: (_SCALAR, 1 << power, 0) for first in (0xC4, 0xD9) for power in range(3)},
    **{0xC7 + power: (_EXTENSION, 1 << power, 1) for power in range(3)},
    **{first + power: (_SCALAR, 0, 1 << power) for first in (0xCC, 0xD0) for power in range(4)},
    **{0xD4 + power: (_EXTENSION, 0, 1 + (1 << power)) for power in range(5)},
    0xCA: (_SCALAR, 0, 4),
    0xCB: (_SCALAR, 0, 8),
    0xDC: (_ARRAY, 2, 0),
    0xDD: (_ARRAY, 4, 0),
    0xDE: (_MAP, 2, 0),
    0xDF: (_MAP, 4, 0),
}


class NeedsCareError(Exception):
    """`unpack_harmless` met something that only a Reader may build."""


def _harmless_extension(code: int, data: memoryview) -> Any:
    if collection := _COLLECTIONS.get(code):
        items = _array(unpack_harmless(data))
        if collection is tuple or len(items) <= MAX_SAME_HASH:
            return collection(items)
    elif len(data) <= _SMALL_SCALAR and code in scalars.RAISE:
        value = scalars.RAISE[code](data)
        if code != scalars.DECIMAL or abs(value.adjusted()) <= _SMALL_SCALAR:
            return value
    raise NeedsCareError


unpack_harmless: Callable[[bytes | memoryview], Any] = msgpack.Decoder(ext_hook=_harmless_extension).decode


def check_depth(value: Any, max_depth: int) -> None:
    """Raise BoundError if what `unpack_harmless` built has more levels."""
    level = [value]
    for _ in range(max_depth + 1):
        if not (containers := list(compress(level, map(_CONTAINERS.__contains__, map(type, level))))):
            return
        level = gc.get_referents(*containers)
    raise _too_deep()


def first_text(data: memoryview) -> str | None:
    """The string that the data begins with, if it does."""
    kind, width, length = _FORMATS[data[0]]
    item = data[: 1 + width + length + int.from_bytes(data[1 : 1 + width])]
    if kind == _SCALAR:
        return text if type(text := unpack_harmless(item)) is str else None
    is_raw = kind == _EXTENSION and item[1 + width] == scalars.RAW_STR
    return scalars.RAISE[scalars.RAW_STR](item[2 + width :]) if is_raw else None


class Reader:
    """Decodes one value within a budget."""

    def __init__(self, budget: Budget, *, frames: bool, rows: bool, for_tool: bool = False) -> None:
        self._budget = budget
        self._frames = frames
        self._rows = rows
        self._for_tool = for_tool
        self._row_makers: set[object] = set()
        self._by_hand = False

    def read(self, data: memoryview, depth_left: int, in_key: bool = False) -> Any:
        """The one value that fills `data`."""
        value, end = self._one(data, 0, depth_left, in_key)
        if end != len(data):
            raise ValueError("bytes follow the value")
        return value

    def _one(self, data: memoryview, start: int, depth_left: int, in_key: bool) -> tuple[Any, int]:
        kind, width, length = _FORMATS[data[start]]
        body = start + 1 + width
        length += int.from_bytes(data[start + 1 : body])
        if body + length > len(data):  # This holds for containers too, as an item takes at least a byte.
            raise ValueError("the value is cut short")
        if kind in (_ARRAY, _MAP):
            return self._container([] if kind == _ARRAY else {}, data, body, length, depth_left, in_key)
        if kind == _EXTENSION and data[body] != _TIMESTAMP:
            value = self._extension(data[body], data[body + 1 : body + length], depth_left, in_key)
        else:
            value = unpack_harmless(data[start : body + length])
            self._budget.spend(sys.getsizeof(value))
        return value, body + length

    def _container(
        self, into: Any, data: memoryview, start: int, length: int, depth_left: int, in_key: bool
    ) -> tuple[Any, int]:
        if depth_left <= 0:
            raise _too_deep()
        self._budget.expect(length)
        kind = type(into)
        step = 2 if kind is dict else 1
        size, count = 0, 16
        while length:
            count = min(count, length)
            taken, end = self._some(data, start, count * step, depth_left - 1, in_key or kind is set, step)
            if taken is None:
                count //= 2
                continue
            if kind is list:
                into += taken
            elif kind is dict:
                self._budget.file(into, taken[::2], taken[1::2])
            else:
                self._budget.file(into, taken)
            self._budget.spend(sys.getsizeof(into) - size, count)
            size, length = sys.getsizeof(into), length - count
            count = max(1, min(4 * count, count * WINDOW * 3 // 4 // (end - start)))
            start = end
        self._budget.spend(sys.getsizeof(into) - size, containers=1)
        return into, start

    def _some(
        self, data: memoryview, start: int, count: int, depth_left: int, in_key: bool, step: int
    ) -> tuple[list[Any] | None, int]:
        """The next `count` items and where they end, or None if fewer should be asked for."""
        by_hand = self._by_hand
        if not by_hand:
            if array := _leading_items(data[start : start + WINDOW], count):
                try:
                    taken = unpack_harmless(array)
                except NeedsCareError:
                    self._by_hand = True  # For all within these items, lest each level decode them in vain.
                else:
                    self._weigh(taken, depth_left)
                    return taken, start + len(array) - 3
            elif count > step:
                return None, start
        taken = []
        for position in range(count):
            item, start = self._one(data, start, depth_left, in_key or (step == 2 and position % 2 == 0))
            taken.append(item)
        self._by_hand = by_hand
        return taken, start

    def _weigh(self, level: list[Any], depth_left: int) -> None:
        """Count what msgspec has built, a level at a time, which keeps the items out of Python loops."""
        size = items = count = 0
        while level:
            kinds = list(map(type, level))
            size += sum(map(sys.getsizeof, level)) + 8 * len(level) + 48 * kinds.count(UUID)
            if not (containers := list(compress(level, map(_CONTAINERS.__contains__, kinds)))):
                break
            if (depth_left := depth_left - 1) < 0:
                raise _too_deep()
            if dict in kinds:
                dicts = [container for container in containers if type(container) is dict]
                # gc.get_referents leaves out keys that are text. Rows share theirs.
                size += sum(map(sys.getsizeof, {id(key): key for key in chain.from_iterable(dicts)}.values()))
                for large in compress(dicts, map(MAX_SAME_HASH.__lt__, map(len, dicts))):
                    check_hashes(large)
            items, count = items + sum(map(len, containers)), count + len(containers)
            level = gc.get_referents(*containers)
        self._budget.spend(size, items, count)

    def _extension(self, code: int, data: memoryview, depth_left: int, in_key: bool) -> Any:
        if collection := _COLLECTIONS.get(code):
            kind, width, length = _FORMATS[data[0]]
            if kind != _ARRAY:
                raise ValueError("a tuple or set holds no array")
            length += int.from_bytes(data[1 : 1 + width])
            into: Any = [] if collection is tuple else set()
            items, end = self._container(into, data, 1 + width, length, depth_left, in_key)
            if end != len(data):
                raise ValueError("bytes follow a tuple or set")
            return items if collection is set else collection(items)
        if code == scalars.FRAME and self._frames:
            header, body = tables.split(data)
            frames, self._frames = self._frames, False
            layout = self.read(header, depth_left)
            self._frames = frames
            return tables.unpack(layout, body, self._budget)
        if code in (scalars.ROW, scalars.ROWS) and self._rows:
            return self._named(code, *_array(self.read(data, depth_left + 1, in_key)))
        if code not in scalars.RAISE:
            raise ValueError(f"unknown extension {code}")
        if code not in _ANY_LENGTH and len(data) > 1024:
            raise ValueError(f"extension {code} is too long")
        return self._scalar(code, data, in_key)

    def _scalar(self, code: int, data: memoryview, in_key: bool) -> Any:
        """Comparing, reducing or converting numbers takes time by the square of their length, in one call."""
        if code == scalars.FRACTION and len(data) > 2 * _MAX_KEY_BYTES + 8:
            raise BoundError(f"a Fraction in it has parts of more than {MAX_DIGITS:,} digits. Send it as a float")
        if code == scalars.BIG_INT and in_key and len(data) > _MAX_KEY_BYTES:
            raise BoundError(f"a key or a set's member in it is an integer of more than {MAX_DIGITS:,} digits")
        if code == scalars.BIG_INT and len(data) > (limit := _MAX_ARGUMENT_BYTES if self._for_tool else _MAX_INT_BYTES):
            raise BoundError(f"an integer in it has more than {8 * limit:,} bits. Send it as bytes")
        if code == scalars.DECIMAL and len(data) > _MAX_INT_BYTES:
            raise BoundError(f"a Decimal in it has more than {_MAX_INT_BYTES:,} digits. Round it")
        value = scalars.RAISE[code](data)
        size = sys.getsizeof(value) + len(data) * (code == scalars.FRACTION)
        if type(value) is Decimal and (self._for_tool or in_key):
            if (digits := max(len(data), abs(value.adjusted()))) > MAX_DIGITS:
                raise BoundError(f"a Decimal in it has more than {MAX_DIGITS:,} digits when written out. Round it")
            size += digits // 2  # A parameter may make an integer of it.
        self._budget.spend(size)
        return value

    def _named(self, code: int, fields: Any, is_tuple: Any, items: Any) -> Any:
        if len(_array(fields)) > _MAX_FIELDS or {*map(type, fields)} != {str}:
            raise ValueError("a row's fields are malformed")
        make = rows.row_maker(tuple(fields), is_tuple is True)
        if make not in self._row_makers:
            self._row_makers.add(make)
            self._budget.spend(_CLASS_BYTES + 64 * len(fields))
        built = [make(_array(row)) for row in (_array(items) if code == scalars.ROWS else [items])]
        if any(len(row) != len(fields) for row in built):
            raise ValueError("a row doesn't fit its fields")
        return built if code == scalars.ROWS else built[0]


class _FoundError(Exception):
    pass


class _Leading(Struct, array_like=True):
    """Takes an array without decoding it, and gets it out before msgspec objects to the bytes that follow."""

    array: Raw

    def __post_init__(self) -> None:
        raise _FoundError(memoryview(self.array))


_find_leading = msgpack.Decoder(_Leading).decode


def _leading_items(window: memoryview, count: int) -> memoryview | None:
    """The first `count` items in the window as one array with a header of 3 bytes, if they are all there."""
    try:
        _find_leading(b"".join((b"\x91\xdc", count.to_bytes(2), window)))
    except _FoundError as found:
        return found.args[0]  # type: ignore[no-any-return]
    except DecodeError:
        pass
    return None


def _array(value: Any) -> list[Any]:
    if type(value) is not list:
        raise ValueError(f"a {type(value).__name__} stands where an array belongs")
    return value


def _too_deep() -> BoundError:
    return BoundError(f"it is nested past the limit of {MAX_DEPTH}")
