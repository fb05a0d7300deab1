"""A few words on each variable that a script set. They give its type and size, and never its data."""

import types
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

_MAX_VARIABLES = 20
_MAX_NAMES = 12
_MAX_LENGTH = 400
_NOT_DATA = (types.ModuleType, types.FunctionType, types.BuiltinFunctionType, type)
_ARRAY_PACKAGES = ("numpy", "pandas", "polars", "pyarrow")


def describe(variables: dict[str, Any]) -> list[str]:
    """Lines such as "orders: list of 3 dict with keys 'id', 'total'"."""
    data = [item for item in variables.items() if not (item[0].startswith("_") or issubclass(type(item[1]), _NOT_DATA))]
    lines = [f"{name}: {_shape(value)}"[:_MAX_LENGTH] for name, value in data[:_MAX_VARIABLES]]
    if len(data) > _MAX_VARIABLES:
        lines.append(f"and {len(data) - _MAX_VARIABLES:,} more")
    return [line.encode(errors="backslashreplace").decode() for line in lines]


def _shape(value: Any, nested: bool = False) -> str:
    """Only built-in types and well-known libraries are asked anything, as the script's own code could hang."""
    kind = type(value)
    name = "None" if value is None else kind.__name__
    if issubclass(kind, dict):
        return f"{name} with keys {_names(dict.keys(value))}" if dict.__len__(value) else f"empty {name}"
    if issubclass(kind, tuple) and isinstance(fields := getattr(kind, "_fields", None), tuple):
        return f"{name} with fields {_names(fields)}"
    if nested:
        return name
    if kind in (str, bytes):
        return f"{name} of length {len(value):,}"
    if kind in (list, tuple, set, frozenset):
        return f"{name} of {len(value):,} {_items(value)}" if value else f"empty {name}"
    if kind.__module__.partition(".")[0] in _ARRAY_PACKAGES:
        if name in ("DataFrame", "Table"):
            columns = value.column_names if name == "Table" else list(value.columns)
            return f"{name} of shape {value.shape} with columns {_names(columns)}"
        if name in ("Series", "ndarray"):
            return f"{name} of shape {value.shape} and type {value.dtype}"
    return name


def _items(items: Iterable[Any]) -> str:
    sample = list(islice(items, 100))
    return _shape(sample[0], nested=True) if len(set(map(type, sample))) == 1 else "mixed items"


def _names(names: Collection[Any]) -> str:
    shown = [repr(name)[:40] if type(name) in (str, int) else type(name).__name__ for name in islice(names, _MAX_NAMES)]
    return ", ".join(shown) + (f" and {len(names) - _MAX_NAMES:,} more" if len(names) > _MAX_NAMES else "")
