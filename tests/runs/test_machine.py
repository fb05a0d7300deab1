"""The run machine under any order of events. The pipeline and the record are real, and the test plays the executor."""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from support.values import seeded

from codemode import ClientConfig, CodemodeError, ComponentRegistry, ExecutorConnectionError, OutcomeUnknownError
from codemode._util import steps
from codemode.calls.call import NEXT_STAGES, Job, Stage
from codemode.calls.pipeline import Pipeline
from codemode.limits import Limits
from codemode.record import continuation
from codemode.record.journal import Journal
from codemode.record.request import Request
from codemode.runs.machine import Machine
from codemode.runs.options import bounds
from codemode.runs.plan import Cancel, End, Plan
from codemode.transport.link import Lost
from executor_sidecar.wire import codec, messages

TIMEOUT = 30
CONFIG = ClientConfig.model_construct(max_concurrent_calls=3, retry_backoff_base_ms=1, retry_backoff_max_ms=1)
LIMITS = bounds(CONFIG, Limits())
CALLS = st.tuples(st.sampled_from(["pay", "pay", "ship", "ship", "missing"]), st.sampled_from([1, 2, 3, "invalid"]))


def act(n: int):
    if n > 1:
        raise ValueError if n == 2 else OutcomeUnknownError


REGISTRY = ComponentRegistry()
REGISTRY.register_tool("ship", act)
REGISTRY.register_tool("pay", act, requires_approval=True)


class Worker:
    """One attempt, as the executor sees it."""

    def __init__(self):
        self.calls = []  # Each one's place is its id on the wire.
        self.answered = set()
        self.abandoned = set()
        self.probed = self.stopped = False

    @property
    def waiting(self):
        return sorted(set(range(len(self.calls))) - self.answered - self.abandoned)


def under_way(test):
    return test.end is None


def has_script(test):
    return test.end is None and test.worker is not None


def is_paused(test):
    return test.end and getattr(test.end.outcome, "status", None) == "awaiting_approval"


class AnyOrderOfEvents(RuleBasedStateMachine):
    machine = None

    @initialize(has_approver=st.booleans(), in_session=st.sampled_from([False, False, False, True]))
    def begin(self, has_approver, in_session):
        self.options = {"has_approver": has_approver, "in_session": in_session}
        self.now, self.script, self.given_up = 0.0, [], set()
        self.dispatched, self.approved, self.denied = set(), set(), set()
        self.start(Request("", timeout=TIMEOUT, seed=b"seed"), Journal(1 << 20), {})

    def start(self, request, journal, decisions):
        self.worker, self.end, self.jobs, self.acted = None, None, [], False
        plan = Plan(CONFIG, request, REGISTRY.view, LIMITS, decisions=decisions, **self.options)
        self.machine = Machine(plan, journal, self.now)
        self.feed()

    def feed(self, *events):
        for command in self.machine.handle(events, self.now):
            assert self.end is None, f"{command} after the end"
            self.obey(command)

    def obey(self, command):
        match command:
            case messages.Start():
                self.worker = Worker()
                self.feed(messages.Started(command.timeout or TIMEOUT, LIMITS))
            case Job(stage=Stage.RUNNING):
                call = command.call.entry.call
                assert call.id not in self.dispatched, "dispatched twice"
                assert call.name != "pay" or call.id in self.approved - self.denied, "dispatched without approval"
                assert self.worker, "dispatched for a script that is gone"
                self.dispatched.add(call.id)
                self.acted = True
                self.jobs.append(command)
            case Job():
                self.jobs.append(command)
            case messages.Reply():
                assert command.id not in self.worker.answered, "two replies"
                assert command.id < len(self.worker.calls), "a reply to no call"
                self.worker.answered.add(command.id)
            case messages.Probe():
                self.worker.probed = True
            case messages.Stop():
                self.worker.stopped = True
            case End():
                assert not (self.acted and isinstance(command.outcome, CodemodeError)), "raised after an effect"
                self.end = command

    def send(self, call):
        self.worker.calls.append(call)
        payload = codec.encode([call[0], [call[1]], {}], 1000, envelope=2)
        self.feed(messages.Piece("call", payload, id=len(self.worker.calls) - 1))

    def do(self, job, verdict=True):
        def approver(call):
            (self.approved if verdict else self.denied).add(call.id)
            return verdict

        self.jobs.remove(job)
        pipeline = Pipeline(CONFIG, REGISTRY.view, approver=approver, max_value_bytes=1000)
        self.feed(steps.run(pipeline.do(job)))

    def pass_time(self, seconds):
        self.now += seconds
        self.feed()
        if has_script(self) and self.worker.probed:
            self.worker.probed = False
            self.feed(messages.Stalled(True))
        if has_script(self) and self.worker.stopped:
            self.feed(messages.Finished("TIMEOUT", session_alive=True))

    @precondition(has_script)
    @rule(calls=st.lists(CALLS, min_size=1, max_size=3), repeats_itself=st.sampled_from([True, True, True, False]))
    def the_script_calls(self, calls, repeats_itself):
        """A script that is run again usually repeats itself first."""
        for call in self.script[len(self.worker.calls) :] * repeats_itself + calls:
            self.send(call)
        self.script = self.worker.calls.copy()

    @precondition(lambda test: test.jobs)
    @rule(choices=st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=1, max_size=6))
    def jobs_report(self, choices):
        """They may do so long after the run has ended."""
        for place, verdict in choices:
            if self.jobs:
                self.do(self.jobs[place % len(self.jobs)], verdict)

    @precondition(has_script)
    @rule(calls=st.lists(CALLS, max_size=2), then=st.sampled_from(["lost", "timeout"]))
    def it_is_cut_off_while_tools_run(self, calls, then):
        self.the_script_calls(calls or [("ship", 1), ("pay", 1)], repeats_itself=True)
        for job in [job for job in self.jobs if job.stage is Stage.CHECKING]:
            self.do(job)
        if then == "lost":
            self.the_executor_is_lost()
        else:
            self.feed(messages.Finished("TIMEOUT"))

    @precondition(under_way)
    @rule(seconds=st.sampled_from([0.002, 0.002, 0.04, 0.3, 1.5, 2 * TIMEOUT]))
    def time_passes(self, seconds):
        self.pass_time(seconds)

    @precondition(lambda test: has_script(test) and test.worker.waiting)
    @rule(place=st.integers(0, 3))
    def the_script_stops_waiting(self, place):
        wire_id = self.worker.waiting[place % len(self.worker.waiting)]
        self.worker.abandoned.add(wire_id)
        self.given_up.add(self.worker.calls[wire_id])
        self.feed(messages.Abandoned(wire_id))

    @precondition(lambda test: has_script(test) and test.worker.calls)
    @rule()
    def the_executor_is_lost(self):
        self.worker = None
        self.feed(Lost(ExecutorConnectionError("lost"), "lost"))

    @precondition(lambda test: test.end or len(test.script) > 2)
    @rule(event=st.sampled_from([Cancel(), *map(messages.Finished, ["OK", "ERROR", "TIMEOUT", "OUT_OF_MEMORY"])]))
    def something_ends_it(self, event):
        self.feed(event)

    @precondition(has_script)
    @rule()
    def all_goes_quiet(self):
        """With its jobs done and time to spare, a run has answered every call, or else stops its script."""
        self.the_script_calls([], repeats_itself=True)
        for seconds in [0.01, 0.3, 1.1, 0.3, 1.1] * 2:
            while self.jobs:
                self.do(self.jobs[0])
            self.pass_time(seconds)
        while self.jobs:
            self.do(self.jobs[0])
        if has_script(self) and self.machine.clock.left > 0 and not self.machine.calls.replay.unasked:
            # A replay withholds the replies that the script didn't wait for the first time.
            assert {self.worker.calls[wire_id] for wire_id in self.worker.waiting} <= self.given_up, "no reply"

    @precondition(lambda test: test.end and not is_paused(test))
    @rule(has_approver=st.booleans())
    def another_run_begins(self, has_approver):
        self.begin(has_approver, in_session=False)

    @precondition(is_paused)
    @rule(verdicts=st.lists(st.sampled_from([True, True, False, None]), min_size=4), undisturbed=st.booleans())
    def a_person_decides(self, verdicts, undisturbed):
        sealed = continuation.seal(self.machine.plan.request, REGISTRY.view, self.machine.journal, CONFIG)
        paused = continuation.unseal(sealed, CONFIG)
        pending = [entry.call.id for entry in paused.journal.entries.values() if entry.call.status == "pending"]
        decisions = {key: verdict for key, verdict in zip(pending, verdicts, strict=False) if verdict is not None}
        for call_id, verdict in decisions.items():
            (self.approved if verdict else self.denied).add(call_id)
        self.start(paused.request, paused.journal, decisions)
        if undisturbed:
            self.all_goes_quiet()

    def teardown(self):
        if self.machine:
            self.feed(Cancel())
            self.feed(messages.Finished("TIMEOUT"))
            assert self.end, "the run never ended"


test_any_order_of_events = AnyOrderOfEvents.TestCase
test_any_order_of_events.settings = settings(seeded, max_examples=200, stateful_step_count=50)


@pytest.mark.parametrize("stage", [Stage.RUNNING, Stage.ANSWERED, Stage.PENDING, Stage.DROPPED])
def test_no_path_leads_back_to_the_tool(stage):
    reachable = set(NEXT_STAGES[stage])
    for _ in Stage:
        reachable = reachable.union(*(NEXT_STAGES[each] for each in reachable))
    assert Stage.RUNNING not in reachable
