"""Several tenants on one executor: embedded, and in a sidecar that two clients share."""

import asyncio
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.processes import descendants, is_alive, load_of, sidecar_pid
from support.server import Sidecar
from support.waiting import wait_until

from codemode import ClientConfig, CodeAgent, CodeConfig, Codemode, ExecutorOverloadedError, Limits

SLOTS = 8
MIB = 1 << 20
EXIT_THREAD = 60 if os.uname().machine == "x86_64" else 93  # The number of exit(2).


@pytest.fixture(scope="module", params=["embedded", "sidecar"])
def shared(request):
    settings = {"max_concurrent_runs": SLOTS, "warm_workers": 2}
    with ExitStack() as cleanup:

        def connect(**settings):
            return cleanup.enter_context(Codemode.from_client_config(ClientConfig(retry_enabled=False, **settings)))

        if request.param == "embedded":
            first = second = connect(**settings)
            first.run("1")
            yield SimpleNamespace(first=first, second=second, pid=sidecar_pid(first))
        else:
            sidecar = cleanup.enter_context(Sidecar(**settings))
            first, second = (connect(**sidecar.client_settings) for _ in range(2))
            yield SimpleNamespace(first=first, second=second, pid=sidecar.process.pid)


@pytest.fixture
def executor(shared, registry):
    shared.first.registry = shared.second.registry = registry
    yield shared
    wait_until(lambda: not load_of(shared.first).running)


@pytest.fixture
def holding(registry):
    """Keeps runs under way or queued, each in a tool, until the block ends. All must then finish."""
    entered, go = [], threading.Event()
    registry.register_tool("hold", lambda pid: (entered.append(pid), go.wait(60))[1])

    @contextmanager
    def holding(client, count, *, running):
        with ThreadPoolExecutor(count) as pool:
            runs = [pool.submit(client.run, "import os; tools.hold(os.getpid())") for _ in range(count)]
            try:
                wait_until(lambda: len(entered) == running and load_of(client).queued == count - running)
                yield SimpleNamespace(pids=entered, runs=runs)
            finally:
                go.set()
        assert [run.result().value for run in runs] == [True] * count

    return holding


def test_a_flood_leaves_a_slot_for_another_tenant(executor, holding):
    with holding(executor.first.with_options(tenant="flood"), 12, running=SLOTS - 1):
        assert executor.second.with_options(tenant="quiet").execute("1 + 1") == "2"


def test_a_tenants_limit_on_runs_counts_every_client_and_the_wait_is_reported(executor, holding):
    limits = Limits(max_concurrent_runs=2)
    first, second = (client.with_options(tenant="acme", limits=limits) for client in (executor.first, executor.second))
    with ThreadPoolExecutor(1) as pool:
        with holding(first, 2, running=2):
            third = pool.submit(second.run, "3", timeout=10)
            wait_until(lambda: load_of(first).queued == 1)
            meanwhile = second.with_options(tenant="other").run("import time; time.sleep(0.2)")
            assert meanwhile.success and not third.done()
        assert third.result().value == 3
    assert third.result().usage.queued_ms >= 200


def test_a_tenants_limit_on_sessions_counts_every_client(executor):
    limits = Limits(max_sessions=1)
    first, second = (client.with_options(tenant="acme", limits=limits) for client in (executor.first, executor.second))
    with first.session() as session, second.session() as refused:
        session.run("x = 1")
        with pytest.raises(ExecutorOverloadedError, match=r"this tenant has 1 sessions open.*max_sessions"):
            refused.run("1")
        with second.with_options(tenant="other").session() as other:
            assert other.run("2").value == 2
        assert session.run("x").value == 1
        session.close()
        wait_until(lambda: not load_of(first).sessions)
        assert refused.run("3").value == 3


def test_runs_that_a_tool_starts_lock_no_other_run_out(executor, registry):
    inside, go = [], threading.Event()
    registry.register_tool("hold", lambda: (inside.append(1), go.wait(60))[1])
    registry.register_tool("nest", lambda n: executor.first.run("tools.hold()").value)
    with ThreadPoolExecutor(1) as pool:
        outer = pool.submit(executor.first.run, f"tools.nest.map([{{'n': n}} for n in range({SLOTS + 2})])")
        try:
            wait_until(lambda: len(inside) == SLOTS)
            assert executor.second.execute("1 + 1") == "2"
        finally:
            go.set()
    assert outer.result().value == [True] * (SLOTS + 2)


def test_async_runs_that_wait_for_a_slot_hold_no_thread_each(executor, registry):
    async def main():
        go = asyncio.Event()
        registry.register_tool("hold", go.wait)
        before = threading.active_count()
        runs = asyncio.gather(*(executor.first.run_async("tools.hold()") for _ in range(60)))
        await asyncio.to_thread(wait_until, lambda: load_of(executor.first).queued == 60 - SLOTS)
        added = threading.active_count() - before
        go.set()
        return added, [result.value for result in await runs]

    added, values = asyncio.run(main())
    assert added < 2 * SLOTS and values == [True] * 60


def test_with_default_settings_more_runs_may_wait_on_a_tool_than_may_compute(client, holding):
    with holding(client.with_options(tenant="many"), 40, running=40):
        assert client.execute("1 + 1") == "2"


def test_a_stored_session_makes_way_for_another_and_is_rebuilt(connect, registry, tmp_path):
    calls = []
    registry.register_tool("once", lambda: calls.append(1) or 7)
    client = connect(store_url=f"sqlite:///{tmp_path}/store.db", max_sessions=1)
    first, second = client.session(id="first"), client.session(id="second")
    first.run("x = tools.once()")
    assert second.run("2").value == 2
    assert (first.run("x").value, calls, load_of(client).sessions) == (7, [1], 1)


def test_the_wait_for_a_slot_is_bounded_and_the_log_names_the_tenant(connect, holding):
    tenant = 'a"\n{b}'
    with Sidecar(queue_timeout=0.1) as sidecar:
        client = connect(**sidecar.client_settings, retry_enabled=False)
        view = client.with_options(tenant=tenant, limits=Limits(max_concurrent_runs=1))
        with holding(view, 1, running=1), pytest.raises(ExecutorOverloadedError, match=r"queue_timeout.*this tenant"):
            view.run("1")
        for event in ("run_refused", "run_finished"):
            assert wait_until(lambda event=event: sidecar.events(event))[0]["tenant"] == tenant


def test_the_executors_ceiling_binds_a_client_that_asks_for_more_and_a_clients_lower_limit_binds(connect):
    hog = "x = b'x' * (200 << 20)"
    with Sidecar(max_memory_bytes=128 * MIB, max_timeout=20) as sidecar:
        more = connect(**sidecar.client_settings, max_memory_bytes=2048 * MIB)
        less = connect(**sidecar.client_settings, max_memory_bytes=32 * MIB, max_timeout=2)
        assert "its 128 MiB" in more.run(hog).error.message
        assert "its 32 MiB" in less.run(hog).error.message
        assert "limit of 2 s" in less.run("import time; time.sleep(60)", timeout=60).error.message


def test_a_tenant_with_more_busy_runs_than_cores_gets_a_lower_priority(executor, registry):
    cores, pids = len(os.sched_getaffinity(0)), []
    registry.register_tool("here", lambda pid: pids.append(pid))
    threads = f"""
import hashlib, os, threading
tools.here(os.getpid())
def spin():
    while not os.path.exists("stop"):
        hashlib.sha256(bytes(1 << 22))
spinners = [threading.Thread(target=spin) for _ in range({min(2 * cores + 2, 250)})]
for spinner in spinners: spinner.start()
for spinner in spinners: spinner.join()
"""
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(executor.first.with_options(tenant="busy").run, threads)
        try:
            wait_until(lambda: pids and os.getpriority(os.PRIO_PGRP, pids[0]) > os.nice(0))
        finally:
            Path(f"/proc/{pids[0]}/cwd/stop").touch()
    assert run.result().success


@pytest.mark.parametrize(
    ("pair", "count"), [("[end.detach() for end in _socket.socketpair()]", 200), ("os.pipe()[::-1]", 500)]
)
def test_the_kernels_buffers_count_as_memory(executor, pair, count):
    fill = f"""
import _socket, os, time
for _ in range({count}):
    writer, reader = {pair}
    os.set_blocking(writer, False)
    os.write(writer, bytes(1 << 19))
time.sleep(20)
"""
    assert executor.first.with_options(limits=Limits(max_memory_bytes=16 * MIB)).run(fill).status == "out_of_memory"


def test_a_script_is_still_measured_once_its_first_thread_has_gone(client):
    code = f"""
import ctypes, os, threading, time

def fill():
    time.sleep(0.1)
    pipes = [os.pipe() for _ in range(500)]
    time.sleep(20)

threading.Thread(target=fill).start()
ctypes.CDLL(None).syscall({EXIT_THREAD}, 0)
"""
    assert client.with_options(limits=Limits(max_memory_bytes=16 * MIB)).run(code, timeout=5).status == "out_of_memory"


def test_a_chatty_script_loses_no_output(executor):
    shown = []
    code = "import time\nfor n in range(100):\n    print(n); time.sleep(0.0002)"
    expected = "".join(f"{n}\n" for n in range(100))
    assert executor.first.run(code, on_output=lambda _, text: shown.append(text)).stdout == expected == "".join(shown)
    result = asyncio.run(executor.first.run_async("for n in range(99): print(str(n % 10) * 50_000)\nprint('end')"))
    assert result.success and result.stdout.endswith("8\nend\n")


def test_deleted_files_that_only_mappings_keep_are_limited(client):
    hide = """
import ctypes, os, time
for name in "abc":
    descriptor = os.open(name, os.O_RDWR | os.O_CREAT)
    os.write(descriptor, b"x")
    ctypes.CDLL(None).mmap(None, 1, 1, 1, descriptor, 0)
    os.close(descriptor)
    os.unlink(name)
time.sleep(20)
"""
    assert "2 deleted files" in client.run(hide).error.message


def test_many_files_together_are_held_to_the_limit_on_disk(executor):
    view = executor.first.with_options(limits=Limits(max_disk_bytes=MIB))
    assert "max_disk_bytes" in view.run("for n in 'abc': open(n, 'wb').write(b'x' * 500_000)").error.message


@pytest.mark.parametrize(
    ("ending", "status"),
    [("", "ok"), ("os._exit(3)", "error"), ("os.abort()", "crashed"), ("tools.stop()", "awaiting_approval")],
)
def test_usage_is_known_however_the_worker_ends(executor, registry, ending, status):
    registry.register_tool("stop", lambda: None, requires_approval=True)
    code = f"import os, time\nlen(b'x' * (60 << 20))\nwhile time.process_time() < 0.05: pass\n{ending}"
    result = executor.first.run(code)
    assert result.status == status
    assert 60 * MIB < result.usage.peak_memory_bytes < 120 * MIB and result.usage.cpu_ms >= 50


def test_each_step_counts_its_own_processor_time(executor):
    with executor.first.session() as session:
        long = session.run("import time\nwhile time.process_time() < 0.1: pass").usage.cpu_ms
        assert 0 < session.run("1").usage.cpu_ms < 100 <= long


@pytest.mark.skipif(not shutil.which("node"), reason="Node.js isn't installed")
def test_node_sizes_its_heap_by_the_views_limit(client):
    view = client.with_options(limits=Limits(max_memory_bytes=400 * MIB))
    agent = CodeAgent(code=CodeConfig(allowed_languages=["javascript"]), codemode=view)
    heap = agent.execute("console.log(require('v8').getHeapStatistics().heap_size_limit)", "javascript")
    assert 400 * MIB <= int(heap["stdout"]) < 600 * MIB


def test_a_stopped_zygote_is_replaced_and_its_runs_go_on(executor, holding):
    with holding(executor.first, 1, running=1) as held:
        zygote = parent_of(held.pids[0])

        def is_replaced():
            os.kill(zygote, signal.SIGSTOP)  # Each time, as an earlier test's crash makes the executor nudge it.
            return executor.second.run("import os; os.getppid()").value not in (zygote, None)

        wait_until(is_replaced)


def test_a_spare_that_dies_costs_no_run(executor, holding):
    with holding(executor.first, 1, running=1) as held:
        zygote = parent_of(held.pids[0])

        def spares():
            return [pid for pid in descendants(zygote) if is_alive(pid) and pid not in held.pids]

        wait_until(lambda: len(spares()) == 2 and all(map(is_confined, spares())))
        for pid in (doomed := spares()):
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not any(map(is_alive, doomed)))
        assert [executor.second.run("import os; os.getppid()").value for _ in range(3)] == [zygote] * 3


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def is_confined(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return "CapEff:\t0000000000000000\n" in status and "NoNewPrivs:\t1" in status
