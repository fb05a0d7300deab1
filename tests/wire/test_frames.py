"""Frames in the codec: each comes back as it was, and a forged one is a value or a clean error."""

import random
import struct
import tracemalloc
from contextlib import suppress
from datetime import timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from msgspec import msgpack
from support.frames import arrow_table, assert_same, pandas_frame, polars_frame

from codemode._util.text import as_json, preview
from executor_sidecar.wire import codec
from executor_sidecar.wire.values import scalars, tables

PANDAS, POLARS, TABLE = pandas_frame(), polars_frame(), arrow_table()
NUMBERS = pd.DataFrame({"a": [1, 2, 3], "b": [0.5, 1.5, 2.5]})
FRAMES = {
    "pandas": PANDAS,
    "pandas, no rows": PANDAS[:0],
    "pandas, no columns": PANDAS[[]],
    "pandas, empty": pd.DataFrame(),
    "pandas, every other row": PANDAS[::2],
    "repeated names": pd.concat([NUMBERS, NUMBERS], axis=1),
    "levels of columns": NUMBERS.groupby("a").agg(["min", "max"]),
    "a calendar": NUMBERS.set_axis(pd.date_range("2030-01-01", periods=3, freq="W-MON", tz="Asia/Tokyo")),
    "an offset": pd.Series(pd.date_range("2030-01-01", periods=2, tz=timezone(-timedelta(hours=3, minutes=30)))),
    "UTC": pd.Series(pd.to_datetime(["2030-01-01T00:00Z"])),
    "an unnamed index": NUMBERS.set_axis([101, 205, 7]),
    "a description": PANDAS[["small", "name"]].describe(include="all"),
    "counts by band": PANDAS.band.value_counts(),
    "the types": NUMBERS.dtypes.astype(str),
    "a row": PANDAS[["count", "name", "at", "price"]].iloc[0],
    "polars": POLARS,
    "polars, no rows": POLARS.clear(),
    "polars, empty": pl.DataFrame(),
    "polars, in chunks": pl.concat([POLARS, POLARS[1:]], rechunk=False),
    "polars Series": POLARS["size"],
    "Table": TABLE,
    "Table, in chunks": pa.concat_tables([TABLE, TABLE.slice(1)]).drop_columns("team"),
    "Table, no rows": TABLE.schema.empty_table(),
    "RecordBatch": TABLE.to_batches()[0],
    "array": np.arange(24, dtype=">f4").reshape(2, 3, 4).T,
    "array of text": np.array(["żółw", ""]),
    "array of days": np.array(["2030-01-01", "NaT"], dtype="M8[D]"),
    "array of objects": np.array([[1, "a"], [None, 2.5]], dtype=object),
    "array, empty": np.zeros((3, 0)),
    "array of one number": np.array(True),
}


def encoded(value):
    return codec.encode(value, 1 << 30, dialect=codec.LOSSLESS)


def from_a_script(payload):
    return codec.decode(payload, max_items=codec.MAX_ITEMS)


def forged(layout, data):
    return msgpack.encode(msgpack.Ext(scalars.FRAME, b"".join(tables.pieces(msgpack.encode(layout), [data]))))


def forged_table(table, **options):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)
    return forged(["pyarrow", [True, sink.tell()]], sink.getvalue().to_pybytes())


@pytest.mark.filterwarnings("ignore:DataFrame columns are not unique")
@pytest.mark.parametrize("name", FRAMES)
def test_a_frame_decodes_as_it_was_and_encodes_to_the_same_bytes_again(name):
    payload = encoded(FRAMES[name])
    assert_same(codec.decode_trusted(payload), FRAMES[name])
    assert_same(decoded := from_a_script(payload), FRAMES[name])
    assert encoded(from_a_script(encoded(decoded))) == encoded(decoded)
    assert '"shape"' in preview(decoded, 100_000)
    assert as_json(decoded)


def test_a_large_frame_has_the_same_bytes_wherever_it_stands():
    alone = encoded(large := np.arange(10_000))
    assert encoded([1, {(2,): large}]) == b"\x92\x01\x81" + encoded((2,)) + alone
    assert encoded([large] * 16) == b"\xdc\x00\x10" + alone * 16


def test_a_frame_that_makes_polars_panic_is_still_shown():
    frame = from_a_script(encoded(pl.DataFrame({"needle": [1]})).replace(b"needle", b"nee\0le"))
    assert '"shape": [1, 1]' in preview(frame, 1000)
    with pytest.raises(codec.CodecError, match="polars can't export it"):
        encoded(frame)


def test_a_decoded_frame_can_be_changed():
    frame = codec.decode_trusted(encoded(PANDAS))
    frame.iloc[0] = frame.iloc[2]
    assert frame["count"].tolist()[0] == -3


def test_a_frame_is_refused_in_a_run_that_keeps_none():
    with pytest.raises(codec.CodecError, match="unknown extension"):
        codec.decode(encoded(TABLE), max_items=100, dialect=codec.Dialect())


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (pd.DataFrame({"a": [object()]}), "holds a value of type object"),
        (pd.DataFrame({"a": [1j]}), "column 'a' is of type complex128; cast it"),
        (pl.DataFrame({"a": pl.Series([object()], dtype=pl.Object)}), "column 'a' holds Python objects"),
        (pa.table({"a": pa.array([bytes(16)], pa.uuid())}), "column 'a' holds the type extension"),
    ],
)
def test_a_frame_that_cannot_cross_names_the_cause(frame, words):
    with pytest.raises(codec.CodecError, match=words):
        encoded(frame)


def nulls(count):
    return pa.Array.from_buffers(pa.null(), count, [None])


def with_rows_claimed(count):
    return forged_table(pa.table({"a": np.zeros(777, "i1")})).replace(struct.pack("<q", 777), struct.pack("<q", count))


FORGERIES = {
    "a trillion nulls": lambda: forged_table(pa.table({"a": nulls(10**12)}), allow_64bit=True),
    "a billion nulls in one cell": lambda: forged_table(
        pa.table({"a": pa.ListArray.from_arrays([0, 10**9], nulls(10**9))})
    ),
    "more rows than bytes": lambda: with_rows_claimed(10**6),
    "a negative number of rows": lambda: with_rows_claimed(-1),
    "one long text, many times": lambda: forged_table(
        pa.table({"a": pa.DictionaryArray.from_arrays(np.zeros(20_000, "i1"), ["x" * 50_000])})
    ),
    "one long category, many times": lambda: encoded(
        pd.Series(pd.Categorical.from_codes([0] * 20_000, ["x" * 50_000]))
    ),
    "one long label, many times": lambda: encoded(pd.DataFrame(index=pd.MultiIndex([["x" * 50_000]], [[0] * 20_000]))),
    "compression": lambda: forged_table(pa.table({"a": np.zeros(10_000)}), compression="zstd"),
    "an extension type": lambda: forged_table(pa.table({"a": pa.array([bytes(16)], pa.uuid())})),
    "pandas' metadata": lambda: forged_table(pa.Table.from_pandas(NUMBERS)),
    "runs": lambda: forged_table(pa.table({"a": pa.RunEndEncodedArray.from_arrays([10**9], [1])})),
    "a path for a zone": lambda: forged_table(pa.table({"a": pa.array([0], pa.timestamp("s", "../../etc/passwd"))})),
    "text that isn't UTF-8": lambda: forged_table(pa.table({"a": ["needle"]})).replace(b"needle", b"\xff" * 6),
    "an endless index": lambda: forged(["pandas", [["range", None, [0, 2**62, 1]], None, None, [[], 0]]], b""),
    "an array without bytes": lambda: forged(["numpy", ["<f8", [10**6, 10**6], None]], b""),
    "an empty array of a trillion lists": lambda: forged(["numpy", ["<f8", [10**12, 0], None]], b""),
    "an array of pointers": lambda: forged(["numpy", ["|O", [1], None]], bytes(8)),
    "another library": lambda: forged(["pickle", []], b""),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_a_small_message_that_claims_too_much_is_refused_in_little_memory(name):
    payload = FORGERIES[name]()
    assert len(payload) < 100_000
    pool = pa.default_memory_pool()
    before = pool.total_bytes_allocated()
    tracemalloc.start()
    try:
        with pytest.raises(codec.CodecError):
            from_a_script(payload)
        assert tracemalloc.get_traced_memory()[1] + pool.total_bytes_allocated() - before < 10 << 20
    finally:
        tracemalloc.stop()


def damaged(payload, draw):
    data = bytearray(payload)
    for _ in range(draw.choice([1, 1, 2, 5])):
        place = draw.randrange(len(data) - 8)
        number = struct.pack("<q", draw.choice([-1, 0, 1, 255, 2**31 - 1, 2**31, 2**40, 2**63 - 1]))
        other = draw.randrange(len(data) - 8)
        damage = draw.choice([draw.randbytes(1), bytes([data[place] ^ 1]), number[:4], number, data[other : other + 8]])
        data[place : place + len(damage)] = damage
    return bytes(data)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["pandas", "a calendar", "polars", "Table", "array"])
def test_a_damaged_frame_gives_a_clean_error_or_a_frame_that_can_be_shown(name, pytestconfig):
    payload, draw, refused = encoded(FRAMES[name]), random.Random(name), 0
    rounds = pytestconfig.getoption("--fuzz-rounds")
    for _ in range(rounds):
        try:
            value = from_a_script(damaged(payload, draw))
        except codec.CodecError:
            refused += 1
            continue
        assert len(preview(value, 2000)) <= 2000
        assert len(as_json(value)) < 1 << 20
        with suppress(codec.CodecError):
            encoded(value)
    assert 0 < refused < rounds
