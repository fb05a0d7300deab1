"""Watching a script that waits on replies which we hold back: to pace its replay, pause it, or call it diverged.

A probe asks the worker whether it is stalled: every thread waits, and no timer runs. The answers are our clock.
"""

import time
from typing import Literal

from codemode.runs.dispatch import Dispatcher
from codemode.transport.stream import Stream
from executor_sidecar.wire import executor_pb2 as pb

Verdict = Literal["pause", "diverged"]

_PROBE_INTERVAL = 0.002
# A thread that has been woken and hasn't yet run looks stalled, so a stall must last before we act on it.
_STALL_BEFORE_PAUSE = 0.03  # Pausing early only splits a batch of approvals.
_QUIET_BEFORE_PAUSE = 0.25
_STALL_BEFORE_DIVERGED = 1.0  # Calling it early would fail the run.


class Supervisor:
    def __init__(self, dispatcher: Dispatcher, stream: Stream) -> None:
        self._dispatcher = dispatcher
        self._stream = stream
        self._probed_at: float | None = None
        self._stalled_since: float | None = None
        dispatcher.on_idle = self._probe

    def note_answer(self, stalled: bool) -> None:
        if self._probed_at is None:  # Nobody asked.
            return
        if not stalled:
            self._stalled_since = None
        elif self._stalled_since is None or self._stalled_since < self._dispatcher.last_activity:
            self._stalled_since = self._probed_at
        time.sleep(_PROBE_INTERVAL)
        self._probed_at = None

    def review(self) -> Verdict | None:
        """Called after each message, and heartbeats see to it that there are some."""
        calls, replay = self._dispatcher, self._dispatcher.replay
        if replay.diverged_at:
            return "diverged"
        if not replay.withheld and (calls.busy or not (calls.held or calls.pending_since)):
            return None
        now, since = time.monotonic(), self._stalled_since
        quiet = now - calls.last_activity
        stalled = now - since if since is not None and since >= calls.last_activity else 0
        settled = stalled > _STALL_BEFORE_PAUSE or quiet > _QUIET_BEFORE_PAUSE
        if replay.withheld:
            replay.skip_ahead(stalled)
            if replay.release_due():
                calls.last_activity = now
                if not (replay.withheld or calls.held or calls.pending_since):
                    return None
        elif replay.unasked:
            if stalled > _STALL_BEFORE_DIVERGED:
                return "diverged"
        elif replay.output_is_due:
            replay.output_is_due = not settled  # It prints less than the first time, which is allowed.
        elif calls.pausing or settled:
            return "pause"
        self._probe()
        return None

    def _probe(self) -> None:
        if self._probed_at is None:
            self._probed_at = time.monotonic()
            self._stream.send([pb.HostEvent(probe=pb.Signal())])
