"""A policy bound to its database: what every command and job starts from."""

from collections.abc import Iterator
from contextlib import contextmanager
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
    database = open_database(policy)
    try:
        log = OperationLog(database, f"{policy.settings.name}_operations")
        yield Cleanup(database, check_schema(database, policy), log)
    finally:
        database.engine.dispose()
