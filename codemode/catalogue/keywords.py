"""Ranking by words: BM25 in SQLite's FTS5, over one index that a registry shares with its views."""

import inspect
import sqlite3
import typing
import weakref
from bisect import bisect_right
from collections.abc import Iterable
from enum import Enum, EnumType
from itertools import accumulate
from typing import Any, cast

from codemode._util.locks import fork_safe_lock
from codemode.catalogue.words import indexed_words, query_words, synonyms
from codemode.registry.tools import ToolSpec
from codemode.registry.view import View

_MAX_TEXT = 8000  # Of each column.
_MAX_DEPTH = 4  # Of a schema or a type hint.
_MAX_WORDS = 64  # Of a query.
_MIN_PREFIX = 3
_MAX_HITS = 2500  # Of the words that count as rare, together.
_MIN_RARE = 5
_CANDIDATES = 100  # How many of SQLite's best are ranked again.
_SERVER_BONUS = 0.35  # The share that a tool gets of the best score on its server.

_CREATE = """CREATE VIRTUAL TABLE tools USING fts5(
    name, description, parameters, tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'")"""
# A word counts most in the name, and least among the parameters.
_SELECT = """SELECT rowid, -bm25(tools, 3.0, 1.0, 0.5) AS score FROM tools WHERE tools MATCH :all {}
    ORDER BY score DESC, rowid LIMIT :limit"""
_WITH_A_RARE_WORD = "AND +rowid IN (SELECT rowid FROM tools WHERE tools MATCH :rare)"
_COUNT = "SELECT count(*) FROM tools WHERE tools MATCH ?"

_lock = fork_safe_lock()
_indexes: weakref.WeakKeyDictionary[object, "_Index"] = weakref.WeakKeyDictionary()


def rank(view: View, query: str, limit: int) -> list[str]:
    """The names of the view's tools that match the query, best first, without those far behind the best."""
    # A word holds no quotation mark, so in quotes it is never read as an operator.
    words = query_words(query)[:_MAX_WORDS]
    whole = [f'"{word}"' for word in (*words, *words, *synonyms(words))]  # The query's own words count twice.
    beginnings = [f'"{word}"*' for word in words if len(word) >= _MIN_PREFIX]
    with _lock:
        if (index := _indexes.get(view.origin)) is None:
            index = _indexes[view.origin] = _Index()
        if index.version != (version := view.version):  # Read first, so that a change during the update is seen later.
            index.update(view.unscoped())
            index.version = version
        depth = max(limit, _CANDIDATES)
        scores = index.match(whole, view.scope, depth) or index.match(beginnings, view.scope, depth)
    return _ranked(scores, len(words))[:limit]


def _ranked(scores: dict[str, float], word_count: int) -> list[str]:
    """A task mostly needs several tools of one server, so each tool gains from the best of its neighbours."""
    servers = {name: name.rpartition(".")[0] or name for name in scores}
    best = {servers[name]: scores[name] for name in reversed(scores)}
    totals = {name: score + _SERVER_BONUS * best[servers[name]] for name, score in scores.items()}
    # A long query asks for several things, so a good match answers a smaller share of it.
    floor = min(0.45, max(0.1, 0.9 / (word_count or 1))) * max(scores.values(), default=0)
    return sorted((name for name in scores if scores[name] >= floor), key=lambda name: -totals[name])


class _Index:
    def __init__(self) -> None:
        self.version: int | None = None
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._database.close).atexit = False
        self._database.execute("PRAGMA temp_store = MEMORY")
        self._database.execute(_CREATE)
        # With room to gather all the words before it writes them, SQLite has nothing to merge.
        self._database.execute("INSERT INTO tools (tools, rank) VALUES ('hashsize', 64 << 20)")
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
        self._rows = rows | {name: (row, weakref.ref(specs[name])) for row, name in new}
        self._names = {row: name for name, (row, _) in self._rows.items()}

    def match(self, terms: list[str], scope: frozenset[str] | None, limit: int) -> dict[str, float]:
        """The best tools and their scores. A term counts as often as it is given."""
        counts = {term: self._database.execute(_COUNT, (term,)).fetchone()[0] for term in dict.fromkeys(terms)}
        if not (hits := {term: count for term, count in counts.items() if count}):
            return {}
        condition = ""
        if scope is not None:
            visible = {self._rows[name][0] for name in scope if name in self._rows}
            self._database.create_function("visible", 1, visible.__contains__)
            condition = "AND visible(rowid)"
        by_rarity = sorted(hits, key=hits.__getitem__)
        rare = by_rarity[: bisect_right(list(accumulate(map(hits.__getitem__, by_rarity))), _MAX_HITS)]
        everything = " OR ".join(term for term in terms if term in hits)
        values = {"all": everything, "rare": " OR ".join(rare), "limit": min(limit, len(self._rows))}
        # Scoring is the cost. For a long query, only tools with one of its rarer words are scored, on all its words.
        if _MIN_RARE <= len(rare) < len(hits) and (scope is None or len(scope) > _MAX_HITS):
            found = self._select(f"{_WITH_A_RARE_WORD} {condition}", values)
            if len(found) == limit:
                return found
        return self._select(condition, values)

    def _select(self, condition: str, values: dict[str, Any]) -> dict[str, float]:
        return {self._names[row]: score for row, score in self._database.execute(_SELECT.format(condition), values)}


def _columns(spec: ToolSpec) -> list[str]:
    """The parameters are read as they were written, since making a schema takes pydantic a millisecond a tool."""
    given = spec.options.input_schema
    words: list[str] = []
    if isinstance(given, dict):
        _add_schema_words(given, words, _MAX_DEPTH)
    else:
        _add_hint_words(given or inspect.unwrap(getattr(spec.function, "func", spec.function)), words, _MAX_DEPTH)
    return [indexed_words(text[:_MAX_TEXT]) for text in (spec.name, spec.description, " ".join(words))]


def _add_schema_words(schema: Any, words: list[str], depth: int) -> None:
    """Names, descriptions and choices. One tool often stands for many, which only an enum tells apart."""
    for keyword, value in schema.items() if depth and type(schema) is dict else ():
        if keyword == "description":
            words.append(str(value))
        elif keyword in ("properties", "$defs", "definitions") and type(value) is dict:
            words += map(str, value)
            for member in value.values():
                _add_schema_words(member, words, depth - 1)
        elif keyword == "enum" and isinstance(value, list | tuple):
            words += map(str, value)
        elif keyword in ("anyOf", "oneOf", "allOf") and isinstance(value, list | tuple):
            for member in value:
                _add_schema_words(member, words, depth - 1)


def _add_hint_words(hint: Any, words: list[str], depth: int) -> None:
    """The same of a function, a model, or a part of a type hint."""
    parts: Iterable[Any] = ()
    if isinstance(hint, str):
        words.append(hint)
    elif isinstance(hint, EnumType):
        parts = [member.value for member in cast("type[Enum]", hint)]
    elif isinstance(hint, type):
        fields = getattr(hint, "model_fields", {})
        parts = [part for name, field in fields.items() for part in (field.alias or name, field, field.annotation)]
    elif code := getattr(hint, "__code__", None):
        names = code.co_varnames[inspect.ismethod(hint) : code.co_argcount + code.co_kwonlyargcount]
        defaults = [value for value in hint.__defaults__ or () if hasattr(value, "description")]  # As Field() has.
        parts = [*names, *map(hint.__annotations__.get, names), *defaults]
    elif hint is not None:
        parts = typing.get_args(hint) or [getattr(hint, "description", None)]
    for part in parts if depth else ():
        _add_hint_words(part, words, depth - 1)
