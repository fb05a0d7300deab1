"""The owner of the workers and the slots. It serves one desk, from one thread, and never reads a worker's bytes.

Embedded, it is a process of its own, so that limits hold whatever the host does. In the sidecar it is a thread.
"""

from __future__ import annotations

import logging
import os
import signal
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

from msgspec import structs

from executor_sidecar.conversation import orders
from executor_sidecar.conversation.refusals import RefusalError
from executor_sidecar.frames import Outcome
from executor_sidecar.frames.channel import Channel
from executor_sidecar.launch import change_scheduling
from executor_sidecar.server.admission import Admission
from executor_sidecar.server.exits import Exits
from executor_sidecar.server.logs import Log
from executor_sidecar.server.loop import Loop
from executor_sidecar.server.monitor import Monitor
from executor_sidecar.server.pool import Pool, handover
from executor_sidecar.server.watched import Lease, WatchedRun
from executor_sidecar.server.zygotes import Worker, Zygote
from executor_sidecar.wire import HEARTBEAT_SECONDS
from executor_sidecar.wire.messages import Description
from executor_sidecar.worker.plan import Exit, Special

if TYPE_CHECKING:
    from executor_sidecar.server.libraries import LibraryCache
    from executor_sidecar.settings.executor import ExecutorSettings

_TICK_SECONDS = 0.05
_STUCK_SECONDS = 5
# Killing and forking take a core each. So a quick run ends first, and a lone run's result is read first.
_QUICK_RUN_SECONDS = 0.005
_HEAD_START_SECONDS = 0.001
_NO_NODE = (
    "the executor has no Node.js. Install it so that `node` is on the executor's PATH, "
    "or build the image with `codemode docker build --node`"
)


class Supervisor:
    """Other threads may use `describe`, `can_start`, `libraries`, `log` and `loop.call_soon_threadsafe`."""

    def __init__(
        self, settings: ExecutorSettings, directory: str, zygote: Zygote, desk: Channel, *, confined: bool
    ) -> None:
        """Raises CannotConfineError."""
        self.settings = settings
        self.loop = Loop()
        self.log = Log(settings.log_level)
        self.pool = Pool(settings, directory, zygote, self.loop, self._tell, self.log, confined=confined)
        self.monitor = Monitor(settings, directory, self._heed_monitor, confined=confined)
        self.admission = Admission(settings, self.monitor, self._drop_idle_session)
        self._exits = Exits(self.loop)
        self._desk = desk
        self._runs: dict[int, WatchedRun] = {}
        self._idle: dict[int, Lease] = {}  # Sessions by worker, the longest idle first.
        self._leeway = -1
        self._is_ticking = self._is_expiring = False
        self._last_end = self._last_heartbeat = 0.0
        self._is_quiet = True  # Whether runs come singly, with pauses between them.
        self._libraries: LibraryCache | None = None
        self._lock = threading.Lock()

    @property
    def libraries(self) -> LibraryCache:
        """The cache of unpacked wheels."""
        from executor_sidecar.server.libraries import LibraryCache  # On use, to keep start-up short.

        with self._lock:
            if self._libraries is None:
                directory = self.settings.library_cache_dir or os.path.join(self.pool.plan.directory, "libraries")
                self._libraries = LibraryCache(str(directory), self.settings.max_library_cache_bytes)
            return self._libraries

    @property
    def can_start(self) -> bool:
        """False while its loop is held up, or workers can't be made or watched."""
        return self.pool.can_fork and self.monitor.thread.is_alive() and self.loop.busy_for() < _STUCK_SECONDS

    def serve(self) -> None:
        """Follow the desk's orders until it hangs up."""
        # An order would otherwise make this thread take the core from its sender, whose caller is waiting.
        change_scheduling(0, os.SCHED_OTHER, os.SCHED_BATCH)
        hung_up: list[bool] = []
        self.loop.listen(self._desk, self._follow, lambda: hung_up.append(True))
        self._publish_leeway()
        self.loop.run_until(lambda: hung_up)

    def describe(self) -> Description:
        """What this executor is and has. The first call reads every package's metadata."""
        from executor_sidecar.server.description import describe_python

        plan = self.pool.plan
        return structs.replace(
            describe_python(),
            javascript=bool(self.pool.node),
            landlock_abi=plan.landlock_abi,
            seccomp=plan.confined,
            load=structs.replace(self.admission.load(), warm_workers=self.pool.warm_workers),
        )

    def _drop_idle_session(self, reason: str, tenant: str | None) -> bool:
        """End the longest idle session that its host can rebuild, of this tenant or of any. False if there is none."""
        for lease in self._idle.values():
            if lease.claim.stored and tenant in (None, lease.claim.tenant):
                self._drop(lease, reason)
                return True
        return False

    def _tell(self, notice: orders.Notice, descriptors: Sequence[int] = ()) -> None:
        self._desk.send(notice, descriptors)

    def _follow(self, told: list[orders.Order], _: list[int]) -> None:
        for order in told:
            match order:
                case orders.Ask():
                    self._ask(order)
                case orders.Begin() if run := self._runs.get(order.run):
                    self._begin(run, order)
                case orders.Due() if (run := self._runs.get(order.run)) and run.began:
                    run.deadline, run.in_session = order.deadline, order.session
                case orders.End() if run := self._runs.get(order.run):
                    self._end(run, order.status, keep=order.keep)
                case orders.Release(worker) if worker in self._idle:
                    self._release(self._idle.pop(worker))
                case orders.Release(worker) if spare := self.pool.workers.get(worker):
                    self.pool.retire(spare)
                case orders.Want(preload):
                    self.pool.refill(preload)
                case orders.AskExit() if run := self._runs.get(order.run):
                    self._exits.await_exit(run.worker, partial(self._report_exit, run))
                case orders.Describe():
                    self.loop.in_thread(
                        self.describe, lambda found: self._tell(orders.Described(found, self.can_start))
                    )

    # A run's life.

    def _ask(self, ask: orders.Ask) -> None:
        self._is_quiet = not self._runs and time.monotonic() - self._last_end > _QUICK_RUN_SECONDS
        if ask.worker and ask.worker not in self._idle:
            return  # The session has just been dropped, and the desk told.
        lease = self._idle.pop(ask.worker) if ask.worker else Lease(ask.claim, self._drop_soon)
        self.monitor.remove(lease)
        lease.claim = ask.claim
        self._runs[ask.run] = run = WatchedRun(ask, lease, self.loop)
        if not self._is_ticking:
            self._is_ticking = True
            self.loop.call_later(_TICK_SECONDS, self._tick)
        if ask.taken:
            self.admission.take(ask.claim)
            return
        if ask.node and not self.pool.node:
            self._refuse(run, RefusalError("REJECTED", _NO_NODE))
            return
        if ask.claim.opens_session:
            lease.releases.append(partial(self.admission.close_session, ask.claim))
        self.admission.enter(ask.claim, partial(self._take_turn, run))
        self._publish_leeway()

    def _take_turn(self, run: WatchedRun, refusal: RefusalError | None) -> None:
        ask = run.ask
        if refusal:
            self._refuse(run, refusal)
        elif ask.node:
            self.pool.fork("", self.pool.rights_for_node(), partial(self._hand_over, run))
        elif ask.wheels:
            self.loop.in_thread(partial(self._unpack, ask), partial(self._fork_with_wheels, run))
        else:
            self._tell(orders.Granted(ask.run))

    def _unpack(self, ask: orders.Ask) -> tuple[ExitStack, orders.Preload, Special] | RefusalError:
        try:
            with ExitStack() as in_use:
                cache, digests = self.libraries, [wheel.sha256 for wheel in ask.wheels]
                in_use.enter_context(cache.in_use(digests))
                cache.add_files(ask.wheels)
                # A zygote that has loaded one version of a package can't serve a run that brings another.
                preload = "" if cache.replaces_installed(ask.wheels) else ask.preload
                return in_use.pop_all(), preload, Special(libraries=list(map(cache.path, digests)))
        except RefusalError as refusal:
            return refusal
        except Exception as error:  # Whatever it was, the run must get an answer.
            return RefusalError("INVALID_ARGUMENT", f"a wheel can't be unpacked: {error}")

    def _fork_with_wheels(
        self, run: WatchedRun, unpacked: tuple[ExitStack, orders.Preload, Special] | RefusalError
    ) -> None:
        if isinstance(unpacked, RefusalError):
            self._refuse(run, unpacked)
        elif run.is_over:
            unpacked[0].close()
        else:
            run.lease.releases.append(unpacked[0].close)
            self.pool.fork(*unpacked[1:], partial(self._hand_over, run))

    def _hand_over(self, run: WatchedRun, worker: Worker | str, descriptors: list[int]) -> None:
        if isinstance(worker, str):
            self._refuse(run, RefusalError("UNAVAILABLE", worker))
            return
        self._tell(handover(worker, "", run.ask.run), descriptors)
        if run.is_over:
            self.pool.retire(worker)
        else:
            run.lease.attach(worker, self.settings.max_memory_bytes)

    def _refuse(self, run: WatchedRun, refusal: RefusalError) -> None:
        """The desk answers with End, which frees what the run holds."""
        self._tell(orders.Refused(run.ask.run, refusal.code, str(refusal)))
        self._note("run_refused", run.claim, correlation_id=run.ask.correlation_id, reason=str(refusal))

    def _begin(self, run: WatchedRun, begin: orders.Begin) -> None:
        run.worker = worker = self.pool.workers[begin.worker]
        run.began = time.monotonic()
        run.lease.attach(worker, self.settings.max_memory_bytes)
        self.monitor.add(run)
        if (supply := self.pool.take(worker)) is not None:
            if begin.last or not self._is_quiet:
                self.pool.refill(supply, is_awaited=begin.last and not self._is_quiet)
            else:
                self.loop.call_later(_QUICK_RUN_SECONDS, partial(self.pool.refill, supply))

    def _report_exit(self, run: WatchedRun, ended: Exit) -> None:
        if run.worker.zygote.is_lost and not run.verdict:
            self._refuse(run, RefusalError("UNAVAILABLE", "the zygote process has ended"))
        else:
            run.worker.signal(signal.SIGKILL)  # It may have closed its link and gone on.
            oom_killer_ran = self._exits.was_killed_for_memory(ended, by_verdict=bool(run.verdict))
            self._tell(orders.Exited(run.ask.run, run.verdict, ended.code, oom_killer_ran, ended.peak_memory_bytes))

    def _end(self, run: WatchedRun, status: str, *, keep: bool) -> None:
        ask, lease = run.ask, run.lease
        del self._runs[ask.run]
        run.is_over, self._last_end = True, time.monotonic()
        self.monitor.remove(run)
        if keep and lease.has_worker:
            self._idle[lease.worker.id], lease.idle_since = lease, self._last_end
            self.monitor.add(lease, idle=True)
            if run.verdict:  # It came just after the step's own end.
                self._drop(lease, _reason_for(run.verdict))
            elif not self._is_expiring:
                self._expire_idle_sessions()
        elif self._is_quiet and status == "OK" and not run.in_session:
            self.loop.call_later(_HEAD_START_SECONDS, partial(self._release, lease))
        else:
            self._release(lease)
        self.admission.leave(ask.claim)
        if run.began:
            ms = round(1000 * (self._last_end - run.began), 1)
            why = {"reason": _reason_for(run.verdict)} if run.verdict else {}
            self._note("run_finished", ask.claim, correlation_id=ask.correlation_id, status=status, ms=ms, **why)

    def _note(self, event: str, claim: orders.Claim, **fields: object) -> None:
        if claim.tenant:
            fields["tenant"] = claim.tenant
        self.log(event, logging.INFO, **fields)

    def _release(self, lease: Lease) -> None:
        self.monitor.remove(lease)
        if lease.has_worker:
            self.pool.retire(lease.worker)
        for release in lease.releases:
            release()

    # What time brings.

    def _tick(self) -> None:
        self.admission.tick()
        for run in self._runs.values():
            run.enforce_deadline()
        self._publish_leeway()
        if (now := time.monotonic()) - self._last_heartbeat > HEARTBEAT_SECONDS / 2 and not self._desk.is_clogged:
            self._last_heartbeat = now
            self._tell(orders.Heartbeat())
        self._is_ticking = bool(self._runs)
        if self._is_ticking:
            self.loop.call_later(_TICK_SECONDS, self._tick)

    def _heed_monitor(self) -> bool:
        """On the monitor's thread. Runs that wait for a slot may go in on what it has just seen."""
        if has_queue := self.admission.has_queue:
            self.loop.call_soon_threadsafe(self.admission.tick)
        return has_queue

    def _publish_leeway(self) -> None:
        if self._leeway != (leeway := self.admission.unasked):
            self._leeway = leeway
            self._tell(orders.Leeway(leeway))

    def _expire_idle_sessions(self) -> None:
        limit = self.settings.session_idle_timeout
        self._is_expiring = False
        while self._idle and not self._is_expiring:
            lease = next(iter(self._idle.values()))
            if (left := lease.idle_since + limit - time.monotonic()) > 0:
                self._is_expiring = True
                self.loop.call_later(min(left, 3600), self._expire_idle_sessions)
            else:
                self._drop(lease, f"it was idle for {limit:g} s (session_idle_timeout)")

    def _drop_soon(self, lease: Lease, outcome: Outcome) -> None:
        self.loop.call_soon_threadsafe(lambda: self._drop(lease, _reason_for(outcome)))

    def _drop(self, lease: Lease, reason: str) -> None:
        if self._idle.pop(lease.worker.id, None):
            self._tell(orders.Dropped(lease.worker.id, reason))
            self._release(lease)
            self._note("session_dropped", lease.claim, reason=reason)


def _reason_for(verdict: Outcome) -> str:
    if verdict.error:
        return verdict.error.message
    return f"it passed its limit on {'time' if verdict.status == 'TIMEOUT' else 'memory (max_memory_bytes)'}"
