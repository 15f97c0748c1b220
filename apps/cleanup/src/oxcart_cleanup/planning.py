"""Turns the policy into one operation for each tenant."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from oxcart_cleanup.cleanup import Cleanup
from oxcart_cleanup.errors import NeedsRepair
from oxcart_cleanup.operation import Operation


@dataclass(frozen=True)
class Preview:
    operation_id: str
    tenant: str
    rows: dict[str, int]
    refused: dict[str, str]
    """The tables that the job would leave alone, and why."""


def plan_operations(cleanup: Cleanup, now: datetime) -> Iterator[Operation]:
    """An operation for each tenant that has rows, or a failure to resolve, and a retention."""
    tables_of: dict[str, set[str]] = defaultdict(set)
    for table in cleanup.tables:
        with cleanup.database.engine.connect() as connection:
            for tenant in table.tenants(connection):
                tables_of[tenant].add(table.name)
    unresolved = {entry.tenant for entry in cleanup.log.unresolved()}

    for tenant in dict.fromkeys([*tables_of, *sorted(unresolved)]):
        cutoffs = {
            table.name: cutoff
            for table in cleanup.tables
            if (cutoff := table.rule.cutoff(tenant, now))
        }
        # Only the tables that have the tenant: in another, its id may not even be a valid value.
        tables = {name: cutoff for name, cutoff in cutoffs.items() if name in tables_of[tenant]}
        if tables or (cutoffs and tenant in unresolved):
            yield Operation(tenant, max(cutoffs.values()), tables, planned_at=now)


def preview(cleanup: Cleanup, operation: Operation) -> Preview:
    """Count what the operation would delete."""
    engine, tenant = cleanup.database.engine, operation.tenant
    rows, refused = {}, {}
    for table in cleanup.tables:
        if cutoff := operation.tables.get(table.name):
            try:
                table.check_times(engine, tenant, cutoff)
            except NeedsRepair as error:
                refused[table.name] = str(error)
                continue
            with engine.connect() as connection:
                rows[table.name] = table.count_expired(connection, tenant, cutoff)
    return Preview(operation.id, tenant, rows, refused)
