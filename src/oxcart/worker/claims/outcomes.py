"""What becomes of a claimed job that did not succeed. Pure rules, for every kind of consumer."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from oxcart.errors import Deadlock, MissingKey, Retry, Snooze, Stop, is_final, unwrapped
from oxcart.model.job_options import AttemptCounters, Reservation, Rules, read_counters, to_json
from oxcart.model.records import Failure, Metadata, Record
from oxcart.model.retry import requested_wait_ms
from oxcart.store.contract.consume import Outcome
from oxcart.store.contract.limits import LOST_TASK
from oxcart.worker.claims.failures import describe_failure

CRASHES_BEFORE_ISOLATION = 2
"""A job becomes a suspect after this many crashes, lease expiries or restarts of its process."""
MAX_CRASHES = CRASHES_BEFORE_ISOLATION + 2
ISOLATED_EXPIRIES_BEFORE_ALONE = 2
MAX_ISOLATED_EXPIRIES = ISOLATED_EXPIRIES_BEFORE_ALONE + 2
MAX_LEASE_EXPIRIES = 8
"""For consumers over HTTP, which cannot run a suspect apart from other jobs."""
MAX_DEADLOCKS = 3
"""Each attempt enqueues its children again, so a deadlock that keeps coming back is not retried."""
LEASE_EXPIRY_REASON = "its worker was lost, and its lease ran out"
MAX_UNKNOWN_MS = 86_400_000

NO_METADATA = Metadata()


class ClaimedJob(Struct, gc=False):
    """A job that a consumer has claimed."""

    id: str
    record: Record
    metadata: Metadata
    token: int
    started_at: int

    @property
    def counters(self) -> AttemptCounters:
        return read_counters(self.metadata.counters)

    def with_counters(self, **changes: object) -> "ClaimedJob":
        counters = to_json(replace(self.counters, **changes))
        return replace(self, metadata=replace(self.metadata, counters=counters))


def is_ahead(token: int) -> bool:
    """A fetch ahead has an even token, so that whoever recovers its jobs can tell."""
    return token % 2 == 0


def has_lost_process(counters: AttemptCounters) -> bool:
    """Such a job never starts from a fetch ahead, so that its next loss counts."""
    return bool(
        counters.crashes or counters.lease_expiries or counters.restarts or counters.was_excused
    )


def is_suspect(counters: AttemptCounters) -> bool:
    return (
        counters.crashes + counters.lease_expiries + counters.restarts >= CRASHES_BEFORE_ISOLATION
    )


def marked_as_started(claim: ClaimedJob) -> ClaimedJob:
    """The mark is valid for this claim only, so no outcome has to clear it."""
    return claim.with_counters(
        started_at=claim.started_at, awaits=(), has_lent_slot=False, shares_slot=False
    )


def awaits_isolation(claim: ClaimedJob) -> bool:
    return is_suspect(claim.counters) and claim.counters.started_at != claim.started_at


def awaited_by(claim: ClaimedJob) -> tuple[str, ...]:
    return claim.counters.awaits if claim.counters.started_at == claim.started_at else ()


def is_success(error: BaseException | None) -> bool:
    return error is None or isinstance(unwrapped(error), Stop)


def after_exception(
    claim: ClaimedJob, rules: Rules, error: BaseException, now: int, secrets: list[str]
) -> Outcome:
    error = unwrapped(error)
    if isinstance(error, Snooze):
        wait = requested_wait_ms(error.delay, now)
        hold: Literal["", "queue", "group"] = (
            "queue" if error.queue else "group" if error.group else ""
        )
        return snoozed(claim, rules.backoff.wait_ms(1) if wait is None else wait, hold)
    if isinstance(error, MissingKey):
        return unknown(claim, rules, str(error))
    failure, place = describe_failure(error, secrets)
    if isinstance(error, Deadlock):
        claim = claim.with_counters(deadlocks=claim.counters.deadlocks + 1)
        if claim.counters.deadlocks >= MAX_DEADLOCKS:
            return dead(claim, rules, failure, place)
    if is_final(error) or not rules.retries(error):
        return dead(claim, rules, failure, place)
    wait = requested_wait_ms(error.after, now) if isinstance(error, Retry) else None
    return failed(claim, rules, failure, place, wait)


def failed(
    claim: ClaimedJob, rules: Rules, failure: Failure, place: str = "", wait: int | None = None
) -> Outcome:
    """Spend an attempt: wait for the next, or go dead after the last."""
    counters = _spent(claim)
    if counters.failures >= rules.attempts:
        return dead(claim, rules, failure, place)
    delay = rules.backoff.wait_ms(counters.failures) if wait is None else wait
    error = replace(failure, attempt=counters.failures)
    return Outcome(claim.id, claim.token, "delayed", to_json(counters), delay, error=error)


def dead(claim: ClaimedJob, rules: Rules, failure: Failure, place: str = "") -> Outcome:
    counters = _spent(claim)
    return Outcome(
        claim.id,
        claim.token,
        "dead",
        to_json(counters),
        error=replace(failure, attempt=counters.failures),
        cause=f"{claim.record.task}|{failure.type}|{place}",
        keep_dead=rules.keep_dead,
    )


def timeout_failure(rules: Rules, traceback: str = "") -> Failure:
    message = f"it ran past its timeout of {(rules.timeout or 0) / 1000:g} s"
    return Failure("JobTimeout", message, traceback)


def timed_out(claim: ClaimedJob, rules: Rules, traceback: str = "") -> Outcome:
    failure = timeout_failure(rules, traceback)
    if spent := claim.counters.timed_out_step:
        # If that was the step's last attempt, the next pass records its failure.
        counters = replace(_cleared(claim.counters), timed_out_step=0, overran=False)
        delay = rules.backoff.wait_ms(spent) if spent < rules.attempts else 0
        error = replace(failure, attempt=spent)
        return Outcome(claim.id, claim.token, "delayed", to_json(counters), delay, error=error)
    if not rules.retries(TimeoutError()):
        return dead(claim, rules, failure)
    return failed(claim, rules, failure)


def snoozed(claim: ClaimedJob, wait: int, hold: Literal["", "queue", "group"] = "") -> Outcome:
    counters = to_json(_cleared(claim.counters)) if claim.metadata.counters else ""
    return Outcome(claim.id, claim.token, "delayed", counters, wait, hold)


def put_aside(
    claim: ClaimedJob, wait: int, reservations: dict[str, Reservation], *, is_bulk: bool
) -> Outcome:
    counters = to_json(replace(_cleared(claim.counters), reservations=reservations))
    return Outcome(claim.id, claim.token, "delayed", counters, wait, "calls" if is_bulk else "")


def cancelled(claim: ClaimedJob) -> Outcome:
    return Outcome(claim.id, claim.token, "cancelled")


def handed_back(claim: ClaimedJob, **counted: object) -> Outcome:
    """Make the job ready with no attempt spent. Its next consumer acts on the counters."""
    counters = to_json(replace(claim.counters, reservations={}, **counted)) if counted else ""
    return Outcome(claim.id, claim.token, "ready", counters)


def crashed(claim: ClaimedJob, how: str) -> Outcome:
    """Only a crash of the job's own, isolated process counts towards its death."""
    if awaits_isolation(claim):
        return handed_back(claim)
    counters = claim.counters
    crashes = (
        max(counters.crashes, CRASHES_BEFORE_ISOLATION)
        if is_suspect(counters)
        else counters.crashes
    )
    return handed_back(claim, crashes=crashes + 1, crash=how)


def restarted(claim: ClaimedJob) -> Outcome:
    return handed_back(claim, restarts=claim.counters.restarts + 1)


def suspected(claim: ClaimedJob) -> Outcome:
    """For one of several jobs that overran in a blocked process. Isolation finds the culprit."""
    if is_ahead(claim.token):
        # Hundreds of these may have ended unrecorded, and each suspect costs a process.
        return restarted(claim)
    crashes = max(claim.counters.crashes, CRASHES_BEFORE_ISOLATION)
    return handed_back(claim, crashes=crashes, crash="was blocked, and was killed")


def lease_expired(claim: ClaimedJob) -> Outcome:
    """A job that was only waiting, for a slot or behind other suspects, cannot be the cause."""
    if is_ahead(claim.token):
        return handed_back(claim, was_excused=True)
    counters = claim.counters
    ran_isolated = is_suspect(counters) and not awaits_isolation(claim)
    return handed_back(
        claim,
        lease_expiries=counters.lease_expiries + 1,
        isolated_lease_expiries=counters.isolated_lease_expiries + ran_isolated,
    )


def unknown(claim: ClaimedJob, rules: Rules, problem: str) -> Outcome:
    """This worker's code or keys do not fit the job, so it waits for a worker whose do."""
    since = claim.counters.unknown_since or claim.started_at
    waited = claim.started_at - since
    if waited >= MAX_UNKNOWN_MS:
        return dead(
            claim, rules, Failure("UnknownTask", f"{problem}, a day after it was first tried")
        )
    counters = to_json(replace(claim.counters, unknown_since=since))
    return Outcome(claim.id, claim.token, "delayed", counters, min(max(waited // 4, 1000), 60_000))


def without_running(
    claim: ClaimedJob, rules: Rules, *, can_isolate: bool = False
) -> Outcome | None:
    """The outcome that the job's counters already dictate, if any, so that it need not run."""
    if claim.record.task == LOST_TASK:
        message = "its record was deleted from the store by something other than Oxcart"
        return dead(claim, rules, Failure("RecordLost", message))
    counters = claim.counters
    if counters.overran:
        return timed_out(claim, rules)
    if counters.crashes >= MAX_CRASHES:
        message = (
            f"its process kept dying, also when it ran alone; the last time it {counters.crash}"
        )
        return dead(claim, rules, Failure("ProcessCrashed", message))
    if counters.isolated_lease_expiries >= MAX_ISOLATED_EXPIRIES:
        message = (
            "its whole worker was lost again and again, the last two times while it ran there "
            "alone, as when a container is killed for memory"
        )
        return dead(claim, rules, Failure("LeaseExpired", message))
    if counters.lease_expiries >= MAX_LEASE_EXPIRIES and not can_isolate:
        message = (
            f"whoever held it went silent {counters.lease_expiries} times, and its lease ran out"
        )
        return dead(claim, rules, Failure("LeaseExpired", message))
    return None


def after_progress(counters: AttemptCounters) -> AttemptCounters | None:
    """A job that records a step is getting somewhere. None if that changes no count."""
    if not (counters.crashes or counters.lease_expiries or counters.restarts):
        return None
    return replace(counters, crashes=0, lease_expiries=0, isolated_lease_expiries=0, restarts=0)


def _cleared(counters: AttemptCounters) -> AttemptCounters:
    """A handler that came to an end shows that the job is not what kills its workers."""
    return replace(
        counters,
        lease_expiries=0,
        isolated_lease_expiries=0,
        was_excused=False,
        started_at=0,
        awaits=(),
        has_lent_slot=False,
        shares_slot=False,
        unknown_since=0,
        reservations={},
    )


def _spent(claim: ClaimedJob) -> AttemptCounters:
    counters = _cleared(claim.counters)
    return replace(counters, failures=counters.failures + 1, overran=False)
