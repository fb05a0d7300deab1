"""What the monitor does when the machine runs short. The processes are real, and the shortage is staged.

tests/e2e/test_pressure.py brings a real one about.
"""

import subprocess
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from support.waiting import wait_until

from executor_sidecar.conversation.orders import Claim
from executor_sidecar.server.capacity import Supply
from executor_sidecar.server.monitor import Monitor
from executor_sidecar.settings.executor import ExecutorSettings
from executor_sidecar.wire.messages import Limits

MIB = 1 << 20
LIMITS = Limits(max_memory_bytes=1024 * MIB, max_disk_bytes=1024 * MIB)
FOLLOW_ORDERS = "while True: exec(input()); print(flush=True)"


@dataclass(eq=False)
class Run:
    process: subprocess.Popen
    worker: SimpleNamespace
    claim: Claim
    ending: str | None = None

    def do(self, code):
        print(code, file=self.process.stdin, flush=True)
        self.process.stdout.readline()

    def end(self, outcome):
        self.ending = outcome.error.message


class Machine:
    def __init__(self, directory):
        self.directory, self.runs, self.looks, self.short = directory, [], 0, {}
        self.monitor = Monitor(ExecutorSettings(), str(directory), self._count_look, confined=True)
        self.monitor.capacity.supplies = self._supplies

    def start(self, memory=0, *, stored=False, idle=False):
        (work := self.directory / str(len(self.runs))).mkdir()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = subprocess.Popen([sys.executable, "-S", "-c", FOLLOW_ORDERS], cwd=work, **pipes)
        worker = SimpleNamespace(pid=process.pid, work=str(work), home=str(work / "home"), max_data_bytes=1024 * MIB)
        self.runs.append(run := Run(process, worker, Claim(limits=LIMITS, stored=stored)))
        run.do(f"held = b'x' * {memory * MIB}")
        self.monitor.add(run, idle=idle)
        self._settle()
        return run

    def leave_free(self, resource, mib, headroom=32):
        """Returns how each run has ended."""
        self.short = {resource: Supply(mib * MIB, headroom * MIB)}
        self._settle()
        return [run.ending for run in self.runs]

    def _settle(self):
        looks = self.looks
        wait_until(lambda: self.looks > looks + 2)

    def _supplies(self):
        return self.short

    def _count_look(self):
        self.looks += 1
        return False


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    machine.start()
    yield machine
    for run in machine.runs:
        machine.monitor.remove(run)
        run.process.kill()
        run.process.communicate()


def test_a_shortage_first_only_holds_runs_back(machine):
    machine.start(60)
    assert machine.leave_free("memory", 40) == [None, None]
    assert machine.monitor.pressure[1:] == ("memory", False)
    machine.leave_free("memory", 64)
    assert machine.monitor.pressure.short is None


def test_an_idle_stored_session_goes_before_any_run_and_only_as_many_as_it_takes(machine):
    machine.start(80)
    machine.start(60, idle=True)
    machine.start(60, stored=True, idle=True)
    machine.start(60, stored=True, idle=True)
    assert machine.leave_free("memory", 10) == [None, None, None, "the executor was short of memory", None]


def test_then_the_largest_run_ends_and_is_told_why(machine):
    machine.start(40)
    machine.start(60)
    small, smaller, larger = machine.leave_free("memory", 10)
    assert (small, smaller) == (None, None) and "furthest over its share" in larger


def test_small_runs_are_left_alone_though_nothing_is_free(machine):
    machine.start(20)
    assert machine.leave_free("memory", 0) == [None, None]


def test_a_machine_that_other_programs_keep_nearly_full_ends_no_run_that_fits(machine):
    machine.start(60)
    assert machine.leave_free("memory", 400, headroom=2048) == [None, None]
    assert machine.monitor.pressure.short is None


def test_a_full_disk_ends_a_run_only_while_runs_fill_it(machine):
    run = machine.start()
    run.do("open('a', 'wb').write(b'x' * (10 << 20))")
    assert machine.leave_free("disk", 100) == machine.leave_free("disk", 0) == [None, None]
    run.do("open('b', 'wb').write(b'x' * (1 << 20))")
    assert "short of disk" in wait_until(lambda: run.ending)
    assert machine.runs[0].ending is None
