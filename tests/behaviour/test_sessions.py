import asyncio
import threading

import pytest
from support.waiting import SHORT_LIMIT

import codemode
from codemode import CodemodeError, SessionClosedError


@pytest.fixture
def session(client):
    with client.session() as session:
        assert session.run("import math, time; kept = 7; open('note', 'w').write('hi')").success
        yield session


def assert_intact(session):
    assert session.run("kept, math.floor(1.5), open('note').read()").value == (7, 1, "hi")


def test_variables_imports_and_files_last(session):
    assert_intact(session)


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("1 / 0", "error"),
        ("exit(2)", "error"),
        ("def (", "rejected"),
        ("import socket", "rejected"),
        ("#" * (2 << 20), "rejected"),
        ("bytearray(2 << 30)", "out_of_memory"),
        ("time.sleep(60)", "timeout"),
        ("while True: pass", "timeout"),
        ("import asyncio; await asyncio.sleep(60)", "timeout"),
        ("tools.hang()", "timeout"),
        ("await tools.hang()", "timeout"),
        ("while True: tools.ping()", "timeout"),
    ],
    ids=lambda item: item[:30],
)
def test_a_failed_step_leaves_the_state_intact(session, registry, code, status):
    release = threading.Event()
    registry.register_tool("hang", lambda: release.wait(60) and "late")
    registry.register_tool("ping", lambda: "pong")
    result = session.run(code, timeout=0.3 if status == "timeout" else None)
    release.set()
    assert (result.status, result.session_lost) == (status, False)
    assert_intact(session)
    assert session.run("tools.ping()").value == "pong"


@pytest.mark.parametrize("code", ["import os; os._exit(0)", "import os; os.abort()", "sum(range(10**12))"])
def test_a_lost_session_says_so_and_never_carries_on_empty(session, code):
    result = session.run(code, timeout=SHORT_LIMIT)
    assert result.session_lost
    assert session.lost
    assert "The session is lost" in result.text
    later = session.run("print('ran')")
    assert (later.status, later.error.type, later.stdout) == ("crashed", "SessionLost", "")


def test_each_step_reports_only_what_it_did(session):
    assert session.run("result = 1; print('one')").value == 1
    second = session.run("result + 1")
    assert (second.value, second.stdout, second.files) == (2, "", {})
    assert not session.run("x = result").has_value
    assert session.run("result = 1").value == 1
    session.run("def main():\n    global result\n    result = 1")
    assert session.run("main()").value == 1


def test_a_step_can_bring_files_and_inputs(session):
    result = session.run("open('note', 'a').write(open('more').read() + end)", files={"more": "!"}, inputs={"end": "?"})
    assert result.files == {"note": b"hi!?"}


def test_a_traceback_shows_the_source_of_an_earlier_step(session):
    session.run("def fail():\n    raise KeyError('from before')")
    error = session.run("\n\nfail()").error
    assert "raise KeyError('from before')" in error.traceback
    assert error.line == 3


def test_asyncio_objects_last_between_steps(session):
    session.run("import asyncio\nqueue = asyncio.Queue()\ntask = asyncio.create_task(queue.get())\nawait queue.put(5)")
    assert session.run("await task").value == 5


def test_sessions_share_nothing(client, session):
    with client.session() as other:
        assert other.run("import os; 'kept' in globals(), os.listdir()").value == (False, [])


def test_a_session_has_its_filter_and_context(client, registry):
    registry.register_tool("who", codemode.current_context)
    registry.register_tool("hidden", lambda: 1)
    with client.session(tool_filter=["who"], context="u1") as session:
        assert session.run("tools.who(), list(tools)").value == ("u1", ["who"])
        assert session.run("tools.who()", context="u2").value == "u2"


def test_steps_from_several_tasks_take_turns(client):
    async def main():
        async with client.session() as session:
            await session.run_async("n = 0")
            steps = await asyncio.gather(*[session.run_async("n += 1; n") for _ in range(5)])
        return sorted(step.value for step in steps)

    assert asyncio.run(main()) == [1, 2, 3, 4, 5]


def test_cancelling_a_step_keeps_the_state(session):
    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(session.run_async("time.sleep(60)"), 0.3)

    asyncio.run(main())
    assert_intact(session)


def test_cancelling_the_first_step_keeps_the_state_too(client):
    async def main(session):
        printed = asyncio.Event()
        code = "import time; kept = 7; print(); time.sleep(60)"
        step = asyncio.create_task(session.run_async(code, on_output=lambda *_: printed.set()))
        await printed.wait()
        step.cancel()

    with client.session() as session:
        asyncio.run(main(session))
        assert session.run("kept").value == 7


def test_threads_of_an_interrupted_step_call_no_tool_during_the_next(session, registry):
    registry.register_tool("send", lambda: "sent")
    session.run("import threading; from concurrent.futures import ThreadPoolExecutor")
    code = """
pool, go = ThreadPoolExecutor(1), threading.Event()
job = pool.submit(lambda: go.wait() and tools.send())
job.result()
"""
    assert session.run(code, timeout=SHORT_LIMIT).status == "timeout"
    result = session.run("go.set(); str(job.exception()), pool.submit(tools.send).result()")
    assert result.value == ("the step that started this thread or task was interrupted", "sent")


def test_a_step_that_assigned_to_tools_is_told_how_to_get_them_back(session):
    session.run("tools = tools['__list__'].run()['tools']")
    assert "`del tools` restores it" in session.run("tools['__list__'].run()").text
    assert session.run("del tools; tools['__list__'].run()['count']").value == 0


def test_a_tool_cannot_deadlock_its_own_session(session, registry):
    registry.register_tool("reenter", lambda: session.run("1"))
    assert "waiting for it" in session.run("tools.reenter()").text


def test_a_closed_session_refuses_to_run(session):
    session.close()
    with pytest.raises(SessionClosedError):
        session.run("1")


def test_a_session_ends_with_its_client(connect):
    client = connect()
    session = client.session()
    session.run("1")
    client.close()
    with pytest.raises(CodemodeError, match="closed"):
        session.run("1")
