"""The part of chaos.py that kills and freezes the applications themselves, and restarts their PostgreSQL.

Scripts are handed out as a queue would: at least once. Those of a host that is killed or frozen go to another.
Run as a program, this file is one host.
"""

import json
import os
import random
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from codemode import ClientConfig, Codemode, CodemodeError, ComponentRegistry, current_call

STEPS = 4
TURN_SECONDS = 2  # Short, so that a freeze of a few seconds outlasts it.
SCRIPT = """
import time, uuid
token = uuid.uuid4().hex
rows = [tools.write(script=number, step=0, token=token)]
time.sleep(0.05)
middle = [{"script": number, "step": step, "token": token} for step in (1, 2)]
rows += tools["write"].map(middle) if number % 2 else [tools.write(**arguments) for arguments in middle]
time.sleep(0.05)
rows.append(tools.write(script=number, step=3, token=token))
result = [token, rows]
"""


def serve(ledger, idempotent, config_file, settings):
    """Run the script for each number on stdin, and print what came of it."""

    def write(script: int, step: int, token: str) -> str:
        """Add an entry, and return its name."""
        name = current_call().id if idempotent else secrets.token_hex(16)
        time.sleep(0.01)
        with suppress(FileExistsError):  # A link is made whole or not at all, and a frozen host holds no lock.
            os.symlink(json.dumps([script, step, token]), Path(ledger, name))
        time.sleep(0.01)
        return name

    def run(number):
        try:
            result = client.run(SCRIPT, inputs={"number": number}, id=f"script-{number}")
            error = result.error and [result.error.type, result.error.message]
            calls = [[call.id, call.arguments["step"], call.status] for call in result.tool_calls]
            answer = {"value": result.value, "error": error, "calls": calls}
        except CodemodeError as error:
            answer = {"again": type(error).__name__}
        os.write(1, json.dumps([number, answer]).encode() + b"\n")

    registry = ComponentRegistry()
    registry.register(write, idempotent=idempotent)
    config = ClientConfig.from_file(config_file, store_turn_timeout=TURN_SECONDS, **settings)
    with Codemode.from_client_config(config, registry) as client, ThreadPoolExecutor(64) as pool:
        for line in sys.stdin:
            pool.submit(run, int(line))


class Hosts:
    """Keeps `count` hosts busy with `share` scripts each, until every script has an answer."""

    def __init__(self, arguments, scripts, count, share):
        self.answers = [[] for _ in range(scripts)]
        self.raised = Counter()
        self.done = threading.Event()
        self._arguments, self._share = arguments, share
        self._queue, self._open = deque(range(scripts)), set(range(scripts))
        self._lock = threading.Lock()
        self._given = {}
        for _ in range(count):
            self._start()

    def kill(self, chance):
        host = chance.choice(list(self._given))
        host.kill()
        host.wait()
        with self._lock:
            self._queue.extendleft(self._given.pop(host))
        self._start()

    def freeze(self, chance):
        host = chance.choice(list(self._given))
        host.send_signal(signal.SIGSTOP)
        with self._lock:
            self._queue.extendleft(self._given[host])
            self._hand_out()
        time.sleep(chance.uniform(0.5, 2) * TURN_SECONDS)
        host.send_signal(signal.SIGCONT)

    def close(self):
        for host in self._given:
            host.stdin.close()
        for host in self._given:
            host.wait()

    def _start(self):
        command = [sys.executable, __file__, json.dumps(self._arguments)]
        host = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        with self._lock:
            self._given[host] = set()
            self._hand_out()
        threading.Thread(target=self._listen, args=[host], daemon=True).start()

    def _listen(self, host):
        for number, answer in map(json.loads, host.stdout):
            with self._lock:
                self._given.get(host, set()).discard(number)
                if "again" in answer:
                    self.raised[answer["again"]] += 1
                    self._queue.append(number)
                else:
                    self.answers[number].append(answer)
                    self._open.discard(number)
                if self._open:
                    self._hand_out()
                else:
                    self.done.set()

    def _hand_out(self):
        for host, given in self._given.items():
            while self._queue and len(given) < self._share and host.poll() is None:
                given.add(number := self._queue.popleft())
                with suppress(BrokenPipeError):
                    host.stdin.write(b"%d\n" % number)


def disrupt(hosts, postgres, seed):
    """Of six blows, three kill a host, two freeze one, and one restarts PostgreSQL, every other time by a crash."""
    chance, blows = random.Random(seed), Counter()
    while not hosts.done.wait(chance.uniform(1, 2.5)):
        kind = ("host_kills", "host_freezes", "database_restarts", "host_kills", "host_freezes", "host_kills")[
            blows.total() % 6
        ]
        if kind == "database_restarts":
            postgres.stop("fast" if blows[kind] % 2 else "immediate")
            postgres.start()
        else:
            (hosts.kill if kind == "host_kills" else hosts.freeze)(chance)
        blows[kind] += 1
    return blows


def audit(ledger, all_answers):
    """Compare the entries with what each script's callers were told."""
    entries = {path.name: json.loads(os.readlink(path)) for path in ledger.iterdir()}
    counts = Counter((script, step) for script, step, _ in entries.values())
    report = Counter(completed=0, unknown=0, wrong_answers=0)
    for script, (answer, *others) in enumerate(all_answers):
        written = {step for step in range(STEPS) if counts[script, step]}
        if answer["value"]:
            token, names = answer["value"]
            right = [entries.get(name) for name in names] == [[script, step, token] for step in range(STEPS)]
        else:  # Only the two calls that an odd script makes at once can both be unknown.
            unknown = [id for id, _, status in answer["calls"] if status == "unknown"]
            made = {step for _, step, status in answer["calls"] if status == "ok"}
            kind, message = answer["error"]
            right = kind == "OutcomeUnknown" and 0 < len(unknown) <= 1 + script % 2
            right &= all(id in message for id in unknown) and made <= written <= {call[1] for call in answer["calls"]}
        if not (right := right and all(other == answer for other in others)):
            print(f"script {script}: {answer}, {others}", file=sys.stderr)
        report["wrong_answers" if not right else "completed" if answer["value"] else "unknown"] += 1
    return {**report, "entries": len(entries), "duplicates": len(entries) - len(counts)}


def run(directory, options, config_file, settings):
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support.postgres import Postgres

    (ledger := directory / "ledger").mkdir()
    with Postgres() as postgres:
        arguments = [str(ledger), options.idempotent, config_file, {**settings, "store_url": postgres.url}]
        hosts = Hosts(arguments, options.scripts, options.hosts, max(1, options.clients // options.hosts))
        try:
            blows = disrupt(hosts, postgres, options.seed)
        finally:
            hosts.close()
    return {**audit(ledger, hosts.answers), **blows, "raised": hosts.raised}


if __name__ == "__main__":
    serve(*json.loads(sys.argv[1]))
