"""Jobs that are added in a caller's own transaction."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from psycopg import RawCursor

from oxcart.admin.move import move
from oxcart.errors import ConfigError, StoreError, StoreUnavailable
from oxcart.model.plans import Plan
from oxcart.model.records import Key
from oxcart.store.contract.consume import Exchange, Fetch
from oxcart.store.contract.enqueue import Add, Stage
from oxcart.store.contract.reads import Diagnose, Now
from oxcart.store.contract.transfer import Freeze, Move, Thaw
from oxcart.store.postgres.caller_inbox import CallerInbox
from tests.support.postgres_servers import DISPOSABLE, PostgresServer
from tests.support.stores import HOUR, numbered, plan
from tests.support.waiting import await_until, wait_until


def insert(store, connection, request):
    request = Add([request]) if isinstance(request, Plan) else request
    steps, rows = store.inbox.add([request]), None
    with suppress(StopIteration):
        while step := steps.send(rows):
            rows = step() if callable(step) else RawCursor(connection).execute(*step).fetchall()


def test_a_job_commits_or_rolls_back_with_its_transaction(store, caller):
    insert(store, caller, plan("rolled back"))
    caller.rollback()
    caller.execute("SET search_path = ''")
    insert(store, caller, plan("kept"))
    with caller.transaction(force_rollback=True):
        insert(store, caller, plan("in a savepoint"))
    assert store.job("kept") is None
    caller.commit()
    assert store.listed() == ["kept"]


def test_an_open_transaction_holds_up_nobody_and_may_commit_last(
    store, store_at, caller, postgres_store_url
):
    insert(store, caller, plan("first", key=Key("k", "unique")))
    newcomer = store_at(postgres_store_url)
    newcomer.add("second")
    newcomer.add("third", key=Key("k", "unique"))
    newcomer.run("second", "third")
    caller.commit()
    assert store.fetch() == ["first"]


def test_32_producers_may_commit_in_two_phases(store_at, connect):
    """PostgreSQL refuses to prepare a transaction that has notified, and serialises its commit."""
    ids = numbered(32)
    with PostgresServer(settings=DISPOSABLE | {"max_prepared_transactions": 32}) as server:
        store = store_at(server.url)
        store.inbox = CallerInbox(server.url, "test")
        store.clock.now = None
        store.clock.now = store.send(Now()) + HOUR
        callers = {id: connect(server.url) for id in ids}

        def prepare(id):
            callers[id].tpc_begin(id)
            insert(store, callers[id], plan(id))
            callers[id].tpc_prepare()

        with ThreadPoolExecutor(32) as threads:
            list(threads.map(prepare, ids))
            store.add("meanwhile")
            assert store.fetch() == ["meanwhile"]
            list(threads.map(lambda caller: caller.tpc_commit(), callers.values()))
        assert sorted(store.fetch()) == sorted(ids)


def test_keys_apply_when_a_row_is_taken_in(store, caller):
    for id in "ab":
        insert(store, caller, plan(id, key=Key("k", "unique")))
    caller.commit()
    assert store.add("c", key=Key("k", "unique")).existing == [("c", "a")]
    assert store.listed() == ["a"]


def test_a_read_sees_all_of_a_large_transaction(store, caller):
    ids = numbered(5000)
    for page in range(5):
        insert(store, caller, Stage("s", page, [plan(*ids[page * 1000 : page * 1000 + 1000])]))
    insert(store, caller, Plan([], stage="s", pages=5))
    for id in numbered(1200, "single"):
        insert(store, caller, plan(id))
    caller.commit()
    assert store.state("single01199") == "ready"
    store.sweep()
    assert store.counts() == {"ready": 6200}


def test_rows_that_cannot_be_taken_in_hold_up_no_other(store, caller):
    insert(store, caller, plan("before"))
    caller.execute("INSERT INTO oxcart.test__inbox (id, at, weight, body) VALUES ('x', 0, 1, 'x')")
    insert(store, caller, plan("before"))
    insert(store, caller, plan("orphan", after=("late",)))
    insert(store, caller, plan("after"))
    caller.commit()
    assert store.fetch() == ["before", "after"]
    [warning] = [each for each in store.send(Diagnose()) if each.subject == "inbox"]
    assert warning.message.startswith("3 of its rows")
    store.add("late")
    assert store.state("orphan") is None
    store.wait(HOUR)
    assert store.state("orphan") == "blocked"


def test_a_connection_to_another_store_adds_nothing(store, caller, store_at, connect, postgres_url):
    other = store_at(postgres_url)
    other.add("own")
    with pytest.raises(ConfigError, match="another database"):
        insert(store, connect(postgres_url, autocommit=True), plan("stray"))
    assert other.listed() == ["own"]


def test_a_frozen_store_refuses_every_kind_of_add(store, caller):
    assert store.send(Freeze(Move("m", "source", "elsewhere")))
    with pytest.raises(StoreUnavailable, match="being moved"):
        insert(store, caller, plan("a"))
    with pytest.raises(StoreUnavailable, match="being moved"):
        store.add("b")


def test_a_thaw_between_adds_that_share_a_commit_acknowledges_no_lost_job(store, caller):
    assert store.send(Freeze(Move("m", "target", "elsewhere")))
    # The trigger thaws the store just after the first insert has been refused.
    caller.execute(
        store.store.target.qualify(
            """CREATE FUNCTION app_thaw() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN UPDATE app_status SET frozen = 0; RETURN NULL; END $$;
            CREATE TRIGGER thaw AFTER INSERT ON app_inbox EXECUTE FUNCTION app_thaw()"""
        )
    )
    caller.commit()

    async def add_together():
        with store.store._adder._connection_lock:
            adds = [asyncio.ensure_future(store.store.asend(Add([plan(id)]))) for id in "ab"]
            await asyncio.sleep(0)
        await asyncio.gather(*adds)

    try:
        asyncio.run(add_together())
    finally:
        caller.execute(store.store.target.qualify("DROP FUNCTION app_thaw CASCADE"))
        caller.commit()
    assert store.send(Thaw(Move("m", "target", "elsewhere")))
    assert sorted(store.fetch()) == ["a", "b"]


async def test_a_move_waits_for_open_transactions(store, caller, connect, store_at, sqlite_url):
    insert(store, caller, plan("late"))
    target, watcher = store_at(sqlite_url), connect(caller.info.dsn, autocommit=True)
    moving = asyncio.create_task(asyncio.to_thread(move, store.store, target.store))
    await await_until(lambda: watcher.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)
    caller.commit()
    await moving
    assert target.listed() == ["late"]


@pytest.mark.parametrize("isolation", ["REPEATABLE READ", "SERIALIZABLE"])
def test_a_job_from_an_older_snapshot_waits_for_the_next_move(
    store, caller, store_at, sqlite_url, isolation
):
    def add_during_the_move(jobs):
        insert(store, caller, plan("late"))
        caller.commit()

    store.add("early")
    caller.execute(f"SET TRANSACTION ISOLATION LEVEL {isolation}")
    caller.execute("SELECT 1")
    target = store_at(sqlite_url)
    move(store.store, target.store, progress=add_during_the_move)
    assert (target.listed(), store.listed()) == (["early"], ["late"])
    move(store.store, target.store)
    assert sorted(target.listed()) == ["early", "late"]


def test_a_job_whose_parent_never_comes_is_a_dead_letter_after_a_day(store, caller):
    insert(store, caller, plan("orphan", after=("gone",), keep_dead=HOUR))
    caller.commit()
    assert store.state("orphan") is None
    store.wait(24 * HOUR)
    store.sweep()
    assert store.state("orphan") == "dead"


@pytest.mark.parametrize("on_a_page", [True, False])
def test_a_missing_parent_loses_no_job_of_a_large_plan(store, caller, on_a_page):
    orphan, other = plan("orphan", after=("gone",)), plan("other")
    page, last = (orphan, other) if on_a_page else (other, orphan)
    insert(store, caller, Stage("s", 0, [page]))
    insert(store, caller, Plan(last.jobs, stage="s", pages=1))
    caller.commit()
    assert (store.state("orphan"), store.state("other")) == ("dead", "ready")


def test_a_move_carries_the_jobs_that_were_set_aside(store, caller, store_at, sqlite_url):
    insert(store, caller, plan("child", after=("late",)))
    for id in numbered(3):
        insert(store, caller, plan(id, after=("gone",)))
    caller.commit()
    store.add("late")
    assert store.listed() == ["late"]
    target = store_at(sqlite_url)
    assert move(store.store, target.store).total == 5
    assert target.counts() == {"ready": 1, "blocked": 1, "dead": 3}
    assert not caller.execute("SELECT FROM oxcart.test__inbox").rowcount


def test_a_move_refuses_to_leave_an_unreadable_row(store, caller, store_at, sqlite_url):
    insert(store, caller, plan("before"))
    caller.execute("INSERT INTO oxcart.test__inbox (id, at, weight, body) VALUES ('x', 0, 1, 'x')")
    caller.commit()
    target = store_at(sqlite_url)
    with pytest.raises(StoreError, match=r"leave behind 1 of the rows in .*test__inbox"):
        move(store.store, target.store)
    store.add("after")
    caller.execute("DELETE FROM oxcart.test__inbox WHERE error != ''")
    caller.commit()
    move(store.store, target.store)
    assert target.listed() == ["before", "after"]


async def test_a_waiting_claim_finds_a_committed_row(store, caller, monkeypatch):
    monkeypatch.setattr("oxcart.store.sql.store.POLL", 1000)
    store.join()
    claim = Exchange("h", fetch=Fetch(1, 1, wait=HOUR))
    waiting = asyncio.create_task(store.store.asend(claim))
    await await_until(lambda: store.store._notifier.hears_everyone)
    await asyncio.to_thread(store.add, "for nobody", queue="other", delay=HOUR)
    insert(store, caller, plan("a"))
    caller.commit()
    while not (reply := await waiting).claims:
        waiting = store.store.asend(claim)
    assert reply.claims.ids == ["a"]


def test_the_inbox_stays_short_without_workers(store, caller):
    for id in numbered(600):
        store.add(id)
    assert caller.execute("SELECT count(*) FROM oxcart.test__inbox").fetchone()[0] < 256


def test_an_open_transaction_does_not_make_requests_pass_over_old_rows(store, caller, connect):
    def rows_read():
        store.store.close()  # A session reports its counts as it ends.
        wait_until(lambda: not admin.execute(sessions).rowcount)
        query = """SELECT sum(idx_tup_read) FROM pg_stat_user_indexes
            WHERE relname IN ('test__inbox', 'test__line')"""
        return admin.execute(query).fetchone()[0]

    admin = connect(caller.info.dsn, autocommit=True)
    sessions = "SELECT FROM pg_stat_activity WHERE application_name = 'oxcart'"
    insert(store, caller, plan("late"))
    for id in numbered(600):
        store.add(id)
    assert len(store.fetch()) == 600
    assert store.fetch() == []
    before = rows_read()
    store.add("new")
    assert store.fetch() == ["new"]
    assert rows_read() - before < 100
    caller.commit()
    assert store.fetch() == ["late"]
