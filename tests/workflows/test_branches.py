"""Steps that run side by side, when one of them fails and the handler makes up for it."""

import asyncio
import threading
import time
from contextlib import suppress

import pytest

from oxcart import Backoff, Fail, JobFailed, SignalTimeout, StepFailed, current_job
from oxcart.testing import sandbox
from oxcart.worker.workflows import branches, waker
from tests.support.waiting import await_until


@pytest.fixture
def app(memory_app):
    return memory_app


@pytest.fixture
def box(app):
    with sandbox(app) as box:
        yield box


class SoldOutError(Exception):
    pass


async def fail():
    raise Fail("no")


async def turns(count=100):
    for _ in range(count):
        await asyncio.sleep(0)


async def in_group(*calls, depth=1):
    async with asyncio.TaskGroup() as group:
        for call in calls if depth == 1 else [in_group(*calls, depth=depth - 1)]:
            group.create_task(call)


async def undo(ledger):
    """With a pass before it and a pass after it."""
    await current_job().asleep("before", 1)
    await current_job().astep("undo", ledger.append, "undo")
    await current_job().asleep("after", 1)


@pytest.mark.parametrize("join", [in_group, asyncio.gather])
async def test_a_running_step_ends_before_the_handler_sees_a_failure(app, box, join):
    ledger = []

    async def book():
        ledger.append("asked")
        await turns()
        ledger.append("booked")

    @app.task
    async def trip() -> None:
        job = current_job()
        try:
            await join(job.astep("hotel", book), job.astep("flight", fail))
        except* StepFailed:
            assert "booked" in ledger
            await undo(ledger)

    job = await trip.aenqueue()
    await box.aadvance(5)
    assert (job.info().state, ledger) == ("done", ["asked", "booked", "undo"])
    assert job.info().steps[0].state == "done"


@pytest.mark.parametrize("depth", [1, 6])
@pytest.mark.parametrize("raised", ["by the step", "by the branch"])
@pytest.mark.parametrize("held_by", ["a sleep", "a signal", "a retry", "a semaphore"])
async def test_a_cancelled_branch_starts_nothing_on_a_later_pass(app, box, held_by, raised, depth):
    ledger, go = [], app.signal("go", int)

    def flaky():
        ledger.append("try")
        raise OSError

    async def hotel(semaphore):
        match held_by:
            case "a sleep":
                await current_job().asleep("hold", 0.5)
            case "a signal":
                await current_job().areceive(go, 1)
            case "a retry":
                await current_job().astep("hold", flaky)
            case "a semaphore":
                await turns(20)
                await semaphore.acquire()
        await current_job().astep("hotel", ledger.append, "book")

    async def flight(semaphore):
        async with semaphore:
            await current_job().astep("search", turns, 1000)
            if raised == "by the step":
                await current_job().astep("flight", fail)
        raise SoldOutError

    @app.task(backoff=Backoff(0.5))
    async def trip() -> None:
        semaphore = asyncio.Semaphore()
        try:
            await in_group(hotel(semaphore), in_group(flight(semaphore), depth=depth))
        except* (StepFailed, SoldOutError):
            await undo(ledger)

    job = await trip.aenqueue()
    await box.adrain()
    before = ledger.copy()
    await go.asend(1, 1)
    await box.aadvance(5)
    assert (job.info().state, ledger) == ("done", [*before, "undo"])
    # The branch's own error is no step's failure, so the first pass does not see it coming.
    assert "book" not in ledger or (held_by, raised) == ("a semaphore", "by the branch")


@pytest.mark.parametrize("join", [in_group, asyncio.gather])
async def test_a_step_that_is_interrupted_beside_a_failure_runs_again(app, join):
    ledger = []

    async def book():
        ledger.append("book")
        if len(ledger) == 1:
            await asyncio.Event().wait()

    async def hotel():
        await asyncio.sleep(0.01)
        await current_job().astep("hotel", book)
        await current_job().astep("dinner", ledger.append, "dinner")

    async def fail_meanwhile():
        await await_until(lambda: ledger)
        raise Fail("no")

    @app.task
    async def trip() -> None:
        try:
            await join(current_job().astep("flight", fail_meanwhile), hotel())
        except* StepFailed:
            await current_job().astep("undo", ledger.append, "undo")

    job = await trip.aenqueue()
    async with app.worker(grace=0):
        await await_until(lambda: job.info().steps)
    async with app.worker():
        await job.aresult(30)
    assert ledger[:2] == ["book", "book"]
    assert ledger[2:] == ["undo"] or join is asyncio.gather


async def test_a_failure_that_no_step_follows_still_keeps_its_sibling_cancelled(app, box):
    ledger, go = [], app.signal("go", int)

    async def ship():
        await current_job().areceive(go, 1)
        await current_job().astep("ship", ledger.append, "ship")

    async def order():
        with suppress(ExceptionGroup):
            await in_group(ship(), current_job().astep("check", fail))

    @app.task
    async def flow() -> None:
        await asyncio.gather(current_job().asleep("month", 60), order())

    job = await flow.aenqueue()
    await box.adrain()
    await go.asend(1, 1)
    await box.aadvance(100)
    assert (job.info().state, ledger) == ("done", [])


async def test_a_cancelled_plain_step_has_returned_before_the_handler_goes_on(app, box):
    ledger, has_begun, may_end = [], threading.Event(), threading.Event()

    def book():
        has_begun.set()
        may_end.wait()
        ledger.append("booked")

    async def sold_out():
        await asyncio.to_thread(has_begun.wait)
        asyncio.get_running_loop().call_later(0.05, may_end.set)
        raise SoldOutError

    @app.task
    async def trip() -> None:
        try:
            await in_group(current_job().astep("hotel", book), sold_out())
        except* SoldOutError:
            ledger.append(f"caught, with {ledger[:1]}")

    await trip.aenqueue()
    await box.adrain()
    assert ledger == ["booked", "caught, with ['booked']"]


@pytest.mark.parametrize("other", ["a slow step", "a retried step", "a child"])
async def test_every_pass_catches_the_same_failure(app, box, other):
    caught = []

    async def slow():
        await turns()
        raise OSError if other == "a retried step" else Fail("no")

    @app.task
    def child() -> None:
        raise Fail("no")

    @app.task(attempts=2, backoff=Backoff(0.5))
    async def flow() -> None:
        job = current_job()
        first = job.arun("other", child.call()) if other == "a child" else job.astep("other", slow)
        try:
            await asyncio.gather(first, job.astep("quick", fail))
        except (StepFailed, JobFailed) as error:
            caught.append(str(error))
            await undo([])

    job = await flow.aenqueue()
    await box.aadvance(5)
    assert job.info().state == "done"
    assert job.info().steps[0].state == "failed"
    assert len(caught) >= 3
    assert len(set(caught)) == 1


async def test_every_pass_finds_the_same_work_to_undo(app, box):
    found = []

    async def book(booked):
        for name in ("car", "hotel"):
            await turns()
            booked.append(await current_job().astep(name, str, name))

    async def fail_last():
        await turns(10_000)
        raise Fail("no")

    @app.task
    async def trip() -> None:
        booked = []
        try:
            await in_group(current_job().astep("flight", fail_last), book(booked))
        except* StepFailed:
            found.append(booked)
            await undo([])

    await trip.aenqueue()
    await box.aadvance(5)
    assert len(found) == 3
    assert found[0] == found[1] == found[2] != []


async def test_branches_that_catch_their_own_failures_go_on(app, box):
    ledger = []

    async def item(number, semaphore):
        async with semaphore:
            with suppress(StepFailed):
                await current_job().astep(f"try-{number}", fail)
            await current_job().astep(f"note-{number}", ledger.append, number)

    @app.task
    async def flow() -> None:
        semaphore = asyncio.Semaphore(3)
        await asyncio.gather(*(item(number, semaphore) for number in range(20)))
        await current_job().asleep("pause", 1)

    job = await flow.aenqueue()
    async with asyncio.timeout(branches.PATIENCE / 2):
        await box.aadvance(5)
    assert (job.info().state, sorted(ledger)) == ("done", list(range(20)))


async def test_a_step_that_a_deploy_removed_holds_nothing_up(app, box):
    names, ledger = ["old", "kept"], []

    @app.task
    async def flow() -> None:
        job = current_job()
        await asyncio.gather(*(job.astep(name, ledger.append, name) for name in names))
        await job.asleep("pause", 1)

    job = await flow.aenqueue()
    await box.adrain()
    names[0] = "new"
    async with asyncio.timeout(branches.PATIENCE / 2):
        await box.aadvance(5)
    assert (job.info().state, sorted(ledger)) == ("done", ["kept", "new", "old"])


async def test_the_first_failure_wins_however_long_its_group_takes_to_end(app, box):
    caught = []

    @app.task
    async def flow() -> None:
        job = current_job()
        try:
            await asyncio.gather(
                in_group(job.asleep("over on later passes", 0.5), job.astep("first", fail)),
                in_group(job.astep("second", fail)),
            )
        except* StepFailed as group:
            caught.extend(error.step for error in group.exceptions)
            await undo([])

    await flow.aenqueue()
    await box.aadvance(5)
    assert set(caught) == {"first"}


@pytest.mark.parametrize("join", [in_group, asyncio.gather])
async def test_one_redrive_gives_every_branch_its_attempts_again(app, box, join):
    errors = {"a": [Fail("no")], "b": [Fail("no")], "c": [OSError(), OSError()]}

    async def call(name):
        if errors[name]:
            raise errors[name].pop()

    @app.task(attempts=2)
    async def flow() -> None:
        await join(*(current_job().astep(name, call, name) for name in errors))

    job = await flow.aenqueue()
    await box.adrain()
    assert [step.state for step in job.info().steps] == ["failed", "failed", "retrying"]
    app.admin.redrive(ids=[job.id])
    await box.aadvance(60)
    assert job.info().state == "done"


def test_a_refund_that_was_redriven_still_keeps_the_order_from_shipping(app, box):
    errors, ledger = [OSError(), Fail("the bank is down")], []

    def ship():
        ledger.append("ship")
        raise Fail("no stock")

    def refund():
        if errors:
            raise errors.pop()
        ledger.append("refund")

    @app.task
    def order() -> None:
        try:
            current_job().step("ship", ship)
        except StepFailed:
            current_job().step("refund", refund)
            raise

    job = order.enqueue()
    for _ in range(3):
        box.advance(60)
        assert app.admin.redrive(ids=[job.id])
    assert ledger == ["ship", "refund"]


async def test_a_step_that_ran_again_after_a_crash_does_not_keep_a_failure_from_a_redrive(app):
    errors, began = [Fail("no")], []

    async def flight():
        await await_until(lambda: began)
        if errors:
            raise errors.pop()

    async def hotel():
        began.append(True)
        if len(began) == 1:
            await asyncio.Event().wait()

    @app.task
    async def trip() -> None:
        await in_group(current_job().astep("flight", flight), current_job().astep("hotel", hotel))

    job = await trip.aenqueue()
    async with app.worker(grace=0):
        await await_until(lambda: job.info().steps)
    async with app.worker():
        with pytest.raises(JobFailed, match="StepFailed: the step 'flight' failed"):
            await job.aresult(30)
        app.admin.redrive(ids=[job.id])
        await job.aresult(30)
    assert len(began) == 2


@pytest.mark.parametrize("held_by", ["a sleep", "a signal", "a child", "a retry"])
async def test_a_branch_goes_on_while_another_branch_is_still_in_its_step(app, held_by):
    errors, went_on, go = [OSError()], asyncio.Event(), app.signal("go", int)

    def flaky():
        if errors:
            raise errors.pop()

    async def long_step():
        await await_until(lambda: job.info().steps)
        await go.asend(1, 1)
        await went_on.wait()

    @app.task
    def child() -> None: ...

    async def remind():
        match held_by:
            case "a sleep":
                await current_job().asleep("hold", 0.1)
            case "a signal":
                await current_job().areceive(go, 1)
            case "a child":
                await current_job().arun("hold", child.call())
            case "a retry":
                await current_job().astep("hold", flaky)
        await current_job().astep("remind", tell)

    async def tell():
        went_on.set()

    @app.task(backoff=Backoff(0.1))
    async def flow() -> None:
        await in_group(remind(), current_job().astep("long", long_step))

    job = await flow.aenqueue()
    async with app.worker():
        await job.aresult(30)
    assert [step.state for step in job.info().steps] == ["done"] * 3


async def test_a_timeout_stops_the_chain_of_steps_beside_it(app):
    go = app.signal("go", int)

    async def chain():
        for number in range(1000):
            await current_job().astep(f"page-{number}", asyncio.sleep, 0.1)

    @app.task
    async def flow() -> None:
        try:
            await in_group(chain(), current_job().areceive(go, 1, timeout=0.1))
        except* SignalTimeout:
            await current_job().astep("give up", str)

    job = await flow.aenqueue()
    async with app.worker():
        await job.aresult(30)
    assert job.info().steps[-1].name == "give up"


async def test_a_pass_that_has_used_half_its_timeout_wakes_no_branch(app, monkeypatch):
    passes, has_checked = [], asyncio.Event()

    def much_later():
        has_checked.set()
        return time.monotonic() + 1801

    @app.task(timeout=3600)
    async def flow() -> None:
        passes.append(True)
        job = current_job()
        await in_group(job.asleep("pause", 0.1), job.astep("long", has_checked.wait))

    monkeypatch.setattr(waker, "monotonic", much_later)
    job = await flow.aenqueue()
    async with app.worker():
        await job.aresult(30)
    assert len(passes) == 2


async def test_waits_that_end_while_no_worker_runs_are_seen_one_by_one_in_order(app):
    seen, go = [], app.signal("go", int)

    @app.task
    async def flow() -> None:
        waits = [asyncio.create_task(current_job().areceive(go, key)) for key in range(3)]
        done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        seen.append([wait.result() for wait in done])
        await current_job().asleep("pause", 0.01)

    job = await flow.aenqueue()
    async with app.worker():
        await await_until(lambda: job.info().state == "blocked")
    for key in (1, 2, 0):
        await go.asend(key, key)
        next_millisecond = time.time() + 0.002
        await await_until(lambda: time.time() > next_millisecond)  # noqa: B023
    async with app.worker():
        await job.aresult(30)
    assert seen
    assert all(results == [1] for results in seen)


async def test_a_pool_of_branches_on_a_queue_is_suspended_without_delay(app, box, caplog):
    done = []

    @app.task
    async def flow() -> None:
        items = asyncio.Queue()

        async def work():
            while True:
                item = await items.get()
                await current_job().asleep(f"pause-{item}", 1)
                await current_job().astep(f"work-{item}", done.append, item)
                items.task_done()

        for item in range(5):
            items.put_nowait(item)
        pool = [asyncio.create_task(work()) for _ in range(2)]
        await items.join()
        for task in pool:
            task.cancel()

    job = await flow.aenqueue()
    await box.aadvance(5)
    assert (job.info().state, sorted(done)) == ("done", list(range(5)))
    assert "outside any step" not in caplog.text
    assert job.info().errors == []


async def test_misuse_in_a_branch_ends_a_handler_that_waits_for_something_else(app, box):
    async def twice():
        for _ in range(2):
            await current_job().astep("same", str)

    @app.task
    async def flow() -> None:
        background = asyncio.create_task(twice())
        await asyncio.Event().wait()
        await background

    job = await flow.aenqueue()
    await box.adrain()
    assert "used twice" in job.info().errors[-1].message


async def test_a_branch_that_is_left_behind_is_named(app, box, monkeypatch, caplog):
    monkeypatch.setattr(branches, "PATIENCE", 0.05)

    async def download():
        await asyncio.Event().wait()

    @app.task
    async def flow() -> None:
        await in_group(download(), current_job().asleep("pause", 60))

    await flow.aenqueue()
    await box.adrain()
    assert "download() has awaited something outside any step" in caplog.text
