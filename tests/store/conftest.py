"""These tests run on SQLite, and under `make test-postgres` on a PostgreSQL server that they start."""

import os
import secrets
import threading
from functools import partial

import pytest
import sqlalchemy as sa
from support.postgres import Postgres
from support.waiting import wait_until

from codemode import ClientConfig, Codemode, current_call
from codemode.record.store.store import Store

ON_POSTGRES = os.environ.get("TEST_STORE") == "postgresql"


@pytest.fixture(scope="session")
def postgres():
    if not ON_POSTGRES:
        pytest.skip("runs under make test-postgres")
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def new_store_url(request, tmp_path_factory):
    if ON_POSTGRES:
        return request.getfixturevalue("postgres").new_url
    return lambda: f"sqlite:///{tmp_path_factory.mktemp('store')}/codemode.db"


@pytest.fixture
def store_url(new_store_url):
    return new_store_url()


@pytest.fixture
def open_store(store_url):
    """Each store that this makes stands for one process."""
    stores = []

    def open_store(**settings):
        stores.append(Store(ClientConfig(**{"store_url": store_url, **settings})))
        return stores[-1]

    yield open_store
    for store in stores:
        store.close()


@pytest.fixture
def database(store_url):
    """The database behind the store's back."""
    engine = sa.create_engine(store_url.replace("postgresql:", "postgresql+psycopg:"))
    yield engine
    engine.dispose()


@pytest.fixture
def sql(database):
    def sql(statement, **values):
        with database.begin() as connection:
            result = connection.execute(sa.text(statement), values)
            return result.all() if result.returns_rows else None

    return sql


# Tests of whole clients share one store and two executors, and keep apart by their ids.


@pytest.fixture(scope="session")
def shared_url(new_store_url):
    return new_store_url()


@pytest.fixture(scope="session")
def shared_clients(shared_url, config_file):
    config = ClientConfig.from_file(config_file, store_url=shared_url)
    with Codemode.from_client_config(config) as first, Codemode.from_client_config(config) as second:
        yield first, second


@pytest.fixture
def here(shared_clients, registry, ledger):
    shared_clients[0].registry = registry
    return shared_clients[0]


@pytest.fixture
def there(shared_clients, registry, ledger):
    shared_clients[1].registry = registry
    return shared_clients[1]


@pytest.fixture
def connect_to_store(connect, shared_url):
    return partial(connect, store_url=shared_url)


@pytest.fixture
def id():
    return f"'{secrets.token_hex(4)}/é\0"


@pytest.fixture
def ledger(registry):
    """What the tools `write` and `pay` were given. `pay` needs approval."""
    entries = []

    def write(n: int) -> int:
        entries.append(n)
        return n

    registry.register_tool("write", write)
    registry.register_tool("pay", write, requires_approval=True)
    return entries


@pytest.fixture(scope="session")
def shared_database(shared_url):
    engine = sa.create_engine(shared_url.replace("postgresql:", "postgresql+psycopg:"), isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        yield connection
    engine.dispose()


class Gate:
    """The first call to its tool stands still until it is opened."""

    def __init__(self, database):
        self.calls, self._opened, self._database = [], threading.Event(), database
        self.open = self._opened.set

    def hang(self) -> None:
        self.calls.append(current_call().id)
        if len(self.calls) == 1:
            self._opened.wait(60)

    def expire_the_turn(self):
        """As if the whole process had stood still. The new fence keeps its renewals from taking the turn back."""
        wait_until(lambda: self.calls)
        self._database.exec_driver_sql("UPDATE codemode_lines SET expires = 0, fence = fence + 1 WHERE expires > 0")


@pytest.fixture
def gate(registry, shared_database):
    registry.register((gate := Gate(shared_database)).hang)
    yield gate
    gate.open()


@pytest.fixture
def refuse_writes(shared_database):
    """Has the database refuse parts once `after` more are written, or, with None, no longer."""
    run = shared_database.exec_driver_sql

    def refuse_writes(after):
        run("DROP FUNCTION IF EXISTS is_full CASCADE" if ON_POSTGRES else "DROP TRIGGER IF EXISTS is_full")
        if after is None:
            return
        full = f"(SELECT count(*) FROM codemode_parts) >= {run('SELECT count(*) FROM codemode_parts').scalar() + after}"
        action = f"WHEN {full} BEGIN SELECT RAISE(ABORT, 'disk is full'); END"
        if ON_POSTGRES:
            body = f"BEGIN IF {full} THEN RAISE disk_full USING message = 'disk is full'; END IF; RETURN NEW; END"
            run(f"CREATE FUNCTION is_full() RETURNS trigger LANGUAGE plpgsql AS $$ {body} $$")
            action = "EXECUTE FUNCTION is_full()"
        run(f"CREATE TRIGGER is_full BEFORE INSERT ON codemode_parts FOR EACH ROW {action}")

    yield refuse_writes
    refuse_writes(None)
