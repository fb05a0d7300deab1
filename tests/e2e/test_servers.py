"""A small application under the real servers that deploy it, with an embedded executor. These need no Docker."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.request import ProxyHandler, build_opener

import pytest
from support.processes import descendants, is_alive
from support.waiting import wait_until

APPLICATION = """
import asyncio, json, threading
from codemode import Codemode

client = Codemode()
threads_meet, tasks_meet = threading.Barrier(4), asyncio.Barrier(4)
client.registry.register_tool("double", lambda number: 2 * number)
client.registry.register_tool("meet", lambda: threads_meet.wait(30) >= 0)
assert client.run("tools.double(2)").value == 4  # With --preload, this comes before the fork.

@client.registry.register
async def meet_on_loop():
    return await tasks_meet.wait() >= 0

def script(path):
    name, _, argument = path[1:].partition("/")
    return f"tools.{name}({argument})"

def wsgi(environ, start_response):
    start_response("200 OK", [])
    return [client.execute(script(environ["PATH_INFO"])).encode()]

async def asgi(scope, receive, send):
    body = (await client.execute_async(script(scope["path"]))).encode()
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": body})
"""


def gunicorn(options):
    return f"gunicorn application:wsgi --bind fd://{{}} --no-control-socket --graceful-timeout 5 {options}"


# Each with the tool at which four requests must meet, if one process serves that many at once.
SERVERS = {
    f"{kind}{preload}": (gunicorn(f"--worker-class {kind} {options}{preload}"), meeting)
    for kind, options, meeting in (
        ("sync", "--workers 2", None),
        ("gthread", "--threads 4", "meet"),
        ("gevent", "", "meet"),
    )
    for preload in ("", " --preload")
} | {
    "gevent --preload, patched first": (gunicorn("-k gevent --preload --config patching.py"), "meet"),
    "uvicorn": ("uvicorn application:asgi --fd {} --lifespan off", "meet_on_loop"),
}


@pytest.mark.parametrize("name", SERVERS)
def test_it_answers_and_leaves_nothing_when_stopped(name, tmp_path):
    command, meeting = SERVERS[name]
    (tmp_path / "application.py").write_text(APPLICATION)
    (tmp_path / "patching.py").write_text("from gevent import monkey\nmonkey.patch_all()")
    (work := tmp_path / "work").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as listener, open("log", "w") as log, ThreadPoolExecutor(4) as users:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"

        def get(path):
            with build_opener(ProxyHandler({})).open(f"{address}/{path}", timeout=30) as response:
                return json.load(response)

        server = subprocess.Popen(
            [sys.executable, "-m", *command.format(listener.fileno()).split()],
            env=os.environ | {"CODEMODE_WORK_DIR": str(work)},
            pass_fds=[listener.fileno()],
            stdout=log,
            stderr=log,
        )
        try:
            assert list(users.map(get, [f"double/{number}" for number in range(20)])) == list(range(0, 40, 2))
            if meeting:
                assert list(users.map(get, [meeting] * 4)) == [True] * 4
            processes = descendants(server.pid)
        finally:
            server.terminate()
            server.wait(60)
    wait_until(lambda: not any(map(is_alive, processes)) and not list(work.iterdir()))
    assert "Traceback" not in (tmp_path / "log").read_text()
