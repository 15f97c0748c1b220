"""`app.limit` in handlers. The order of reservations is in the conformance suite."""

import asyncio
import uuid
from unittest.mock import Mock

import pytest

from oxcart import ConfigError, LimitWait, Rate, Snooze, current_job
from oxcart.store.contract.rate_limits import Acquire
from oxcart.testing import sandbox
from oxcart.worker.execution import reservations, result_waits
from oxcart.worker.execution.lineup import Lineup
from tests.support.waiting import await_until


@pytest.fixture
def box(memory_app):
    with sandbox(memory_app) as box:
        yield box


@pytest.fixture
def seconds(box):
    start = box.now
    return lambda: round((box.now - start).total_seconds())


async def test_a_job_that_must_wait_frees_its_worker_slot_and_keeps_its_groups(app):
    tokens, ran = app.limit("api", Rate(10, per=3600)), []
    app.queue("default", group_concurrency=1)

    @app.task
    async def call(amount: int, tenant: str = "a") -> None:
        try:
            await tokens.aacquire(amount, key=tenant)
        except Exception:
            ran.append("caught")
        ran.append(amount)

    await tokens.aacquire(10, key="a")
    waiting = await call.using(group="g").aenqueue(2)
    behind = await call.using(group="g").aenqueue(3, "b")
    async with app.worker(concurrency=1):
        await await_until(lambda: waiting.info().state == "delayed")
        await (await call.aenqueue(4, "b")).aresult(timeout=30)
    assert (ran, waiting.info().errors, behind.info().state) == ([4], [], "ready")


@pytest.mark.parametrize(("key", "step"), [(None, None), ("a b\nc", None), ("a", "ask twice")])
async def test_a_job_says_which_limit_it_waits_for(app, key, step):
    requests, tokens = app.limit("requests", Rate(5, per=3600)), app.limit("api", Rate(9, per=3600))

    async def ask() -> None:
        await requests.aacquire()
        await tokens.aacquire(4, key=key)

    @app.task
    async def call() -> None:
        await (current_job().astep(step, ask) if step else ask())

    await tokens.aacquire(9, key=key)
    job = await call.aenqueue()
    async with app.worker():
        await await_until(lambda: job.info().is_waiting)
    [listed] = app.admin.jobs(state="delayed")
    assert listed.limit_waits == job.info().limit_waits == [LimitWait("api", key, 4, step)]


def test_a_job_that_snoozes_after_its_grant_waits_for_no_limit(memory_app, box):
    tokens = memory_app.limit("api", Rate(1, per=60))

    @memory_app.task
    def call() -> None:
        tokens.acquire()
        raise Snooze(3600)

    tokens.acquire()
    job = call.enqueue()
    box.advance(120)
    info = job.info()
    assert (info.state, info.is_waiting, info.limit_waits) == ("delayed", False, [])


async def test_tasks_on_two_workers_all_get_their_turn(app):
    tokens = app.limit("api", Rate(4, per=0.2))

    @app.task(queue="plain", attempts=1)
    def plain() -> None:
        tokens.acquire(2)

    @app.bulk_task(size=2, attempts=1, timeout=5)
    async def bulk(items: list[int]) -> None:
        await tokens.aacquire(len(items))

    jobs = await app.aenqueue_many([*map(bulk.call, range(6)), *[plain.call()] * 4])
    async with app.worker(), app.worker():
        assert [await job.aresult(timeout=30) for job in jobs] == [None] * 10


def test_jobs_run_in_order_at_their_reserved_times_with_one_charge(memory_app, box, seconds):
    tokens, ran = memory_app.limit("api", Rate(10, per=60)), []

    @memory_app.task(attempts=1)
    def call(amount: int) -> None:
        tokens.acquire(amount)
        ran.append((amount, seconds()))

    memory_app.enqueue_many(map(call.call, [6, 10, 1, 9]))
    box.drain(raise_errors=True)
    assert sorted(ran) == [(1, 120), (6, 0), (9, 120), (10, 60)]


def test_waiting_for_a_second_limit_does_not_charge_the_first_again(memory_app, box, seconds):
    requests = memory_app.limit("requests", Rate(1, per=3600))
    tokens = memory_app.limit("tokens", Rate(10, per=60))

    @memory_app.task
    def call() -> int:
        requests.acquire()
        tokens.acquire(10)
        return seconds()

    tokens.acquire(1)
    job = call.enqueue()
    box.drain()
    assert job.result() == 60


def test_a_loop_waits_in_place(memory_app, box, seconds):
    pages, ran = memory_app.limit("pages", Rate(2, per=60)), []

    @memory_app.task
    def crawl() -> None:
        for _ in range(3):
            pages.acquire()
            ran.append(seconds())

    crawl.enqueue()
    assert len(box.drain()) == 1
    assert ran == [0, 0, 60]


@pytest.mark.parametrize("is_async", [True, False])
async def test_a_backlog_of_bulk_calls_takes_no_slots_and_shows_its_wait(app, is_async):
    tokens = app.limit("api", Rate(10, per=3600))

    def embed(items: list[int]) -> None:
        tokens.acquire(len(items), key=current_job().group)

    async def aembed(items: list[int]) -> None:
        await tokens.aacquire(len(items), key=current_job().group)

    @app.task
    def mail() -> None: ...

    task = app.bulk_task(size=10, wait=0, attempts=1)(aembed if is_async else embed)
    await tokens.aacquire(10, key="big")
    first, *_ = await app.aenqueue_many(map(task.using(group="big").call, range(600)))
    async with app.worker(concurrency=2, grace=0):
        await await_until(lambda: first.info().is_waiting)
        for job in await mail.aenqueue(), await task.using(group="small").aenqueue(1):
            await job.aresult(timeout=30)
    assert first.info().limit_waits == [LimitWait("api", "big", 10, None)]
    assert app.admin.counts()["ready"] >= 500


async def test_calls_that_wait_for_a_second_limit_keep_half_of_the_slots(app):
    requests, tokens = app.limit("requests", Rate(99)), app.limit("api", Rate(1, per=3600))

    @app.bulk_task(size=1)
    async def embed(items: list[int]) -> None:
        await requests.aacquire()
        await tokens.aacquire()

    @app.task
    def mail() -> None: ...

    await tokens.aacquire()
    await app.aenqueue_many(map(embed.call, range(10)))
    async with app.worker(concurrency=4, grace=0):
        await await_until(lambda: app.admin.counts()["delayed"] == 8)
        await (await mail.aenqueue()).aresult(timeout=30)
        assert app.admin.counts()["running"] == 2


async def test_calls_that_come_back_together_start_oldest_first():
    lineup, started = Lineup(), []

    async def start(id: str, *, was_put_aside: bool, group: str = "a") -> None:
        claim = Mock(id=id, counters=Mock(reservations=was_put_aside))
        await lineup.wait(Mock(task="embed", group=group, claim=claim))
        started.append(id)

    await asyncio.gather(
        start("2", was_put_aside=True),
        start("3", was_put_aside=False),
        start("1", was_put_aside=True),
        start("4", was_put_aside=False, group="b"),
    )
    assert started == ["4", "1", "2", "3"]


def test_a_backlog_uses_the_whole_limit_in_order_and_in_full_calls(memory_app, box, seconds):
    requests, calls = memory_app.limit("api", Rate(1, per=60)), []

    @memory_app.bulk_task(size=10, attempts=1)
    def embed(items: list[int]) -> None:
        requests.acquire()
        calls.append((seconds(), items))

    requests.acquire()
    for number in range(30):
        embed.enqueue(number)
        box.advance(1)
    box.drain(raise_errors=True)
    assert calls == [(60 * n + 60, list(range(10 * n, 10 * n + 10))) for n in range(3)]


async def test_a_call_that_acquires_for_its_items_side_by_side_waits_in_place(app, monkeypatch):
    monkeypatch.setattr(reservations, "CALL_PATIENCE_MS", 1)
    requests, sent = app.limit("api", Rate(1, per=0.2)), []

    async def send(item: int) -> None:
        await requests.aacquire()
        sent.append(item)

    @app.bulk_task(size=3)
    async def send_all(items: list[int]) -> None:
        await asyncio.gather(*map(send, items))

    job, *_ = await app.aenqueue_many(map(send_all.call, range(3)))
    await requests.ahold(0.2)
    async with app.worker():
        await job.aresult(timeout=30)
    assert sorted(sent) == [0, 1, 2]


async def test_a_wait_for_a_job_in_a_held_backlog_is_no_deadlock(memory_app, monkeypatch):
    for name in "LONG_WAIT", "CHECK_EVERY", "FREE_SLOT_PATIENCE":
        monkeypatch.setattr(result_waits, name, 0.02)
    tokens = memory_app.limit("api", Rate(10, per=3600))

    @memory_app.bulk_task(queue="embed")
    async def embed(items: list[int]) -> None:
        await tokens.aacquire()

    @memory_app.task(attempts=1)
    async def ingest() -> None:
        await last.aresult()

    await tokens.ahold(1.5)
    *_, last = await memory_app.aenqueue_many(map(embed.call, range(1000)))
    async with memory_app.worker(concurrency=2):
        await (await ingest.aenqueue()).aresult(timeout=30)


def test_the_search_for_a_bad_job_goes_on_while_it_waits_for_a_limit(memory_app, box):
    requests = memory_app.limit("api", Rate(1, per=60))

    @memory_app.bulk_task(size=4, attempts=1)
    def store(rows: list[int]) -> None:
        requests.acquire()
        assert 2 not in rows

    jobs = memory_app.enqueue_many(map(store.call, range(4)))
    box.advance(600)
    assert [job.info().state for job in jobs] == ["done", "done", "dead", "done"]


@pytest.mark.parametrize("kind", ["job", "bulk call", "no job"])
def test_abandoned_reservations_do_not_keep_a_limit_unused(memory_app, box, seconds, kind):
    tokens, ran = memory_app.limit("api", Rate(1, per=60)), []
    gone = memory_app.task(name="gone")(lambda: tokens.acquire())

    def call() -> None:
        tokens.acquire()
        ran.append(seconds())

    memory_app.enqueue_many([gone.call()] * 20)
    box.advance(0)
    memory_app.admin.cancel(task="gone")
    if kind == "no job":
        call()
    elif kind == "bulk call":
        memory_app.bulk_task(name="call")(lambda items: call()).enqueue(1)
    else:
        memory_app.task(name="call")(lambda: call()).enqueue()
    box.drain(raise_errors=True)
    assert ran == [66]


async def test_a_stopped_workers_reservations_do_not_hold_up_the_next(app):
    tokens = app.limit("api", Rate(1, per=0.2))

    @app.task
    async def crawl() -> None:
        await asyncio.gather(*(tokens.aacquire() for _ in range(200)))

    await crawl.aenqueue()
    async with app.worker(grace=0):
        probe = Acquire("api ", Rate(1, per=0.2).window(), 0)
        await await_until(lambda: app.app_context.client.store.send(probe).wait > 30_000)
    async with asyncio.timeout(15):
        await tokens.aacquire()


def test_amounts_and_keys_may_be_of_other_integer_types_and_keys_uuids(memory_app, box, seconds):
    class Two:
        def __index__(self) -> int:
            return 2

    tokens, tenant = memory_app.limit("api", Rate(2, per=60)), uuid.uuid4()
    for key in tenant, Two(), str(tenant):
        tokens.acquire(Two(), key=key)
    assert seconds() == 60
    for amount in True, 1.0:
        with pytest.raises(ConfigError, match="whole number"):
            tokens.acquire(amount)
    with pytest.raises(ConfigError, match="could never be granted"):
        memory_app.limit("small", Rate(1)).acquire(Two())


async def test_waiting_in_place_does_not_count_towards_the_timeout(memory_app):
    tokens = memory_app.limit("api", Rate(1, per=1))

    @memory_app.bulk_task(size=1, timeout=0.6, attempts=1)
    async def bulk(items: list[int]) -> list[int]:
        await tokens.aacquire()
        await tokens.aacquire()
        return items

    async with memory_app.worker():
        assert await (await bulk.aenqueue(1)).aresult(timeout=30) == 1


def test_a_handler_that_swallows_the_unwinding_still_runs_again(memory_app, box):
    tokens = memory_app.limit("api", Rate(1, per=60))

    @memory_app.task
    async def call() -> str:
        return str(await asyncio.gather(tokens.aacquire(), return_exceptions=True))

    tokens.acquire()
    job = call.enqueue()
    box.drain()
    assert job.result() == "[None]"


def test_a_hold_delays_the_jobs_that_are_waiting(memory_app, box, seconds):
    tokens, ran = memory_app.limit("api", Rate(1, per=60)), []

    @memory_app.task
    def call(number: int) -> None:
        tokens.acquire()
        ran.append((number, seconds()))
        if len(ran) == 2:
            tokens.hold("600")
            raise Snooze(0)

    memory_app.enqueue_many(map(call.call, range(3)))
    box.drain()
    assert ran == [(0, 0), (1, 60), (2, 720), (1, 780)]


@pytest.mark.parametrize("is_async", [True, False])
def test_each_step_of_a_workflow_is_charged_once(memory_app, box, seconds, is_async):
    tokens = memory_app.limit("api", Rate(1, per=60))

    def ask() -> int:
        tokens.acquire()
        return seconds()

    def plain() -> list[int]:
        return [current_job().step(f"ask {n}", ask) for n in range(3)]

    async def side_by_side() -> list[int]:
        return await asyncio.gather(*(current_job().astep(f"ask {n}", ask) for n in range(3)))

    job = memory_app.task(attempts=1)(side_by_side if is_async else plain).enqueue()
    box.drain(raise_errors=True)
    assert sorted(job.result()) == [0, 60, 120]


@pytest.mark.parametrize("order", [1, -1])
def test_a_workflow_may_not_acquire_outside_a_step(memory_app, box, order):
    tokens = memory_app.limit("api", Rate(1, per=60))

    @memory_app.task
    def workflow() -> None:
        for action in [tokens.acquire, lambda: current_job().step("a", print)][::order]:
            action()

    job = workflow.enqueue()
    box.drain()
    assert "acquire inside the step" in job.info().errors[-1].message


async def test_misuse_names_the_rule(memory_app):
    tokens = memory_app.limit("api", Rate(10_000_000, per=60))
    with pytest.raises(ConfigError, match="could never be granted"):
        await tokens.aacquire(10_000_001)
    with pytest.raises(ConfigError, match="whole number"):
        await tokens.aacquire(-1)
    with pytest.raises(ConfigError, match="block the event loop"):
        tokens.acquire()
    with pytest.raises(ConfigError, match="not a wait"):
        await tokens.ahold([1])
    with pytest.raises(ConfigError, match="declared twice"):
        memory_app.limit("api", Rate(1))
    with pytest.raises(ConfigError, match="not a rate"):
        memory_app.limit("other", 5)
