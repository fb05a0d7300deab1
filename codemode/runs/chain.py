"""A one-shot run's place in a chain of tries: it takes the record under a token, adds its calls, and gives it back.

One try at a time has a token, since two at once would both make the calls that remain.
"""

import hashlib
import logging
import sys
import threading
from typing import Any

from codemode._util.logs import logger
from codemode.calls.call import effect_of
from codemode.errors import PauseWithdrawnError
from codemode.record import tries
from codemode.record.journal import Entry, Journal
from codemode.record.packed import arguments_of
from codemode.record.request import Request
from codemode.record.tries import EarlierCall, InUseError, Keeping, Tries
from codemode.registry.view import CONTINUE, META_TOOLS
from codemode.runs.host import Host
from executor_sidecar.wire import codec


class Chain:
    """Serves one run, from its start or its resume to its end or its pause. Every method may block."""

    def __init__(self, host: Host, request: Request, journal: Journal) -> None:
        self._host = host
        self._request = request
        self._journal = journal
        self._taken: set[str] = set()
        self._lock = threading.Lock()  # The run may end while a thread is still taking a token for it.
        self._has_left = False
        self.was_asked = False

    def take(self, token: str) -> Tries | None:
        """The record under a token, if it belongs to this tenant and context. Raises InUseError."""
        self.was_asked = True
        with self._lock:
            return None if self._has_left else self._take(token)

    def rejoin(self) -> None:
        """Take the token again, for a try that was paused or interrupted. Raises ContinuationError."""
        opened = tries.decode(self._journal.earlier)
        known = {call.id for call in opened.calls} | {entry.call.id for entry in self._journal.entries.values()}
        latest = self.take(opened.token) or opened
        if self._have_effects([call for call in latest.calls if call.id not in known]):
            raise PauseWithdrawnError("a later try with the same token has made calls, which this one might repeat")

    def leave(self, *, failed: bool) -> str | None:
        """Record the run's calls, give its tokens back, and return the token to offer.

        If the record can't be written, the token stays taken: the next try would repeat the calls that it lacks.
        """
        with self._lock:
            self._has_left = True
            token = None
            try:
                token = self._keep(failed)
                for taken in self._taken:
                    self._host.shared.tokens.release(taken, self._holder, *self._owner)
            except InUseError:  # This run was refused for that reason, and has nothing to add.
                pass
            except Exception:  # The run has had effects, so its result matters more than its token.
                logger.log(logging.ERROR, "a run's record couldn't be kept for a second try", exc_info=True)
            return token if failed else None

    @property
    def _holder(self) -> bytes:
        """The same for this run in whichever process it goes on."""
        return hashlib.sha256(b"holder" + self._request.seed).digest()

    @property
    def _owner(self) -> tuple[str, Any, Keeping | None]:
        return self._request.tenant or "", self._host.context, self._host.shared.store

    def _take(self, token: str) -> Tries | None:
        if record := self._host.shared.tokens.take(token, self._holder, *self._owner):
            self._taken.add(token)
        return record

    def _keep(self, failed: bool) -> str | None:
        """A chain has one token, which each try brings up to date. So a script that is sent twice repeats nothing."""
        journal = self._journal
        calls = [call for entry in journal.entries.values() if (call := _as_earlier(entry))]
        if journal.earlier:
            opened = tries.decode(journal.earlier)
            record = _joined(opened, self._take(opened.token) or opened, journal, calls)
        elif failed and self._have_effects(calls) and journal.resumable and CONTINUE not in self._host.view:
            record = Tries(tries.new_token(), self._request.seed, calls)
        else:
            return None
        return record.token if self._host.shared.tokens.keep(record, *self._owner) else None

    def _have_effects(self, calls: list[EarlierCall]) -> bool:
        return any(not ((spec := self._host.view.get(call.name)) and spec.read_only) for call in calls)


def _as_earlier(entry: Entry) -> EarlierCall | None:
    call = entry.call
    if call.name in META_TOOLS or call.name == CONTINUE or not (outcome := effect_of(call)):
        return None
    # A continuation of the first release has no payloads, and a journal that outgrew its bound has dropped them.
    payload = entry.payload or codec.encode_call(call.name, [], arguments_of(call), sys.maxsize, codec.LOSSLESS)
    return EarlierCall(call.id, call.name, payload, outcome, entry.reply if call.status == "ok" else None)


def _joined(opened: Tries, latest: Tries, journal: Journal, calls: list[EarlierCall]) -> Tries:
    """This run's calls in their order, and then the earlier ones that it didn't come to."""
    earlier = {call.id: call for call in (*opened.calls, *latest.calls)}
    for entry in journal.entries.values():  # A call that was made anew settles the one whose outcome was unknown.
        if entry.call.status == "ok" and (met := earlier.get(entry.met)) and met.outcome == "unknown":
            del earlier[met.id]
    for position, call in enumerate(calls):
        if (first := earlier.pop(call.id, None)) and first.reply is not None:
            calls[position] = first
    joined = [EarlierCall(c.id, c.name, c.payload, c.outcome, c.reply) for c in (*calls, *earlier.values())]
    return Tries(opened.token, opened.seed, joined)
