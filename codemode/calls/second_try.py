"""The application's side of a second try: opening a token, and working out what each call is compared by."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from msgspec import msgpack

from codemode._util.text import as_json, preview
from codemode.calls import showing
from codemode.calls.call import Arguments, Call, Likeness, Outcome, failure
from codemode.errors import CodemodeError
from codemode.record.tries import EarlierCall, InUseError, Tries
from codemode.registry.view import ANEW, CONTINUE, View
from executor_sidecar.wire import codec

Recall = Callable[[str], Tries | None]
_MAX_TOKEN = 64
_ANY = 1 << 40  # An earlier call's size was checked when it was made.
_SHOWN_LENGTH = 160
_NO_RECORD = (
    "this token is unknown or has expired. Check it against the last error. Otherwise remove that line, "
    "and leave out the calls that already took effect"
)


class _OpaqueError(Exception):
    """Validation made an object whose content can't be read, such as a secret."""


def open_token(call: Call, arguments: list[Any], recall: Recall | None, view: View) -> Outcome:
    """Answer `__continue__`. The reply gives the worker the failed run's seed, and the outcome brings the record."""
    if recall is None:
        return failure(call, "a session keeps its state, so it has no second try; send only the steps that remain")
    token, *others = arguments or [None]
    if others or not isinstance(token, str):
        return failure(call, f"{CONTINUE} takes one argument, the token from the last error")
    try:
        tries = recall(token.strip()) if token.isascii() and len(token) <= _MAX_TOKEN else None
    except InUseError as error:
        return failure(call, str(error))
    except CodemodeError as error:
        return failure(call, f"the earlier try's record can't be read now; send the script again later: {error}")
    if tries is None:
        return failure(call, _NO_RECORD)
    for earlier in tries.calls:
        _work_out(earlier, view)
    reply = codec.encode([True, None, tries.seed], sys.maxsize)
    return Outcome(call, "ok", reply, arguments={"token": tries.token}, earlier=msgpack.encode(tries))


def likeness(given: Arguments, validated: Arguments | None) -> Likeness:
    """Two calls are equal if validation makes them so.

    They also are if they were written alike, since a default may come from a factory.
    """
    forms = [_digest(b"written", given)]
    with suppress(_OpaqueError):
        if validated is not None:
            forms.append(_digest(b"validated", showing.disclosed(validated, _refuse)))
    return Likeness(forms, {name: preview(value, _SHOWN_LENGTH) for name, value in given.items()})


def _work_out(earlier: EarlierCall, view: View) -> None:
    def bound() -> Arguments:
        """New objects each time, as validation may change them."""
        return view.spec(earlier.name).parameters.bind(*codec.decode_call(earlier.payload, _ANY, codec.LOSSLESS)[1:3])

    earlier.level = codec.name_of_call(earlier.payload).removeprefix(earlier.name).count(ANEW)
    with suppress(Exception):  # The tool is hidden now, or no longer takes these arguments.
        earlier.forms, earlier.arguments = likeness(given := bound(), None)
        earlier.forms = likeness(given, view.spec(earlier.name).parameters.validate(bound())).forms


def _refuse(value: object) -> NoReturn:
    raise _OpaqueError


def _digest(kind: bytes, arguments: Arguments) -> bytes:
    encoded = codec.encode(_in_order(arguments), sys.maxsize, lenient=True, envelope=1, dialect=codec.LOSSLESS)
    return hashlib.sha256(kind + encoded).digest()


def _in_order(value: Any) -> Any:
    """The order of a dict's keys, or of a set's members, doesn't make another call."""
    if type(value) is dict:
        return {key: _in_order(value[key]) for key in sorted(value, key=as_json)}
    if type(value) in (set, frozenset):
        return frozenset([tuple(sorted(value, key=as_json))])
    return type(value)(map(_in_order, value)) if type(value) in (list, tuple) else value
