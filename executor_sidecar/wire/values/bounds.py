"""What reading one value may cost the host, and the errors of the codec. docs/data.md states these bounds."""

import sys
from collections import Counter
from collections.abc import Iterable
from time import thread_time
from typing import Any

MAX_DEPTH = 200
MAX_ITEMS = 5_000_000
MAX_SAME_HASH = 100
MAX_DIGITS = 4300  # As for Python's own conversions between integers and text, and for the same reason.
_BYTES_PER_ITEM = 50
_ITEMS_PER_CONTAINER = 3  # A list of pairs reaches both bounds together.
_KEYS_AT_ONCE = 512
_SECONDS_PER_KEY = 2e-6  # Some twenty times what it takes to file a key.
_REMEDY = "Send less, or write it to a file"


class CodecError(ValueError):
    """A value can't cross the bridge, or bytes aren't a value."""


class BoundError(CodecError):
    """A sound value that this side won't build: it is past a bound, or needs a package that is missing."""


class Budget:
    """The items and the memory that one value has taken so far."""

    def __init__(self, max_items: int | None = None, uncounted: int = 0) -> None:
        self._max_items = sys.maxsize if max_items is None else max_items
        self._max_bytes = _BYTES_PER_ITEM * max(self._max_items, MAX_ITEMS)
        self._items = -uncounted
        self._containers = 0
        self._filing_seconds = 0.1
        self.bytes = 0

    def expect(self, items: int) -> None:
        """Refuse at once what announces more items than are left."""
        if self._items + items > self._max_items:
            raise BoundError(f"it has more than {self._max_items:,} items, the limit (max_value_items). {_REMEDY}")

    def spend(self, size: int, items: int = 0, containers: int = 0) -> None:
        """Count `size` bytes of memory, some items, and some containers, each of which prolongs every collection."""
        self.expect(items)
        self._containers += containers
        if self._containers > (limit := max(self._max_items, MAX_ITEMS) // _ITEMS_PER_CONTAINER):
            raise BoundError(
                f"it has more than {limit:,} lists, dicts, tuples and sets, "
                f"the limit (a third of max_value_items). {_REMEDY}"
            )
        self._items += items
        self.bytes += size
        if self.bytes > self._max_bytes:
            raise BoundError(
                f"it would take more than {self._max_bytes:,} bytes of the host's memory, "
                f"the limit ({_BYTES_PER_ITEM} times max_value_items). {_REMEDY}"
            )

    def file(self, into: dict[Any, Any] | set[Any], keys: list[Any], values: list[Any] | None = None) -> None:
        """Add to a dict or a set, unless the keys were chosen to make that slow.

        Only the hashes of text and bytes are secret. Other keys can be given one hash, or different hashes that all
        probe the same slots. The first is counted. The second shows only in the processor time that it takes.
        """
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            some = keys[start : start + _KEYS_AT_ONCE]
            began = thread_time()
            check_hashes(some)
            hashed = thread_time()
            entries: Any = some if values is None else zip(some, values[start : start + _KEYS_AT_ONCE], strict=True)
            into.update(entries)
            if {*map(type, some)} != {str}:
                allowed = _SECONDS_PER_KEY * len(some) + 4 * (hashed - began)
                self._filing_seconds += allowed - (thread_time() - hashed)
                if self._filing_seconds < 0:
                    raise BoundError("the keys of a dict or set in it collide too often. Send them as a list")


def check_hashes(keys: Iterable[Any]) -> None:
    """Refuse keys of which many have one hash: each new one is compared with all those before it."""
    if max(Counter(map(hash, keys)).values(), default=0) > MAX_SAME_HASH:
        raise BoundError(f"a dict or set in it has more than {MAX_SAME_HASH} keys with one hash. Send them as a list")
