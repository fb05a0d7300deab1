"""Every form of a call gives the right value, and is made exactly once."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest

import codemode
from codemode._util.source import syntax_tree

FORMS = {
    "result = tools['add'].run(a=1, b=2)": 3,
    "tools['add'](1, 2)": 3,
    "tools.add(a=1, b=2)": 3,
    "tools.add.run(1, b=2)": 3,
    "await tools['add'].run(a=1, b=2)": 3,
    "await tools.add(1, 2) + 0": 3,
    "await tools['add'].run_async(a=1, b=2)": 3,
    "asyncio.run(tools['add'].run_async(a=1, b=2))": 3,
    "asyncio.run(tools['add'].run(a=1, b=2))": 3,
    "async def main(): return await tools.add(1, 2)\nasyncio.run(main())": 3,
    "async def main(): return tools.add(1, 2) + 0\nasyncio.run(main())": 3,
    "async def main(): return tools.add(1, 2)\nawait main()": 3,
    "def add(): return tools.add(1, 2)\nawait add()": 3,
    "value = tools.add(1, 2)\nawait value": 3,
    "add = tools['add'].run\nawait add(1, 2)": 3,
    "await asyncio.create_task(tools.add(1, 2))": 3,
    "await asyncio.wait_for(tools.add(1, 2), timeout=10)": 3,
    "await asyncio.to_thread(tools['add'].run, a=1, b=2)": 3,
    "await asyncio.gather(tools.add(1, 2))": [3],
    "values = [tools.add(1, 2)]\nawait asyncio.gather(*values)": [3],
    "[await done for done in asyncio.as_completed([tools.add(1, 2)])]": [3],
    "async with asyncio.TaskGroup() as group:\n    task = group.create_task(tools.add(1, 2))\ntask.result()": 3,
    "def run(value): return value + 0\nasync def unused(): pass\nrun(tools.add(1, 2))": 3,
    "tools['add'].map([{'a': 1, 'b': 2}])": [3],
    "await tools['add'].map({'a': 1, 'b': b} for b in [2])": [3],
    "tools['add'].run_async(a=1, b=2); result = 'never awaited'": "never awaited",
}


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("code", FORMS)
def test_each_form_makes_one_call(client, registry, code, is_async):
    calls = []

    def add(a: int, b: int):
        calls.append((a, b))
        return a + b

    async def add_later(a: int, b: int):
        return add(a, b)

    registry.register_tool("add", add_later if is_async else add)
    result = client.run(f"import asyncio\n{code}")
    assert (result.value, calls, result.stderr) == (FORMS[code], [(1, 2)], ""), result.text


@pytest.mark.parametrize(
    "code",
    [
        "await asyncio.gather(*[tools['meet'].run(n=n) for n in range(12)])",
        "await asyncio.gather(*(tools.meet(n) for n in range(12)))",
        "from asyncio import gather as all_of\nawait all_of(*[tools.meet(n) for n in range(12)])",
        "tasks = [asyncio.create_task(tools.meet(n)) for n in range(12)]\n[await task for task in tasks]",
        "async def one(n): return await tools.meet(n)\nawait asyncio.gather(*map(one, range(12)))",
        "calls = [tools.meet.run_async(n) for n in range(12)]\n[await call for call in calls]",
        "tools.meet.map([{'n': n} for n in range(12)])",
        "from concurrent.futures import ThreadPoolExecutor\nlist(ThreadPoolExecutor(6).map(tools.meet.run, range(12)))",
    ],
)
def test_calls_overlap_and_each_gets_its_own_reply(client, registry, code):
    six_at_once = threading.Barrier(6, timeout=10)

    @registry.register
    def meet(n: int):
        six_at_once.wait()
        time.sleep(0.002 * (n * 7 % 5))
        return n

    assert client.run(f"import asyncio\n{code}").value == list(range(12))


def test_the_65th_call_waits(client, registry):
    running, peaks = set(), []
    full = threading.Barrier(64, timeout=20)

    @registry.register
    def hold(n: int):
        running.add(n)
        full.wait()
        peaks.append(len(running))
        running.remove(n)

    assert client.run("len(tools.hold.map([{'n': n} for n in range(128)]))").value == 128
    assert max(peaks) == 64


@pytest.fixture
def broken(registry):
    @registry.register
    def broken(n: int = 0):
        host_only_secret = "in the host's traceback"
        if n == 0:
            raise ValueError("no such seat")
        return len(host_only_secret)


@pytest.mark.parametrize(
    ("call", "caught"),
    [
        ("tools['broken'].run()", "Exception"),
        ("tools['broken'].run()", "ToolError"),
        ("tools['broken'].run()", "RuntimeError"),
        ("await tools['broken'].run()", "ValueError"),
        ("tools['broken'].run(n='x')", "ToolError"),
        ("tools['broken'].run(n=object())", "ToolError"),
        ("tools['unknown'].run()", "Exception"),
    ],
)
def test_a_failed_call_can_be_caught(client, broken, call, caught):
    assert client.execute(f"try: {call}\nexcept {caught}: print('plan B')") == "plan B\n"


def test_a_host_traceback_stays_on_the_host(client, broken):
    result = client.run("\ntools.broken()")
    assert (result.error.type, result.error.line, result.tool_calls[0].status) == ("ToolError", 2, "error")
    assert "no such seat" in result.text
    assert __file__ not in result.text
    assert "executor_sidecar" not in result.text


def test_map_can_return_failures_in_place(client, broken):
    code = "[type(r).__name__ for r in tools.broken.map([{'n': 1}, {'n': 0}], return_exceptions=True)]"
    assert client.run(code).value == ["int", "ToolError"]


def test_a_tool_that_exits_fails_only_its_call(client, registry):
    registry.register_tool("leave", lambda: exit(2))
    assert "SystemExit" in client.run("tools.leave()").error.message


def test_wait_for_gives_up_on_a_slow_call(client, registry):
    release = threading.Event()
    registry.register_tool("slow", lambda: release.wait(30))
    code = "import asyncio\ntry: await asyncio.wait_for(tools.slow(), 0.2)\nexcept TimeoutError: print('gave up')"
    result = client.run(code)
    release.set()
    assert (result.stdout, result.tool_calls[0].status) == ("gave up\n", "unknown")


def test_calls_are_listed_in_order_of_request(client, registry):
    registry.register_tool("nap", lambda seconds: time.sleep(seconds))
    calls = client.run("tools.nap.map([{'seconds': 0.05}, {'seconds': 0}])").tool_calls
    assert [call.arguments["seconds"] for call in calls] == [0.05, 0]
    assert calls[0].duration_ms >= 50
    assert calls[0].id != calls[1].id


def test_a_hidden_tool_looks_like_one_that_does_not_exist(client, registry):
    code = "try: tools['pay'].run()\nexcept ToolError as error: result = str(error), list(tools)"
    registry.register_tool("look", lambda: 1)
    absent = client.run(code).value
    registry.register_tool("pay", lambda: pytest.fail("a hidden tool ran"))
    assert client.run(code, tool_filter=["look"]).value == absent


def test_a_tool_sees_the_callers_context_and_the_script_does_not(client, registry):
    request = ContextVar("request")
    request.set("r1")

    async def peek_async():
        return request.get(), codemode.current_context()

    registry.register_tool("peek", lambda: (request.get(), codemode.current_context()))
    registry.register(peek_async)
    code = "tools.peek(), tools.peek_async(), 'context' in globals()"
    assert client.run(code, context="u7").value == (("r1", "u7"), ("r1", "u7"), False)


def test_an_async_tool_runs_on_the_callers_loop(client, registry):
    async def main():
        loop = asyncio.get_running_loop()
        answer = loop.create_future()
        loop.call_later(0.05, answer.set_result, 42)

        @registry.register
        async def wait():
            return await answer, asyncio.get_running_loop() is loop

        return await client.run_async("tools.wait()")

    assert asyncio.run(main()).value == (42, True)


def test_a_blocking_run_works_inside_a_running_loop(client, registry):
    @registry.register
    async def one():
        return 1

    async def notebook_cell():
        return client.execute("tools.one()")

    assert asyncio.run(notebook_cell()) == "1"


def test_two_thousand_runs_eight_at_once_all_succeed(client):
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(client.execute, ["print(sum(range(1000)))"] * 2000)) == {"499500\n"}


def test_scripts_are_checked_from_many_threads_while_finalizers_run():
    class Litter:
        def __del__(self):
            time.sleep(0)  # Hands the interpreter to another thread, in the middle of a parse.

    def parse(_):
        litter = Litter()
        litter.cycle = litter
        del litter
        return bool(syntax_tree("tools.add([[1, 2], [3, [4]]])\n" * 20))

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(parse, range(300)))


def test_event_loops_share_a_client(client, registry):
    registry.register_tool("context", codemode.current_context)

    async def several(first):
        results = await asyncio.gather(*[client.run_async("tools.context()", context=first + n) for n in range(4)])
        return [result.value for result in results]

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(lambda first: asyncio.run(several(first)), [0, 4])) == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_cancelling_the_task_ends_the_script(client, registry):
    ticks = []

    async def main():
        ticking = asyncio.Event()

        @registry.register
        async def tick():
            ticks.append(1)
            ticking.set()

        task = asyncio.create_task(client.run_async("import time\nwhile True: tools.tick(); time.sleep(0.01)"))
        await ticking.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await asyncio.sleep(0.1)
        at_cancel = len(ticks)
        await asyncio.sleep(0.2)
        assert len(ticks) == at_cancel

    asyncio.run(main())


def test_waiting_calls_overlap_among_many_quick_ones(client, registry):
    everyone = threading.Barrier(30)
    registry.register_tool("visit", lambda waits: waits and everyone.wait(30) + 1)
    result = client.run("sum(tools.visit.map([{'waits': n % 100 == 0} for n in range(3000)]))", timeout=60)
    assert result.value == sum(range(31))
