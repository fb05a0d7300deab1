"""A process works on copies of what it is sent. So does a thread that stands in for one."""

import io
import pickle
import types
from collections.abc import Callable
from itertools import count
from typing import Any, TypeVar

_T = TypeVar("_T")
_IMMUTABLE = (type(None), bool, int, float, str, bytes, types.FunctionType)

_set_aside: dict[int, object] = {}
_tickets = count()
_managed: dict[int, object] = {}  # By id. Holding each object keeps its id from being used again.


class Shared:
    """Marks the types whose objects every process sees as one."""


def shared(item: _T) -> _T:
    """Mark one object of any type as one that is never copied."""
    _managed[id(item)] = item
    return item


def copied(value: _T, share: Callable[[Any], Any] = lambda item: item) -> _T:
    """A deep copy, in which `share` gives each lock, queue and the like. What can't be pickled is passed as it is."""
    if type(value) in _IMMUTABLE or id(value) in _managed:
        return value
    buffer = io.BytesIO()
    pickler = _Pickler(buffer, share)
    try:
        pickler.dump(value)
        copy: _T = pickle.loads(buffer.getbuffer())
    except MemoryError:
        raise
    except Exception:
        return value
    finally:
        for ticket in pickler.tickets:
            del _set_aside[ticket]
    return copy


def _recall(ticket: int) -> object:
    return _set_aside[ticket]


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, share: Callable[[Any], Any]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._share = share
        self.tickets: list[int] = []

    def reducer_override(self, item: Any) -> Any:
        if item is _recall or not _is_shared(item):
            return NotImplemented
        self.tickets.append(ticket := next(_tickets))
        _set_aside[ticket] = self._share(item)
        return _recall, (ticket,)


def _is_shared(item: Any) -> bool:
    kind = type(item)
    return (
        isinstance(item, Shared | types.FunctionType | type)
        or id(item) in _managed
        or kind.__module__.startswith(("multiprocessing.", "threading", "_thread", "queue"))
        or kind.__module__.endswith(".worker.tools")
        or (kind.__module__ == "ctypes" and hasattr(item, "_wrapper"))  # A RawValue.
    )
