"""Operators' actions while a real worker runs, on the store's real clock."""

import asyncio

from oxcart import App, Rate
from tests.support.redis_servers import RedisServer
from tests.support.waiting import await_until


async def test_ticks_go_on_after_their_jobs_are_cancelled_or_purged(store_url):
    app = App("shop", url=store_url)
    admin, task = app.admin, app.task(name="tick", queue="idle")(lambda: None)
    admin.create_schedule("often", task.call(), every=0.05)
    async with app.worker(queues=["default"]):
        for remove in (admin.cancel, lambda: admin.purge(state="ready")):
            await await_until(lambda: admin.counts()["ready"])
            removed = {job.id for job in admin.jobs(state="ready")}
            assert (await asyncio.to_thread(remove)).changed >= len(removed)
            later = await await_until(lambda: {job.id for job in admin.jobs(state="ready")})
            assert not later & removed
    app.close()


async def test_a_redrive_of_jobs_that_keep_dying_ends_and_runs_each_once_more(store_url):
    app, runs = App("shop", url=store_url), []

    @app.task(name="doomed", attempts=1)
    async def doomed(n: int):
        runs.append(n)
        raise ValueError("no good")

    async with app.worker():
        await app.aenqueue_many(doomed.call(n) for n in range(600))
        await await_until(lambda: app.admin.counts()["dead"] == 600)
        assert (await asyncio.to_thread(app.admin.redrive)).changed == 600
        await await_until(lambda: app.admin.counts()["dead"] == 600)
    assert sorted(runs) == sorted([*range(600)] * 2)
    app.close()


async def test_limits_set_before_the_first_worker_outlast_its_start(store_url):
    app = App("shop", url=store_url)
    app.queue("mail", concurrency=5, rate=Rate(10))
    app.schedule("nightly", app.task(name="task")(lambda: None).call(), cron="@daily")
    app.admin.set_limits("mail", concurrency=1)
    async with app.worker():
        await await_until(lambda: app.admin.schedule("nightly").next_tick)
    limits = app.admin.queue("mail").limits
    assert (limits.concurrency, limits.rate) == (1, Rate(10))
    app.close()


def test_a_full_redis_can_still_be_read_and_purged():
    with RedisServer() as server:
        app = App("shop", url=server.url)
        task = app.task(name="task")(lambda n: None)
        app.enqueue_many(task.call(n) for n in range(300))
        server.command("CONFIG", "SET", "maxmemory", "1")
        admin = app.admin
        assert len(admin.page(limit=10).items) == 10
        assert (admin.workers(), admin.causes(), len(admin.metrics().queues)) == ([], [], 1)
        assert admin.pause("default").paused
        assert admin.purge(state="ready").changed == 300
        assert not any(admin.counts().values())
        app.close()
