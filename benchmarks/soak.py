"""A long mix of good and bad runs must leave nothing behind. Usage: soak.py [RUNS]

Then ten times as many callers as the executor holds must each get a result or an overload error.
"""

import asyncio
import os
import random
import re
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from codemode import ClientConfig, Codemode, ExecutorOverloadedError

CALLERS = 8
SLOTS, QUEUE = 4, 12
CHECKPOINTS = 10
MAX_GROWTH_MB = 10

# Weight, code, timeout, and the status that it must end in.
MIX = {
    "plain": (60, "sum(range(1000))", 30, "ok"),
    "tools": (15, "tools.echo.map([{'item': n} for n in range(5)])", 30, "ok"),
    "files": (8, "import os; os.makedirs('a/b'); open('a/b/c', 'w').write('x' * 9999); print('x' * 9999)", 30, "ok"),
    "error": (5, "1 / 0", 30, "error"),
    "timeout": (3, "import time; time.sleep(60)", 0.05, "timeout"),
    "memory": (3, "kept = []\nwhile True: kept.append(bytes(30 << 20))", 30, "out_of_memory"),
    "crash": (3, "import os; os.abort()", 30, "crashed"),
    "cancel": (2, "import time; time.sleep(60)", 30, None),
    "session": (1, "x = 1", 30, "ok"),
}


class Footprint(NamedTuple):
    processes: int
    directories: int
    host_descriptors: int
    executor_descriptors: int
    host_mb: float
    executor_mb: float


def descendants(pid: int) -> list[int]:
    children = [int(n) for file in Path(f"/proc/{pid}/task").glob("*/children") for n in file.read_text().split()]
    return children + [below for child in children for below in descendants(child)]


def megabytes(pid: int) -> float:
    return int(re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def descriptors(pid: int) -> int:
    with suppress(PermissionError):  # Only root may look into the sidecar.
        return len(os.listdir(f"/proc/{pid}/fd"))
    return 0


def footprint(work_dir: str) -> Footprint:
    time.sleep(1)
    executor = descendants(os.getpid())
    return Footprint(
        len(executor),
        sum(len(directories) for _, directories, _ in os.walk(work_dir)),
        descriptors(os.getpid()),
        sum(map(descriptors, executor)),
        round(megabytes(os.getpid()), 1),
        round(sum(map(megabytes, executor)), 1),
    )


async def one_run(client: Codemode, kind: str, chance: random.Random) -> None:
    _, code, timeout, status = MIX[kind]
    if kind == "cancel":
        with suppress(TimeoutError):
            await asyncio.wait_for(client.run_async(code), chance.uniform(0, 0.03))
        return
    if kind == "session":
        async with client.session() as session:
            result = await session.run_async(code)
    else:
        result = await client.run_async(code, timeout=timeout)
    if result.status != status:
        raise SystemExit(f"a {kind} run ended as {result}")


async def mixed_runs(client: Codemode, count: int, chance: random.Random) -> None:
    kinds = iter(chance.choices(list(MIX), [weight for weight, *_ in MIX.values()], k=count))

    async def caller() -> None:
        for kind in kinds:
            await one_run(client, kind, chance)

    await asyncio.gather(*[caller() for _ in range(CALLERS)])


async def overload(client: Codemode) -> Counter[str]:
    async def caller() -> str:
        try:
            return (await client.run_async("import time; time.sleep(0.5)")).status.value
        except ExecutorOverloadedError:
            return "overload error"

    return Counter(await asyncio.wait_for(asyncio.gather(*[caller() for _ in range(10 * (SLOTS + QUEUE))]), 60))


def main(runs: int) -> int:
    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as work_dir:
        config = ClientConfig(
            work_dir=work_dir, max_memory_bytes=64 << 20, max_concurrent_runs=SLOTS, max_queued_runs=QUEUE
        )
        with Codemode.from_client_config(config) as client:
            client.registry.register_tool("echo", lambda item: item)
            footprints = []
            for checkpoint in range(1, CHECKPOINTS + 1):
                asyncio.run(mixed_runs(client, runs // CHECKPOINTS, chance))
                footprints.append(footprint(work_dir))
                print(f"{checkpoint * runs // CHECKPOINTS:>7,} runs: {footprints[-1]}", flush=True)
            began = time.monotonic()
            outcomes = asyncio.run(overload(client))
            print(f"At ten times capacity: {dict(outcomes)} in {time.monotonic() - began:.1f} s")
        left = descendants(os.getpid()) + os.listdir(work_dir)

    first, last = footprints[0], footprints[-1]
    growth = {field: after - before for field, before, after in zip(Footprint._fields, first, last, strict=True)}
    faults = [field for field, grown in growth.items() if grown > (MAX_GROWTH_MB if field.endswith("_mb") else 0)]
    print(f"Grew: {faults or 'nothing'}. Left after closing: {left or 'nothing'}.")
    return 1 if faults or left or outcomes.keys() - {"ok", "overload error"} else 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 50_000))
