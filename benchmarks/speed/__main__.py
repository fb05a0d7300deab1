"""Codemode and its peers, side by side: `make bench`, or `make bench ONLY="trivial calls"`.

It prints the two tables of docs/performance.md. BASE_IMAGE names the image that the Docker rows build on.
"""

import compileall
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path

import calls
import container
import frames
import runs
import stored
import timing

WORKS = {
    work.__name__: work
    for work in (
        runs.trivial,
        runs.step,
        stored.store,
        calls.calls,
        calls.fan_out,
        runs.pandas,
        runs.loop,
        calls.values,
        frames.frames,
        runs.start,
        runs.memory,
        calls.growth,
        container.docker,
    )
}

if unknown := set(sys.argv[1:]) - set(WORKS):
    sys.exit(f"no benchmark {unknown.pop()!r}; there are {', '.join(WORKS)}")
print(f"{os.cpu_count()} cores, {platform.machine()}, Linux {platform.release()}, CPython {platform.python_version()}")
print(
    ", ".join(f"{name} {version(name)}" for name in ("grpcio", "pydantic-monty", "ipykernel", "smolagents", "pandas"))
)
print(f"Load average at the start: {os.getloadavg()[0]:.1f}")
for package in ("codemode", "executor_sidecar"):  # As an installation has them.
    compileall.compile_dir(Path(__file__).parents[2] / package, quiet=1)
print("\n| Work | Contender | Best | Median | p99 | Ratio |\n| --- | --- | ---: | ---: | ---: | ---: |")
try:
    for name in sys.argv[1:] or WORKS:
        WORKS[name]()
finally:
    print("\n| Work | Target | Result | |\n| --- | --- | ---: | --- |", *timing.verdicts, sep="\n")
