"""Reading, writing and removing a line's rows, inside a transaction of the caller's."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import sqlalchemy as sa
from msgspec import msgpack

from codemode.record.store import sealing
from codemode.record.store.database import Database
from codemode.record.store.lines import Head, Key, Line, raw
from codemode.record.store.schema import Now, lines, parts, shares, uses, values

_BATCH = 500  # Of values in one statement, far below what either database allows.
_STEP = (parts.c.line == sa.bindparam("token")) & (parts.c.step == sa.bindparam("number"))
_CLEAR_STEP = parts.delete().where(_STEP)
_READ_STEPS = (
    sa.select(parts.c.step, parts.c.position, parts.c.body)
    .where(parts.c.line == sa.bindparam("token"), parts.c.step.between(sa.bindparam("first"), sa.bindparam("last")))
    .order_by(parts.c.step, parts.c.position)
)
_READ_VALUE = sa.select(values.c.data).where(values.c.digest == sa.bindparam("wanted"))
_IS_UNUSED = ~sa.exists().where(uses.c.digest == values.c.digest)


class Packed(NamedTuple):
    """Parts of one step, ready to be written."""

    step: int
    rows: list[dict[str, Any]]
    large: dict[bytes, bytes]


class Rows:
    """The statements on one database. What it writes is sealed, and what it reads is checked."""

    def __init__(self, database: Database, sealer: sealing.Sealer) -> None:
        self.database = database
        self.sealer = sealer

    @contextmanager
    def trusting(self, key: Key) -> Iterator[None]:
        """Turns damage into an error that names the line."""
        try:
            yield
        except sealing.DamageError as damage:
            raise self.database.error(f"has a record of {key} that {damage}") from None

    def seal_head(self, line: Line) -> bytes:
        return self.sealer.seal(("head", line.key.digest, line.token), msgpack.encode(line.head))

    def open_head(self, key: Key, token: bytes, body: bytes) -> Line:
        """The line that a stored head describes. Raises StoreError if that is damaged."""
        with self.trusting(key):
            payload = self.sealer.open(("head", key.digest, token), body)
            return Line(key, token, sealing.unpack(key.tenant, payload, Head, lambda digest: None))

    def add_line(self, connection: sa.Connection, line: Line) -> None:
        """Does nothing if its key is taken."""
        key = line.key
        names = {"key": key.digest, "token": line.token, "tenant": raw(key.tenant), "kind": key.kind, "id": raw(key.id)}
        insert = self.database.insert_new(lines).values(created=Now(), updated=Now(), fence=0)
        connection.execute(insert, {**names, "head": self.seal_head(line)})

    def pack(self, line: Line, step: int, first_position: int, new_parts: Sequence[object]) -> Packed:
        """Encode and seal parts. This needs no connection, so it can be done before a transaction begins."""
        packed = Packed(step, [], {})
        for position, part in enumerate(new_parts, first_position):
            payload = sealing.pack(line.key.tenant, part, packed.large)
            body = self.sealer.seal(("part", line.token, step, position), payload)
            packed.rows.append({"line": line.token, "step": step, "position": position, "body": body})
        return packed

    def add_parts(self, connection: sa.Connection, line: Line, packed: Packed) -> None:
        if packed.large:
            # The update mends a damaged copy. It also locks a sound one, against a removal that is under way.
            insert = self.database.insert(values)
            upsert = insert.on_conflict_do_update(
                index_elements=["digest"],
                set_={"data": insert.excluded.data},
                where=values.c.data != insert.excluded.data,
            )
            digests = sorted(packed.large)  # Two writers that lock in one order can't deadlock.
            connection.execute(upsert, [{"digest": digest, "data": packed.large[digest]} for digest in digests])
            used = [{"line": line.token, "step": packed.step, "digest": digest} for digest in digests]
            connection.execute(self.database.insert_new(uses), used)
        connection.execute(self.database.insert_new(parts), packed.rows)

    def clear_step(self, connection: sa.Connection, line: Line, step: int) -> None:
        connection.execute(_CLEAR_STEP, {"token": line.token, "number": step})

    def read_steps(
        self, connection: sa.Connection, line: Line, first: int, last: int, kind: Any
    ) -> dict[int, list[Any]]:
        """The parts of each step in a span, as the type `kind`. Only a step past the head's length may have none."""
        fetch = cache(lambda digest: connection.scalar(_READ_VALUE, {"wanted": digest}))
        steps: dict[int, list[Any]] = {}
        begins = 1
        with self.trusting(line.key):
            for token, ends in (*line.head.shared, (line.token, last)):
                low, high, begins = max(first, begins), min(last, ends), ends + 1
                if low > high:
                    continue
                rows = connection.execute(_READ_STEPS, {"token": token, "first": low, "last": high}).all()
                for step, its_rows in groupby(rows, lambda row: row.step):
                    # Counting the positions makes a missing row break the seal of the next.
                    payloads = [
                        self.sealer.open(("part", token, step, position), row.body)
                        for position, row in enumerate(its_rows)
                    ]
                    steps[step] = [sealing.unpack(line.key.tenant, payload, kind, fetch) for payload in payloads]
            if missing := [step for step in range(first, min(last, line.head.length) + 1) if step not in steps]:
                raise sealing.DamageError(f"lacks step {missing[0]}")
        return steps


def remove_lines(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> int:
    """Remove lines, with every step and value that no other line needs. This reads no body, so damage can't stop it."""
    tokens = connection.scalars(lines.delete().where(condition).returning(lines.c.token)).all()
    for batch in _batches(tokens):
        sources = connection.scalars(shares.delete().where(shares.c.line.in_(batch)).returning(shares.c.source))
        remove_unneeded_steps(connection, {*batch, *sources})
    return len(tokens)


def remove_unneeded_steps(connection: sa.Connection, tokens: Collection[bytes]) -> None:
    """Of those of these lines that are gone, keep only the steps that their forks share."""
    for batch in _batches(tokens):
        connection.execute(_delete_unneeded(parts, batch))
        digests = connection.scalars(_delete_unneeded(uses, batch).returning(uses.c.digest))
        for some in _batches(set(digests)):
            connection.execute(values.delete().where(values.c.digest.in_(some), _IS_UNUSED))


def remove_leftovers(connection: sa.Connection) -> None:
    """Two removals at once may each leave what the other still seemed to need."""
    ownerless = sa.select(parts.c.line).distinct().where(~sa.exists().where(lines.c.token == parts.c.line))
    remove_unneeded_steps(connection, connection.scalars(ownerless).all())
    connection.execute(values.delete().where(_IS_UNUSED))


def _delete_unneeded(table: sa.Table, tokens: list[bytes]) -> sa.Delete:
    alive = sa.exists().where(lines.c.token == table.c.line)
    shared = sa.exists().where(shares.c.source == table.c.line, shares.c.last >= table.c.step)
    return table.delete().where(table.c.line.in_(tokens), ~alive, ~shared)


def _batches(items: Iterable[bytes]) -> Iterator[list[bytes]]:
    ordered = sorted(items)
    return (ordered[start : start + _BATCH] for start in range(0, len(ordered), _BATCH))
