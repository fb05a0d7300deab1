"""Names and labels aren't lost, and code that ignores them gets what it always got."""

import sqlite3
from collections import namedtuple
from contextlib import closing
from fractions import Fraction
from typing import NamedTuple

import pytest
import sqlalchemy
from support.values import exactly

QUERY = "SELECT 7 AS id, 'pen' AS label UNION ALL SELECT 8, 'ink'"
USES = """
row = rows[0]
number, label = row
[row[0], number, label, row.label, row["label"], dict(row), row._asdict(), len(row), list(row[1:]), repr(rows[1])]
"""
USED = [7, 7, "pen", "pen", "pen", *[{"id": 7, "label": "pen"}] * 2, 2, ["pen"], "Row(id=8, label='ink')"]


class Item(NamedTuple):
    id: int
    label: str


def from_named_tuples():
    return [Item(7, "pen"), Item(8, "ink")]


def from_sqlite():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        return connection.execute(QUERY).fetchall()


def from_a_cursor():
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    connection.row_factory = sqlite3.Row
    return connection.execute(QUERY)


def from_sqlalchemy():
    with sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool).connect() as connection:
        return connection.execute(sqlalchemy.text(QUERY)).all()


@pytest.mark.parametrize("fetch", [from_named_tuples, from_sqlite, from_a_cursor, from_sqlalchemy])
def test_a_row_answers_by_position_by_attribute_and_by_name(client, registry, fetch):
    registry.register_tool("fetch", fetch)
    assert client.run(f"rows = tools.fetch(){USES}").value == USED
    assert client.run(USES, inputs={"rows": fetch()}).value == USED


@pytest.mark.parametrize(("fetch", "plain"), [(from_named_tuples, tuple), (from_sqlite, list)])
def test_code_that_ignores_the_names_gets_what_a_tuple_or_list_gives(client, registry, fetch, plain):
    code = """
import copy, csv, dataclasses, io, json, pickle, sqlite3, yaml, numpy as np, pandas as pd
rows = tools.fetch()
row = rows[0]
csv.writer(text := io.StringIO()).writerows(rows)
[rows, tools.echo(row), json.dumps(rows), sorted(rows, reverse=True), dict(rows), row + row, "pen" in row,
 text.getvalue(), pickle.loads(pickle.dumps(row)), copy.deepcopy(row), list(zip(*rows)), np.array(rows).shape,
 pd.DataFrame(rows, columns=["a", "b"]), pd.DataFrame.from_records(rows).shape, pd.Series(row), pd.Series(rows),
 pd.DataFrame({"a": row}), sqlite3.connect(":memory:").execute("select ?, ?", row).fetchall(), "%s %s" % tuple(row),
 yaml.safe_dump(rows), yaml.dump(rows), type(row)(map(str, row)), type(row)([1, 2]),
 dataclasses.asdict(dataclasses.make_dataclass("Report", ["rows"])(rows))]
"""
    registry.register_tool("echo", lambda item: [item, type(item).__name__])
    registry.register_tool("fetch", lambda: list(map(plain, fetch())))
    without_names = client.run(code)
    registry.register_tool("fetch", fetch, overwrite=True)
    with_names = client.run(code)
    assert with_names.success, with_names.text
    assert exactly(with_names.value) == exactly(without_names.value)


@pytest.mark.parametrize("fetch", [from_named_tuples, from_sqlite])
def test_rows_make_a_frame_with_their_names(client, registry, fetch):
    registry.register_tool("fetch", fetch)
    assert client.run("import pandas as pd; pd.DataFrame(tools.fetch()).to_dict('list')").value == {
        "id": [7, 8],
        "label": ["pen", "ink"],
    }


def test_a_row_of_one_field_can_be_rebuilt(client):
    code = "[type(row)(row.tags).tags, type(row)(iter(row)).tags]"
    assert client.run(code, inputs={"row": namedtuple("Tagged", "tags")(["a"])}).value == [["a"], ["a"]]


def test_any_column_can_be_reached_and_a_wrong_name_lists_the_right_ones(client, registry):
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    row = connection.execute(
        'SELECT count(*), 2 AS count, 3 AS "a b", 4 AS count, 5 AS __class__, 6 AS keys'
    ).fetchone()
    code = "[row['count(*)'], row.count, row['a b'], row[3], row['__class__'], row['keys']]"
    assert client.run(code, inputs={"row": row}).value == [1, 2, 3, 4, 5, 6]
    assert "no field 'lable'; it has id, label" in client.run("row.lable", inputs={"row": Item(7, "pen")}).text


def test_rows_keep_their_names_in_keys_and_sets_and_beside_other_rows(client):
    other = namedtuple("Other", "x")(Item(8, "ink"))
    code = "[next(iter(keyed)).label, keyed[7, 'pen'], next(iter(members)).id, mixed[0].id, mixed[1].x.label]"
    inputs = {"keyed": {Item(7, "pen"): 1}, "members": {Item(7, "pen")}, "mixed": [Item(7, "pen"), other, None]}
    assert client.run(code, inputs=inputs).value == ["pen", 1, 7, 7, "ink"]


def test_rows_keep_their_names_across_a_pause(client, registry):
    registry.register_tool("fetch", from_sqlite)
    registry.register_tool("pay", lambda to: to, requires_approval=True)
    paused = client.run("rows = tools.fetch()\n[tools.pay(rows[0].label), given.id]", inputs={"given": Item(1, "")})
    assert client.resume(paused.continuation, approve=[paused.pending[0].id]).value == ["pen", 1]


def test_the_stub_names_a_row_s_fields(client, registry):
    @registry.register
    def items() -> list[Item]: ...

    stubs = client.describe_tools()
    assert "class Item(NamedTuple):\n    id: int\n    label: str\ndef items() -> list[Item]: ..." in stubs
    exec(stubs, {})


@pytest.mark.parametrize(
    ("code", "value", "shown"),
    [
        ("pd.Series([7, 7, 9]).value_counts()", {7: 2, 9: 1}, '{"7": 2, "9": 1}'),
        ("pd.Series([0, 0, 1]).value_counts()", {0: 2, 1: 1}, '{"0": 2, "1": 1}'),
        ("pd.Series([7, 9]).value_counts(normalize=True).sort_index()", {7: 0.5, 9: 0.5}, '{"7": 0.5, "9": 0.5}'),
        ("pd.DataFrame({'count': [1, 5, 6, 9]}).query('count != 5')['count']", [1, 6, 9], "index 0, 2, 3"),
        ("pd.DataFrame({'count': [5, 1, 9]})['count'].sort_values(ascending=False)", [9, 5, 1], "index 2, 0, 1"),
        ("pd.DataFrame({'n': [1, 2]}, index=[101, 205])", [{"n": 1}, {"n": 2}], "index 101, 205"),
        ("{'top': pd.Series([1, 2], index=[101, 205])}", {"top": [1, 2]}, "index 101, 205"),
        ("next(pd.DataFrame({'n': [4]}).itertuples())", (0, 4), "fields Index, n"),
    ],
)
def test_labels_are_in_the_value_or_else_in_the_text(client, code, value, shown):
    result = client.run(f"import pandas as pd\n{code}")
    assert exactly(result.value) == exactly(value)
    assert shown in result.text


def test_a_fraction_crosses_as_itself(client, registry):
    registry.register_tool("triple", lambda share: [share * 3, Fraction(1, 3)])
    result = client.run("whole, third = tools.triple(given)\n{third: whole + third}", inputs={"given": Fraction(1, 7)})
    assert exactly(result.value) == exactly({Fraction(1, 3): Fraction(16, 21)})
    assert result.text == '{"1/3": "16/21"}'
