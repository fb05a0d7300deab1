"""Transactions on SQLite or PostgreSQL, and errors that name the store and never its password."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from codemode.errors import ConfigError, StoreError
from codemode.record.store import schema

_T = TypeVar("_T")
_EXAMPLES = "sqlite:///codemode.db or postgresql://user:password@host/database"
_RETRY_SECONDS = 0.1
# The classes of PostgreSQL's codes for a lost connection, a transaction that lost a race, and a server that restarts.
_PASSING_STATES = ("08", "40", "57P", "25P03", "23503")


class Database:
    """Connects on first use. Threads may share it, and a forked child makes connections of its own."""

    def __init__(self, url: str, directory: Path, timeout: float) -> None:
        self._url = _parse(url, directory)
        self._timeout = timeout
        self.is_sqlite = self._url.get_backend_name() == "sqlite"
        bare = self._url.set(drivername=self._url.get_backend_name(), query={})  # The query may hold a password too.
        self.name = bare.render_as_string(hide_password=True)
        self._engine = self._new_engine()
        self._ready = False
        self._pid = os.getpid()
        self._writing = threading.Lock()
        self._writer: sa.Connection | None = None  # SQLite has one writer at a time, so one connection serves all.
        if self.is_sqlite:
            _sqlite_databases.add(self)

    def insert(self, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
        """An INSERT that takes ON CONFLICT."""
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def insert_new(self, table: sa.Table) -> sa.Insert:
        """An INSERT that skips rows which are there."""
        return _insert_new(table, self.is_sqlite)

    def read(self, work: Callable[[sa.Connection], _T]) -> _T:
        return self._attempt(work, writes=False, durable=False)

    def write(self, work: Callable[[sa.Connection], _T], *, durable: bool = True) -> _T:
        """Do `work` in one transaction. It must be safe to repeat, since a commit's answer can be lost.

        Unless `durable`, SQLite doesn't wait for the disk: a power cut may undo it, up to the next one that is.
        """
        return self._attempt(work, writes=True, durable=durable)

    def error(self, problem: str) -> StoreError:
        """An error that names this store. `problem` completes the sentence."""
        return StoreError(f"the store {self.name} {problem}")

    def close(self) -> None:
        if self._pid == os.getpid() and self._writing.acquire(timeout=self._timeout):
            writer, self._writer = self._writer, None
            self._writing.release()
            if writer:
                writer.close()
        self._engine.dispose(close=self._pid == os.getpid())

    def _attempt(self, work: Callable[[sa.Connection], _T], *, writes: bool, durable: bool) -> _T:
        """A server that has answered before is given `timeout` to come back."""
        if self._pid != os.getpid():
            self._engine.dispose(close=False)
            self._pid, self._writing, self._writer = os.getpid(), threading.Lock(), None
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                if not self._ready:
                    self._prepare()
                with self._transaction(writes=writes, durable=durable) as connection:
                    return work(connection)
            except (sa.exc.SQLAlchemyError, sqlite3.Error, OSError) as error:
                if not (self._ready and self._may_pass(error) and time.monotonic() < deadline):
                    raise self.error(f"can't be used: {self._cause(error)}") from None
            time.sleep(_RETRY_SECONDS)

    @contextmanager
    def _transaction(self, *, writes: bool, durable: bool) -> Iterator[sa.Connection]:
        if not (self.is_sqlite and writes):
            with self._engine.begin() as connection:
                yield connection
            return
        # SQLite's own wait for its one writer sleeps and polls, so the threads of a process queue here instead.
        if not self._writing.acquire(timeout=self._timeout):
            raise sqlite3.OperationalError("database is locked")
        try:
            connection = self._writer = self._writer or self._engine.connect()
            with connection.begin():
                driver: Any = connection.connection.driver_connection
                driver.execute("PRAGMA synchronous = FULL" if durable else "PRAGMA synchronous = NORMAL")
                driver.execute("BEGIN IMMEDIATE")
                yield connection
        finally:
            self._writing.release()

    def _prepare(self) -> None:
        if self.is_sqlite and not os.path.exists(path := str(self._url.database)):
            with suppress(FileExistsError):  # It will hold tool results, so it is its owner's alone.
                Path(path).touch(0o600, exist_ok=False)
        with self._engine.connect() as connection:
            found, known = schema.version_of(connection), schema.current_version()
            if found > known:
                raise self.error(f"has schema version {found}, and this release knows {known}: upgrade codemode")
            if self.is_sqlite:
                self._use_wal(connection)
        if found < known:
            with self._transaction(writes=True, durable=True) as connection:
                schema.upgrade(connection)
        self._ready = True

    def _use_wal(self, connection: sa.Connection) -> None:
        """Changing the mode ignores the busy timeout, and processes that start together all try it."""
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                return
            except sa.exc.OperationalError as error:
                if getattr(error.orig, "sqlite_errorcode", 0) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            time.sleep(_RETRY_SECONDS)

    def _new_engine(self) -> sa.Engine:
        milliseconds = max(1, round(1000 * self._timeout))
        arguments: dict[str, Any]
        if self.is_sqlite:
            arguments = {"timeout": self._timeout, "isolation_level": None}
            setup = "PRAGMA foreign_keys = ON"
        else:
            limits = {"connect_timeout": max(2, round(self._timeout)), "tcp_user_timeout": milliseconds}
            arguments = {name: limit for name, limit in limits.items() if name not in self._url.query}
            # A host that freezes in mid-transaction would otherwise hold its rows for good.
            setup = (
                f"SET idle_in_transaction_session_timeout = {max(1, milliseconds // 2)}; "
                f"SET lock_timeout = {milliseconds}; SET default_transaction_isolation = 'read committed'"
            )
        try:
            engine = sa.create_engine(
                self._url, connect_args=arguments, pool_timeout=self._timeout, hide_parameters=True
            )
        except ImportError as error:
            raise ConfigError(
                f'this needs the store extra: in the checkout, pip install ".[store]" ({error})'
            ) from None

        @sa.event.listens_for(engine, "connect")
        def set_up(driver: Any, record: object) -> None:
            driver.execute(setup)
            driver.commit()

        return engine

    def _may_pass(self, error: Exception) -> bool:
        if self.is_sqlite or not isinstance(error, sa.exc.DBAPIError):
            return False
        if state := getattr(error.orig, "sqlstate", None):
            return bool(state.startswith(_PASSING_STATES))
        return error.connection_invalidated or isinstance(error, sa.exc.OperationalError)

    def _cause(self, error: Exception) -> str:
        cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
        for secret in (self._url.password, *self._url.normalized_query.get("password", ())):
            cause = cause.replace(secret, "***") if secret else cause
        return cause


_sqlite_databases: weakref.WeakSet[Database] = weakref.WeakSet()


def _close_before_fork() -> None:
    """A child that inherits an open SQLite file believes that it holds its parent's locks, and can corrupt it."""
    for database in list(_sqlite_databases):
        database.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_before_fork)


@cache
def _insert_new(table: sa.Table, is_sqlite: bool) -> sa.Insert:
    return (sqlite.insert(table) if is_sqlite else postgresql.insert(table)).on_conflict_do_nothing()


def _parse(text: str, directory: Path) -> sa.URL:
    try:
        url = sa.make_url(text.strip())
    except (sa.exc.ArgumentError, ValueError):  # Their messages may quote the password.
        raise ConfigError(f"store_url isn't a URL such as {_EXAMPLES}") from None
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        if "@" in f"{url.host}{url.database}":  # The rest of the password would be shown as the host's name.
            raise ConfigError("store_url has more than one @; write one in a password as %40")
        return url.set(drivername="postgresql+psycopg")
    if url.drivername not in ("sqlite", "sqlite+pysqlite"):
        raise ConfigError(f"store_url begins with {url.drivername}://, and must be like {_EXAMPLES}")
    if url.host or url.username or url.query or url.database in (None, "", ":memory:"):
        raise ConfigError("store_url must name a file, as sqlite:///codemode.db or sqlite:////var/lib/codemode.db do")
    return url.set(database=str(directory / os.path.expanduser(str(url.database))))
