"""Deciding when a script that waits on withheld replies should be paused, or has diverged from its journal."""

import time
from typing import Literal

from codemode.core.dispatch import Dispatcher
from codemode.core.stream import Stream
from executor_sidecar.wire import executor_pb2 as pb

Verdict = Literal["pause", "diverged"]

_PROBE_INTERVAL = 0.01
# Pausing early only splits a batch of approvals. Calling a replay diverged early would lose the run.
_STALL_BEFORE_PAUSE = 0.03
_QUIET_BEFORE_PAUSE = 1.0
_STALL_BEFORE_DIVERGED = 1.0
_QUIET_BEFORE_REORDER = 1.0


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
        if calls.busy or not (calls.held or calls.awaiting_approval or replay.withheld):
            return None
        now = time.monotonic()
        quiet = now - calls.last_activity
        since = self._stalled_since
        stalled = now - since if since is not None and since >= calls.last_activity else 0
        if replay.withheld:
            if stalled > _STALL_BEFORE_PAUSE or quiet > _QUIET_BEFORE_REORDER:
                replay.give_up_order()
                calls.last_activity = now
        elif replay.unasked:
            if stalled > _STALL_BEFORE_DIVERGED:
                return "diverged"
        elif calls.pausing or stalled > _STALL_BEFORE_PAUSE or quiet > _QUIET_BEFORE_PAUSE:
            return "pause"
        self._probe()
        return None

    def _probe(self) -> None:
        if self._probed_at is None:
            self._probed_at = time.monotonic()
            self._stream.send([pb.HostEvent(probe=pb.Signal())])
