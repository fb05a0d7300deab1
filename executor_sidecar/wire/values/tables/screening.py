"""Looking through an Arrow IPC stream before Arrow does.

Arrow's reader runs code for extension types, inflates compressed buffers, and lets fields and buffers overlap, all
before a caller can object. So the metadata is read here first. It is FlatBuffers, and the slots named below are those
of Schema.fbs and Message.fbs in Arrow's format specification.
"""

import struct
from collections.abc import Iterator
from typing import Any

from executor_sidecar.wire.values.bounds import BoundError, Budget

MAX_COLUMNS = 10_000
MAX_LEVELS = 16
_MAX_NAME_BYTES = 1024
_FIELD_BYTES = 2048  # What the libraries keep for a column, apart from its cells.
_VERSION_5 = 4  # Earlier versions could ask for compression in another way.
_SCHEMA, _DICTIONARY_BATCH, _RECORD_BATCH = 1, 2, 3
_TIMESTAMP = 10
# All of the Type union up to LargeList, except Union. Views and run-end encoding, which come later, multiply bytes.
_TYPES = frozenset(range(1, 22)) - {14}


class _Table:
    """One FlatBuffers table. A read outside the metadata raises struct.error."""

    def __init__(self, data: memoryview, pointer: int) -> None:
        self._data = data
        self._start = pointer + self._read("<I", pointer)
        self._slots = self._start - self._read("<i", self._start)

    def has(self, slot: int) -> bool:
        return bool(self._place(slot))

    def number(self, slot: int, form: str) -> int:
        return self._read(form, place) if (place := self._place(slot)) else 0

    def table(self, slot: int) -> "_Table":
        if not (place := self._place(slot)):
            raise ValueError("a part of the metadata is missing")
        return _Table(self._data, place)

    def length(self, slot: int) -> int:
        """Of a string or a vector."""
        return self._vector(slot)[1]

    def tables(self, slot: int) -> Iterator["_Table"]:
        start, length = self._vector(slot)
        return (_Table(self._data, start + 4 * position) for position in range(length))

    def pairs(self, slot: int) -> list[tuple[Any, ...]]:
        start, length = self._vector(slot)
        if length > 3 * MAX_COLUMNS:
            raise ValueError("a batch has too many buffers")
        return [struct.unpack_from("<qq", self._data, start + 16 * position) for position in range(length)]

    def _vector(self, slot: int) -> tuple[int, int]:
        if not (place := self._place(slot)):
            return 0, 0
        start = place + self._read("<I", place)
        return start + 4, self._read("<I", start)

    def _place(self, slot: int) -> int:
        entry = 4 + 2 * slot
        offset = self._read("<H", self._slots + entry) if entry < self._read("<H", self._slots) else 0
        return offset and self._start + offset

    def _read(self, form: str, position: int) -> int:
        if position < 0:
            raise struct.error("an offset points before the metadata")
        return int(struct.unpack_from(form, self._data, position)[0])


def screen(stream: memoryview, budget: Budget) -> None:
    """Raise unless the stream is a schema, its dictionaries and one batch, and count what they claim."""
    messages = _messages(stream)
    kind, schema, _ = next(messages)
    if kind != _SCHEMA or schema.number(0, "<h") or schema.length(2):
        raise ValueError("the stream must begin with a little-endian schema without metadata")
    dictionaries = _check_fields(schema, budget)
    for kind, header, size in messages:
        if kind == _RECORD_BATCH:
            _check_batch(header, size, budget)
            break
        if kind != _DICTIONARY_BATCH or header.number(2, "<B") or header.number(0, "<q") not in dictionaries:
            raise ValueError("each dictionary must come once and whole")
        dictionaries.remove(header.number(0, "<q"))
        _check_batch(header.table(1), size, budget)
    if next(messages, None):
        raise ValueError("the stream must end after one batch")


def _messages(stream: memoryview) -> Iterator[tuple[int, _Table, int]]:
    """Each message's kind, header and size of body."""
    while True:
        marker, length = struct.unpack_from("<iI", stream)
        if marker != -1:
            raise ValueError("a message lacks its marker")
        if not length:
            return
        message = _Table(stream[8 : 8 + length], 0)
        size = message.number(3, "<q")
        if message.number(0, "<h") != _VERSION_5 or message.length(4) or not 0 <= size <= len(stream) - 8 - length:
            raise ValueError("a message has another version, metadata of its own, or too short a body")
        yield message.number(1, "<B"), message.table(2), size
        stream = stream[8 + length + size :]


def _check_fields(schema: _Table, budget: Budget) -> set[int]:
    """Returns the ids of the dictionaries. A field counts as often as it is pointed to."""
    dictionaries = set()
    count = 0
    pending = [(schema.tables(1), 1)]
    while pending:
        fields, level = pending.pop()
        for field in fields:
            if (count := count + 1) > MAX_COLUMNS or level > MAX_LEVELS:
                raise BoundError(f"a frame in it has more than {MAX_COLUMNS:,} columns or {MAX_LEVELS} levels")
            if (kind := field.number(2, "<B")) not in _TYPES or field.length(6):  # Metadata names an extension type.
                raise ValueError("a column has metadata, or a type that isn't allowed")
            if field.length(0) > _MAX_NAME_BYTES or (kind == _TIMESTAMP and field.table(3).length(1) > 64):
                raise BoundError(f"a column's name in it has more than {_MAX_NAME_BYTES:,} bytes")
            if field.has(4):
                if (number := field.table(4).number(0, "<q")) in dictionaries or field.length(5):
                    raise ValueError("a dictionary is shared, or holds nested values")
                dictionaries.add(number)
            budget.spend(_FIELD_BYTES)
            pending.append((field.tables(5), level + 1))
    return dictionaries


def _check_batch(batch: _Table, size: int, budget: Budget) -> None:
    if batch.has(3):
        raise ValueError("compression isn't allowed")
    cells = [batch.number(0, "<q"), *(length for length, _ in batch.pairs(1))]
    buffers = [length for _, length in batch.pairs(2)]
    if min(cells + buffers) < 0 or sum(buffers) > size:
        raise ValueError("buffers overlap, or a length is negative")
    budget.spend(size + sum(cells))  # A column of nulls has cells and no bytes.
