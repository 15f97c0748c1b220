"""Outcomes, and histograms of waits, run times and attempts, for the store's totals.

For a histogram NAME the totals are NAME_count, NAME_sum, and NAME_le_BOUND for the values that
are above the previous bound and at most this one. Times are in milliseconds.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Container

from oxcart.model.job_options import read_counters
from oxcart.store.contract.consume import Outcome
from oxcart.worker.claims.outcomes import ClaimedJob

TIME_BOUNDS = (5, 25, 100, 250, 1000, 2500, 10_000, 30_000, 60_000, 300_000, 1_800_000, 3_600_000)
BOUNDS = {"wait": TIME_BOUNDS, "run": TIME_BOUNDS, "attempts": (1, 2, 3, 5, 10, 25)}
TASK_OUTCOMES = ("done", "retried", "dead", "cancelled")
OTHER_TASKS = "(other)"
"""Stands for the tasks that the code does not declare, since a producer can name any number."""
UNKNOWN_AFTER_MS = 300_000
"""Until then, a job that does not fit this worker may only be waiting for a deploy to finish."""

Totals = dict[str, dict[str, int]]


class Stats:
    def __init__(self, known_tasks: Container[str]) -> None:
        self.waits: defaultdict[str, list[float]] = defaultdict(list)
        self.runs: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
        """By queue and task, as are the next two."""
        self.successes: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
        """The attempts that each successful job took."""
        self.first_successes: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
        """The run times of jobs that succeeded at once, which need no entry in those two."""
        self._known_tasks = known_tasks
        self._by_queue: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._by_task: defaultdict[str, Counter[str]] = defaultdict(Counter)

    @property
    def has_runs(self) -> bool:
        return bool(self.runs or self.first_successes)

    def count(self, claim: ClaimedJob, outcome: Outcome) -> None:
        """Count what became of a job that did not succeed."""
        of_queue = self._by_queue[claim.record.queue]
        if outcome.state == "dead":
            of_queue.update(_histogram("attempts", [claim.counters.failures + 1]))
        if outcome.state in ("dead", "cancelled"):
            self._of_task(claim.record.task)[outcome.state] += 1
        elif outcome.error:
            self._of_task(claim.record.task)["retried"] += 1
        elif outcome.state == "delayed":
            since = read_counters(outcome.counters).unknown_since
            if since and claim.started_at - since >= UNKNOWN_AFTER_MS:
                of_queue["unknown"] += 1

    def drain(self) -> tuple[Totals, Totals]:
        """The amounts since the last call, by queue and by task."""
        for queue_and_task, values in self.first_successes.items():
            self.runs[queue_and_task] += values
            self.successes[queue_and_task] += [1] * len(values)
        self.first_successes.clear()
        for queue, values in self.waits.items():
            self._by_queue[queue].update(_histogram("wait", values))
        for (queue, task), values in self.runs.items():
            self._by_queue[queue].update(histogram := _histogram("run", values))
            self._of_task(task).update(histogram)
        for (queue, task), values in self.successes.items():
            self._by_queue[queue].update(_histogram("attempts", values))
            self._of_task(task)["done"] += len(values)
        by_queue = {queue: dict(amounts) for queue, amounts in self._by_queue.items() if amounts}
        by_task = {task: dict(amounts) for task, amounts in self._by_task.items()}
        for observed in (self.waits, self.runs, self.successes, self._by_queue, self._by_task):
            observed.clear()
        return by_queue, by_task

    def _of_task(self, task: str) -> Counter[str]:
        return self._by_task[task if task in self._known_tasks else OTHER_TASKS]


def _histogram(name: str, values: list[float]) -> dict[str, int]:
    values.sort()
    amounts = {f"{name}_count": len(values), f"{name}_sum": round(sum(values))}
    below = 0
    for bound in BOUNDS[name]:
        within = bisect_right(values, bound)
        amounts[f"{name}_le_{bound}"] = within - below
        below = within
    return {field: amount for field, amount in amounts.items() if amount > 0}
