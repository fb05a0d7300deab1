"""A pause lists the calls that would need approval next, and one answer can cover them all."""

import asyncio
import itertools
from typing import Annotated

import pytest
from pydantic import Field

from codemode import ContinuationError, current_context, tool

FIVE = "for n in range(1, 6):\n    print(tools.pay(n))"


def amounts(calls):
    return [call.arguments["cents"] for call in calls]


def ids(paused):
    return [call.id for call in paused.pending + paused.upcoming]


@pytest.fixture
def ledger(registry):
    ledger = []

    @registry.register
    @tool(requires_approval=lambda arguments: arguments["cents"] != 0)
    def pay(cents: int, note: str = "") -> dict:
        ledger.append(cents)
        return {"paid": cents, "ok": True}

    @registry.register
    def look(at: str = "") -> int:
        ledger.append("looked")
        return 40

    return ledger


def test_five_payments_in_a_loop_take_one_pause_and_one_resume(client, ledger):
    paused = client.run(FIVE + "\n    open(f'{n}.txt', 'w').close()", on_output=lambda *shown: ledger.append(shown))
    assert (amounts(paused.pending), amounts(paused.upcoming)) == ([1], [2, 3, 4, 5])
    assert (ledger, paused.stdout, paused.files, len(paused.tool_calls)) == ([], "", {}, 1)
    assert paused.text.count("- pay(") == 5
    done = client.resume(paused.continuation, approve=ids(paused))
    assert (done.status, ledger, done.upcoming) == ("ok", [1, 2, 3, 4, 5], [])
    assert [call.id for call in done.tool_calls] == ids(paused)


def test_the_script_sees_the_denial_of_an_upcoming_call(client, ledger):
    script = "for n in range(1, 6):\n    try: tools.pay(n)\n    except ToolError as error: print(n, error)"
    paused = asyncio.run(client.run_async(script))
    approved = ids(paused)
    denied = approved.pop(2)
    done = asyncio.run(client.resume_async(paused.continuation, approve=approved, deny=[denied]))
    assert (done.stdout, ledger) == ("3 the call to pay was denied\n", [1, 2, 4, 5])


def test_an_amount_that_depends_on_an_earlier_result_is_asked_for_later(client, ledger):
    paused = client.run("first = tools.pay(1)\ntools.pay(2)\ntools.pay(first['paid'] * 10)\ntools.pay(4)")
    assert amounts(paused.upcoming) == [2]
    again = client.resume(paused.continuation, approve=ids(paused))
    assert (amounts(again.pending), amounts(again.upcoming), ledger) == ([10], [4], [1, 2])


@pytest.mark.parametrize(
    "use",
    [
        "total = 1 + r['paid'] * 2; print(f'{total:,.2f} {r.get(\"ok\")}', r)",
        "receipts = [{'receipt': r, 'fine': r['paid'] > 0}]",
        "import json; print(json.dumps(r), json.dumps({'got': [r]}, indent=2))",
        "import logging, pprint; logging.warning('got %s', r); pprint.pprint(r)",
        "r = tools.look(); tools.pay(0)",
        "import time; time.sleep(600)",
        "import asyncio; await asyncio.sleep(600); await tools.look()",
        "from concurrent.futures import ThreadPoolExecutor as Pool; list(Pool(2).map(tools.look, 'abc'))",
    ],
)
def test_a_result_that_decides_nothing_does_not_end_the_list(client, ledger, use):
    paused = client.run(f"r = tools.pay(1)\n{use}\ntools.pay(2)")
    assert (amounts(paused.upcoming), ledger) == ([2], [])


@pytest.mark.parametrize(
    "decision",
    [
        "if r['ok']: pass",
        "if r['paid'] == 1: pass",
        "if r is not None: pass",
        "if isinstance(r, dict): pass",
        "if 'ok' in str(r): pass",
        "if tools.look() > 3: pass",
        "for item in r: pass",
        "match r:\n    case None: pass",
        "tools.pay(3, note=f'after {r}')",
        "tools.pay(3, note=repr([str(r)]))",
        "tools.look(r)",
        "import json; tools.pay(3, note=json.dumps(r))",
        "import json; 'ok' in json.dumps(r)",
        "try: int(r['paid'])\nexcept BaseException: pass",
        "try: ', '.join([r])\nexcept TypeError: pass",
    ],
)
def test_the_list_ends_where_an_unknown_result_would_decide(client, ledger, decision):
    paused = client.run(f"r = tools.pay(1)\ntools.pay(2)\n{decision}\ntools.pay(9)")
    assert (amounts(paused.upcoming), ledger) == ([2], [])


def test_earlier_results_and_randomness_are_known(client, ledger):
    paused = client.run("import random\nrent = tools.look()\ntools.pay(1)\ntools.pay(rent + random.randrange(10**9))")
    assert client.resume(paused.continuation, approve=ids(paused)).success
    assert ledger == ["looked", 1, *amounts(paused.upcoming)]


def test_each_thread_is_followed_as_far_as_it_goes(client, ledger):
    script = """
from concurrent.futures import ThreadPoolExecutor
def settle(n):
    tools.pay(n)
    return bool(tools.pay(10 * n)['ok'])
list(ThreadPoolExecutor(3).map(settle, [1, 2, 3]))
"""
    paused = client.run(script)
    assert sorted(amounts(paused.pending + paused.upcoming)) == [1, 2, 3, 10, 20, 30]
    assert client.resume(paused.continuation, approve=ids(paused)).value == [True] * 3


def test_an_id_covers_one_of_several_equal_calls(client, ledger):
    paused = client.run("for _ in range(4): tools.pay(7)")
    one, two, three, four = ids(paused)
    again = client.resume(paused.continuation, approve=[one, two, four])
    assert (ids(again), ledger) == ([three, four], [7, 7])


def test_a_script_that_detects_the_stand_in_gains_nothing(client, ledger):
    paused = client.run("r = tools.pay(1)\ntools.pay(9999 if type(r) is dict else 2)")
    assert amounts(paused.upcoming) == [2]
    again = client.resume(paused.continuation, approve=ids(paused))
    assert (amounts(again.pending), ledger) == ([9999], [1])


def test_an_upcoming_call_is_made_with_the_defaults_that_were_shown(client, registry):
    numbers = itertools.count()

    @registry.register
    @tool(requires_approval=True)
    def order(number: Annotated[int, Field(default_factory=lambda: next(numbers))]):
        return number

    paused = client.run("tools.order(), tools.order()")
    shown = tuple(call.arguments["number"] for call in paused.pending + paused.upcoming)
    assert client.resume(paused.continuation, approve=ids(paused)).value == shown


def test_an_upcoming_id_of_another_pause_is_refused(client, ledger):
    one, other = client.run(FIVE), client.run(FIVE)
    with pytest.raises(ContinuationError, match="not the id of a pending call"):
        client.resume(one.continuation, approve=[one.pending[0].id, other.upcoming[0].id])


def test_looking_ahead_passes_no_middleware_and_gives_predicates_the_context(connect, registry):
    passed = []
    registry.register_tool("pay", lambda cents: 0, requires_approval=lambda given: given["cents"] > current_context())
    client = connect(middleware=[lambda call, proceed: passed.append(call) or proceed()])
    assert (amounts(client.run("[tools.pay(n) for n in (9, 1, 8)]", context=5).upcoming), passed) == ([8], [])


@pytest.mark.parametrize("ending", ["1 / 0", "import os; os._exit(1)", "while True: pass", "bytearray(1 << 40)"])
def test_a_failure_while_looking_ahead_keeps_the_pause_and_what_was_found(connect, ledger, ending):
    paused = connect(max_look_ahead=1).run(f"tools.pay(1)\ntools.pay(2)\n{ending}")
    assert (paused.status, paused.error, amounts(paused.upcoming)) == ("awaiting_approval", None, [2])


def test_an_endless_loop_lists_a_bounded_number(client, ledger, monkeypatch):
    monkeypatch.setattr("codemode.runs.looking_ahead.MAX_CALLS", 25)
    assert len(client.run("while True: tools.pay(1)").upcoming) == 25


def test_it_can_be_turned_off(connect, ledger):
    assert connect(max_look_ahead=0).run(FIVE).upcoming == []
