"""Does what the run machine commands, and tells it what happens.

`follow` is written once, as steps. Its only waits are for the link, for a bell and for `on_output`, and each has
a blocking form and one for an event loop: those are the two drivers. So a waiting async run holds no thread.
"""

import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import copy_context
from functools import partial
from typing import Any

from codemode._util import steps, threads
from codemode._util.steps import Steps, Wait
from codemode._util.waiting import Bell
from codemode.calls.call import Job, Report
from codemode.runs.crew import TICK_SECONDS, Crew
from codemode.runs.machine import Machine
from codemode.runs.plan import Cancel, Connect, End, Event, Retrying, Settled, Show
from codemode.transport.link import Link, LinkEvent
from executor_sidecar.wire.messages import Piece

OnOutput = Callable[[str, str], Any]
_NEWS = (Settled, Retrying)
_LARGE_PIECE = 1 << 15  # Decoding more than this would hold an event loop up.


class Driver:
    """Drives one run. Its jobs run in copies of the context in which it was made."""

    def __init__(
        self,
        machine: Machine,
        home: threads.Home,
        *,
        connect: Callable[[], Link],
        do: Callable[[Job], Steps[Report]],
        needs_thread: Callable[[Job], bool],
        note: Callable[[Retrying | Settled], None],
        on_output: OnOutput | None,
    ) -> None:
        self.machine = machine
        self.link: Link | None = None
        self.context = copy_context()
        self._home = home
        self._connect = connect
        self._do = do
        self._needs_thread = needs_thread
        self._note = note
        self._on_output = on_output
        self._crew = Crew(self._do_here, self._report, self._flush, self._read_for_caller)
        self._lock = threading.Lock()  # Guards the machine, and writing to the link.
        self._reading = threading.Lock()
        self._bell = Bell()
        self._watched: Link | None = None
        self._to_show: deque[Show] = deque()
        self._end: End | None = None
        self._cancelled = self._aborted = self._in_large_payload = False

    def follow(self) -> Steps[End]:
        """See the run to its end. If this is interrupted, either call `abort` or follow again."""
        try:
            self._feed([])
            while True:
                if self._cancelled:
                    self._cancelled = False
                    self._feed([Cancel()])
                self._flush()
                if self._to_show:
                    yield from self._show(self._to_show.popleft())
                elif self._end and not self._reading.locked():
                    return self._end
                elif self._crew.lead and not self._end:
                    yield self._ringing(TICK_SECONDS)
                    # A lead that is inside the machine, as with a large batch of calls, isn't stuck.
                    if not self._lock.locked() and self._crew.review():
                        self._interrupt_reading()
                elif self._crew.is_short_handed:
                    self._crew.staff()
                else:
                    yield from self._listen()
        finally:
            self._unwatch()

    def cancel(self) -> None:
        """End the script, from any thread. A session keeps its state where it can."""
        self._cancelled = True
        self._home.cancel()
        self._alert()

    def mute(self) -> None:
        """The caller has gone, and wants no more output."""
        self._on_output = None

    def abort(self) -> None:
        """Drop the run where it stands."""
        self._aborted = True
        self._crew.jobs.clear()
        self._home.cancel()
        if self.link:
            self.link.close()

    def _listen(self) -> Steps[None]:
        if not self._reading.acquire(blocking=False):  # The last lead has yet to notice that it was replaced.
            self._interrupt_reading()
            yield self._ringing(TICK_SECONDS)
            return
        try:
            events: list[LinkEvent] = []
            if self.link and self.machine.listening:
                events = yield Wait(partial(self.link.receive, self._patience()), partial(self._receive, self.link))
            elif not self._end:
                yield self._ringing(self._patience())
            if self._is_heavy(events):
                self._unwatch()
                yield steps.off_loop(self._feed, events)
            else:
                self._feed(events)
        finally:
            self._reading.release()

    def _patience(self) -> float | None:
        wake_at = self.machine.wake_at
        return None if wake_at is None else min(max(wake_at - time.monotonic(), 0), 3600)

    def _ringing(self, timeout: float | None) -> Wait:
        self._unwatch()
        return steps.either(self._bell.wait, self._bell.wait_async, timeout)

    async def _receive(self, link: Link) -> list[LinkEvent]:
        if self._watched is not link:
            self._unwatch()
            if loop := threads.running_loop():
                link.watch(loop, self._bell.nudge)
                self._watched = link
        await self._bell.wait_async(self._patience())
        return link.receive(0)

    def _unwatch(self) -> None:
        if self._watched:
            self._watched.unwatch()
            self._watched = None

    def _is_heavy(self, events: list[LinkEvent]) -> bool:
        heavy = False
        for event in events if self._watched else ():
            if type(event) is Piece:
                heavy = heavy or self._in_large_payload or len(event.data) > _LARGE_PIECE
                self._in_large_payload = event.more
        return heavy

    def _show(self, show: Show) -> Steps[None]:
        try:
            if self._on_output:
                self._unwatch()
                yield steps.calling(self._on_output, show.stream, show.text, may_block=False)
        except Exception as error:  # The run has effects, so its result matters more than its echo.
            self.mute()
            warnings.warn(f"on_output raised {error!r} and is not called again in this run", stacklevel=1)

    # Any thread may call the methods below.

    def _feed(self, events: Iterable[Event]) -> bool:
        """True if the caller, who may be waiting, now has something to attend to."""
        with self._lock:
            if self._aborted:
                return False
            machine = self.machine
            before = machine.wake_at, machine.listening
            for command in machine.handle(events, time.monotonic()):
                if isinstance(command, Job):
                    if self._needs_thread(command):
                        self._crew.add(command)
                    else:
                        self._home.start(self._serve_async(command), self.context.copy())
                elif isinstance(command, _NEWS):
                    self._note(command)
                elif isinstance(command, Show):
                    self._to_show.append(command)
                elif isinstance(command, Connect):
                    if self.link:
                        self.link.close()
                    self.link = self._connect()
                elif isinstance(command, End):
                    self._end = command
                    self._crew.jobs.clear()
                elif self.link:
                    self.link.send(command)
            return bool(self._end or self._to_show) or before != (machine.wake_at, machine.listening)

    def _flush(self) -> None:
        with self._lock:
            if self.link and not (self._end or self._aborted):
                self.link.flush()

    def _alert(self) -> None:
        self._bell.ring()
        if not self._watched:
            self._interrupt_reading()

    def _interrupt_reading(self) -> None:
        if self.link and self._reading.locked():
            self.link.wake()

    def _do_here(self, job: Job) -> Report:
        report: Report = self.context.copy().run(threads.at_home, self._home, steps.run, self._do(job))
        return report

    def _report(self, report: Report) -> None:
        if self._feed([report]):
            self._alert()

    async def _serve_async(self, job: Job) -> None:
        if self._feed([await steps.run_async(self._do(job))]) or self._crew.jobs:
            self._alert()
        self._flush()

    def _read_for_caller(self, wait: bool) -> bool:
        """For the crew's lead. False hands the reading back."""
        goes_on = False
        if self._reading.acquire(blocking=False):
            try:
                if self.link and self.machine.listening and not (self._to_show or self._aborted):
                    goes_on = not self._feed(self.link.receive(self._patience() if wait else 0))
            finally:
                self._reading.release()
        if not goes_on:
            self._crew.lead = None
            self._bell.ring()
        return goes_on
