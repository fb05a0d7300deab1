"""`result` may be a script's own variable. Reading the value neither fails nor hangs a script that succeeded."""

import pytest
from support.waiting import SHORT_LIMIT

DATABASE = "import sqlite3\ndatabase = sqlite3.connect(':memory:')\nresult = database.execute('values (1), (2)')\n"


@pytest.mark.parametrize(
    "code",
    [
        DATABASE + "result.close()",
        DATABASE + "database.close()",
        "result = (1 / 0 for _ in 'a')",
        "import itertools; result = itertools.count()",
        "result = range(10**12)",
        "result = []; result.append(result)",
        "class Odd:\n    def __repr__(self): raise TypeError\nresult = Odd()",
        "import sys\nresult = (sys.exit(3) for _ in 'a')",
        "import queue; result = iter(queue.Queue().get, None)",
        "def spin():\n    while True: pass\n    yield\nresult = spin()",
        "result = bytes(65 << 20); len(result); pass",
    ],
)
def test_a_result_that_cannot_be_read_leaves_the_run_ok(client, code):
    result = client.run(f"print('done')\n{code}", timeout=SHORT_LIMIT if "spin" in code or "queue" in code else None)
    assert (result.status, result.has_value, result.stdout) == ("ok", False, "done\n"), result.text


def test_the_final_expression_stands_in_for_a_used_up_result(client):
    assert client.run(DATABASE + "rows = result.fetchall()\nrows").value == [(1,), (2,)]
    assert client.run(DATABASE + "rows = result.fetchall(); database.close()\nrows").value == [(1,), (2,)]


def test_the_readable_part_of_a_value_is_kept(client):
    assert client.run(DATABASE + "database.close()\nresult = {'n': 1, 'rows': result}").value == {
        "n": 1,
        "rows": "<Cursor>",
    }


def test_a_lazy_value_is_still_read_and_may_call_tools(client, registry):
    registry.register_tool("double", lambda n: 2 * n)
    assert client.run("result = (tools.double(n) for n in range(3))").value == [0, 2, 4]


def test_reading_does_not_use_up_a_sessions_cursor(client):
    with client.session() as session:
        assert session.run(DATABASE).value == [(1,), (2,)]
        assert session.run("result.fetchone(), list(result), len(result.description)").value == ((1,), [(2,)], 1)


def test_the_text_says_why_there_is_no_value(client):
    assert "`result`, a Cursor, is not returned: ProgrammingError" in client.run(DATABASE + "result.close()").text


def test_a_script_that_shows_nothing_is_told_its_variables(client, registry):
    registry.register_tool("orders", lambda: [{"id": 1, "card": "4242"}] * 3)
    with client.session() as session:
        text = session.run("import json\norders = tools.orders()").text
        assert text.endswith("It set these variables:\n- orders: list of 3 dict with keys 'id', 'card'")
        assert session.run("count = len(orders)", inputs={"given": 1}).variables == ["count: int"]
        assert session.run("more = 1; print('shown')").text == "shown"
