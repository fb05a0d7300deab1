"""A store that is misnamed, down, locked, restarted, or of another version."""

import os
import socket
import stat
import threading
from pathlib import Path

import pytest
import sqlalchemy as sa
from support.postgres import Postgres

from codemode import ClientConfig, ConfigError, StoreError
from codemode.record.store import schema
from codemode.record.store.lines import Head, Key
from codemode.record.store.store import Store

CHAT = Key("", "session", "chat")


@pytest.mark.parametrize(
    "url",
    [
        "codemode.db",
        "sqlite://",
        "sqlite:///:memory:",
        "sqlite://codemode.db",
        "mysql://user:hunter2@localhost/db",
        "postgresql://user:hunter2",
        "postgresql://user:x@hunter2@localhost/db",
    ],
)
def test_a_url_that_names_no_store_is_refused_without_its_password(open_store, url):
    with pytest.raises(ConfigError, match="store_url") as refusal:
        open_store(store_url=url)
    assert "hunter2" not in f"{refusal.value} {ClientConfig(store_url=url)!r}"


@pytest.mark.parametrize(
    "url", ["postgres://me:hunter2@127.0.0.1:{}/db", "postgresql://127.0.0.1:{}/db?password=hunter2"]
)
def test_a_server_that_is_down_is_named_without_its_password(open_store, url):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        port = unheard.getsockname()[1]
        with pytest.raises(StoreError, match=f"the store postgresql://.*:{port}/db can't be used: .*refused") as error:
            open_store(store_url=url.format(port)).line(CHAT)
    assert "hunter2" not in str(error.value)
    assert error.value.__suppress_context__


def test_a_file_lies_beside_the_settings_and_is_private():
    Path("app").mkdir()
    Path("app/codemode.yaml").write_text("client:\n  store_url: sqlite:///my store.db\n")
    assert Store(ClientConfig.from_file("app/codemode.yaml")).line(CHAT) is None
    assert stat.S_IMODE(Path("app/my store.db").stat().st_mode) == 0o600


@pytest.mark.parametrize(("path", "problem"), [("missing/x.db", "No such file"), ("notes.txt", "not a database")])
def test_a_file_that_is_no_store_is_named_and_left_alone(open_store, path, problem):
    Path("notes.txt").write_text("some notes")
    with pytest.raises(StoreError, match=f"{path} can't be used: .*{problem}"):
        open_store(store_url=f"sqlite:///{path}").take_turn(CHAT)
    assert Path("notes.txt").read_text() == "some notes"


def test_a_locked_store_is_given_up_on_and_works_afterwards(open_store, database):
    store = open_store(store_timeout=0.1)
    open_store().line(CHAT)
    with database.begin() as connection:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if database.name == "sqlite" else "LOCK codemode_lines")
        with pytest.raises(StoreError, match=r"can't be used: .*lock"):
            store.take_turn(CHAT)
    assert open_store().take_turn(CHAT)


def test_a_newer_schema_is_refused_untouched(open_store, database, sql):
    sql("CREATE TABLE codemode_schema (version INTEGER)")
    sql("INSERT INTO codemode_schema VALUES (99)")
    with pytest.raises(StoreError, match="schema version 99, and this release knows 1: upgrade"):
        open_store().take_turn(CHAT)
    assert sa.inspect(database).get_table_names() == ["codemode_schema"]
    assert database.name != "sqlite" or sql("PRAGMA journal_mode") == [("delete",)]


def test_a_migration_happens_whole_or_not_at_all_and_once(open_store, sql, monkeypatch):
    open_store().take_turn(CHAT).finish(Head(status="ok"))
    statements = ["ALTER TABLE codemode_lines ADD COLUMN later INTEGER", "not SQL"]
    monkeypatch.setattr(schema, "MIGRATIONS", [lambda connection: [*map(connection.exec_driver_sql, statements)]])
    with pytest.raises(StoreError, match="syntax"):
        open_store().line(CHAT)
    statements.pop()
    assert [open_store().line(CHAT).head.status for _ in range(2)] == ["ok", "ok"]
    assert sql("SELECT max(version), max(later) FROM codemode_schema, codemode_lines") == [(2, None)]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_connections_of_its_own(open_store):
    store = open_store()
    store.line(CHAT)
    if not (child := os.fork()):
        try:
            store.take_turn(CHAT).finish(Head(status="from the child"))
            store.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert store.line(CHAT).head.status == "from the child"


@pytest.mark.usefixtures("postgres")
def test_a_turn_outlasts_a_restart_of_the_server(open_store):
    with Postgres() as server:  # A restart of the shared one would cut other tests' connections.
        turn = open_store(store_url=server.url, store_timeout=60).take_turn(CHAT)
        server.stop()
        (starting := threading.Timer(0.3, server.start)).start()
        turn.finish(Head(status="ok"))
        starting.join()
        assert open_store(store_url=server.url).line(CHAT).head.status == "ok"


def test_a_wrong_password_is_not_shown(postgres, open_store):
    with pytest.raises(StoreError, match="authentication failed") as error:
        open_store(store_url=postgres.url.replace(postgres.password, "hunter2")).line(CHAT)
    assert "hunter2" not in str(error.value)
