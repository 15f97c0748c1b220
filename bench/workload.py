"""What the jobs of a trial are like. The race and every adapter share this description."""

from dataclasses import dataclass
from typing import Literal

Settings = dict[str, int | str | bool]
Dedupe = Literal["unique", "debounce", "throttle"]
Handler = Literal[
    "empty",
    "def",
    "model",
    "sleep",
    "wait",
    "spin",
    "flaky",
    "doomed",
    "mended",
    "echo",
    "late",
    "progress",
    "checkpoint",
    "checkpoints",
    "long",
    "waits",
    "bulk",
    "workflow",
    "workflow_def",
]
PHRASE = "Order 1187 was paid by card. "


@dataclass(frozen=True)
class Workload:
    """The defaults are plain jobs: an int, a float and 64 characters, removed when done."""

    jobs: int = 150_000
    """For the fastest contender. The others get their `share`, so that all run about as long."""
    same_size: bool = False
    """Every contender gets all the `jobs`."""
    backlog: int = 0
    """Further jobs that wait behind the timed ones."""
    seconds: float = 0.5
    """How long to go on, for measures that run by the clock."""

    style: Literal["bulk", "blocking-bulk", "blocking", "atomic", "async", "result"] = "bulk"
    """How jobs are added. `atomic` is blocking, each in a transaction of Django's."""
    callers: int = 1
    per_second: int = 200
    pace_chunk: int = 1
    """How many jobs a paced producer adds in one call."""
    processes: int = 1
    """How many producers, and how many workers, the crowded rows have."""
    handler: Handler = "empty"
    text_bytes: int = 64
    keep: bool = False

    queues: int = 1
    priorities: int = 0
    groups: int = 0
    limit: Literal["rate", "concurrency"] | None = None
    """A million starts a second, or 100 jobs at once, across all workers."""
    dedupe: Dedupe | None = None
    jobs_a_key: int = 2
    """How many neighbouring jobs share a deduplication key."""
    delay: float = 0
    flow: Literal["pipeline", "batch", "join", "topic"] | None = None
    flow_jobs: int = 1
    ticking_schedules: int = 0
    """Schedules that fire every second."""
    idle_schedules: int = 0
    """Schedules that fire once a year."""
    through: Literal["otel", "sentry", "outbox", "bullmq", "django"] | None = None
    """The integration that Oxcart's jobs pass through."""
    create_spans: bool = True
    """Whether tracing makes a span for each job that is added."""
    network_delay: float = 0
    """Seconds added to each round trip."""

    @property
    def text(self) -> str:
        return (PHRASE * (self.text_bytes // len(PHRASE) + 1))[: self.text_bytes]
