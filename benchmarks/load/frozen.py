"""One of two replicas is frozen under running scripts, and thawed later."""

import logging
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from docker.models.containers import Container

from benchmarks import chaos
from benchmarks.load.report import judge
from codemode import ClientConfig, ComponentRegistry

_CLIENTS, _SCRIPTS = 8, 240


def freeze_one(replicas: list[Container], config: ClientConfig) -> None:
    answers: list[object] = [None] * _SCRIPTS
    logging.getLogger("codemode").addHandler(failovers := chaos.Failovers())
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(_CLIENTS) as pool:
        ledger, registry = chaos.Ledger(Path(directory, "ledger.db")), ComponentRegistry()
        registry.register(ledger.write)
        shares = [range(first, _SCRIPTS, _CLIENTS) for first in range(_CLIENTS)]
        clients = [pool.submit(chaos.run_scripts, config, registry, share, answers) for share in shares]
        while sum(map(bool, answers)) < _SCRIPTS // 4 and not any(client.done() for client in clients):
            time.sleep(0.01)
        replicas[0].pause()
        try:
            began = time.monotonic()
            for client in clients:
                client.result()
            seconds = time.monotonic() - began
        finally:
            replicas[0].unpause()
        time.sleep(1)  # Its scripts go on, and mustn't reach the tool.
        audit = ledger.audit(answers)
    finished, faults = sum(map(bool, answers)), audit["duplicates"] + audit["gaps"] + audit["wrong_answers"]
    judge(f"{finished} of {_SCRIPTS} scripts finish, the last {seconds:.0f} s after the freeze", finished == _SCRIPTS)
    judge(f"{len(failovers.runs)} fail over after a write", failovers.runs)
    judge("the ledger has {entries} entries, {duplicates} duplicates and {gaps} gaps".format(**audit), not faults)
