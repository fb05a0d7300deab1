"""Does the standard library behave in the sandbox as it does outside? Usage: cpython.py [MODULE...]

Runs CPython's own tests, plain and confined, and compares. They come with the interpreter: Debian has them in
libpython3.11-testsuite. A test that passes plain must pass confined, or meet a limit that docs/scripts.md states.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from codemode import Codemode

MODULES = """
    asyncio io logging threading csv datetime decimal json pathlib re shutil sqlite3 tempfile unittest zipfile zoneinfo
"""
RUNNER = Path(__file__).with_name("cpython_runner.py").read_text()
TIMEOUT = 600
# Each limit, and a pattern for the name of a test that meets it, its failure or its reason to skip.
SYMPTOMS = {
    "sockets": r"socket\.py.*\n.*\n(.*\n)?PermissionError|IPv6 not supported",
    "processes": r"does not support pidfds",
    "disk": r"File too large",
    "file attributes": (
        r"requires working os\.chmod|extended attribute support|os\.chown\(.*\n(.*\n)?PermissionError|mtime_ns="
        r"|\.TestWhich(Bytes)?\.|test_copymode_follow_symlinks|test_add_file_before_1980"  # They set a mode or a time.
    ),
    "pipes and terminals": r"os\.mkfifo\(\)|openpty",
    "other files": r"write access to the installed location|Permission denied: '/(proc|dev)/",
}


class Verdict(NamedTuple):
    outcome: str
    detail: str = ""
    needs: Iterable[str] = ()


Attempt = Callable[[str, list[str]], bytes]


def run_plain(name: str, left_out: list[str]) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "script.py").write_text(f"name, left_out = {name!r}, {left_out!r}\n{RUNNER}")
        subprocess.run([sys.executable, "script.py"], cwd=directory, stdin=subprocess.DEVNULL, capture_output=True)
        return Path(directory, "results.jsonl").read_bytes()


def run_confined(client: Codemode, name: str, left_out: list[str]) -> bytes:
    result = client.run(RUNNER, inputs={"name": name, "left_out": left_out}, timeout=TIMEOUT)
    return result.files.get("results.jsonl", b"")


def verdicts(attempt: Attempt, name: str, left_out: list[str]) -> dict[str, Verdict]:
    """After a crash, it goes on with the tests that are left."""
    found: dict[str, Verdict] = {}
    while True:
        lines = [json.loads(line) for line in attempt(name, [*left_out, *found]).splitlines()]
        found |= {test: Verdict(*verdict) for test, *verdict in lines}
        if found.pop("", None) or not lines:
            return found


def limit_met(test: str, plain: Verdict, confined: Verdict) -> str | None:
    shown = (limit for limit, symptom in SYMPTOMS.items() if re.search(symptom, f"{test}\n{confined.detail}"))
    return min(plain.needs, default=None) or next(shown, None)


def compare(client: Codemode, module: str) -> tuple[Counter[str], list[str]]:
    """Of the tests that pass plain: how many pass confined or meet each limit, and the others' failures."""
    name = f"test.test_{module}"
    plain = verdicts(run_plain, name, [])
    # A test that was seen to use a process or a socket isn't run confined, where it may wait for ever.
    left_out = [test for test, verdict in plain.items() if verdict.outcome != "passed" or verdict.needs]
    confined = verdicts(partial(run_confined, client), name, left_out)
    counts, faults = Counter[str](), []
    for test, verdict in plain.items():
        if verdict.outcome == "passed":
            there = confined.get(test, Verdict("wasn't reached"))
            kind = "pass" if there.outcome == "passed" else limit_met(test, verdict, there) or "differ"
            counts[kind] += 1
            if kind == "differ":
                faults.append(f"{test} {there.outcome}\n{there.detail[-700:]}")
    return counts, faults


def summary(counts: Counter[str]) -> str:
    limits = ", ".join(f"{kind} {count:,}" for kind, count in counts.most_common() if kind not in ("pass", "differ"))
    figures = f"{counts.total():6,} pass plain, {counts['pass']:6,} confined too, {counts['differ']} unexplained"
    return f"{figures}; stated limits: {limits or 'none'}"


def main(modules: list[str]) -> int:
    present = [module for module in modules if find_spec("test") and find_spec(f"test.test_{module}")]
    if not present:
        sys.exit("This Python lacks its tests. On Debian, install libpython3.11-testsuite.")
    total, faults = Counter[str](), []
    with Codemode.from_env() as client, ThreadPoolExecutor(2) as threads:
        for module, (counts, failures) in zip(present, threads.map(partial(compare, client), present), strict=True):
            print(f"{module:10}{summary(counts)}", flush=True)
            total += counts
            faults += failures if counts else [f"No test of {module} passes on plain CPython."]
    print(f"{'CPython':10}{summary(total)}", *faults, sep="\n")
    if absent := [module for module in modules if module not in present]:
        print(f"This Python has no tests for: {', '.join(absent)}")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or MODULES.split()))
