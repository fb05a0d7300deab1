"""A stored session's worker, which is only a cache of the first steps of its record."""

import os
import re
import threading
import time
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from codemode._util.steps import Steps, off_loop
from codemode.precheck.check import Precheck
from codemode.record.store.lines import Key, Line
from codemode.result import ExecutionResult, Status
from codemode.runs.driver import Driver
from codemode.runs.host import Host, Shared
from codemode.runs.plan import End, Plan, Repeat
from codemode.runs.run import Run
from codemode.transport.link import Link

# An idle worker holds four descriptors, also once the executor has dropped it. Together they get a quarter of ours.
_MOST_IDLE = max(16, min(256, os.sysconf("SC_OPEN_MAX") // 16)) if hasattr(os, "sysconf") else 64
_CONCURRENT = re.compile(r"[Tt]hread|concurrent|multiprocessing|joblib|asyncio")


@dataclass
class Worker:
    """What one worker holds. It has no link until a step has reached it."""

    token: bytes  # That of its line.
    libraries: tuple[str, ...]
    losses: int  # How many of the line's lost spans it knows of.
    link: Link | None = None
    length: int = 0  # It has taken in, or passed over, this many steps.
    size: int = 0  # The bytes of their record.
    precheck: Precheck = field(default_factory=Precheck)
    may_interleave: bool = False  # Its code has threads or tasks, whose output comes in no fixed order.
    idle_since: float = 0

    def is_sound_for(self, line: Line, libraries: tuple[str, ...]) -> bool:
        """Whether all that it holds is still the beginning of the line's state."""
        undone = any(first <= self.length for first, _ in line.head.lost[self.losses :])
        is_prefix = self.token == line.token and self.length <= line.head.settled and not undone
        return is_prefix and self.libraries == libraries

    def close(self) -> None:
        """End its process, and forget its steps."""
        if self.link:
            self.link.close()
        self.link, self.length, self.size, self.precheck = None, 0, 0, Precheck()


class IdleWorkers:
    """Those of one client, in one process. A step takes its worker out, and puts it back only if all went well."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: dict[Key, Worker] = {}  # The one that has been idle longest comes first.

    def take(self, key: Key) -> Worker | None:
        """The session's worker, if it has one here."""
        with self._lock:
            return self._idle.pop(key, None)

    def put(self, key: Key, worker: Worker, max_idle: float) -> None:
        """Keep a worker, and close those that are too many or too old."""
        worker.idle_since = now = time.monotonic()
        with self._lock:
            stale = [self._idle.pop(key)] if key in self._idle else []
            for other_key, other in list(self._idle.items()):
                if len(self._idle) < _MOST_IDLE and now - other.idle_since < max_idle:
                    break
                stale.append(self._idle.pop(other_key))
            self._idle[key] = worker
        for other in stale:
            other.close()


_of_clients: WeakKeyDictionary[Shared, IdleWorkers] = WeakKeyDictionary()

if hasattr(os, "register_at_fork"):  # The workers stay the parent's.
    os.register_at_fork(after_in_child=_of_clients.clear)


def idle_workers(host: Host) -> IdleWorkers:
    """Those of the host's client and all its views."""
    return _of_clients.get(host.shared) or _of_clients.setdefault(host.shared, IdleWorkers())


@dataclass(kw_only=True)
class WorkerRun(Run):
    """One run on a stored session's worker. Unless the worker comes through it, `worker.link` is None afterwards."""

    worker: Worker
    repeat: Repeat | None = None

    @property
    def has_begun(self) -> bool:
        """Whether the script has reached the worker."""
        return bool(self.driver and self.driver.machine.clock.granted)

    @property
    def encoded_value(self) -> bytes | None:
        """The script's value, as it was sent."""
        return self.driver.machine.encoded_value if self.driver else None

    def _refusal(self) -> Steps[ExecutionResult | None]:
        if self.journal.entries:  # A step that is resumed isn't checked again.
            yield from self.tell_precheck()
        return (yield from super()._refusal())

    def tell_precheck(self) -> Steps[None]:
        """The check before a later step must know what this one defines."""
        yield off_loop(self.worker.precheck.find_problem, self.request.code, self.host.view)

    def _precheck(self) -> Precheck:
        return self.worker.precheck

    def _plan(self) -> Steps[Plan]:
        worker = self.worker
        worker.may_interleave = worker.may_interleave or bool(_CONCURRENT.search(self.request.code))
        self.request.libraries = [] if worker.link else list(worker.libraries)
        plan = yield from super()._plan()
        plan.in_session, plan.stored, plan.has_state, plan.repeat = True, True, worker.link is not None, self.repeat
        return plan

    def _connect(self) -> Link:
        return self.worker.link or self.host.shared.connection.open(session=True)

    def _follow(self, driver: Driver) -> Steps[End]:
        try:
            end = yield from driver.follow()
        except BaseException:
            driver.abort()
            self.worker.close()
            raise
        self.worker.link = driver.link
        if not end.link_is_sound and (self.has_begun or driver.machine.plan.has_state):
            self.worker.close()
        elif not end.link_is_sound and driver.link:
            driver.link.close()
            self.worker.link = None
        return end


def has_lost_its_worker(result: ExecutionResult) -> bool:
    """Whether the executor, and not the script, has ended the run."""
    return result.status is Status.CRASHED and bool(result.error and result.error.type == "SessionLost")
