"""Giving a parameter the form that its hint names: a frame for rows, or rows for a frame."""

from typing import Any

from codemode._util import frames
from executor_sidecar.wire.values import tables
from executor_sidecar.wire.values.bounds import MAX_ITEMS

_PLAIN = frozenset({type(None), bool, int, float, str, bytes})
_NEAR_MISSES: dict[type, str] = {
    list: "a list with an item that isn't a dict",
    dict: "a dict with a value that isn't a list",
}


def as_plain(value: Any) -> Any:
    """A frame, Series, Table or array as it arrives without `keep_frames`. Raises ValueError if that is too large."""
    return frames.whole(value) if tables.library_of(value) else value


def all_plain(value: Any) -> Any:
    """`as_plain` at any depth. A container that holds no frame is returned as it is."""
    if type(value) not in (list, tuple, dict):
        return value if type(value) in _PLAIN else as_plain(value)
    old = value.values() if type(value) is dict else value
    new = [all_plain(item) for item in old]
    if all(one is other for one, other in zip(old, new, strict=True)):
        return value
    return dict(zip(value, new, strict=True)) if type(value) is dict else type(value)(new)


def as_class(kind: type, value: Any) -> Any:
    """Another library's frame, a list of rows or a dict of columns as a DataFrame or Table. Raises ValueError."""
    library = tables.library_of_class(kind)
    if isinstance(value, kind) or library is None or kind.__name__ not in ("DataFrame", "Table"):
        return value
    if tables.library_of(value):
        return tables.as_library(value, library)
    if type(value) is list and all(type(row) is dict for row in value):
        _count_cells(value, [MAX_ITEMS + len(value)])
        columns = _columns(value)
    elif type(value) is dict and all(type(column) is list for column in value.values()):
        if len(lengths := {len(column) for column in value.values()}) > 1:  # pandas would pad the short ones.
            raise ValueError(f"the columns differ in length, from {min(lengths):,} to {max(lengths):,}")
        room = [MAX_ITEMS]
        for column in value.values():
            _count_cells(column, room)
        columns = value
    else:
        given = _NEAR_MISSES.get(type(value), type(value).__name__)
        raise ValueError(f"expected a frame, a list of row dicts or a dict of columns, not {given}")
    return tables.from_columns(columns, library)


def _columns(rows: list[Any]) -> dict[Any, list[Any]]:
    names = {name: None for row in rows if type(row) is dict for name in row}
    return {name: [row.get(name) if type(row) is dict else None for row in rows] for name in names}


def _count_cells(column: list[Any], room: list[int]) -> None:
    """Rows with different keys make a table with a column for each key, so a few rows can make many cells."""
    room[0] -= len(column)
    keys = len({key for cell in column if type(cell) is dict for key in cell})
    if room[0] < keys * len(column) or keys > tables.MAX_COLUMNS:
        raise ValueError(f"as a frame it would have more than {MAX_ITEMS:,} cells or {tables.MAX_COLUMNS:,} columns")
    for inner in _columns(column).values() if keys else ():
        _count_cells(inner, room)
    if items := [item for cell in column if type(cell) in (list, tuple) for item in cell]:
        _count_cells(items, room)
