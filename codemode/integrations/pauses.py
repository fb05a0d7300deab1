"""A paused script as JSON, for a framework to keep with its own state until a person has decided."""

import base64
from collections.abc import Mapping
from typing import Any, TypedDict

from codemode._util.text import jsonable
from codemode.result import ExecutionResult, ToolCall


class Pause(TypedDict):
    """Applications store it, so later releases must be able to read it."""

    pending: list[dict[str, Any]]  # Each call's id, name and arguments.
    upcoming: list[dict[str, Any]]  # The calls that would need approval next, likewise.
    continuation: str
    printed: list[str]  # stdout and stderr so far.


def pause_of(result: ExecutionResult) -> Pause | None:
    """None unless the run awaits approval."""
    if result.continuation is None:
        return None
    return {
        "pending": [_shown(call) for call in result.pending],
        "upcoming": [_shown(call) for call in result.upcoming],
        "continuation": base64.b64encode(result.continuation).decode(),
        "printed": [result.stdout, result.stderr],
    }


def opened(pause: Mapping[str, Any]) -> tuple[bytes, str, str]:
    """The first arguments of `Runner.resume`."""
    stdout, stderr = pause["printed"]
    return base64.b64decode(pause["continuation"]), stdout, stderr


def _shown(call: ToolCall) -> dict[str, Any]:
    return {"id": call.id, "name": call.name, "arguments": jsonable(call.arguments)}
