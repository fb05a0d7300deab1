"""When a run with a pending call pauses, on a machine so crowded that its script seldom has a turn."""

from types import SimpleNamespace

import pytest

from codemode.runs.clock import Clock
from codemode.runs.stalls import StallWatch


@pytest.mark.parametrize("stalled", [True, False])
def test_a_pause_waits_for_five_answers_however_long_they_take(stalled):
    replay = SimpleNamespace(diverged_at=None, withheld=[], unasked=[], repeat=None, output_is_due=False)
    calls = SimpleNamespace(
        replay=replay, busy=False, held=[], in_doubt=[], must_pause=False, pending_since=0, last_activity=0
    )
    clock, probes = Clock(0, 30), []
    watch = StallWatch(calls, clock, probes.append)
    while not (reason := watch.review()):
        clock.now += 1
        watch.note_answer(stalled)
        clock.now += 1
    assert (reason, len(probes)) == ("paused", 5)
