"""Bulk handlers under a real worker. How stores fill calls is in the conformance suite."""

import asyncio
import os
import subprocess
import sys
from typing import Annotated

import pytest

from oxcart import (
    App,
    Backoff,
    Batch,
    ConfigError,
    Fail,
    InvalidValue,
    OxcartError,
    Pipeline,
    Resource,
    Secret,
    Snooze,
    current_job,
)
from oxcart.testing import sandbox
from tests.support.waiting import await_until


def states(jobs):
    return [job.info().state for job in jobs]


@pytest.mark.parametrize("is_async", [True, False])
async def test_each_job_has_its_own_result_from_a_shared_call(app, is_async):
    calls = []

    def double(numbers: list[int], factor: int = Resource(lambda: 2)) -> list[int | Exception]:
        calls.append(len(numbers))
        return [Fail("unlucky") if number == 13 else number * factor for number in numbers]

    async def adouble(numbers: list[int], factor: int = Resource(lambda: 2)) -> list[int]:
        return double(numbers, factor)

    task = app.bulk_task(size=10, wait=0.05)(adouble if is_async else double)
    jobs = list(await app.aenqueue_many(task.call(number) for number in range(25)))
    async with app.worker(concurrency=1):
        assert await jobs[-1].aresult(timeout=30) == 48
    assert calls == [10, 10, 5]
    assert (await jobs.pop(13).ainfo()).errors[-1].message == "unlucky"
    assert [await job.aresult() for job in jobs] == [2 * n for n in range(25) if n != 13]


async def test_jobs_that_arrive_one_by_one_share_a_call(app):
    @app.bulk_task(size=3, wait=3600)
    async def count(items: list[int]) -> list[int]:
        return [len(items)] * len(items)

    async with app.worker():
        first = await count.aenqueue(0)
        await await_until(lambda: first.info().state == "delayed")
        jobs = [first, await count.aenqueue(1), await count.aenqueue(2)]
        assert [await job.aresult(timeout=30) for job in jobs] == [3, 3, 3]


async def test_cancelling_one_job_spares_the_call_and_cancelling_all_stops_it(app):
    started, proceed, ends = asyncio.Queue(), asyncio.Event(), []

    @app.bulk_task(size=2)
    async def slow(items: list[int]) -> list[int]:
        started.put_nowait(items)
        try:
            await proceed.wait()
        finally:
            ends.append(proceed.is_set())
        return items

    async with app.worker(lease=1):
        jobs = list(await app.aenqueue_many(slow.call(n) for n in range(4)))
        await started.get(), await started.get()
        for job in jobs[0], jobs[2], jobs[3]:
            await job.acancel()
        await await_until(lambda: states(jobs).count("cancelled") == 3)
        proceed.set()
        assert await jobs[1].aresult(timeout=30) == 1
    assert ends == [False, True]


async def test_a_stopping_worker_hands_the_whole_call_back(app):
    started = asyncio.Event()

    @app.bulk_task(size=3)
    async def endless(items: list[int]) -> None:
        started.set()
        await asyncio.Event().wait()

    jobs = await app.aenqueue_many(endless.call(n) for n in range(3))
    async with app.worker(grace=0):
        await started.wait()
    assert [(job.info().state, job.info().errors) for job in jobs] == [("ready", [])] * 3


async def test_the_job_that_hangs_a_call_times_out_alone(memory_app):
    @memory_app.bulk_task(size=4, timeout=0.2, attempts=1)
    async def fetch(items: list[int]) -> None:
        if 2 in items:
            await asyncio.Event().wait()

    jobs = list(await memory_app.aenqueue_many(fetch.call(n) for n in range(4)))
    async with memory_app.worker():
        await await_until(lambda: states(jobs) == ["done", "done", "dead", "done"])
    assert jobs[2].info().errors[-1].type == "JobTimeout"


async def test_splitting_a_groups_call_keeps_the_order_of_its_jobs(memory_app):
    written = []

    @memory_app.bulk_task(size=10, attempts=1)
    async def write(items: list[int]) -> None:
        if 5 in items:
            raise ValueError("bad row")
        written.extend(items)

    await memory_app.aenqueue_many(write.using(group="g").call(n) for n in range(10))
    async with memory_app.worker():
        await await_until(lambda: len(written) == 9)
    assert written == [0, 1, 2, 3, 4, 6, 7, 8, 9]


async def test_a_groups_call_that_snoozes_for_no_time_comes_back_in_order(app):
    calls = []
    app.queue("default", group_concurrency=1)

    @app.bulk_task(size=5)
    async def write(items: list[int]) -> None:
        calls.append(items)
        if len(calls) == 1:
            raise Snooze(0)

    await app.aenqueue_many(write.using(group="g").call(n) for n in range(10))
    async with app.worker():
        await await_until(lambda: sum(map(len, calls)) == 15)
    assert [item for call in calls[1:] for item in call] == list(range(10))


CRASHER = """
import os
from oxcart import App
app = App("shop")

@app.bulk_task(size=32, name="parse", attempts=1)
def parse(items: list[int]) -> list[int]:
    with open("calls", "a") as calls:
        print(len(items), file=calls)
    if 1 in items:
        os._exit(9)
    return items
"""


def test_the_job_that_crashes_a_call_dies_alone(sqlite_url, tmp_path):
    app = App("shop", url=sqlite_url)

    @app.declare("parse")
    def parse(item: int) -> int: ...

    jobs = list(app.enqueue_many(parse.call(n) for n in range(32)))
    (tmp_path / "crasher.py").write_text(CRASHER)
    command = [sys.executable, "-m", "oxcart", "worker", "crasher.py", "--burst"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"OXCART_URL": sqlite_url}, check=True)
    assert states(jobs) == ["done", "dead"] + ["done"] * 30
    sizes = list(map(int, (tmp_path / "calls").read_text().split()))
    assert sizes == [32, 32, 32, 16, 16, 8, 8, 4, 4, 2, 2, 1, 1, 1]
    assert jobs[1].info().errors[-1].type == "ProcessCrashed"
    app.close()


@pytest.fixture
def box(memory_app):
    with sandbox(memory_app) as box:
        yield box


@pytest.mark.parametrize("culprits", [{0}, {99}, {3, 60}, set(range(40, 50))])
def test_culprits_die_alone_and_can_be_redriven(memory_app, box, culprits):
    bad, heard = set(culprits), []

    @memory_app.bulk_task(size=100, attempts=1)
    def store(rows: list[int]) -> None:
        is_bad = bad.intersection(rows)
        rows.clear()
        if is_bad:
            raise ValueError("a bad row")

    store.on_dead(lambda job: heard.append(job.args["item"]))
    jobs = list(memory_app.enqueue_many(store.call(n) for n in range(100)))
    box.drain()
    assert states(jobs) == ["dead" if n in culprits else "done" for n in range(100)]
    assert set(heard) == culprits
    bad.clear()
    memory_app.admin.redrive(task=store.name)
    box.drain()
    assert set(states(jobs)) == {"done"}


def test_splitting_stops_in_an_outage(memory_app, box):
    calls = []

    @memory_app.bulk_task(size=100, backoff=Backoff(60))
    def store(rows: list[int]) -> None:
        calls.append(len(rows))
        raise ConnectionError

    jobs = memory_app.enqueue_many(store.call(n) for n in range(100))
    box.drain(retries=False)
    assert calls == [100, 50, 50, 1, 1, 1, 1]
    assert {(job.info().state, len(job.info().errors)) for job in jobs} == {("delayed", 1)}


def test_a_snooze_puts_off_the_whole_call_without_splitting(memory_app, box):
    @memory_app.bulk_task()
    def send(items: list[int]) -> None:
        raise Snooze(60)

    jobs = memory_app.enqueue_many(send.call(n) for n in range(5))
    assert [run.id for run in box.drain()] == [job.id for job in jobs]
    assert set(states(jobs)) == {"delayed"}


@pytest.mark.parametrize(
    ("handler", "message"),
    [
        (lambda items: items[1:], "results for 1 jobs"),
        (lambda items: "x" * len(items), "returned str"),
        (lambda items: current_job().step("a", print), "has no steps"),
        (lambda items: current_job().checkpoint(1), "belongs to one job"),
    ],
)
def test_misuse_in_a_call_names_the_rule(memory_app, box, handler, message):
    task = memory_app.bulk_task(name="misused", attempts=1)(handler)
    jobs = memory_app.enqueue_many(task.call(n) for n in range(3))
    box.drain()
    assert all(message in job.info().errors[-1].message for job in jobs)


def test_a_wrong_declaration_names_the_rule(memory_app):
    def single(item: int) -> None: ...

    def numbers(items: list[int]) -> None: ...

    with pytest.raises(ConfigError, match="one list"):
        memory_app.bulk_task()(lambda items, model: None)
    with pytest.raises(ConfigError, match="by keyword"):
        memory_app.bulk_task(10)
    with pytest.raises(ConfigError, match="size=0"):
        memory_app.bulk_task(size=0)
    with pytest.raises(ConfigError, match=r"use list\["):
        memory_app.bulk_task()(single).enqueue(1)
    with pytest.raises(InvalidValue):
        memory_app.bulk_task()(numbers).enqueue([1])


def test_the_decorator_needs_no_parentheses(memory_app, box):
    @memory_app.bulk_task
    def count(items: list[int]) -> list[int]:
        return [len(items)] * len(items)

    jobs = memory_app.enqueue_many(map(count.call, range(2)))
    box.drain()
    assert [job.result() for job in jobs] == [2, 2]


async def test_a_handler_that_a_test_calls_has_a_job_for_each_item(memory_app, box):
    @memory_app.bulk_task
    def ids(items: list[int]) -> list[str]:
        current_job().jobs[-1].log("last")
        return [job.id for job in current_job().jobs if job.attempt == 2]

    @memory_app.bulk_task
    async def count(items: list[int]) -> list[int]:
        await asyncio.sleep(0)
        return [len(current_job().jobs)]

    with box.job(attempt=2) as job:
        assert len(set(ids([1, 2, 3]))) == 3
        assert await asyncio.gather(count([1, 2]), count(items=[1] * 4)) == [[2], [4]]
        assert (job.logs, job.jobs) == (["last"], [job])


def test_a_handler_that_a_job_calls_has_no_jobs_to_give(memory_app, box):
    inner = memory_app.bulk_task(name="inner")(lambda items: current_job().jobs)
    memory_app.task(name="outer")(lambda: inner([1, 2])).enqueue()
    with pytest.raises(OxcartError, match="2 items have no jobs"):
        box.drain(raise_errors=True)


def test_calls_keep_groups_apart_on_any_queue_and_keys_deduplicate(memory_app, box):
    calls = []

    @memory_app.bulk_task()
    def send(items: list[str]) -> None:
        calls.append((current_job().group, items))

    for item in "a1", "b1", "a2", "a1":
        send.using(queue="other", group=item[0], key=item).enqueue(item)
    box.drain()
    assert calls == [("a", ["a1", "a2"]), ("b", ["b1"])]


def test_bulk_jobs_take_part_in_flows_joins_and_runs(memory_app, box):
    noted = []

    @memory_app.task
    def note(number: int) -> int:
        noted.append(number)
        return number

    @memory_app.bulk_task()
    def add_parents(numbers: list[int]) -> list[int]:
        jobs = current_job().jobs
        if 7 in numbers:
            jobs[numbers.index(7)].then(note.call(70))
        parents = [sum(parent.result for parent in job.parents) for job in jobs]
        return [*map(sum, zip(numbers, parents, strict=True))]

    @memory_app.task
    def workflow() -> list[int]:
        return list(current_job().run("all", Batch([add_parents.call(n) for n in (8, 9)])))

    pipeline = Pipeline(note.call(1), add_parents, note).enqueue()
    join = add_parents.using(after=[note.call(2)]).enqueue(7)
    parent = workflow.enqueue()
    memory_app.schedule("often", add_parents.call(5), every=60)
    topic = memory_app.topic("numbers", int)
    topic.subscribe(add_parents)
    topic.publish(6)
    ran = box.advance(60, raise_errors=True)
    assert (pipeline.result(), join.result(), parent.result()) == (1, 9, [8, 9])
    assert sorted(noted) == [1, 1, 2, 70]
    assert [run.task for run in ran].count(add_parents.name) == 6


def test_no_job_shows_another_jobs_secret(memory_app, box):
    @memory_app.bulk_task(attempts=1)
    def revoke(tokens: list[Annotated[str, Secret]]) -> list[Exception | None]:
        current_job().log(f"revoking {tokens}")
        return [ValueError(f"refused {tokens}") for _ in tokens]

    jobs = memory_app.enqueue_many(revoke.call(token) for token in ("hunter2", "hunter3"))
    box.drain()
    for job in jobs:
        assert "refused" in repr(job.info())
        assert "hunter" not in repr(job.info())
