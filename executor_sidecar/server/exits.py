"""Finding out why a worker has hung up."""

import re
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from executor_sidecar.server.loop import Loop
from executor_sidecar.server.zygotes import Worker
from executor_sidecar.worker.plan import Exit

_PATIENCE_SECONDS = 1
_RETRY_SECONDS = 0.001


class Exits:
    """Asks zygotes for their workers' exit codes."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._oom_kills = _count_oom_kills()

    def await_exit(self, worker: Worker, then: Callable[[Exit], object]) -> None:
        """`then` gets the exit, with no code if there is none in time."""
        deadline, unknown = time.monotonic() + _PATIENCE_SECONDS, Exit(worker.pid)
        answered: list[Exit] = []

        def conclude(ended: Exit) -> None:
            if not answered:
                answered.append(ended)
                then(ended)

        def take(ended: Exit) -> None:
            if ended.code is None and time.monotonic() < deadline:
                self._loop.call_later(_RETRY_SECONDS, ask)
            else:
                conclude(ended)

        def ask() -> None:
            if worker.zygote.is_lost or worker not in worker.zygote.workers:
                conclude(unknown)
            else:
                worker.zygote.ask_exit(worker.pid, take)

        ask()
        self._loop.call_later(_PATIENCE_SECONDS, worker.zygote.nudge)
        self._loop.call_later(5 * _PATIENCE_SECONDS, lambda: conclude(unknown))

    def was_killed_for_memory(self, ended: Exit, *, by_verdict: bool) -> bool:
        """The kernel doesn't say who sent a SIGKILL, but it counts those that it sent for memory.

        A worker that the executor itself killed mustn't use up the count of one that the kernel did.
        """
        happened = ended.code == -signal.SIGKILL and not by_verdict and _count_oom_kills() > self._oom_kills
        self._oom_kills += happened
        return happened


def _count_oom_kills() -> int:
    with suppress(OSError), open("/proc/vmstat") as counters:
        if found := re.search(r"^oom_kill (\d+)", counters.read(), re.MULTILINE):
            return int(found[1])
    return 0
