"""Who races: pinned versions, the command that runs a worker, and the settings worth trying."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

Choices = Mapping[str, Sequence[int | str | bool]]


@dataclass(frozen=True, eq=False)
class Contender:
    name: str
    title: str
    producer: str
    """Arguments for the contender's Python or Node."""
    worker: str
    """Likewise. `{name}` is a setting; a word that needs a missing one is left out."""
    share: float
    """The part of a workload's jobs that takes this contender about a second."""
    worker_choices: Choices
    """What the sweep tries. Until it has run, the first value of each applies."""
    fewest_jobs: int = 0
    """What it needs to reach its full speed."""
    producer_choices: Choices = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    packages: tuple[str, ...] = ()
    """Empty for Oxcart and the floors, which run in the environment that runs the race."""
    runtime: Literal["python", "django", "node"] = "python"
    store: Literal["redis", "sqlite", "postgres"] = "redis"

    @property
    def is_peer(self) -> bool:
        return bool(self.packages)


OXCART_APP = "bench.adapters.oxcart_jobs:app"
BULK: Choices = {"chunk": (1000, 100, 5000), "lanes": (2, 1, 4)}
UVLOOP, PSYCOPG = "uvloop==0.24.0", "psycopg[binary]==3.3.11"
SPEEDUPS = ("hiredis==3.5.0", UVLOOP)

OXCART = Contender(
    "oxcart",
    "Oxcart",
    producer="-m bench.adapters.oxcart_jobs",
    worker=f"-m oxcart worker {OXCART_APP} --concurrency={{concurrency}}",
    share=1,
    worker_choices={"concurrency": (500, 20, 50, 100, 200, 1000, 2000)},
    producer_choices=BULK,
)
FLOOR = Contender(
    "floor",
    "No queue",
    producer="-m bench.adapters.floor_jobs",
    worker="-m bench.adapters.floor_jobs work",
    share=1,
    worker_choices={},
)
HUEY = Contender(
    "huey",
    "Huey",
    packages=("huey==3.6.1", "redis==8.2.1", *SPEEDUPS),
    producer="-m bench.adapters.huey_jobs",
    worker="-m huey.bin.huey_consumer bench.adapters.huey_jobs.huey --quiet --no-periodic"
    " --workers={threads}",
    share=0.03,
    worker_choices={"threads": (1, 2, 4, 16)},
)
DBOS = Contender(
    "dbos",
    "DBOS",
    store="postgres",
    packages=("dbos==3.9.0", PSYCOPG, UVLOOP),
    producer="-m bench.adapters.dbos_jobs",
    worker="-m bench.adapters.dbos_jobs work",
    share=0.04,
    worker_choices={"concurrency": (50, 10, 200), "poll_ms": (10, 100)},
)
ALL = (
    OXCART,
    replace(OXCART, name="oxcart-sqlite", title="Oxcart on SQLite", store="sqlite", share=0.5),
    Contender(
        "bullmq-node",
        "BullMQ Node",
        runtime="node",
        packages=(
            "bullmq@6.9.0",
            "ioredis@6.2.0",
            "bullmq-otel@2.0.1",
            "@opentelemetry/sdk-trace-node@2.12.2",
            "@sentry/node@11.27.0",
        ),
        producer="bench/adapters/bullmq_jobs.cjs",
        worker="bench/adapters/bullmq_jobs.cjs work",
        share=0.3,
        fewest_jobs=24_000,
        worker_choices={"concurrency": (200, 10, 50, 1000), "auto_pipelining": (False, True)},
        producer_choices={**BULK, "auto_pipelining": (False, True)},
    ),
    Contender(
        "chasquimq",
        "ChasquiMQ",
        packages=("chasquimq==1.3.0", "redis==6.4.0", *SPEEDUPS),
        producer="-m bench.adapters.chasquimq_jobs",
        worker="-m bench.adapters.chasquimq_jobs work",
        share=0.25,
        worker_choices={
            "concurrency": (100, 20, 500, 2000),
            "read_count": (256, 64, 1024),
            "events_enabled": (False, True),
        },
        producer_choices=BULK,
    ),
    Contender(
        "taskiq",
        "Taskiq",
        packages=("taskiq==0.13.0", "taskiq-redis==1.2.4", "redis==8.2.1", *SPEEDUPS),
        producer="-m bench.adapters.taskiq_jobs",
        worker="-m taskiq worker bench.adapters.taskiq_jobs:broker --workers=1 --log-level=WARNING"
        " --max-async-tasks={concurrency} --max-prefetch={prefetch}",
        share=0.03,
        worker_choices={
            "concurrency": (100, 10, 1000),
            "prefetch": (100, 0),
            "read_count": (100, 1000),
            "connections": (50, 10),
        },
        producer_choices={"chunk": (100, 20, 1000), "connections": (50, 10)},
    ),
    Contender(
        "bullmq-python",
        "BullMQ Python",
        packages=("bullmq==3.4.4", "redis==8.2.1", *SPEEDUPS),
        producer="-m bench.adapters.bullmq_jobs",
        worker="-m bench.adapters.bullmq_jobs work",
        share=0.02,
        worker_choices={"concurrency": (20, 5, 80)},
        producer_choices={"chunk": (1000, 100), "lanes": (2, 1)},
    ),
    Contender(
        "celery",
        "Celery",
        packages=("celery[redis]==5.7.0", "redis==8.2.1", *SPEEDUPS),
        producer="-m bench.adapters.celery_jobs",
        worker="-m celery -A bench.adapters.celery_jobs worker --loglevel=WARNING --without-gossip"
        " --without-mingle --without-heartbeat --pool={pool} --concurrency={concurrency}"
        " --prefetch-multiplier={prefetch}",
        share=0.012,
        worker_choices={
            "pool": ("solo", "threads", "prefork"),
            "concurrency": (1, 4),
            "prefetch": (0, 4, 128),
        },
    ),
    Contender(
        "dramatiq",
        "Dramatiq",
        packages=("dramatiq==2.2.1", "redis==8.2.1", *SPEEDUPS),
        producer="-m bench.adapters.dramatiq_jobs",
        worker="-m dramatiq bench.adapters.dramatiq_jobs --processes=1 --threads={threads}",
        environment={
            "dramatiq_queue_prefetch": "{prefetch}",
            "dramatiq_worker_timeout": "{poll_ms}",
        },
        share=0.025,
        worker_choices={"threads": (1, 2, 8), "prefetch": (1000, 100), "poll_ms": (10, 1, 1000)},
    ),
    HUEY,
    replace(HUEY, name="huey-sqlite", title="Huey on SQLite", store="sqlite", share=0.02),
    replace(
        OXCART,
        name="oxcart-postgres",
        title="Oxcart on PostgreSQL",
        store="postgres",
        share=0.5,
        worker_choices={"concurrency": (2000, 20, 200, 1000, 5000)},
    ),
    Contender(
        "graphile",
        "graphile-worker",
        runtime="node",
        store="postgres",
        packages=("graphile-worker@0.17.3",),
        producer="bench/adapters/graphile_jobs.cjs",
        worker="bench/adapters/graphile_jobs.cjs work",
        share=0.5,
        worker_choices={
            "concurrency": (24, 4, 100),
            "local_queue": (500, 0, 2000, 5000, 10_000),
            "complete_ms": (0, 10, 50),
        },
        producer_choices=BULK,
    ),
    Contender(
        "pgqueuer",
        "PgQueuer",
        store="postgres",
        packages=("pgqueuer==1.6.0", "asyncpg==0.32.0", UVLOOP),
        producer="-m bench.adapters.pgqueuer_jobs",
        worker="-m bench.adapters.pgqueuer_jobs work",
        share=0.2,
        worker_choices={"batch_size": (1000, 10, 100, 3000), "pooled": (False, True)},
        producer_choices={**BULK, "connections": (1, 4)},
    ),
    Contender(
        "procrastinate",
        "Procrastinate",
        store="postgres",
        packages=("procrastinate==3.10.0", PSYCOPG, UVLOOP),
        producer="-m bench.adapters.procrastinate_jobs",
        worker="-m bench.adapters.procrastinate_jobs work",
        share=0.01,
        worker_choices={"concurrency": (10, 1, 50)},
        producer_choices=BULK,
    ),
    DBOS,
    replace(DBOS, name="dbos-sqlite", title="DBOS on SQLite", store="sqlite", share=0.01),
    FLOOR,
    replace(FLOOR, name="floor-sqlite", title="No queue, on SQLite", store="sqlite"),
)
CONTENDERS = {contender.name: contender for contender in ALL}


@cache
def under_django(contender: Contender) -> Contender:
    """The same, with the adapter and the environment for `django.tasks`."""
    if contender.is_peer:
        return contender
    producer, worker = (
        command.replace("oxcart_jobs", "django_jobs").replace("floor_jobs", "django_jobs floor")
        for command in (contender.producer, contender.worker)
    )
    settings = {"DJANGO_SETTINGS_MODULE": "bench.adapters.django_settings"}
    return replace(
        contender, producer=producer, worker=worker, environment=settings, runtime="django"
    )
