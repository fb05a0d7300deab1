"""The tables, and how a database comes to have them. tests/stored holds a store of each released version."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

metadata = sa.MetaData()


class Now(FunctionElement[float]):
    """Seconds since 1970 by the database's clock, the only one that all hosts share."""

    type = sa.Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(element: Now, compiler: Any, **options: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _postgresql_now(element: Now, compiler: Any, **options: Any) -> str:
    return "date_part('epoch', clock_timestamp())"


def _bytes(name: str, *constraints: Any, **options: Any) -> sa.Column[bytes]:
    return sa.Column(name, sa.LargeBinary, *constraints, **{"nullable": False, **options})


versions = sa.Table("codemode_schema", metadata, sa.Column("version", sa.Integer, primary_key=True))

lines = sa.Table(
    "codemode_lines",
    metadata,
    _bytes("key", primary_key=True),
    _bytes("token", unique=True),
    _bytes("tenant"),
    sa.Column("kind", sa.Text, nullable=False),
    _bytes("id"),
    _bytes("head"),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("updated", sa.Double, nullable=False),
    # The turn. `fence` grows with each holder, and `expires` is null while there is none.
    sa.Column("fence", sa.BigInteger, nullable=False),
    sa.Column("expires", sa.Double),
    _bytes("holder", nullable=True),
    _bytes("intent", nullable=True),  # What the holder set out to do, for whoever finds that it died.
)

# A step that has ended is one part. Until then, parts are added as it goes.
parts = sa.Table(
    "codemode_parts",
    metadata,
    _bytes("line", primary_key=True),
    sa.Column("step", sa.Integer, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    _bytes("body"),
)

# The steps of `source` up to `last` stay for as long as the fork `line` does.
shares = sa.Table(
    "codemode_shares",
    metadata,
    _bytes("line", primary_key=True),
    _bytes("source", primary_key=True, index=True),
    sa.Column("last", sa.Integer, nullable=False),
)

values = sa.Table("codemode_values", metadata, _bytes("digest", primary_key=True), _bytes("data"))

uses = sa.Table(
    "codemode_uses",
    metadata,
    _bytes("line", primary_key=True),
    sa.Column("step", sa.Integer, primary_key=True),
    _bytes("digest", sa.ForeignKey(values.c.digest), primary_key=True, index=True),
)

# Records that expire: those of failed runs, for a second try.
kept = sa.Table(
    "codemode_kept",
    metadata,
    _bytes("key", primary_key=True),
    _bytes("body"),
    sa.Column("expires", sa.Double, nullable=False, index=True),
)

# The first takes version 1 to 2, and so on. A new database gets the tables above and needs none.
MIGRATIONS: list[Callable[[sa.Connection], object]] = []
_ADVISORY_LOCK = 0x636F64656D6F6465  # "codemode"


def current_version() -> int:
    return 1 + len(MIGRATIONS)


def version_of(connection: sa.Connection) -> int:
    """0 for a database without our tables. This only reads."""
    if not sa.inspect(connection).has_table(versions.name):
        return 0
    return connection.scalar(sa.select(sa.func.max(versions.c.version))) or 0


def upgrade(connection: sa.Connection) -> None:
    """Create or migrate the tables, inside the caller's transaction. Of processes that start together, one does it."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.literal(_ADVISORY_LOCK, sa.BigInteger))))
    if (found := version_of(connection)) >= current_version():
        return
    if found:
        for migrate in MIGRATIONS[found - 1 :]:
            migrate(connection)
    else:
        metadata.create_all(connection)
    connection.execute(versions.insert().values(version=current_version()))
