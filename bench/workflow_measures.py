"""The measures of workflows that wait, and of one that is long."""

import sqlite3
import statistics
from contextlib import closing
from itertools import pairwise

from bench import measures
from bench.measures import MB, Figures
from bench.trial import Trial

IDLE_SECONDS = 10
"""Linux counts CPU time in ticks of 10 ms, so this resolves a tenth of a percent."""
SAMPLE = 1 / 20
"""The part of a long workflow's steps, at each end, that stands for the first or the last."""


def signal_lateness(trial: Trial) -> Figures:
    """From the call that sends a signal until its handler has the value, at a steady rate."""
    jobs = trial.workload.jobs
    trial.ask("fill", jobs)
    trial.start_worker()
    measures.wait_until_recorded(trial)
    trial.ask("signal_each")
    trial.wait_for_runs(jobs)
    return {"p50_ms": statistics.median(trial.ledger.times[int(jobs * measures.WARM_UP) :]) * 1000}


def waiting(trial: Trial) -> Figures:
    """What the last two thirds of the waiting workflows add to the worker and to the store."""
    jobs, first = trial.workload.jobs, measures.warm_up_of(trial.workload)
    trial.ask("fill", first)
    worker = trial.start_worker()
    measures.wait_until_recorded(trial)
    memory, stored = measures.private_bytes(worker), used_bytes(trial)
    trial.ask("fill", jobs)
    measures.wait_until_recorded(trial)
    return {
        "cpu_percent": measures.idle_cpu_percent(worker, IDLE_SECONDS),
        "worker_mb": (measures.private_bytes(worker) - memory) / MB,
        "bytes": (used_bytes(trial) - stored) / (jobs - first),
    }


def used_bytes(trial: Trial) -> int:
    """On SQLite, without the log and the free pages, which do not grow with the jobs."""
    if trial.redis:
        return measures.store_bytes(trial)
    query = """SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
    with closing(sqlite3.connect(trial.directory / "jobs.db")) as database:
        return int(database.execute(query).fetchone()[0])


def step_growth(trial: Trial) -> Figures:
    """The median time of one workflow's last steps, over that of its first."""
    steps = trial.workload.jobs
    trial.ask("fill", 1)
    trial.start_worker()
    trial.wait_for_runs(steps)
    costs = [after - before for before, after in pairwise(trial.ledger.times)]
    count = max(1, int(steps * SAMPLE))
    first, last = statistics.median(costs[:count]), statistics.median(costs[-count:])
    return {"ratio": last / first, "first_ms": first * 1000, "last_ms": last * 1000}
