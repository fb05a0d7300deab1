"""pandas frames and Series, a column at a time.

pyarrow's own conversion keeps the index and the types in metadata that it evaluates, and changes object columns: lists
become arrays, and dicts gain each other's keys. Here each column has a tag from a closed list, and the cells of an
object column go through the value codec unless they are all text.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from executor_sidecar.wire.values.bounds import MAX_ITEMS, BoundError
from executor_sidecar.wire.values.tables import arrays, arrow
from executor_sidecar.wire.values.tables.parts import FrameError, Sink, Source, need

_FREQUENCY = r"-?\d{0,6}[A-Za-z]{1,4}(-\d?[A-Z]{3})?"
_STREAM_BYTES = 16 << 10
_COLUMN_BYTES = 2048
_TEXT_BYTES = 64
_MAX_OBJECT_BYTES = 50 * MAX_ITEMS
_MAX_UNSORTED_CATEGORIES = 10_000
_ROWS_AT_ONCE = 20_000  # Other threads can't run while Arrow makes Python objects.


def pack(value: Any, sink: Sink) -> list[Any]:
    """The layout of a frame or Series, whose streams go to the sink."""
    need("pyarrow")
    index = _pack_index(value.index, sink)
    if value.ndim == 1:
        return [index, None, value.name, _pack_columns([value], sink)]
    labels = _pack_index(value.columns, sink)
    return [index, labels, None, _pack_columns([column for _, column in value.items()], sink)]


def unpack(layout: Any, source: Source) -> Any:
    """The reverse of `pack`."""
    pandas = need("pandas")
    index, labels, name, block = layout
    index = _unpack_index(index, source)
    labels = None if labels is None else _unpack_index(labels, source)
    columns = _unpack_columns(block, source)
    if any(len(column) != len(index) for column in columns):
        raise ValueError("a column doesn't fit the index")
    # The index goes on last, so that pandas neither aligns by it nor hashes it.
    series = [pandas.Series(column, dtype=column.dtype, copy=False) for column in columns]
    if labels is None:
        value = series[0]
        value.name = name
    else:
        value = pandas.DataFrame(dict(enumerate(series)), index=pandas.RangeIndex(len(index)), copy=False)
        value.columns = labels
    value.index = index
    return value


def as_table(value: Any) -> Any:
    """A frame or Series as a pyarrow Table. An index that doesn't just count the rows becomes its first columns."""
    pandas, pa = need("pandas"), need("pyarrow")
    frame = value.to_frame() if value.ndim == 1 else value
    levels = [level for level, name in enumerate(frame.index.names) if name not in frame.columns]
    if levels and not (frame.index.names == [None] and frame.index.equals(pandas.RangeIndex(len(frame)))):
        frame = frame.reset_index(levels)
    columns = [pa.array(column, from_pandas=True) for _, column in frame.items()]
    return pa.table(columns, names=[str(label) for label in frame.columns])


def from_table(table: Any) -> Any:
    """A Table as a frame. A column of integers or booleans that has nulls gets pandas' nullable type."""
    pandas, pa = need("pandas"), need("pyarrow")
    compact = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_timestamp)
    of_objects = [not any(test(column.type) for test in compact) for column in table.columns]
    size = sum(arrow.bytes_as_objects(column) for column, flag in zip(table.columns, of_objects, strict=True) if flag)
    if size > _MAX_OBJECT_BYTES:
        raise FrameError(f"in pandas it would take more than {_MAX_OBJECT_BYTES:,} bytes. Send a pandas frame")
    columns = {}
    for position, column in enumerate(table.columns):
        if column.null_count and (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)):
            columns[position] = pandas.Series(_masked(column.combine_chunks()))
        elif of_objects[position] and not pa.types.is_dictionary(column.type):
            columns[position] = pandas.concat([part.to_pandas() for part in _slices(column)], ignore_index=True)
        else:
            columns[position] = column.to_pandas().copy()
    frame = pandas.DataFrame(columns, index=pandas.RangeIndex(len(table)), copy=False)
    frame.columns = table.column_names
    return frame


def _pack_index(index: Any, sink: Sink) -> list[Any]:
    pandas = need("pandas")
    if isinstance(index, pandas.RangeIndex):
        return ["range", index.name, [index.start, index.stop, index.step]]
    if isinstance(index, pandas.MultiIndex):
        levels = [_pack_index(level, sink) for level in index.levels]
        return ["multi", levels, _pack_columns([pandas.Series(codes) for codes in index.codes], sink)]
    frequency = index.freqstr if index.dtype.kind in "mM" and hasattr(index, "freq") else None
    return ["plain", [index.name, frequency], _pack_columns([index], sink)]


def _unpack_index(layout: Any, source: Source, nested: bool = False) -> Any:
    pandas = need("pandas")
    match layout:
        case ["range", name, [int(start), int(stop), int(step)]] if max(map(abs, (start, stop, step))) < 1 << 63:
            source.budget.spend(len(range(start, stop, step)))
            return pandas.RangeIndex(start, stop, step, name=name)
        case ["multi", list(layouts), block] if not nested:
            levels = [_unpack_index(level, source, nested=True) for level in layouts]
            codes = _unpack_columns(block, source)
            for level, numbers in zip(levels, codes, strict=True):
                if numbers.dtype.kind != "i" or numbers.min(initial=0) < -1 or numbers.max(initial=-1) >= len(level):
                    raise ValueError("a code of the index is out of range")
                if len(numbers) != len(codes[0]):
                    raise ValueError("the levels of the index differ in length")
                _count_written_out(level, numbers, source)
            return pandas.MultiIndex(levels, codes, names=[level.name for level in levels], verify_integrity=False)
        case ["plain", [name, frequency], block]:
            (values,) = _unpack_columns(block, source)
            index = pandas.Index(values, dtype=values.dtype, name=name, copy=False, tupleize_cols=False)
            if frequency is not None and re.fullmatch(_FREQUENCY, frequency):
                with suppress(ValueError):  # The name of a custom calendar doesn't say which days it has.
                    return type(index)(index, freq=frequency)
            return index
    raise ValueError("the index is malformed")


def _pack_columns(columns: Sequence[Any], sink: Sink) -> list[Any]:
    """Series or indexes of one length: a tag for each, and one stream for all."""
    pa = need("pyarrow")
    found: list[Any] = []
    tags = [_pack_column(column, found) for column in columns]
    return [tags, arrow.write(pa.table(found, names=[""] * len(found)), sink), *_pack_categories(columns, sink)]


def _pack_categories(columns: Sequence[Any], sink: Sink) -> Iterator[Any]:
    for column in columns:
        if isinstance(column.dtype, need("pandas").CategoricalDtype):
            yield _pack_index(column.dtype.categories, sink)


def _pack_column(column: Any, found: list[Any]) -> list[Any]:
    """The column's tag. Its Arrow arrays are added to `found`."""
    pandas, pa, numpy = need("pandas"), need("pyarrow"), need("numpy")
    kind, values = column.dtype, column.array
    if isinstance(kind, pandas.CategoricalDtype):
        found.append(pa.array(values.codes))
        return ["category", bool(kind.ordered)]
    if isinstance(kind, pandas.PeriodDtype):
        found.append(pa.array(values.asi8))
        return ["period", values.freqstr]
    if isinstance(kind, pandas.IntervalDtype):
        found += [pa.array(side, from_pandas=False) for side in (values.left, values.right)]
        return ["interval", kind.closed]
    if isinstance(kind, pandas.StringDtype):
        found.append(pa.array(values))
        return ["text", kind.na_value is pandas.NA, kind.storage == "python"]
    if isinstance(kind, pandas.ArrowDtype):
        found.append(pa.array(values))
        return ["arrow"]
    if isinstance(values, pandas.arrays.IntegerArray | pandas.arrays.FloatingArray | pandas.arrays.BooleanArray):
        # What lies under a null is zeroed, since a replay knows a call by its bytes.
        found.append(pa.array(values.to_numpy(kind.numpy_dtype, na_value=kind.type(0)), mask=values.isna()))
        return ["masked"]
    if isinstance(kind, pandas.DatetimeTZDtype) or (isinstance(kind, numpy.dtype) and kind.kind in "biufmM"):
        found.append(pa.array(column if kind.kind in "mM" else column.to_numpy()))
        return ["numpy"]
    if not isinstance(kind, numpy.dtype) or kind.kind != "O":
        raise FrameError(f"the column {column.name!r:.100} is of type {kind}; cast it to another")
    cells = column.to_numpy()
    if {*map(type, cells)} <= {str, type(None)}:
        with suppress(UnicodeError):
            found.append(pa.array(cells, pa.large_string()))
            return ["texts"]
    return ["objects", cells.tolist(), *_markers(cells)]


def _markers(cells: Any) -> list[list[int]]:
    """Where the cells are NA and NaT, both of which the value codec sends as None."""
    pandas = need("pandas")
    missing = pandas.isna(cells).nonzero()[0].tolist()
    return [[position for position in missing if cells[position] is marker] for marker in (pandas.NA, pandas.NaT)]


def _unpack_columns(block: Any, source: Source) -> list[Any]:
    tags, size, *categories = block
    source.budget.spend(_STREAM_BYTES + _COLUMN_BYTES * len(tags))
    found = iter(arrow.read(size, source).columns)
    indexes = iter([_unpack_index(layout, source) for layout in categories])
    return [_unpack_column(tag, found, indexes, source) for tag in tags]


def _unpack_column(tag: Any, found: Iterator[Any], categories: Iterator[Any], source: Source) -> Any:
    pandas, pa = need("pandas"), need("pyarrow")
    match tag:
        case ["numpy"]:
            return _native(next(found))
        case ["masked"]:
            return _masked(next(found))
        case ["arrow"]:
            return pandas.arrays.ArrowExtensionArray(next(found))
        case ["texts"]:
            return _texts(next(found), source)
        case ["text", bool(has_na), bool(in_python)]:
            options = {} if has_na else {"na_value": float("nan")}
            try:
                kind = pandas.StringDtype("python" if in_python else "pyarrow", **options)
            except TypeError:  # Before pandas 2.3, such text is an object column.
                return _texts(next(found), source)
            values = _texts(next(found), source) if in_python else _only(next(found), pa.large_string())
            return pandas.array(values, dtype=kind)
        case ["objects", cells, list(na), list(nat)]:
            cells = arrays.objects(cells)
            for positions, marker in ((na, pandas.NA), (nat, pandas.NaT)):
                for position in positions:
                    cells[int(position)] = marker
            return cells
        case ["period", str(frequency)] if re.fullmatch(_FREQUENCY, frequency):
            return pandas.arrays.PeriodArray(_native(_only(next(found), pa.int64())), pandas.PeriodDtype(frequency))
        case ["interval", str(closed)]:
            return pandas.arrays.IntervalArray.from_arrays(_native(next(found)), _native(next(found)), closed)
        case ["category", bool(ordered)]:
            kind = pandas.CategoricalDtype(_checked_categories(next(categories), source), ordered)
            column = pandas.Categorical.from_codes(_native(next(found)), dtype=kind)
            _count_written_out(column.categories, column.codes, source)
            return column
    raise ValueError("a column's tag is malformed")


def _count_written_out(labels: Any, codes: Any, source: Source) -> None:
    """A code of one byte can stand for a long text, which almost anything that is done with the column copies."""
    if source.trusted or labels.dtype.kind in "biufmM":
        return
    numpy = need("numpy")
    if hasattr(labels.dtype, "pyarrow_dtype") and labels.dtype.pyarrow_dtype.num_fields:
        raise BoundError("a frame in it has nested values as categories or as a level of its index")
    is_text = isinstance(labels.dtype, need("pandas").StringDtype)
    lengths = labels.str.len().fillna(0) if is_text else [len(str(label)) for label in labels]
    counts = numpy.bincount(codes[codes >= 0], minlength=len(labels))
    source.budget.spend(int(counts @ numpy.asarray(lengths, "i8")))


def _checked_categories(index: Any, source: Source) -> Any:
    """pandas hashes categories that aren't sorted, and the hashes of all but text can be made to collide."""
    if source.trusted or isinstance(index.dtype, need("pandas").StringDtype):
        return index
    if index.dtype.kind == "O":
        source.budget.file(set(), index.tolist())
    elif len(index) > _MAX_UNSORTED_CATEGORIES and not index.is_monotonic_increasing:
        raise BoundError(f"a column in it has more than {_MAX_UNSORTED_CATEGORIES:,} unsorted categories. Sort them")
    return index


def _native(array: Any) -> Any:
    """Numbers, booleans or times, in memory that may be written."""
    types = need("pyarrow").types
    if types.is_timestamp(array.type) or types.is_duration(array.type):
        return array.to_pandas().array.copy()
    if not (types.is_integer(array.type) or types.is_floating(array.type) or types.is_boolean(array.type)):
        raise ValueError(f"a column of numbers holds {array.type}")
    return array.to_numpy(zero_copy_only=False, writable=True)


def _masked(array: Any) -> Any:
    kinds = need("pandas").arrays
    is_boolean = need("pyarrow").types.is_boolean(array.type)
    values = _native(array.fill_null(False if is_boolean else 0))
    kind = kinds.BooleanArray if is_boolean else kinds.FloatingArray if values.dtype.kind == "f" else kinds.IntegerArray
    return kind(values, _native(array.is_null()))


def _texts(array: Any, source: Source) -> Any:
    source.budget.spend(_TEXT_BYTES * len(array) + array.nbytes)
    parts = _slices(_only(array, need("pyarrow").large_string()))
    return need("numpy").concatenate([part.to_numpy(zero_copy_only=False) for part in parts])


def _only(array: Any, kind: Any) -> Any:
    if array.type == need("pyarrow").string():
        array = array.cast(need("pyarrow").large_string())
    if array.type != kind:
        raise ValueError(f"a column of {kind} holds {array.type}")
    return array


def _slices(array: Any) -> list[Any]:
    return [array.slice(start, _ROWS_AT_ONCE) for start in range(0, len(array) or 1, _ROWS_AT_ONCE)]
