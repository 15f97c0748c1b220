"""PostgreSQL, through psycopg."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from oxcart_cleanup.databases.base import Database, Reference, StatementTooSlow

_QUERY_CANCELED = "57014"

# A partition repeats its table's keys: those of a child are noise, those of a parent are not.
_REFERENCES = sa.text("""
    SELECT DISTINCT replace(conrelid::regclass::text, '"', ''),
           replace(parent::regclass::text, '"', ''), confdeltype = 'c'
    FROM pg_constraint JOIN pg_class AS child ON child.oid = conrelid,
         unnest(ARRAY[confrelid, pg_partition_root(confrelid)::oid]) AS parent
    WHERE contype = 'f' AND parent IS NOT NULL AND (conparentid = 0 OR NOT child.relispartition)
""")
_CANONICAL_NAME = sa.text("""SELECT replace(to_regclass(:name)::text, '"', '')""")


class Postgres(Database):
    default_concurrency = 4
    enforces_types = True

    def __init__(self, url: sa.URL, max_transaction_seconds: float) -> None:
        url = url.set(drivername="postgresql+psycopg", query={"connect_timeout": "10", **url.query})
        # Under a stricter default, two jobs that race would fail each other.
        engine = sa.create_engine(url, isolation_level="READ COMMITTED", max_overflow=-1)
        super().__init__(engine, max_transaction_seconds)
        # Set for each transaction, since a pooler may lend the session to another client.
        milliseconds = round(self.statement_seconds * 1000)
        self._set_limits = (
            f"SELECT set_config('statement_timeout', '{milliseconds}', true),"
            f" set_config('lock_timeout', '{milliseconds // 2}', true)"
        )

    @contextmanager
    def short_transaction(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.begin() as connection:
                connection.exec_driver_sql(self._set_limits)
                yield connection
        except sa.exc.OperationalError as error:
            if getattr(error.orig, "sqlstate", None) == _QUERY_CANCELED:
                raise StatementTooSlow from error
            raise

    def is_permanent(self, error: sa.exc.DBAPIError) -> bool:
        return isinstance(error, sa.exc.IntegrityError)

    def insert(self, table: sa.Table) -> postgresql.Insert:
        return postgresql.insert(table)

    def is_among(self, table: sa.TableClause, rows: sa.Select[Any]) -> sa.ColumnElement[bool]:
        ctid: sa.ColumnClause[Any] = sa.column("ctid")
        found = rows.with_only_columns(ctid, maintain_column_froms=True)
        return ctid == sa.any_(sa.func.array(found.scalar_subquery()))

    def resume_point(self, time: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        # Deleted rows stay in the index until a vacuum, and each batch would step over them all.
        # As text, because Python has no datetime for -infinity.
        return sa.cast(sa.func.min(time), sa.Text)

    def canonical_name(self, connection: sa.Connection, table: sa.TableClause) -> str:
        parts = filter(None, [table.schema, table.name])
        quoted = ".".join('"{}"'.format(part.replace('"', '""')) for part in parts)
        return str(connection.scalar(_CANONICAL_NAME, {"name": quoted}))

    def references(self, connection: sa.Connection) -> list[Reference]:
        return [Reference(*row) for row in connection.execute(_REFERENCES)]
