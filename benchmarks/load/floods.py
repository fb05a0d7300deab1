"""One tenant takes all that it can get, while another runs `1 + 1`."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks.load.report import judge, show
from codemode import Codemode, CodemodeError

SLEEPING = "import time; time.sleep(8)"
BUSY = "while True: pass"
PRINTING = "while True: print('x' * 80)"
# It stops just under the default limit, and holds what it has.
GROWING = "import time\nheld = [b'x' * (10 << 20) for _ in range(98)]\ntime.sleep(3)"
_SECONDS = 12  # More than a flood's run takes, so that the second wave is measured too.
_PAUSE_SECONDS = 0.02


def sleepers(flooder: Codemode, other: Codemode) -> None:
    _beside("300 sleeping runs", [SLEEPING] * 300, flooder, other, limit_ms=100)


def brawlers(flooder: Codemode, other: Codemode) -> None:
    _beside("300 runs that loop, grow or print", [BUSY, GROWING, PRINTING] * 100, flooder, other, limit_ms=1000)


def hogs(flooder: Codemode, other: Codemode) -> None:
    """These have no tenant, so nothing but their size tells them from the small runs."""
    with ThreadPoolExecutor(20) as pool:
        large = [pool.submit(_ending, flooder, GROWING) for _ in range(20)]
        small = []
        while not all(run.done() for run in large):
            small.append(_ending(other, "1 + 1"))
            time.sleep(_PAUSE_SECONDS)
    endings = Counter(run.result() for run in large)
    judge(f"20 runs that grow toward 1 GiB: {_listed(endings)}", endings.keys() <= {"ok", "out_of_memory"})
    judge(f"small runs beside them: {_listed(Counter(small))}", set(small) == {"ok"})


def _beside(name: str, scripts: list[str], flooder: Codemode, other: Codemode, *, limit_ms: float) -> None:
    quiet, times, own = other.with_options(tenant="quiet"), [], Counter[str]()
    quiet.run("1")
    with _flooding(flooder.with_options(tenant="flood"), scripts) as endings:
        stop = time.monotonic() + _SECONDS
        while (began := time.monotonic()) < stop:
            own[_ending(quiet, "1 + 1")] += 1
            times.append(1000 * (time.monotonic() - began))
            time.sleep(_PAUSE_SECONDS)
    times.sort()
    median, p99 = times[len(times) // 2], times[int(0.99 * len(times))]
    judge(f"1 + 1 beside {name}: median {median:.1f} ms, p99 {p99:.0f} ms, worst {times[-1]:.0f} ms", p99 < limit_ms)
    judge(f"its runs: {_listed(own)}", own.keys() == {"ok"})
    show(f"the flood's: {_listed(endings)}")


@contextmanager
def _flooding(client: Codemode, scripts: list[str]) -> Iterator[Counter[str]]:
    """Keeps each script under way or queued. It begins with the block, so the first burst is measured."""
    endings, done = Counter[str](), threading.Event()

    async def repeat(script: str) -> None:
        while True:
            try:
                endings[(await client.run_async(script, timeout=10)).status.value] += 1
            except CodemodeError as error:
                endings[type(error).__name__] += 1

    async def flood() -> None:
        tasks = [asyncio.create_task(repeat(script)) for script in scripts]
        await asyncio.to_thread(done.wait)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    thread = threading.Thread(target=asyncio.run, args=(flood(),))
    thread.start()
    try:
        yield endings
    finally:
        done.set()
        thread.join()


def _ending(client: Codemode, script: str) -> str:
    try:
        return client.run(script).status.value
    except CodemodeError as error:
        return type(error).__name__


def _listed(endings: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in endings.most_common()) or "none ended"
