"""Frames cross as themselves: for a parameter that is hinted as one, and everywhere with `keep_frames`."""

import json
import sys
from collections import deque
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pydantic import BaseModel, ConfigDict
from support.frames import arrow_table, assert_same, pandas_frame, polars_frame

from codemode import ClientConfig, Codemode, InputError

MAKERS = {
    "pandas": pandas_frame,
    "polars": polars_frame,
    "pyarrow": arrow_table,
    "Series": lambda: pandas_frame()["size"],
    "array": lambda: np.eye(3, dtype="f4"),
}
SMALL = (
    "import pandas as pd\nframe = pd.DataFrame({'n': pd.array([1, None], 'Int8')}, pd.Index(['a', 'b'], name='k'))\n"
)
EXPECTED = pd.DataFrame({"n": pd.array([1, None], "Int8")}, pd.Index(["a", "b"], name="k"))


@pytest.fixture(scope="module")
def shared_keeper(config_file):
    with Codemode.from_client_config(ClientConfig.from_file(config_file, keep_frames=True)) as client:
        yield client


@pytest.fixture
def keeper(shared_keeper, registry):
    """A client with `keep_frames`."""
    shared_keeper.registry = registry
    return shared_keeper


def taking(registry, hint, **options):
    """Registers `take(data: hint)`, and returns the list of what it gets."""
    received = []

    def take(data):
        received.append(data)

    take.__annotations__["data"] = hint
    registry.register_tool("take", take, **options)
    return received


@pytest.mark.parametrize("kind", MAKERS)
def test_a_frame_is_equal_as_input_argument_reply_and_result(keeper, registry, kind):
    frame, received = MAKERS[kind](), []
    registry.register_tool("echo", lambda item: received.append(item) or item)
    result = keeper.run("{'back': [tools.echo(given)], 'type': type(given).__name__}", inputs={"given": frame})
    assert result.success, result.text
    assert result.value["type"] == type(frame).__name__
    for arrived in (*received, result.value["back"][0], result.tool_calls[0].arguments["item"]):
        assert_same(arrived, frame)


def test_without_the_setting_frames_arrive_as_rows_and_lists(client, registry):
    registry.register_tool("get", lambda: [pd.DataFrame({"n": [1]}), pl.DataFrame({"n": [2]}), pa.table({"n": [3]})])
    result = client.run("tools.get(), given", inputs={"given": np.arange(2)})
    assert result.value == ([[{"n": 1}], [{"n": 2}], [{"n": 3}]], [0, 1])


@dataclass
class Report:
    body: pd.DataFrame


@pytest.mark.parametrize(
    ("hint", "argument", "frame_in"),
    [
        (pd.DataFrame, "frame", lambda data: data),
        (pd.DataFrame | None, "data=frame", lambda data: data),
        (list[dict] | pd.DataFrame, "frame", lambda data: data),
        ("pandas.DataFrame", "frame", lambda data: data),  # This module doesn't import that name.
        (dict[str, pd.DataFrame], "{'one': frame}", lambda data: data["one"]),
        (Report, "{'body': frame}", lambda data: data.body),
    ],
)
def test_a_hinted_parameter_gets_a_frame_with_its_types_and_index(client, registry, hint, argument, frame_in):
    received = taking(registry, hint)
    assert (result := client.run(f"{SMALL}tools['ta' + 'ke']({argument})")).success, result.text
    assert_same(frame_in(received[0]), EXPECTED)


def test_a_model_s_field_and_the_rest_of_the_arguments_may_be_hinted_too(client, registry):
    class Arguments(BaseModel):
        model_config = ConfigDict(arbitrary_types_allowed=True)
        data: pd.DataFrame

    received = taking(registry, object, input_schema=Arguments)

    @registry.register
    def join(note, *parts: pd.DataFrame):
        received.extend(parts)
        return note

    assert client.run(f"{SMALL}tools.take(frame)\ntools.join(1, frame, frame)").value == 1
    assert [assert_same(frame, EXPECTED) for frame in received] == [None] * 3


@pytest.mark.parametrize("hint", [pd.DataFrame, pl.DataFrame, pa.Table])
@pytest.mark.parametrize("argument", ["frame", "[{'k': 'a', 'n': 1}, {'k': 'b'}]", "{'k': ['a', 'b'], 'n': [1, None]}"])
def test_rows_columns_and_another_library_s_frame_become_the_hinted_kind(client, registry, hint, argument):
    received = taking(registry, hint)
    assert (result := client.run(f"{SMALL}tools.take({argument})")).success, result.text
    (frame,) = received
    assert type(frame) is hint
    table = (
        pa.Table.from_pandas(frame.reset_index(drop=not frame.index.name)) if hint is pd.DataFrame else pa.table(frame)
    )
    assert table.to_pylist() == [{"k": "a", "n": 1}, {"k": "b", "n": None}]


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("7", "expected a frame, a list of row dicts"),
        ("[[1, 2]]", "not a list with an item that isn't a dict"),
        ("{'to': ['ada', 'bo'], 'cents': [5]}", "the columns differ in length, from 1 to 2"),
        ("[{n: 1} for n in range(5000)]", "more than 5,000,000 cells"),
    ],
)
def test_what_makes_no_frame_is_refused(client, registry, argument, words):
    received = taking(registry, pd.DataFrame)
    assert words in client.run(f"tools.take({argument})").text
    assert received == []


def test_a_cell_that_polars_would_turn_into_null_is_refused(client, registry):
    received = taking(registry, pl.DataFrame)
    assert "the column 'n' has values that don't fit one type" in client.run("tools.take({'n': [1, {'a': 2}]})").text
    assert received == []


@pytest.mark.parametrize(
    ("hint", "options"), [(list[dict], {}), (list[dict] | None, {}), (object, {"input_schema": {"type": "object"}})]
)
def test_a_parameter_that_is_described_as_a_list_gets_rows_even_with_the_setting(keeper, registry, hint, options):
    received = taking(registry, hint, **options)
    keeper.run("tools.take(data=given)", inputs={"given": pd.DataFrame({"at": [pd.Timestamp("2030-05-01"), None]})})
    assert repr(received) == repr([[{"at": datetime(2030, 5, 1)}, {"at": None}]])


def test_a_deque_gets_a_frames_rows_and_not_its_column_names(keeper, registry):
    received = taking(registry, deque[object])
    keeper.run("tools.take(given)", inputs={"given": pd.DataFrame({"n": [1]})})
    assert received == [deque([{"n": 1}])]


@pytest.mark.parametrize("kind", ["pandas", "polars"])
def test_a_frame_survives_a_pause(keeper, registry, kind):
    frame, fetched = MAKERS[kind](), []
    registry.register_tool("get", lambda: fetched.append(1) or frame)
    received = taking(registry, type(frame), requires_approval=True)
    paused = keeper.run("mine = tools.get()\ntools.take(mine)\n[mine, given]", inputs={"given": frame})
    assert_same(paused.pending[0].arguments["data"], frame)
    resumed = keeper.resume(paused.continuation, approve=[paused.pending[0].id])
    assert resumed.success, resumed.text
    assert (len(fetched), len(received)) == (1, 1)
    for arrived in (*received, *resumed.value):
        assert_same(arrived, frame)


def test_a_paused_run_keeps_its_forms_where_the_setting_differs(keeper, client, registry):
    received = taking(registry, object, requires_approval=True)
    paused = keeper.run(f"{SMALL}tools.take(frame)")
    assert client.resume(paused.continuation, approve=[paused.pending[0].id]).success
    assert_same(received[0], EXPECTED)


def test_a_frame_passes_middleware_and_an_approver_in_a_session(connect, registry):
    seen = []

    async def middleware(call, proceed):
        seen.append(call.arguments["data"])
        return await proceed()

    received = taking(registry, pd.DataFrame, requires_approval=True)
    client = connect(approver=lambda call: seen.append(call.arguments["data"]) or True, middleware=[middleware])
    with client.session() as session:
        session.run(f"{SMALL}def send(): tools.take(frame)")
        assert (result := session.run("send()")).success, result.text
    assert [assert_same(frame, EXPECTED) for frame in (*seen, *received)] == [None] * 3


def test_the_text_shows_a_frame_s_shape_types_and_first_rows(keeper):
    frame = pd.DataFrame({"n": range(100_000), "half": 0.5}, index=range(100_000, 0, -1))
    shown = json.loads(keeper.run("given", inputs={"given": frame}).text)
    assert (shown["shape"], shown["dtypes"]) == ([100_000, 2], {"n": "int64", "half": "float64"})
    assert shown["first_rows"] == [{"n": n, "half": 0.5} for n in range(10)]
    assert shown["index"]["first_labels"][:2] == [100_000, 99_999]


def test_execute_gives_the_same_json_with_the_setting(keeper, client):
    code = f"{SMALL}[frame, frame.n, frame.reset_index().n, frame.index.to_numpy()]"
    assert keeper.execute(code) == client.execute(code)


def test_stubs_show_what_a_script_gives_and_gets(keeper, client, registry):
    @registry.register
    def top(sales: pd.DataFrame, more: list[pa.Table] | None = None) -> pl.DataFrame: ...

    takes = "def top(sales: pandas.DataFrame, more: list[pyarrow.Table] | None = None)"
    assert f"{takes} -> list[dict]: ..." in client.describe_tools()
    assert f"{takes} -> polars.DataFrame: ..." in keeper.describe_tools()
    exec(keeper.describe_tools(), {})


def test_where_a_side_lacks_pyarrow_the_error_names_the_remedy(keeper, registry, monkeypatch):
    taking(registry, pd.DataFrame)
    lacking = keeper.run(f"{SMALL}import sys; sys.modules['pyarrow'] = None\ntools.take(frame)")
    assert "libraries=['pyarrow']" in lacking.error.message
    frame = pd.DataFrame({"n": [1]})
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match="pip install pyarrow"):
        keeper.run("1", inputs={"given": frame})
    for code in ("frame", "tools.take(frame)"):
        result = keeper.run(SMALL + code)
        assert (result.status, "pip install pyarrow" in result.text) == ("error", True)


def test_a_small_frame_that_stands_for_a_huge_one_is_an_error_of_its_own_run(keeper, registry):
    received = taking(registry, pa.Table)
    huge = "import pyarrow as pa\nhuge = pa.table({'a': pa.Array.from_buffers(pa.null(), 2**31 - 1, [None])})\n"
    for code in ("huge", "tools.take(huge)"):
        result = keeper.run(huge + code)
        assert (result.status, "bytes of the host's memory" in result.text, received) == ("error", True, [])
