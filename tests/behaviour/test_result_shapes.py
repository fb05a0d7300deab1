"""A failure's text shows the shape of what the tools returned."""

from datetime import date
from typing import NamedTuple

import pytest

from codemode import tool


class Point(NamedTuple):
    x: int
    y: int


@pytest.mark.parametrize(
    ("value", "shape"),
    [
        ({"items": [], "next": None}, '{"items": list of 0, "next": None}'),
        ([{"id": 1}] * 150 + [{"id": "2", "new": True}], 'list of 151: {"id": int 1 | str "2", "new"?: bool true}'),
        ("line\n" * 100, 'str of 500 "' + "line\\n" * 8 + '..."'),
        ((b"abc", date(2030, 1, 2), 10**5000), 'tuple of 3: bytes of 3 | date "2030-01-02" | int'),
        ([Point(1, 2)], 'list of 1: Row of 2 with "x", "y"'),
    ],
    ids=["keys", "an odd row", "long text", "other types", "rows"],
)
def test_keys_types_lengths_and_a_sample(client, registry, value, shape):
    registry.register_tool("get", lambda: value)
    assert f"results merged):\n- get: {shape}\n" in client.run("tools.get()\n1 / 0").text


def test_frames_and_arrays_show_their_columns_and_size(connect, registry):
    pandas, numpy = pytest.importorskip("pandas"), pytest.importorskip("numpy")
    registry.register_tool("get", lambda: {"f": pandas.DataFrame({"a": [1, 2]}), "n": numpy.zeros((2, 3))})
    shapes = connect(keep_frames=True).run("tools.get()\n1 / 0").result_shapes
    assert shapes == {"get": '{"f": DataFrame of 2 with "a", "n": ndarray of shape (2, 3)}'}


def test_a_step_of_a_session_shows_them_and_a_success_does_not(client, registry):
    registry.register_tool("get", lambda: {"id": 1})
    with client.session() as session:
        assert session.run("tools.get()['ID']").result_shapes == {"get": '{"id": int 1}'}
        assert session.run("tools.get()['id']").text == "1"


def test_the_budget_holds_for_wide_and_deep_results_of_many_tools(client, registry):
    wide = {f"key_{n}": {f"inner_{m}": ["x" * 100] for m in range(30)} for n in range(100)}
    for n in range(12):
        registry.register_tool(f"get_{n}", lambda: wide)
    shapes = client.run("for n in range(12): tools[f'get_{n}']()\n1 / 0").result_shapes
    assert list(shapes) == [f"get_{n}" for n in range(4, 12)]
    assert all('"key_0": dict of 30' in shape for shape in shapes.values())
    assert sum(map(len, shapes.values())) <= 2000


@pytest.mark.parametrize("way", ["decorator", "register_tool", "setting"])
def test_samples_can_be_left_out(client, connect, registry, way):
    def patient():
        return {"name": "Ada", "visits": {"ada@x.org": 314159}, "notes": "secret " * 20}

    if way == "decorator":
        registry.register(tool(show_samples=False)(patient))
    else:
        registry.register_tool("patient", patient, show_samples=way == "setting")
    failed = (connect(show_samples=False) if way == "setting" else client).run("tools.patient()\n1 / 0")
    assert '- patient: {"name": str, "visits": dict of 1: {str: int}, "notes": str of 140}\n' in failed.text
