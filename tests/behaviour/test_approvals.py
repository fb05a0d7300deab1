"""A call that needs approval runs once, with the arguments shown, or not at all."""

import asyncio
import sqlite3
import threading
import time
from collections import Counter

import pytest

import codemode
from codemode import ComponentNotFoundError, ComponentRegistry, ContinuationError, tool


@pytest.fixture
def effects(registry):
    """The calls that really ran."""
    effects = []

    @tool
    def read(key: object = None):
        effects.append(("read", key))
        return len(effects)

    @tool(requires_approval=True)
    def pay(to: object, cents: int = 1):
        effects.append(("pay", to, cents))
        return "paid"

    registry.register(read)
    registry.register(pay)
    return effects


def ids(result):
    return [call.id for call in result.pending]


def approve_all(client, result, **options):
    assert result.status == "awaiting_approval", result.text
    return client.resume(result.continuation, approve=ids(result), **options)


def test_a_run_pauses_and_goes_on_without_repeating_anything(client, effects):
    paused = client.run("print('before'); n = tools.read(); r = tools.pay('ann', n); print('after'); r")
    assert (paused.status, paused.stdout, effects) == ("awaiting_approval", "before\n", [("read", None)])
    assert [(call.name, call.arguments) for call in paused.pending] == [("pay", {"to": "ann", "cents": 1})]
    assert 'pay(to="ann", cents=1): pending' in paused.text

    shown = []
    done = approve_all(client, paused, on_output=lambda stream, text: shown.append(text))
    assert (done.value, done.stdout, "".join(shown)) == ("paid", "after\n", "after\n")
    assert effects == [("read", None), ("pay", "ann", 1)]
    assert [(call.id, call.status) for call in done.tool_calls] == [(call.id, "ok") for call in paused.tool_calls]
    assert done.correlation_id == paused.correlation_id


@pytest.mark.parametrize(
    "code",
    [
        "await asyncio.gather(*[tools.pay(to) for to in 'abc'])",
        "tools.pay.map([{'to': to} for to in 'abc'])",
        "list(ThreadPoolExecutor(3).map(tools.pay.run, 'abc'))",
        "async def one(to):\n    await tools.read(to)\n    return await tools.pay(to)\n"
        "await asyncio.gather(*map(one, 'abc'))",
    ],
)
def test_concurrent_calls_come_back_as_one_batch(client, effects, code):
    paused = client.run(f"import asyncio\nfrom concurrent.futures import ThreadPoolExecutor\n{code}")
    assert sorted(call.arguments["to"] for call in paused.pending) == ["a", "b", "c"]
    assert approve_all(client, paused).value == ["paid"] * 3
    assert set(Counter(effects).values()) == {1}


def test_calls_are_approved_denied_or_left_pending_one_by_one(client, effects):
    paused = client.run("[str(r) for r in tools.pay.map([{'to': to} for to in 'abc'], return_exceptions=True)]")
    a, b, c = ids(paused)
    again = client.resume(paused.continuation, approve=[a], deny=[b])
    assert (ids(again), effects) == ([c], [("pay", "a", 1)])
    done = approve_all(client, again)
    assert done.value == ["paid", "the call to pay was denied", "paid"]
    assert [call.status for call in done.tool_calls] == ["ok", "denied", "ok"]
    assert effects == [("pay", "a", 1), ("pay", "c", 1)]


def test_an_approval_covers_one_occurrence(client, effects):
    second = approve_all(client, first := client.run("tools.pay('ann'), tools.pay('ann')"))
    assert (len(effects), len(second.pending)) == (1, 1)
    assert ids(second) != ids(first)


@pytest.mark.parametrize(
    "code",
    [
        "try: tools.pay('ann')\nexcept BaseException: tools.read('skipped')\nfinally: tools.read('skipped')",
        "try: await asyncio.wait_for(tools.pay('ann'), 0.05)\nexcept BaseException: tools.read('skipped')",
        "await asyncio.wait([tools.pay('ann')], timeout=0.15); tools.read('skipped')",
        "call = asyncio.create_task(tools.pay('ann'))\n"
        "while not call.done(): await asyncio.sleep(0.15); await tools.read('skipped')",
        "tools.pay.run_async('ann'); result = 'done'",
        "tools.pay.run_async('ann'); import os, time; time.sleep(0.2); os._exit(0)",
    ],
)
def test_a_script_cannot_catch_or_skip_the_pause(client, effects, code):
    result = client.run(f"import asyncio\n{code}")
    assert (result.status, result.value, effects) == ("awaiting_approval", None, [])


DRIFT = """
import asyncio, datetime, os, random, secrets, time, uuid
from concurrent.futures import ThreadPoolExecutor
import numpy as np, pandas as pd
async def in_task(): return uuid.uuid4()
tools.pay([
    random.random(), random.Random().random(), uuid.uuid4(), secrets.token_hex(), os.urandom(8),
    np.random.rand(), np.random.default_rng().random(), time.time(), time.monotonic(), time.perf_counter_ns(),
    datetime.datetime.now(), datetime.datetime.now(datetime.UTC), pd.Timestamp.now(),
    list(ThreadPoolExecutor(4).map(lambda _: uuid.uuid4(), range(8))), await asyncio.gather(in_task(), in_task()),
    list({"one", "two", "three", "four", None}),
])
"""


def test_the_usual_sources_of_drift_repeat_on_replay_and_differ_between_runs(client, connect, effects):
    paused, other = client.run(DRIFT), client.run(DRIFT)
    shown, unrelated = paused.pending[0].arguments["to"], other.pending[0].arguments["to"]
    assert all(ours != theirs for ours, theirs in zip(shown[:-1], unrelated[:-1], strict=True))
    done = approve_all(connect(), paused)
    assert done.success, done.text
    assert effects == [("pay", shown, 1)]


def test_a_set_argument_matches_whatever_its_order(client, connect, effects):
    paused = client.run("tools.pay({None, 1.5, 'a', 'b', (None, 1), (None, 2), (None, 3), (None, 4)})")
    assert approve_all(connect(), paused).value == "paid"


def test_the_clock_is_live_again_after_the_replay(client, effects):
    paused = client.run("import time\nbefore = time.time()\ntools.pay(before)\ntime.time() - before")
    time.sleep(0.3)
    assert approve_all(client, paused).value >= 0.3


def test_calls_are_matched_by_content_and_not_by_arrival(client, effects):
    code = """
import os, threading, time
def read(key):
    time.sleep(0.1 * (hash((key, os.getcwd())) % 3))
    seen[key] = tools.read(key)
seen = {}
threads = [threading.Thread(target=read, args=[key]) for key in range(6)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
tools.pay(sorted(seen.items()))
"""
    assert approve_all(client, client.run(code)).value == "paid"
    assert len(effects) == 7


@pytest.mark.parametrize(
    "code", ["tools.pay(os.getcwd())", "tools.read(os.getcwd()); tools.pay('ann')", "await tools.pay(os.getcwd())"]
)
def test_a_replay_that_diverges_stops_and_calls_nothing(client, effects, code):
    paused = client.run(f"import os\n{code}")
    before = list(effects)
    done = approve_all(client, paused)
    assert (done.status, done.error.type, effects) == ("error", "ReplayDiverged", before)


def test_inputs_files_env_and_failures_are_replayed(client, registry, effects, tmp_path):
    (tmp_path / "a").write_text("from a file")
    registry.register_tool("fail", lambda: effects.append("failed") or int("x"))
    code = "import os\ntry: tools.fail()\nexcept ValueError: tools.pay([n, open('a').read(), os.environ['E']])"
    paused = client.run(code, inputs={"n": 1}, files={"a": tmp_path / "a"}, env={"E": "e"})
    (tmp_path / "a").unlink()
    approve_all(client, paused)
    assert effects == ["failed", ("pay", [1, "from a file", "e"], 1)]


def test_resuming_never_widens_the_filter(client, effects):
    paused = client.run("tools.pay('ann'); list(tools)", tool_filter=["pay"])
    assert approve_all(client, paused).value == ["pay"]


def test_a_tool_gets_the_id_that_was_shown_and_the_new_context(client, registry):
    registry.register_tool(
        "pay", lambda: (codemode.current_call().id, codemode.current_context()), requires_approval=True
    )
    paused = client.run("tools.pay()", context="requester")
    assert b"requester" not in paused.continuation
    assert approve_all(client, paused, context="approver").value == (ids(paused)[0], "approver")


def test_a_predicate_sees_validated_arguments_and_fails_closed(client, registry):
    def pay(cents: int):
        return cents

    registry.register(pay, requires_approval=lambda arguments: 100 / arguments["cents"] < 1)
    assert client.run("tools.pay(5)").value == 5
    assert client.run("tools.pay('500')").pending[0].arguments == {"cents": 500}
    assert client.run("tools.pay(0)").status == "awaiting_approval"


def test_one_client_resumes_a_continuation_once(client, effects):
    approve_all(client, paused := client.run("tools.pay('ann')"))
    with pytest.raises(ContinuationError, match="already been resumed"):
        approve_all(client, paused)
    assert len(effects) == 1


def test_a_claim_on_a_database_makes_a_double_click_pay_once(client, connect, effects):
    database = sqlite3.connect(":memory:")
    database.execute("create table claims (id primary key)")

    def claim(continuation_id):
        return database.execute("insert or ignore into claims values (?)", [continuation_id]).rowcount == 1

    approve_all(client, paused := client.run("tools.pay('ann')"), claim=claim)
    with pytest.raises(ContinuationError, match="claim was refused"):
        approve_all(connect(), paused, claim=claim)
    assert len(effects) == 1


def test_a_mistaken_resume_does_not_use_up_the_continuation(client, connect, effects):
    paused = client.run("tools.pay('ann')")
    with pytest.raises(ContinuationError, match="not the id of a pending call"):
        client.resume(paused.continuation, approve=["nonsense"])
    with pytest.raises(ContinuationError, match="both approved and denied"):
        client.resume(paused.continuation, approve=ids(paused), deny=ids(paused))
    with pytest.raises(ComponentNotFoundError):
        approve_all(connect(registry=ComponentRegistry()), paused)
    assert asyncio.run(client.resume_async(paused.continuation, approve=ids(paused))).value == "paid"


def test_a_damaged_continuation_is_refused(client, effects):
    whole = client.run("tools.pay('ann')").continuation
    flipped = (whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole)))
    for damaged in [b"", whole[:-1], whole + b"\n", whole.hex(), *flipped]:
        with pytest.raises(ContinuationError):
            client.resume(damaged)


def test_a_signed_continuation_needs_its_secret(client, connect, effects):
    signing = connect(continuation_secret="one")
    signed, unsigned = signing.run("tools.pay('ann')"), client.run("tools.pay('bob')")
    for resumer, paused, cause in [
        (client, signed, "continuation_secret isn't set"),
        (connect(continuation_secret="two"), signed, "another secret"),
        (signing, unsigned, "isn't signed"),
    ]:
        with pytest.raises(ContinuationError, match=cause):
            approve_all(resumer, paused)
    rotated = connect(continuation_secret="two", previous_continuation_secret="one")
    assert approve_all(rotated, signed).value == "paid"


def test_past_the_journals_bound_a_run_goes_on_and_says_that_it_cannot_pause(connect, effects):
    code = "for n in range(20): tools.read(n)\ntry: tools.pay('ann')\nexcept ToolError as error: print(error)"
    result = connect(max_journal_bytes=1000).run(code)
    assert (result.status, result.resumable, len(effects)) == ("ok", False, 20)
    assert "max_journal_bytes" in result.stdout


def test_an_approver_decides_in_place_off_the_runs_clock(connect, effects):
    async def approver(call):
        await asyncio.sleep(0.6)
        return call.arguments["to"] == "ann"

    client = connect(approver=approver)
    result = client.run("print(tools.pay('ann')); tools.pay('bob')", timeout=1)
    assert (result.stdout, [call.status for call in result.tool_calls]) == ("paid\n", ["ok", "denied"])
    with client.session() as session:
        assert session.run("tools.pay('ann')").value == "paid"


def test_a_scripts_own_timeout_does_not_run_while_an_approver_decides(connect, effects):
    client = connect(approver=lambda call: time.sleep(2) or True)
    assert client.run("import asyncio; await asyncio.wait_for(tools.pay('ann'), 1.5)").value == "paid"


def test_an_approval_that_comes_after_the_script_has_gone_runs_nothing(connect, registry, effects):
    asked = threading.Event()
    registry.register_tool("until_asked", lambda: asked.wait(10))
    client = connect(approver=lambda call: asked.set() or time.sleep(0.5) or True)
    code = "import asyncio\ncall = asyncio.create_task(tools.pay('ann')); await tools.until_asked()\n"
    result = client.run(code + "call.cancel(); await asyncio.sleep(0.1)")
    time.sleep(0.6)
    assert (result.status, effects) == ("ok", [])


def test_an_approver_that_fails_denies(connect, effects):
    assert connect(approver=lambda call: 1 / 0).run("tools.pay('ann')").tool_calls[0].status == "denied"
    assert effects == []


def test_a_session_without_an_approver_denies_and_says_why(client, effects):
    with client.session() as session:
        result = session.run("tools.pay('ann')")
    assert (result.tool_calls[0].status, effects) == ("denied", [])
    assert "needs an approver" in result.text
