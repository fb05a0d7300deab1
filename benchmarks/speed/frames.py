"""A DataFrame from a tool to a script, beside writing and reading it as Arrow IPC."""

import numpy as np
import pandas as pd
import pyarrow as pa
from calls import registry_of
from timing import judge, latency, ratio, show

from codemode import ClientConfig, Codemode

ROWS = 500_000


def frames() -> None:
    tables = {count: _orders(count) for count in (ROWS // 10, ROWS)}
    registry = registry_of(get=tables.get, take=_take)
    config = ClientConfig(keep_frames=True)
    with Codemode.from_client_config(config, registry) as client, client.session() as session:
        assert client.run(f"tools.get({ROWS})").value.equals(tables[ROWS])
        session.run(f"frame = tools.get({ROWS})")
        contenders = {
            "From a tool to a script, in a session": lambda: session.run(f"len(tools.get({ROWS}))").value,
            "Writing and reading Arrow IPC": lambda: len(_through_arrow(tables[ROWS])),
            "A tenth of the rows": lambda: 10 * session.run(f"len(tools.get({ROWS // 10}))").value,
            "In a whole run, with its new worker": lambda: client.run(f"len(tools.get({ROWS}))").value,
            "From a script to a tool, validated in full": lambda: session.run("tools.take(frame)").value,
        }
        show(f"A DataFrame of {ROWS:,} rows", figures := latency(contenders, ROWS, rounds=10))
    crossing, least, tenth, whole, _ = contenders
    judge("A DataFrame from a tool", ratio(figures, crossing, least), "times Arrow IPC", at_most=2)
    judge("Ten times a DataFrame's rows", ratio(figures, crossing, tenth), "times the time", at_most=12)
    judge(f"A run that gets {ROWS:,} rows", figures[whole].median / 1000, "s", at_most=1)


def _take(frame: pd.DataFrame) -> int:
    return len(frame)


def _orders(count: int) -> pd.DataFrame:
    draw = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": np.arange(count),
            "customer": [f"customer {n}" for n in draw.integers(10_000, size=count)],
            "region": pd.Categorical.from_codes(draw.integers(4, size=count), ["north", "east", "south", "west"]),
            "amount": draw.random(count),
            "items": pd.array(draw.integers(9, size=count), "Int64"),
            "at": pd.date_range("2030-01-01", periods=count, freq="min", tz="Europe/Paris"),
        }
    )


def _through_arrow(frame: pd.DataFrame) -> pd.DataFrame:
    table, sink = pa.Table.from_pandas(frame), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return pa.ipc.open_stream(sink.getvalue()).read_pandas()
