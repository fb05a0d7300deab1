"""Prints what becomes of values of many kinds that go to a script and come back."""

import enum
import json
import sqlite3
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from codemode import Codemode
from executor_sidecar.wire import codec


@dataclass
class Point:
    x: int


Row = namedtuple("Row", "id label")
database = sqlite3.connect(":memory:")
database.row_factory = sqlite3.Row
frame = pd.DataFrame({"team": ["a", "a", "b"], "count": [1, 2, 4], "at": pd.to_datetime(["2030-05-01", None, None])})
VALUES = {
    "scalars": [2**70, -0.0, float("nan"), "\ud800", b"\xff", Decimal("0.30"), datetime(2030, 5, 1, tzinfo=UTC)],
    "containers": [(1,), {2}, frozenset([3]), {(4, 5): 6}, deque([7]), range(2), Counter("aa"), defaultdict(list)],
    "others": [Point(1), enum.Enum("Colour", "RED").RED, Path("a/b"), OrderedDict(a=1), bytearray(1)],
    "named tuples": [Row(7, "pen"), {Row(8, "ink"): 1}],
    "sqlite rows": database.execute("SELECT 7 AS id, 'pen' AS label").fetchall(),
    "numpy": [np.eye(2), np.int8(3), np.array(["2030-05-01"], "M8[ns]"), np.ma.array([1, 2], mask=[0, 1])],
    "frame": frame,
    "filtered frame": frame[frame["count"] > 1],
    "unnamed index": frame.set_axis([101, 205, 7]),
    "filtered column": frame["count"][frame["count"] > 1],
    "sorted column": frame.sort_values("count", ascending=False)["count"][[2, 0, 1]],
    "groups": [frame.groupby("team")["count"].sum(), frame.groupby("team")[["count"]].sum()],
    "counts of text": frame.team.value_counts(),
    "value_counts": pd.Series([7, 7, 9]).value_counts(),
    "polars": [pl.DataFrame({"a": [1, None]}), pl.Series([1, 2])],
}

report = {"codec": codec.__file__}
with Codemode() as client:
    client.registry.register_tool("get", VALUES.get)
    client.registry.register_tool("show", lambda value: repr(value))
    for name, value in VALUES.items():
        code = "got = tools.get(name)\n[got, given, tools.show(got)]"
        got, given, shown = client.run(code, inputs={"name": name, "given": value}).value
        assert repr(got) == repr(given) == shown
        report[name] = shown
print(json.dumps(report))
