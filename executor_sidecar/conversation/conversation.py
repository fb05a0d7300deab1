"""A series of runs, or the steps of one session, from the asking for a slot to the last file."""

from __future__ import annotations

import math
import select
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from executor_sidecar.conversation import endings, intake, orders
from executor_sidecar.conversation.desk import Desk, Mail, Ticket
from executor_sidecar.conversation.refusals import RefusalError, invalid
from executor_sidecar.conversation.run import Run
from executor_sidecar.conversation.waiting import NOTHING, LoopWatch, Poller
from executor_sidecar.conversation.worker import Worker
from executor_sidecar.frames import Kind, frame
from executor_sidecar.wire import HEARTBEAT_SECONDS, PIECE_BYTES, pieces
from executor_sidecar.wire.messages import ExecutorMessage, Finished, HostMessage, Limits, Reply, Start, Started, Stop

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

# Refusing a conversation would end its session, so these only reject the step.
_STEP_REFUSALS = ("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED")
_FILE_COST = 16 << 10  # What making one file counts as, toward a pause.


class Conversation:
    """It has no thread, and only `receive` waits. Its methods are those of codemode.transport.link.Link.

    Once `refusal` is set it is over, and `receive` gives what was left.
    """

    def __init__(self, desk: Desk, terms: intake.Terms) -> None:
        self.refusal: RefusalError | None = None
        self._desk = desk
        self._terms = terms
        self._lock = threading.RLock()  # Never held while waiting.
        self._events: list[ExecutorMessage] = []
        self._mail: deque[Mail] = deque()
        self._poller = Poller()
        self._watch: LoopWatch | None = None
        self._worker: Worker | None = None
        # A run has a ticket throughout. It waits for its place, takes its files, runs, and gives its files.
        self._ticket: Ticket | None = None
        self._start: Start | None = None
        self._chore: Iterator[object] | None = None  # Moving files, a share at each `receive`.
        self._run: Run | None = None
        self._on_placed: Callable[[], object] | None = None
        self._asked_at = self._queued_ms = 0.0

    @property
    def is_busy(self) -> bool:
        """Whether a run waits or is under way."""
        return self._ticket is not None

    @property
    def is_waiting(self) -> bool:
        """Whether a run has yet to get its place."""
        with self._lock:
            return self._ticket is not None and not self._ticket.has_begun

    @property
    def has_session(self) -> bool:
        """Whether a worker is kept for the next step."""
        return self._worker is not None and self._ticket is None

    @property
    def unsent_bytes(self) -> int:
        """How much the script has yet to read."""
        return worker.unsent_bytes if (worker := self._worker) and self._run else 0

    def send(self, message: HostMessage) -> None:
        """Begin a run, or pass a message to the one that is under way."""
        with self._lock:
            if (run := self._run) and not run.outcome and type(message) is not Start:
                run.send(message)
                if type(message) is not Reply:
                    self.wake()
            elif type(message) is Start:
                self.reserve(message)
            elif type(message) is Stop and self._start:
                self._withdraw(endings.stopped(session_alive=self._start.session), message.reason.upper())

    def flush(self) -> None:
        """Write what is queued. `receive` writes what doesn't fit now."""
        with self._lock:
            if self._run and self._run.flush():
                self.wake()

    def receive(self, timeout: float | None) -> list[ExecutorMessage]:
        """The events that are ready, waiting up to `timeout` for the first. It may return none, and early."""
        run, poller = self._run, self._poller
        if timeout != 0:
            patience = self._patience()
            timeout = patience if timeout is None or timeout > patience else max(timeout, 0)
        try:
            ready = poller.wait(run.interest if run else NOTHING, timeout or 0)
        except OSError as error:
            self.close(RefusalError("RESOURCE_EXHAUSTED", f"can't wait for the worker: {error.strerror}"))
            ready = []
        with self._lock:
            if run and run is self._run:
                run.step(ready, self._events)
            if self._mail or self._chore or (self._run and self._run.outcome):
                self._advance()
            events = self._events.copy()
            self._events.clear()
            if self._watch and self.refusal:
                self._watch.update(NOTHING, HEARTBEAT_SECONDS)
            elif self._watch:
                self._watch.update(self._run.interest if self._run else NOTHING, self._patience())
        return events

    def wake(self) -> None:
        """Make the `receive` that is under way return now, or else the next one."""
        if watch := self._watch:
            watch.wake()
        else:
            self._poller.wake()

    def watch(self, loop: AbstractEventLoop, ready: Callable[[], object]) -> None:
        """Have the loop call `ready` whenever `receive(0)` is due."""
        self._watch = LoopWatch(loop, ready)
        self._watch.wake()

    def unwatch(self) -> None:
        """End `watch`."""
        watch, self._watch = self._watch, None
        if watch:
            watch.stop()

    def close(self, refusal: RefusalError) -> None:
        """End the conversation, and any script or session on it."""
        with self._lock:
            if self.refusal:
                return
            self.refusal = refusal
            if self._ticket:
                self._desk.end(self._ticket, "CANCELLED", keep=False)
            elif self._worker:
                self._desk.release(self._worker)
            self._ticket = self._start = self._chore = self._run = self._worker = None
            self.wake()
            self._poller = Poller()  # The old one holds descriptors open.

    # For the sidecar, whose uploads and replies arrive in pieces.

    def reserve(self, start: Start, on_placed: Callable[[], object] | None = None) -> None:
        """Ask for a run's place. With `on_placed`, it then waits for `write_files` and `go`."""
        with self._lock:
            if self._mail:  # The session's worker may have been dropped.
                self._advance()
            if self.refusal:
                return
            if self._ticket:
                self.close(invalid("a stream carries one run at a time"))
                return
            self._start, self._on_placed, self._asked_at = start, on_placed, time.monotonic()
            worker, self._queued_ms = self._worker, 0
            try:
                if worker and worker.has_hung_up():
                    self._advance()  # The supervisor may have said why.
                    raise RefusalError("NOT_FOUND", "its worker was ended while it was idle")
                ask = self._terms.ask_for(start, next(self._desk.numbers), worker.id if worker else 0)
                self._ticket = ticket = Ticket(ask, self, worker)
                if self._desk.enter(ticket):
                    self._take_place(ticket)
            except RefusalError as refusal:
                self.refuse(refusal)

    def write_files(self, files: Callable[[Limits], Iterable[tuple[str, Iterable[bytes]]]]) -> None:
        """Write a placed run's files as they arrive, which may wait. Raises RefusalError."""
        with self._lock:
            ticket, worker = self._ticket, self._worker
        if ticket and worker:
            limits = ticket.ask.claim.limits
            deque(intake.write_files(files(limits), limits, worker.workspace), maxlen=0)

    def go(self) -> None:
        """Start the placed run's script. Raises RefusalError."""
        with self._lock:
            ticket, start, worker = self._ticket, self._start, self._worker
            if not (ticket and start and worker):
                return
            settings, limits = self._terms.settings, ticket.ask.claim.limits
            own_timeout, timeout = self._terms.timeouts(start, limits)
            for part in intake.opening_frames(start, limits, own_timeout):
                worker.queue(part)
            less_memory = settings.max_memory_bytes - limits.max_memory_bytes
            if less_memory or limits.max_disk_bytes < settings.max_disk_bytes:
                worker.lower_limits(less_memory, limits.max_disk_bytes)
            due = orders.Due(ticket.ask.run, time.monotonic() + timeout, start.session)
            if ticket.has_begun:
                self._desk.tell(due)
            else:
                self._desk.begin(ticket, due)
            worker.flush()  # Before the rest, so that it works while we get ready to listen.
            if ticket.ask.worker:
                worker.signal(signal.SIGCONT)
            self._start, self._run = None, Run(self._desk, worker, due, timeout, limits, settings.max_approval_wait)
            self._run.flush()
            self._events.append(Started(timeout, limits, dialect=True))
            self.wake()

    def forward(self, replies: Iterable[tuple[int, bytes, bool]]) -> None:
        """Pass on pieces of replies, as (id, data, more), and wait until the script has read most of them."""
        with self._lock:
            if not (self._run and (worker := self._worker)):
                return
            for call_id, data, more in replies:
                worker.queue(frame(Kind.REPLY, data, call_id, more))
        self.flush()
        while self.unsent_bytes > PIECE_BYTES:
            poller = select.poll()
            poller.register(worker.link, select.POLLOUT)
            poller.poll(50)
            self.flush()

    def refuse(self, refusal: RefusalError) -> None:
        """End the run that is being prepared, and the conversation too unless that would cost a session its state."""
        with self._lock:
            has_state = bool(self._ticket.ask.worker if self._ticket else self._worker)
            if self._start and (refusal.code == "REJECTED" or (has_state and refusal.code in _STEP_REFUSALS)):
                self._withdraw(endings.rejected(refusal, session_alive=self._start.session), "REJECTED")
            else:
                self.close(refusal)

    # For the desk.

    def post(self, mail: Mail) -> None:
        """Take news from another thread."""
        self._mail.append(mail)
        self.wake()

    def disown(self, refusal: RefusalError) -> None:
        """End in a forked child, where another thread may have held the lock."""
        self._lock, self._watch, self._poller = threading.RLock(), None, Poller()
        self.close(refusal)

    def _patience(self) -> float:
        if self._events or self._mail or self._chore or self.refusal:
            return 0
        if run := self._run:
            return 0 if run.outcome else run.patience()
        return HEARTBEAT_SECONDS

    def _advance(self) -> None:
        try:
            while self._mail:
                ticket, news = self._mail.popleft()
                if ticket is not None and ticket is not self._ticket:
                    continue
                if isinstance(news, RefusalError):
                    (self.refuse if ticket else self.close)(news)
                elif news is None and ticket:
                    self._queued_ms = 1000 * (time.monotonic() - self._asked_at)
                    self._take_place(ticket)
                elif news and self._run:
                    self._run.take_exit(news, self._events)
            if self._run and self._run.outcome and not self._chore:
                self._chore = self._run.finish(self._events, self._queued_ms)
            if self._chore and isinstance(finished := next(self._chore, None), Finished):
                assert self._run
                self._conclude(finished, self._run.status, keep=self._run.worker_survives)
        except RefusalError as refusal:
            self.refuse(refusal)

    def _take_place(self, ticket: Ticket) -> None:
        assert self._start
        self._worker = ticket.worker
        if not (self._on_placed or self._start.files):
            self.go()
            return
        self._desk.begin(ticket, orders.Due(ticket.ask.run, math.inf, self._start.session))
        if self._on_placed:
            self._on_placed()
        else:
            self._chore = self._write_and_go(self._start, ticket)
            self.wake()

    def _write_and_go(self, start: Start, ticket: Ticket) -> Iterator[None]:
        assert ticket.worker
        files = ((name, (data for data, _ in pieces(content))) for name, content in start.files.items())
        size = 0
        for written in intake.write_files(files, ticket.ask.claim.limits, ticket.worker.workspace):
            if (size := size + _FILE_COST + written) >= PIECE_BYTES:
                size = 0
                yield
        self._chore = None
        self.go()

    def _withdraw(self, finished: Finished, status: str) -> None:
        """End a run whose script has not started."""
        self._conclude(finished, status, keep=bool(self._ticket.ask.worker if self._ticket else self._worker))
        self.wake()

    def _conclude(self, finished: Finished, status: str, *, keep: bool) -> None:
        if self._ticket:
            self._desk.end(self._ticket, status, keep=keep)
        self._ticket = self._start = self._chore = self._run = None
        if not keep:
            self._worker = None
        self._events.append(finished)
