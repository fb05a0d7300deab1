"""Values as JSON, and text cut to a length.

A script chooses these values. So no step here is one long call into C, during which no other thread could run.
"""

import base64
import decimal
import heapq
import io
import json
import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, time
from itertools import islice
from typing import Any

from codemode._util import frames
from executor_sidecar.wire.values import foreign, tables

_JSON_INT_BITS = 14_000  # Python won't print or parse more than 4,300 digits.
_DECIMAL_INT_BITS = 1_000_000  # Past this, the digits aren't worth the time that it takes to find them.
_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX)
_SORTED_AT_ONCE = 10_000
_TEXT_AT_ONCE = 3 << 18  # A multiple of three, so that pieces of base64 join up.
_COUNTED = 100_000  # A preview says exactly how much it dropped, up to this many characters.
_quote = json.JSONEncoder(ensure_ascii=False).encode


class TooLongError(ValueError):
    """A value's JSON is longer than was allowed."""


def as_json(value: object, limit: int = sys.maxsize) -> str:
    """Strict JSON for any value that can cross the bridge. Raises TooLongError past `limit` bytes."""
    writer = _Writer(limit)
    writer.write(value)
    return writer.text()


def preview(value: object, limit: int) -> str:
    """The head and the tail of a value's JSON, in at most `limit` characters. It costs about what it shows.

    A frame is shown by its shape, types and first rows.
    """
    head = _Previewer(4 * limit + _COUNTED)  # A character takes up to four bytes.
    try:
        head.write(value)
        return shorten(head.text(), limit)
    except TooLongError:
        marker = f" [... more than {_COUNTED:,} characters dropped ...] "
    if (kept := limit - len(marker)) < 2:
        return head.text()[:limit]
    tail = _Previewer(2 * kept, backwards=True)
    with suppress(TooLongError):
        tail.write(value)
    return head.text()[: kept - kept // 2] + marker + tail.text()[-(kept // 2) :]


def jsonable(value: Any) -> Any:
    """The value in JSON's own types."""
    match value:
        case None | str():
            return value
        case int() if value.bit_length() > _JSON_INT_BITS:
            return hex(value) if value.bit_length() > _DECIMAL_INT_BITS else str(_as_decimal(value))
        case int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case dict():
            return {_json_key(key): jsonable(item) for key, item in value.items()}
        case list() | tuple():
            return [jsonable(item) for item in value]
        case set() | frozenset():
            return list(_in_order(value))
        case bytes():
            return base64.b64encode(value).decode()
    if tables.library_of(value):
        plain = frames.contents(value)
        return jsonable(list(plain) if isinstance(plain, Iterator) else plain)
    if (plain := foreign.plain_form(value)) is not NotImplemented and not hasattr(value, "model_dump"):
        return jsonable(plain)  # A cell of a frame, such as NA or a number of numpy.
    try:
        return value.isoformat() if isinstance(value, date | time) else str(value)
    except (NotImplementedError, ValueError, OverflowError):  # A time of pandas may lie past the year 9999.
        return f"<{type(value).__name__}>"


def _json_key(key: object) -> str:
    plain = jsonable(key)
    return plain if isinstance(plain, str) else as_json(plain)


def _as_decimal(value: int) -> decimal.Decimal:
    """Decimal(value) takes time by the square of the length. Halving it leaves the work to fast multiplication."""
    if (half := value.bit_length() // 2) < _JSON_INT_BITS:
        return decimal.Decimal(value)
    return _EXACT.fma(_as_decimal(value >> half), _EXACT.power(2, half), _as_decimal(value & (1 << half) - 1))


def _in_order(members: Iterable[Any]) -> Iterator[Any]:
    """A set's members in JSON's types: the integers by size, then the rest by their text."""
    plain = map(jsonable, members)
    runs = []
    while run := sorted(islice(plain, _SORTED_AT_ONCE), key=_rank):
        runs.append(run)
    return iter(runs[0]) if len(runs) == 1 else heapq.merge(*runs, key=_rank)


def _rank(item: Any) -> tuple[int, Any]:
    return (0, item) if type(item) is int else (1, str(item))


class _Writer:
    """Writes JSON a piece at a time, from either end, until it has more than `limit` bytes."""

    def __init__(self, limit: int, *, backwards: bool = False) -> None:
        self._limit = limit
        self._backwards = backwards
        self._written = io.BytesIO()

    def text(self) -> str:
        written = self._written.getvalue()
        return (written[::-1] if self._backwards else written).decode()

    def write(self, value: Any) -> None:
        kind = type(value)
        if kind is str and len(value) <= _TEXT_AT_ONCE:
            self._put(_quote(value))
        elif (kind is int and value.bit_length() <= _JSON_INT_BITS) or (kind is float and math.isfinite(value)):
            self._put(repr(value))
        elif isinstance(value, dict):
            self._object(self._entries(value))
        elif isinstance(value, list | tuple):
            self._array(reversed(value) if self._backwards else value)
        elif isinstance(value, set | frozenset):
            self._array(self._members(value))
        elif isinstance(value, str | bytes):
            self._long_text(value)
        elif value is None or kind is bool:
            self._put("null" if value is None else "true" if value else "false")
        elif not tables.library_of(value):
            self._put(_quote(jsonable(value)))
        elif isinstance(plain := self._frame(value), Iterator):
            self._array(plain)
        else:
            self.write(plain)

    def _entries(self, value: dict[Any, Any]) -> Iterable[tuple[str, Any]]:
        if all(type(key) is str for key in value):
            return value.items()
        return {_json_key(key): item for key, item in value.items()}.items()  # Keys that differ may have one text.

    def _members(self, value: Any) -> Iterable[Any]:
        return _in_order(value)

    def _frame(self, value: Any) -> Any:
        return frames.contents(value)

    def _array(self, items: Iterable[Any]) -> None:
        self._put("]" if self._backwards else "[")
        for position, item in enumerate(items):
            if position:
                self._put(", ")
            self.write(item)
        self._put("[" if self._backwards else "]")

    def _object(self, entries: Iterable[tuple[str, Any]]) -> None:
        self._put("}" if self._backwards else "{")
        for position, entry in enumerate(entries):
            if position:
                self._put(", ")
            self.write(entry[self._backwards])
            self._put(": ")
            self.write(entry[not self._backwards])
        self._put("{" if self._backwards else "}")

    def _long_text(self, value: str | bytes) -> None:
        starts = range(0, len(value), _TEXT_AT_ONCE)
        self._put('"')
        for start in reversed(starts) if self._backwards else starts:
            self._put(_quote(jsonable(value[start : start + _TEXT_AT_ONCE]))[1:-1])
        self._put('"')

    def _put(self, piece: str) -> None:
        data = piece.encode(errors="backslashreplace")  # A lone surrogate becomes its JSON escape.
        self._limit -= self._written.write(data[::-1] if self._backwards else data)
        if self._limit < 0:
            raise TooLongError


class _Previewer(_Writer):
    """Never looks at more of a value than it writes."""

    def _entries(self, value: dict[Any, Any]) -> Iterable[tuple[str, Any]]:
        entries = reversed(value.items()) if self._backwards else value.items()
        return ((self._key(key), item) for key, item in entries)

    def _key(self, key: Any) -> str:
        return preview(key, self._limit + 1) if isinstance(key, tuple | frozenset) else _json_key(key)

    def _members(self, value: Any) -> Iterable[Any]:
        if len(value) > _SORTED_AT_ONCE or not _is_slight(value, [10 * _COUNTED]):
            return reversed(list(value)) if self._backwards else value  # type: ignore[no-any-return]
        members = list(_in_order(value))
        return reversed(members) if self._backwards else members

    def _frame(self, value: Any) -> Any:
        return frames.description(value)


def _is_slight(value: Any, room: list[int]) -> bool:
    """Whether a set's member takes fewer bytes than the room that is left, which this uses up."""
    room[0] -= sys.getsizeof(value)
    parts = value if isinstance(value, tuple | set | frozenset) else ()
    return room[0] > 0 and all(_is_slight(part, room) for part in parts)


def is_unicode(text: str) -> bool:
    """False for a lone surrogate, which no encoding carries."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def shorten(text: str, limit: int) -> str:
    """At most `limit` characters: the head and the tail, around a marker."""
    if len(text) <= limit:
        return text
    kept = limit - len(f" [... {len(text):,} characters dropped ...] ")
    if kept < 2:
        return text[:limit]
    return f"{text[: kept - kept // 2]} [... {len(text) - kept:,} characters dropped ...] {text[-(kept // 2) :]}"
