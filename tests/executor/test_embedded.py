"""The embedded executor's life: started on use, restarted, gone with its parent."""

import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.processes import descendants, is_alive, sidecar_pid
from support.programs import python
from support.waiting import wait_until

from codemode import CodemodeError, SandboxUnavailableError


@pytest.fixture
def work_dir():
    """Name it before `connect`, so that the executor has stopped when it is removed."""
    with tempfile.TemporaryDirectory() as directory:  # Short enough for a socket's path.
        yield Path(directory)


def test_it_starts_on_first_use_and_leaves_nothing_when_closed(work_dir, connect):
    client = connect(work_dir=work_dir)
    assert not list(work_dir.iterdir())
    assert client.health_check()
    client.session().run("open('left', 'w')")
    assert [oct(path.stat().st_mode & 0o777) for path in work_dir.iterdir()] == ["0o700"]
    processes = [sidecar_pid(client), *descendants(sidecar_pid(client))]
    client.close()
    assert not any(map(is_alive, processes))
    assert not list(work_dir.iterdir())
    assert not client.health_check()
    with pytest.raises(CodemodeError, match="closed"):
        client.run("1")


@pytest.mark.parametrize("victim", ["sidecar", "zygote", "spare workers"])
def test_it_recovers_when_a_part_dies(work_dir, connect, victim):
    client = connect(work_dir=work_dir)
    zygote = client.run("import os; os.getppid()").value
    for pid in {"sidecar": [sidecar_pid(client)], "zygote": [zygote], "spare workers": descendants(zygote)}[victim]:
        if is_alive(pid):
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda pid=pid: not is_alive(pid))
    assert [client.run("2 + 2").value for _ in range(5)] == [4] * 5
    assert len(list(work_dir.iterdir())) == 1


def test_it_goes_when_its_parent_is_killed_in_the_middle_of_a_run(work_dir):
    program = """
from codemode import Codemode
Codemode().run("open('a', 'w'); print('running')\\nwhile True: pass", on_output=lambda *_: print(flush=True))
"""
    environment = os.environ | {"CODEMODE_WORK_DIR": str(work_dir)}
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, env=environment) as host:
        host.stdout.readline()
        processes = descendants(host.pid)
        host.kill()
    assert len(processes) >= 3
    wait_until(lambda: not any(map(is_alive, processes)) and not list(work_dir.iterdir()))


def test_a_program_exits_quietly_without_closing_though_a_tool_hangs(work_dir):
    program = """
        import time
        from codemode import Codemode
        client = Codemode()
        client.registry.register_tool("hang", lambda: time.sleep(600))
        session = client.session()
        print(session.run("tools.hang()", timeout=0.3).status)
    """
    assert python(program, env=os.environ | {"CODEMODE_WORK_DIR": str(work_dir)}) == "timeout\n"
    assert not list(work_dir.iterdir())


FORKING = """
    import os, sys
    from codemode import Codemode, CodemodeError
    client = Codemode()
    {before}
    for _ in range(2):
        if os.fork() == 0:
            try: print(client.execute("2 + 2"))
            except CodemodeError as error: print(error)
            sys.exit()
        assert os.wait()[1] == 0
    print(client.execute("1"))
"""


def test_a_client_made_before_a_fork_works_in_each_child():
    assert python(FORKING.format(before="")) == "4\n4\n1\n"


def test_a_client_used_before_a_fork_works_in_each_child_and_in_the_parent():
    assert python(FORKING.format(before="client.run('1')")) == "4\n4\n1\n"


def test_modules_of_the_application_do_not_shadow_the_executors(tmp_path):
    program = """
        import pathlib
        from codemode import Codemode
        client = Codemode()
        pathlib.Path("statistics.py").write_text("raise SystemExit")
        print(client.execute("import statistics; statistics.mean([1, 3])"))
    """
    assert python(program) == "2\n"


@pytest.mark.parametrize("call", ["landlock_create_ruleset", "landlock_restrict_self"])
def test_without_landlock_it_refuses_and_names_the_docker_route(call):
    program = f"""
        import errno, pyseccomp
        from codemode import Codemode, SandboxUnavailableError
        kernel = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
        kernel.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "{call}")
        kernel.load()
        try: Codemode().run("1")
        except SandboxUnavailableError as error: print(error)
    """
    message = python(program, env=os.environ | {"CODEMODE_SINGLE_TENANT": "true"})
    assert "landlock" in message
    assert "codemode docker start" in message


def test_on_another_system_it_refuses_and_names_the_docker_route(connect, monkeypatch):
    client = connect()
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(SandboxUnavailableError, match=r"needs Linux.*codemode docker start"):
        client.run("1")


def test_the_client_imports_without_the_modules_that_windows_lacks():
    program = """
        import sys
        import asyncio, subprocess, pathlib, shutil, tempfile  # These look at the platform themselves.
        sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios", "pyseccomp"]))
        import codemode.client, codemode.runs.run, codemode.transport.channel, codemode.libraries.resolving
        print(sorted({name.split(".")[1] for name in sys.modules if name.startswith("executor_sidecar.")}))
    """
    assert python(program) == "['settings', 'wire']\n"


def test_closing_ends_the_runs_under_way(connect, registry):
    client = connect()
    with ThreadPoolExecutor() as threads:
        run = threads.submit(client.run, "print(); import time; time.sleep(60)", on_output=lambda *_: client.close())
        with pytest.raises(CodemodeError, match="closed"):
            run.result(20)


def test_runs_go_on_after_a_spare_could_not_be_made(work_dir, connect):
    client = connect(work_dir=work_dir, warm_workers=1)
    used = Path(client.run("import os; os.getcwd()").value)
    workers = used.parent
    wait_until(lambda: not list(workers.glob(f"{used.name}*")) and list(workers.glob("*.home")))
    spare = next(workers.glob("*.home")).stem
    status = Path(f"/proc/{descendants(sidecar_pid(client))[-1]}/status")  # The spare must be confined by then.
    wait_until(lambda: "CapEff:\t0000000000000000\n" in (text := status.read_text()) and "NoNewPrivs:\t1" in text)
    workers.rename(away := workers.with_name("away"))  # The next spare can't make its directory, as on a full disk.
    with client.session() as session:
        assert session.run("import os; os.path.basename(os.getcwd())").value == spare
        wait_until(lambda: not all(map(is_alive, descendants(sidecar_pid(client)))))
        away.rename(workers)
    wait_until(lambda: not (workers / spare).exists())
    assert client.execute("2 + 2") == "4"


def test_a_rehearsal_leaves_nothing_in_a_worker(connect):
    client = connect(allowed_imports=["numpy", "linecache"])  # So that the data workers' rehearsal fails.
    for imports in ("import linecache", "import linecache, numpy"):
        code = f"{imports}\n[name for name in globals() if name == 'frame'], len(linecache.cache['<script>'][2])"
        result = client.run(code)
        assert (result.value, result.stdout, result.stderr) == (([], 2), "", "")


def test_a_supervisor_that_falls_silent_is_replaced_after_executor_timeout(connect):
    client = connect(executor_timeout=1, retry_backoff_base_ms=0)
    client.run("1", timeout=30)
    silent = sidecar_pid(client)
    os.kill(silent, signal.SIGSTOP)
    assert [client.run("2 + 2", timeout=30).value for _ in range(5)] == [4] * 5  # More runs than it left spares.
    wait_until(lambda: not is_alive(silent))


def test_a_later_zygotes_workers_are_scheduled_as_the_host_is(client):
    assert client.run("import numpy, os; os.sched_getscheduler(0)").value == os.sched_getscheduler(0)
