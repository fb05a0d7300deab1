"""The shape of a tool's result in one line: its keys, types and lengths, with a short sample of each value."""

from itertools import islice
from typing import Any

from codemode._util.text import as_json

_ITEMS_READ = 200  # Of each list. Their keys and types are merged.
_SAMPLE_LENGTH = 40
_NAMES_OF_FIELDS = ("_fields", "column_names", "columns")  # Of a row, an Arrow table and a frame.
_SEQUENCES = (list, tuple, set, frozenset)
# How deep to go and how many keys to show, from the fullest description to the barest.
_DETAIL = ((6, 40), (4, 40), (3, 30), (2, 30), (1, 30), (1, 8), (0, 0))


def shape(values: list[Any], room: int, *, samples: bool) -> str:
    """The fullest description of them all in `room` characters, as in `list of 2: {"id": int 7, "note"?: None}`."""
    for depth, keys in _DETAIL:
        for sampled in dict.fromkeys([samples, False]):
            if len(text := _Describer(keys, room, sampled, private=not samples).describe(values, depth)) <= room:
                return text
    return text[:room]


class _Describer:
    def __init__(self, keys: int, room: int, samples: bool, private: bool) -> None:
        self._keys = keys
        self._left = room  # Each part takes a character at least, so this bounds the work too.
        self._samples = samples
        self._private = private

    def describe(self, values: list[Any], depth: int) -> str:
        """One description for all the values that stand in the same place."""
        self._left -= 1
        kinds: dict[type, list[Any]] = {}
        for value in values:
            kinds.setdefault(type(value), []).append(value)
        return " | ".join(self._of_one_kind(alike, depth if self._left > 0 else 0) for alike in kinds.values())

    def _of_one_kind(self, values: list[Any], depth: int) -> str:
        first, kind = values[0], type(values[0]).__name__
        if first is None:
            return "None"
        if isinstance(first, dict):
            return self._mapping(values, depth) if depth else f"dict of {len(first):,}"
        if len(fields := next((getattr(first, name) for name in _NAMES_OF_FIELDS if hasattr(type(first), name)), ())):
            return f"{kind} of {len(first):,} with {', '.join(_quoted(name) for name in islice(fields, self._keys))}"
        if isinstance(first, _SEQUENCES):
            longest = max(values, key=len)
            items = list(islice((item for value in values for item in value), _ITEMS_READ))
            return f"{kind} of {len(longest):,}" + (f": {self.describe(items, depth - 1)}" if items and depth else "")
        if isinstance(first, bytes):
            return f"bytes of {len(first):,}"
        if hasattr(first, "shape"):
            return f"{kind} of shape {first.shape}"
        if isinstance(first, str) and len(first) > _SAMPLE_LENGTH:
            return f"str of {len(first):,}" + (f" {_quoted(first)}" if self._samples else "")
        is_short = not isinstance(first, int) or first.bit_length() < 128
        return f"{kind} {_quoted(first)}" if self._samples and is_short else kind

    def _mapping(self, values: list[dict[Any, Any]], depth: int) -> str:
        members: dict[Any, list[Any]] = {}
        for value in values:
            for key, item in islice(value.items(), self._keys + 1):
                members.setdefault(key, []).append(item)
        if self._private and not all(isinstance(key, str) and key.replace("-", "_").isidentifier() for key in members):
            items = [item for alike in members.values() for item in alike]  # Keys such as addresses are data.
            return f"dict of {len(values[0]):,}: {{{self.describe([*members], 0)}: {self.describe(items, depth - 1)}}}"
        parts = [
            f"{_quoted(key)}{'?' * (len(items) < len(values))}: {self.describe(items, depth - 1)}"
            for key, items in islice(members.items(), self._keys)
        ]
        hidden = max(len(members), *map(len, values)) - len(parts)
        return "{" + ", ".join(parts + [f"{hidden:,} more"] * (hidden > 0)) + "}"


def _quoted(value: Any) -> str:
    """As JSON, which keeps a result's text on its line."""
    if isinstance(value, str) and len(value) > _SAMPLE_LENGTH:
        value = f"{value[:_SAMPLE_LENGTH]}..."
    return as_json(value)[: 8 * _SAMPLE_LENGTH]
