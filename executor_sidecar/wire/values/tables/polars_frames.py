"""polars frames and Series. Arrow has all their types but Enum, whose categories go in the layout."""

from typing import Any

from executor_sidecar.wire.values.tables import arrow
from executor_sidecar.wire.values.tables.parts import FrameError, Sink, Source, library_errors, need


def pack(value: Any, sink: Sink) -> list[Any]:
    """The layout of a frame or Series, whose stream goes to the sink."""
    is_series = len(value.shape) == 1
    frame = value.to_frame() if is_series else value
    return [is_series, [_enums(kind) for kind in frame.dtypes], arrow.write(as_table(frame), sink)]


def unpack(layout: Any, source: Source) -> Any:
    """The reverse of `pack`."""
    is_series, enums, size = layout
    batch = arrow.read(size, source)
    columns = [_series(*column) for column in zip(batch.schema.names, batch.columns, enums, strict=True)]
    return columns[0] if is_series else need("polars").DataFrame(columns)


def as_table(value: Any) -> Any:
    """A frame or Series as a pyarrow Table."""
    polars = need("polars")
    need("pyarrow")
    frame = value.to_frame() if len(value.shape) == 1 else value
    if objects := [name for name, kind in frame.schema.items() if kind == polars.Object]:
        raise FrameError(f"the column {objects[0]!r} holds Python objects; cast it to a type of polars")
    with library_errors("polars can't export it"):
        return frame.to_arrow(compat_level=polars.CompatLevel.oldest())


def from_table(table: Any) -> Any:
    """The reverse of `as_table`."""
    return need("polars").from_arrow(table)


def _series(name: str, array: Any, enums: Any) -> Any:
    series = need("polars").from_arrow(array).alias(name)
    return series if enums is None else series.cast(_with_enums(series.dtype, enums))


def _enums(kind: Any) -> Any:
    """An Enum's categories as a tuple, a list with one entry for each part of a nested type, or None."""
    polars = need("polars")
    if isinstance(kind, polars.Enum):
        return tuple(kind.categories.to_list())
    if isinstance(kind, polars.Struct):
        parts = [_enums(field.dtype) for field in kind.fields]
    else:
        parts = [_enums(kind.inner)] if isinstance(kind, polars.List | polars.Array) else []
    return parts if any(part is not None for part in parts) else None


def _with_enums(kind: Any, enums: Any) -> Any:
    polars = need("polars")
    if enums is None:
        return kind
    if isinstance(enums, tuple):
        return polars.Enum(polars.Series(enums, dtype=polars.String))
    if isinstance(kind, polars.Struct):
        parts = zip(kind.fields, enums, strict=True)
        return polars.Struct({field.name: _with_enums(field.dtype, part) for field, part in parts})
    inner = _with_enums(kind.inner, enums[0])
    return polars.Array(inner, kind.size) if isinstance(kind, polars.Array) else polars.List(inner)
