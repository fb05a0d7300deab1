"""Runs with an id, and continuations that are claimed in the store. Each client stands for one process."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.waiting import wait_until

from codemode import ContinuationError, InputError, StoreError, current_call


@contextmanager
def frozen(gate, start):
    """Inside, the process that called `start` stands still in the tool `hang`, and its turn has expired."""
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(start)
        gate.expire_the_turn()
        try:
            yield
        finally:
            gate.open()
        assert isinstance(run.exception(), StoreError)


def test_a_run_happens_once_and_its_whole_result_is_kept(here, there, id, ledger):
    code = (
        "import sys; print(tools.write(1)); print('e', file=sys.stderr); open('f', 'w').write('f'); {1: (b'x', None)}"
    )
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda client: client.run(code, id=id), [here, there] * 2)
    assert (first.value, first.files, ledger) == ({1: (b"x", None)}, {"f": b"f"}, [1])
    assert [*others, asyncio.run(there.run_async(code, id=id))] == [first] * 4


def test_a_failure_is_kept_too(here, there, id, ledger):
    first, again = (client.run("tools.write(1); raise ValueError('\\ud800')", id=id) for client in (here, there))
    assert (first.status, again.error, again.text, ledger) == ("error", first.error, first.text, [1])


def test_the_same_id_for_another_run_is_refused(here, id):
    Path("a").write_text("a")
    same = {"code": "x", "inputs": {"x": 1, "y": {"a", "b"}}, "files": {"a": Path("a")}}
    here.run(**same, id=id)
    assert here.run(**same | {"inputs": {"y": {"b", "a"}, "x": 1}, "files": {"a": "a"}}, id=id, timeout=5).value == 1
    for name, other in [("code", "x + 0"), ("inputs", {"x": True, "y": {"a", "b"}}), ("files", {"a": "b"})]:
        with pytest.raises(InputError, match=f"other {name}"):
            here.run(**same | {name: other}, id=id)
    assert here.with_options(tenant="acme").run("2", id=id).value == 2


def test_a_call_with_no_outcome_ends_the_run_and_is_named(here, there, id, ledger, gate):
    code = "tools.write(1); tools.hang(); tools.write(2)"
    with frozen(gate, lambda: here.run(code, id=id)):
        result = there.run(code, id=id)
    assert (result.status, result.error.type) == ("crashed", "OutcomeUnknown")
    assert "hang" in result.error.message and gate.calls[0] in result.error.message
    assert [call.status for call in result.tool_calls] == ["ok", "unknown"]
    assert (here.run(code, id=id), ledger, len(gate.calls)) == (result, [1], 1)


def test_a_run_that_was_cut_off_offers_a_second_try(here, there, id, ledger, gate):
    code = "tools.write(1); tools.hang(); tools.write(2)"
    with frozen(gate, lambda: here.run(code, id=id)):
        token = there.run(code, id=id).continue_token
    corrected = f"tools['__continue__']({token!r})\n" + code.replace("tools.hang(); ", "")
    assert (here.run(corrected).success, ledger) == (True, [1, 2])


def test_a_second_try_with_an_id_goes_on_in_another_process(here, there, id, ledger, gate, registry):
    registry.register_tool("safe", gate.hang, read_only=True)
    token = here.run("tools.write(1); tools.write(2); 1 / 0").continue_token
    code = f"tools['__continue__']({token!r}); tools.write(1); tools.safe(); tools.write(2); tools.write(3)"
    with frozen(gate, lambda: here.run(code, id=id)):
        result = there.run(code, id=id)
    assert (result.success, ledger) == (True, [1, 2, 3])
    assert [call.replayed for call in here.run(code, id=id).tool_calls] == [False, True, False, True, False]


def test_a_second_try_that_was_succeeded_leaves_the_token_to_its_successor(here, there, id, ledger, gate, registry):
    def wake_the_first_and_try_beside_it():
        gate.open()
        assert isinstance(first.exception(), StoreError)
        return there.run(f"{opening}; tools.write(2)").success

    registry.register_tool("safe", gate.hang, read_only=True)
    registry.register_tool("meanwhile", wake_the_first_and_try_beside_it)
    opening = f"tools['__continue__']({here.run('tools.write(1); 1 / 0').continue_token!r}); tools.write(1)"
    code = f"{opening}; tools.safe(); let_in = tools.meanwhile(); tools.write(2); let_in"
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(here.run, code, id=id)
        gate.expire_the_turn()
        assert (there.run(code, id=id).value, ledger) == (False, [1, 2])


@pytest.mark.parametrize("home", ["run", "first step", "later step"])
def test_a_stored_pause_lists_the_upcoming_calls(here, there, id, ledger, home):
    session, code = here.session(id=id), "for n in range(first, first + 3): tools.pay(n)"
    if home == "later step":
        session.run("first = tools.write(5)")
        paused = asyncio.run(session.run_async(code))
    else:
        paused = here.run(code, inputs={"first": 5}, id=id) if home == "run" else session.run(code, inputs={"first": 5})
    again = there.run(code, inputs={"first": 5}, id=id) if home == "run" else there.session(id=id).paused()
    assert (len(paused.upcoming), again.upcoming) == (2, paused.upcoming)
    assert there.resume(again.continuation, approve=[call.id for call in again.pending + again.upcoming]).success
    assert ledger == [5] * (home == "later step") + [5, 6, 7]


def test_looking_ahead_loses_no_step_of_a_session(here, id):
    session = here.session(id=id)
    session.run("import os; os.getpid()")  # It won't replay.
    paused = session.run("tools.pay(1); tools.pay(2)")
    assert (paused.upcoming, session.paused().continuation) == ([], paused.continuation)


@pytest.mark.parametrize("declared", ["read_only", "idempotent"])
def test_a_call_that_is_safe_to_repeat_is_made_again_under_its_id(here, there, id, ledger, gate, registry, declared):
    registry.register_tool("safe", gate.hang, **{declared: True})
    code = "import random, time; n = tools.write(random.getrandbits(30) + time.time_ns()); tools.safe(); tools.write(n)"
    with frozen(gate, lambda: here.run(code, id=id)):
        result = there.run(code, id=id)
    assert ledger == [result.value] * 2
    assert gate.calls == [result.tool_calls[1].id] * 2


def test_a_call_that_cannot_be_written_ahead_is_not_made(here, id, ledger, registry, refuse_writes):
    registry.register_tool("fill_the_disk", lambda: refuse_writes(after=1), idempotent=True)
    code = "tools.fill_the_disk()\ntry: tools.write(1)\nexcept ToolError as error: print(error); tools.write(2)"
    shown = []
    with pytest.raises(StoreError, match=r"disk is full.*may have taken effect"):
        here.run(code, id=id, on_output=lambda stream, text: shown.append(text))
    assert ledger == []
    assert "couldn't be recorded" in "".join(shown) and "://" not in "".join(shown)
    refuse_writes(after=None)
    assert (here.run(code, id=id).status, ledger) == ("ok", [1])


def test_a_paused_run_gives_its_pause_and_then_its_end(here, there, id, ledger):
    code = "print('a'); tools.write(1); print(tools.pay(2)); tools.pay(3)"
    paused = here.run(code, id=id)
    assert there.run(code, id=id) == paused
    second = there.resume(paused.continuation, approve=[paused.pending[0].id])
    assert here.run(code, id=id).continuation == second.continuation
    with pytest.raises(ContinuationError, match="already been resumed"):
        here.resume(paused.continuation, approve=[paused.pending[0].id])
    assert asyncio.run(here.resume_async(second.continuation, approve=[second.pending[0].id])).value == 3
    again = there.run(code, id=id)
    assert (again.value, again.stdout, ledger) == (3, "a\n2\n", [1, 2, 3])


def test_any_continuation_is_claimed_in_the_store_and_by_the_caller(here, there, ledger):
    paused = here.run("tools.pay(1)")
    decision = {"continuation": paused.continuation, "approve": [paused.pending[0].id]}
    with pytest.raises(ContinuationError, match="claim was refused"):
        here.resume(**decision, claim=lambda id: False)
    assert here.resume(**decision).value == 1
    with pytest.raises(ContinuationError, match="already been resumed"):
        there.resume(**decision)
    assert ledger == [1]


@pytest.mark.parametrize("home", ["none", "run", "session"])
def test_a_resume_whose_process_died_goes_on(here, there, id, ledger, gate, registry, home):
    registry.register_tool("safe", gate.hang, idempotent=True)
    code = "tools.pay(1); tools.safe(); tools.write(2)"
    paused = here.session(id=id).run(code) if home == "session" else here.run(code, id=id if home == "run" else None)
    call, claims = paused.pending[0].id, set()

    def claim(id):
        return id not in claims and not claims.add(id)

    with frozen(gate, lambda: here.resume(paused.continuation, approve=[call], claim=claim)):
        with pytest.raises(ContinuationError, match="already been approved"):
            there.resume(paused.continuation, deny=[call])
        assert there.resume(paused.continuation, approve=[call]).value == 2
    assert ledger == [1, 2]


def test_all_that_the_script_was_told_without_a_tool_is_kept_too(here, there, id, ledger, gate, registry):
    async def slow():
        await asyncio.Event().wait()

    registry.register_tool("safe", gate.hang, idempotent=True)
    registry.register(slow, read_only=True)
    code = """
import asyncio
told = [len(tools['__list__']()) > 0]
try: tools.write(None or 'no number')
except ToolError: told.append('invalid')
try: await asyncio.wait_for(tools.slow(), 0.05)
except TimeoutError: told.append('late')
tools.write(len(told)); tools.safe(); told
"""
    with frozen(gate, lambda: here.run(code, id=id)):
        result = there.run(code, id=id)
    assert (result.value, ledger) == ([True, "invalid", "late"], [3])


def test_a_run_that_was_cancelled_goes_on_and_one_that_waited_for_it_holds_nothing(
    here, there, id, ledger, gate, registry
):
    registry.register_tool("safe", gate.hang, idempotent=True)
    code = "tools.write(1); tools.safe(); tools.write(2)"

    async def cancel_both():
        running = asyncio.create_task(here.run_async(code, id=id))
        await asyncio.to_thread(wait_until, lambda: gate.calls)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(there.run_async(code, id=id), 0.05)
        running.cancel()
        await asyncio.wait([running])

    asyncio.run(cancel_both())
    assert (there.run(code, id=id).value, ledger) == (2, [1, 2])


@pytest.mark.parametrize("idempotent", [False, True])
def test_an_async_call_that_was_cancelled_with_its_run_has_no_outcome(here, there, id, ledger, registry, idempotent):
    calls, code = [], "try: tools.charge()\nexcept ToolError: tools.write(1)"

    async def charge():
        calls.append(current_call().id)
        await asyncio.sleep(60 if len(calls) == 1 else 0)

    async def cancel():
        running = asyncio.create_task(here.run_async(code, id=id))
        await asyncio.to_thread(wait_until, lambda: calls)
        running.cancel()
        await asyncio.wait([running])

    registry.register(charge, idempotent=idempotent)
    asyncio.run(cancel())
    result = there.run(code, id=id)
    assert (result.error and result.error.type, ledger) == (None if idempotent else "OutcomeUnknown", [])
    assert calls == [result.tool_calls[0].id] * (1 + idempotent)


def test_a_run_whose_client_was_closed_goes_on(connect_to_store, there, id, ledger, gate, registry):
    registry.register_tool("safe", gate.hang, idempotent=True)
    code, leaving = "tools.write(1); tools.safe(); tools.write(2)", connect_to_store()
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(leaving.run, code, id=id)
        wait_until(lambda: gate.calls)
        leaving.close()
        assert (run.result().error.type, run.result().continue_token) == ("ExecutorLost", None)
    assert (there.run(code, id=id).value, ledger) == (2, [1, 2])


def test_a_run_past_its_bound_ends_where_it_was_cut_off(connect_to_store, id, ledger, gate, registry):
    registry.register_tool("large", lambda: "x" * 20_000)
    registry.register_tool("safe", gate.hang, idempotent=True)
    code = "tools.write(1); tools.large(); tools.safe(); tools.write(2)"
    small, other = (connect_to_store(max_journal_bytes=10_000) for _ in range(2))
    with frozen(gate, lambda: small.run(code, id=id)):
        result = other.run(code, id=id)
    assert (result.status, [call.status for call in result.tool_calls]) == ("crashed", ["ok", "ok", "unknown"])
    assert ledger == [1]


def test_code_that_is_no_text_is_rejected_each_time(here, id):
    assert [here.run("'\ud800'", id=id).status, here.run("'\ud800'", id=id).status] == ["rejected"] * 2
    assert here.session(id=id).run("'\ud800'").status == "rejected"
