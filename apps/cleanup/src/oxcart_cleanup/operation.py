"""One tenant's share of a run."""

from dataclasses import dataclass
from datetime import UTC, datetime


@dataclass(frozen=True)
class Operation:
    tenant: str
    cutoff: datetime
    """No row from this instant on is deleted, in any table."""
    tables: dict[str, datetime]
    """Each table's own cutoff, which is earlier where its retention is longer."""
    planned_at: datetime
    """The run's time, from which the cutoffs were counted back."""

    @property
    def id(self) -> str:
        return f"{self.tenant}:{format_time(self.cutoff)}"


def format_time(instant: datetime) -> str:
    return f"{instant.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
