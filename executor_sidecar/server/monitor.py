"""Holds each run to its own limits, and all of them together to what the machine has.

With less than twice its headroom of a resource free, the executor is short of it: admission holds runs back, and drops
idle workers that can be rebuilt. With less than the headroom, the runs that are furthest over their share end.
"""

from __future__ import annotations

import threading
import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from executor_sidecar.frames import Failure, Outcome
from executor_sidecar.server.capacity import Capacity, Resource, Supply
from executor_sidecar.server.footprint import Footprint, Process, past_limit

if TYPE_CHECKING:
    from executor_sidecar.conversation.orders import Claim
    from executor_sidecar.settings.executor import ExecutorSettings

_INTERVAL, _INTERVAL_NEAR_THE_END = 0.05, 0.01
_SMALL: dict[Resource, int] = {"memory": 32 << 20, "disk": 8 << 20, "threads": 16}  # Never ended for others' sake.
_REMOVAL_SECONDS = 0.5  # For a worker's files to go once it has ended.


class Watched(Protocol):
    """A run, or a session between its steps. `end` is called from the monitor's thread."""

    @property
    def worker(self) -> Process: ...
    @property
    def claim(self) -> Claim: ...
    def end(self, outcome: Outcome) -> None: ...


class Pressure(NamedTuple):
    """What the monitor saw last. `busy` counts, for each tenant, the runs that compute."""

    busy: Counter[str]
    short: Resource | None = None
    critical: bool = False


class _Ended(NamedTuple):
    pid: int
    used: dict[Resource, int]
    when: float


class Monitor:
    def __init__(self, settings: ExecutorSettings, directory: str, *, confined: bool) -> None:
        self.capacity = Capacity(directory)
        self.pressure = Pressure(Counter())
        self._settings = settings
        self._confined = confined
        self._watched: dict[Watched, Footprint] = {}
        self._running: set[Watched] = set()
        self._ended: list[_Ended] = []  # What they hold is as good as free.
        self._has_work = threading.Event()
        threading.Thread(target=self._watch, name="monitor", daemon=True).start()

    def add(self, run: Watched, *, idle: bool = False) -> None:
        """An idle session is stopped and can't grow, but it may have to make room."""
        if self._confined:
            self._watched[run] = Footprint(run.worker, run.claim.limits, self._settings.max_file_count)
            (self._running.discard if idle else self._running.add)(run)
            if not self._has_work.is_set():
                self._has_work.set()

    def remove(self, run: Watched) -> None:
        self._watched.pop(run, None)
        self._running.discard(run)

    def _watch(self) -> None:
        interval = _INTERVAL
        while self._has_work.wait():
            time.sleep(interval)
            self._has_work.clear()
            for run, footprint in self._watched.copy().items():
                if outcome := footprint.measure():
                    self._end(run, footprint, outcome)
            if not self._running:
                self.pressure = Pressure(Counter())
                continue
            self._has_work.set()
            supplies = self.capacity.supplies()
            self.pressure = self._relieve(supplies)
            near = self.pressure.busy and any(free < 6 * headroom for free, headroom in supplies.values())
            interval = _INTERVAL_NEAR_THE_END if near else _INTERVAL

    def _relieve(self, supplies: dict[Resource, Supply]) -> Pressure:
        self._ended = [
            ended for ended in self._ended if _is_still_held(ended, "memory") or _is_still_held(ended, "disk")
        ]
        footprints = self._watched.copy()
        busy = Counter(run.claim.tenant for run, footprint in footprints.items() if footprint.busy)
        short, critical = None, False
        for resource, (free, headroom) in supplies.items():
            if free >= 2 * headroom:
                continue
            uses = {run: footprint.used[resource] for run, footprint in footprints.items() if run in self._watched}
            if resource == "disk" and max(uses.values(), default=0) <= _SMALL[resource]:
                continue  # Something else has filled it, and holding runs back would free nothing.
            short, critical = resource, critical or free < headroom
            coming = sum(ended.used[resource] for ended in self._ended if _is_still_held(ended, resource))
            for run in over_their_share(uses, headroom - free - coming, _SMALL[resource]):
                self._end(run, footprints[run], _made_room(resource, uses[run]))
        return Pressure(busy, short, critical)

    def _end(self, run: Watched, footprint: Footprint, outcome: Outcome) -> None:
        if self._watched.pop(run, None):
            self._ended.append(_Ended(run.worker.pid, footprint.used, time.monotonic()))
            run.end(outcome)


def over_their_share(uses: dict[Watched, int], lacking: int, small: int) -> list[Watched]:
    """The runs to end so that `lacking` comes free.

    Tenants have equal shares, so the one that uses most is furthest over its own, and it gives up its largest run.
    """
    tenants: Counter[str] = Counter()
    for run, use in uses.items():
        tenants[run.claim.tenant] += use
    large, chosen = [run for run, use in uses.items() if use > small], []
    while lacking > 0 and large:
        large.remove(run := max(large, key=lambda run: (tenants[run.claim.tenant], uses[run])))
        chosen.append(run)
        tenants[run.claim.tenant] -= uses[run]
        lacking -= uses[run]
    return chosen


def _is_still_held(ended: _Ended, resource: Resource) -> bool:
    if resource == "disk":
        return time.monotonic() - ended.when < _REMOVAL_SECONDS
    try:
        return b"\nState:\tZ" not in Path(f"/proc/{ended.pid}/status").read_bytes()
    except OSError:
        return False


def _made_room(resource: Resource, use: int) -> Outcome:
    amount = f"{use:,}" if resource == "threads" else f"{use >> 20:,} MiB"
    message = f"the executor ran short of {resource}, and this run, with {amount}, was furthest over its share"
    return (
        Outcome("OUT_OF_MEMORY", 137, Failure("SharedMemory", message)) if resource == "memory" else past_limit(message)
    )
