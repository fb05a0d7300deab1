"""Who gets the next slot, and who has to make room. Neither needs a process."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest

from executor_sidecar.server.admission import Admission, Claim, default_capacity
from executor_sidecar.server.monitor import Pressure
from executor_sidecar.server.shares import nice_level, over_their_share
from executor_sidecar.settings.executor import ExecutorSettings
from executor_sidecar.wire.messages import Limits


class Executor:
    """An Admission on a machine with two cores and 8 GiB, and what it has answered. Its runs rest unless `busy`."""

    def __init__(self, **settings):
        capacity = SimpleNamespace(cores=2, memory_for_workers=lambda: 8 << 30)
        self.monitor = SimpleNamespace(capacity=capacity, pressure=Pressure(Counter()), is_watching=True)
        self.admission = Admission(ExecutorSettings(**settings), self.monitor, self._drop)
        self.running, self.refusals, self.stored, self.busy = [], {}, [], set()

    def enter(self, tenant="", count=1, depth=0, session=False, stored=False, **limits):
        for _ in range(count):
            claim = Claim(tenant, depth, Limits(**limits), session or stored, stored)
            self.admission.enter(claim, lambda refusal, claim=claim: self._note(claim, refusal))
        return claim

    def finish(self, claim):
        self.running.remove(claim)
        self.monitor.pressure.resting[claim.tenant, claim.depth] -= claim.tenant not in self.busy
        self.admission.leave(claim)

    def press(self, short=None, critical=False):
        self.monitor.pressure = self.monitor.pressure._replace(short=short, critical=critical)
        self.admission.tick()

    def _note(self, claim, refusal):
        assert claim not in self.running and claim not in self.refusals
        if refusal:
            self.refusals[claim] = str(refusal)
        else:
            self.running.append(claim)
            self.monitor.pressure.resting[claim.tenant, claim.depth] += claim.tenant not in self.busy

    def _drop(self, reason, tenant):
        if claim := next((claim for claim in self.stored if tenant in (None, claim.tenant)), None):
            self.stored.remove(claim)
            self.admission.close_session(claim)
        return bool(claim)


class Run:
    def __init__(self, tenant):
        self.claim = Claim(tenant)


@pytest.mark.parametrize(("memory", "capacity"), [(0, (1, 1)), (1 << 30, (64, 32)), (1 << 40, (256, 256))])
def test_the_default_capacity_follows_the_memory(memory, capacity):
    assert default_capacity(memory) == capacity


@pytest.mark.parametrize(("slots", "taken"), [(1, 1), (2, 1), (8, 7), (None, 224)])
def test_a_flood_leaves_slots_for_idle_tenants(slots, taken):
    executor = Executor(max_concurrent_runs=slots)
    executor.enter("flood", 240)
    assert len(executor.running) == taken
    assert (executor.enter("other") in executor.running) == (slots != 1)


def test_several_floods_leave_a_slot_for_an_idle_tenant():
    executor = Executor()
    for tenant in "abcd":
        executor.enter(tenant, 240 if tenant == "a" else 30)
    assert Counter(claim.tenant for claim in executor.running) == {"a": 224, "b": 16, "c": 8, "d": 4}
    assert executor.enter("idle") in executor.running


def test_runs_without_a_tenant_may_use_every_slot():
    executor = Executor(max_concurrent_runs=8)
    executor.enter(count=20)
    assert len(executor.running) == 8


def test_slots_go_round_the_tenants():
    executor, order = Executor(max_concurrent_runs=1), ""
    for tenant, count in ("a", 5), ("b", 2), ("c", 1):
        executor.enter(tenant, count)
    while executor.running:
        order += executor.running[0].tenant
        executor.finish(executor.running[0])
    assert order == "aabcabaa"


def test_a_tenants_limit_holds_back_its_own_runs_alone():
    executor = Executor(queue_timeout=1e-9)
    held = executor.enter("a", 3, max_concurrent_runs=2)
    assert executor.enter("b", 3, max_concurrent_runs=3) in executor.running
    assert executor.enter("a", depth=1, max_concurrent_runs=2) in executor.running
    executor.press()
    assert "this tenant has 2 runs under way" in executor.refusals[held]


def test_a_flood_cannot_keep_others_out_of_the_queue():
    executor = Executor(max_concurrent_runs=1, max_queued_runs=4)
    last_queued = executor.enter("flood", 5)
    assert "max_queued_runs" in executor.refusals[executor.enter("flood")]
    assert executor.enter("other") not in executor.refusals
    assert "the most of any" in executor.refusals[last_queued]


def test_nested_runs_lock_no_top_level_run_out():
    executor = Executor(max_concurrent_runs=2)
    executor.enter()
    executor.enter(count=10, depth=1)
    assert executor.enter() in executor.running


def test_under_pressure_only_an_idle_tenant_gets_in_and_at_last_nobody():
    executor = Executor()
    executor.enter("hog")
    executor.press(short="memory")
    waiting = executor.enter("hog")
    assert executor.enter("idle") in executor.running
    executor.press(short="memory", critical=True)
    assert (executor.enter("late") in executor.running, executor.admission.unasked) == (False, 0)
    executor.press()
    assert waiting in executor.running


@pytest.mark.parametrize(("slots", "gets_in"), [(None, False), (64, True)])
def test_a_tenant_that_keeps_the_cores_busy_waits_unless_the_slots_were_set(slots, gets_in):
    executor = Executor(max_concurrent_runs=slots)
    executor.busy = {"busy"}
    executor.enter("busy", 16)
    assert (executor.enter("busy") in executor.running) == gets_in
    assert executor.enter("other", 2) in executor.running


def test_stored_sessions_make_way_before_one_is_refused():
    executor = Executor(max_sessions=3)
    executor.stored = [other, _] = [executor.enter(tenant, stored=True) for tenant in "ba"]
    assert executor.enter("a", session=True, max_sessions=1) in executor.running
    assert executor.stored == [other]
    assert "this tenant has 1 sessions" in executor.refusals[executor.enter("a", session=True, max_sessions=1)]
    assert executor.enter("c", 2, session=True) in executor.running
    assert "3 sessions are open" in executor.refusals[executor.enter("d", session=True)]


def test_a_flood_that_is_refused_a_session_costs_others_none():
    executor = Executor(max_sessions=16)
    executor.enter("flood", 14, session=True)
    executor.stored = [other := executor.enter("other", stored=True)]
    assert executor.enter("flood", session=True) in executor.refusals
    assert executor.stored == [other]


def test_a_flood_of_stored_sessions_makes_way_for_itself():
    executor = Executor(max_sessions=16)
    executor.stored = [other := executor.enter("other", stored=True)]
    for _ in range(20):
        executor.stored.append(executor.enter("flood", stored=True))
    assert other in executor.stored and not executor.refusals


@pytest.mark.parametrize("seed", range(5))
def test_in_any_order_of_events_each_claim_is_answered_once_and_no_limit_is_passed(seed):
    dice, executor, claims = random.Random(seed), Executor(max_concurrent_runs=4, max_queued_runs=6), []
    for _ in range(400):
        if dice.random() < 0.1:
            executor.press(short=dice.choice([None, "memory"]), critical=dice.random() < 0.5)
        elif executor.running and dice.random() < 0.45:
            executor.finish(claim := dice.choice(executor.running))
            claims.remove(claim)
        else:
            tenant = dice.choice(["", "a", "limited"])
            claims.append(executor.enter(tenant, depth=dice.randrange(2), max_concurrent_runs=2 * (tenant > "a")))
        for depth in range(2):
            tenants = [claim.tenant for claim in executor.running if claim.depth == depth]
            assert len(tenants) <= 4 and tenants.count("limited") <= 2
        assert executor.admission.load().queued <= 6
    while executor.running:
        executor.finish(claim := executor.running[0])
        claims.remove(claim)
    assert set(claims) == set(executor.refusals)
    assert executor.admission.load().queued == 0


@pytest.mark.parametrize(("lacking", "ended"), [(0, []), (100, [300]), (400, [300, 500]), (9999, [300, 500, 290, 280])])
def test_the_tenant_that_uses_most_gives_up_its_largest_run_and_small_runs_are_left(lacking, ended):
    uses = {Run("many"): 300, Run("many"): 290, Run("many"): 280, Run("one"): 500, Run("one"): 30, Run("one"): 50}
    uses[Run("one")] = 20
    assert [uses[run] for run in over_their_share(uses, lacking, small=50, plenty=2000)] == ended


def test_a_crowd_of_small_runs_gives_way_before_anothers_large_one():
    uses = {Run("crowd"): 30 for _ in range(200)} | {Run("one"): 500}
    assert [uses[run] for run in over_their_share(uses, 60, small=50, plenty=2000)] == [30, 30]


@pytest.mark.parametrize(("threads", "level"), [(1, 0), (2, 0), (3, 2), (16, 10), (5000, 19)])
def test_a_tenants_priority_falls_with_its_busy_threads(threads, level):
    assert nice_level(threads, cores=2) == level
