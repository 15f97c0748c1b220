import heapq
import random

from oxcart.model.records import Window
from oxcart.store.contract.rate_limits import Acquire, Hold

RATE = Window(10, 1000)


def acquire(store, amount, ticket=0, name="api"):
    return store.send(Acquire(name, RATE, amount, ticket))


def test_amounts_are_granted_until_the_window_is_full(store):
    assert [acquire(store, amount).wait for amount in (4, 6, 1)] == [0, 0, 1000]
    assert acquire(store, 10, name="other").wait == 0


def test_a_large_amount_is_not_overtaken(store):
    acquire(store, 5)
    large, small = acquire(store, 10), acquire(store, 1)
    assert (large.wait, small.wait) == (1000, 2000)
    store.wait(1000)
    assert acquire(store, 1, small.ticket).wait == 1000
    assert acquire(store, 10, large.ticket).wait == 0


def test_a_hold_delays_the_reservations_that_are_made_already(store):
    _, first, second = (acquire(store, 10) for _ in range(3))
    for _ in range(3):
        store.send(Hold("api", RATE, 5000))
    store.wait(1000)
    waits = [acquire(store, 10, each.ticket).wait for each in (first, second)]
    assert waits == [5000, 6000]
    assert acquire(store, 1).wait == 7000


def test_late_tickets_never_exceed_the_rate(store):
    chance, granted = random.Random(1), []
    arrivals = [(store.now + chance.randrange(3000), chance.randint(1, 10), 0) for _ in range(40)]
    heapq.heapify(arrivals)
    while arrivals:
        store.clock.now, amount, ticket = heapq.heappop(arrivals)
        if (reply := acquire(store, amount, ticket)).wait:
            late = chance.choice([0, 5, 2500])
            heapq.heappush(arrivals, (store.now + reply.wait + late, amount, reply.ticket))
        else:
            granted.append((store.now, amount))
    for start, _ in granted:
        assert sum(amount for at, amount in granted if start <= at < start + 1000) <= 10


def test_an_abandoned_line_is_dropped_after_a_window_with_no_grant(store):
    *_, old = (acquire(store, 10) for _ in range(20))
    new = acquire(store, 10)
    assert (new.wait, new.recheck) == (20_000, 2000)
    store.wait(1999)
    assert acquire(store, 10, new.ticket).recheck == 1
    store.wait(1)
    assert acquire(store, 10, new.ticket).wait == 0
    assert [acquire(store, 10, ticket).wait for ticket in (old.ticket, 0)] == [1000, 2000]


def test_a_line_that_is_in_use_or_held_is_kept(store):
    _, first, second, _, last = (acquire(store, 10) for _ in range(5))
    store.wait(2500)
    assert acquire(store, 10, first.ticket).wait == 0
    store.send(Hold("api", RATE, 5000))
    store.wait(4000)
    assert [acquire(store, 10, each.ticket).wait for each in (second, last)] == [1000, 2500]


def test_a_ticket_from_a_line_that_has_expired_is_a_new_arrival(store):
    for _ in range(20):
        acquire(store, 10)
    store.wait(2000)
    acquire(store, 10)
    ticket = acquire(store, 10).ticket
    store.wait(2000)
    assert acquire(store, 10, ticket).wait == 0


def test_callers_of_one_name_share_the_ticket_that_was_left(store):
    def ask(caller):
        return store.send(Acquire("api", RATE, 10, caller=caller, patience=1000)).wait

    assert [ask("a") for _ in range(5)] == [0, 1000, 2000, 2000, 2000]
    assert [ask("b"), acquire(store, 10).wait] == [3000, 4000]
    store.wait(1500)
    assert [ask("a") for _ in range(3)] == [500, 3500, 3500]
