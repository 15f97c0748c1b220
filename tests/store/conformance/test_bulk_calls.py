import pytest

from oxcart.model.records import Key, Limits, Window
from oxcart.store.contract.consume import Bulk
from oxcart.store.contract.operate import Configure
from tests.support.stores import numbered


@pytest.fixture(autouse=True)
def calls_of_three(store):
    store.bulk = {"q": {"t": Bulk(3, 500)}}


def test_a_call_takes_one_slot_and_looks_past_other_jobs(store):
    for id in "aXbYcde":
        store.add(id, task="t" if id.islower() else "plain")
    assert store.fetch(1) == ["a", "b", "c"]
    assert store.fetch(5) == ["X", "Y"]


def test_jobs_wait_unclaimed_until_their_call_is_full(store):
    store.add("a", "b")
    reply = store.exchange()
    assert (reply.claims, reply.next_due) == (None, store.now + 500)
    assert store.counts() == {"delayed": 2}
    store.cancel("a")
    store.add("c")
    assert store.fetch() == []
    store.add("d", "e")
    assert store.fetch(1) == ["b", "c", "d"]
    assert store.counts() == {"running": 3, "ready": 1, "cancelled": 1}
    assert store.state("b") == "running"


def test_a_rate_can_leave_room_for_only_the_jobs_that_were_waiting(store):
    store.send(Configure("q", Limits(rate=Window(2, 1000))))
    store.add("a", "b")
    assert store.fetch() == []
    store.add("c")
    assert store.fetch() == ["a", "b"]


def test_the_wait_runs_from_the_first_job(store):
    store.add("a")
    store.fetch()
    store.wait(499)
    store.add("b")
    assert store.fetch() == []
    store.wait(1)
    assert store.fetch(1) == ["a", "b"]


def test_a_call_counts_once_towards_concurrency(store):
    store.send(Configure("q", Limits(concurrency=2)))
    store.add(*"abcdefghi")
    assert store.fetch(1) + store.fetch() == list("abcdef")
    store.done("a", "b")
    assert store.fetch() == []
    store.done("c")
    assert store.fetch() == list("ghi")


def test_a_call_counts_by_its_jobs_towards_rates(store):
    store.send(Configure("q", Limits(rate=Window(5, 1000), group_rate=Window(2, 1000))))
    store.add(*"abc", group="g")
    store.add(*"uvwxyz")
    assert store.fetch() == list("abuvw")
    assert store.fetch() == []
    store.wait(1000)
    assert sorted(store.fetch()) == list("cxyz")


def test_a_call_has_one_group_and_one_of_its_slots(store):
    store.send(Configure("q", Limits(group_concurrency=2)))
    store.add(*"abcdefghi", group="g")
    store.add("x", "y", group="h")
    assert store.fetch(1) + store.fetch() == list("abcdef")
    store.done("a", "b", "c")
    store.wait(500)
    assert sorted(store.fetch()) == list("ghixy")


def test_a_groups_retries_do_not_run_as_two_calls(store):
    store.send(Configure("q", Limits(group_concurrency=1)))
    store.add(*"abcdef", group="g")
    store.fetch()
    store.retry("a")
    store.retry("b", delay=1000)
    store.done("c")
    store.wait(500)
    assert store.fetch() == ["a"]
    store.wait(1000)
    assert store.fetch() == []
    store.done("a")
    store.wait(500)
    store.run("b")
    store.run("d", "e", "f")


def test_a_fetch_is_bounded_and_its_calls_are_full(store):
    store.bulk = {"q": {"t": Bulk(100, 500)}}
    store.add(*(ids := numbered(700)))
    assert [store.fetch(20, enough_jobs=450) for _ in range(2)] == [ids[:500], ids[500:]]


def test_a_job_that_a_debounce_moved_to_another_queue_joins_no_call_of_its_first(store):
    store.add("a", key=Key("k", "debounce"))
    assert store.fetch() == []
    store.add("again", queue="other", key=Key("k", "debounce", 100))
    store.wait(100)
    store.add("b", "c")
    assert store.fetch(queues=["q"]) == []
    assert store.fetch(queues=["other"]) == ["a"]


def put_aside(store, *ids, delay=1000):
    for id in ids:
        store.retry(id, delay=delay, hold="calls")


@pytest.mark.parametrize("group", ["", "g"])
def test_held_calls_let_other_tasks_and_groups_pass(store, group):
    store.send(Configure("q", Limits(group_concurrency=2)))
    store.add(*"abcdef", group=group)
    put_aside(store, *store.fetch(1))
    store.add("P", task="plain", group=group)
    store.add(*"xyz", group="other")
    assert sorted(store.fetch()) == list("Pxyz")
    store.done(*"Pxyz")
    assert store.counts() == {"delayed": 6, "done": 4}
    store.wait(1000)
    assert store.fetch(1) == list("abc")


@pytest.mark.parametrize("group", ["", "g"])
def test_a_held_backlog_stays_ready_behind_the_jobs_that_were_put_aside(store, group):
    store.add(*(ids := numbered(600)), group=group)
    assert store.fetch(2) == ids[:6]
    put_aside(store, *ids[3:6])
    put_aside(store, *ids[:3], delay=5000)
    store.cancel(ids[0])
    reply = store.exchange()
    assert (reply.claims, reply.next_due) == (None, store.now + 1000)
    assert store.counts() == {"delayed": 5, "ready": 594, "cancelled": 1}
    store.wait(1000)
    assert store.fetch(3) == ids[1:10]


@pytest.mark.parametrize("group", ["", "g"])
def test_a_hold_ends_although_its_jobs_were_cancelled(store, group):
    store.add(*(ids := numbered(600)), group=group)
    put_aside(store, *store.fetch(1))
    store.cancel(*ids[:3])
    assert store.fetch() == []
    store.wait(1000)
    assert store.fetch(1) == ids[3:6]


class TestOrderedGroup:
    @pytest.fixture(autouse=True)
    def one_at_a_time(self, store):
        store.send(Configure("q", Limits(group_concurrency=1)))

    def test_jobs_that_waited_for_their_call_stay_ahead_of_newer_ones(self, store):
        store.add("z", "y", group="g")
        reply = store.exchange()
        assert (reply.claims, reply.next_due) == (None, store.now + 500)
        store.add(*"abcd", group="g")
        store.wait(500)
        store.run(*"zya")
        store.run(*"bcd")

    def test_a_call_starts_when_it_is_full_or_has_waited(self, store):
        for id in "abc":
            assert store.fetch() == []
            store.add(id, group="g")
        store.run(*"abc")
        store.add("d", group="g")
        assert store.fetch() == []
        store.wait(499)
        store.add("e", group="g")
        assert store.fetch() == []
        store.wait(1)
        store.run("d", "e")

    def test_no_job_passes_one_of_another_task(self, store):
        store.add("a", group="g")
        assert store.fetch() == []
        store.add("P", task="plain", group="g")
        store.add(*"bcd", group="g")
        for call in "a", "P", "bcd":
            store.run(*call)

    def test_a_call_that_fills_does_not_end_its_groups_hold(self, store):
        store.add("P", task="plain", group="g")
        store.retry(*store.fetch(), delay=300, hold="group")
        store.cancel("P")
        for id in "abc":
            store.add(id, group="g")
            assert store.fetch() == []
        store.wait(300)
        store.run(*"abc")

    def test_a_call_that_was_put_aside_keeps_its_slot_and_its_order(self, store):
        store.add("z", "a", group="g")
        store.add("P", task="plain", group="g")
        store.add(*"bcd", group="g")
        put_aside(store, *store.fetch())
        store.add(*"uvw", group="other")
        store.run(*"uvw")
        store.wait(1000)
        for call in "za", "P", "bcd":
            store.run(*call)
