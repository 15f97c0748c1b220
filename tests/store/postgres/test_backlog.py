"""An inbox that holds more than one transaction takes in."""

import asyncio
from contextlib import closing

import pytest

from oxcart import App
from oxcart.errors import StoreUnavailable
from oxcart.model.plans import Plan
from oxcart.model.records import Key, Limits, StoredStep
from oxcart.store.contract.consume import Bulk, Done, Exchange, Renew
from oxcart.store.contract.enqueue import Add
from oxcart.store.contract.operate import Configure
from oxcart.store.contract.reads import (
    GetFinalResults,
    GetJob,
    ListConsumers,
    ListQueues,
    ListSchedules,
)
from oxcart.store.contract.schedules import Tick
from oxcart.store.contract.steps import GetSteps, RecordSteps, StepWrite
from oxcart.store.contract.transfer import Freeze, Move
from oxcart.store.postgres import inbox
from oxcart.store.sql import transactor
from oxcart.store.sql.inbox import TAKE_IN_EVERY
from oxcart.worker.loops.declarations import declare
from tests.store.postgres.test_inbox import insert
from tests.support.stores import HOUR, jobs, numbered, plan

PAGE = 3
BACKLOG = numbered(20 * PAGE)


@pytest.fixture
def caller(caller):
    """Producers take the inbox in at certain serials, and other tests have used some."""
    caller.execute("ALTER TABLE oxcart.test__inbox ALTER serial RESTART")
    caller.commit()
    return caller


@pytest.fixture
def rows_left(caller):
    return lambda: caller.execute("SELECT count(*) FROM oxcart.test__inbox").fetchone()[0]


@pytest.fixture
def commit(store, caller, monkeypatch):
    """Commits a row for each id, and makes the pages small."""
    monkeypatch.setattr("oxcart.store.postgres.engine.MOST_ROWS", PAGE)
    monkeypatch.setattr("oxcart.store.postgres.inbox_reader._REST", 0)

    def commit(ids, **spec):
        for id in ids:
            insert(store, caller, plan(id, **spec))
        caller.commit()

    return commit


@pytest.fixture
def commit_after_each_page(store, commit, monkeypatch):
    """From its call on, a caller adds jobs as fast as they are taken in, for 100 pages."""
    reader, ids = store.store._notifier._inbox, iter(numbered(100 * PAGE, "later"))
    move_past = reader.move_past

    def add_more(page):
        move_past(page)
        commit([id for _, id in zip(range(PAGE), ids, strict=False)], delay=2 * HOUR)

    return lambda: monkeypatch.setattr(reader, "move_past", add_more)


def test_a_large_add_skips_the_inbox_and_keeps_its_order(store, rows_left):
    store.add("small")
    assert rows_left() == 1
    store.add("large", args=f'"{"x" * 200_000}"')
    assert rows_left() == 0
    store.add("last")
    assert store.fetch() == ["small", "large", "last"]


@pytest.mark.parametrize(("jobs", "size"), [(1, 30_000), (inbox.MOST_JOBS, 0)])
def test_a_producer_takes_in_as_much_as_was_added(store, rows_left, jobs, size):
    for prefix in numbered(TAKE_IN_EVERY + 10):
        store.add(*numbered(jobs, prefix), args=f'"{"x" * size}"')
    assert rows_left() == 10


def test_a_producer_leaves_most_of_a_callers_backlog_to_others(store, commit, rows_left):
    commit(numbered(TAKE_IN_EVERY - 1))
    store.add("a")
    assert rows_left() == TAKE_IN_EVERY - PAGE * inbox.PRODUCERS_PAGES


@pytest.mark.parametrize("is_async", [False, True])
def test_a_read_outlasts_its_deadline_while_the_backlog_shrinks(
    store, commit, monkeypatch, is_async
):
    commit(BACKLOG)
    monkeypatch.setattr(transactor, "DEADLINE", 0)
    request = ListQueues()
    [queue] = asyncio.run(store.store.asend(request)) if is_async else store.send(request)
    assert queue.counts["ready"] == len(BACKLOG)


def test_a_read_does_not_wait_for_rows_that_came_after_it(
    store, commit, commit_after_each_page, rows_left
):
    commit(BACKLOG)
    commit_after_each_page()
    assert store.counts()["ready"] == len(BACKLOG)
    assert rows_left() >= len(BACKLOG)


def test_an_add_with_a_key_comes_after_the_backlog(store, commit):
    commit(BACKLOG)
    commit(["owner"], key=Key("k", "unique"))
    assert store.add("late", key=Key("k", "unique")).existing == [("late", "owner")]
    assert store.fetch() == [*BACKLOG, "owner"]


async def test_requests_that_share_a_transaction_do_not_wait_for_each_other(store, commit):
    store.add("a")
    store.fetch()
    _, token, queue, started_at = store.claims["a"]
    commit(BACKLOG)
    requests = [
        Add([plan("late", key=Key("k", "unique"))]),
        Renew("h", HOUR),
        Exchange("h", done=[Done(queue, token, started_at, HOUR, ["a"], ["null"])]),
    ]
    with store.store._writer._connection_lock:
        sent = [asyncio.ensure_future(store.store.asend(request)) for request in requests]
        await asyncio.sleep(0)
    renewed, exchanged = await asyncio.gather(*sent[1:])
    assert (renewed.alive, exchanged.refused, exchanged.backlog) == (True, [], True)
    assert not sent[0].done()
    await sent[0]
    assert store.counts() == {"ready": len(BACKLOG) + 1, "done": 1}


def test_running_jobs_and_settings_do_not_wait_for_the_backlog(store, commit, rows_left):
    store.add("a")
    store.fetch()
    step = StepWrite("a", store.claims["a"][1], StoredStep("s", "step", "done", 1))
    commit(BACKLOG)
    for request in (
        *(GetJob("a"), RecordSteps("h", [step]), GetSteps(["a"]), ListConsumers()),
        *(Configure("q", Limits(concurrency=1)), ListSchedules(), Tick([])),
    ):
        before = rows_left()
        store.send(request)
        assert before - rows_left() <= PAGE, request


def test_a_running_job_is_read_without_the_lock_only_beside_a_backlog(store, commit, rows_left):
    store.add("a", key=Key("k", "replace"))
    store.fetch()
    commit(BACKLOG[: 2 * PAGE])
    commit(["b"], key=Key("k", "replace"))
    store.fetch()
    assert store.state("a") == "running"
    assert rows_left() == PAGE + 1
    store.fetch()
    assert store.state("a") == "running"
    assert rows_left() == 0


def test_a_worker_starts_and_an_operator_pauses_before_the_backlog_is_in(
    commit, rows_left, postgres_store_url
):
    commit(numbered(40 * PAGE))
    commit(["last"], queue="new", key=Key("k", "unique"))
    app = App("test", url=postgres_store_url)
    with closing(app.app_context.client.store):
        app.app_context.client.run(declare(app.app_context))
        assert app.admin.pause("q").paused
        assert not app.admin.resume("q").paused
        assert app.admin.set_limits("q", concurrency=2).limits.concurrency == 2
        assert rows_left()
        assert app.admin.pause("new").counts["ready"] == 1


def test_small_jobs_of_other_queues_pass_the_backlog(store, commit, rows_left):
    commit(BACKLOG)
    commit(["a"], queue="other")
    store.add("b", queue="other")
    assert store.send(GetFinalResults(["b"])).missing == []
    assert store.fetch(queues=["other"]) == ["a", "b"]
    store.done("b")
    assert store.state("b") == "done"
    assert rows_left() > len(BACKLOG) / 2


@pytest.mark.parametrize(
    "earlier",
    [
        plan("a", queue="other", key=Key("k", "unique")),
        plan("a", queue="other", args=f'"{"x" * inbox.MOST_BYTES}"'),
        Plan([jobs("a", queue="other"), jobs("z")]),
    ],
    ids=["keyed", "large", "of both queues"],
)
def test_no_job_passes_one_of_its_own_queue(store, commit, earlier, caller):
    commit(BACKLOG)
    insert(store, caller, earlier)
    caller.commit()
    store.add("b", queue="other")
    store.add("last")
    assert store.fetch(queues=["other"]) == []
    store.sweep()
    assert store.fetch(queues=["other"]) == ["a", "b"]
    assert [id for id in store.fetch() if id != "z"] == [*BACKLOG, "last"]


def test_a_bad_row_that_would_pass_holds_up_no_other(store, commit):
    commit(BACKLOG)
    commit([BACKLOG[0], "a"], queue="other")
    store.sweep()
    assert store.fetch(queues=["other"]) == ["a"]
    assert store.fetch() == BACKLOG


def test_a_freeze_leaves_no_row_that_came_while_it_waited(
    store, commit, commit_after_each_page, rows_left, monkeypatch
):
    commit(BACKLOG)
    commit_after_each_page()
    freeze = Freeze(Move("m", "source", "elsewhere"))
    with monkeypatch.context() as patch:
        patch.setattr(transactor, "DEADLINE", 0)
        with pytest.raises(StoreUnavailable, match="faster than it can take them in"):
            store.send(freeze)
    assert store.send(freeze)
    assert rows_left() == 0


def test_bulk_calls_fill_from_the_backlog(store, caller, commit):
    store.bulk = {"q": {"t": Bulk(25, 500)}}
    commit(BACKLOG)
    caller.execute("UPDATE oxcart.test__inbox SET at = %s", [store.now - HOUR])
    caller.commit()
    calls = [ids for _ in range(len(BACKLOG) // PAGE + 1) if (ids := store.fetch(1))]
    assert calls == [BACKLOG[:25], BACKLOG[25:50]]
    store.wait(500)
    assert store.fetch(1) == BACKLOG[50:]


def test_a_bulk_call_does_not_wait_for_jobs_that_came_too_late_for_it(store, caller, commit):
    store.bulk = {"q": {"t": Bulk(25, 500)}}
    commit(["early"])
    caller.execute("UPDATE oxcart.test__inbox SET at = at - 1000")
    commit(BACKLOG, delay=2 * HOUR)
    assert store.fetch() == ["early"]


def test_a_bulk_call_does_not_wait_for_the_backlog_of_another_queue(store, commit):
    store.bulk = {"q": {"t": Bulk(25, 500)}}
    commit(BACKLOG, queue="other")
    commit(["a"])
    assert store.fetch(queues=["q"]) == ["a"]


def test_large_values_are_compressed_with_lz4(store, caller):
    setting = "SELECT FROM pg_settings WHERE name ~ 'toast_compression' AND 'lz4' = ANY(enumvals)"
    if not caller.execute(setting).rowcount:
        pytest.skip("the server was built without lz4")
    store.add("a", args=f'"{"x" * 200_000}"')
    query = "SELECT pg_column_compression(args) FROM oxcart.test__payload"
    assert caller.execute(query).fetchall() == [("lz4",)]
