"""Reading a line's steps for a person. It takes no turn, so it never waits for one that is under way."""

from typing import TYPE_CHECKING

from codemode.record.store import parts
from codemode.record.store.lines import Key
from codemode.result import SessionStep

if TYPE_CHECKING:
    from codemode.record.store.store import Store


def steps_of(store: "Store", key: Key) -> list[SessionStep]:
    """It is empty if there is no such line. A step that is under way is there from its first call on."""
    steps: list[SessionStep] = []
    line = store.line(key)
    while line and (found := store.steps(line, len(steps) + 1, line.head.length + 1, parts.Part)):
        for number, its_parts in found.items():
            step = parts.Step.of(its_parts)
            status = step.ending.status if step.ending and not step.interrupted else None
            stdout = parts.details_of(step.ending)["stdout"] if step.ending else ""
            kept = step.in_state and not line.head.has_lost(number)
            steps.append(SessionStep(number, step.record.code, status, stdout, step.calls, kept))
    return steps
