"""The rules that a job runs under, and the JSON that is stored with it, opaque to the store."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType, field

from oxcart.errors import Retry
from oxcart.model.plans import JobSpec
from oxcart.model.retry import Backoff


class Rules(Struct, frozen=True, cache_hash=True):
    """How a job is retried, timed out and kept. Durations are in milliseconds."""

    attempts: int = 10
    backoff: Backoff = Backoff()
    timeout: int | None = 30 * 60_000
    keep: int = 3_600_000
    keep_dead: int | None = None
    max_bytes: int = 4 * 1024 * 1024
    retry_on: tuple[type[BaseException], ...] = (BaseException,)

    def retries(self, error: BaseException) -> bool:
        """Whether this error earns another attempt, if the job has one left."""
        if isinstance(error, (Retry, *self.retry_on)):
            return True
        return isinstance(error, BaseExceptionGroup) and any(map(self.retries, error.exceptions))


RULE_NAMES = frozenset(Rules.__struct_fields__) - {"retry_on"}
"""The rules that one job can override. Exception classes cannot be stored with a job."""


class PipelineStep(Struct, array_like=True):
    """A later step of a pipeline."""

    spec: JobSpec
    parameter: str
    """The parameter that takes the previous step's result, such as "order" or "*args"; or empty."""


class Delivery(Struct, array_like=True, frozen=True):
    """Marks a subscriber's job, so that its worker can serve those that the publisher missed."""

    topic: str
    subscribers: int
    """A checksum of the names that the publisher knew."""
    message: str = ""
    """Only if no job of the publication has the message as its argument."""


class JobOptions(Struct, omit_defaults=True, frozen=True):
    """Only overrides are stored, so a deploy that changes a task's rules reaches waiting jobs."""

    attempts: int | UnsetType = UNSET
    backoff: Backoff | UnsetType = UNSET
    timeout: int | UnsetType | None = UNSET
    keep: int | UnsetType = UNSET
    keep_dead: int | UnsetType | None = UNSET
    max_bytes: int | UnsetType = UNSET
    secret: tuple[str, ...] = ()
    """The arguments to hide, for readers that do not have the task's code."""
    steps: tuple[PipelineStep, ...] = ()
    headers: dict[str, str] = {}
    delivery: Delivery | None = None

    def over(self, rules: Rules) -> Rules:
        given = {name: value for name in RULE_NAMES if (value := getattr(self, name)) is not UNSET}
        return msgspec.structs.replace(rules, **given) if given else rules


class Reservation(Struct, array_like=True, frozen=True):
    """A job's place in a shared limit's line."""

    amount: int
    ticket: int
    paid_until: int = 0
    """If the amount was granted: when it stops counting towards the limit."""
    since: int = 0
    """When the job began to wait for the amount."""


class AttemptCounters(Struct, omit_defaults=True):
    """What has happened in a job's attempts. Consumers write these, and the store does not read
    them."""

    failures: int = 0
    """Attempts spent."""
    crashes: int = 0
    lease_expiries: int = field(default=0, name="lapses")
    """How often the lease of the job's consumer expired."""
    isolated_lease_expiries: int = 0
    """How many of those expiries came while the job ran as a suspect."""
    was_excused: bool = False
    """A lease expiry was not counted, since the job was fetched ahead and may not have started."""
    restarts: int = 0
    """How often the job's runner was killed to stop another job."""
    deadlocks: int = 0
    """Attempts that ended in a `Deadlock`."""
    started_at: int = 0
    """Set to the claim's start time when a suspect starts, or a handler waits long for a result."""
    awaits: tuple[str, ...] = ()
    """The jobs or flows whose results the attempt of `started_at` is waiting for."""
    has_lent_slot: bool = False
    """The waiting attempt does not count towards its worker's concurrency."""
    shares_slot: bool = False
    """The job is in a waiting bulk call. It awaits the call's first job, which holds the slot."""
    crash: str = ""
    """How the job's process last died."""
    overran: bool = False
    """The runner was killed to stop this job, and the timeout has yet to be recorded."""
    timed_out_step: int = 0
    """The timeout that is yet to be recorded is this attempt of a step, and not the job's."""
    step_timeouts: dict[str, int] = {}
    """By name, the attempts that a workflow's steps have spent on timeouts."""
    unknown_since: int = 0
    reservations: dict[str, Reservation] = {}
    """By limit, what the job had reserved when it was put aside."""


NO_OPTIONS = JobOptions()
_decode_options = msgspec.json.Decoder(JobOptions).decode
_decode_counters = msgspec.json.Decoder(AttemptCounters).decode


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


@lru_cache(maxsize=1024)
def read_options(text: str) -> JobOptions:
    return _decode_options(text) if text else NO_OPTIONS


@lru_cache(maxsize=1024)
def rules_with(options: str, rules: Rules) -> Rules:
    return read_options(options).over(rules)


def with_options(text: str, **changes: Any) -> str:
    options = msgspec.structs.replace(read_options(text), **changes)
    return "" if options == NO_OPTIONS else to_json(options)


def read_counters(text: str) -> AttemptCounters:
    return _decode_counters(text) if text else AttemptCounters()
