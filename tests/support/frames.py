"""Frames with a column of each kind, and what it means for two to be equal."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa

MOMENTS = [datetime(2030, 3, 31, 1, 30, tzinfo=UTC), None, datetime(1969, 7, 20, 20, 17, 40, 123456, tzinfo=UTC)]
PRICES = [Decimal("12.50"), None, Decimal("-0.01")]
LISTS = [[1, 2], None, []]
RECORDS = [{"to": "north", "tags": ["a"]}, {"to": None, "tags": []}, None]


def pandas_frame():
    index = pd.MultiIndex.from_arrays([["a", "a", "b"], pd.date_range("2030-01-01", periods=3)], names=["team", None])
    columns = {
        "count": pd.array([2**53 + 1, None, -3], dtype="Int64"),
        "flag": pd.array([True, None, False], dtype="boolean"),
        "share": [0.5, np.nan, np.inf],
        "small": np.array([1, 2, 255], dtype="uint8"),
        "name": ["żółw", None, ""],
        "size": pd.Categorical(["large", None, "small"], categories=["small", "unused", "large"], ordered=True),
        "price": PRICES,
        "exact": pd.array(PRICES, dtype=pd.ArrowDtype(pa.decimal128(10, 2))),
        "at": pd.to_datetime(MOMENTS).tz_convert("Europe/Paris"),
        "took": pd.to_timedelta([1, None, 3], unit="ns"),
        "month": pd.period_range("2030-01", periods=3, freq="M"),
        "band": pd.cut([1, 5, 9], [0, 4, 10]),
        "items": LISTS,
        "record": [{"a": 1}, {"b": (2, date(2030, 1, 1))}, pd.NA],
        "nested": pd.array(RECORDS, dtype=pd.ArrowDtype(pa.array(RECORDS).type)),
        7: [1, 2, 3],
    }
    return pd.DataFrame(columns).set_axis(index)


def polars_frame():
    return pl.DataFrame(
        {
            "count": [2**53 + 1, None, -3],
            "name": ["żółw", None, ""],
            "team": pl.Series(["b", None, "a"], dtype=pl.Categorical),
            "size": pl.Series(["large", None, "small"], dtype=pl.Enum(["small", "unused", "large"])),
            "price": pl.Series(PRICES, dtype=pl.Decimal(10, 2)),
            "at": pl.Series(MOMENTS).dt.convert_time_zone("Europe/Paris"),
            "day": [date(2030, 1, 1), None, date(1, 1, 1)],
            "time": [time(1, 2, 3), None, time()],
            "took": [timedelta(1), None, timedelta(microseconds=-1)],
            "scan": [b"\xff", None, b""],
            "items": LISTS,
            "pair": pl.Series([[1, 2], None, [3, 4]], dtype=pl.Array(pl.Int8, 2)),
            "record": RECORDS,
            "nothing": [None] * 3,
        }
    )


def arrow_table():
    return pa.table(
        {
            "count": [1, None, 3],
            "team": pa.array(["b", None, "b"]).dictionary_encode(),
            "price": PRICES,
            "at": [moment and moment.astimezone(ZoneInfo("Asia/Tokyo")) for moment in MOMENTS],
            "record": RECORDS,
            "scores": pa.array([[("a", 1)], None, []], pa.map_(pa.string(), pa.int64())),
        }
    )


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, pd.DataFrame):
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True, check_index_type=True, check_column_type=True)
    elif isinstance(ours, pd.Series):
        pd.testing.assert_series_equal(ours, theirs, check_exact=True, check_index_type=True)
    elif isinstance(ours, pl.DataFrame):
        polars.testing.assert_frame_equal(ours, theirs, check_exact=True)
    elif isinstance(ours, pl.Series):
        polars.testing.assert_series_equal(ours, theirs, check_exact=True)
    elif isinstance(ours, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    else:
        assert ours.equals(theirs)
