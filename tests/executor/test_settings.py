"""The executor's limits and lists each have their effect, whatever a client asks for."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.processes import descendants, is_alive, memory, peak_memory, sidecar_pid
from support.server import Sidecar
from support.waiting import wait_until

from codemode import ExecutorOverloadedError, InputError

MIB = 1 << 20
MAP_AND_DELETE = """
import ctypes
for _ in range(5):
    with tempfile.TemporaryFile() as file:
        file.write(bytes(1 << 20))
        ctypes.CDLL(None).mmap(None, 4096, 1, 1, file.fileno(), 0)
"""


def load(client):
    return client._connection.describe().load


def test_the_default_timeout_and_its_ceiling(connect):
    client = connect(code_timeout=0.2, max_timeout=0.4)
    assert "limit of 0.2 s" in client.run("while True: pass").text
    assert "limit of 0.4 s" in client.run("while True: pass", timeout=100).text


def test_the_wait_for_an_approver_is_bounded(connect, registry):
    registry.register_tool("pay", lambda: pytest.fail("it ran after the run's end"), requires_approval=True)
    decided = threading.Event()
    result = connect(max_approval_wait=0.2, approver=lambda call: decided.wait(20)).run("tools.pay()", timeout=0.2)
    decided.set()
    assert result.status == "timeout"


@pytest.mark.parametrize(
    "hog",
    [
        "kept = []\nwhile True: kept.append([len(kept)])",
        "import mmap, time\nshared = mmap.mmap(-1, 200 << 20)\nfor _ in range(200): shared.write(b'x' * 2**20)\n"
        "time.sleep(20)",
        """
import ctypes, mmap, time
kept = []
for _ in range(12):
    kept.append(block := mmap.mmap(-1, 32 << 20))
    block[::4096] = b"x" * 8192
    ctypes.CDLL(None).mprotect(ctypes.byref(ctypes.c_char.from_buffer(block)), 32 << 20, mmap.PROT_READ)
time.sleep(20)
""",
    ],
    ids=["small objects", "a mapping", "read-only mappings"],
)
def test_the_limit_on_memory(connect, hog):
    client = connect(max_memory_bytes=64 * MIB)
    assert client.run("len(bytearray(40 << 20))").success
    assert client.run(hog).status == "out_of_memory"


def test_the_limits_on_disk_and_threads(connect):
    client = connect(max_disk_bytes=4 * MIB, max_file_count=10)
    for code, limit in [
        ("open('a', 'wb').write(bytes(5 << 20))", "max_disk_bytes"),
        ("for name in 'abc': open(name, 'wb').write(bytes(2 << 20))", "max_disk_bytes"),
        ("kept = [tempfile.TemporaryFile() for _ in 'abc']\nfor f in kept: f.write(bytes(2 << 20))", "max_disk_bytes"),
        ("for _ in range(60): tempfile.mkdtemp()", "max_file_count"),
        ("for _ in range(300): threading.Thread(target=time.sleep, args=[20]).start()", "256 threads"),
        (MAP_AND_DELETE, "deleted files"),
    ]:
        assert limit in client.run(f"import tempfile, threading, time\n{code}\ntime.sleep(20)").text


def test_whatever_a_run_leaves_is_removed(connect):
    code = """
import os
here = os.getcwd()
os.mkdir("locked", 0)
for _ in range(3000): os.mkdir("d"); os.chdir("d")
here
"""
    client = connect()
    with client.session() as session:
        directory = Path(session.run("import os; os.getcwd()").value)
        assert not session.run(code).success
    wait_until(lambda: not directory.exists())


def test_the_lists_of_imports_and_calls(connect):
    client = connect(blocked_imports=["json"], blocked_calls=["eval", "math.s*"])
    assert client.run("import socket, math; math.floor(1)").success
    for code in ("import json.tool", "eval('1')", "from math import sqrt"):
        assert client.run(code).status == "rejected"
    client = connect(allowed_imports=["math"])
    assert client.run("import math").success
    assert "Use `tools`, and math" in client.run("import os").text


def test_the_executors_ceilings_bind_a_client_that_asks_for_more(connect, registry):
    registry.register_tool("ping", lambda: 1)
    limits = {"max_code_length": 40, "max_output_bytes": 10, "max_value_bytes": 99, "max_tool_calls": 1}
    with Sidecar(**limits, max_files_bytes=5, max_file_count=1) as sidecar:
        client = connect(**sidecar.client_settings)
        assert "the limit is 40" in client.run("#" * 41).text
        assert client.run("print('x' * 11)").truncated
        assert "the limit is 99" in client.run("'x' * 100").text
        assert "may make 1 tool calls" in client.run("tools.ping(), tools.ping()").text
        for files in ({"a": "123456"}, {"a": "", "b": ""}):
            with pytest.raises(InputError, match="max_file"):
                client.run("1", files=files)


@pytest.fixture
def occupy(registry):
    """Starts runs that hold their slot until the test is over, or `occupy.release` is set."""
    with ThreadPoolExecutor() as threads:

        def occupy(client):
            return threads.submit(client.run, "tools.hold()")

        occupy.release = threading.Event()
        registry.register_tool("hold", lambda: occupy.release.wait(30))
        yield occupy
        occupy.release.set()


def test_a_full_executor_queues_to_a_bound_and_then_refuses(connect, occupy):
    client = connect(max_concurrent_runs=1, max_queued_runs=1, retry_enabled=False)
    runs = [occupy(client), occupy(client)]
    wait_until(lambda: (load(client).running, load(client).queued) == (1, 1))
    with pytest.raises(ExecutorOverloadedError, match="max_queued_runs"):
        client.run("1")
    occupy.release.set()
    assert [run.result().value for run in runs] == [True, True]


def test_a_wait_in_the_queue_is_bounded_and_costs_no_session_its_state(connect, occupy):
    client = connect(max_concurrent_runs=1, queue_timeout=0.2, retry_enabled=False)
    session = client.session()
    session.run("kept = 1")
    run = occupy(client)
    wait_until(lambda: load(client).running)
    for runner in (client, session):
        with pytest.raises(ExecutorOverloadedError, match="queue_timeout"):
            runner.run("1")
    occupy.release.set()
    assert (run.result().value, session.run("kept").value) == (True, 1)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_tool_can_run_a_script_though_its_own_run_has_the_only_slot(connect, registry, is_async):
    client = connect(max_concurrent_runs=1)

    def nest(depth):
        return client.run(f"tools.nest({depth - 1}) + 1").value if depth else 0

    async def nest_async(depth):
        return nest(depth)

    registry.register_tool("nest", nest_async if is_async else nest)
    assert client.run("tools.nest(3)").value == 3


def test_nested_runs_that_fan_out_wait_for_each_other_and_not_for_their_parents(connect, registry):
    client = connect(max_concurrent_runs=1)
    fan_out = "sum(tools.leaves.map([{'depth': depth - 1}] * 5)) if depth else 1"
    registry.register_tool("leaves", lambda depth: client.run(fan_out, inputs={"depth": depth}).value)
    assert client.run("tools.leaves(2)").value == 25


def test_sessions_are_capped(connect):
    client = connect(max_sessions=1, retry_enabled=False)
    first, second = client.session(), client.session()
    first.run("1")
    with pytest.raises(ExecutorOverloadedError, match="max_sessions"):
        second.run("1")
    del first
    wait_until(lambda: not load(client).sessions)
    assert second.run("1").success


def test_an_idle_session_expires_and_says_so(connect):
    session = connect(session_idle_timeout=0.1).session()
    worker = session.run("import os; os.getpid()").value
    wait_until(lambda: not is_alive(worker))
    result = session.run("1")
    assert result.session_lost
    assert "session_idle_timeout" in result.text


def test_an_idle_session_uses_no_time(client):
    with client.session() as session:
        session.run("import threading\ndef spin():\n    while True: pass\nthreading.Thread(target=spin).start()")
        before = session.run("import time; time.process_time()").value
        time.sleep(1)
        assert session.run("time.process_time()").value - before < 0.5


def test_workers_are_forked_ahead(connect):
    client = connect(warm_workers=5)
    zygote = client.run("import os; os.getppid()").value
    wait_until(lambda: len(descendants(zygote)) == 5)


def test_a_200_mb_file_passes_through_a_sidecar_that_stays_small(connect, tmp_path):
    (tmp_path / "big").write_bytes(data := bytes(range(250)) * 800_000)
    client = connect()
    client.run("1")
    before = memory(sidecar_pid(client))
    result = client.run("import os; os.rename('in', 'out')", files={"in": tmp_path / "big"})
    intact = result.files == {"out": data}
    assert intact
    assert peak_memory(sidecar_pid(client)) - before < 100e6


def test_printing_without_end_leaves_the_sidecar_small(connect):
    client = connect()
    client.run("1")
    before = memory(sidecar_pid(client))
    assert client.run("while True: print('x' * 100_000)", timeout=1).truncated
    assert peak_memory(sidecar_pid(client)) - before < 20e6


def test_a_blocked_call_is_found_in_code_that_imports_nothing(connect):
    assert connect(blocked_calls=["eval"]).run("eval('1')").status == "rejected"
    with connect().session() as session:
        session.run("import os")
        assert session.run("os.system('true')").status == "rejected"
