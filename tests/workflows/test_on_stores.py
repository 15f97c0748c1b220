"""Workflows from end to end, with a worker on each store."""

import asyncio
from dataclasses import dataclass

import pytest

from oxcart import (
    Backoff,
    Batch,
    Fail,
    JobCancelled,
    JobFailed,
    Pipeline,
    SignalTimeout,
    StepFailed,
    Unique,
    current_job,
)
from tests.support.waiting import await_until


@dataclass
class Approval:
    by: str


async def waiting(job):
    await await_until(lambda: job.info().is_waiting)


@pytest.mark.parametrize("is_async", [True, False])
async def test_every_kind_of_step(app, is_async):
    approved, calls = app.signal("approved", Approval), []

    def charge(order: int) -> tuple[int, str]:
        calls.append(current_job().step_id)
        if len(calls) == 1:
            raise OSError("the bank is down")
        return order, "paid"

    @app.task
    def label(order: int) -> Approval:
        return Approval(f"label {order}")

    async def in_coroutine(order: int) -> str:
        job = current_job()
        paid = await job.astep("charge", charge, order)
        answer = await job.areceive(approved, order)
        printed = await job.arun("label", label.call(order))
        await job.asleep("cool-off", 0.01)
        return f"{paid} {answer.by} {printed.by}"

    def in_thread(order: int) -> str:
        job = current_job()
        paid = job.step("charge", charge, order)
        answer = job.receive(approved, order)
        printed = job.run("label", label.call(order))
        job.sleep("cool-off", 0.01)
        return f"{paid} {answer.by} {printed.by}"

    fulfil = app.task(backoff=Backoff(0))(in_coroutine if is_async else in_thread)
    async with app.worker(concurrency=1):
        job = await fulfil.aenqueue(7)
        await await_until(lambda: job.info().state == "blocked")
        [wait] = job.info().waiting_for
        assert (wait.signal, wait.signal_key) == ("approved", "7")
        assert await approved.asend(7, Approval("ann"))
        assert not await approved.asend("7", Approval("bob"))
        assert await job.aresult(30) == "(7, 'paid') ann label 7"

    info = job.info()
    assert calls == [f"{job.id}:charge"] * 2
    assert (info.attempts, [error.type for error in info.errors]) == (1, ["OSError"])
    assert [(step.name, step.state, step.result, step.failures) for step in info.steps] == [
        ("charge", "done", [7, "paid"], 1),
        ("approved:7", "done", {"by": "ann"}, 0),
        ("label", "done", {"by": "label 7"}, 0),
        ("cool-off", "done", None, 0),
    ]
    assert all(step.started_at <= step.finished_at for step in info.steps)


async def test_batch_results_keep_their_places(app):
    @app.task(keep=0)
    async def square(n: int) -> Approval | None:
        if n == 3:
            raise Fail("no threes")
        return Approval(str(n * n)) if n else None

    def keyed(n):
        return square.using(key=str(n), dedupe=Unique(60)).call(n)

    @app.task
    async def total() -> int:
        results = await current_job().arun("all", Batch(square.call(n) for n in range(1200)))
        return sum([int(each.by) async for each in results if isinstance(each, Approval)])

    outside = await square.using(key="5", dedupe=Unique(60), delay=0.05).aenqueue(5)
    assert outside.created
    batch = await Batch([keyed(2), square.call(0), square.call(3), keyed(2), keyed(5)]).aenqueue()
    async with app.worker():
        four, nothing, failed, again, joined = [each async for each in batch.aresults(30)]
        remembered = await Batch([keyed(5)]).aenqueue()
        assert [each async for each in remembered.aresults(30)] == [Approval("25")]
        assert await (await total.aenqueue()).aresult(30) == sum(n * n for n in range(1200)) - 9
    assert (four, nothing, again, joined) == (Approval("4"), None, Approval("4"), Approval("25"))
    assert type(failed) is JobFailed
    assert "no threes" in str(failed)


async def test_cancelling_reaches_only_the_children_that_it_created(app):
    @app.task(queue="unserved")
    async def child() -> None: ...

    @app.task
    async def parent() -> None:
        job = current_job()
        await asyncio.gather(
            job.arun("own", child.call()),
            job.arun("flow", Pipeline(child.call())),
            job.arun("joined", child.using(key="shared").call()),
        )

    shared = await child.using(key="shared").aenqueue()
    async with app.worker(queues=["default"]):
        job = await parent.aenqueue()
        await waiting(job)
    own, flow, joined = (step.child for step in job.info().steps)
    await job.acancel()
    assert joined == shared.id
    states = app.job(own).info().state, app.flow(flow).info().state, shared.info().state
    assert states == ("cancelled", "cancelled", "ready")
    reasons = [step.error for step in job.info().steps]
    assert reasons == [None, None, "only the wait was cancelled, not the child"]
    with pytest.raises(JobCancelled):
        await job.aresult()


async def test_a_timeout_spends_an_attempt_of_the_running_step(app):
    attempts = []

    async def hang():
        attempts.append(current_job().attempt)
        await asyncio.Event().wait()

    @app.task(attempts=2, timeout=0.3, backoff=Backoff(0))
    async def flow() -> str:
        try:
            await current_job().astep("hang", hang)
        except StepFailed as error:
            return error.type
        return "it returned"

    async with app.worker():
        job = await flow.aenqueue()
        assert await job.aresult(30) == "JobTimeout"
    assert (attempts, job.info().attempts) == ([1, 2], 1)


async def test_a_signal_and_its_timeout_never_both_count(app):
    ping = app.signal("ping")

    @app.task
    async def listen(n: int) -> str:
        try:
            await current_job().areceive(ping, n, timeout=n / 1000)
        except SignalTimeout:
            first = "timed_out"
        else:
            first = "done"
        return await current_job().astep("first", str, first)

    async with app.worker():
        jobs = await app.aenqueue_many(listen.call(n) for n in range(60))
        await asyncio.gather(*(ping.asend(n, None) for n in range(60)))
        for job in jobs:
            assert await job.aresult(30) == job.info().steps[0].state


async def test_a_batch_may_be_empty(app):
    @app.task
    async def flow() -> list[int]:
        return [each async for each in await current_job().arun("none", Batch([]))]

    async with app.worker():
        job = await flow.aenqueue()
        assert await job.aresult(30) == []
    assert job.info().attempts == 1
