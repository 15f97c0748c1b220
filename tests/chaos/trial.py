"""One store's trial: work and faults, then a drain, then the verdict."""

import json
import random
import time
from collections import Counter
from dataclasses import dataclass

from oxcart import StoreUnavailable
from tests.chaos.checker import Checker, Fault, Verdict
from tests.chaos.fleet import Fleet
from tests.chaos.ledger import Ledger
from tests.chaos.stores import STORES
from tests.chaos.workload import NAME, build
from tests.support.leaks import assert_no_leaks
from tests.support.waiting import wait_until

UNFINISHED = ("delayed", "blocked", "ready", "running")
STUCK_AFTER = 60
"""Seconds, beyond a lease, in which the unfinished jobs do not get fewer."""


@dataclass(frozen=True)
class Plan:
    store: str
    seed: int
    jobs: int
    faults: int
    rate: float = 1000
    """Jobs a second."""
    lease: float = 5
    kinds: tuple = ()
    """Of faults. By default, all that the store can have."""
    app: str = "tests.chaos.workload:build"


@dataclass
class Result:
    plan: Plan
    verdict: Verdict
    faults: Counter
    seconds: float


def run_trial(plan, directory):
    began = time.monotonic()
    directory.mkdir(parents=True, exist_ok=True)
    with STORES[plan.store](directory, plan.lease) as store, Fleet(directory, store, plan) as fleet:
        app = build(store.url)
        fleet.start()
        faults = list(_inject_faults(plan, app, store, fleet))
        (directory / "faults.json").write_text(json.dumps(faults, indent=1))
        _wait_for_jobs(app, fleet, plan.jobs)
        fleet.stop_producers()
        last_tick = app.admin.pause_schedule("tick").last_tick
        stuck, redriven = _drain(app, fleet, plan.lease)
        fleet.stop_workers()
        totals = _totals(app)
        totals["dead"] -= redriven
        checker = Checker(Ledger.read(directory), faults)
        verdict = checker.judge(totals, round(last_tick.timestamp() * 1000))
        verdict.problems += [f"stuck: {job.args} is {job.state}" for job in stuck]
        app.close()
        try:
            assert_no_leaks(store.url, NAME, client=store.client())
        except AssertionError as leak:
            verdict.problems.append(f"leaked: {leak}")
    return Result(plan, verdict, Counter(f.kind for f in faults), time.monotonic() - began)


def _inject_faults(plan, app, store, fleet):
    """Spread evenly over the jobs. Each kind has its turn before any has another."""
    chance = random.Random(f"{plan.seed} {plan.store}")
    kinds = [f for f in fleet.faults + store.faults if not plan.kinds or f.__name__ in plan.kinds]
    rounds = [chance.sample(kinds, len(kinds)) for _ in range(plan.faults // len(kinds) + 1)]
    wait_until(lambda: app.admin.schedule("tick").last_success, 120, interval=0.1)
    for number, cause in enumerate([f for kinds in rounds for f in kinds][: plan.faults]):
        # Work goes on between any two faults, however long the last one took.
        enqueued = _wait_for_jobs(app, fleet, 0) + plan.rate / 4
        _wait_for_jobs(app, fleet, max(enqueued, plan.jobs * number / plan.faults))
        began = time.time()
        victims = tuple(cause(chance) or ())
        yield Fault(cause.__name__, began, time.time(), victims, hasattr(cause, "rolls_back"))


def _totals(app):
    by_queue = app.admin.metrics(history=False).totals.values()
    return sum(map(Counter, by_queue), Counter())


def _wait_for_jobs(app, fleet, count):
    def enqueued():
        fleet.require_alive()
        total = _totals(app)["enqueued"]
        return total if total >= count else None

    return wait_until(enqueued, 3600, ignoring=StoreUnavailable, interval=0.1)


def _drain(app, fleet, lease):
    """Returns some of the jobs that are stuck, and how many had to be redriven.

    A job that is unlucky enough to be in four killed runners is rightly taken for their killer.
    """
    fewest, progress_at, redriven = float("inf"), time.monotonic(), 0
    while time.monotonic() < progress_at + lease + STUCK_AFTER:
        fleet.require_alive()
        redriven += app.admin.redrive(error="ProcessCrashed").changed
        counts = app.admin.counts()
        left = sum(counts[state] for state in UNFINISHED)
        if not left:
            return [], redriven
        if left < fewest:
            fewest, progress_at = left, time.monotonic()
        time.sleep(0.1)
    stuck = [job for state in UNFINISHED for job in app.admin.jobs(state=state)]
    return stuck[:100], redriven
