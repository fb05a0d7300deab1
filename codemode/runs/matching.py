"""The part of the run machine that matches a second try's calls against the record of the failed run.

A replay needs the very same bytes. This match is lenient, since the script has been corrected.
"""

import re
from collections import defaultdict, deque
from itertools import islice
from typing import Literal
from uuid import UUID

from codemode._util.text import shorten
from codemode.calls.call import HELD_BACK, Call, Outcome, failure
from codemode.catalogue.literals import quoted
from codemode.record import tries
from codemode.record.journal import Entry, Journal
from codemode.record.request import Request
from codemode.record.tries import EarlierCall
from codemode.registry.view import ANEW, CONTINUE

_COMPARED = 200  # How many unclaimed calls are searched for the nearest.
_DIFFERENCES_SHOWN = 5
_UUID4 = re.compile(r"[0-9a-f]{8}-?[0-9a-f]{4}-?4[0-9a-f]{3}-?[89ab][0-9a-f]{3}-?[0-9a-f]{12}")


class Matcher:
    """Its state follows from the journal alone, so a second try can pause and fail over like any run."""

    def __init__(self, journal: Journal, request: Request) -> None:
        self.token: str | None = None  # Until one is accepted, every call is refused.
        self._journal = journal
        self._request = request
        self._with_uuid: defaultdict[tuple[str, str], list[str]] = defaultdict(list)  # Calls' ids, by tool and UUID.
        self._unsure: list[EarlierCall] = []  # Claimed, with no reply to give. A retry mustn't get past them.
        self._equal: defaultdict[tuple[str, bytes], dict[int, deque[EarlierCall]]] = defaultdict(dict)  # By level.
        self._unclaimed: defaultdict[str, dict[str, EarlierCall]] = defaultdict(dict)
        if record := journal.earlier:
            self._load(tries.decode(record))

    def begin(self, opened: Outcome) -> Outcome:
        """Take the record that `__continue__` found, and return what the script is told."""
        record = tries.decode(opened.earlier)
        if self.token not in (None, record.token):
            return failure(opened.call, f"a script takes one {CONTINUE} line: keep that of the last error")
        if self.token is None:
            opened.call.entry.earlier = opened.earlier
            self._journal.grow(len(opened.earlier))
            self._load(record)
        return opened

    def judge(self, call: Call) -> Outcome | Literal["make it", "in doubt"]:
        """An answer from the record, or a refusal. A call is in doubt until its tool's records are all claimed."""
        entry, name, spec = call.entry, call.entry.call.name, call.spec
        if self.token is None:
            return failure(call, f"{name}{HELD_BACK}, as the script's {CONTINUE} line failed")
        if call.level and spec.read_only:
            return "make it"
        equal = self._equal_to(call)
        if call.level and not equal and (spent := self._spent_uuid(call)):
            return failure(call, _spent(name, spent))
        if overridden := next((each for each in equal if each.level < call.level), None):
            self._meet(entry, overridden)
        if not (earlier := next((each for each in equal if each.level >= call.level), None)):
            return "make it" if call.level or spec.read_only or not self.has_unclaimed(name) else "in doubt"
        if earlier.reply is None and not spec.repeatable:
            self._meet(entry, earlier)
            return failure(call, _unsure(earlier))
        self._unclaimed[name].pop(earlier.id, None)
        entry.call.id, entry.call.replayed = earlier.id, earlier.reply is not None
        return "make it" if earlier.reply is None else Outcome(call, "ok", earlier.reply)

    def has_unclaimed(self, name: str) -> bool:
        """Whether the failed run made a call to this tool that this run hasn't yet come to."""
        return bool(self._unclaimed[name])

    def refusal(self, call: Call) -> Outcome:
        """For a call that is still in doubt when the script can go no further."""
        assert call.likeness
        name, now = call.entry.call.name, call.likeness.arguments
        unclaimed = self._unclaimed[name].values()
        nearest = min(islice(unclaimed, _COMPARED), key=lambda earlier: len(_differences(earlier.arguments, now)))
        differences = "; ".join(_differences(nearest.arguments, now)[:_DIFFERENCES_SHOWN])
        count = "a call" if len(unclaimed) == 1 else f"{len(unclaimed):,} calls"
        return failure(
            call,
            f"{name}{HELD_BACK}, as it might repeat an effect. The earlier try made {count} to it that this script "
            f"hasn't come to, and this one differs from the nearest: {differences or 'in a type or a long value'}. "
            "Either make the earlier calls first, with the same arguments, and they are replayed. "
            f"Or leave them out, and write each new call as tools[{quoted(name)}]{ANEW}(...), which really calls "
            "the tool, whatever was done before",
        )

    def _load(self, record: tries.Tries) -> None:
        self.token = record.token
        taken = {entry.call.id for entry in self._journal.entries.values()}  # A claim takes the earlier call's id.
        met = {entry.met for entry in self._journal.entries.values()}
        for call in record.calls:
            if call.id in met and call.reply is None:
                self._unsure.append(call)
            elif call.id not in met and call.id not in taken:
                self._unclaimed[call.name][call.id] = call
                for found in _uuids_in(call.arguments):
                    self._with_uuid[call.name, found].append(call.id)
                for form in call.forms:
                    self._equal[call.name, form].setdefault(call.level, deque()).append(call)

    def _spent_uuid(self, call: Call) -> str | None:
        """A script that leaves out an earlier call draws that call's `uuid4` again, and may use it for a new one.

        A UUID that the script was given, or has written out, wasn't drawn.
        """
        assert call.likeness
        name, request = call.entry.call.name, self._request
        for found in _uuids_in(call.likeness.arguments):
            if any(id in self._unclaimed[name] for id in self._with_uuid.get((name, found), ())):
                replies = (entry.reply or b"" for entry in self._journal.answered)
                given = [request.code.encode(), request.inputs, *request.files.values(), *replies]
                forms = found.encode(), str(UUID(found)).encode(), UUID(found).bytes
                if not any(form in source for source in given for form in forms):
                    return found
                del self._with_uuid[name, found]
        return None

    def _meet(self, entry: Entry, earlier: EarlierCall) -> None:
        """The script has come to an earlier call, and isn't answered from it."""
        entry.met = earlier.id
        if self._unclaimed[earlier.name].pop(earlier.id, None) and earlier.reply is None:
            self._unsure.append(earlier)

    def _equal_to(self, call: Call) -> list[EarlierCall]:
        """The first unclaimed equal call of each level, the nearest level first, and then the unsure ones."""
        assert call.likeness
        name, forms, found = call.entry.call.name, call.likeness.forms, list[EarlierCall]()
        for form in forms:
            for alike in self._equal.get((name, form), {}).values():
                while alike and alike[0].id not in self._unclaimed[name]:
                    alike.popleft()
                found += islice(alike, 1)
        found.sort(key=lambda earlier: abs(earlier.level - call.level))
        unsure = () if call.spec.repeatable else self._unsure
        return found + [each for each in unsure if each.name == name and not set(forms).isdisjoint(each.forms)]


def _unsure(earlier: EarlierCall) -> str:
    anew = f"tools[{quoted(earlier.name)}]{ANEW * (earlier.level + 1)}(...)"
    if earlier.outcome == "ok":
        what = "took effect, but its result wasn't kept. Catch this error and go on"
    else:
        what = "was cut off, and may have taken effect. Find out with a fresh read. If it did, catch this error"
    return (
        f"{earlier.name}{HELD_BACK}: in the earlier try, this same call {what}. "
        f"If it must be made again, write {anew} for this one call"
    )


def _uuids_in(arguments: dict[str, str]) -> list[str]:
    return [found.replace("-", "") for text in arguments.values() for found in _UUID4.findall(text)]


def _spent(name: str, found: str) -> str:
    return (
        f"{name}{HELD_BACK}: `uuid4` repeats in a second try, and the earlier try gave {UUID(found)} to another call "
        "to this tool. As a key, it would make the two calls one. Draw that value first, as the earlier script did, "
        "and then a new one for this call. If you mean the same value, write it out"
    )


def _differences(before: dict[str, str], now: dict[str, str]) -> list[str]:
    return [
        f"{shorten(name, 100)} was {before.get(name, 'left out')}, and is now {now.get(name, 'left out')}"
        for name in before | now
        if before.get(name) != now.get(name)
    ]
