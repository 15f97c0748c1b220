"""The Oxcart app: a scheduled planner, and a job for each tenant."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from oxcart import App, ConfigError, Fail, JobInfo, Resource, Schedule, Snooze, current_job
from oxcart_cleanup.cleanup import Cleanup, open_cleanup
from oxcart_cleanup.databases import open_database
from oxcart_cleanup.deletion import delete_expired
from oxcart_cleanup.errors import NeedsRepair, PolicyError
from oxcart_cleanup.log import OperationLog, State
from oxcart_cleanup.operation import Operation
from oxcart_cleanup.planning import plan_operations
from oxcart_cleanup.policy import Policy

TENANT_QUEUE = "tenants"
# After this long a job goes to the back of the queue, so that a large tenant holds up no other.
TURN_SECONDS = 30


@dataclass(frozen=True)
class Jobs:
    app: App
    schedule: Schedule


def build_jobs(policy: Policy, store_url: str | None = None) -> Jobs:
    settings = policy.settings
    database = open_database(policy)
    # Named after the database too, so that cleanups that share a store keep to their own jobs.
    database_name = re.sub(r"[^\w.-]", "_", database.name[:60], flags=re.ASCII)
    app = App(f"{settings.name}-{database_name}", url=store_url)
    app.queue(TENANT_QUEUE, concurrency=settings.concurrency or database.default_concurrency)

    def connect() -> Iterator[Cleanup]:
        with open_cleanup(policy) as cleanup:
            cleanup.log.create()
            yield cleanup

    @app.task(name="clean_tenant", queue=TENANT_QUEUE, attempts=settings.attempts)
    def clean_tenant(operation: Operation, cleanup: Cleanup = Resource(connect)) -> None:
        job = current_job()
        turn_ends = time.monotonic() + TURN_SECONDS
        reached: dict[str, str] = job.saved(dict[str, str], default={})
        try:
            for _ in delete_expired(cleanup, operation, job.id, reached):
                if reached:
                    job.checkpoint(reached)
                if job.stopping or time.monotonic() > turn_ends:
                    raise Snooze(0)
        except NeedsRepair as error:
            raise Fail(str(error)) from None

    @clean_tenant.on_dead
    def log_death(job: JobInfo, cleanup: Cleanup = Resource(connect)) -> None:
        """Covers the ends that a job cannot log itself: a crash, a timeout, its last attempt."""
        operation = msgspec.convert(job.args["operation"], Operation)
        cleanup.log.record_failure(operation, job.id, State.FAILED, job.errors[-1].message)

    @app.task(name="plan")
    def plan(cleanup: Cleanup = Resource(connect)) -> None:
        job = current_job()
        busy = _clear_dead_jobs(app, cleanup.log)
        for operation in plan_operations(cleanup, job.scheduled_for):
            if operation.tenant not in busy:
                job.then(clean_tenant.using(key=operation.id).call(operation))

    try:
        zone = settings.schedule_time_zone
        return Jobs(app, app.schedule("cleanup", plan.call(), cron=settings.schedule, tz=zone))
    except ConfigError as error:
        raise PolicyError("schedule", str(error)) from None


def _clear_dead_jobs(app: App, log: OperationLog) -> set[str]:
    """Remove the dead jobs that this run replaces. Returns the tenants whose jobs are alive."""
    entries = {entry.job_id: entry for entry in log.unfinished_jobs() if entry.job_id}
    app.admin.purge(ids=entries, state="dead")
    ended = "done", "dead", "cancelled"
    alive = {job.id for job in app.admin.jobs(ids=entries) if job.state not in ended}
    log.forget_jobs([entry for job_id, entry in entries.items() if job_id not in alive])
    return {entries[job_id].tenant for job_id in alive}
