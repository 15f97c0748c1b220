"""Every row of the race, by suite."""

import importlib
from dataclasses import replace
from pathlib import Path

from bench import measures
from bench.contenders import CONTENDERS
from bench.row import BEST_PEER, OURS, Row, Target
from bench.workload import Workload

NODE, CHASQUI, SQLITE = "bullmq-node", "chasquimq", "oxcart-sqlite"
EVERYONE = tuple(CONTENDERS)
ON_REDIS = tuple(name for name in EVERYONE if CONTENDERS[name].store == "redis")
ASYNC = (*OURS, NODE, CHASQUI, "taskiq", "bullmq-python")
BLOCKING = (*OURS, "celery", "dramatiq", "huey", "huey-sqlite")
TWICE_BULLMQ = (Target(2, NODE),)
ONE_BY_ONE = ("add-blocking", "add-async")
AHEAD = (Target(1, BEST_PEER, rows=ONE_BY_ONE), Target(1.5, BEST_PEER, "aim", rows=ONE_BY_ONE))


def at_most(limit: float) -> tuple[Target, ...]:
    return tuple(Target(limit, subject=name) for name in OURS)


def view(row: Row, name: str, title: str, figure: str, unit: str, *targets: Target) -> Row:
    """Another figure from the trials of `row`."""
    return replace(row, name=name, title=title, figure=figure, unit=unit, targets=targets)


def added(row: Row, title: str) -> Row:
    return view(row, f"{row.name}-add", title, "add_rate", "jobs/s", *TWICE_BULLMQ)


def adding(name: str, title: str, workload: Workload, *targets: Target) -> Row:
    tuning = "add-bulk" if workload.style == "bulk" else "add-concurrent"
    return Row(name, title, workload, targets, measure=measures.add, tuning=tuning)


def starting(name: str, title: str, workload: Workload, figure: str, *targets: Target) -> Row:
    row = Row(name, title, workload, targets, measure=measures.lateness, tuning="pick-up")
    return replace(row, figure=figure, unit="ms")


def wide(name: str, title: str, workload: Workload, tuning: str | None = "drain") -> Row:
    return Row(name, title, workload, TWICE_BULLMQ, tuning=tuning)


DRAIN = Row(
    "drain",
    "Drain",
    contenders=EVERYONE,
    targets=(
        Target(3, NODE),
        Target(2, CHASQUI),
        Target(10, "huey-sqlite", subject=SQLITE),
        Target(4, NODE, "aim"),
        Target(3, CHASQUI, "aim"),
        Target(3, NODE, "aim", subject=SQLITE),
    ),
)
PICK_UP = replace(
    starting("pick-up", "Pick-up at 200 jobs/s, p50", Workload(), "p50_ms"),
    workload=Workload(200, same_size=True, handler="late"),
    targets=(Target(2, NODE), Target(1, CHASQUI, "aim")),
    contenders=(*ON_REDIS, SQLITE),
)
CORE = (
    DRAIN,
    Row(
        "drain-keep",
        "Drain, done jobs kept",
        Workload(100_000, keep=True),
        (Target(2, NODE, rows=("drain",)), Target(3, NODE, "aim", rows=("drain",))),
    ),
    Row(
        "drain-def",
        "Drain, plain def handlers",
        Workload(80_000, handler="def"),
        (Target(1.5, NODE, rows=("drain",)), Target(2, NODE, "aim", rows=("drain",))),
        contenders=OURS,
        tuning="drain-def",
    ),
    replace(
        adding("add-bulk", "Add in bulk", Workload(), Target(5, NODE), Target(2, CHASQUI, "aim")),
        contenders=ASYNC,
    ),
    replace(
        adding("add-concurrent", "Add, 50 callers at once", Workload(style="async", callers=50)),
        targets=(Target(2, NODE), Target(2, CHASQUI, "aim")),
        contenders=ASYNC,
    ),
    replace(
        adding("add-blocking", "Add one by one, blocking", Workload(style="blocking"), *AHEAD),
        contenders=BLOCKING,
    ),
    replace(
        adding("add-async", "Add one by one, async", Workload(style="async"), *AHEAD),
        contenders=ASYNC,
        tuning="add-async",
    ),
    PICK_UP,
    view(PICK_UP, "pick-up-p99", "Pick-up at 200 jobs/s, p99", "p99_ms", "ms"),
    Row(
        "memory",
        "Redis memory for a waiting job",
        Workload(200_000),
        (Target(300), Target(200, level="aim")),
        ON_REDIS,
        measures.stored_size,
        figure="bytes",
        unit="bytes",
        most_rounds=1,
    ),
)

PIPELINE = wide("pipeline", "Three-step pipelines", Workload(60_000, flow="pipeline", flow_jobs=3))
BATCH = wide("batch", "Batches of 1,000", Workload(100_000, flow="batch", flow_jobs=1000))
DELAYED = wide("delayed", "Drain delayed jobs that are due", Workload(100_000, delay=0.2))
CROWDED = Workload(100, same_size=True, handler="late", idle_schedules=10_000)
FLOWS = (
    PIPELINE,
    added(PIPELINE, "Add three-step pipelines"),
    BATCH,
    added(BATCH, "Add batches of 1,000"),
    adding(
        "dedupe",
        "Add with keys, half repeats, 50 callers",
        Workload(style="async", callers=50, keyed=True),
        *TWICE_BULLMQ,
    ),
    adding("dedupe-bulk", "Add with keys in bulk", Workload(keyed=True), *TWICE_BULLMQ),
    DELAYED,
    added(DELAYED, "Add delayed jobs"),
    Row(
        "groups",
        "Drain 10,000 groups, one job of each at a time",
        Workload(60_000, same_size=True, groups=10_000),
        tuple(Target(0.5, name, rows=("drain",), subject=name) for name in OURS),
        contenders=OURS,
    ),
    replace(
        starting("late-delayed", "Delayed jobs' lateness, p99", CROWDED, "p99_ms", *at_most(50)),
        workload=replace(CROWDED, delay=0.3, per_second=50),
        most_rounds=1,
    ),
    replace(
        starting("late-ticks", "Ticks' lateness, p99", CROWDED, "p99_ms", *at_most(50)),
        workload=replace(CROWDED, ticking_schedules=20),
        most_rounds=1,
    ),
)

SMALL = wide("100B", "Drain, 100 B", Workload(80_000, text_bytes=100))
MEDIUM = wide("10kB", "Drain, 10 kB", Workload(24_000, text_bytes=10_000))
LARGE = wide("1MB", "Drain, 1 MB", Workload(300, same_size=True, text_bytes=1_000_000), "1MB")
MODEL = wide("pydantic", "Drain, Pydantic arguments", Workload(60_000, handler="model"))
FAR = wide("network", "Drain, 1 ms network delay", Workload(80_000, network_delay=0.001), "network")
FAR = replace(FAR, contenders=("oxcart", NODE))
DEFAULTS = wide("defaults", "Drain, default options", Workload(30_000, keep=True), None)
SHALLOW = replace(
    wide("backlog-100k", "Drain a backlog of 100,000", Workload(100_000, same_size=True)),
    most_rounds=1,
)
AS_SHALLOW = tuple(Target(0.8, name, rows=(SHALLOW.name,), subject=name) for name in OURS)
DEEP = replace(
    SHALLOW,
    name="backlog-1M",
    title="Drain 100,000 from a backlog of 1,000,000",
    workload=replace(SHALLOW.workload, backlog=900_000),
    targets=(*TWICE_BULLMQ, *AS_SHALLOW),
)
FLAT = tuple(Target(0.8, name, rows=("backlog-100k-memory",), subject=name) for name in OURS)
IDLE = Row(
    "idle-cpu",
    "An idle worker's CPU",
    Workload(2, same_size=True, seconds=5),
    at_most(1),
    measure=measures.idle,
    figure="cpu_percent",
    unit="% of a core",
    tuning=None,
    most_rounds=1,
)
STATUS = Row(
    "status",
    "oxcart status, 10,000 jobs waiting",
    Workload(10_000, same_size=True),
    at_most(400),
    OURS,
    measures.command_time,
    figure="status_ms",
    unit="ms",
)
SERVER = replace(SMALL, contenders=("oxcart", NODE))
WIDE = (
    SMALL,
    added(SMALL, "Add, 100 B"),
    MEDIUM,
    added(MEDIUM, "Add, 10 kB"),
    LARGE,
    added(LARGE, "Add, 1 MB"),
    MODEL,
    added(MODEL, "Add, Pydantic arguments"),
    wide("queues", "Drain 200 queues", Workload(60_000, queues=200), "queues"),
    wide("priorities", "Drain, 10 priorities", Workload(80_000, priorities=10)),
    wide("failures", "Drain, 10% fail once", Workload(60_000, handler="flaky")),
    replace(
        wide("results", "Add and await the result, 50 callers", Workload(), "results"),
        workload=Workload(style="result", callers=50, handler="echo", keep=True),
        measure=measures.await_results,
    ),
    wide("wait-10ms", "Handlers that wait 10 ms", Workload(60_000, handler="sleep"), "wait-10ms"),
    wide("cpu-1ms", "Handlers that compute 1 ms", Workload(600, True, handler="spin"), "drain-def"),
    FAR,
    DEFAULTS,
    SHALLOW,
    DEEP,
    view(SHALLOW, "backlog-100k-memory", "Worker memory, 100,000 waiting", "worker_mb", "MB"),
    view(DEEP, "backlog-1M-memory", "Worker memory, 1,000,000 waiting", "worker_mb", "MB", *FLAT),
    view(SERVER, "server-time", "Redis CPU for a job, add to done", "server_us", "µs"),
    view(SERVER, "slowest-script", "Slowest Redis call", "slowest_ms", "ms", Target(10)),
    IDLE,
    view(IDLE, "idle-memory", "An idle worker's memory", "resident_mb", "MB", *at_most(100)),
    Row(
        "import",
        "Import",
        Workload(1, same_size=True),
        (Target(100),),
        ("oxcart", NODE),
        measures.import_time,
        figure="ms",
        unit="ms",
    ),
    STATUS,
    view(STATUS, "cli-enqueue", "oxcart enqueue", "enqueue_ms", "ms"),
)

ON_REDIS = ("oxcart",)
TRACED = Row("otel", "Drain, every job traced", Workload(15_000, through="otel"), (), ON_REDIS)
INTEGRATIONS = (
    TRACED,
    view(TRACED, "otel-add", "Add in bulk, every job traced", "add_rate", "jobs/s"),
    Row("sentry", "Drain, Sentry on", Workload(30_000, through="sentry"), (), ON_REDIS),
    Row(
        "outbox",
        "Add through the outbox, a transaction each",
        Workload(style="blocking", through="outbox"),
        contenders=ON_REDIS,
        measure=measures.add,
    ),
    Row("bridge", "Drain a BullMQ queue", Workload(4500, through="bullmq"), (), ON_REDIS),
)

HUGE = replace(
    DEEP,
    name="backlog-5M",
    title="Drain a backlog of 5,000,000",
    workload=Workload(5_000_000, same_size=True),
)
SOAK = Row(
    "soak",
    "Worker growth in 20 minutes at 1,000 jobs/s",
    Workload(1_200_000, same_size=True, per_second=1000, handler="flaky"),
    at_most(2),
    OURS,
    measures.soak,
    figure="worker_mb",
    unit="MB",
    most_rounds=1,
)

SUITES: dict[str, tuple[Row, ...]] = {
    "core": CORE,
    "flows": FLOWS,
    "wide": WIDE,
    "integrations": INTEGRATIONS,
    "huge": (
        HUGE,
        view(HUGE, "backlog-5M-memory", "Worker memory, 5,000,000 run", "worker_mb", "MB", *FLAT),
    ),
    "endurance": (
        SOAK,
        view(SOAK, "soak-store", "Store growth in the same run", "store_mb", "MB", *at_most(2)),
    ),
}
for module in sorted(Path(__file__).parent.glob("http*.py")):
    rows = getattr(importlib.import_module(f"bench.{module.stem}"), "ROWS", ())
    SUITES["http"] = (*SUITES.get("http", ()), *rows)

ROWS = {row.name: row for rows in SUITES.values() for row in rows}
