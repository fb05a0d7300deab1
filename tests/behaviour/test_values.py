"""Values cross the bridge unchanged, both ways."""

import enum
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from pydantic import BaseModel
from support.values import exactly, seeded, values


@settings(seeded, max_examples=100)
@given(value=values)
@example(value=[4, 2**53 + 1, {}, {1: "a"}, Decimal("0.30"), datetime(2030, 5, 1), bytes([0, 255]), -0.0, "\ud800"])
def test_a_value_survives_as_input_argument_reply_and_result(client, registry, value):
    received = []
    registry.register_tool("echo", lambda item: received.append(item) or item, overwrite=True)
    result = client.run("result = tools.echo(item=given)", inputs={"given": value})
    assert exactly(received) == exactly([value])
    assert exactly(result.value) == exactly(value)


@dataclass
class Point:
    x: int


class Order(BaseModel):
    at: datetime


class Colour(enum.Enum):
    RED = "red"


def test_other_types_from_a_tool_arrive_in_plain_form(client, registry):
    day = datetime(2030, 5, 1)
    registry.register_tool("get", lambda: [Point(1), Order(at=day), Colour.RED, Path("a/b"), range(2), iter("ab")])
    assert client.run("tools.get()").value == [{"x": 1}, {"at": day}, "red", "a/b", [0, 1], ["a", "b"]]


def test_numpy_and_pandas_values_arrive_in_plain_form(client):
    code = """
import numpy as np, pandas as pd
frame = pd.DataFrame({"team": ["a", "a"], "score": [1, 2], "at": pd.to_datetime(["2030-05-01", None])})
np.int64(3), np.float32(0.5), np.bool_(True), np.eye(1), frame, frame.groupby("team")[["score"]].sum()
"""
    rows = [{"team": "a", "score": 1, "at": datetime(2030, 5, 1)}, {"team": "a", "score": 2, "at": None}]
    assert exactly(client.run(code).value) == exactly((3, 0.5, True, [[1.0]], rows, [{"team": "a", "score": 3}]))


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("frame.score[frame.score > 1]", [2, 4]),
        ("frame.groupby('team').score.sum()", {"a": 3, "b": 4}),
        ("frame.isna().sum()", {"team": 0, "score": 0}),
        ("frame.set_index('team').score", [("a", 1), ("a", 2), ("b", 4)]),
        ("frame.describe()[:1]", [{"index": "count", "score": 3.0}]),
        ("frame[2:]", [{"team": "b", "score": 4}]),
    ],
)
def test_pandas_labels_are_kept_and_row_numbers_are_not(client, code, value):
    frame = "import pandas as pd; frame = pd.DataFrame({'team': ['a', 'a', 'b'], 'score': [1, 2, 4]})"
    assert exactly(client.run(f"{frame}\n{code}").value) == exactly(value)


def test_an_unknown_type_is_an_error_that_names_it_and_its_place(client, registry):
    registry.register_tool("give", lambda: {"rows": [1, object()]})
    registry.register_tool("take", lambda item: pytest.fail("it ran"))
    assert "give ran, but its result['rows'][1] is of type object" in client.run("tools.give()").text
    assert "['item'][0] is of type complex" in client.run("tools.take(item=[1j])").text


def test_values_larger_than_a_grpc_message_cross_both_ways(client, registry):
    registry.register_tool("double", lambda data: data * 2)
    data = bytes(range(256)) * 24_000
    assert client.run("tools.double(data)", inputs={"data": data}).value == data * 2
