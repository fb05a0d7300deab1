"""Answering a script that is run again from its journal."""

from collections import deque
from collections.abc import Callable

from codemode.core.invocation import failure_reply
from codemode.core.journal import Entry, Journal

_OUTCOME_UNKNOWN = "the run was interrupted during this call, which may or may not have taken effect"


class Replay:
    """Calls are matched by content, and answered in the order in which they first were.

    That order decides what concurrent tasks do next, so keeping it keeps them on their path.
    """

    def __init__(self, journal: Journal, reply: Callable[[int, bytes], None]) -> None:
        self.unasked = set(journal.entries.values())
        self._reply = reply
        self._order = deque(entry for entry in journal.answered if not entry.abandoned)
        self.withheld: dict[Entry, int] = {}

    def ask(self, entry: Entry, wire_id: int) -> None:
        self.unasked.remove(entry)
        if entry.call.status == "pending" or entry.abandoned:
            return
        if entry.reply is None:
            self._reply(wire_id, failure_reply(_OUTCOME_UNKNOWN))
            return
        self.withheld[entry] = wire_id
        if not self._order:
            self._release(entry)
        while self._order and self._order[0] not in self.unasked:
            self._release(self._order.popleft())

    def give_up_order(self) -> None:
        """The script asks in another order than before, which is allowed."""
        self._order.clear()
        for entry in list(self.withheld):
            self._release(entry)

    def _release(self, entry: Entry) -> None:
        self._reply(self.withheld.pop(entry), entry.reply or b"")
