"""What the model is told when its session's state isn't what its steps made."""

from codemode.result import ToolCall
from codemode.runs.text import calls_made

UNDONE = "This step is undone: variables and files are back in their state before it."
OUTGROWN = "was past max_journal_bytes, and lasted only as long as its worker"
NOT_STORED = (
    "The session is past max_journal_bytes, so this step isn't stored. What it did lasts only as long as the worker."
)


def cut_off(number: int, how: str, calls: list[ToolCall]) -> str:
    """For a step whose own result the model never got, or got as a pause."""
    return _with_calls(f"Step {number} {how}. Variables and files are in their state before it.", calls)


def gone(first: int, last: int, why: str, calls: list[ToolCall]) -> str:
    """For steps that can't be replayed."""
    which = f"Step {first} is gone, as it" if first == last else f"Steps {first} to {last} are gone, as step {first}"
    return _with_calls(f"{which} {why}. Variables and files are in their state before step {first}.", calls)


def _with_calls(note: str, calls: list[ToolCall]) -> str:
    if made := calls_made(calls):
        note += f" These calls were made, so don't repeat those that took effect:\n{made}"
    return note.encode(errors="backslashreplace").decode()
