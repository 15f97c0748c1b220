"""Takes jobs from BullMQ queues, and adds jobs to them, through the official `bullmq` package."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, Unpack

import bullmq
from redis.asyncio import Redis
from redis.asyncio.connection import parse_url
from redis.exceptions import RedisError

from oxcart.app import App
from oxcart.bulk import checked_item
from oxcart.context import current_job
from oxcart.errors import ConfigError, NotFound, StoreUnavailable, nearest
from oxcart.ids import new_id
from oxcart.options import TaskOptions, whole_number
from oxcart.record import Key
from oxcart.registry import Chore
from oxcart.resources import Resource
from oxcart.store.urls import without_secrets
from oxcart.task import Enqueueable, Task
from oxcart.units import Duration, duration_ms
from oxcart.worker.outages import RETRY_EVERY, Outage, until_answered

log = logging.getLogger("oxcart.bullmq")

Route = Task[..., Any, Any] | Callable[[Any], Enqueueable[Any]]
"""A task, whose arguments are the job's data by name, or a function from the data to a call."""

CLOSING_SECONDS = 1.0
CHECK_EVERY = 10.0
REPLY_SECONDS = 5
WORKER_REPLY_SECONDS = 20
"""BullMQ blocks for up to 10 s. Under redis-py's default of 5 it never reaches a delayed job."""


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
    server, _, query = _checked_url(url).partition("?")
    options = {
        "connection": f"{server}?socket_timeout={WORKER_REPLY_SECONDS}&{query}",
        "prefix": prefix,
        "concurrency": whole_number(concurrency, "concurrency", 1, 10_000),
        "lockDuration": lock_ms,
        "stalledInterval": lock_ms,
        # Moving a job again is harmless, so a stall is never a reason to fail it.
        "maxStalledCount": 2**31,
        "runRetryDelay": 1000,
        # A producer's custom backoff is unknown here. -1 fails the job, which would else stall.
        "settings": {"backoffStrategy": lambda *_: -1},
        "autorun": False,
    }

    activity = f"bridging the BullMQ queue {queue}"

    async def enqueue(job: Any) -> str:
        plan, pages = checked_item(_call_for(job, routes), app.home).draft(id := new_id())
        # With its time, since BullMQ reuses the id of a job that it has removed.
        name = f"bullmq|{prefix}:{queue}:{job.id}:{job.timestamp}"
        plan.once = Key(name, "throttle", remember_ms)
        return (await app.home.client.aenqueue(plan, pages)).get(id, id)

    async def move(job: Any, token: str) -> str:
        try:
            return await until_answered(lambda: enqueue(job))
        except Exception as error:
            log.error("the BullMQ job %s:%s has failed there: %s", queue, job.id, error)
            # It has not run, so it must stay to be retried.
            job.opts["removeOnFail"] = False
            raise

    async def serve() -> float:
        worker, outage = bullmq.Worker(queue, move, options), Outage(activity)
        worker.on("error", lambda error, *_: outage.failed(error))
        worker.on("completed", lambda *_: outage.over())
        running = asyncio.create_task(worker.run())
        try:
            await asyncio.shield(running)
        finally:
            # A close cannot be cancelled, so one that waits for a dead server is overtaken.
            closing = asyncio.create_task(worker.close())
            await asyncio.wait([closing], timeout=CLOSING_SECONDS)
            running.cancel()
            if not closing.done():
                await worker.close(force=True)
                await asyncio.wait([closing], timeout=CLOSING_SECONDS)
        return CLOSING_SECONDS

    async def wait_until_empty() -> float:
        """Holds a burst open, and reports a lost connection, which BullMQ retries in silence."""
        if app.home.client.is_sandboxed:
            return CHECK_EVERY
        try:
            async with _opened(queue, url, prefix) as source:
                while not await source.isPaused() and await source.getJobCountByTypes(
                    "waiting", "prioritized", "active"
                ):
                    await asyncio.sleep(RETRY_EVERY)
        except RedisError as error:
            raise StoreUnavailable(f"{without_secrets(url)}: {error}") from None
        return CHECK_EVERY

    app.home.registry.chores += [
        Chore(activity, serve, endless=True),
        Chore(f"reading the BullMQ queue {queue}", wait_until_empty),
    ]


def _checked_url(url: str) -> str:
    try:
        parse_url(str(url))
    except ValueError:
        raise ConfigError(
            f"url={without_secrets(str(url))!r} is not the URL of BullMQ's Redis; "
            "write redis://HOST:PORT/DB, or use rediss:// or unix://"
        ) from None
    return url


@asynccontextmanager
async def _opened(queue: str, url: str, prefix: str) -> AsyncIterator[Any]:
    """With a client that fails at once. BullMQ's own retries for over five minutes."""
    client = Redis.from_url(
        url,
        decode_responses=True,
        socket_timeout=REPLY_SECONDS,
        socket_connect_timeout=REPLY_SECONDS,
        max_connections=2**31,
    )
    try:
        yield bullmq.Queue(queue, {"connection": client, "prefix": prefix})
    finally:
        await client.aclose()


def _call_for(job: Any, routes: dict[str, Route]) -> Enqueueable[Any]:
    route = routes.get(job.name)
    if route is None:
        raise NotFound(f"no task takes jobs named {job.name!r:.80}; {nearest(job.name, routes)}")
    return route.call_json(job.data or {}) if isinstance(route, Task) else route(job.data)


def sender(
    app: App, queue: str, /, *, url: str, prefix: str = "bull", **options: Unpack[TaskOptions]
) -> Task[..., str, Any]:
    """A task of `(name, data, options=None)` that adds a job to a BullMQ queue."""
    _checked_url(url)

    async def open_queue() -> AsyncIterator[Any]:
        async with _opened(queue, url, prefix) as target:
            yield target

    async def send(
        name: str,
        data: Any,
        options: dict[str, Any] | None = None,
        target: Any = Resource(open_queue),
    ) -> str:
        # BullMQ ignores a second job with the same id, which makes a retry harmless.
        options = {"jobId": f"oxcart-{current_job().id}"} | (options or {})
        if app.home.client.is_sandboxed:
            return str(options["jobId"])
        return str((await target.add(name, data, options)).id)

    return app.task(
        name=f"bullmq.send.{prefix}.{queue}".replace("{", "").replace("}", ""), **options
    )(send)
