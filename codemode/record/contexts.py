"""Telling, in any process, whether two runs have equal contexts."""

import dataclasses
import enum
from datetime import date, timedelta
from decimal import Decimal
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from codemode.registry.lazy import is_model

_SCALARS = (type(None), int, float, str, bytes, Decimal, UUID, date, timedelta, PurePath, enum.Enum)


def described(value: Any) -> Any:
    """The same for equal plain data in any process. Raises TypeError for anything else."""
    kind = type(value)
    if isinstance(value, _SCALARS):
        return kind.__qualname__, str.__str__(value) if isinstance(value, str) else repr(value)
    if hasattr(value, "get_secret_value"):
        return described(value.get_secret_value())
    if isinstance(value, list | tuple):
        return [*map(described, value)]
    if isinstance(value, set | frozenset | dict):
        items = value.items() if isinstance(value, dict) else value
        return isinstance(value, dict), sorted(map(described, items), key=repr)
    if dataclasses.is_dataclass(kind) and kind.__eq__ is not object.__eq__:
        fields = [field.name for field in dataclasses.fields(kind) if field.compare]
        return kind.__qualname__, [described(getattr(value, name)) for name in fields]
    if is_model(value):
        return kind.__qualname__, described([dict(value), value.__pydantic_private__])
    if kind is SimpleNamespace:
        return kind.__qualname__, described(vars(value))
    raise TypeError(kind)
