"""Holds each run to its own limits, and all of them together to what the machine has.

With less than twice its headroom of a resource free, the executor is short of it: admission holds runs back, and idle
workers that can be rebuilt are dropped. With less than the headroom, the runs that are furthest over their share end.
"""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from executor_sidecar.frames import Failure, Outcome
from executor_sidecar.server.capacity import Capacity, Resource, Supply
from executor_sidecar.server.footprint import Footprint, Process, past_limit
from executor_sidecar.server.shares import nice_level, over_their_share
from executor_sidecar.wire.messages import RAN_SHORT

if TYPE_CHECKING:
    from executor_sidecar.conversation.orders import Claim
    from executor_sidecar.settings.executor import ExecutorSettings

_INTERVAL, _SHORT_INTERVAL = 0.05, 0.01
_SMALL: dict[Resource, int] = {"memory": 32 << 20, "disk": 8 << 20, "threads": 16}  # What a small run uses at most.
_RELEASE_SECONDS: dict[Resource, float] = {"memory": 2, "disk": 0.5, "threads": 2}  # At most, once a worker is ended.


class Watched(Protocol):
    """A run, or a session between its steps. The methods are called from the monitor's thread."""

    @property
    def worker(self) -> Process: ...
    @property
    def claim(self) -> Claim: ...
    def end(self, outcome: Outcome) -> None: ...
    def slow_down(self, nice_level: int) -> None: ...


class Pressure(NamedTuple):
    """What the monitor saw last. `resting` counts the runs that wanted no core, by tenant and depth."""

    resting: Counter[tuple[str, int]]
    short: Resource | None = None
    critical: bool = False


class _Ended(NamedTuple):
    pid: int
    used: dict[Resource, int]
    when: float

    def still_holds(self, resource: Resource) -> bool:
        if time.monotonic() - self.when > _RELEASE_SECONDS[resource]:
            return False
        try:
            return resource == "disk" or b"\nState:\tZ" not in Path(f"/proc/{self.pid}/status").read_bytes()
        except OSError:
            return False


class Monitor:
    """One thread, which sleeps while no run is under way. It leaves unconfined workers alone."""

    def __init__(
        self, settings: ExecutorSettings, directory: str, on_look: Callable[[], bool], *, confined: bool
    ) -> None:
        """`on_look` is called with each new `pressure`, and returns whether a run waits for the next."""
        self.capacity = Capacity(directory)
        self.pressure = Pressure(Counter())
        self.is_watching = confined
        self._settings = settings
        self._on_look = on_look
        self._watched: dict[Watched, Footprint] = {}  # Idle sessions are in it in the order in which they became so.
        self._running: set[Watched] = set()
        self._ended: list[_Ended] = []  # What they hold is as good as free.
        self._disk_held = 0
        self._has_work = threading.Event()
        self.thread = threading.Thread(target=self._watch, name="monitor", daemon=True)
        self.thread.start()

    def add(self, run: Watched, *, idle: bool = False) -> None:
        """An idle session is stopped and can't grow, but it may have to make room."""
        if self.is_watching:
            (self._running.discard if idle else self._running.add)(run)
            self._watched[run] = Footprint(run.worker, run.claim.limits, self._settings.max_file_count)
            if not self._has_work.is_set():
                self._has_work.set()

    def remove(self, run: Watched) -> None:
        """Stop watching it, if that hasn't been done."""
        self._watched.pop(run, None)
        self._running.discard(run)

    def _watch(self) -> None:
        interval = _INTERVAL
        while self._has_work.wait():
            time.sleep(interval)
            self._has_work.clear()
            interval = self._look()

    def _look(self) -> float:
        """Returns the seconds until the next look."""
        began, running, footprints = time.thread_time(), self._running.copy(), self._watched.copy()
        for run, footprint in footprints.items():
            if outcome := footprint.measure():
                self._end(run, footprint, outcome)
        if running or not all(footprint.is_surveyed for footprint in footprints.values()):
            self._has_work.set()
        if not running:
            self.pressure = Pressure(Counter())
            return _INTERVAL
        active = {run: footprint for run, footprint in footprints.items() if run in running}
        resting = Counter((run.claim.tenant, run.claim.depth) for run, seen in active.items() if not seen.cores_wanted)
        self._share_cores(active)
        supplies = self.capacity.supplies()
        self.pressure = Pressure(resting, *self._relieve(supplies, footprints))
        is_near = any(free < 6 * headroom for free, headroom in supplies.values())
        is_awaited = self._on_look()
        if is_near and resting.total() < len(active):
            return _SHORT_INTERVAL
        if is_awaited and not all(seen.is_surveyed for seen in active.values()):  # New runs are about to rest.
            return min(_INTERVAL, _SHORT_INTERVAL + 10 * (time.thread_time() - began))
        return _INTERVAL

    def _share_cores(self, active: dict[Watched, Footprint]) -> None:
        """The kernel shares cores among threads. A tenant with more busy threads than cores gets a lower priority."""
        busy = {run: footprint for run, footprint in active.items() if run.claim.tenant and footprint.is_computing}
        wanted: Counter[str] = Counter()
        for run, footprint in busy.items():
            wanted[run.claim.tenant] += footprint.cores_wanted
        for run, footprint in busy.items():
            if (level := nice_level(wanted[run.claim.tenant], self.capacity.cores)) > footprint.nice_level:
                footprint.nice_level = level
                run.slow_down(level)

    def _relieve(
        self, supplies: dict[Resource, Supply], footprints: dict[Watched, Footprint]
    ) -> tuple[Resource | None, bool]:
        """Returns what is short, and whether less than its headroom is left."""
        self._ended = [ended for ended in self._ended if any(map(ended.still_holds, supplies))]
        disk_held, self._disk_held = self._disk_held, sum(seen.used["disk"] for seen in footprints.values())
        short, critical = None, False
        for resource, (free, headroom) in supplies.items():
            if free >= 2 * headroom:
                continue
            uses = {run: footprint.used[resource] for run, footprint in footprints.items() if run in self._watched}
            held, small = sum(uses.values()), _SMALL[resource]
            # Other programs may have most of the machine. The headroom then shrinks with what they have left.
            headroom = min(headroom, max(small, (held + free) // 8))
            if free >= 2 * headroom or (resource == "disk" and held <= small):
                continue
            short, critical = resource, critical or free < headroom
            free += sum(ended.used[resource] for ended in self._ended if ended.still_holds(resource))
            for idle in [run for run in uses if run.claim.stored and run not in self._running]:
                if free < 2 * headroom and uses[idle]:
                    free += uses.pop(idle)
                    self._end(idle, footprints[idle], past_limit(f"the executor was short of {resource}"))
            if resource != "disk" or self._disk_held > disk_held:  # A disk that something else fills ends no run.
                for run in over_their_share(uses, headroom - free, small=small, plenty=4 * supplies[resource].headroom):
                    self._end(run, footprints[run], _made_room(resource, uses[run]))
        return short, critical

    def _end(self, run: Watched, footprint: Footprint, outcome: Outcome) -> None:
        if self._watched.pop(run, None):
            self._ended.append(_Ended(run.worker.pid, footprint.used, time.monotonic()))
            run.end(outcome)


def _made_room(resource: Resource, use: int) -> Outcome:
    amount = f"{use:,}" if resource == "threads" else f"{use >> 20:,} MiB"
    message = f"{RAN_SHORT} {resource}, and this run, with {amount}, was furthest over its share"
    return (
        Outcome("OUT_OF_MEMORY", 137, Failure("SharedMemory", message)) if resource == "memory" else past_limit(message)
    )
