"""The worker's log lines about jobs: when each starts, ends or is put aside."""

import logging
import sys
from collections import Counter

from oxcart.client.info import users_key
from oxcart.model.tags import as_dict
from oxcart.store.contract.consume import Outcome
from oxcart.worker.claims.outcomes import ClaimedJob
from oxcart.worker.logs import repair_logging

log = logging.getLogger("oxcart.job")

LINES_PER_ROUND = 500
"""The most lines of one kind in half a second. Beyond that, logging costs more than the jobs."""
LINES_IN_A_FLOOD = 10
ALWAYS_LISTED_MS = 100
"""The end of a job that ran this long is logged even in a flood."""

Kind = tuple[int, str]
"""A level, and the words that follow a count of such lines."""
DONE: Kind = (logging.INFO, "jobs done")


class JobLog:
    """Counts each kind of line apart, so that a flood of one kind hides no other."""

    def __init__(self) -> None:
        self.starts_left = LINES_PER_ROUND
        self.dones_left = LINES_PER_ROUND
        """Falls by one for each job that is done, and so below 0 in a flood."""
        self._most = LINES_PER_ROUND
        self._seen: Counter[Kind] = Counter()
        self._listed: Counter[Kind] = Counter()
        self._flooding: set[Kind] = set()
        self.next_round()

    def next_round(self) -> None:
        repair_logging()
        self._seen[DONE] = self._allowance(DONE) - self.dones_left
        for (level, what), unlisted in (self._seen - self._listed).items():
            log.log(level, "%s more %s", f"{unlisted:,}", what)
        self._most = sys.maxsize if log.isEnabledFor(logging.DEBUG) else LINES_PER_ROUND
        self._flooding = {kind for kind, count in self._seen.items() if count > self._most}
        self.starts_left = LINES_IN_A_FLOOD if self._flooding else self._most
        self.dones_left = self._allowance(DONE)
        self._seen.clear()
        self._listed.clear()

    def started(self, claim: ClaimedJob) -> None:
        """Call this only while `starts_left`, so that jobs in a flood do not pay for the call."""
        self.starts_left -= 1
        write_line(logging.INFO, claim, "started")

    def done(self, claim: ClaimedJob, elapsed_ms: float) -> None:
        """As for `started`: call this only while `dones_left`, or if the job took long."""
        self._listed[DONE] += 1
        write_line(logging.INFO, claim, "done", elapsed_ms)

    def not_done(self, claim: ClaimedJob, outcome: Outcome, elapsed_ms: float | None) -> None:
        kind = _kind_of(claim, outcome)
        self._seen[kind] += 1
        if self._seen[kind] <= self._allowance(kind) or (elapsed_ms or 0) >= ALWAYS_LISTED_MS:
            self._listed[kind] += 1
            write_outcome(claim, outcome, elapsed_ms)

    def _allowance(self, kind: Kind) -> int:
        return LINES_IN_A_FLOOD if kind in self._flooding else self._most


def write_outcome(claim: ClaimedJob, outcome: Outcome, elapsed_ms: float | None = None) -> None:
    delay, after = f"{outcome.delay / 1000:.1f} s", ""
    if error := outcome.error:
        fate = "and the job is dead" if outcome.state == "dead" else f"next in {delay}"
        text = f"attempt {error.attempt} failed, {fate}: {error.type}: {error.message}"
        after = error.traceback and f"\n{error.traceback}"
    elif outcome.suspension:
        text = "waits for its steps"
    elif outcome.state == "delayed":
        text = f"put aside for {delay}"
    else:
        text = "handed back" if outcome.state == "ready" else outcome.state
    write_line(_kind_of(claim, outcome)[0], claim, text, elapsed_ms, after)


def write_line(
    level: int, claim: ClaimedJob, text: str, elapsed_ms: float | None = None, after: str = ""
) -> None:
    """The job's details are both in the message, for people, and on the record, for machines."""
    if log.disabled:
        repair_logging()
    if not log.isEnabledFor(level):
        return
    details: dict[str, object] = {
        "queue": claim.record.queue,
        "attempt": claim.counters.failures + 1,
    }
    if key := users_key(claim.metadata.key):
        details["key"] = key
    if claim.metadata.group:
        details["group"] = claim.metadata.group
    if claim.metadata.tags:
        details["tags"] = as_dict(claim.metadata.tags)
    if elapsed_ms is not None:
        details["duration"] = round(elapsed_ms / 1000, 3)
    shown = " ".join(f"{name}={value!r}" for name, value in details.items())
    about = {"job_id": claim.id, "task": claim.record.task}
    log.log(level, "%s (%s)%s", text, shown, after, extra=about | details)


def _kind_of(claim: ClaimedJob, outcome: Outcome) -> Kind:
    if not outcome.error:
        return logging.INFO, "jobs cancelled" if outcome.state == "cancelled" else "jobs put aside"
    failed = f"attempts of {claim.record.task} failed"
    if outcome.state == "dead":
        return logging.ERROR, f"{failed}, for the last time: {outcome.error.type}"
    return logging.WARNING, f"{failed}, to be retried: {outcome.error.type}"
