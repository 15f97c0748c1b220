"""A policy bound to its database: what every command and job starts from."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from oxcart_cleanup.databases import Database, open_database
from oxcart_cleanup.log import OperationLog
from oxcart_cleanup.policy import Policy
from oxcart_cleanup.schema import check_schema
from oxcart_cleanup.tables import PolicyTable


@dataclass(frozen=True)
class Cleanup:
    database: Database
    tables: list[PolicyTable]
    log: OperationLog


@contextmanager
def open_cleanup(policy: Policy) -> Iterator[Cleanup]:
    """Connect and check the policy against the schema. Nothing is written."""
    with closing(open_database(policy)) as database:
        yield Cleanup(database, check_schema(database, policy), _log(database, policy))


@contextmanager
def open_log(policy: Policy) -> Iterator[OperationLog]:
    """The log alone, which stays readable when the policy no longer fits the schema."""
    with closing(open_database(policy)) as database:
        yield _log(database, policy)


def _log(database: Database, policy: Policy) -> OperationLog:
    return OperationLog(database, f"{policy.settings.name}_operations")
