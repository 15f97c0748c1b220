"""A row of the race: a workload, how it is measured, who runs it, and what Oxcart should reach."""

from dataclasses import dataclass, field
from typing import Literal

from bench import measures
from bench.workload import Workload

BEST_PEER = "best peer"
OURS = ("oxcart", "oxcart-sqlite")
WITH_BULLMQ = (*OURS, "bullmq-node")


@dataclass(frozen=True)
class Target:
    """`subject` should be `value` times as good as `against`; with no `against`, reach `value`."""

    value: float
    against: str | None = None
    level: Literal["must", "aim"] = "must"
    rows: tuple[str, ...] = ()
    """Where `against` is measured, if not in the same row. Its best figure among them counts."""
    subject: str = "oxcart"


@dataclass(frozen=True)
class Row:
    """Rows with the same measure, workload and tuning share their trials."""

    name: str
    title: str
    workload: Workload = field(default_factory=Workload)
    targets: tuple[Target, ...] = ()
    contenders: tuple[str, ...] = WITH_BULLMQ
    measure: measures.Measure = measures.drain
    figure: str = "rate"
    unit: str = "jobs/s"
    tuning: str | None = "drain"
    """The row whose swept settings apply; `None` for each contender's own defaults."""
    most_rounds: int = 1000

    @property
    def higher_is_better(self) -> bool:
        return self.unit.endswith("/s")
