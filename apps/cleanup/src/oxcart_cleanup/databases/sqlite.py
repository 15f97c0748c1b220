"""SQLite, in whichever journal mode the file's owner chose."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from oxcart_cleanup.databases.base import Database, Reference, StatementTooSlow
from oxcart_cleanup.databases.write_gaps import WriteGaps

_STEPS_BETWEEN_CLOCK_CHECKS = 20_000

# SQLAlchemy's reflection reads ON DELETE from the table's DDL and misses some ways to write it.
_REFERENCES = sa.text("""
    SELECT lower(child.name), lower(key."table"), key.on_delete = 'CASCADE'
    FROM sqlite_master AS child, pragma_foreign_key_list(child.name) AS key
    WHERE child.type = 'table'
""")


class SQLite(Database):
    default_concurrency = 2  # A file has one writer at a time; the other job reads meanwhile.
    enforces_types = False

    def __init__(self, path: Path, max_transaction_seconds: float) -> None:
        engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), max_overflow=-1)
        sa.event.listen(engine, "connect", _configure)
        super().__init__(engine, max_transaction_seconds)
        self._gaps = WriteGaps()

    @contextmanager
    def short_transaction(self) -> Iterator[sa.Connection]:
        # The driver sends BEGIN only before the first write, so reads before it lock nobody out.
        with self._gaps.turn(), self.engine.begin() as connection:
            driver = cast(sqlite3.Connection, connection.connection.driver_connection)
            starts: dict[bool, float] = {}

            def is_overdue() -> bool:
                # Reading and writing are each timed from their first step, after any lock wait.
                now = time.monotonic()
                return now - starts.setdefault(driver.in_transaction, now) > self.statement_seconds

            driver.set_progress_handler(is_overdue, _STEPS_BETWEEN_CLOCK_CHECKS)
            try:
                yield connection
            except sa.exc.OperationalError as error:
                if _code(error) == sqlite3.SQLITE_INTERRUPT:
                    raise StatementTooSlow from error
                raise
            finally:
                driver.set_progress_handler(None, 0)

    def is_permanent(self, error: sa.exc.DBAPIError) -> bool:
        # A trigger's RAISE may mean "not now". ON DELETE RESTRICT has the same code.
        raised = _code(error) == sqlite3.SQLITE_CONSTRAINT_TRIGGER
        own_message = raised and "FOREIGN KEY" not in str(error.orig)
        return isinstance(error, sa.exc.IntegrityError) and not own_message

    def insert(self, table: sa.Table) -> sqlite.Insert:
        return sqlite.insert(table)

    def is_among(self, table: sa.TableClause, rows: sa.Select[Any]) -> sa.ColumnElement[bool]:
        inspector = sa.inspect(self.engine)
        names = ["_rowid_"]
        if not inspector.get_table_options(table.name).get("sqlite_with_rowid", True):
            names = inspector.get_pk_constraint(table.name)["constrained_columns"]
        key: list[sa.ColumnClause[Any]] = [sa.column(name) for name in names]
        return sa.tuple_(*key).in_(rows.with_only_columns(*key, maintain_column_froms=True))

    def resume_point(self, time: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        return sa.null()  # Deleted rows leave the index at once.

    def canonical_name(self, connection: sa.Connection, table: sa.TableClause) -> str:
        return str(connection.scalar(sa.select(sa.func.lower(table.name))))

    def references(self, connection: sa.Connection) -> list[Reference]:
        return [Reference(*row) for row in connection.execute(_REFERENCES)]


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")  # Off, deleting would leave orphans.
    connection.execute("PRAGMA cache_size = -65536")  # KiB: room for the pages of one batch.


def _code(error: sa.exc.DBAPIError) -> int | None:
    return getattr(error.orig, "sqlite_errorcode", None)
