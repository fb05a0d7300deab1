"""The plain forms of other libraries' values. No library is imported: if it isn't loaded, no value can be of it."""

import sys
from typing import Any

_LABELS_SHOWN = 20


def plain_form(value: Any, *, released: bool = False) -> Any:
    """A value of numpy, pandas, polars, pyarrow or pydantic as Python's own types, else NotImplemented.

    `released` gives what the first release gave, even where that loses labels.
    """
    if (pydantic := sys.modules.get("pydantic.main")) and isinstance(value, pydantic.BaseModel):
        return value.model_dump(by_alias=True)
    if pandas := sys.modules.get("pandas"):
        if value is pandas.NA or value is pandas.NaT:
            return None
        if isinstance(value, pandas.Series) and has_labels(value, released):
            return value.to_dict() if value.index.is_unique else list(value.items())
        if isinstance(value, pandas.DataFrame):
            levels = [level for level, name in enumerate(value.index.names) if name not in value.columns]
            return (value.reset_index(levels) if levels and has_labels(value, released=True) else value).to_dict(
                "records"
            )
        if isinstance(value, pandas.Period | pandas.Interval):
            return str(value)
    if (polars := sys.modules.get("polars")) and isinstance(value, polars.DataFrame):
        return value.to_dicts()
    if not released and (arrow := sys.modules.get("pyarrow.lib")):
        if isinstance(value, arrow.Table | arrow.RecordBatch | arrow.Array | arrow.ChunkedArray):
            return value.to_pylist()
        if isinstance(value, arrow.RecordBatchReader):
            return (row for batch in value for row in batch.to_pylist())
        if isinstance(value, arrow.Scalar):
            return value.as_py()
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
        if value.dtype.kind in "mM":  # In nanoseconds, tolist() would give integers.
            coarse = numpy.datetime_data(value.dtype)[0] in ("W", "D")
            return (value if coarse else value.astype(f"{value.dtype.kind}8[us]")).tolist()
        if value.dtype.kind in "fc":  # A long double's tolist() is itself.
            return value.astype(float if value.dtype.kind == "f" else complex).tolist()
        return value.tolist()
    return NotImplemented


def lost_labels(value: Any) -> str:
    """The index that `plain_form` leaves out, as text, unless it only counts the rows from 0."""
    pandas = sys.modules.get("pandas")
    if not pandas or not isinstance(value, pandas.Series | pandas.DataFrame) or has_labels(value):
        return ""
    if not len(index := value.index) or index.equals(pandas.RangeIndex(len(index))):
        return ""
    shown = ", ".join(map(str, index[:_LABELS_SHOWN]))
    return shown if len(index) <= _LABELS_SHOWN else f"{shown} and {len(index) - _LABELS_SHOWN:,} more"


def has_labels(value: Any, released: bool = False) -> bool:
    """Whether the index of a frame or Series holds data, such as the keys of a groupby, and not just row numbers."""
    index = value.index
    if not len(index):
        return False
    if index.names != [None] or index.dtype.kind != "i":
        return True
    return not released and value.ndim == 1 and (_is_counts(value) or bool((index < 0).any()))


def _is_counts(series: Any) -> bool:
    """Whether this came from value_counts, and isn't a frame's column of the same name.

    value_counts names its result with a literal, which is interned, where a frame's labels seldom are. And until it is
    reordered, a column is a view of a two-dimensional block.
    """
    name = series.name
    if type(name) is not str or name not in ("count", "proportion") or name is not sys.intern(name):
        return False
    is_column = getattr(series.to_numpy().base, "ndim", 1) > 1
    return not is_column and not isinstance(series.index, sys.modules["pandas"].RangeIndex)
