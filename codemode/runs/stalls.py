"""The part of the run machine that watches a script which waits for replies that we hold back.

It paces a replay, and decides when to pause a run, call it diverged or refuse the calls that a second try has in
doubt. For that it probes the worker, which answers whether the script is stalled: every thread waits, and no timer
runs.
"""

from collections import deque
from collections.abc import Callable

from codemode.runs.clock import Clock
from codemode.runs.dispatch import Dispatcher
from executor_sidecar.wire.messages import Probe, StopReason

_PROBE_INTERVAL = 0.002
# A thread that has been woken and hasn't yet run looks stalled, so a stall must last before we act on it.
_STALL_BEFORE_PAUSE = 0.03  # Pausing too early only splits a batch of approvals.
_QUIET_BEFORE_PAUSE = 0.25
_ANSWERS_BEFORE_PAUSE = 5  # On a crowded machine time passes while a script has no turn. Each answer shows one.
_STALL_BEFORE_DIVERGED = 1.0  # Giving up too early would fail the run.
_STALL_BEFORE_REFUSAL = 0.2  # Refusing too early costs the model a try.
_QUIET_BEFORE_REFUSAL = 2.0


class StallWatch:
    """Watches one attempt."""

    def __init__(self, dispatcher: Dispatcher, clock: Clock, send: Callable[[Probe], None]) -> None:
        self._calls = dispatcher
        self._clock = clock
        self._send = send
        self._probed_at: float | None = None
        self._stalled_since: float | None = None
        self._answered: deque[float] = deque(maxlen=_ANSWERS_BEFORE_PAUSE)  # When those probes were sent.
        self._refusals = 0
        self.next_probe: float | None = None

    def note_answer(self, stalled: bool) -> None:
        """Take the worker's answer to a probe."""
        if self._probed_at is None:  # Nobody asked.
            return
        self._answered.append(self._probed_at)
        if not stalled:
            self._stalled_since = None
        elif self._stalled_since is None or self._stalled_since < self._calls.last_activity:
            self._stalled_since = self._probed_at
        self._probed_at, self.next_probe = None, self._clock.now + _PROBE_INTERVAL

    def review(self) -> StopReason | None:
        """Release the replies that are due. Returns why the script must be stopped, if it must."""
        calls, replay, now = self._calls, self._calls.replay, self._clock.now
        if self.next_probe is not None and self.next_probe <= now:
            self.next_probe = None
        if replay.diverged_at:
            return "diverged"
        if not replay.withheld and (calls.busy or not self._holds_calls_back()):
            return None
        since = self._stalled_since
        stalled = now - since if since is not None and since >= calls.last_activity else 0
        settled = stalled > _STALL_BEFORE_PAUSE or now - calls.last_activity > _QUIET_BEFORE_PAUSE
        if replay.withheld:
            replay.skip_ahead(stalled)
            if replay.release_due():
                calls.last_activity = now
                if not (replay.withheld or self._holds_calls_back()):
                    return None
        elif replay.unasked or replay.repeat:
            if stalled > _STALL_BEFORE_DIVERGED:
                return "diverged"
        elif replay.output_is_due:
            replay.output_is_due = not settled  # It prints less than the first time, which is allowed.
        elif calls.in_doubt and calls.pending_since is None:
            # The patience shrinks, or a loop that catches each refusal would spend its time limit here.
            share = 1 / (1 + self._refusals)
            if stalled > share * _STALL_BEFORE_REFUSAL or now - calls.last_activity > share * _QUIET_BEFORE_REFUSAL:
                self._refusals += 1
                calls.refuse_those_in_doubt()
                return None
        elif calls.must_pause or (settled and self._has_had_turns()):
            return "paused"
        if self._probed_at is None and self.next_probe is None:
            self._probed_at = now
            self._send(Probe())
        return None

    def _has_had_turns(self) -> bool:
        return len(self._answered) == _ANSWERS_BEFORE_PAUSE and self._answered[0] >= self._calls.last_activity

    def _holds_calls_back(self) -> bool:
        return bool(self._calls.held or self._calls.in_doubt) or self._calls.pending_since is not None
