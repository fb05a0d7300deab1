"""Scripts write to a SQLite ledger through a tool while their executors are killed and restarted.

    python benchmarks/chaos.py --image codemode-executor

It exits with 1 unless every script completes and the ledger has no duplicate and no gap. The ledger has no unique
constraint and the tool no idempotency key, and the clients keep their default settings.

    python benchmarks/chaos.py --hosts 3 [--idempotent]

also kills and freezes the applications, and restarts the PostgreSQL that is their store: see chaos_hosts.py. Each
script must then complete or name its unknown call, and with --idempotent all must complete.
"""

import argparse
import json
import logging
import random
import secrets
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from codemode import ClientConfig, Codemode, ComponentRegistry
from codemode.deploy import containers, engine
from codemode.deploy.deployment import Deployment
from codemode.deploy.settings import DockerSettings

STEPS = 4
# One call, two at once, then one more. The pauses give a kill time to land between them.
SCRIPT = """
import time, uuid
token = uuid.uuid4().hex
rows = [tools.write(script=number, step=0, token=token)]
time.sleep(0.1)
rows += tools["write"].map([{"script": number, "step": step, "token": token} for step in (1, 2)])
time.sleep(0.1)
rows.append(tools.write(script=number, step=3, token=token))
result = [token, rows]
"""


class Ledger:
    def __init__(self, path):
        self._path = path
        self._query("PRAGMA journal_mode = WAL")
        self._query("CREATE TABLE entries (script INTEGER, step INTEGER, token TEXT)")

    def write(self, script: int, step: int, token: str) -> int:
        """Append an entry, and return its row."""
        return self._query("INSERT INTO entries VALUES (?, ?, ?) RETURNING rowid", script, step, token)[0][0]

    def audit(self, answers):
        """Compare the entries with what each script was told."""
        rows = self._query("SELECT script, step, token, rowid FROM entries")
        counts = Counter(row[:2] for row in rows)
        told = {
            (script, step, answer[0], row)
            for script, answer in enumerate(answers)
            for step, row in enumerate(answer[1] if answer else [])
        }
        return {
            "entries": len(rows),
            "duplicates": len(rows) - len(counts),
            "gaps": sum((script, step) not in counts for script in range(len(answers)) for step in range(STEPS)),
            "wrong_answers": len(told - set(rows)),
        }

    def _query(self, statement, *values):
        with closing(sqlite3.connect(self._path, timeout=60)) as database, database:
            return database.execute(statement, values).fetchall()


class Failovers(logging.Handler):
    """Collects the runs that were continued after some of their calls had been made."""

    def __init__(self):
        super().__init__()
        self.runs = set()

    def emit(self, record):
        if (line := json.loads(record.getMessage())).get("replayed_calls"):
            self.runs.add(line["correlation_id"])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def executors(daemon, directory, image, count, **settings):
    """Yields the containers, and the settings of a client of them all."""
    subprocess.run([sys.executable, "-m", "codemode", "init"], cwd=directory, check=True, stdout=subprocess.DEVNULL)
    path = directory / "codemode.yaml"
    deployments = {free_port(): Deployment(daemon, f"codemode-chaos-{secrets.token_hex(4)}") for _ in range(count)}

    def start(port):
        docker = DockerSettings.from_file(path, image=image)
        deployments[port].start(docker, ClientConfig.from_file(path, sidecar_port=port, **settings))

    with ExitStack() as cleanup:
        for deployment in deployments.values():
            cleanup.callback(deployment.remove)
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(start, deployments))
        url = ",".join(f"https://localhost:{port}" for port in deployments)
        group = [daemon.containers.get(deployment.name) for deployment in deployments.values()]
        yield group, ClientConfig.from_file(path, executor_url=url)


def scripts_running(executor):
    status = containers.probe(executor)
    return status["load"]["running"] if status else 0


def disrupt(group, done, seed):
    """Always the busiest executor. Of three blows, two are SIGKILL and one is `docker restart`, which drains."""
    chance, blows = random.Random(seed), Counter()
    while not done.wait(chance.uniform(0.3, 1.2)):
        victim = max(group, key=lambda executor: (scripts_running(executor), chance.random()))
        if blows.total() % 3 == 2:
            victim.restart()
            blows["restarts"] += 1
        else:
            victim.kill()
            victim.wait()
            victim.start()
            blows["kills"] += 1
        containers.wait_until_answering(victim)
    return blows


def run_scripts(config, registry, numbers, answers):
    with Codemode.from_client_config(config, registry) as client:
        for number in numbers:
            try:
                result = client.run(SCRIPT, inputs={"number": number})
                answers[number], failure = result.value, result.error
            except Exception as error:  # Whatever it is, the script did not complete.
                failure = error
            if failure:
                print(f"script {number}: {failure!r}", file=sys.stderr)


def run_in_this_process(directory, options, config):
    logging.getLogger("codemode").addHandler(failovers := Failovers())
    ledger, registry = Ledger(directory / "ledger.db"), ComponentRegistry()
    registry.register(ledger.write)
    answers = [None] * options.scripts
    shares = [range(first, options.scripts, options.clients) for first in range(options.clients)]
    with ThreadPoolExecutor(options.clients) as pool:
        list(pool.map(lambda numbers: run_scripts(config, registry, numbers, answers), shares))
    return {"completed": sum(map(bool, answers)), **ledger.audit(answers), "failovers": len(failovers.runs)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--image", default="codemode-executor")
    for name, default in {"executors": 3, "clients": 16, "scripts": 2000, "seed": 1, "hosts": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--idempotent", action="store_true", help="with --hosts: the tool takes an idempotency key")
    options = parser.parse_args()

    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        group, config = stack.enter_context(executors(engine.connect(), directory, options.image, options.executors))
        done, began = threading.Event(), time.monotonic()
        blows = stack.enter_context(ThreadPoolExecutor(1)).submit(disrupt, group, done, options.seed)
        try:
            if options.hosts:
                import chaos_hosts  # Not on the path where `make load` imports this file.

                settings = {"executor_url": config.executor_url}
                report = chaos_hosts.run(directory, options, str(config.config_file), settings)
            else:
                report = run_in_this_process(directory, options, config)
        finally:
            done.set()
        report |= {"seconds": round(time.monotonic() - began, 1), **blows.result()}
    print(json.dumps(report))
    accounted_for = report["completed"] + (0 if options.idempotent else report.get("unknown", 0))
    faults = options.scripts - accounted_for + report["duplicates"] + report.get("gaps", 0) + report["wrong_answers"]
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
