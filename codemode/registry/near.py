"""The names that a mistaken name may have meant."""

import re
from collections import Counter
from collections.abc import Collection
from difflib import get_close_matches

_MAX_COMPARED = 50
_MAX_SHARING = 2000
_MAX_LENGTH = 200


def near_names(name: str, names: Collection[str], count: int = 2) -> list[str]:
    """The closest first: another spelling of the same words, the same name on a server, then slips of the pen."""
    name = name[:_MAX_LENGTH]
    candidates = sorted(names if len(names) <= _MAX_COMPARED else _shortlist(name.lower(), names))
    plain = _plain(name)
    respelled = [other for other in candidates if plain and plain in (_plain(other), _plain(other.partition(".")[2]))]
    return (respelled or get_close_matches(name, candidates, n=count))[:count]


def _shortlist(name: str, names: Collection[str]) -> list[str]:
    """difflib is too slow for thousands of names. A near one shares most pieces of this one, and is about as long."""
    size = max(2, len(name) // 6 + 1)
    pieces = {name[start : start + size] for start in range(0, len(name), size)}
    lowered = list(map(str.lower, names))
    everything = " ".join(lowered)
    shared: Counter[str] = Counter()
    for hits, piece in sorted((everything.count(piece), piece) for piece in pieces):
        if shared and len(shared) + hits > _MAX_SHARING:  # A piece that most names have tells nothing.
            break
        shared.update(other for other, lower in zip(names, lowered, strict=True) if piece in lower)
    return sorted(shared, key=lambda other: (-shared[other], abs(len(other) - len(name)), other))[:_MAX_COMPARED]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
