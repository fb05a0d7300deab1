"""Which run begins next. Nothing here waits or locks: one thread calls it all, and a run's turn is a callback."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from executor_sidecar.conversation.orders import Claim
from executor_sidecar.conversation.refusals import RefusalError
from executor_sidecar.wire.messages import Load

if TYPE_CHECKING:
    from executor_sidecar.server.monitor import Monitor
    from executor_sidecar.settings.executor import ExecutorSettings

OnTurn = Callable[[RefusalError | None], object]

_MOST_BY_DEFAULT = 256
_MEMORY_A_RUN, _MEMORY_A_SESSION = 16 << 20, 32 << 20  # Several times what most use.
_MIN_BUSY_RUNS = 16


class _Lane(NamedTuple):
    """Claims in one lane may all begin or none, so they wait in order and only the first is looked at."""

    tenant: str
    depth: int
    limit: int


class Admission:
    """Each depth of nesting has slots of its own, since the runs above it may hold all of theirs.

    `drop_idle_session(reason, tenant)` ends the stored session that has been idle longest, of any tenant if that is
    None, and returns whether there was one.
    """

    def __init__(
        self, settings: ExecutorSettings, monitor: Monitor, drop_idle_session: Callable[[str, str | None], bool]
    ) -> None:
        runs, sessions = default_capacity(monitor.capacity.memory_for_workers())
        self.max_running = settings.max_concurrent_runs or runs
        self.max_sessions = sessions if settings.max_sessions is None else settings.max_sessions
        self.draining = False
        self._settings = settings
        self._monitor = monitor
        self._drop_idle_session = drop_idle_session
        self._kept_slots = (self.max_running + 6) // 8  # An eighth, and at least one of two.
        # More scripts that compute would only slow each other until they time out. A number that was set overrules.
        is_paced = monitor.is_watching and not settings.max_concurrent_runs
        self._max_busy = max(_MIN_BUSY_RUNS, 4 * monitor.capacity.cores) if is_paced else self.max_running
        self._running: set[Claim] = set()
        self._slots: Counter[tuple[str | None, int]] = Counter()  # By tenant and depth. None stands for all tenants.
        self._sessions: set[Claim] = set()
        self._waiting: dict[Claim, tuple[float, OnTurn]] = {}  # Oldest first.
        self._lanes: dict[_Lane, deque[Claim]] = {}  # The lane that was served last comes last.

    @property
    def unasked(self) -> int:
        """How many runs a host may have under way, and still begin one without asking."""
        if self.draining or self._waiting or self._monitor.pressure.short:
            return 0
        return min(self.max_running - self._kept_slots, _MIN_BUSY_RUNS)

    @property
    def has_queue(self) -> bool:
        """Whether any run waits for a slot. Any thread may ask."""
        return bool(self._waiting)

    def enter(self, claim: Claim, on_turn: OnTurn) -> None:
        """Call `on_turn`, now or later: with None once the claim holds a slot, or else with the refusal."""
        lane = _lane_of(claim)
        try:
            if self.draining:
                raise _draining()
            if claim.opens_session:
                self.open_session(claim)
            if waits := lane in self._lanes or self._obstacle(lane):
                self._make_room_in_queue(claim)
        except RefusalError as refusal:
            self.close_session(claim)
            on_turn(refusal)
            return
        if waits:
            self._waiting[claim] = time.monotonic(), on_turn
            self._lanes.setdefault(lane, deque()).append(claim)
        else:
            self.take(claim)
            on_turn(None)

    def take(self, claim: Claim) -> None:
        """Give a slot without a check, to a run that has begun already."""
        self._running.add(claim)
        self._count(claim, 1)

    def leave(self, claim: Claim) -> None:
        """Free a claim's slot, or its place in the queue."""
        if claim in self._waiting:
            self._dequeue(claim)
        elif claim in self._running:
            self._running.remove(claim)
            self._count(claim, -1)
            self._give_turns()

    def open_session(self, claim: Claim) -> None:
        """Raises RefusalError if there is no place, even after stored sessions have made way."""
        while claim not in self._sessions:
            own = sum(session.tenant == claim.tenant for session in self._sessions)
            kept = self.max_sessions // 8 if claim.tenant and own else 0
            if 0 < claim.limits.max_sessions <= own:
                reason = f"this tenant has {own} sessions open, which is its limit (max_sessions)"
                made_way = self._drop_idle_session(reason, claim.tenant)
            elif len(self._sessions) >= (places := self.max_sessions - kept):
                limit = "and the rest are kept for other tenants" if kept else "which is the limit"
                reason = f"{len(self._sessions)} sessions are open, {limit} (max_sessions)"
                # A tenant with many gives up its own first, and nobody loses a worker to a claim that must fail.
                made_way = sum(not session.stored for session in self._sessions) < places and (
                    (own > kept > 0 and self._drop_idle_session(reason, claim.tenant))
                    or self._drop_idle_session(reason, None)
                )
            else:
                self._sessions.add(claim)
                return
            if not made_way:
                raise _full(reason)

    def close_session(self, claim: Claim) -> None:
        """Free a session's place, if the claim holds one."""
        self._sessions.discard(claim)

    def tick(self) -> None:
        """Act on the passing of time, and on what the monitor has seen."""
        self._give_turns()
        patience = self._settings.queue_timeout
        while claim := next(iter(self._waiting), None):
            if self.draining:
                self._refuse(claim, _draining())
            elif time.monotonic() - self._waiting[claim][0] > patience:
                obstacle = self._obstacle(_lane_of(claim))
                self._refuse(claim, _full(f"no slot came free in {patience:g} s (queue_timeout), as {obstacle}"))
            else:
                break

    def load(self) -> Load:
        """What is taken, and what there is."""
        return Load(
            running=len(self._running),
            queued=len(self._waiting),
            sessions=len(self._sessions),
            max_running=self.max_running,
            max_sessions=self.max_sessions,
        )

    def _obstacle(self, lane: _Lane) -> str | None:
        """Why no run of this lane may begin now."""
        everyone, own = self._slots[None, lane.depth], self._slots[lane.tenant, lane.depth]
        pressure = self._monitor.pressure
        if 0 < lane.limit <= own:
            return f"this tenant has {own} runs under way, which is its limit (max_concurrent_runs)"
        if everyone >= self.max_running:
            return f"{everyone} runs are under way (max_concurrent_runs)"
        if pressure.short and (own or (everyone and pressure.critical)):
            return f"it is short of {pressure.short}"
        # The more runs a tenant has, the more of the kept slots it must leave free. So the last is for an idle one.
        if lane.tenant and self.max_running - everyone <= min(own, self._kept_slots):
            return f"{everyone} runs are under way, and the rest is kept for other tenants (max_concurrent_runs)"
        # A run counts as busy until it is seen to rest, or a burst would be in before the monitor had looked.
        if (busy := own - pressure.resting[lane.tenant, lane.depth]) >= self._max_busy:
            return f"{busy} runs keep its cores busy"
        return None

    def _give_turns(self) -> None:
        """The tenant with the fewest runs under way goes first, and among equals the one served longest ago."""
        while not self.draining and (ready := [lane for lane in self._lanes if not self._obstacle(lane)]):
            lane = min(ready, key=lambda lane: self._slots[lane.tenant, lane.depth])
            self._lanes[lane] = queue = self._lanes.pop(lane)
            on_turn = self._dequeue(claim := queue[0])
            self.take(claim)
            on_turn(None)

    def _make_room_in_queue(self, claim: Claim) -> None:
        """In a full queue, the tenant with the most places gives up its latest, so a flood can't shut others out."""
        if len(self._waiting) < self._settings.max_queued_runs:
            return
        obstacle = self._obstacle(_lane_of(claim)) or "others came first"
        refusal = _full(f"{obstacle}, and {len(self._waiting)} are queued (max_queued_runs)")
        places = Counter((other.tenant, other.depth) for other in self._waiting)
        longest = max(places, key=places.__getitem__, default=None)
        if longest is None or places[longest] <= places[claim.tenant, claim.depth] + 1:
            raise refusal
        latest = next(other for other in reversed(self._waiting) if (other.tenant, other.depth) == longest)
        self._refuse(latest, _full(f"this tenant has {places[longest]} runs queued, the most of any (max_queued_runs)"))

    def _refuse(self, claim: Claim, refusal: RefusalError) -> None:
        self.close_session(claim)
        self._dequeue(claim)(refusal)

    def _dequeue(self, claim: Claim) -> OnTurn:
        _, on_turn = self._waiting.pop(claim)
        (queue := self._lanes[lane := _lane_of(claim)]).remove(claim)
        if not queue:
            del self._lanes[lane]
        return on_turn

    def _count(self, claim: Claim, change: int) -> None:
        for key in (None, claim.depth), (claim.tenant, claim.depth):
            self._slots[key] += change
            if not self._slots[key]:  # A tenant that has gone leaves nothing behind.
                del self._slots[key]


def default_capacity(memory: int) -> tuple[int, int]:
    """The runs and the sessions that this much memory takes, at what they usually use."""
    runs, sessions = (max(1, min(_MOST_BY_DEFAULT, memory // each)) for each in (_MEMORY_A_RUN, _MEMORY_A_SESSION))
    return runs, sessions


def _lane_of(claim: Claim) -> _Lane:
    return _Lane(claim.tenant, claim.depth, claim.limits.max_concurrent_runs)


def _draining() -> RefusalError:
    return RefusalError("UNAVAILABLE", "the executor is shutting down")


def _full(reason: str) -> RefusalError:
    return RefusalError("RESOURCE_EXHAUSTED", f"the executor is full: {reason}")
