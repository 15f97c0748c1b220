"""Takes jobs from BullMQ queues, and adds jobs to them, through the official `bullmq` package."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, Unpack

import bullmq

from oxcart.app import App
from oxcart.bulk import checked_item
from oxcart.context import current_job
from oxcart.errors import ConfigError, NotFound, nearest
from oxcart.ids import new_id
from oxcart.options import TaskOptions, whole_number
from oxcart.record import Key
from oxcart.registry import Chore
from oxcart.resources import Resource
from oxcart.task import Enqueueable, Task
from oxcart.units import Duration, duration_ms
from oxcart.worker.outages import until_answered

log = logging.getLogger("oxcart.bullmq")

Route = Task[..., Any, Any] | Callable[[Any], Enqueueable[Any]]
"""A task, whose arguments are the job's data by name, or a function from the data to a call."""

CLOSING_SECONDS = 1.0


def bridge(
    app: App,
    queue: str,
    tasks: Mapping[str, Route],
    *,
    url: str,
    prefix: str = "bull",
    concurrency: int = 10,
    lock: Duration = 30,
    remember: Duration = 86_400,
) -> None:
    """Have the app's workers move each job of a BullMQ queue to the task for its name.

    A job is completed in BullMQ only after Oxcart has it. If a worker dies in between, BullMQ
    gives the job out again after `lock`, and Oxcart knows it for a repeat during `remember`.
    """
    routes = dict(tasks)
    for name, route in routes.items():
        if not callable(route):
            raise ConfigError(f"tasks= maps {name!r} to {route!r}; give a task or a function")
    lock_ms, remember_ms = (
        duration_ms(lock, "lock", zero=False),
        duration_ms(remember, "remember", zero=False),
    )
    options = {
        "connection": url,
        "prefix": prefix,
        "concurrency": whole_number(concurrency, "concurrency", 1, 10_000),
        "lockDuration": lock_ms,
        "stalledInterval": lock_ms,
        # Moving a job again is harmless, so a stall is never a reason to fail it.
        "maxStalledCount": 2**31,
        "runRetryDelay": 1000,
        "autorun": False,
    }

    async def move(job: Any, token: str) -> str:
        try:
            item = checked_item(_call_for(job, routes), app.home)
        except Exception as error:
            log.error("the BullMQ job %s:%s has failed there: %s", queue, job.id, error)
            raise
        # With its time, since BullMQ reuses the id of a job that it has removed.
        once = Key(f"bullmq|{prefix}:{queue}:{job.id}:{job.timestamp}", "throttle", remember_ms)

        async def enqueue() -> str:
            plan, pages = item.draft(id := new_id())
            plan.once = once
            return (await app.home.client.aenqueue(plan, pages)).get(id, id)

        return await until_answered(enqueue)

    async def serve() -> float:
        worker = bullmq.Worker(queue, move, options)
        running = asyncio.create_task(worker.run())
        try:
            await asyncio.shield(running)
        finally:
            # Not awaited to the end: it cannot be cancelled, and its Redis may be down.
            await asyncio.wait([asyncio.create_task(worker.close())], timeout=CLOSING_SECONDS)
            running.cancel()
        return CLOSING_SECONDS

    app.home.registry.chores.append(
        Chore(f"bridging the BullMQ queue {queue}", serve, endless=True)
    )


def _call_for(job: Any, routes: dict[str, Route]) -> Enqueueable[Any]:
    route = routes.get(job.name)
    if route is None:
        raise NotFound(f"no task takes jobs named {job.name!r:.80}; {nearest(job.name, routes)}")
    return route.call_json(job.data or {}) if isinstance(route, Task) else route(job.data)


def sender(
    app: App, queue: str, /, *, url: str, prefix: str = "bull", **options: Unpack[TaskOptions]
) -> Task[..., str, Any]:
    """A task of `(name, data, options=None)` that adds a job to a BullMQ queue."""

    async def open_queue() -> AsyncIterator[Any]:
        target = bullmq.Queue(queue, {"connection": url, "prefix": prefix})
        yield target
        await target.close()

    async def send(
        name: str,
        data: Any,
        options: dict[str, Any] | None = None,
        target: Any = Resource(open_queue),
    ) -> str:
        # BullMQ ignores a second job with the same id, which makes a retry harmless.
        job = await target.add(
            name, data, {"jobId": f"oxcart-{current_job().id}"} | (options or {})
        )
        return str(job.id)

    return app.task(
        name=f"bullmq.send.{prefix}.{queue}".replace("{", "").replace("}", ""), **options
    )(send)
