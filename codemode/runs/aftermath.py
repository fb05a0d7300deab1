"""What a failed run leaves for the next try: the shapes of its results, and its record under a token."""

import logging
import sys
from collections import defaultdict
from contextlib import suppress

from codemode._util.logs import logger
from codemode.calls.call import effect_of
from codemode.calls.shapes import shape
from codemode.record import tries
from codemode.record.journal import Entry, Journal
from codemode.record.packed import arguments_of
from codemode.record.request import Request
from codemode.record.tries import EarlierCall, Tries
from codemode.registry.view import CONTINUE, META_TOOLS
from codemode.runs.host import Host
from executor_sidecar.wire import codec

_SHAPES_LENGTH = 2000
_SHAPE_LENGTH = 800
_TOOLS_DESCRIBED = 8
_RESULTS_READ = 20  # Of each tool, the latest first.
_BYTES_READ = 32 << 20
_BYTES_READ_AFTER_THE_LATEST = 1 << 16


def recall(host: Host, request: Request, token: str) -> Tries | None:
    """The record under a token, if it belongs to this tenant and context. It may block."""
    return host.shared.tokens.recall(token, request.tenant or "", host.context, host.shared.store)


def keep(host: Host, request: Request, journal: Journal, *, failed: bool) -> str | None:
    """Record a one-shot run's calls, and return the token to offer. It may block.

    A chain of tries has one token, which each of them brings up to date however it ends. So a model that sends an
    earlier script once more repeats nothing either.
    """
    calls = [call for entry in journal.entries.values() if (call := _as_earlier(entry))]
    had_effects = any(not ((spec := host.view.get(call.name)) and spec.read_only) for call in calls)
    if not (journal.earlier or (failed and had_effects and journal.resumable and CONTINUE not in host.view)):
        return None
    try:
        record = Tries(tries.new_token(), request.seed, calls)
        if journal.earlier:
            record = _joined(host, request, journal, calls)
        kept = host.shared.tokens.keep(record, request.tenant or "", host.context, host.shared.store)
    except Exception:  # The run has had effects, so its result matters more than its token.
        logger.log(logging.ERROR, "a run's record couldn't be kept for a second try", exc_info=True)
        return None
    return record.token if kept and failed else None


def shapes(host: Host, journal: Journal) -> dict[str, str]:
    """The shape of the results of each of the tools that answered last."""
    replies: defaultdict[str, list[bytes]] = defaultdict(list)
    unread = _BYTES_READ
    for entry in reversed(journal.answered):
        name, reply = entry.call.name, entry.reply
        if entry.call.status != "ok" or entry.abandoned or not reply or name not in host.view or len(reply) > unread:
            continue
        if name in replies:
            wanted = len(replies[name]) < _RESULTS_READ and len(reply) < _BYTES_READ_AFTER_THE_LATEST
        else:
            wanted = len(replies) < _TOOLS_DESCRIBED
        if wanted:
            replies[name].append(reply)
            unread -= len(reply)
    described, room = {}, _SHAPES_LENGTH
    for position, name in enumerate(replies):
        samples = host.config.show_samples and bool((spec := host.view.get(name)) and spec.show_samples)
        share = min(_SHAPE_LENGTH, room // (len(replies) - position))
        with suppress(Exception):  # No result is worth losing for its description.
            values = [codec.decode(reply, envelope=1)[1] for reply in replies[name]]
            if any(value is not None for value in values):
                described[name] = shape(values, share, samples=samples)
                room -= len(described[name])
    return dict(reversed(described.items()))


def _as_earlier(entry: Entry) -> EarlierCall | None:
    call = entry.call
    if call.name in META_TOOLS or call.name == CONTINUE or not (outcome := effect_of(call)):
        return None
    # A continuation of the first release has no payloads, and a journal that outgrew its bound has dropped them.
    payload = entry.payload or codec.encode_call(call.name, [], arguments_of(call), sys.maxsize, codec.LOSSLESS)
    return EarlierCall(call.id, call.name, payload, outcome, entry.reply if call.status == "ok" else None)


def _joined(host: Host, request: Request, journal: Journal, calls: list[EarlierCall]) -> Tries:
    """This run's calls in their order, and then the earlier ones that it didn't come to."""
    opened = tries.decode(journal.earlier)
    latest = recall(host, request, opened.token) or opened  # Another run may have used the token meanwhile.
    earlier = {call.id: call for call in (*opened.calls, *latest.calls)}
    for entry in journal.entries.values():  # A call that was made anew settles the one whose outcome was unknown.
        if entry.call.status == "ok" and (met := earlier.get(entry.met)) and met.outcome == "unknown":
            del earlier[met.id]
    for position, call in enumerate(calls):
        if (first := earlier.pop(call.id, None)) and first.reply is not None:
            calls[position] = first
    joined = [EarlierCall(c.id, c.name, c.payload, c.outcome, c.reply) for c in (*calls, *earlier.values())]
    return Tries(opened.token, opened.seed, joined)
