"""Frames, Series, Tables and arrays in plain values: a description for a reader, or all the rows for JSON."""

import math
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

from executor_sidecar.wire import codec
from executor_sidecar.wire.values import foreign, tables
from executor_sidecar.wire.values.tables import arrow, polars_frames
from executor_sidecar.wire.values.tables.parts import library_errors

_ROWS_SHOWN = 10
_COLUMNS_SHOWN = 50
_NAME_LENGTH = 200
_UNSHOWN = "(can't be shown)"
_MAX_SHOWN_BYTES = 8 << 20
_MAX_ROWS_BYTES = 250_000_000
_CELLS_AT_ONCE = 20_000  # Other threads can't run while a library makes Python objects.


def description(frame: Any) -> dict[str, Any]:
    """Its kind, shape, types and first rows."""
    library = tables.library_of(frame)
    described: dict[str, Any] = {"type": f"{library}.{type(frame).__name__}", "shape": list(frame.shape)}
    try:
        return described | _details(frame, library)
    except Exception:  # A script can make a frame that its own library can't take apart.
        return described | {"first_rows": _UNSHOWN}


def _details(frame: Any, library: str | None) -> dict[str, Any]:
    described: dict[str, Any] = {}
    if library == "numpy":
        corner = frame[tuple(slice(_ROWS_SHOWN if axis < 2 else 1 + (axis < 4)) for axis in range(frame.ndim))]
        return {"dtype": str(frame.dtype), "first_rows": _plain(corner)}
    names, kinds, columns = _head(frame, library)
    described["dtypes"] = dict(zip(names, map(_name, kinds), strict=True))
    if library == "pandas" and len(frame) and not _counts_rows(index := frame.index[:_ROWS_SHOWN]):
        levels = [_cells(index.get_level_values(level)) for level in range(min(index.nlevels, _COLUMNS_SHOWN))]
        labels = levels[0] if len(levels) == 1 else list(zip(*levels, strict=True))
        described["index"] = {"names": list(index.names), "first_labels": labels}
    rows = zip(*map(_cells, columns), strict=True)
    return described | {"first_rows": [dict(zip(names, row, strict=True)) for row in rows]}


def contents(frame: Any) -> Any:
    """What would have arrived without `keep_frames`, rows as an iterator. A frame too large for that is described."""
    try:
        plain = _in_pieces(frame)
    except Exception:  # Such as a date that Python's own type can't hold.
        return description(frame)
    return _or_described(plain, frame) if isinstance(plain, Iterator) else plain


def whole(frame: Any) -> Any:
    """What would have arrived without `keep_frames`, in the codec's types. Raises ValueError."""
    try:
        plain = _in_pieces(frame)
        if not isinstance(plain, Iterator):
            return codec.decode(codec.encode(plain, sys.maxsize))
        budget, rows = _MAX_ROWS_BYTES, []
        while piece := list(islice(plain, _step(frame))):
            budget -= len(encoded := codec.encode(piece, budget))
            rows += codec.decode_trusted(encoded)
        return rows
    except Exception as error:
        raise ValueError(f"a {type(frame).__name__} can't be given as a list: {str(error)[:200]}") from None


def _in_pieces(frame: Any) -> Any:
    library = tables.library_of(frame)
    if _bytes_as_rows(frame, library) > _MAX_ROWS_BYTES:
        raise ValueError(f"it would take more than {_MAX_ROWS_BYTES:,} bytes of the host's memory")
    if not len(frame.shape) or (library == "pandas" and frame.ndim == 1 and foreign.has_labels(frame)):
        return _plain(frame)
    if library == "numpy" and _step(frame) == 1:
        return map(whole, frame)
    sliced, step = getattr(frame, "iloc", frame), _step(frame)
    return (row for start in range(0, len(frame), step) for row in _plain(sliced[start : start + step]))


def _step(frame: Any) -> int:
    return int(_CELLS_AT_ONCE // max(1, math.prod(frame.shape[1:])) + 1)


def _or_described(rows: Iterator[Any], frame: Any) -> Iterator[Any]:
    try:
        yield from rows
    except Exception:
        yield description(frame)


def _plain(value: Any) -> Any:
    with library_errors("its rows can't be made"):
        plain = foreign.plain_form(value)
        return list(value) if plain is NotImplemented else plain


def _bytes_as_rows(frame: Any, library: str | None) -> int:
    size = 50 * math.prod(frame.shape) + 200 * math.prod(frame.shape[:-1])
    if library == "pandas":
        columns = [frame] if frame.ndim == 1 else [column for _, column in frame.items()]
        columns += [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
        held = [column.array.__arrow_array__() for column in columns if hasattr(column.dtype, "pyarrow_dtype")]
    else:
        held = [] if library == "numpy" else _as_table(frame, library).columns
    return size + sum(arrow.bytes_as_objects(column) - 100 * len(column) for column in held)


def _as_table(frame: Any, library: str | None) -> Any:
    return polars_frames.as_table(frame) if library == "polars" else frame


def _head(frame: Any, library: str | None) -> tuple[list[Any], list[Any], list[Any]]:
    """The names, types and first cells of the first columns."""
    if library == "pandas":
        head = frame.iloc[:_ROWS_SHOWN]
        head = head.to_frame(_name(head.name)) if head.ndim == 1 else head.iloc[:, :_COLUMNS_SHOWN]
        columns = [head.iloc[:, position] for position in range(head.shape[1])]
        return _distinct(_cells(head.columns)), list(head.dtypes), columns
    head = (frame.to_frame() if len(frame.shape) == 1 else frame)[:_ROWS_SHOWN]
    table = _as_table(head, library)
    kinds = table.schema.types if library == "pyarrow" else head.dtypes
    return _distinct(table.schema.names[:_COLUMNS_SHOWN]), kinds[:_COLUMNS_SHOWN], table.columns[:_COLUMNS_SHOWN]


def _counts_rows(index: Any) -> bool:
    return bool(index.names == [None] and index.dtype.kind == "i" and index.tolist() == [*range(len(index))])


def _distinct(labels: list[Any]) -> list[str]:
    names = [_name(label) for label in labels]
    return [name if names.index(name) == place else f"{name} ({place})" for place, name in enumerate(names)]


def _name(label: Any) -> str:
    try:
        return str(label)[:_NAME_LENGTH]
    except Exception:  # Such as an integer that Python won't print.
        return _UNSHOWN


def _cells(column: Any) -> list[Any]:
    """One cell of a nested Arrow type can stand for millions of objects."""
    try:
        if hasattr(getattr(column, "dtype", None), "pyarrow_dtype"):
            column = column.array.__arrow_array__()
        if not hasattr(column, "to_pylist"):
            return list(column)
        if len(column) and arrow.bytes_as_objects(column.take(list(range(len(column))))) > _MAX_SHOWN_BYTES:
            return ["(too large to show)"] * len(column)
        return list(column.to_pylist())
    except Exception:  # Such as a date that Python's own type can't hold.
        return [_UNSHOWN] * len(column)
