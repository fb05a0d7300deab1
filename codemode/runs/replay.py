"""Answering a script that is run again from its journal.

What concurrent code does next depends on which reply comes first, and on whether it beats a timer. So each
reply takes about as long as it first did, and they come in their first order. A reply is a little early rather
than late: a script that timed out on a call that had succeeded might make it again.
"""

import heapq
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from codemode.calls.call import failure_reply
from codemode.record.journal import Entry, Journal
from codemode.runs.clock import Clock
from codemode.runs.plan import Repeat
from executor_sidecar.wire.messages import Reply

_OUTCOME_UNKNOWN = "the run was interrupted during this call, which may or may not have taken effect"
_EARLIEST = 0.9  # The share of its first latency that a reply takes at least.
_WAIT_FOR_TURN = 0.2  # How long even the quickest reply may wait for those that came before it.
_NEGLIGIBLE = 0.002
_SURELY_STALLED = 0.1
_SURELY_STALLED_IN_A_HURRY = 0.01
_SPACING = 0.004  # Lets the script act on one reply before it gets the next.


class _Withheld(NamedTuple):
    wire_id: int
    asked: float
    earliest: float


class Replay:
    """Knows which recorded calls the script has yet to ask for, and holds each reply back until it is due."""

    def __init__(self, journal: Journal, clock: Clock, reply: Callable[[Reply], None], repeat: Repeat | None) -> None:
        self.repeat = repeat
        self._journal = journal
        self._clock = clock
        self.unasked = set(journal.entries.values())
        self.withheld: dict[Entry, _Withheld] = {}
        self.output_is_due = any(journal.shown.values())
        self.diverged_at: Entry | None = None
        self._reply = reply
        self._order = deque(entry for entry in journal.answered if not entry.abandoned)
        self._deadlines: list[tuple[float, int, Entry]] = []
        self._released = 0.0
        self._skipped = 0.0

    @property
    def caught_up(self) -> bool:
        """Whether new calls may begin. Their replies could otherwise change the order of what was printed."""
        return not (self.repeat or self.unasked or self.output_is_due or self.diverged_at)

    def answer(self, entry: Entry, wire_id: int) -> None:
        """Give the script what it got the first time, which is nothing if it had stopped waiting."""
        if entry.abandoned:
            return
        if entry.reply is None:  # Recorded, so that a later replay takes the same path.
            self._journal.record(entry, 0, reply := failure_reply(_OUTCOME_UNKNOWN))
            self._reply(Reply(wire_id, reply))
            return
        now = self._now()
        self.withheld[entry] = _Withheld(wire_id, now, now + _EARLIEST * entry.latency - _NEGLIGIBLE)
        heapq.heappush(self._deadlines, (now + max(entry.latency - _NEGLIGIBLE, _WAIT_FOR_TURN), wire_id, entry))

    def abandon(self, entry: Entry) -> None:
        """The first time, the script got this reply. Now it would go on as if the call had failed."""
        if entry.reply is not None and not entry.abandoned:
            self.diverged_at = entry

    def release_due(self) -> bool:
        """Send the replies whose time has come. True if there were any."""
        now, before = self._now(), len(self.withheld)
        while (entry := self._next_in_order()) and self._due(entry) <= now:
            self._release(entry, now)
        while self._deadlines and (self._deadlines[0][0] <= now or self._deadlines[0][2] not in self.withheld):
            if (entry := heapq.heappop(self._deadlines)[2]) in self.withheld:
                self._release(entry, now)
        return len(self.withheld) < before

    def skip_ahead(self, stalled: float) -> None:
        """The script has waited this long with no timer running, so it can't tell if the next reply comes early."""
        entry = self._next_in_order()
        wait = (self._due(entry) if entry else self._deadlines[0][0]) - self._now()
        surely = _SURELY_STALLED_IN_A_HURRY if self.repeat == "hurried" else _SURELY_STALLED
        if wait > 0 and stalled > min(max(wait / 10, _NEGLIGIBLE), surely):  # A longer skip needs a longer stall.
            self._skipped += wait

    def _next_in_order(self) -> Entry | None:
        while self._order and self._order[0] not in self.unasked:
            if self._order[0] in self.withheld:
                return self._order[0]
            self._order.popleft()
        return None

    def _due(self, entry: Entry) -> float:
        withheld = self.withheld[entry]
        spaced = entry.gap > _NEGLIGIBLE and withheld.asked < self._released
        return max(withheld.earliest, self._released + spaced * min(entry.gap, _SPACING))

    def _release(self, entry: Entry, now: float) -> None:
        self._released = now
        self._reply(Reply(self.withheld.pop(entry).wire_id, entry.reply or b""))

    def _now(self) -> float:
        return self._clock.now + self._skipped
