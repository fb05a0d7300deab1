"""Sessions with an id. Each client stands for one process."""

import asyncio
import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import sqlalchemy as sa
from support.processes import is_alive, sidecar_pid
from support.waiting import SHORT_LIMIT, wait_until

from codemode import (
    ConfigError,
    ContinuationError,
    ExecutorOverloadedError,
    InputError,
    Limits,
    SessionClosedError,
    StoreError,
)
from codemode.result import ExecutionResult, ScriptError, Status
from codemode.runs.stored.catching_up import RepeatedStep
from executor_sidecar.wire.messages import RAN_SHORT


def rebuilt(client, id):
    """The session, without its worker."""
    client.session(id=id).close()
    return client.session(id=id)


def test_an_id_needs_a_store(client):
    for use in (lambda: client.session(id="chat"), lambda: client.run("1", id="job")):
        with pytest.raises(ConfigError, match=r"store_url: sqlite:///codemode\.db"):
            use()
    with pytest.raises(InputError, match="id="):
        client.session().history()


@pytest.mark.parametrize("id", ["", "x" * 201, 42, b"chat"])
def test_what_is_no_id_is_refused(here, id):
    for use in (lambda: here.session(id=id), lambda: here.run("1", id=id), lambda: here.session(id="a").fork(id)):
        with pytest.raises(InputError, match="id "):
            use()


def test_another_process_goes_on_with_all_of_the_state_and_calls_nothing(here, there, id, ledger):
    first = """
import datetime, os, random, time, uuid
log = open('log.txt', 'a'); log.write(open('given.txt').read())
state = [tools.write(n), random.random(), str(uuid.uuid4()), time.time(), str(datetime.datetime.now())]
print('old output', object(), os.getcwd())
"""
    here.session(id=id).run(first, inputs={"n": 1}, files={"given.txt": "given"}, env={"COLOUR": "red"})
    state = here.session(id=id).run("state.append(time.monotonic()); state").value
    shown = []
    code = "log.close(); [state, open('log.txt').read(), os.environ['COLOUR']]"
    result = there.session(id=id).run(code, on_output=lambda *output: shown.append(output))
    assert result.value == [state, "given", "red"]
    assert (result.stdout, shown, result.tool_calls, list(result.files), ledger) == ("", [], [], ["log.txt"], [1])


def test_a_warm_worker_takes_in_only_the_steps_that_it_missed(here, there, id):
    pid = "__import__('os').getpid()"
    here.session(id=id).run(f"pid, steps = {pid}, [1]")
    there.session(id=id).run("steps.append(2)")
    assert here.session(id=id).run(f"pid == {pid}, steps").value == (True, [1, 2])


def test_steps_sent_at_once_take_turns(here, there, id, ledger):
    here.session(id=id).run("n = 0")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda client: client.session(id=id).run("n += 1; tools.write(n)"), [here, there] * 3))
    assert ledger == [1, 2, 3, 4, 5, 6]


def test_steps_keep_their_order_and_one_with_bad_arguments_is_no_step(here, id):
    async def send():
        session = here.session(id=id)
        steps = [("xs = [n]", {"n": 1}), (None, None), ("xs", {"not a name": 1}), ("xs", None)]
        return await asyncio.gather(*(session.run_async(c, inputs=i) for c, i in steps), return_exceptions=True)

    _, *refused, last = asyncio.run(send())
    assert ([*map(type, refused)], last.text) == ([InputError] * 2, "[1]")


def test_tenants_have_their_own_ids(here, id):
    here.with_options(tenant="acme").session(id=id).run("secret = 1")
    for view in (here, here.with_options(tenant="initech")):
        assert view.session(id=id).run("secret").error.type == "NameError"


def test_a_step_that_raises_or_is_rejected_keeps_what_it_did(here, id):
    session = here.session(id=id)
    assert session.run("x = 1; 1 / 0").status == "error"
    assert session.run("def (", inputs={"y": 2}).status == "rejected"
    assert session.run("tools.missing()", inputs={"y": 3}).status == "rejected"
    assert session.run("x, y").value == rebuilt(here, id).run("x, y").value == (1, 2)


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("import time; time.sleep(60)", "timeout"),
        ("import os; os._exit(9)", "error"),
        ("import ctypes; ctypes.string_at(0)", "crashed"),
        ("bytearray(1 << 40)", "out_of_memory"),
    ],
)
def test_a_step_that_is_cut_off_is_undone_and_its_calls_are_listed(here, id, ledger, code, status):
    session = here.session(id=id)
    session.run("x = 1")
    result = session.run(f"x = 2; tools.write(7)\n{code}", timeout=SHORT_LIMIT if status == "timeout" else 30)
    assert (result.status, result.session_lost, session.lost) == (status, False, False)
    assert "state before" in result.text and "write(n=7): ok" in result.text
    assert (session.run("x").text, ledger) == ("1", [7])
    assert [(step.status, step.kept) for step in session.history()] == [("ok", True), (status, False), ("ok", True)]


def test_the_step_after_a_cancelled_one_is_told(here, there, id, ledger):
    async def cancel_a_step():
        session = here.session(id=id)
        await session.run_async("x = 1")
        task = asyncio.create_task(session.run_async("x = 2; tools.write(7); __import__('time').sleep(60)"))
        await asyncio.to_thread(wait_until, lambda: ledger)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel_a_step())
    result = there.session(id=id).run("x")
    assert result.value == 1 and "Step 2" in result.text and "write(n=7)" in result.text
    assert there.session(id=id).run("x").text == "1"


def test_a_task_whose_step_timed_out_sends_the_next_at_once(here, id):
    async def converse():
        session = here.session(id=id)
        for _ in range(3):
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0.02):
                    await session.run_async("__import__('time').sleep(60)")
            assert (await session.run_async("1")).value == 1

    asyncio.run(converse())


def test_a_process_that_froze_in_a_step_is_succeeded_and_makes_no_further_call(here, there, id, ledger, gate):
    here.session(id=id).run("x = 1")
    with ThreadPoolExecutor(1) as pool:
        frozen = pool.submit(here.session(id=id).run, "x = 2; tools.write(1); tools.hang(); tools.write(2)")
        gate.expire_the_turn()
        result = there.session(id=id).run("x")
        gate.open()
        with pytest.raises(StoreError, match="to another"):
            frozen.result()
    assert result.value == 1 and "write(n=1): ok" in result.text and "hang(): unknown" in result.text
    assert (here.session(id=id).run("x").text, ledger) == ("1", [1])
    assert [step.status for step in here.session(id=id).history()] == ["ok", "crashed", "ok", "ok"]


@pytest.mark.parametrize("step", ["tools.write(os.getpid())", "os.getpid() << 20000", "print(os.getpid())"])
def test_a_step_that_no_longer_replays_is_gone_with_those_after_it(here, there, id, ledger, step):
    session = here.session(id=id)
    for code in ("import os; x = 1", f"x = 2; {step}", "x = 3; tools.write(0)"):
        session.run(code)
    made = list(ledger)
    result = there.session(id=id).run("x")
    assert result.value == 1 and "Steps 2 to 3" in result.text
    assert (session.run("x").text, ledger) == ("1", made)
    assert [step.kept for step in session.history()] == [True, False, False, True, True]


def test_catching_up_skips_sleeps_and_waits_and_keeps_their_order(here, id):
    steps = [
        "import asyncio, threading, time; from time import sleep; order = []",
        "def nap(n): sleep(n * UNIT); order.append(n)\n"
        "threads = [threading.Thread(target=nap, args=[n]) for n in (2, 1)]\n"
        "for thread in threads: thread.start()\n"
        "for thread in threads: thread.join()",
        "async def doze(n): await asyncio.sleep(n * UNIT); order.append(tools.write(n))\n"
        "await asyncio.gather(doze(2), doze(1)); sleep(UNIT); threading.Event().wait(UNIT)",
    ]
    session = here.session(id=id)
    # The naps are short only in the first worker.
    pid = int(session.run("import os; print(os.getpid(), file=open('pid', 'w'))").files["pid"])
    session.run("UNIT = 0.05 if os.getpid() == pid else 3600", inputs={"pid": pid})
    for code in steps:
        assert session.run(code).success
    assert rebuilt(here, id).run("UNIT, order").value == (3600, [1, 2, 1, 2])


def test_catching_up_has_a_limit_of_its_own_and_loses_nothing(here, connect_to_store, id):
    session = here.session(id=id)
    pid = int(session.run("import os, select; print(os.getpid(), file=open('pid', 'w'))").files["pid"])
    session.run("x = 1; select.select([], [], [], 0 if os.getpid() == pid else 1.6)", inputs={"pid": pid})
    result = connect_to_store(max_catch_up_time=0.05).session(id=id).run("x")
    assert (result.status, result.error.type) == ("timeout", "CatchUpTimeout")
    assert rebuilt(here, id).run("x", timeout=1.5).text == "1"


def test_a_replay_that_the_executor_ends_to_make_room_loses_no_step(here, id, monkeypatch):
    here.session(id=id).run("x = 1")
    ended = ExecutionResult(Status.OUT_OF_MEMORY, error=ScriptError("MemoryError", f"{RAN_SHORT} memory"))

    def cut_short(step, execute=RepeatedStep.execute):
        yield from execute(step)
        return ended

    with monkeypatch.context() as pressure, pytest.raises(ExecutorOverloadedError, match="ran short"):
        pressure.setattr(RepeatedStep, "execute", cut_short)
        rebuilt(here, id).run("x")
    assert here.session(id=id).run("x").text == "1"


def test_a_fork_has_the_state_and_is_independent(here, there, id):
    session = here.session(id=id)
    session.run("import random, uuid; random.seed(1); xs = [1]")
    fork = asyncio.run(session.fork_async(f"{id}-b"))
    draw = "xs.append(n); xs, random.random(), str(uuid.uuid4())"
    ours, theirs = session.run(draw, inputs={"n": 2}).value, fork.run(draw, inputs={"n": 3}).value
    assert (ours[0], theirs[0], ours[1] == theirs[1], ours[2] == theirs[2]) == ([1, 2], [1, 3], True, False)
    with pytest.raises(InputError, match="exists already"):
        session.fork(fork.id)
    asyncio.run(session.delete_async())
    assert there.session(id=fork.id).run("xs").value == [1, 3]
    assert (there.session(id=id).history(), there.session(id=id).run("xs").error.type) == ([], "NameError")
    with pytest.raises(SessionClosedError):
        session.run("1")


def test_a_fork_outlasts_a_first_turn_that_writes_nothing(here, id):
    here.session(id=id).run("x = 1")
    fork = here.session(id=id).fork(f"{id}-b")
    assert (fork.fork(f"{id}-c").run("x").text, fork.run("x").text) == ("1", "1")


def test_a_worker_is_not_trusted_after_its_session_was_deleted_and_begun_again(here, there, id):
    here.session(id=id).run("x = 'old'")
    there.session(id=id).delete()
    there.session(id=id).run("y = 'new'")
    assert here.session(id=id).run("'x' in dir(), y").value == (False, "new")


def test_history_lists_each_step(here, id):
    here.session(id=id).run("print(tools.write(5))")
    (step,) = asyncio.run(here.session(id=id).history_async())
    assert (step.number, step.code, step.status, step.stdout) == (1, "print(tools.write(5))", "ok", "5\n")
    assert [(call.name, call.arguments, call.status) for call in step.tool_calls] == [("write", {"n": 5}, "ok")]


def test_a_paused_step_is_finished_elsewhere_once_though_approved_twice(here, there, id, ledger):
    here.session(id=id).run("x = tools.write(1)")
    paused = here.session(id=id).run("print('before'); x += tools.pay(x + 1); print('after'); x")
    assert there.session(id=id).paused().pending == paused.pending

    def approve(client):
        try:
            result = client.resume(paused.continuation, approve=[paused.pending[0].id])
        except ContinuationError:
            return None
        return result.value, result.stdout

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(approve, [here, there])) == {None, (3, "after\n")}
    session = rebuilt(here, id)
    assert (session.paused(), session.run("x").text, ledger) == (None, "3", [1, 2])
    assert session.history()[1].stdout == "before\nafter\n"


def test_a_new_step_withdraws_a_pause_which_a_fork_does_not_share(here, id, ledger):
    session = here.session(id=id)
    session.run("x = 1")
    paused = session.run("x = 2; tools.write(1); tools.pay(2)")
    assert session.fork(f"{id}-b").paused() is None
    result = session.run("x")
    assert result.value == 1 and "Step 2" in result.text and "write(n=1): ok" in result.text
    with pytest.raises(ContinuationError, match="withdrawn"):
        here.resume(paused.continuation, approve=[paused.pending[0].id])
    assert ledger == [1]


def test_a_sessions_pause_is_not_another_tenants_to_resume(here, client, id):
    paused = here.with_options(tenant="acme").session(id=id).run("tools.pay(1)")
    for stranger, reason in [(here.with_options(tenant="initech"), "tenant"), (client, "store")]:
        with pytest.raises(ContinuationError, match=reason):
            stranger.resume(paused.continuation, deny=[paused.pending[0].id])


def test_a_record_past_its_limit_lasts_as_long_as_the_worker(connect_to_store, id):
    small = connect_to_store(max_journal_bytes=10_000)
    session = small.session(id=id)
    assert session.run("x = len(a)", inputs={"a": "a" * 6000}).resumable
    for code, value in [("x += len(a); x", 12_000), ("x + 1", 12_001)]:
        result = session.run(code, inputs={"a": "b" * 6000} if "a" in code else None)
        assert (result.value, result.resumable, "max_journal_bytes" in result.text) == (value, False, True)
    result = rebuilt(small, id).run("x")
    assert (result.value, result.resumable, "Steps 2 to 3" in result.text) == (6000, True, True)


def test_there_may_be_more_sessions_than_workers(connect_to_store, id):
    small = connect_to_store(max_sessions=2)
    sessions = [small.session(id=f"{id}-{number}") for number in range(5)]
    assert all(session.run(f"x = {number}").success for number, session in enumerate(sessions))
    assert [session.run("x").text for session in sessions] == list("01234")


def test_a_tool_cannot_wait_for_the_session_that_waits_for_it(here, id, registry):
    registry.register_tool("nested", lambda: here.session(id=id).run("1").value)
    assert "waiting for it" in here.session(id=id).run("tools.nested()").text


def test_catching_up_asks_and_tells_nobody_and_needs_no_tool(connect_to_store, here, id, ledger, registry):
    seen = []

    def middleware(call, proceed):
        seen.append(call.name)
        return proceed()

    client = connect_to_store(approver=lambda call: not seen.append("asked"), middleware=[middleware])
    client.session(id=id).run("x = tools.pay(1) + tools.write(2)")
    client.session(id=id).close()
    strict = client.with_options(limits=Limits(max_tool_calls=1))
    assert (strict.session(id=id, tool_filter=[]).run("x").text, seen) == ("3", ["asked", "pay", "write"])


def test_a_views_files_are_given_once(here, id):
    view = here.with_options(files={"notes": "given"})
    view.session(id=id).run("print(' and changed', end='', file=open('notes', 'a'))")
    assert rebuilt(view, id).run("open('notes').read()").value == "given and changed"


def test_frames_survive(connect_to_store, id, registry):
    frame = pd.DataFrame({"at": pd.to_datetime(["2020-01-01"], utc=True), "kind": pd.Categorical(["a"])}, index=[7])
    registry.register_tool("load", lambda: frame)
    client = connect_to_store(keep_frames=True)
    client.session(id=id).run("loaded = tools.load(); loaded", inputs={"given": frame})
    runs = [client.run("given", inputs={"given": frame}, id=id).value for _ in range(2)]
    for value in (*rebuilt(client, id).run("given, loaded").value, *runs):
        pd.testing.assert_frame_equal(value, frame)
    with pytest.raises(InputError, match="other inputs"):
        client.run("given", inputs={"given": frame.set_axis([8])}, id=id)


def test_what_differs_without_meaning_loses_no_step(here, id):
    steps = [
        "import os, threading, time; print(f'took {time.process_time():.6f}s'); object(), os.getcwd()",
        "order = sorted(range(50), key=lambda n: hash((n, os.getpid())))\n"
        "threads = [threading.Thread(target=print, args=[n]) for n in order]\n"
        "for thread in threads: thread.start()\n"
        "for thread in threads: thread.join()",
    ]
    assert all(here.session(id=id).run(code).success for code in steps)
    assert rebuilt(here, id).run("len(threads)").text == "50"


def test_a_pause_is_gone_with_a_step_before_it(here, id, ledger):
    session = here.session(id=id)
    session.run("x = 1")
    session.run("import os; os.getpid()")
    paused = session.run("tools.write(1); tools.pay(2)")
    result = here.resume(paused.continuation, approve=[paused.pending[0].id])
    assert "Steps 2 to 3" in result.text and "write(n=1): ok" in result.text
    assert (result.status, session.paused(), session.run("x").text, ledger) == ("error", None, "1", [1])


def test_what_a_paused_step_prints_while_it_is_ended_is_not_shown(here, id):
    paused = here.session(id=id).run("try: tools.pay(1)\nfinally: print('done')")
    resumed = here.resume(paused.continuation, approve=[paused.pending[0].id])
    assert (paused.stdout, resumed.stdout, rebuilt(here, id).run("1").text) == ("", "done\n", "1")


def test_closing_a_session_undoes_its_step(here, id, gate):
    session = here.session(id=id)
    session.run("x = 1")
    with ThreadPoolExecutor(1) as pool:
        step = pool.submit(session.run, "x = 2; tools.hang()")
        wait_until(lambda: gate.calls)
        assert [step.status for step in session.history()] == ["ok", None]
        session.close()
        assert "hang(): unknown" in step.result().text
    assert here.session(id=id).run("x").text == "1"


def test_a_worker_that_was_killed_while_idle_is_replaced(here, id):
    session = here.session(id=id)
    pid = int(session.run("import os; x = 1; print(os.getpid(), file=open('pid', 'w'))").files["pid"])
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(pid))
    assert session.run("x").text == "1"


def test_a_damaged_record_harms_only_its_own_session(here, id, shared_database):
    here.session(id=f"{id}-sound").run("x = 1")
    here.session(id=id).run("x = 2")
    of_its_line = "line = (SELECT token FROM codemode_lines WHERE id = :id)"
    damage = sa.text(f"UPDATE codemode_parts SET body = :body WHERE {of_its_line}")
    shared_database.execute(damage, {"id": id.encode(), "body": bytes(100)})
    for use in (lambda session: session.run("x"), lambda session: session.history()):
        with pytest.raises(StoreError, match="damaged"):
            use(rebuilt(here, id))
    assert rebuilt(here, f"{id}-sound").run("x").text == "1"
    here.session(id=id).delete()
    assert here.session(id=id).run("'x' in dir()").text == "false"


def test_a_session_outlives_its_executor_and_a_fork_of_its_process(connect_to_store, id):
    client = connect_to_store()
    session = client.session(id=id)
    session.run("xs = [1]")
    os.kill(pid := sidecar_pid(client), signal.SIGKILL)
    wait_until(lambda: not is_alive(pid))
    assert session.run("xs.append(2); xs").text == "[1, 2]"
    child = multiprocessing.get_context("fork").Process(target=session.run, args=["xs.append(3)"])
    child.start()
    child.join()
    assert session.run("xs").text == "[1, 2, 3]"
