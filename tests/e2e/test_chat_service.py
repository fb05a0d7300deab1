"""examples/chat as three processes on one store, which are killed in mid-conversation."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx
import pytest
from support.deployments import unavailable
from support.docs import ROOT
from support.postgres import Postgres, find_programs
from support.waiting import wait_until


class Service:
    def __init__(self, store_url):
        self._environment = os.environ | {"CODEMODE_STORE_URL": store_url, "CODEMODE_STORE_TURN_TIMEOUT": "3"}
        self._listener = socket.create_server(("127.0.0.1", 0))  # Requests wait here while the process starts.
        self._url = "http://{}:{}/chats/".format(*self._listener.getsockname())
        self.start()

    def start(self):
        descriptor = self._listener.fileno()
        command = [
            sys.executable,
            "-m",
            "uvicorn",
            f"--app-dir={ROOT}/examples/chat",
            "service:app",
            f"--fd={descriptor}",
        ]
        with open("log", "a") as log:
            self.process = subprocess.Popen(command, env=self._environment, pass_fds=[descriptor], stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()
        self._listener.close()

    def request(self, method, path, body=None, user="ada"):
        headers = {"Authorization": f"Bearer {user}"}
        return httpx.request(method, self._url + path, json=body, headers=headers, timeout=90, trust_env=False)

    def step(self, code, user="ada"):
        response = self.request("POST", "1/steps", {"code": code}, user).raise_for_status()
        return [*map(json.loads, response.text.splitlines())]


@pytest.fixture(params=["sqlite", "postgresql"])
def services(request):
    with ExitStack() as stack:
        if request.param == "postgresql" and not find_programs():
            unavailable("PostgreSQL isn't installed")
        url = "sqlite:///codemode.db" if request.param == "sqlite" else stack.enter_context(Postgres()).url
        yield [stack.enter_context(closing(Service(url))) for _ in range(3)]


def test_a_conversation_outlives_every_process_and_pays_once(services):
    a, b, c = services
    *pieces, _ = a.step("import pandas as pd; frame = pd.DataFrame(tools.orders()); print('read')")
    assert "".join(piece["stdout"] for piece in pieces) == "read\n"
    b.step("notes = open('notes.txt', 'w'); notes.write('so far'); total = int(frame.cents.sum())")
    c.step("frame['euros'] = frame.cents / 100")

    def step_that_dies():
        with suppress(httpx.TransportError):
            a.step("total = 0; tools.orders(); import time; time.sleep(60)")

    with ThreadPoolExecutor(2) as pool:
        pool.submit(step_that_dies)
        wait_until(lambda: len(b.request("GET", "1").json()) == 4, 60)
        for service in services:
            service.kill()
            service.start()
        (answer,) = b.step("notes.close(); [total, open('notes.txt').read(), frame.euros.max()]")
        assert '[91200, "so far", 900.0]' in answer["text"] and "Step 4" in answer["text"]

        (pending,) = a.step("receipt = tools.refund(order=2, cents=total - 1200); receipt")[-1]["pending"]
        assert pending["arguments"] == {"order": 2, "cents": 90_000}
        assert b.request("POST", "1/approvals", {"approve": [pending["id"]]}, user="bob").status_code == 409
        clicks = pool.map(lambda service: service.request("POST", "1/approvals", {"approve": [pending["id"]]}), [b, c])
        assert sorted(click.status_code for click in clicks) == [200, 409]
        with closing(sqlite3.connect("refunds.db")) as ledger:
            assert ledger.execute("SELECT * FROM refunds").fetchall() == [(pending["id"], "acme", 2, 90_000)]
        assert "refunded" in a.step("receipt")[-1]["text"]
        assert all("NameError" in a.step("receipt", user)[-1]["text"] for user in ("bob", "eve"))
        assert '"tenant": "acme", "chat": "ada/1", "end": "ok", "calls": ["refund: ok"]' in Path("log").read_text()

        last = pool.submit(a.step, "tools.orders(); import time; time.sleep(1); 'finished'")
        wait_until(lambda: "finished" in b.request("GET", "1").json()[-1]["code"])
        a.process.terminate()
        assert last.result()[-1]["status"] == "ok"
    assert (b.request("DELETE", "1").status_code, c.request("GET", "1").json()) == (204, [])
