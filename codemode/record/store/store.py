"""The store: lines of steps that processes take turns to write, and records that expire."""

import hashlib
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from msgspec import msgpack

from codemode.config import ClientConfig
from codemode.errors import StoreError
from codemode.record.store import rows
from codemode.record.store.database import Database
from codemode.record.store.lines import Key, Line, Summary, raw, text_of
from codemode.record.store.schema import Now, kept, lines
from codemode.record.store.sealing import DamageError, Sealer
from codemode.record.store.turns import Turn, Turns

_STEPS_A_READ = 256
_LINES_A_REMOVAL = 200  # Pruning commits this often, so that it never keeps other writers waiting for long.


class Store:
    """Every method blocks, and raises StoreError if the database can't be used. Threads may share it."""

    def __init__(self, config: ClientConfig) -> None:
        assert config.store_url is not None
        secrets = (config.continuation_secret, config.previous_continuation_secret)
        self._sealer = Sealer(*(secret.get_secret_value() if secret else None for secret in secrets))
        self._database = Database(config.store_url.get_secret_value(), config.config_file.parent, config.store_timeout)
        self._rows = rows.Rows(self._database, self._sealer)
        self._turns = Turns(self._rows, config.store_turn_timeout)
        self.name = self._database.name

    def take_turn(self, key: Key, intent: str | None = None) -> Turn | None:
        """None while another holds it. A line that doesn't exist is begun.

        If this process dies in its turn, the next holder is told `intent`.
        """
        return self._turns.take(key, intent)

    def line(self, key: Key) -> Line | None:
        """Where a line stands, without waiting for its turn."""
        query = sa.select(lines.c.token, lines.c.head).where(lines.c.key == key.digest)
        row = self._database.read(lambda connection: connection.execute(query).first())
        return self._rows.open_head(key, row.token, row.head) if row else None

    def steps(self, line: Line, first: int, last: int, kind: Any) -> dict[int, list[Any]]:
        """The parts of the steps from `first` on, by number and as the type `kind`. It may stop short of `last`."""
        last = min(last, first + _STEPS_A_READ - 1)
        return self._database.read(lambda connection: self._rows.read_steps(connection, line, first, last, kind))

    def summaries(self, tenant: str | None = None) -> Iterator[Summary]:
        """Every line, or every one of a tenant, the latest first."""
        columns = [lines.c[name] for name in ("tenant", "kind", "id", "token", "head", "created", "updated")]
        query = sa.select(*columns, (lines.c.expires > Now()).label("held")).where(_of_tenant(tenant))
        for row in self._database.read(lambda connection: connection.execute(query.order_by(-lines.c.updated)).all()):
            key = Key(text_of(row.tenant), row.kind, text_of(row.id))
            try:
                head = self._rows.open_head(key, row.token, row.head).head
                steps, status = head.length, "running" if row.held else head.status or "unfinished"
            except StoreError:
                steps, status = 0, "unreadable"
            yield Summary(key, steps, status, *(datetime.fromtimestamp(at, UTC) for at in (row.created, row.updated)))

    def prune(self, seconds: float, tenant: str | None = None) -> int:
        """Remove the lines that nothing has written for this long, and return their number."""
        is_old = (lines.c.updated < Now() - seconds) & (lines.c.expires.is_(None) | (lines.c.expires < Now()))
        some = sa.select(lines.c.key).where(is_old, _of_tenant(tenant)).limit(_LINES_A_REMOVAL).correlate(None)
        condition, total = lines.c.key.in_(some) & is_old, 0
        while removed := self._database.write(lambda connection: rows.remove_lines(connection, condition)):
            total += removed
        self._database.write(rows.remove_leftovers)
        self._database.write(_remove_expired)
        return total

    def keep(self, tenant: str, token: str, payload: bytes, seconds: float) -> None:
        """Hold bytes under a token for a while, in place of any that it had."""
        key = _kept_key(tenant, token)
        row = {"key": key, "body": self._sealer.seal(("kept", key), payload), "expires": Now() + seconds}

        def keep(connection: sa.Connection) -> None:
            _remove_expired(connection)
            connection.execute(kept.delete().where(kept.c.key == key))
            connection.execute(kept.insert().values(row))

        self._database.write(keep)

    def recall(self, tenant: str, token: str) -> bytes | None:
        """What `keep` was given; None if the token is unknown to this tenant, has expired or can't be trusted."""
        key = _kept_key(tenant, token)
        query = sa.select(kept.c.body).where(kept.c.key == key, kept.c.expires > Now())
        body = self._database.read(lambda connection: connection.scalar(query))
        try:
            return None if body is None else self._sealer.open(("kept", key), body)
        except DamageError:
            return None

    def claim(self, tenant: str, token: str, holder: bytes, seconds: float) -> bool:
        """Reserve a token until `release`, or for that long. False while another holder has it."""
        key = _kept_key(tenant, token, "claim")

        def claim(connection: sa.Connection) -> bool:
            connection.execute(kept.delete().where(kept.c.key == key, kept.c.expires < Now()))
            connection.execute(self._database.insert_new(kept).values(key=key, body=holder, expires=Now() + seconds))
            return bool(connection.scalar(sa.select(kept.c.body).where(kept.c.key == key)) == holder)

        return self._database.write(claim)

    def release(self, tenant: str, token: str, holder: bytes) -> None:
        """End this holder's claim, if it has one."""
        mine = (kept.c.key == _kept_key(tenant, token, "claim")) & (kept.c.body == holder)
        self._database.write(lambda connection: connection.execute(kept.delete().where(mine)), durable=False)

    def close(self) -> None:
        """Close the idle connections. A later use opens new ones."""
        self._database.close()


def _of_tenant(tenant: str | None) -> sa.ColumnElement[bool]:
    return sa.true() if tenant is None else lines.c.tenant == raw(tenant)


def _kept_key(*names: str) -> bytes:
    return hashlib.sha256(msgpack.encode([*map(raw, names)])).digest()


def _remove_expired(connection: sa.Connection) -> None:
    connection.execute(kept.delete().where(kept.c.expires < Now()))
