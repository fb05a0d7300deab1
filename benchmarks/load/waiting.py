"""Many runs that wait on a tool at the same time."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress

from benchmarks.load.report import judge, show
from codemode import Codemode, ComponentRegistry

_PATIENCE_SECONDS = 25


def wait_together(client: Codemode, count: int, measure: Callable[[], str]) -> None:
    """The tool answers no run until all have called it. `measure` says what the executor holds by then."""
    asyncio.run(_wait_together(client, count, measure))


async def _wait_together(client: Codemode, count: int, measure: Callable[[], str]) -> None:
    arrived, all_here, go = [], asyncio.Event(), asyncio.Event()
    client.registry = registry = ComponentRegistry()

    @registry.register
    async def meet(number: int) -> int:
        arrived.append(number)
        if len(arrived) == count:
            all_here.set()
        await go.wait()
        return number

    await client.run_async("1")
    began = time.monotonic()
    runs = asyncio.gather(*(client.run_async(f"tools.meet({n})", timeout=60) for n in range(count)))
    with suppress(TimeoutError):
        await asyncio.wait_for(all_here.wait(), _PATIENCE_SECONDS)
    together, seconds = len(arrived), time.monotonic() - began
    threads, descriptors = (len(os.listdir(f"/proc/self/{name}")) for name in ("task", "fd"))
    held = await asyncio.to_thread(measure)
    go.set()
    finished = sum(result.value == n for n, result in enumerate(await runs))
    judge(f"{together:,} of {count:,} runs wait at once after {seconds:.1f} s", together == count)
    judge(f"{finished:,} finish", finished == count)
    judge(f"the host has {threads} threads, and {descriptors:,} descriptors", threads < 50)
    show(held)
