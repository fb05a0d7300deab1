"""The cost of a run, of a step, and of starting up."""

import os
import re
import time
from pathlib import Path

import floor
import peers
from timing import Figure, judge, latency, ratio, show, throughput

from codemode import ClientConfig, Codemode

OURS, FRESH_MONTY, PROCESS = "Codemode", "Monty, a new process each run", "`python -I -c`"
PAUSE = 0.02
PANDAS = """
import pandas as pd
frame = pd.DataFrame({"team": ["a", "b"] * 50, "score": range(100)})
int(frame.groupby("team").score.sum().max())
"""
LOOP = """
import time
def work():
    total = 0
    for n in range(3_000_000):
        total += n * n % 7
    return total
began = time.process_time()
(work(), time.process_time() - began)
"""


def trivial() -> None:
    smolagents = peers.smolagents()
    with (
        Codemode() as client,
        peers.monty(max_checkouts_per_worker=1) as fresh,
        peers.monty(max_checkouts_per_worker=1, pre_warm=1) as prewarmed,
        peers.monty() as reused,
        floor.forks(8) as forked,
    ):
        pooled = {
            OURS: lambda: client.run("2 + 2").value,
            FRESH_MONTY: lambda: fresh("2 + 2"),
            "The same, with `pre_warm=1`": lambda: prewarmed("2 + 2"),
            "Monty's default, which reuses processes": lambda: reused("2 + 2"),
            floor.FORK: lambda: forked("2 + 2"),
        }
        others = {
            "smolagents, in the host's own process": lambda: smolagents("2 + 2"),
            PROCESS: lambda: peers.in_new_process("2 + 2"),
        }
        title = "`2 + 2`, 20 ms between runs"
        show(title, paced := latency(pooled | others, 4, rounds=20, turn=10, pause=PAUSE))
        judge(title, ratio(paced, OURS, FRESH_MONTY), "times Monty with a new process", at_most=1.5)
        for title, threads in (("`2 + 2`, back to back", 1), ("`2 + 2`, from 8 threads", 8)):
            show(title, figures := throughput(pooled, 4, rounds=10, runs=160, threads=threads))
            judge(title, ratio(figures, FRESH_MONTY, OURS), "of that Monty's runs a second", at_least=0.8)


def step() -> None:
    with Codemode() as client, client.session() as session, peers.jupyter() as kernel:
        session.run("x = 2"), kernel("x = 2")
        contenders = {OURS: lambda: session.run("x + 2").value, "Jupyter kernel": lambda: kernel("x + 2")}
        show("A step in a session", figures := latency(contenders, 4, rounds=20, turn=50))
        judge("A step in a session", ratio(figures, "Jupyter kernel", OURS), "times faster than Jupyter", at_least=10)


def pandas() -> None:
    with Codemode() as client:
        contenders = {OURS: lambda: client.run(PANDAS).value, PROCESS: lambda: peers.in_new_process(PANDAS)}
        show("A small pandas script", figures := latency(contenders, 2500, rounds=20, pause=0.1))
        judge("A small pandas script", ratio(figures, PROCESS, OURS), "times faster than a new process", at_least=70)


def loop() -> None:
    """Each side times the loop itself, so that starting a process doesn't count against CPython."""
    figures = {OURS: Figure([]), "Plain CPython": Figure([])}
    with Codemode() as client:
        for _ in range(25):
            answers = client.run(LOOP).value, peers.in_new_process(LOOP)
            assert answers[0][0] == answers[1][0]
            for figure, (_, seconds) in zip(figures.values(), answers, strict=True):
                figure.samples.append(1000 * seconds)
    show("A CPU-bound loop, in CPU time", figures)
    judge("A CPU-bound loop", ratio(figures, OURS, "Plain CPython"), "times plain CPython", at_most=1.05)


def start() -> None:
    first_result = "import os, codemode\nprint(codemode.Codemode().execute('2 + 2'), flush=True); os._exit(0)\n0"
    contenders = {
        PROCESS: lambda: peers.in_new_process("2 + 2"),
        "`import codemode`": lambda: peers.in_new_process("import codemode\n2 + 2"),
        "To the first result": lambda: peers.in_new_process(first_result),
    }
    show("From a new interpreter", figures := latency(contenders, 4, rounds=15, pause=0.2))
    for name, bound in (("To the first result", 25), ("`import codemode`", 10)):
        judge(name, ratio(figures, name, PROCESS), f"times {PROCESS}", at_most=bound)


def memory() -> None:
    count = 20
    with Codemode.from_client_config(ClientConfig(max_sessions=count)) as client:
        client.run("2 + 2")
        idle = _megabytes_below(os.getpid())
        sessions = [client.session() for _ in range(count)]
        assert all(session.run("x = 2; x").value == 2 for session in sessions)
        each = (_megabytes_below(os.getpid()) - idle) / count
    show("Memory (PSS)", {"An idle executor": Figure([idle], "MB"), "Each idle session": Figure([each], "MB")})
    judge("An idle executor", idle, "MB", at_most=40)
    judge("An idle session", each, "MB", at_most=2.7)


def _megabytes_below(pid: int) -> float:
    time.sleep(0.5)
    total, pending = 0, [pid]
    while pending:
        for listing in Path(f"/proc/{pending.pop()}/task").glob("*/children"):
            for child in map(int, listing.read_text().split()):
                pending.append(child)
                total += int(re.findall(r"Pss:\s*(\d+)", Path(f"/proc/{child}/smaps_rollup").read_text())[0])
    return total * 1024 / 1e6
