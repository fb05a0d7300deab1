"""The code-and-verify loop: generate, run with the tests, feed the error back, repeat."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from codemode._util import threads
from codemode.agents import prompts
from codemode.agents.model import Messages, UnusableReplyError
from codemode.errors import CodemodeError
from codemode.registry.view import META_TOOLS
from codemode.result import ExecutionResult, Status

_TRY_AGAIN = "Correct the script. The next one starts afresh, without this one's variables or files."
_CALLS_STAND = "Its tool calls are not undone: don't repeat those that took effect, in this attempt or an earlier one."
_CALLS_ARE_KEPT = "Its tool calls are not undone: begin with the line above, so that you don't repeat their effects."


class _ReadByKey:
    """`execute` returns a dict, so its neighbours can be read like one too."""

    def __getitem__(self, name: str) -> Any:
        if name not in (field.name for field in fields(self)):  # type: ignore[arg-type]
            raise KeyError(name)
        return getattr(self, name)


@dataclass(frozen=True)
class Attempt(_ReadByKey):
    """One turn of `solve`."""

    success: bool
    code: str
    """Empty if the model gave none."""
    result: ExecutionResult | None
    """None if nothing ran."""
    error: str | None
    """Why it failed, as the model is told."""


@dataclass(frozen=True)
class Solution(_ReadByKey):
    """What `solve` returns. `code` and `result` are those of the last attempt that ran."""

    success: bool
    code: str
    result: ExecutionResult
    attempts: list[Attempt]


def solve(
    messages: Messages,
    write: Callable[[Messages, str], str],
    run: Callable[[str], ExecutionResult],
    max_iterations: int,
    on_attempt: Callable[[Attempt], Any],
) -> Solution:
    """Raises only if no script has run. After that, an error ends the loop as its last attempt."""
    attempts: list[Attempt] = []
    last_run: tuple[str, ExecutionResult] | None = None
    while True:
        code, is_last = "", len(attempts) + 1 == max_iterations
        try:
            code = write(messages, last_run[0] if last_run else "")
            result = run(code)
        except CodemodeError as error:
            is_last = is_last or not isinstance(error, UnusableReplyError)
            if is_last and last_run is None:
                raise
            attempt = Attempt(False, code, None, str(error))
        else:
            last_run = code, result
            is_last = is_last or result.success or result.status is Status.AWAITING_APPROVAL
            attempt = Attempt(result.success, code, result, None if result.success else result.text)
        attempts.append(attempt)
        threads.settle(on_attempt(attempt))
        if is_last and last_run:
            return Solution(attempt.success, *last_run, attempts)
        messages = _with_feedback(messages, attempt)


def _with_feedback(messages: Messages, attempt: Attempt) -> Messages:
    if attempt.result is None:  # Roles must alternate, and a small model would copy a stand-in for its reply.
        note = f"An earlier reply was of no use: {attempt.error}. {prompts.CODE_ONLY}"
        return [*messages[:-1], {"role": "user", "content": prompts.paragraphs(messages[-1]["content"], note)}]
    called = any(call.name not in META_TOOLS for call in attempt.result.tool_calls)
    about_calls = _CALLS_ARE_KEPT if attempt.result.continue_token else _CALLS_STAND
    advice = f"{_TRY_AGAIN} {about_calls}" if called else _TRY_AGAIN
    return [
        *messages,
        {"role": "assistant", "content": prompts.fenced(attempt.code)},
        {"role": "user", "content": prompts.paragraphs("That failed:", attempt.error, advice)},
    ]
