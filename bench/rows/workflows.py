"""Workflows, against DBOS and against Oxcart's own plainer jobs, and bulk tasks."""

from bench import workflow_measures
from bench.row import DBOS_SQLITE, OURS, POSTGRES, SQLITE, Row, Target, at_most, view
from bench.workload import Workload


def against_own(row: str, must: float, aim: float | None = None) -> tuple[Target, ...]:
    """On each store, against Oxcart's figure in another row."""
    musts = [Target(must, name, rows=(row,), subject=name) for name in OURS]
    return (*musts, *(Target(aim, name, "aim", (row,), name) for name in OURS if aim))


WAITING = Row(
    "waiting",
    "Store space for a waiting workflow",
    # The first third, which is not counted, must fill SQLite's page cache of 16 MB.
    Workload(100_000, same_size=True, handler="waits"),
    tuple(Target(1000, level="aim", subject=name) for name in OURS),
    OURS,
    workflow_measures.waiting,
    figure="bytes",
    unit="bytes",
    tuning=None,
    most_rounds=1,
)
WORKFLOWS = (
    Row(
        "steps",
        "Workflows of three steps",
        Workload(24_000, handler="workflow"),
        (
            Target(50, DBOS_SQLITE, subject=SQLITE),
            Target(100, DBOS_SQLITE, "aim", subject=SQLITE),
            Target(0.8, "oxcart", rows=("three-checkpoints",)),
            Target(1, "oxcart", "aim", rows=("three-checkpoints",)),
        ),
        (*OURS, POSTGRES, DBOS_SQLITE, "dbos"),
        tuning=None,
    ),
    Row(
        "steps-def",
        "The same with plain handlers",
        Workload(12_000, handler="workflow_def"),
        contenders=(*OURS, POSTGRES),
        tuning=None,
    ),
    Row(
        "three-checkpoints",
        "Jobs that save three checkpoints",
        Workload(24_000, handler="checkpoints"),
        contenders=OURS,
        tuning=None,
    ),
    Row(
        "signal",
        "From a signal to its workflow, at 200 a second, p50",
        Workload(200, same_size=True, handler="waits"),
        against_own("pick-up", 1 / 3, 1 / 1.5),
        OURS,
        workflow_measures.signal_lateness,
        figure="p50_ms",
        unit="ms",
        tuning="pick-up",
    ),
    WAITING,
    view(
        WAITING,
        "waiting-cpu",
        "A worker's CPU while they wait",
        "cpu_percent",
        "% of a core",
        *at_most(1),
    ),
    view(WAITING, "waiting-memory", "Its growth meanwhile", "worker_mb", "MB", *at_most(5)),
    Row(
        "long-workflow",
        "The cost of the 10,000th step against the first",
        Workload(10_000, same_size=True, handler="long"),
        at_most(1.5),
        OURS,
        workflow_measures.step_growth,
        figure="ratio",
        unit="times",
        most_rounds=1,
    ),
    Row(
        "bulk-task",
        "Drain, a bulk task of 100",
        Workload(handler="bulk"),
        against_own("drain", 1),
        OURS,
    ),
)
