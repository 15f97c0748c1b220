"""A child that succeeded is never taken for one that failed, although it has been removed."""

import pytest

from oxcart import Batch, JobFailed, JobNotFound, Unique, current_job

GONE = "succeeded, but it has been removed, and its result with it"


@pytest.fixture
def charge(app):
    @app.task(dedupe=Unique(remember=86_400), keep=0)
    def charge(size: int) -> str:
        return "r" * size

    return charge


async def test_a_handler_does_not_make_up_for_a_success_whose_result_is_gone(app, charge):
    @app.task
    def order(size: int) -> str:
        try:
            return current_job().run("charge", charge.using(key=size).call(size))
        except Exception:
            return "refunded"

    async with app.worker():
        for size in (3, 3, 5000):
            assert await (await order.aenqueue(size)).aresult(30) == "r" * size
        with pytest.raises(JobFailed, match=f"WorkflowError: the child 'charge', .*, {GONE}"):
            await (await order.aenqueue(5000)).aresult(30)


async def test_a_batch_gives_no_failure_for_a_success_whose_result_is_gone(app, charge):
    calls = [charge.using(key=size).call(size) for size in (3, 5000)]
    async with app.worker():
        await (await Batch(calls).aenqueue()).aresult(30)
        results = (await Batch(calls).aenqueue()).aresults(30)
        assert await anext(results) == "rrr"
        with pytest.raises(JobNotFound, match=GONE):
            await anext(results)
