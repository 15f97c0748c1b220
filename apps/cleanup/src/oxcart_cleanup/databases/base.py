"""What the cleanup needs from a database beyond portable SQL."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import PurePath
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite


class StatementTooSlow(Exception):
    """A statement was stopped, and its transaction rolled back, to keep the transaction short."""


class Reference(NamedTuple):
    """A foreign key, between tables named as `Database.canonical_name` names them."""

    child: str
    parent: str
    cascades: bool


class Database(ABC):
    default_concurrency: int
    enforces_types: bool

    def __init__(self, engine: sa.Engine, max_transaction_seconds: float) -> None:
        self.engine = engine
        # A transaction has two statements that can be slow, and must still commit in time.
        self.statement_seconds = 0.4 * max_transaction_seconds

    @property
    def name(self) -> str:
        return PurePath(self.engine.url.database or "default").name

    def close(self) -> None:
        self.engine.dispose()

    @abstractmethod
    def short_transaction(self) -> AbstractContextManager[sa.Connection]:
        """A transaction whose statements raise StatementTooSlow after `statement_seconds`."""

    @abstractmethod
    def is_permanent(self, error: sa.exc.DBAPIError) -> bool:
        """Whether a constraint refused the statement, so that trying again is useless."""

    @abstractmethod
    def insert(self, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
        """An INSERT that takes ON CONFLICT."""

    @abstractmethod
    def is_among(self, table: sa.TableClause, rows: sa.Select[Any]) -> sa.ColumnElement[bool]:
        """A condition that finds the rows of a SELECT on `table`, which may have no key."""

    @abstractmethod
    def resume_point(self, time: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        """An aggregate of a batch's times from which the next batch searches, or NULL."""

    @abstractmethod
    def canonical_name(self, connection: sa.Connection, table: sa.TableClause) -> str:
        """One name for a table, however it was spelled."""

    @abstractmethod
    def references(self, connection: sa.Connection) -> list[Reference]:
        """Every foreign key in the database."""


def describe(error: Exception) -> str:
    """An error on one line, without the statement and parameters that SQLAlchemy appends."""
    cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
    return " ".join(str(cause).split())
