"""What a tool can learn about the call that it serves."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from codemode.result import ToolCall

run_context: ContextVar[Any] = ContextVar("codemode.context", default=None)
active_call: ContextVar[ToolCall | None] = ContextVar("codemode.call", default=None)


def current_context() -> Any:
    """The `context` of the run that called this tool; None if it has none. Scripts never see it."""
    return run_context.get()


def current_call() -> ToolCall | None:
    """The call being served; None outside a tool. Its `id` is stable across resumes: an idempotency key."""
    return active_call.get()
