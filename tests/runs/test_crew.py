"""When a run's crew takes on more threads, by a clock that the test moves."""

from types import SimpleNamespace

import pytest

from codemode.calls.call import Stage
from codemode.runs import crew


@pytest.mark.parametrize(("slow_part", "hires_more"), [("job", True), ("report", False)])
def test_a_slow_job_gets_help_but_a_wait_for_the_machine_does_not(slow_part, hires_more, monkeypatch):
    now, hired, reported = [0.0], [], []
    monkeypatch.setattr(crew, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(crew, "threads", SimpleNamespace(spawn=hired.append))

    def do(job):
        now[0] += 0.01 * (slow_part == "job")
        return job

    def report(job):
        now[0] += 0.01 * (slow_part == "report")
        reported.append(job)

    team = crew.Crew(do, report, flush=lambda: None, read=lambda wait: False)
    for _ in range(50):
        team.add(SimpleNamespace(stage=Stage.RUNNING))
    team.staff()
    hired[0]()

    assert len(reported) == 50
    assert (len(hired) > 1) == hires_more
