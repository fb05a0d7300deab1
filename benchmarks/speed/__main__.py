"""Codemode and its peers, side by side: `make bench`, or `make bench ONLY="trivial calls"`.

BASE_IMAGE names the image that the Docker rows build on.
"""

import os
import platform
import sys
from importlib.metadata import version

import calls
import container
import runs

WORKS = {
    work.__name__: work
    for work in (
        runs.trivial,
        runs.step,
        calls.calls,
        calls.fan_out,
        runs.pandas,
        runs.loop,
        calls.values,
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
for name in sys.argv[1:] or WORKS:
    WORKS[name]()
