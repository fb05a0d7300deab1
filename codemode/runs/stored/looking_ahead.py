"""Looking ahead from a stored session's pause: a spare worker first catches up with the steps before it."""

import threading
import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from codemode._util.steps import Steps
from codemode.errors import CodemodeError
from codemode.record.journal import Entry
from codemode.record.store.parts import Step
from codemode.runs import looking_ahead
from codemode.runs.plan import Plan, Repeat
from codemode.runs.stored.catching_up import CatchUp, OutOfTimeError, RepeatedStep
from codemode.runs.stored.workers import Worker, WorkerRun

if TYPE_CHECKING:
    from codemode.record.store.turns import Turn


@dataclass(kw_only=True)
class PausableStep(WorkerRun):
    """A step that is new or resumed."""

    turn: "Turn"

    def _upcoming(self, plan: Plan) -> Steps[list[Entry]]:
        self.worker.close()  # A pause ends it anyway, and the spare may need its place.
        seconds, began = self.host.config.max_look_ahead, time.monotonic()
        config = self.host.config.model_copy(update={"max_catch_up_time": seconds, "retry_enabled": False})
        spare = Worker(self.worker.token, self.worker.libraries, self.worker.losses)
        catch_up = _SpareCatchUp(replace(self.host, config=config), self.turn, spare)
        timer = threading.Timer(seconds, catch_up.cancel)  # Its own limit doesn't cover the wait for a slot.
        timer.start()
        try:
            yield from catch_up.run()
            plan, left = replace(plan, has_state=spare.link is not None), began + seconds - time.monotonic()
            return (yield from looking_ahead.upcoming(self.host, plan, self.journal, left, spare.link))
        except (OutOfTimeError, CodemodeError):  # The pause stands without the list.
            return []
        finally:
            timer.cancel()
            spare.close()


class _SpareCatchUp(CatchUp):
    """It changes nothing in the store. A step that no longer replays is left for the resume to find."""

    _current: RepeatedStep | None = None

    def cancel(self) -> None:
        if self._current and self._current.driver:
            self._current.driver.cancel()

    def _repeat(self, step: Step, timeout: float, pace: Repeat) -> RepeatedStep:
        self._current = super()._repeat(step, timeout, pace)
        return self._current

    def _lose(self, first: int, why: str) -> None:
        raise CodemodeError(why)
