"""The near end of a supervisor: the spares that it has passed ahead, and the runs that wait for it."""

from __future__ import annotations

import _thread
import os
import resource
import select
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Protocol
from weakref import WeakSet

from executor_sidecar.conversation import orders
from executor_sidecar.conversation.orders import Ask, Exited, Notice, Order, Preload
from executor_sidecar.conversation.output import Turns
from executor_sidecar.conversation.refusals import RefusalError
from executor_sidecar.conversation.waiting import Bell
from executor_sidecar.conversation.worker import Worker
from executor_sidecar.frames.channel import Channel
from executor_sidecar.wire import HEARTBEAT_SECONDS
from executor_sidecar.wire.messages import Description

_SPARE_DESCRIPTORS = 128  # Kept free for the application.
_CROWD = 16  # A tenant with more runs than this leaves the last spare to others.


class Guest(Protocol):
    """A conversation, as the desk knows it."""

    def post(self, mail: Mail) -> None:
        """Take news from the desk's thread, without waiting."""

    def disown(self, refusal: RefusalError) -> None:
        """End in a forked child, and leave the worker to the parent."""


@dataclass(slots=True, eq=False)
class Ticket:
    """One run's place, from Ask to End."""

    ask: Ask
    guest: Guest
    worker: Worker | None
    has_begun: bool = False
    spares_to_leave: int = 0


# The ticket that it concerns, or None for the whole conversation; and the news, or None once it has its place.
Mail = tuple[Ticket | None, RefusalError | Exited | None]


class Desk:
    """Any thread may use it. One thread of its own listens to the supervisor, however many runs there are."""

    def __init__(
        self, descriptor: int, warm_workers: int, *, setup: orders.Setup | None = None, patience: float | None = None
    ) -> None:
        """`patience` is how long the supervisor may be silent while it is needed."""
        self.failure: RefusalError | None = None
        self.is_ready = False
        self.can_start = True  # As of the latest `describe`.
        self.numbers = count(1)
        self.turns = Turns()
        self._channel = Channel(descriptor, Notice)
        if setup:
            self._channel.send(setup)
        self._patience = patience
        self._can_keep_a_spare = warm_workers > 1
        self._lock = threading.RLock()  # A finalizer may end a session on a thread that holds it.
        self._untold: list[Order] = []
        self._leeway = 0
        self._tickets: dict[int, Ticket] = {}
        self._sessions: dict[int, Guest] = {}  # By worker.
        self._spares: defaultdict[Preload, deque[Worker]] = defaultdict(deque)
        self._waiting: defaultdict[Preload, deque[Ticket]] = defaultdict(deque)  # They have slots, but no workers.
        self._supplied: set[Preload] = {""}
        self._workers: WeakSet[Worker] = WeakSet()
        self._askers: deque[Callable[[Description | None], object]] = deque()
        self._needed_since = 0.0
        self._bell = Bell()
        # Under gevent this is a greenlet, which lives on in a forked child. A Thread can't end there without an error.
        _thread.start_new_thread(self._listen, ())

    def enter(self, ticket: Ticket) -> bool:
        """Ask for the run's place. If it has one at once, `begin` must follow; if not, the guest gets mail."""
        ask, claim = ticket.ask, ticket.ask.claim
        plain = not (claim.opens_session or claim.limits.max_concurrent_runs or ask.node or ask.wheels)
        with self._lock:
            if self.failure:
                ticket.guest.post((None, self.failure))
                return False
            if not self._tickets:
                self._needed_since = time.monotonic()
            self._tickets[ask.run] = ticket
            if claim.tenant and len(self._tickets) > _CROWD and self._can_keep_a_spare and not ask.preload:
                own = sum(other.ask.claim.tenant == claim.tenant for other in list(self._tickets.values()))
                ticket.spares_to_leave = int(own > _CROWD)
            ask.taken = plain and len(self._tickets) <= self._leeway and not self._channel.is_clogged
            self._untold.append(ask)
            if ask.taken and self._find_worker(ticket):
                return True
            self.tell()
        return False

    def begin(self, ticket: Ticket, due: orders.Due) -> None:
        """Put the ticket's worker under the watchdog."""
        assert ticket.worker
        with self._lock:
            ticket.has_begun = True
            if due.session:
                self._sessions[ticket.worker.id] = ticket.guest
            self.tell(orders.Begin(due.run, ticket.worker.id, not self._spares[ticket.worker.preload]), due)

    def end(self, ticket: Ticket, status: str, *, keep: bool) -> None:
        """Give up the run's place, and its worker unless `keep`."""
        ask = ticket.ask
        with self._lock:
            worker, ticket.worker = ticket.worker, None
            if not self._tickets.pop(ask.run, None):
                return
            if worker is None:
                with suppress(ValueError):
                    self._waiting[ask.preload].remove(ticket)
            elif not (ticket.has_begun or ask.worker or ask.node or ask.wheels):
                self._shelve(worker)
            elif not keep:
                self._sessions.pop(worker.id, None)
            self.tell(orders.End(ask.run, status, keep))

    def release(self, worker: Worker) -> None:
        """Give back an idle session's worker."""
        with self._lock:
            if self._sessions.pop(worker.id, None):
                self.tell(orders.Release(worker.id))

    def tell(self, *messages: Order) -> None:
        """Send orders, after those that were kept to travel with them."""
        with self._lock:
            told, self._untold = [*self._untold, *messages], []
            if told and not self.failure:
                self._channel.send(told)
                if self._channel.is_clogged:
                    self._bell.ring()

    def describe(self, timeout: float) -> Description:
        """Ask the executor about itself. Raises RefusalError."""
        answers: list[Description | None] = []
        answered = threading.Event()

        def take(answer: Description | None) -> None:
            answers.append(answer)
            answered.set()

        with self._lock:
            if not self.failure:
                self._askers.append(take)
                self.tell(orders.Describe())
        if not self.failure and answered.wait(timeout) and answers[0]:
            return answers[0]
        raise self.failure or RefusalError("UNAVAILABLE", f"it didn't answer in {timeout:g} s (executor_timeout)")

    def fail(self, refusal: RefusalError) -> None:
        """End every run and session, and hang up, which ends the supervisor."""
        with self._lock:
            if self.failure:
                return
            self.failure = refusal
            self._channel.hang_up()
            for guest in self._forget_guests():
                guest.post((None, refusal))
            while self._askers:
                self._askers.popleft()(None)

    def disown(self, refusal: RefusalError) -> None:
        """In a forked child: close every copy of a descriptor, and disturb nothing of the parent's."""
        self._lock = threading.RLock()
        self.failure = refusal
        self._channel.close()
        for worker in list(self._workers):
            worker.close()
        for guest in self._forget_guests():
            guest.disown(refusal)

    def _forget_guests(self) -> set[Guest]:
        guests = {*self._sessions.values(), *(ticket.guest for ticket in list(self._tickets.values()))}
        for table in (self._tickets, self._sessions, self._spares, self._waiting):
            table.clear()
        return guests

    def _find_worker(self, ticket: Ticket) -> bool:
        preload = ticket.ask.preload
        spares = self._spares[preload]
        while ticket.worker is None and len(spares) > ticket.spares_to_leave:
            if (spare := spares.popleft()).has_hung_up():
                self._discard(spare.id, preload)
            else:
                ticket.worker = spare
        if ticket.worker is None:
            _queue_fairly(self._waiting[preload], ticket)
            if preload not in self._supplied:
                self._supplied.add(preload)
                self._untold.append(orders.Want(preload))
        return ticket.worker is not None

    def _shelve(self, spare: Worker) -> None:
        spares, waiting = self._spares[spare.preload], self._waiting[spare.preload]
        for ticket in waiting:
            if len(spares) >= ticket.spares_to_leave:
                waiting.remove(ticket)
                ticket.worker = spare
                ticket.guest.post((ticket, None))
                return
        spares.append(spare)

    def _discard(self, worker: int, preload: Preload) -> None:
        """The supervisor replaces it only when it is next wanted, so that a lasting fault can't spin."""
        self._untold.append(orders.Release(worker))
        self._supplied.discard(preload)

    def _turn_away(self, preload: Preload, refusal: RefusalError) -> None:
        self._supplied.discard(preload)
        for ticket in self._waiting.pop(preload, ()):
            ticket.guest.post((ticket, refusal))

    # The desk's own thread.

    def _listen(self) -> None:
        channel, poller = self._channel, select.poll()
        poller.register(self._bell.descriptor, select.POLLIN)
        try:
            while not self.failure:
                poller.register(channel.descriptor, channel.interest)
                ready = poller.poll(self._patience and 1000 * (self._patience + HEARTBEAT_SECONDS))
                with self._lock:
                    if not self.failure:
                        self._attend(ready)
        except EOFError:
            pass
        finally:
            self.fail(RefusalError("UNAVAILABLE", "its process has ended"))
            with self._lock:
                channel.close()

    def _attend(self, ready: list[tuple[int, int]]) -> None:
        for descriptor, _ in ready:
            if descriptor == self._bell.descriptor:
                self._bell.silence()
        self._channel.flush()
        if received := self._channel.receive():
            self._take(*received)
            self.tell()
        elif not ready and self._tickets and time.monotonic() - self._needed_since > (self._patience or 0):
            self.fail(RefusalError("UNAVAILABLE", f"it was silent for {self._patience:g} s (executor_timeout)"))

    def _take(self, notice: Notice, descriptors: list[int]) -> None:
        match notice:
            case orders.Handover():
                self._adopt(notice, descriptors)
            case orders.Granted(run) if ticket := self._tickets.get(run):
                if self._find_worker(ticket):
                    ticket.guest.post((ticket, None))
            case orders.Exited(run) if ticket := self._tickets.get(run):
                ticket.guest.post((ticket, notice))
            case orders.Refused(0, code, reason):
                self.fail(RefusalError(code, reason))
            case orders.Refused(run, code, reason) if ticket := self._tickets.get(run):
                ticket.guest.post((ticket, RefusalError(code, reason)))
            case orders.Leeway(runs):
                self._leeway, self.is_ready = runs, True
            case orders.Barren(preload, reason):
                self._turn_away(preload, RefusalError("UNAVAILABLE", reason))
            case orders.Dropped(worker, reason) if guest := self._sessions.pop(worker, None):
                guest.post((None, RefusalError("NOT_FOUND", reason)))
            case orders.Described(description, can_start) if self._askers:
                self.can_start = can_start
                self._askers.popleft()(description)

    def _adopt(self, handover: orders.Handover, descriptors: list[int]) -> None:
        _make_room_after(max(descriptors, default=None))
        ticket = self._tickets.get(handover.run)
        if len(descriptors) < 3:
            for descriptor in descriptors:
                os.close(descriptor)
            refusal = RefusalError("RESOURCE_EXHAUSTED", "this process may open no more files (ulimit -n)")
            if ticket:
                ticket.guest.post((ticket, refusal))
            elif not handover.run:
                self._discard(handover.worker, handover.preload)
                self._turn_away(handover.preload, refusal)
            return
        self._workers.add(worker := Worker(handover, descriptors))
        if ticket:
            ticket.worker = worker
            ticket.guest.post((ticket, None))
        elif not handover.run:
            self._shelve(worker)


def _queue_fairly(queue: deque[Ticket], ticket: Ticket) -> None:
    """Spares go round the tenants: a tenant's first run that waits comes before any other's second."""
    if queue and (tenant := ticket.ask.claim.tenant):
        own, passed = sum(other.ask.claim.tenant == tenant for other in queue), Counter[str]()
        for place, other in enumerate(queue):
            passed[other.ask.claim.tenant] += 1
            if passed[other.ask.claim.tenant] > own + 1 and passed[tenant] == own:
                queue.insert(place, ticket)
                return
    queue.append(ticket)


def _make_room_after(descriptor: int | None) -> None:
    """Each run takes up to four descriptors, so the usual soft limit of 1,024 is raised when it comes near."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < hard and (descriptor is None or descriptor > soft - _SPARE_DESCRIPTORS):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 2 * soft + _SPARE_DESCRIPTORS), hard))
