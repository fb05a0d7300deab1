"""A run as the supervisor sees it, and the watchdog that keeps its time when its conversation doesn't."""

from __future__ import annotations

import math
import signal
import time
from collections.abc import Callable

from executor_sidecar.conversation.orders import Ask, Claim
from executor_sidecar.frames import GRACE_SECONDS, INTERRUPT, Outcome
from executor_sidecar.server.loop import Loop
from executor_sidecar.server.zygotes import Worker

_HEAD_START_SECONDS = 0.25  # A conversation that isn't held up has acted by then.


class Lease:
    """What lasts as long as a worker: through one run, or through all of a session's steps.

    Between those steps the monitor has it, and may end it.
    """

    worker: Worker

    def __init__(self, claim: Claim, drop: Callable[[Lease, Outcome], object]) -> None:
        self.claim = claim  # Of its latest run.
        self.has_worker = False
        self.idle_since = 0.0
        self.releases: list[Callable[[], object]] = []
        self._drop = drop
        self._loaded_bytes = 0

    def attach(self, worker: Worker, ceiling: int) -> None:
        """Take a worker, or keep it, under this run's limit on memory. `ceiling` is the one that it was born with."""
        if not self.has_worker:
            self.worker, self.has_worker, self._loaded_bytes = worker, True, worker.max_data_bytes - ceiling
        worker.max_data_bytes = self._loaded_bytes + self.claim.limits.max_memory_bytes

    def end(self, outcome: Outcome) -> None:
        """Drop the session if it is still idle. Any thread may call this."""
        self._drop(self, outcome)

    def slow_down(self, nice_level: int) -> None:
        """An idle session is stopped, and uses no core."""


class WatchedRun:
    """It lasts from Ask to End. The monitor has it from Begin on."""

    worker: Worker

    def __init__(self, ask: Ask, lease: Lease, loop: Loop) -> None:
        self.ask, self.claim, self.lease = ask, ask.claim, lease
        self.began: float | None = None
        self.deadline = math.inf
        self.in_session = self.is_over = False
        self.verdict: Outcome | None = None
        self._loop = loop

    def end(self, outcome: Outcome) -> None:
        """Kill the worker, for this reason. Any thread may call this."""
        self._loop.call_soon_threadsafe(lambda: self._kill(outcome))

    def slow_down(self, nice_level: int) -> None:
        """Lower the worker's priority. Any thread may call this."""
        self._loop.call_soon_threadsafe(lambda: self.worker.slow_down(nice_level))

    def enforce_deadline(self) -> None:
        """Do what the conversation should have done by now. Its process may be stopped, or busy."""
        overdue = time.monotonic() - self.deadline - _HEAD_START_SECONDS
        if overdue < 0:
            return
        if overdue < GRACE_SECONDS[self.in_session]:
            self.worker.signal(INTERRUPT)
        elif self.in_session and self.worker.has_unread_frames():
            # The step may have ended, and the session mustn't pay for the host's delay. Stopped, it uses no time.
            self.worker.signal(signal.SIGSTOP)
        else:
            self._kill(Outcome("TIMEOUT"))

    def _kill(self, outcome: Outcome) -> None:
        if not self.is_over:
            self.verdict = self.verdict or outcome
            self.worker.signal(signal.SIGKILL)
