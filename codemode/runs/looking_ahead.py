"""Finding the calls that a paused script would need approval for next.

The script runs again from a copy of its journal, in a worker that is thrown away. The run machine is the usual one,
but its pipeline has no way to a tool: each call is checked, and then answered with a stand-in.
"""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from codemode._util import steps, threads
from codemode._util.steps import Steps
from codemode.calls.call import STAND_IN, Approved, Job, Outcome, Report, Stage
from codemode.calls.pipeline import Pipeline
from codemode.context import run_context
from codemode.errors import CodemodeError
from codemode.record.journal import Entry, Journal
from codemode.record.packed import copy_of
from codemode.runs.driver import Driver
from codemode.runs.host import Host
from codemode.runs.machine import Machine, Phase
from codemode.runs.plan import Cancel, Command, Event, Plan
from codemode.transport.link import Link

MAX_CALLS = 1000


def upcoming(host: Host, plan: Plan, journal: Journal, seconds: float, link: Link | None = None) -> Steps[list[Entry]]:
    """The calls, in the order in which the script made them. A failure only makes the list shorter.

    For a step of a session, `link` leads to a spare worker that holds the steps before it. It is closed.
    """
    config = host.config.model_copy(update={"retry_enabled": False})
    plan = replace(plan, config=config, decisions={}, has_approver=True, shows_output=False, looks_ahead=True)
    machine = _Bounded(plan, _with_stand_ins(journal), time.monotonic(), seconds)
    rehearsal = _Rehearsal(Pipeline(config, plan.view, tenant=plan.request.tenant, dialect=plan.request.dialect))
    home = threads.Home((yield steps.CALLERS_LOOP))
    driver = Driver(
        machine,
        home,
        connect=lambda: link or host.shared.connection.open(session=plan.in_session),
        do=rehearsal.do,
        needs_thread=lambda job: True,
        note=lambda news: None,
        on_output=None,
    )
    driver.context.run(run_context.set, host.context)
    driver.context.run(threads.nesting_depth.set, plan.depth + 1)
    try:
        yield from driver.follow()
    except Exception:  # The pause stands without the list.
        return []
    finally:
        driver.abort()
    found = rehearsal.found.copy()
    return [found[key] for key in machine.journal.entries if key in found]


class _Bounded(Machine):
    """Ends at a deadline that also covers the wait for a slot, or when it has seen enough calls."""

    def __init__(self, plan: Plan, journal: Journal, now: float, seconds: float) -> None:
        super().__init__(plan, journal, now)
        self._deadline = now + seconds
        self._enough = len(journal.answered) + MAX_CALLS

    def handle(self, events: Iterable[Event], now: float) -> list[Command]:
        commands = super().handle(events, now)
        if self.phase is Phase.ENDED:
            return commands
        if now >= self._deadline or len(self.journal.answered) >= self._enough or not self.journal.resumable:
            return commands + super().handle([Cancel()], now)
        self.wake_at = min(self._deadline, math.inf if self.wake_at is None else self.wake_at)
        return commands

    def _cancel(self) -> None:
        """Even a session's worker is thrown away, so there is no state to wait for."""
        self._give_up(CodemodeError("looking ahead has reached its bound"))


@dataclass
class _Rehearsal:
    """Does the jobs of the calls. Only their checks are real."""

    pipeline: Pipeline
    found: dict[tuple[bytes, int], Entry] = field(default_factory=dict)

    def do(self, job: Job) -> Steps[Report]:
        entry = job.call.entry
        if job.stage is Stage.CHECKING:
            return (yield from self.pipeline.do(job))
        if job.stage is Stage.RUNNING:
            return Outcome(job.call, "ok", STAND_IN)
        if len(self.found) < MAX_CALLS:
            self.found[entry.key] = Entry(entry.key, copy_of(entry.call, "pending"), shown_whole=True)
        return Approved(job.call)


def _with_stand_ins(journal: Journal) -> Journal:
    """A copy in which each pending call has been answered."""
    entries = {key: replace(entry) for key, entry in journal.entries.items()}
    answered = [entries[entry.key] for entry in journal.answered]
    for entry in entries.values():
        if entry.gap >= entry.latency:  # No other reply came while it was under way, so its pace decided nothing.
            entry.latency = 0
        if entry.call.status == "pending":
            entry.call, entry.reply = copy_of(entry.call, "ok"), STAND_IN
            answered.append(entry)
        elif entry.reply is None:  # The machine may make this call again, and would change the original.
            entry.call = copy_of(entry.call, entry.call.status)
    return Journal(journal.max_bytes, entries, answered, journal.clock.copy(), size=journal.size)
