"""pyarrow Tables, as the Arrow IPC streams that the other libraries' frames use too."""

import re
from collections.abc import Iterator
from typing import Any

from executor_sidecar.wire.buffers import HAS_HUGE_PAGES, HUGE_PAGE, LargeBuffer
from executor_sidecar.wire.values.tables.parts import FrameError, Sink, Source, need
from executor_sidecar.wire.values.tables.screening import screen

_ZONE = r"(?a)[+-]\d\d:\d\d|[A-Za-z][\w+-]*(/[\w+-]+)*"  # Some libraries take a zone for a path.
_FLAT = ("null", "boolean", "integer", "floating", "temporal", "decimal", "fixed_size_binary")
_TEXT = ("string", "large_string", "binary", "large_binary")
_OBJECT_BYTES = 100


def pack(value: Any, sink: Sink) -> list[Any]:
    """The layout of a Table or RecordBatch, whose stream goes to the sink."""
    return [isinstance(value, need("pyarrow").Table), write(as_table(value), sink)]


def unpack(layout: Any, source: Source) -> Any:
    """The reverse of `pack`."""
    is_table, size = layout
    batch = read(size, source)
    return as_table(batch) if is_table else batch


def as_table(value: Any) -> Any:
    """A Table or RecordBatch as a Table."""
    pa = need("pyarrow")
    return value if isinstance(value, pa.Table) else pa.Table.from_batches([value])


from_table = as_table


def write(table: Any, sink: Sink) -> int:
    """Write a Table as one batch without metadata, and return the size of the stream."""
    pa = need("pyarrow")
    schema = pa.schema([_bare_field(field) for field in table.schema])
    if not schema.equals(table.schema):
        table = table.cast(schema)
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    start = sink.size
    options = pa.ipc.IpcWriteOptions(metadata_version=pa.ipc.MetadataVersion.V5, use_threads=False)
    with pa.ipc.new_stream(sink, schema, options=options) as writer:
        writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=schema))
    return sink.size - start


def read(size: int, source: Source) -> Any:
    """The batch in the next `size` bytes. A stranger's is screened before it is read, and validated in full after."""
    pa = need("pyarrow")
    stream = source.take(size)
    if not source.trusted:
        screen(stream, source.budget)
    batch = pa.ipc.open_stream(_aligned(stream), options=pa.ipc.IpcReadOptions(use_threads=False)).read_next_batch()
    if not source.trusted:
        batch.validate(full=True)
        for field in batch.schema:
            _bare_field(field)
        source.budget.spend(sum(_growth(array) for column in batch.columns for array in _arrays(column)))
    return batch


def _aligned(stream: memoryview) -> Any:
    """A copy, which also lets go of the message."""
    if HAS_HUGE_PAGES and len(stream) > 2 * HUGE_PAGE:
        (large := LargeBuffer()).write(stream)
        return need("pyarrow").py_buffer(large.view())
    buffer = need("pyarrow").allocate_buffer(len(stream))
    memoryview(buffer).cast("B")[:] = stream
    return buffer


def bytes_as_objects(column: Any) -> int:
    """About how much memory a column's cells would take as Python objects."""
    pa = need("pyarrow")
    size = column.nbytes
    for chunk in getattr(column, "chunks", [column]):
        for array in _arrays(chunk):
            names = [field.name for field in array.type] if pa.types.is_struct(array.type) else []
            size += len(array) * (_OBJECT_BYTES + sum(_OBJECT_BYTES + len(name) for name in names)) + _growth(array)
    return int(size)


def _arrays(array: Any) -> Iterator[Any]:
    """An array and all those within it."""
    yield array
    if need("pyarrow").types.is_struct(array.type):
        for position in range(array.type.num_fields):
            yield from _arrays(array.field(position))
    elif array.type.num_fields:
        yield from _arrays(array.values)


def _growth(array: Any) -> int:
    """How much an array may grow when another library takes it: nulls widen, and dictionaries are written out."""
    pa = need("pyarrow")
    if pa.types.is_dictionary(array.type):
        if not _is_any(array.type.value_type, _TEXT):
            return len(array) * max(8, array.dictionary.nbytes // max(1, len(array.dictionary)))
        compute = need("pyarrow.compute")
        return int(compute.sum(compute.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    is_compact = pa.types.is_primitive(array.type) and not array.null_count
    return 0 if is_compact else 16 * len(array)


def _bare_field(field: Any) -> Any:
    try:
        return need("pyarrow").field(field.name, _bare_type(field.type), field.nullable)
    except _TypeError as error:
        raise FrameError(f"the column {field.name!r:.100} holds the type {error}; cast it to another") from None


class _TypeError(Exception):
    pass


def _bare_type(kind: Any) -> Any:
    """The type without its fields' metadata, if it is on the closed list. A view becomes what it views."""
    pa = need("pyarrow")
    types = pa.types
    if types.is_timestamp(kind) and kind.tz and not re.fullmatch(_ZONE, kind.tz):
        raise _TypeError(kind)
    if _is_any(kind, _FLAT + _TEXT):
        return kind
    if types.is_string_view(kind) or types.is_binary_view(kind):
        return pa.large_string() if types.is_string_view(kind) else pa.large_binary()
    if types.is_dictionary(kind) and not kind.value_type.num_fields:
        return pa.dictionary(kind.index_type, _bare_type(kind.value_type), kind.ordered)
    if types.is_struct(kind):
        return pa.struct([_bare_field(field) for field in kind])
    if types.is_map(kind):
        return pa.map_(_bare_field(kind.key_field), _bare_field(kind.item_field), kind.keys_sorted)
    if types.is_large_list(kind):
        return pa.large_list(_bare_field(kind.value_field))
    if types.is_list(kind) or types.is_fixed_size_list(kind):
        return pa.list_(_bare_field(kind.value_field), getattr(kind, "list_size", -1))
    raise _TypeError(kind)


def _is_any(kind: Any, names: tuple[str, ...]) -> bool:
    types = need("pyarrow").types
    return any(getattr(types, f"is_{name}")(kind) for name in names)
