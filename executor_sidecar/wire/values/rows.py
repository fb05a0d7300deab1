"""Rows with named fields: how to find the names on the host, and what a script gets.

A script's row is still the tuple or the list that it would be without names, so code that ignores them works.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, ClassVar, Self

Fields = tuple[str, ...]
_DRIVERS_WITH_KEYS = frozenset({"sqlite3", "pysqlite3", "sqlean", "asyncpg", "psycopg2", "sqlalchemy"})


class Named:
    """Adds `row.label` and `row["label"]` to a tuple or a list."""

    __slots__ = ()
    _fields: ClassVar[Fields]
    _positions: ClassVar[dict[str, int]]
    _plain: ClassVar[Any]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self._positions:
                raise KeyError(self._no_field(key))
            key = self._positions[key]
        return self._plain.__getitem__(self, key)

    def __getattr__(self, name: str) -> Any:
        if name not in self._positions or name.startswith("__"):  # Libraries probe for names like __array__.
            raise AttributeError(self._no_field(name))
        return self[name]

    def __repr__(self) -> str:
        if len(items := self._plain(self)) != len(self._fields):
            return repr(items)
        return f"Row({', '.join(f'{name}={item!r}' for name, item in zip(self._fields, items, strict=True))})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._fields, self._plain(self))

    def keys(self) -> list[str]:
        """The names of the fields. This makes `dict(row)` work."""
        return list(self._fields)

    def _asdict(self) -> dict[str, Any]:
        return {name: self[name] for name in self._fields}

    def _replace(self, **changes: Any) -> Any:
        items = list(self._plain(self))
        for name, item in changes.items():
            if name not in self._positions:
                raise ValueError(self._no_field(name))
            items[self._positions[name]] = item
        return _rebuild(self._fields, self._plain(items))

    def _no_field(self, name: str) -> str:
        return f"the row has no field {name!r}; it has {', '.join(self._fields)}"


class _Tuple(tuple[Any, ...]):
    """Code that sees `_fields`, as `dataclasses.asdict` does, rebuilds a row from one argument for each field."""

    __slots__ = ()
    _fields: ClassVar[Fields]

    def __new__(cls, *items: Any) -> Self:
        is_one_iterable = len(items) == 1 and (len(cls._fields) > 1 or isinstance(items[0], Iterator))
        return super().__new__(cls, items[0] if is_one_iterable else items)


@lru_cache(maxsize=256)
def row_maker(fields: Fields, is_tuple: bool) -> Callable[[Iterable[Any]], Any]:
    """What makes a row with these fields from its items. Of two fields with one name the first wins, as in sqlite3."""
    plain = tuple if is_tuple else list
    positions = {name: position for position, name in reversed(list(enumerate(fields)))}
    # A column called `count` or `index` wins over the method, as in a named tuple.
    shadowing = {name: property(itemgetter(name)) for name in positions.keys() & dir(plain) if name[0] != "_"}
    members = {"__slots__": (), "_fields": fields, "_positions": positions, "_plain": plain}
    kind: Any = type("Row", (Named, _Tuple if is_tuple else list), shadowing | members)
    return partial(tuple.__new__, kind) if is_tuple else kind


def _rebuild(fields: Fields, items: Sequence[Any]) -> Any:
    return row_maker(fields, isinstance(items, tuple))(items)


def fields_of(value: Any) -> Fields | None:
    """The names of a named tuple's fields, or of the columns of a database driver's row. None for anything else."""
    kind = type(value)
    package = str(kind.__module__).partition(".")[0]
    names: Iterable[Any]
    if kind is tuple or kind is list or not hasattr(kind, "__getitem__") or not hasattr(kind, "__len__"):
        return None
    if hasattr(kind, "_fields"):  # Named tuples, as psycopg, Django and mysql-connector give, and SQLAlchemy's rows.
        names = value._fields
    elif package in _DRIVERS_WITH_KEYS and hasattr(kind, "keys"):
        names = value.keys()
    elif package == "pyodbc":
        names = (column[0] for column in value.cursor_description)
    elif isinstance(value, tuple) and hasattr(value, "__fields__"):  # Spark's and Databricks' rows.
        names = value.__fields__
    elif package == "google" and hasattr(kind, "keys") and kind.__name__ == "Row":  # BigQuery's rows.
        names = value.keys()
    else:
        return None
    fields = tuple(map(str, names))
    return fields if fields and len(fields) == len(value) else None
