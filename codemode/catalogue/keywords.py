"""Ranking by words: BM25 in SQLite's FTS5, over one index that a registry shares with its views."""

import sqlite3
import weakref
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from codemode._util.locks import fork_safe_lock
from codemode.catalogue import schemas
from codemode.catalogue.words import indexed_words, query_words
from codemode.registry.tools import ToolSpec
from codemode.registry.view import View

_MAX_TEXT = 8000  # Of each column.
_MAX_WORDS = 64  # Of a query.
_MIN_PREFIX = 3
_MAX_HITS = 2500  # Of the words that count as rare, together.
_MIN_RARE = 5

_CREATE = """CREATE VIRTUAL TABLE tools USING fts5(
    name, description, parameters, tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'")"""
# A word counts most in the name, and least among the parameters.
_SELECT = "SELECT rowid FROM tools WHERE tools MATCH :all {} ORDER BY bm25(tools, 3.0, 1.0, 0.5), rowid LIMIT :limit"
_WITH_A_RARE_WORD = "AND +rowid IN (SELECT rowid FROM tools WHERE tools MATCH :rare)"
_COUNT = "SELECT count(*) FROM tools WHERE tools MATCH ?"

_lock = fork_safe_lock()
_indexes: weakref.WeakKeyDictionary[object, "_Index"] = weakref.WeakKeyDictionary()


def rank(view: View, query: str, limit: int) -> list[str]:
    """The names of the view's tools that share a word with the query, best first."""
    # A word holds no quotation mark, so in quotes it is never read as an operator.
    words = query_words(query)[:_MAX_WORDS]
    whole = [f'"{word}"' for word in words]
    beginnings = [f'"{word}"*' for word in words if len(word) >= _MIN_PREFIX]
    with _lock:
        if (index := _indexes.get(view.origin)) is None:
            index = _indexes[view.origin] = _Index()
        if index.version != (version := view.version):  # Read first, so that a change during the update is seen later.
            index.update(view.unscoped())
            index.version = version
        return index.match(whole, view.scope, limit) or index.match(beginnings, view.scope, limit)


class _Index:
    def __init__(self) -> None:
        self.version: int | None = None
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._database.close).atexit = False
        self._database.execute("PRAGMA temp_store = MEMORY")
        self._database.execute(_CREATE)
        # Weak, since a tool may refer to its registry, which this index would then keep alive.
        self._rows: dict[str, tuple[int, weakref.ref[ToolSpec]]] = {}
        self._names: dict[int, str] = {}

    def update(self, specs: dict[str, ToolSpec]) -> None:
        """Index what is new, and drop what is gone."""
        rows = {name: row for name, row in self._rows.items() if name in specs and row[1]() is specs[name]}
        gone = [(row,) for name, (row, _) in self._rows.items() if name not in rows]
        new = list(enumerate(sorted(specs.keys() - rows.keys()), max(self._names, default=0) + 1))
        with self._database as database:
            database.executemany("DELETE FROM tools WHERE rowid = ?", gone)
            database.executemany(
                "INSERT INTO tools (rowid, name, description, parameters) VALUES (?, ?, ?, ?)",
                ((row, *_columns(specs[name])) for row, name in new),
            )
            if len(new) > len(rows):
                database.execute("INSERT INTO tools (tools) VALUES ('optimize')")
        self._rows = rows | {name: (row, weakref.ref(specs[name])) for row, name in new}
        self._names = {row: name for name, (row, _) in self._rows.items()}

    def match(self, terms: list[str], scope: frozenset[str] | None, limit: int) -> list[str]:
        hits = {term: count for term in terms if (count := self._database.execute(_COUNT, (term,)).fetchone()[0])}
        if not hits:
            return []
        condition = ""
        if scope is not None:
            visible = {self._rows[name][0] for name in scope if name in self._rows}
            self._database.create_function("visible", 1, visible.__contains__)
            condition = "AND visible(rowid)"
        by_rarity = sorted(hits, key=hits.__getitem__)
        rare = by_rarity[: bisect_right(list(accumulate(map(hits.__getitem__, by_rarity))), _MAX_HITS)]
        values = {"all": " OR ".join(hits), "rare": " OR ".join(rare), "limit": min(limit, len(self._rows))}
        # Scoring is the cost. For a long query, only tools with one of its rarer words are scored, on all its words.
        if _MIN_RARE <= len(rare) < len(hits) and (scope is None or len(scope) > _MAX_HITS):
            found = self._select(f"{_WITH_A_RARE_WORD} {condition}", values)
            if len(found) == limit:
                return found
        return self._select(condition, values)

    def _select(self, condition: str, values: dict[str, Any]) -> list[str]:
        return [self._names[row] for (row,) in self._database.execute(_SELECT.format(condition), values)]


def _columns(spec: ToolSpec) -> list[str]:
    parameters = " ".join(_parameter_text(schemas.input_of(spec)))
    return [indexed_words(text[:_MAX_TEXT]) for text in (spec.name, spec.description, parameters)]


def _parameter_text(root: dict[str, Any]) -> Iterator[str]:
    """Names, descriptions and choices. One tool often stands for many, which only an enum tells apart."""
    for name, member in schemas.flattened(root, root)["properties"].items():
        flat = schemas.flattened(member, root)
        yield name
        yield schemas.text(flat, "description")
        for part in (flat, *(schemas.flattened(part, root) for part in schemas.alternatives(flat))):
            yield from (value for value in schemas.sequence(part, "enum") if isinstance(value, str))
