"""What a person is shown of a call, and making sure that the tool gets just that."""

import dataclasses
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from codemode.calls.call import Arguments, Call
from codemode.record.packed import arguments_of
from codemode.registry.lazy import SCALARS, is_model
from executor_sidecar.wire import codec
from executor_sidecar.wire.values import tables

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")  # An address in a repr differs from one process to the next.


def shown(call: Call, validated: Arguments) -> Arguments:
    """All that the tool would get, as plain data: defaults too, and fields that a model hides when serialised."""
    whole = copied(disclosed(validated))
    return {name: whole[name] for name in call.given if name in whole} | whole


def disclosed(validated: Arguments, describe: Callable[[object], str] = repr) -> Arguments:
    """Validated arguments as plain data. `describe` gives the text for an object that has no such form."""
    whole: Arguments = _disclose(getattr(validated, "model", validated), describe)
    return whole


def copied(arguments: Arguments) -> Arguments:
    """Plain arguments, sharing nothing with the original."""
    copy: Arguments = codec.decode(_encoded(arguments), envelope=1)
    return copy


def same(ours: object, theirs: object) -> bool:
    """Equal in type and value, so 1 isn't True and NaN is NaN. The order of named arguments doesn't count."""
    if ours is theirs:
        return True
    if type(ours) is dict and type(theirs) is dict:
        return ours.keys() == theirs.keys() and all(same(item, theirs[key]) for key, item in ours.items())
    return type(ours) is type(theirs) and _encoded(_disclose(ours)) == _encoded(_disclose(theirs))


def hold_to_approval(call: Call) -> bool:
    """Make the call's arguments those that were approved. False if it can no longer mean what it did."""
    approved = arguments_of(call.entry.call)

    def fits(validated: Arguments) -> bool:
        now = shown(call, validated)
        # An earlier release showed only the arguments that the script gave.
        return same(now if call.entry.shown_whole else {name: now.get(name) for name in approved}, approved)

    if fits(call.validated):
        return True
    # A default may have changed, or come from a factory. Either way, try the one that was shown.
    for given in (_filled(call.given, shown(call, call.validated), copied(approved)), copied(approved)):
        with suppress(Exception):
            if fits(validated := call.spec.parameters.validate(given)):
                call.given, call.validated = given, validated
                return True
    return False


def restore(call: Call) -> None:
    """Before a retry, undo what the tool has done to the arguments that were approved."""
    given = call.given
    if not hold_to_approval(call):
        raise PermissionError("it can't be retried, as it has changed the arguments that were approved")
    # Defaults may have been filled in, and middleware's changes are judged against the names that the script gave.
    call.given = {name: call.given.get(name, value) for name, value in given.items()}


def _filled(given: Any, now: Any, approved: Any) -> Any:
    """The given value, with what it left out taken from the approved one where that would now differ."""
    if type(given) is type(now) is type(approved) is dict:
        kept = {key: _filled(item, now.get(key), approved.get(key)) for key, item in given.items()}
        return {key: item for key, item in approved.items() if not same(item, now.get(key))} | kept
    if all(type(each) in (list, tuple) and len(each) == len(given) for each in (given, now, approved)):
        return type(given)(map(_filled, given, now, approved))
    return given


def _disclose(value: Any, describe: Callable[[object], str] = repr) -> Any:
    if type(value) in SCALARS or tables.library_of(value):
        return value
    inner = partial(_disclose, describe=describe)
    if is_model(value):
        if value.__pydantic_root_model__:
            return inner(value.root)
        fields = type(value).model_fields
        return {(name in fields and fields[name].alias) or name: inner(item) for name, item in value}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: inner(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: inner(item) for key, item in value.items()}
    if isinstance(value, list | tuple) or type(value).__name__ == "deque":
        return (tuple if isinstance(value, tuple) else list)(map(inner, value))
    # Reading a default that is a cursor or a counter would change it.
    if not (isinstance(value, Iterator) or (isinstance(value, Iterable) and not isinstance(value, Collection))):
        with suppress(codec.CodecError):
            codec.encode(value, sys.maxsize, dialect=codec.LOSSLESS)
            return value
        if isinstance(value, set | frozenset):
            return sorted(map(inner, value), key=repr)
    return _ADDRESS.sub("", describe(value))


def _encoded(value: object) -> bytes:
    return codec.encode(value, sys.maxsize, lenient=True, envelope=1, dialect=codec.LOSSLESS)
