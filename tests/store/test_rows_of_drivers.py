"""The rows of PostgreSQL's drivers keep their names. They are here because this folder has the server."""

from contextlib import closing

import pytest
import sqlalchemy as sa

QUERY = "SELECT 7 AS id, 'pen' AS label"


def psycopg_named(url):
    import psycopg

    with psycopg.connect(url, row_factory=psycopg.rows.namedtuple_row) as connection:
        return connection.execute(QUERY).fetchall()


def psycopg2_with(cursor_class):
    def fetch(url):
        import psycopg2.extras

        with closing(psycopg2.connect(url)) as connection:
            cursor = connection.cursor(cursor_factory=getattr(psycopg2.extras, cursor_class))
            cursor.execute(QUERY)
            return cursor.fetchall()

    return fetch


async def asyncpg_records(url):
    import asyncpg

    connection = await asyncpg.connect(url)
    try:
        return await connection.fetch(QUERY)
    finally:
        await connection.close()


def sqlalchemy_result(url):
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool)
    with engine.connect() as connection:
        return connection.execute(sa.text(QUERY))


@pytest.mark.parametrize(
    "fetch",
    [psycopg_named, psycopg2_with("DictCursor"), psycopg2_with("NamedTupleCursor"), asyncpg_records, sqlalchemy_result],
)
def test_a_driver_s_row_answers_by_position_by_attribute_and_by_name(client, registry, postgres, fetch):
    registry.register_tool("fetch", lambda: fetch(postgres.url))
    result = client.run("(row,) = tools.fetch()\nnumber, label = row\n[row[0], label, row.label, row['id'], dict(row)]")
    assert result.value == [7, "pen", "pen", 7, {"id": 7, "label": "pen"}], result.text
