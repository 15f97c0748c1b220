"""Turns the end of an attempt into its outcome, and says so in the log."""

import logging

from oxcart.errors import InvalidValue, unwrapped
from oxcart.model.plans import Plan
from oxcart.model.records import Failure
from oxcart.registry.codec import within_limit
from oxcart.store.contract.consume import Outcome
from oxcart.worker.claims import outcomes
from oxcart.worker.claims.consumer import Consumer
from oxcart.worker.claims.failures import MAX_MESSAGE, clean, describe_failure
from oxcart.worker.claims.job_log import ALWAYS_LISTED_MS, JobLog, write_line
from oxcart.worker.claims.outcomes import NO_METADATA, ClaimedJob
from oxcart.worker.execution.attempt import Attempt


class Recorder:
    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self._stats = consumer.stats
        self._unknown: set[str] = set()
        self.log = JobLog()

    def ended(
        self,
        attempt: Attempt,
        value: object,
        error: BaseException | None,
        elapsed_ms: float,
        plans: list[Plan],
    ) -> None:
        claim, rules = attempt.claim, attempt.rules
        overran = rules.timeout is not None and elapsed_ms > rules.timeout
        if (
            overran
            or error is not None
            or attempt.interruption
            or (attempt.workflow and attempt.workflow.is_unwinding)
            or attempt.reservations
        ):
            outcome = _unless_succeeded(attempt, error, overran=overran)
            if outcome:
                return self._record_run(claim, outcome, elapsed_ms)
        result = "null"
        if value is not None:
            try:
                codec = attempt.definition.signature.result
                result = within_limit(codec.encode(value), rules.max_bytes, codec.subject)
            except Exception as problem:
                name = (
                    type(problem).__name__ if isinstance(problem, InvalidValue) else "InvalidValue"
                )
                failure = Failure(name, clean(str(problem), MAX_MESSAGE, attempt.secrets))
                return self._record_run(claim, outcomes.dead(claim, rules, failure), elapsed_ms)
        if claim.metadata is NO_METADATA and not plans:
            self._consumer.succeed(claim, rules.keep, result)
        else:
            stop = None if error is None else clean(str(unwrapped(error)), 200, attempt.secrets)
            self._consumer.succeed_and_hand_off(claim, rules.keep, result, plans, stop)
        queue_and_task, log = (claim.record.queue, claim.record.task), self.log
        if claim.metadata.counters:
            self._stats.runs[queue_and_task].append(elapsed_ms)
            self._stats.successes[queue_and_task].append(attempt.attempt)
        else:
            self._stats.first_successes[queue_and_task].append(elapsed_ms)
        if log.dones_left > 0 or elapsed_ms >= ALWAYS_LISTED_MS:
            log.done(claim, elapsed_ms)
        log.dones_left -= 1
        return None

    def unknown(self, claim: ClaimedJob, outcome: Outcome, problem: str) -> None:
        if problem not in self._unknown and len(self._unknown) < 1000:
            self._unknown.add(problem)
            write_line(logging.WARNING, claim, f"{problem}; such jobs wait for a worker that fits")
        self.record(claim, outcome)

    def record(self, claim: ClaimedJob, outcome: Outcome, elapsed_ms: float | None = None) -> None:
        self._consumer.record(claim, outcome)
        self.log.not_done(claim, outcome, elapsed_ms)

    def _record_run(self, claim: ClaimedJob, outcome: Outcome, elapsed_ms: float) -> None:
        self._stats.runs[claim.record.queue, claim.record.task].append(elapsed_ms)
        self.record(claim, outcome, elapsed_ms)


def _unless_succeeded(
    attempt: Attempt, error: BaseException | None, *, overran: bool
) -> Outcome | None:
    claim, rules, interruption = attempt.claim, attempt.rules, attempt.interruption
    if interruption == "cancel":
        return outcomes.cancelled(claim)
    if interruption == "timeout" or (overran and not interruption):
        # The traceback shows where the handler was stuck.
        where = describe_failure(error, attempt.secrets)[0].traceback if error is not None else ""
        return outcomes.timed_out(claim, rules, where)
    if interruption == "restart":
        return outcomes.restarted(claim)
    if interruption:
        # Even if the handler returned, since it may have swallowed the interruption midway.
        return outcomes.handed_back(claim)
    is_misused = attempt.workflow and attempt.workflow.misuse
    if (reserved := attempt.reservations) and reserved.due and not is_misused:
        is_bulk = attempt.definition.bulk is not None
        return outcomes.put_aside(claim, reserved.delay, reserved.by_name, is_bulk=is_bulk)
    if attempt.workflow and (outcome := attempt.workflow.outcome(error)):
        return outcome
    if error is None or outcomes.is_success(error):
        return None
    return outcomes.after_exception(claim, rules, error, attempt.store_time(), attempt.secrets)
