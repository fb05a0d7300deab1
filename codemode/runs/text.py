"""A result as text: for a model, for `execute`, and for a notebook."""

import base64
import html
import re
from collections import Counter
from itertools import islice

from codemode._util.text import TooLongError, as_json, preview, shorten
from codemode.calls.call import HELD_BACK, effect_of
from codemode.record.packed import arguments_of
from codemode.registry.view import ANEW, CONTINUE, META_TOOLS
from codemode.result import ExecutionResult, ToolCall

_NO_OUTPUT = "The script ran, with no output and no value. To return something, print it or assign it to `result`."
_SESSION_LOST = "The session is lost, with its variables and files. Start a new one."
_NOT_RESUMABLE = "This run outgrew max_journal_bytes, so it can't be resumed."
_CALLS_SHOWN = 20
_CALL_LENGTH = 200
_MAX_JSON_BYTES = 256 << 20
_OFFER = "To go on, send the whole script again, corrected if need be, with this as its first line:"
_HOW_IT_WORKS = (
    "Calls that were ok are then replayed from a record, and not made again. Keep them, with the same arguments: "
    "leaving one out holds back new calls to its tool. `random` and `uuid4` give the same values again, but the clock "
    "doesn't. A call marked error counts as not done, so it is made, like any new call. "
    "Without that line, don't repeat the calls that took effect."
)
_IF_UNKNOWN = (
    "Sent again, a call whose outcome is unknown raises ToolError. Catch that, and check whether it took effect with a "
    f'fresh read, tools["reader"]{ANEW}(...). Only if it didn\'t, make it with tools["name"]{ANEW}(...).'
)
_REPLAYED = (
    f'Replayed from the earlier try, so the results may be old (for a fresh read, write tools["name"]{ANEW}(...))'
)


def for_execute(result: ExecutionResult) -> str:
    """What `Codemode.execute` returns."""
    if not result.success:
        return f"ERROR: {result.text}"
    try:
        return as_json(result.value, _MAX_JSON_BYTES) if result.has_value else result.stdout
    except TooLongError:
        return f"ERROR: the script ran, but as JSON its value is more than {_MAX_JSON_BYTES:,} bytes"


def for_model(result: ExecutionResult) -> str:
    """Each part gets a fair share of the budget, so that a long output can't crowd out the error."""
    parts = {
        "Session": "\n".join(result.notes),
        "": _problem(result),
        "Output": result.stdout.rstrip("\n"),
        "Stderr": result.stderr.rstrip("\n"),
        "Result": preview(result.value, result.max_text_length) if result.has_value else "",
        "About the value": result.value_note,
        "Files": ", ".join(f"{name} ({len(data):,} bytes)" for name, data in result.files.items()),
        "Images": f"{len(result.images)} returned as PNG" if result.images else "",
        **(_after_success(result) if result.success else _after_failure(result)),
        "Note": _SESSION_LOST if result.session_lost else "" if result.resumable or result.notes else _NOT_RESUMABLE,
    }
    parts = {title: body for title, body in parts.items() if body}
    if not parts and result.variables:  # The model's next script usually needs to know their shapes.
        parts = {"": _NO_OUTPUT, "It set these variables": "\n".join(f"- {line}" for line in result.variables)}
    if parts.keys() in ({"Output"}, {"Result"}):
        return shorten("".join(parts.values()), result.max_text_length)
    texts = [f"{title}:\n{body}" if title else body for title, body in parts.items()] or [_NO_OUTPUT]
    offer = _offer(result)  # It is of no use if it is cut.
    room = max(0, result.max_text_length - len(offer) - 2 * (len(texts) - (not offer)))
    for placed, index in enumerate(sorted(range(len(texts)), key=lambda index: len(texts[index]))):
        share = room // (len(texts) - placed)
        if len(texts[index]) > share and [*parts][index : index + 1] == ["Result"]:
            texts[index] = f"Result:\n{preview(result.value, max(0, share - len('Result: ')))}"
        texts[index] = shorten(texts[index], share)
        room -= len(texts[index])
    return "\n\n".join(filter(None, [*texts, offer]))


def _problem(result: ExecutionResult) -> str:
    if result.continuation is not None:
        upcoming = f"\nThese would come next, and need approval too:\n{_listing(result.upcoming)}"
        paused = "The script is paused until a person approves these calls:\n" + _listing(result.pending)
        return paused + upcoming * bool(result.upcoming)
    return f"{result.error}\n{result.error.traceback}".rstrip() if result.error else ""


def _after_success(result: ExecutionResult) -> dict[str, str]:
    """What a second try did. A script that catches its errors would hide that a call was held back."""
    held_back = [call for call in result.tool_calls if _was_held_back(call)]
    replayed = [call for call in result.tool_calls if call.replayed]
    if not (held_back or replayed):
        return {}
    made = [call for call in _made(result.tool_calls) if not (call.replayed or _was_held_back(call))]
    reasons = [call.error for call in held_back[:1] if call.error and call.error not in result.stdout]
    return {
        "The script ran to its end. Calls made now": _listing(made) or "none",
        _REPLAYED: _listing(replayed),
        "Calls that were held back": "\n".join([_listing(held_back), *reasons]),
    }


def _after_failure(result: ExecutionResult) -> dict[str, str]:
    warning = "" if result.continue_token else " (don't repeat those that took effect)"
    shapes = (f"- {_on_one_line(name)}: {shape}" for name, shape in result.result_shapes.items())
    return {
        f"Calls already made{warning}": calls_made(result.tool_calls),
        "What the tools returned (shapes, with each tool's results merged)": "\n".join(shapes),
    }


def calls_made(calls: list[ToolCall]) -> str:
    """Those of the calls that were begun or answered, a line for each."""
    return _listing(_made(calls))


def _made(calls: list[ToolCall]) -> list[ToolCall]:
    return [call for call in calls if call.status != "pending" and call.name not in (*META_TOOLS, CONTINUE)]


def _was_held_back(call: ToolCall) -> bool:
    return call.error is not None and call.error.startswith(call.name + HELD_BACK)


def _offer(result: ExecutionResult) -> str:
    """The line for a second try, with as much of its explanation as fits."""
    if not result.continue_token:
        return ""
    line = f"tools[{CONTINUE!r}]({result.continue_token!r})"
    unknown = [_IF_UNKNOWN] * any(effect_of(call) == "unknown" for call in result.tool_calls)
    for lines in ([_OFFER, line, _HOW_IT_WORKS, *unknown], [_OFFER, line], [line]):
        if 2 * len(offer := "\n".join(lines)) <= result.max_text_length:
            return offer
    return ""


def _listing(calls: list[ToolCall]) -> str:
    lines = []
    for call in calls[:_CALLS_SHOWN]:
        named = islice(arguments_of(call).items(), _CALL_LENGTH)
        arguments = ", ".join(f"{_on_one_line(name)}={preview(value, _CALL_LENGTH)}" for name, value in named)
        lines.append(f"- {_on_one_line(call.name)}({shorten(arguments, _CALL_LENGTH)}): {_status(call)}")
    rest = Counter((_on_one_line(call.name), _status(call)) for call in calls[_CALLS_SHOWN:])
    return "\n".join(lines + [f"- {count:,} more of {name}: {status}" for (name, status), count in rest.items()])


def _status(call: ToolCall) -> str:
    if (effect := effect_of(call)) == "unknown":
        return "unknown, it may have taken effect"
    if effect and call.status == "error":
        return "it ran, but gave no result"
    return "ok, replayed" if call.replayed else "held back in this try" if _was_held_back(call) else call.status


def _on_one_line(name: str) -> str:
    """A script can make up any name, so one that could pass for more of the listing is quoted."""
    name = shorten(name, 100)
    return name if re.fullmatch(r"[\w./:-]+", name) else repr(name)


def summary(result: ExecutionResult) -> str:
    """The result's repr."""
    return f"<ExecutionResult {result.status}: {shorten(result.text, 300)!r}>"


def for_notebook(result: ExecutionResult) -> str:
    """The result as HTML, with its images."""
    heading = f"<b>{result.status}</b> in {result.duration_ms:,.0f} ms, {len(result.tool_calls)} tool calls"
    images = (f'<img src="data:image/png;base64,{base64.b64encode(png).decode()}">' for png in result.images)
    return f"<div>{heading}<pre>{html.escape(result.text)}</pre>{''.join(images)}</div>"
