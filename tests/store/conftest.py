"""These tests run on SQLite, and under `make test-postgres` on a PostgreSQL server that they start."""

import os

import pytest
import sqlalchemy as sa
from support.postgres import Postgres

from codemode import ClientConfig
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
