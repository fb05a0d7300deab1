"""An embedded client talks to its workers itself. Whatever its process does, that stays safe."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from support.http_servers import Recorder
from support.mcp_client import PLAIN_SERVER
from support.openapi import one
from support.processes import is_alive
from support.programs import python
from support.server import Sidecar
from support.waiting import wait_until

from executor_sidecar.frames import INTERRUPT

# Each script waits for a folder `go`, and then passes a limit.
HELD_UP = """
import ctypes, json, os, signal, threading
from codemode import ClientConfig, Codemode

client = Codemode.from_client_config(ClientConfig(max_memory_bytes=64 << 20, max_disk_bytes=8 << 20))
prelude = "import os, time; print(os.getpid(), os.getcwd())\\nwhile not os.path.exists('go'): time.sleep(0.01)\\n"
scripts = {
    "time": "while True: pass",
    "disk": "for name in range(8): open(str(name), 'wb').write(bytes(4 << 20))",
    "memory": "kept = [bytearray(1 << 20) for _ in range(200)]",
}
places, results, begun = {}, {}, threading.Barrier(len(scripts) + 1)

def run(name):
    heard = []
    def hear(stream, text):
        heard.append(text)
        if text.endswith("\\n"):
            places.update([''.join(heard).split()])
            begun.wait()
    code = f"{prelude}{scripts[name]}\\ntime.sleep(60)"
    results[name] = client.run(code, timeout=50 if name == "disk" else 2, on_output=hear).text

threads = [threading.Thread(target=run, args=[name]) for name in scripts]
for thread in threads: thread.start()
begun.wait()
HOLD_UP
for thread in threads: thread.join()
print(json.dumps(results))
"""
HOLD_UPS = {
    "stopped": "print(json.dumps(places)); os.kill(os.getpid(), signal.SIGSTOP)",
    # PyDLL keeps the GIL during a call.
    "holding the GIL": "print(json.dumps(places)); ctypes.PyDLL(None).getchar()",
}


@contextmanager
def host_of(program):
    command = [sys.executable, "-u", "-c", program]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as host:
        try:
            yield host
        finally:
            host.kill()


@pytest.mark.parametrize("how", ["stopped", "holding the GIL"])
def test_limits_hold_while_the_host_is_held_up(how):
    with host_of(HELD_UP.replace("HOLD_UP", HOLD_UPS[how])) as host:
        places = json.loads(host.stdout.readline())
        if how == "stopped":
            os.waitid(os.P_PID, host.pid, os.WSTOPPED)
        for directory in places.values():
            os.mkdir(f"{directory}/go")
        # The script that ran out of memory has ended by itself, and its worker goes when its time is up.
        wait_until(lambda: not any(map(is_alive, places)))
        host.send_signal(signal.SIGCONT)
        results = json.loads(host.communicate("\n")[0])
    assert "its limit of 2 s" in results["time"]
    assert "max_disk_bytes" in results["disk"]
    assert "max_memory_bytes" in results["memory"]


@pytest.mark.parametrize(
    "call",
    [
        "client.run(SPIN, on_output=announce)",
        "client.run('tools.hang()')",
        "asyncio.run(client.run_async('tools.hang()'))",
    ],
    ids=["in the script", "in a tool", "on a loop"],
)
def test_ctrl_c_ends_a_run_and_its_worker(call):
    program = f"""
import asyncio, signal, threading
from codemode import Codemode
signal.signal(signal.SIGINT, signal.default_int_handler)
SPIN = "import os; print(os.getpid())\\nwhile True: pass"
announce = lambda stream, text: text.strip() and print(text.strip())
client = Codemode()
client.registry.register_tool("hang", lambda pid: (print(pid), threading.Event().wait()))
try: {call.replace("tools.hang()", "import os; tools.hang(os.getpid())")}
except KeyboardInterrupt: print(client.execute("2 + 2"))
input()
"""
    with host_of(program) as host:
        worker = int(host.stdout.readline())
        host.send_signal(signal.SIGINT)
        assert host.stdout.readline() == "4\n"
        wait_until(lambda: not is_alive(worker), 20)  # Before its own time is up.


def test_signals_that_the_host_blocks_or_ignores_change_nothing(connect):
    handler = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {INTERRUPT})
    try:
        (client := connect()).run("1")
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGCHLD, handler)
    with client.session() as session:
        session.run("kept = 1")
        assert client.run("import os; os._exit(3)").exit_code == 3
        assert session.run("while True: pass", timeout=0.05).status == "timeout"
        assert session.run("kept").value == 1


def test_it_imports_no_grpc():
    program = """
        import sys
        from codemode import Codemode
        client = Codemode()
        client.registry.register_tool("one", lambda: 1)
        assert client.session().run("tools.one()").value == 1 and client.health_check() and client.packages()
        print([name for name in sys.modules if name.startswith(("grpc", "google.protobuf"))])
    """
    assert python(program) == "[]\n"


def test_a_worker_inherits_no_descriptor_variable_or_memory():
    program = """
        import os, textwrap
        from codemode import Codemode
        os.environ["HOST_SECRET"] = "hunter2!"
        for end in os.pipe():
            os.dup2(end, 500 + end)
        code = '''
            import ctypes, os, re
            regions = [line.split() for line in open("/proc/self/maps")]
            spans = [[int(end, 16) for end in region[0].split("-")] for region in regions if region[1][:2] == "rw"]
            letters = [letter - 1 for letter in b"ivoufs3"]  # Spelt out, the secret would find itself.
            pattern = re.compile(b"".join(b"[%c%c]" % (letter, letter) for letter in letters) + b"!")
            memory = [(ctypes.c_char * (end - start)).from_address(start) for start, end in spans]
            opened = [number for number in range(1024) if ctypes.CDLL(None).fcntl(number, 1) >= 0]
            opened, any(map(pattern.search, memory))
        '''
        print(Codemode().run(textwrap.dedent(code)).text)
    """
    assert python(program) == "[[0, 1, 2, 3], false]\n"


GREENLETS = """
    from gevent import monkey
    monkey.patch_all()
    import asyncio, gevent, threading, time
    from codemode import Codemode
    client = Codemode.from_env()
    together = threading.Barrier(5)
    client.registry.register_tool("meet", lambda: together.wait(30) >= 0)
    client.registry.register_tool("hang", lambda: time.sleep(600))
    runs = [gevent.spawn(client.execute, "tools.meet()") for _ in range(5)]
    print(*[run.get() for run in runs], client.execute("all(tools.meet.map([{}] * 5))"))
    with client.session() as session:
        print(session.run("x = 1; tools.hang()", timeout=2).status, session.run("x").value)
    with gevent.Timeout(0.1, False):
        client.run("while True: pass")
    @client.registry.register
    async def four():
        return await asyncio.sleep(0.01, 4)
    print(*{client.execute("tools.four()") for _ in range(3)})
"""


def test_under_gevent_runs_and_calls_overlap_and_time_out():
    assert python(GREENLETS) == "true true true true true true\ntimeout 1\n4\n"


def test_under_gevent_async_tools_apis_and_mcp_servers_share_the_one_loop():
    with Recorder() as server:
        program = f"""
            from gevent import monkey
            monkey.patch_all()
            import asyncio, gevent
            from codemode import Codemode
            with Codemode(middleware=[lambda call, proceed: proceed()]) as client:
                async def nap(): return await asyncio.sleep(0.01, 1)
                client.registry.register(nap)
                client.registry.add_openapi("api", {one()!r}, base_url={server.url!r}, headers=lambda context: None)
                with client.registry.add_mcp_server("plain", {PLAIN_SERVER!r}):
                    code = "[tools.nap(), tools.api.op(), tools.plain.echo(a=tools.nap())]"
                    print(*[run.get() for run in [gevent.spawn(client.execute, code) for _ in range(2)]])
        """
        assert python(program) == '[1, {}, {"a": 1}] [1, {}, {"a": 1}]\n'


def test_under_gevent_a_remote_executor_works_too():
    with Sidecar() as sidecar:
        settings = {"CODEMODE_EXECUTOR_URL": sidecar.url, "CODEMODE_EXECUTOR_API_KEY": sidecar.key}
        assert python(GREENLETS, env=os.environ | settings) == "true true true true true true\ntimeout 1\n4\n"


def test_a_fork_during_a_run_disturbs_neither_it_nor_a_session():
    program = """
        import os, threading, warnings
        from codemode import Codemode, CodemodeError
        warnings.simplefilter("ignore", DeprecationWarning)  # Of a fork with threads.
        client, called, forked = Codemode(), threading.Event(), threading.Event()
        client.registry.register_tool("wait", lambda: called.set() or forked.wait())
        session = client.session()
        session.run("x = 1")
        thread = threading.Thread(target=lambda: print(client.execute("tools.wait()")))
        thread.start()
        called.wait()
        if os.fork() == 0:
            forked.set()
            print(client.execute("tools.wait()"), flush=True)
            try: session.run("x")
            except CodemodeError as error: print("forked from" in str(error), flush=True)
            session.close()
            client.close()
            os._exit(0)
        os.wait()
        forked.set()
        thread.join()
        print(session.run("x").value)
    """
    assert python(program) == "true\nTrue\ntrue\n1\n"


def test_a_worker_that_has_died_is_never_signalled(connect, monkeypatch):
    """Once its zygote is gone, a worker's pid may be given to any process."""
    client, signalled, kill = connect(), [], os.kill
    with client.session() as session:
        worker, zygote = session.run("import os; os.getpid(), os.getppid()").value

        @client.registry.register
        def end_zygote():
            kill(zygote, signal.SIGKILL)
            wait_until(lambda: not is_alive(worker))
            monkeypatch.setattr(os, "kill", lambda pid, number: signalled.append(pid) or kill(pid, number))

        assert session.run("tools.end_zygote()", timeout=20).session_lost
    assert worker not in signalled
