"""The answer isn't lost, however the script ends."""

import asyncio
import json
import threading

import pytest

from codemode import InputError


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("2 + 2", "4"),
        ("result = 'hi'", '"hi"'),
        ("result = {'a': 1}\nprint('aside')\n7", '{"a": 1}'),
        ("result = None", "null"),
        ("'héllo 世界'", '"héllo 世界"'),
        ("{2, 1}", "[1, 2]"),
        ("[float('nan'), float('inf')]", "[null, null]"),
        ("b'hi'", '"aGk="'),
        ("import datetime, decimal; [datetime.date(2030, 5, 1), decimal.Decimal('0.30')]", '["2030-05-01", "0.30"]'),
        ("{(1, 2): 1, 3: 2, None: 3}", '{"[1, 2]": 1, "3": 2, "null": 3}'),
        ("class A:\n    def __repr__(self): return 'an A'\n[A()]", '["an A"]'),
        ("import sys; result = 1; sys.exit(0)", "1"),
        ("import asyncio\nawait asyncio.sleep(0, 5)", "5"),
        ("def main():\n    global result\n    result = 3\nmain()", "3"),
    ],
)
def test_execute_returns_the_value_as_strict_json(client, code, text):
    assert client.execute(code) == text
    json.loads(text, parse_constant=pytest.fail)


def test_what_was_only_printed_comes_through_every_entry_point(client):
    code = "print(6 * 7)"
    with client.session() as session:
        answers = [
            client.execute(code),
            client.run(code).text,
            session.run(code).text,
            asyncio.run(client.execute_async(code)),
            asyncio.run(client.run_async(code)).text,
            asyncio.run(session.run_async(code)).text,
        ]
    assert [answer.strip() for answer in answers] == ["42"] * 6


def test_a_silent_script_is_told_how_to_return_something(client, registry):
    registry.register_tool("orders", lambda: [1])
    assert "no output" in (text := client.run('orders = tools["orders"].run()').text)
    assert "`result`" in text


def test_execute_reports_a_failure_with_its_line(client):
    assert client.execute("x = 1\nx / 0").startswith("ERROR: line 2: ZeroDivisionError: division by zero")


def test_a_failure_shows_the_calls_that_took_effect(client, registry):
    booked = []
    registry.register_tool("book", lambda seat: booked.append(seat))
    result = client.run('tools["book"].run(seat=4); {}["missing"]')
    assert (result.status, booked) == ("error", [4])
    assert [(call.name, call.arguments, call.status) for call in result.tool_calls] == [("book", {"seat": 4}, "ok")]
    assert result.text.count("- book(seat=4): ok") == 1


def test_bytes_that_are_not_text_become_replacement_characters(client):
    assert client.run('import sys; sys.stdout.buffer.write(b"a\\xff")').stdout == "a\ufffd"


def test_stdout_and_stderr_stay_apart(client):
    result = client.run("import sys; print('out'); print('err', file=sys.stderr)")
    assert (result.stdout, result.stderr, result.truncated) == ("out\n", "err\n", False)


def test_a_crash_keeps_the_output_and_names_the_signal(client):
    result = client.run("import ctypes; print('before'); ctypes.string_at(0)")
    assert (result.status, result.stdout, result.exit_code) == ("crashed", "before\n", 139)
    assert "Segmentation fault" in result.text


def test_text_stays_within_its_budget_and_keeps_the_error(connect):
    text = connect(max_text_length=600).run("print('x' * 100_000); raise KeyError('the cause')").text
    assert len(text) <= 600
    assert "the cause" in text
    assert "characters dropped" in text


def test_inputs_become_globals_and_env_the_environment(client):
    result = client.run("import os; rows[0], os.environ['REGION']", inputs={"rows": [(1, 2)]}, env={"REGION": "ü"})
    assert result.value == ((1, 2), "ü")


def test_the_time_zone_in_env_takes_effect(client):
    assert client.run("import time; time.localtime(0).tm_hour", env={"TZ": "Asia/Tokyo"}).value == 9


def test_an_input_named_result_is_not_the_runs_value(client):
    assert not client.run("pass", inputs={"result": 1}).has_value


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"inputs": {"a b": 1}}, "can't name a Python variable"),
        ({"inputs": {"tools": 1}}, "is taken"),
        ({"inputs": {"a": [object()]}}, r"inputs\['a'\]\[0\] is of type object"),
        ({"inputs": [1]}, "inputs must be a mapping"),
        ({"env": {"A": 1}}, "must be strings"),
        ({"env": {"A=B": "c"}}, "can't be an environment variable"),
        ({"files": ["a.csv"]}, "files must be a mapping"),
        ({"timeout": 0}, "positive number"),
        ({"timeout": float("nan")}, "positive number"),
    ],
)
def test_a_malformed_argument_is_an_error_that_names_it(client, arguments, cause):
    with pytest.raises(InputError, match=cause):
        client.run("1", **arguments)


def test_each_run_has_a_correlation_id_or_the_callers(client):
    assert client.run("1").correlation_id != client.run("1").correlation_id
    assert client.run("1", correlation_id="order\n7 é").correlation_id == "order\n7 é"


def test_output_is_delivered_while_the_script_runs(client, registry):
    seen, heard = [], threading.Event()
    registry.register_tool("was_heard", lambda: heard.wait(10))

    def on_output(stream, text):
        seen.append((stream, text))
        heard.set()

    code = "import os\nos.write(1, b'\\xc3'); os.write(1, b'\\xa9')\nresult = tools.was_heard()\nos.write(2, b'late')"
    assert client.run(code, on_output=on_output).value is True
    assert seen == [("stdout", "é"), ("stderr", "late")]


def test_a_failing_on_output_does_not_lose_the_result(client):
    with pytest.warns(UserWarning, match="on_output raised"):
        assert client.run("print(1); 2", on_output=lambda *_: 1 / 0).value == 2


def test_a_notebook_shows_output_as_text(client):
    assert "&lt;script&gt;" in client.run("print('<script>')")._repr_html_()


def test_the_clients_other_blocking_methods_have_async_twins(connect):
    async def use(client):
        answers = await client.health_check_async(), await client.packages_async()
        await client.close_async()
        return answers, await client.health_check_async()

    packages = (client := connect()).packages()
    assert asyncio.run(use(client)) == ((True, packages), False)
