"""A value that would cost the host much is refused with its reason. benchmarks/load/costly.py measures the cost."""

import pickle
import tracemalloc

import pytest

from codemode import ToolCall
from codemode.record.packed import Packed


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("[[]] * 6_000_000", "more than 5,000,000 items, the limit (max_value_items)"),
        ("{n * (2**61 - 1) for n in range(1000)}", "more than 100 keys with one hash"),
        ("{Decimal('1e6000000'): 1}", "more than 4,300 digits"),
        ("1 << 70_000_000", "bits. Send it as bytes"),
    ],
)
def test_a_value_past_a_bound_is_an_error_that_a_script_can_catch_in_a_call(client, registry, value, words):
    registry.register_tool("take", lambda item: pytest.fail("it ran"))
    code = f"""
from decimal import Decimal
result = {value}
try:
    tools.take(result)
except ValueError as error:
    print(error)
"""
    result = client.run(code)
    assert (result.status, result.has_value, result.tool_calls[0].status) == ("error", False, "error")
    assert words in result.stdout
    assert words in result.error.message


def test_a_decimal_that_no_integer_could_hold_reaches_no_tool_but_may_be_the_value(client, registry):
    @registry.register
    def take(n: int): ...

    code = "from decimal import Decimal\nresult = Decimal('1e6000000')\n"
    assert "more than 4,300 digits" in client.run(code + "tools.take(result)").error.message
    assert client.run(code).text == '"1E+6000000"'


def test_the_bound_on_items_is_a_setting_and_a_session_outlives_it(connect, registry):
    registry.register_tool("count", lambda items: len(items))
    with connect(max_value_items=10).session() as session:
        assert session.run("items = [0] * 9\ntools.count(items)").value == 9
        assert "more than 10 items" in session.run("tools.count(items + [0])").text
        assert "more than 10 items" in session.run("items + [0, 0]").text
        assert session.run("items + [0]").value == [0] * 10


def test_the_text_costs_what_it_shows(client):
    result = client.run("print('begun')\n[1, *[10**4000] * 2000, 2]")
    tracemalloc.start()
    try:
        text = result.text
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
    assert text.startswith("Output:\nbegun\n\nResult:\n[1, 1000") and text.endswith("000, 2]")
    assert (text.count("characters dropped"), len(text) <= result.max_text_length) == (1, True)


def test_a_long_record_keeps_arguments_as_bytes_and_gives_them_back_whole(client, registry, monkeypatch):
    monkeypatch.setattr("codemode.calls.pipeline._UNPACKED_BYTES", 0)

    @registry.register
    def take(items: list, n: int):
        items.clear()

    registry.register_tool("pay", lambda items: len(items), requires_approval=True)
    code = "items = [[]] * 5000\nfor n in range(10): tools.take(items, str(n))\ntools.pay(items)"
    paused = client.run(code)
    resumed = client.resume(paused.continuation, approve=[paused.pending[0].id])
    assert "pay(items=[[], []" in paused.text
    assert all(isinstance(call.held, Packed) for call in (*paused.tool_calls[:-1], *resumed.tool_calls[:-1]))
    assert resumed.value == 5000
    for call in (paused.tool_calls[7], resumed.tool_calls[7], pickle.loads(pickle.dumps(paused.tool_calls[7]))):
        assert call == ToolCall(call.id, "take", {"items": [[]] * 5000, "n": 7}, "ok", call.duration_ms)
