"""Deciding about a call that needs approval. It runs with the arguments that were shown, or not at all."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from codemode.calls.invocation import CallError, as_shown
from codemode.record.journal import Entry
from codemode.registry.tools import ToolSpec

if TYPE_CHECKING:
    from codemode.runs.run import Run

Arguments = dict[str, Any]


class DeniedError(CallError):
    pass


class Approvals:
    def __init__(self, run: Run, hold_clock: Callable[[bool], None]) -> None:
        self._run = run
        self._hold_clock = hold_clock
        self._asking = threading.Lock()

    def decide(self, entry: Entry, spec: ToolSpec, validated: Arguments, shown_before: Arguments) -> Arguments | None:
        """The arguments to run the call with; None to leave it pending. Raises if it is denied."""
        call, run = entry.call, self._run
        call.arguments = as_shown(validated, call.arguments)
        if call.id in run.decisions:
            if run.decisions[call.id]:
                return _matching(entry, spec, validated, shown_before)
        elif run.invoker.approver:
            if self._ask_approver(entry):
                return validated
        elif run.in_session:
            raise DeniedError(f"{call.name} needs approval, and a session can't pause; its client needs an approver")
        elif not run.journal.resumable:
            raise DeniedError(f"{call.name} needs approval, and the run can't pause: it is past max_journal_bytes")
        else:
            return None
        raise DeniedError(f"the call to {call.name} was denied")

    def _ask_approver(self, entry: Entry) -> bool:
        """One question at a time, with the run's clock stopped."""
        invoker = self._run.invoker
        assert invoker.approver
        with self._asking:
            if self._run.ended or entry.abandoned:
                return False
            self._hold_clock(True)
            try:
                return bool(invoker.settle(invoker.approver(entry.call))) and not entry.abandoned
            except Exception as error:
                raise DeniedError(f"the call to {entry.call.name} was denied: the approver raised {error!r}") from None
            finally:
                self._hold_clock(False)


def _matching(entry: Entry, spec: ToolSpec, validated: Arguments, shown: Arguments) -> Arguments | None:
    """None if the tool has changed since the pause, so that the same call now means something else."""
    if _same(entry.call.arguments, shown):
        return validated
    with suppress(Exception):  # A default from a factory differs each time, so take the one that was shown.
        pinned = spec.parameters.validate(shown)
        if entry.call.arguments.keys() == shown.keys() and _same(as_shown(pinned, shown), shown):
            entry.call.arguments = shown
            return pinned
    return None


def _same(ours: Arguments, theirs: Arguments) -> bool:
    return ours == theirs or repr(ours) == repr(theirs)  # NaN isn't equal to itself.
