"""What a store costs a session. The file lies in the temporary directory, so TMPDIR chooses the disk."""

import os
import sqlite3
import tempfile
import time
from contextlib import closing
from itertools import count
from pathlib import Path

from timing import Figure, judge, latency, ratio, show

from codemode import ClientConfig, Codemode

PLAIN, STORED, COMMIT = "Without a store", "With SQLite", "A bare commit: one row, WAL, synchronous"
SESSIONS = 10_000


def store() -> None:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "codemode.db")
        with Codemode.from_client_config(ClientConfig(store_url=f"sqlite:///{path}")) as client:
            for part in (_warm_step, _late_step, _catching_up, _fork, _many):
                part(client, path)


def _warm_step(client: Codemode, path: Path) -> None:
    bare = sqlite3.connect(path.with_name("bare.db"), isolation_level=None)
    bare.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE rows (n)")
    with closing(bare), client.session() as plain, client.session(id="warm") as stored:
        plain.run("x = 2"), stored.run("x = 2")
        contenders = {
            PLAIN: lambda: plain.run("x + 2").value,
            STORED: lambda: stored.run("x + 2").value,
            COMMIT: lambda: 4 * bare.execute("INSERT INTO rows VALUES (1)").rowcount,
        }
        show("A warm step", figures := latency(contenders, 4, rounds=20, turn=25))
    more = ratio(figures, STORED, COMMIT) - ratio(figures, PLAIN, COMMIT)
    judge("A warm step with SQLite", more, "bare commits more", at_most=2)


def _late_step(client: Codemode, path: Path) -> None:
    """Young sessions take turns with one old one, so that both meet the same disk."""
    early, late = figures = Figure([]), Figure([])
    with client.session(id="old") as old:
        _steps(old, 900)
        for number in range(20):
            with client.session(id=f"young-{number}") as young:
                early.samples += _steps(young, 15)[5:]
            late.samples += _steps(old, 10)
    show("A step, by its number", named := dict(zip(("6 to 15", "901 to 1,100"), figures, strict=True)))
    judge("A stored session's step 1,000", ratio(named, "901 to 1,100", "6 to 15"), "times step 10", at_most=1.2)


def _catching_up(client: Codemode, path: Path) -> None:
    with client.session(id="light") as session:
        _steps(session, 200)
        numbers = count()

        def next_step() -> object:
            with session.fork(f"light-{next(numbers)}") as fork:
                return fork.run("x").value

        show("Catching up", figures := latency({"200 light steps, and the next": next_step}, 200, rounds=10))
    judge("Catching up with 200 light steps", figures["200 light steps, and the next"].median / 1000, "s", at_most=0.5)


def _fork(client: Codemode, path: Path) -> None:
    with client.session(id="large") as session:
        session.run("len(open('data', 'rb').read())", files={"data": os.urandom(10 << 20)})
        before = _size(path)
        for number in range(100):
            session.fork(f"large-{number}")
    growth = (_size(path) - before) / 100 / 1000
    show("A fork of a session with a file of 10 MiB", {"The store's growth": Figure([growth], "kB")})
    judge("A fork of a session with 10 MiB", growth, "kB", at_most=4)


def _many(client: Codemode, path: Path) -> None:
    """None of the sessions is closed. The executor drops their workers as others need room, and in the end by age."""
    with Codemode.from_client_config(ClientConfig(store_url=f"sqlite:///{path}", session_idle_timeout=2)) as busy:
        busy.run("0")
        before = _processes_below()
        sessions = [busy.session(id=f"many-{number}") for number in range(SESSIONS)]
        assert all(session.run(f"x = {number}").success for number, session in enumerate(sessions))
        warm = _processes_below() - before
        time.sleep(5)
        workers = _processes_below() - before
        assert all(sessions[number].run("x").value == number for number in range(0, SESSIONS, 100))
    held = {"After the last one's step": warm, "After session_idle_timeout": max(0, workers)}
    show(f"The workers of {SESSIONS:,} stored sessions", {when: Figure([n], "workers") for when, n in held.items()})
    judge(f"{SESSIONS:,} idle stored sessions", max(0, workers), "workers", at_most=0)


def _steps(session, number: int) -> list[float]:
    times = []
    for _ in range(number):
        began = time.perf_counter()
        assert session.run("x = globals().get('x', 0) + 1").success
        times.append(1000 * (time.perf_counter() - began))
    return times


def _size(path: Path) -> int:
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0]


def _processes_below() -> int:
    time.sleep(0.5)
    found = [os.getpid()]
    for pid in found:
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            found += map(int, listing.read_text().split())
    return len(found)
