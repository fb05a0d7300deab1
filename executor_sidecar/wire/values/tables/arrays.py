"""numpy arrays: a type, a shape and the bytes. They need no Arrow."""

import math
import re
import sys
from typing import Any

from executor_sidecar.wire.values.tables.parts import Sink, Source, need

_TYPES = r"[<>|]([biu][1248]|f[248]|c8|c16|[SU][1-9]\d{0,5}|[mM]8\[(Y|M|W|D|h|m|s|ms|us|ns)\])"


def can_cross(array: Any) -> bool:
    """Masked arrays, records and the like go as lists, which keep more of their meaning than bare bytes would."""
    numpy = sys.modules["numpy"]
    is_plain = type(array) in (numpy.ndarray, numpy.memmap, numpy.matrix)
    return is_plain and (array.dtype.kind == "O" or bool(re.fullmatch(_TYPES, array.dtype.str)))


def pack(array: Any, sink: Sink) -> list[Any]:
    """The layout of an array, whose bytes go to the sink."""
    flat = need("numpy").ascontiguousarray(array).reshape(-1)
    if array.dtype.kind == "O":
        return ["O", list(array.shape), flat.tolist()]
    sink.write(flat.view("u1").data)
    return [array.dtype.str, list(array.shape), None]


def unpack(layout: Any, source: Source) -> Any:
    """The reverse of `pack`."""
    numpy = need("numpy")
    kind, shape, cells = layout
    if len(shape) > 64 or any(type(length) is not int or not 0 <= length < 1 << 62 for length in shape):
        raise ValueError("the array's shape is malformed")
    if 0 in shape:  # It has no bytes, and yet its lists would have items.
        source.budget.spend(64 * math.prod(shape[: shape.index(0)]))
    if kind == "O":
        return objects(cells).reshape(shape)
    if not re.fullmatch(_TYPES, kind):
        raise ValueError(f"an array can't be of type {kind!r:.50}")
    data = source.take(math.prod(shape) * numpy.dtype(kind).itemsize)
    source.budget.spend(len(data))
    if kind[1] == "U" and numpy.frombuffer(data, f"{kind[0]}u4").max(initial=0) > sys.maxunicode:
        raise ValueError("the array's text isn't Unicode")
    return numpy.frombuffer(data, kind).reshape(shape).copy()


def objects(cells: list[Any]) -> Any:
    """An array with one cell for each item, even where the items are lists."""
    if type(cells) is not list:
        raise ValueError("cells must be a list")
    return need("numpy").fromiter(cells, dtype=object, count=len(cells))
