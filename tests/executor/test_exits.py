"""Which of several killed workers the kernel is taken to have killed."""

import signal

from executor_sidecar.server import exits
from executor_sidecar.worker.plan import Exit


def test_each_of_the_kernels_kills_goes_to_one_worker_that_has_no_other_reason_to_die(monkeypatch):
    monkeypatch.setattr(exits, "_count_oom_kills", lambda: 7)
    known = exits.Exits(loop=None)
    monkeypatch.setattr(exits, "_count_oom_kills", lambda: 8)
    killed = Exit(1, code=-signal.SIGKILL)

    assert not known.was_killed_for_memory(killed, by_verdict=True)
    assert not known.was_killed_for_memory(Exit(1, code=-signal.SIGSEGV), by_verdict=False)
    assert known.was_killed_for_memory(killed, by_verdict=False)
    assert not known.was_killed_for_memory(killed, by_verdict=False)
