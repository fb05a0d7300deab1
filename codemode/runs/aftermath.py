"""The shapes of a failed run's results, which spare the next try a guess."""

from collections import defaultdict
from contextlib import suppress

from codemode.calls.shapes import shape
from codemode.record.journal import Journal
from codemode.runs.host import Host
from executor_sidecar.wire import codec

_SHAPES_LENGTH = 2000
_SHAPE_LENGTH = 800
_TOOLS_DESCRIBED = 8
_RESULTS_READ = 20  # Of each tool, the latest first.
_BYTES_READ = 32 << 20
_BYTES_READ_AFTER_THE_LATEST = 1 << 16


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
