"""The threads that do one run's blocking jobs.

Handing work to another thread costs more than a quick tool does. So one thread, the lead, does job after job and
reads the link in between, while the run's caller only watches. When the lead gets stuck, in a slow tool or on a
quiet link, the caller takes the reading back and gives each waiting job a thread.
"""

import time
from collections import deque
from collections.abc import Callable
from functools import partial

from codemode._util import threads
from codemode.calls.call import Job, Report, Stage

TICK_SECONDS = 0.002  # How often the caller checks whether the lead is stuck.
_LATE_SECONDS = 1.5 * TICK_SECONDS
_STUCK_SECONDS = 0.001
_QUIET_SECONDS = 0.01  # How long the lead may wait for the next call. Over a network, that takes a round trip.
_QUICK_SECONDS = 0.0002  # A job that takes longer is presumed to wait for something.
_QUICK_STREAK = 16  # After this many quick jobs, a slow one more likely met the garbage collector or the scheduler.


class Crew:
    """`do` does a job, `report` tells the machine, and `flush` sends the replies.

    `read(wait)` reads the link, or is False to end the lead.
    """

    def __init__(
        self,
        do: Callable[[Job], Report],
        report: Callable[[Report], None],
        flush: Callable[[], None],
        read: Callable[[bool], bool],
    ) -> None:
        self._do = do
        self._report = report
        self._flush = flush
        self._read = read
        self.jobs: deque[Job] = deque()
        self.lead: object | None = None
        self._starting: set[object] = set()
        self._working: set[object] = set()
        self._progress_at = self._reviewed_at = 0.0
        self._listener: object | None = None

    @property
    def is_short_handed(self) -> bool:
        """Whether more jobs wait than threads are on their way."""
        return len(self.jobs) > len(self._starting)

    def add(self, job: Job) -> None:
        """Queue a job. A call that has begun goes ahead of those that haven't."""
        if job.stage is Stage.CHECKING:
            self.jobs.append(job)
        else:
            self.jobs.appendleft(job)

    def staff(self) -> None:
        """For the caller, when there is no lead: see that the queued jobs get done."""
        # Beside a slow call, a lone job is likely to be slow too, and a lead would only keep the link unread.
        self._reviewed_at = time.monotonic()
        self._hire(as_lead=len(self.jobs) > 1 or not self._working)

    def review(self) -> bool:
        """For the caller, at each tick: replace a lead that is stuck. True if it was."""
        patience = _QUIET_SECONDS if self._listener is self.lead and not self.jobs else _STUCK_SECONDS
        last_review, self._reviewed_at = self._reviewed_at, (now := time.monotonic())
        if self._starting or now - self._progress_at < patience:
            return False
        if now - last_review > _LATE_SECONDS and self._progress_at > last_review:
            return False  # What held this tick up, such as the garbage collector, held the lead up too.
        self.lead = None
        for place in range(len(self.jobs)):
            self._hire(as_lead=place == 0)
        return True

    def _hire(self, as_lead: bool = False) -> None:
        self._starting.add(worker := object())
        if as_lead:
            self.lead = worker
        threads.spawn(partial(self._work, worker))

    def _work(self, me: object) -> None:
        self._progress_at = read_at = time.monotonic()
        self._starting.discard(me)
        quick_jobs = 0  # Since the last slow one.
        while True:
            try:
                job = self.jobs.popleft()
            except IndexError:
                if not self._read_as_lead(me, wait=True):
                    return
                read_at = time.monotonic()
                continue
            if self.jobs and self.lead is None and not self._starting:
                self._hire()
            self._working.add(me)
            began = time.monotonic()
            outcome = self._do(job)
            # Without the wait for the machine: threads that queue for it would look slow, and hire more.
            was_quick = time.monotonic() - began < _QUICK_SECONDS
            self._report(outcome)
            now = time.monotonic()
            self._working.discard(me)
            quick_jobs += 1
            if not was_quick:
                if quick_jobs < _QUICK_STREAK and len(self.jobs) > 1 + len(self._starting):
                    self._hire()
                quick_jobs = 0
            if self.lead is me:
                self._progress_at = now
                if now - read_at > _STUCK_SECONDS and self.jobs:
                    self._read_as_lead(me, wait=False)
                    read_at = now
                continue
            self._flush()
            if self.lead and job.stage is Stage.RUNNING and was_quick:
                return  # Two threads on quick tools would only fight over the interpreter.

    def _read_as_lead(self, me: object, wait: bool) -> bool:
        self._flush()
        if self.lead is not me:
            return False
        self._listener = me
        if not self._read(wait):
            return False
        self._listener = None
        self._progress_at = time.monotonic()
        return True
