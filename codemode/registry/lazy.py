"""Reading the iterators in a value, so that whatever they do happens now, and once."""

import dataclasses
import gc
import sys
from collections.abc import Iterator
from io import IOBase
from itertools import islice
from typing import Any

SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_PLAIN = SCALARS | {list, dict, tuple}
_SMALL_ITEMS = 1000


class _Items(list[Any]):
    """What an iterator gave. It still answers `next`, for a tool that expects the iterator."""

    def __next__(self) -> Any:
        if not self:
            raise StopIteration
        return self.pop(0)


def is_model(value: object) -> bool:
    """Whether it is a pydantic model, without importing pydantic to find out."""
    return bool(pydantic := sys.modules.get("pydantic.main")) and isinstance(value, pydantic.BaseModel)  # type: ignore[union-attr]


def is_small(value: Any) -> bool:
    """Whether it is plain and short, so that an event loop may encode it itself."""
    level, room = [value], _SMALL_ITEMS
    while not SCALARS.issuperset(map(type, level)):
        containers = [item for item in level if type(item) not in SCALARS]
        if not _PLAIN.issuperset(map(type, containers)) or (room := room - sum(map(len, containers)) - 1) < 0:
            return False
        level = gc.get_referents(*containers)
    return True


def read_iterators(value: Any, limit: int | None = None) -> Any:
    """The value with a list in place of each iterator. Raises OverflowError for one of more than `limit` items.

    A container that holds none is returned as it is.
    """
    kind = type(value)
    if kind in SCALARS:
        return value
    if isinstance(value, Iterator) and not isinstance(value, IOBase):
        items = list(islice(value, None if limit is None else limit + 1))
        if limit is not None and len(items) > limit:
            raise OverflowError(f"an iterator gave more than {limit:,} items")
        return _Items(read_iterators(items, limit))
    if kind is list or kind is tuple:
        if SCALARS.issuperset(map(type, value)):
            return value
        items = [read_iterators(item, limit) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else kind(items)
    if kind is dict:
        items = read_iterators(values := list(value.values()), limit)
        return value if items is values else dict(zip(value, items, strict=True))
    if is_model(value) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
        names = value.model_fields_set if is_model(value) else [field.name for field in dataclasses.fields(value)]
        for name in names:
            if (item := read_iterators(old := getattr(value, name, None), limit)) is not old:
                object.__setattr__(value, name, item)
    return value
