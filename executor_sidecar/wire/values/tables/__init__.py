"""Frames, Series, Tables and arrays as themselves.

    length of the layout: 4 bytes | the layout, in the value codec | data

The data is Arrow IPC streams, or a numpy array's bytes. The layout says what to build from them, out of a closed list
of choices: no library's own metadata crosses. Nothing here imports a library until a frame of it crosses.
"""

import sys
from typing import Any

from executor_sidecar.wire.values.bounds import BoundError, Budget, CodecError
from executor_sidecar.wire.values.dialect import Library
from executor_sidecar.wire.values.tables import arrays, arrow, pandas_frames, polars_frames
from executor_sidecar.wire.values.tables.parts import FrameError, MissingError, Sink, Source, library_errors, need
from executor_sidecar.wire.values.tables.screening import MAX_COLUMNS

__all__ = [
    "LIBRARIES",
    "MAX_COLUMNS",
    "FrameError",
    "as_library",
    "from_columns",
    "is_frame",
    "library_of",
    "library_of_class",
    "pack",
    "pieces",
    "split",
    "unpack",
]

LIBRARIES: dict[Library, tuple[str, ...]] = {
    "pandas": ("DataFrame", "Series"),
    "polars": ("DataFrame", "Series"),
    "pyarrow": ("Table", "RecordBatch"),
    "numpy": ("ndarray",),
}
_MODULES: dict[str, Any] = {"pandas": pandas_frames, "polars": polars_frames, "pyarrow": arrow, "numpy": arrays}
_FRAME_BYTES = 16 << 10  # What even an empty one costs. It also bounds how many there are.


def library_of(value: object) -> Library | None:
    """The library of which this is a frame, Series, Table or array."""
    return library_of_class(type(value))


def library_of_class(kind: object) -> Library | None:
    """As `library_of`, for a type hint."""
    if isinstance(kind, type):
        for library, names in LIBRARIES.items():
            module = sys.modules.get(library)
            if module and issubclass(kind, tuple(getattr(module, name, ()) for name in names)):
                return library
    return None


def is_frame(value: object) -> bool:
    """Whether `pack` takes it."""
    library = library_of(value)
    return arrays.can_cross(value) if library == "numpy" else library is not None


def pack(value: Any, wanted: Library | None) -> tuple[list[Any], list[Any]]:
    """The layout and the pieces of data. A frame of another library than the `wanted` one goes as a Table."""
    library = library_of(value) or ""
    sink = Sink()
    try:
        if wanted not in (None, library) and "numpy" not in (wanted, library):
            value, library = _MODULES[library].as_table(value), "pyarrow"
        return [library, _MODULES[library].pack(value, sink)], sink.pieces
    except (ValueError, TypeError, NotImplementedError, KeyError) as error:  # Arrow's errors are also these.
        raise FrameError(str(error)[:300]) from None


def pieces(header: bytes, data: list[Any]) -> list[Any]:
    """A frame's bytes in pieces, from its encoded layout and its data."""
    return [len(header).to_bytes(4), header, *data]


def split(frame: memoryview) -> tuple[memoryview, memoryview]:
    """The reverse of `pieces`."""
    end = 4 + int.from_bytes(frame[:4])
    return frame[4:end], frame[end:]


def unpack(layout: Any, data: memoryview, budget: Budget | None) -> Any:
    """Build a frame. With a budget the sender isn't trusted, and only CodecError is raised."""
    library, description = layout
    if budget is None:
        return _MODULES[library].unpack(description, Source(data, Budget(), trusted=True))
    budget.spend(_FRAME_BYTES)
    try:
        return _MODULES[library].unpack(description, Source(data, budget, trusted=False))
    except MissingError as error:
        raise BoundError(str(error)) from None
    except (CodecError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # Each library has errors of its own, and a panic of polars is no Exception.
        raise CodecError(f"malformed frame: {type(error).__name__}: {str(error)[:200]}") from None


def as_library(value: Any, wanted: Library) -> Any:
    """A frame of any library as a DataFrame or Table of the wanted one. Raises ValueError."""
    library = library_of(value)
    if library in (None, "numpy"):
        raise FrameError(f"expected a frame or a list of rows, not {type(value).__name__}")
    need(wanted)
    if library == wanted:
        return _MODULES[wanted].as_table(value) if wanted == "pyarrow" else _as_frame(value)
    with library_errors(f"{wanted} can't hold this frame"):
        return _MODULES[wanted].from_table(_MODULES[library].as_table(value))


def from_columns(columns: dict[Any, list[Any]], wanted: Library) -> Any:
    """A DataFrame or Table with the types that its library infers. Raises ValueError."""
    module = need(wanted)
    with library_errors(f"{wanted} can't hold these rows"):
        if wanted == "pandas":  # A column at a time, so that other threads run in between.
            return module.DataFrame({name: module.Series(cells) for name, cells in columns.items()})
        if wanted == "polars":
            return module.DataFrame([_polars_column(module, str(name), cells) for name, cells in columns.items()])
        return module.table({str(name): module.array(cells) for name, cells in columns.items()})


def _polars_column(polars: Any, name: str, cells: list[Any]) -> Any:
    """Only a lenient Series takes 1 beside 2.5, and it turns whatever doesn't fit its type into null."""
    column = polars.Series(name, cells, strict=False)
    if column.null_count() > sum(cell is None for cell in cells):
        raise ValueError(f"the column {name!r} has values that don't fit one type")
    return column


def _as_frame(value: Any) -> Any:
    return value.to_frame() if len(value.shape) == 1 else value
