"""A result as text: for a model, for `execute`, and for a notebook."""

from __future__ import annotations

import base64
import html
import json
import math
from collections import Counter
from datetime import date, time
from decimal import Decimal
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from codemode.result import ExecutionResult, ToolCall

META_TOOLS = ("__list__", "__schema__", "__search__")

_NO_OUTPUT = "The script ran, with no output and no value. To return something, print it or assign it to `result`."
_SESSION_LOST = "The session is lost, with its variables and files. Start a new one."
_NOT_RESUMABLE = "This run outgrew max_journal_bytes, so it can't be resumed."
_CALLS_SHOWN = 20
_JSON_INT_BITS = 14_000  # Python won't print or parse more than 4,300 digits.
_DECIMAL_INT_BITS = 1_000_000  # Past this, finding the digits would stall the host.


def as_json(value: object) -> str:
    """Strict JSON for any value that can cross the bridge."""
    text = json.dumps(jsonable(value), ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()  # A lone surrogate becomes its JSON escape.


def jsonable(value: Any) -> Any:
    match value:
        case None | str():
            return value
        case int() if value.bit_length() > _JSON_INT_BITS:
            return hex(value) if value.bit_length() > _DECIMAL_INT_BITS else str(Decimal(value))
        case int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case dict():
            return {_json_key(key): jsonable(item) for key, item in value.items()}
        case list() | tuple():
            return [jsonable(item) for item in value]
        case set() | frozenset():
            return sorted(map(jsonable, value), key=lambda item: (0, item) if type(item) is int else (1, str(item)))
        case bytes():
            return base64.b64encode(value).decode()
        case date() | time():
            return value.isoformat()
    return str(value)


def _json_key(key: object) -> str:
    plain = jsonable(key)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def for_execute(result: ExecutionResult) -> str:
    if not result.success:
        return f"ERROR: {result.text}"
    return as_json(result.value) if result.has_value else result.stdout


def for_model(result: ExecutionResult) -> str:
    """Each part gets a fair share of the budget, so that a long output can't crowd out the error."""
    parts = {
        "": _problem(result),
        "Output": result.stdout.rstrip("\n"),
        "Stderr": result.stderr.rstrip("\n"),
        "Result": as_json(result.value) if result.has_value else "",
        "Files": ", ".join(f"{name} ({len(data):,} bytes)" for name, data in result.files.items()),
        "Images": f"{len(result.images)} returned as PNG" if result.images else "",
        "Calls already made (don't repeat those that took effect)": "" if result.success else _made(result),
        "Note": _SESSION_LOST if result.session_lost else "" if result.resumable else _NOT_RESUMABLE,
    }
    parts = {title: body for title, body in parts.items() if body}
    if parts.keys() in ({"Output"}, {"Result"}):
        return shorten("".join(parts.values()), result.max_text_length)
    texts = [f"{title}:\n{body}" if title else body for title, body in parts.items()] or [_NO_OUTPUT]
    room = max(0, result.max_text_length - 2 * (len(texts) - 1))
    for placed, index in enumerate(sorted(range(len(texts)), key=lambda index: len(texts[index]))):
        texts[index] = shorten(texts[index], room // (len(texts) - placed))
        room -= len(texts[index])
    return "\n\n".join(filter(None, texts))


def shorten(text: str, limit: int) -> str:
    """At most `limit` characters: the head and the tail, around a marker."""
    if len(text) <= limit:
        return text
    kept = limit - len(f" [... {len(text):,} characters dropped ...] ")
    if kept < 2:
        return text[:limit]
    return f"{text[: kept - kept // 2]} [... {len(text) - kept:,} characters dropped ...] {text[-(kept // 2) :]}"


def _problem(result: ExecutionResult) -> str:
    if result.continuation is not None:
        return "The script is paused until a person approves these calls:\n" + _listing(result.pending)
    return f"{result.error}\n{result.error.traceback}".rstrip() if result.error else ""


def _made(result: ExecutionResult) -> str:
    return _listing([call for call in result.tool_calls if call.status != "pending" and call.name not in META_TOOLS])


def _listing(calls: list[ToolCall]) -> str:
    lines = []
    for call in calls[:_CALLS_SHOWN]:
        arguments = shorten(", ".join(f"{name}={as_json(value)}" for name, value in call.arguments.items()), 200)
        status = "unknown, it may have taken effect" if call.status == "unknown" else call.status
        lines.append(f"- {shorten(call.name, 100)}({arguments}): {status}")
    rest = Counter((call.name, call.status) for call in calls[_CALLS_SHOWN:])
    return "\n".join(lines + [f"- {count:,} more of {name}: {status}" for (name, status), count in rest.items()])


def summary(result: ExecutionResult) -> str:
    return f"<ExecutionResult {result.status}: {shorten(result.text, 300)!r}>"


def for_notebook(result: ExecutionResult) -> str:
    heading = f"<b>{result.status}</b> in {result.duration_ms:,.0f} ms, {len(result.tool_calls)} tool calls"
    images = (f'<img src="data:image/png;base64,{base64.b64encode(png).decode()}">' for png in result.images)
    return f"<div>{heading}<pre>{html.escape(result.text)}</pre>{''.join(images)}</div>"
