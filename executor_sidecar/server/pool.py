"""Keeping zygotes alive, and a supply of spare workers from each."""

from __future__ import annotations

import logging
import os
import select
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import count
from typing import TYPE_CHECKING

from msgspec import msgpack, structs

from executor_sidecar.conversation.orders import Barren, Handover, Notice, Preload
from executor_sidecar.frames import Job, Kind, frame
from executor_sidecar.server import requirements
from executor_sidecar.server.logs import Log
from executor_sidecar.server.loop import Loop
from executor_sidecar.server.requirements import CannotConfineError
from executor_sidecar.server.zygotes import Worker, Zygote
from executor_sidecar.worker.plan import Born, Exit, Fork, Plan, Report, Retire, Special, Stillborn

if TYPE_CHECKING:
    from executor_sidecar.settings.executor import ExecutorSettings

# The more a zygote has loaded, the slower it forks. So there are several, each started when a script first
# imports one of its packages.
_FRAMES = ("numpy", "numpy.random", "pandas")
_PLOTS = (*_FRAMES, "matplotlib.pyplot")
_SCIENCE = (
    *_PLOTS,
    *(f"scipy.{name}" for name in ("interpolate", "optimize", "sparse", "stats")),
    *(f"sklearn.{name}" for name in ("cluster", "ensemble", "linear_model", "metrics", "model_selection")),
    "seaborn",
)
_MODULES: dict[Preload, tuple[str, ...]] = {"": (), "frames": _FRAMES, "plots": _PLOTS, "science": _SCIENCE}
_HEAVY_SPARES = 2
# What most scripts for these zygotes do in some form. It prints nothing and leaves no state.
_DATA_REHEARSAL = """
import pandas as pd
frame = pd.DataFrame({"key": ["a", "b"], "count": [1, 2], "share": [0.5, 1.5]})
len(frame[frame.share > 0].groupby("key")["count"].sum().sort_values().to_dict())
"""
_MAX_FAILURES = 3  # In a row, before waiting runs are turned away.
_RETRY_SECONDS = 0.05
_CHECK_SECONDS = 0.25
_RECOVERY_SECONDS = 1


@dataclass(eq=False)
class _Supply:
    """The spares of one kind, and the zygote that now forks them."""

    preload: Preload
    size: int
    zygote: Zygote | None = None
    spares: set[int] = field(default_factory=set)  # Ordered or at the desk, and not yet used.
    failures: int = 0


class Pool:
    """Nothing in it waits, apart from `prove_confinement` and `close`. Spares go to `announce` as they are born."""

    def __init__(
        self,
        settings: ExecutorSettings,
        directory: str,
        first: Zygote,
        loop: Loop,
        announce: Callable[[Notice, list[int]], object],
        log: Log,
        *,
        confined: bool,
    ) -> None:
        """Adopt `first` as the lean zygote. Raises CannotConfineError."""
        if confined:
            requirements.check_processor()
        abi = requirements.landlock_abi(single_tenant=settings.single_tenant) if confined else 0
        self.plan = Plan(
            directory=directory,
            confined=confined,
            landlock_abi=abi,
            seccomp_filter=requirements.seccomp_filter(abi) if confined else b"",
            max_memory_bytes=settings.max_memory_bytes,
            max_disk_bytes=settings.max_disk_bytes,
            blocked_imports=settings.blocked_imports if confined else [],
            allowed_imports=settings.allowed_imports if confined else None,
            blocked_calls=settings.blocked_calls if confined else [],
        )
        self.workers: dict[int, Worker] = {}
        self._loop = loop
        self._announce = announce
        self._log = log
        self._numbers = count(1)
        self._supplies = {name: _Supply(name, _HEAVY_SPARES if name else settings.warm_workers) for name in _MODULES}
        self._zygotes: dict[Zygote, _Supply] = {}  # Also those that were replaced, while their workers last.
        self._is_checking = self._is_recovering = False
        self._adopt(first, self._supplies[""])

    @cached_property
    def node(self) -> str:
        """The path of Node.js; empty if this machine has none."""
        found = shutil.which("node")
        return os.path.realpath(found) if found else ""

    @property
    def warm_workers(self) -> int:
        """How many spares it aims to have."""
        return sum(supply.size for supply in self._supplies.values() if supply.zygote)

    @property
    def can_fork(self) -> bool:
        """False while the latest attempts at a plain spare have all failed."""
        return self._supplies[""].failures < _MAX_FAILURES

    def prove_confinement(self) -> None:
        """Run an empty script in a worker. Raises CannotConfineError."""
        born: list[tuple[Worker | str, list[int]]] = []
        self.fork("", None, lambda *arguments: born.append(arguments))
        self._loop.run_until(lambda: born)
        worker, descriptors = born[0]
        if isinstance(worker, str):
            raise CannotConfineError(worker)
        self.refill("")
        link, _, stderr = descriptors
        poller = select.poll()
        poller.register(link, select.POLLIN)
        try:
            os.write(link, frame(Kind.JOB, msgpack.encode(Job())))
            poller.poll()
            answer = os.read(link, 1)
        except OSError:
            answer = b""
        complaint = "" if answer else os.read(stderr, 1 << 16).decode(errors="replace").strip() or "?"
        for descriptor in descriptors:
            os.close(descriptor)
        self.retire(worker)
        if complaint:
            raise CannotConfineError(f"a worker couldn't confine itself ({complaint.splitlines()[-1]})")

    def refill(self, preload: Preload, *, is_awaited: bool = False) -> None:
        """Order the spares that are missing. They are awaited if the desk has none left."""
        supply = self._supplies[preload]
        for _ in range(supply.size - len(supply.spares)):
            supply.spares.add(number := next(self._numbers))
            self._order(supply, Fork(number, None, is_awaited), None)

    def fork(
        self, preload: Preload, special: Special | None, then: Callable[[Worker | str, list[int]], object]
    ) -> None:
        """Order a worker for one run. `then` gets it with its descriptors, or else the reason why there is none."""
        self._order(self._supplies[preload], Fork(next(self._numbers), special, True), then)

    def take(self, worker: Worker) -> Preload | None:
        """Note that a worker is in use. If it was a spare, this gives the supply to refill."""
        supply = self._zygotes.get(worker.zygote)
        if supply is None or worker.id not in supply.spares:
            return None
        supply.spares.remove(worker.id)
        return supply.preload

    def retire(self, worker: Worker) -> None:
        """End a worker, if that hasn't been done."""
        if self.workers.pop(worker.id, None):
            self.take(worker)
            worker.retire()
            self._close_if_spent(worker.zygote)

    def rights_for_node(self) -> Special:
        """What a worker needs to run JavaScript."""
        return Special(
            node=self.node, seccomp_filter=requirements.seccomp_filter(self.plan.landlock_abi, may_exec=True)
        )

    def close(self) -> None:
        """End every zygote and worker, and wait for that."""
        for zygote in self._zygotes:
            zygote.channel.hang_up()
        for zygote in self._zygotes:
            zygote.close()

    def _order(self, supply: _Supply, order: Fork, then: Callable[[Worker | str, list[int]], object] | None) -> None:
        try:
            zygote = supply.zygote or self._adopt(Zygote(), supply)
        except OSError as error:
            self._miss(supply, order.number, then, f"can't start a zygote: {error.strerror}")
            return
        zygote.fork(order, then)
        if not self._is_checking:
            self._is_checking = True
            self._loop.call_later(_CHECK_SECONDS, self._replace_the_stuck)

    def _adopt(self, zygote: Zygote, supply: _Supply) -> Zygote:
        directory = os.path.join(self.plan.directory, os.urandom(4).hex())
        plan = structs.replace(self.plan, directory=directory, preload=_MODULES[supply.preload])
        if supply.preload:
            plan.rehearsal = _DATA_REHEARSAL
        zygote.begin(plan)
        supply.zygote, self._zygotes[zygote] = zygote, supply
        self._loop.listen(zygote.channel, partial(self._take_report, zygote), partial(self._mourn, zygote))
        return zygote

    def _take_report(self, zygote: Zygote, report: Report, descriptors: list[int]) -> None:
        supply, zygote.silent_since = self._zygotes[zygote], time.monotonic()
        match report:
            case Born():
                self._welcome(zygote, supply, report, descriptors)
            case Stillborn(number, reason, remains):
                if remains:
                    zygote.channel.send(remains)
                if number in zygote.unborn:
                    self._miss(supply, number, zygote.unborn.pop(number), f"can't make a worker: {reason}")
            case Exit(pid) if asker := zygote.exit_askers.pop(pid, None):
                asker(report)

    def _welcome(self, zygote: Zygote, supply: _Supply, born: Born, descriptors: list[int]) -> None:
        try:
            link = os.dup(descriptors[0]) if len(descriptors) == 3 else None
        except OSError:
            link = None
        if link is None or born.number not in zygote.unborn:
            # It ends by itself once its link is closed.
            for descriptor in descriptors if link is None else (*descriptors, link):
                os.close(descriptor)
            remains = Retire(born.pid, (born.work, born.home))
            self._take_report(zygote, Stillborn(born.number, "too many open files", remains), [])
            return
        worker = Worker(born.number, born.pid, born.work, born.home, born.max_data_bytes, zygote, link)
        self.workers[worker.id] = worker
        zygote.workers.add(worker)
        zygote.is_fertile, supply.failures = True, 0
        if then := zygote.unborn.pop(born.number):
            then(worker, descriptors)
        else:
            self._announce(handover(worker, supply.preload), descriptors)

    def _miss(
        self, supply: _Supply, number: int, then: Callable[[Worker | str, list[int]], object] | None, reason: str
    ) -> None:
        """A worker was ordered and won't come. That touches no other."""
        if then:  # Only spares bear on health, as only they are tried again while no run comes.
            then(reason, [])
            return
        supply.spares.discard(number)
        supply.failures += 1
        if supply.failures == _MAX_FAILURES:
            self._log("cannot_make_workers", logging.WARNING, reason=reason)
        if supply.failures < _MAX_FAILURES:
            self._loop.call_later(_RETRY_SECONDS, partial(self.refill, supply.preload))
        else:
            self._announce(Barren(supply.preload, reason), [])
        if not (supply.preload or self.can_fork or self._is_recovering):
            self._is_recovering = True
            self._loop.call_later(_RECOVERY_SECONDS, self._recover)

    def _recover(self) -> None:
        """An executor that is reported unhealthy gets no runs, so it has to try again by itself."""
        self._is_recovering = False
        self.refill("")

    def _mourn(self, zygote: Zygote) -> None:
        """The zygote has died, and its workers with it."""
        zygote.is_lost = True
        while zygote.exit_askers:
            pid, asker = zygote.exit_askers.popitem()
            asker(Exit(pid))
        self._replace(
            zygote, "the zygote process has ended" if zygote.is_fertile else "the zygote process didn't start"
        )

    def _replace_the_stuck(self) -> None:
        for zygote in [zygote for zygote in self._zygotes if zygote.is_stuck()]:
            zygote.nudge()  # It still has to reap the workers of runs that are under way.
            self._replace(zygote, "the zygote process is stuck")
        self._is_checking = any(zygote.unborn for zygote in self._zygotes)
        if self._is_checking:
            self._loop.call_later(_CHECK_SECONDS, self._replace_the_stuck)

    def _replace(self, zygote: Zygote, reason: str) -> None:
        supply, unborn, zygote.unborn = self._zygotes[zygote], zygote.unborn, {}
        if supply.zygote is zygote:
            supply.zygote = None
            supply.spares.clear()
            for number, then in unborn.items():
                if then or not zygote.is_fertile:
                    self._miss(supply, number, then, reason)
            if zygote.is_fertile:
                self._log("zygote_replaced", logging.WARNING, reason=reason)
                self.refill(supply.preload)
        self._close_if_spent(zygote)

    def _close_if_spent(self, zygote: Zygote) -> None:
        supply = self._zygotes.get(zygote)
        if supply and supply.zygote is not zygote and (zygote.is_lost or not zygote.workers):
            del self._zygotes[zygote]
            self._loop.close(zygote.channel)
            self._loop.in_thread(zygote.close)


def handover(worker: Worker, preload: Preload, run: int = 0) -> Handover:
    """What a desk is told of a worker."""
    return Handover(worker.id, worker.pid, worker.work, worker.max_data_bytes, preload, run)
