"""Fetching: make due jobs ready, then claim from the active queues within their limits."""

from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import TypeVar

from oxcart.model.records import Metadata, Record
from oxcart.store.contract.bookkeeping import StoredMetadata
from oxcart.store.contract.consume import ClaimedJobs, Fetch
from oxcart.store.contract.limits import FETCH_BYTES, PAGE
from oxcart.store.sql.rows import UNLIMITED, decode, encode
from oxcart.store.sql.rules.bulk_calls import CallBuilder
from oxcart.store.sql.rules.finish import end_cancelled
from oxcart.store.sql.rules.groups import (
    Popped,
    expect_pop,
    next_rested,
    pop_ready,
    recall_rested,
    start_in_group,
)
from oxcart.store.sql.rules.jobs import THESE_JOBS, load_payload, load_running, stand_in_for_lost
from oxcart.store.sql.rules.queues import add_to_count, count_of, limits_of
from oxcart.store.sql.rules.rates import log_starts, rate_allowance
from oxcart.store.sql.rules.running_calls import RunningCalls
from oxcart.store.sql.rules.updates import load_checkpoint
from oxcart.store.sql.rules.waiting import (
    awaited_group,
    leave_state,
    make_ready,
    rank_of,
    wait_until,
)
from oxcart.store.sql.transaction import Transaction

MOST_SHARES = 4
"""Sharing a fetch between more queues than this would make each share too small to be efficient."""

_FOR_CLAIM = f"""SELECT json_group_array(id), printf('[%s]', group_concat(record, ',')),
    printf('{{%s}}',
        group_concat(json_quote(id) || ':' || extras, ',') FILTER (WHERE extras IS NOT NULL)
    ) FROM {THESE_JOBS}"""
_VISITS = "SELECT name, visit_at FROM app_queue WHERE visit_at IS NOT NULL"
_SAVE_CLAIM = """INSERT INTO app_claim (holder, number, queue, started_at, size, ids, groups)
    VALUES (?, ?, ?, ?, ?, ?, ?)"""

AnyMetadata = TypeVar("AnyMetadata", bound=Metadata)


def _next_delayed(tx: Transaction, queue: str) -> int:
    if not count_of(tx, queue, "delayed"):
        return 0
    query = """SELECT place FROM app_job
        WHERE queue = ? AND state = 'delayed' AND state != 'ready' ORDER BY place LIMIT 1"""
    return tx.value(query, queue) or 0


def _promote(tx: Transaction, queue: str) -> int:
    """Make due jobs ready. Returns when the next delayed job is due."""
    next_due = _next_delayed(tx, queue)
    if not next_due or next_due > tx.now:
        return next_due
    ids = tx.ids(
        """SELECT id FROM app_job
        WHERE queue = ? AND state = 'delayed' AND state != 'ready' AND place <= ?
        ORDER BY place, id LIMIT ?""",
        queue,
        tx.now,
        PAGE,
    )
    records, metadata = read_for_claim(tx, queue, ids, dict[str, StoredMetadata])
    groups = {id: awaited_group(each) for id, each in metadata.items()}
    priorities = {
        id: rank_of(record.priority, metadata.get(id))
        for id, record in zip(ids, records, strict=True)
    }
    if orders := {id: each.call_order for id, each in metadata.items() if each.call_order}:
        ids.sort(key=lambda id: orders.get(id, 0))
    places: list[int] = []
    for (priority, group), alike in groupby(ids, lambda id: (priorities[id], groups.get(id, ""))):
        places += make_ready(tx, queue, list(alike), priority, group)
    add_to_count(tx, queue, "delayed", -len(ids))
    query = """UPDATE app_job AS job SET state = 'ready', place = given.value
        FROM {map} WHERE job.id == given.key"""
    tx.run(query, dict(zip(ids, places, strict=True)))
    return _next_delayed(tx, queue)


def read_for_claim(
    tx: Transaction, queue: str, ids: list[str], kind: type[dict[str, AnyMetadata]]
) -> tuple[list[Record], dict[str, AnyMetadata]]:
    """The jobs' records, and by id the metadata of those that have any, in the order of `ids`."""
    ((listed_ids, listed_records, listed_metadata),) = tx.rows(_FOR_CLAIM, ids)
    found, records = decode(listed_ids or "[]", list[str]), decode(listed_records, list[Record])
    metadata = decode(listed_metadata, kind)
    if found == ids:
        return records, metadata
    by_id = dict(zip(found, records, strict=True))
    if by_id.keys() != set(ids):
        stand_in_for_lost(tx, queue, ids)
        return read_for_claim(tx, queue, ids, kind)
    return [by_id[id] for id in ids], {id: metadata[id] for id in ids if id in metadata}


def _queue_allowance(tx: Transaction, queue: str, has_bulk: bool) -> tuple[int, int]:
    """How many jobs may start in the queue and, if a rate or hold allows none, when one will."""
    settings, limits = tx.queue(queue), limits_of(tx, queue)
    if settings.paused:
        return 0, 0
    if settings.held_until > tx.now:
        return 0, settings.held_until
    room = limits.concurrency - count_of(tx, queue, "running") if limits.concurrency else UNLIMITED
    if has_bulk and limits.concurrency:
        room += RunningCalls(tx, queue).extra_jobs("calls")
    if room <= 0 or not limits.rate:
        return max(room, 0), 0
    allowed, again = rate_allowance(tx, queue, limits.rate)
    return min(room, allowed), again


def _may_start(
    tx: Transaction, queue: str, id: str, metadata: Metadata, took_slot: bool, any_resting: bool
) -> bool:
    """A job may have expired, or be a retry whose group must not start anything now."""
    if 0 < metadata.expires_at <= tx.now:
        end_cancelled(tx, load_running(tx, queue, id), "expired")
        return False
    if took_slot or not metadata.group:
        return True
    _, again = start_in_group(tx, queue, metadata.group, 1, any_resting)
    if again:
        job = load_running(tx, queue, id)
        leave_state(tx, job)
        wait_until(tx, job, again)
    return not again


def _start(
    tx: Transaction, queue: str, popped: Popped, any_resting: bool, bare_records: list[Record]
) -> ClaimedJobs:
    ids, took_slot = popped.ids, popped.took_slot
    add_to_count(tx, queue, "ready", -len(ids))
    add_to_count(tx, queue, "running", len(ids))
    if len(bare_records) == len(ids):
        return ClaimedJobs(ids, bare_records)
    records, all_metadata = read_for_claim(tx, queue, ids, dict[str, Metadata])
    started = ClaimedJobs(ids, records, all_metadata)
    if not all_metadata:
        return started
    if held_back := {
        id
        for id, metadata in all_metadata.items()
        if (metadata.expires_at or (metadata.group and id not in took_slot))
        and not _may_start(tx, queue, id, metadata, id in took_slot, any_resting)
    }:
        started.ids = [id for id in ids if id not in held_back]
        started.records = [r for id, r in zip(ids, records, strict=True) if id not in held_back]
        started.metadata = {id: each for id, each in all_metadata.items() if id not in held_back}
    return started


class _FetchState:
    def __init__(self, tx: Transaction, consumer: str, fetch: Fetch) -> None:
        self.tx = tx
        self.consumer = consumer
        self.fetch = fetch
        self.claims = ClaimedJobs()
        self.slots_left = min(fetch.limit, PAGE)
        self._left_out: set[str] = set()
        self._bytes_left = 0 if fetch.ahead else FETCH_BYTES

    def _fill_in(self, started: ClaimedJobs) -> None:
        """Read the arguments and checkpoints that are stored apart, while the reply has room."""
        for id, record in zip(started.ids, started.records, strict=True):
            if not record.args:
                record.args = self._read_large(load_payload, id)
        for id, metadata in started.metadata.items():
            if metadata.saved_bytes:
                metadata.saved = self._read_large(load_checkpoint, id)
        if self._left_out:
            self.claims.left_out += [id for id in started.ids if id in self._left_out]

    def _read_large(self, load: Callable[[Transaction, str], str], id: str) -> str:
        if self._bytes_left <= 0:
            self._left_out.add(id)
            return ""
        value = load(self.tx, id)
        self._bytes_left -= len(value)
        return value

    def start_jobs(self, queue: str, limit: int, any_resting: bool) -> tuple[int, bool]:
        tx = self.tx
        if tasks := self.fetch.bulk.get(queue):
            read = partial(read_for_claim, tx, queue, kind=dict[str, StoredMetadata])
            builder = CallBuilder(tx, queue, self.fetch, read, any_resting)
            popped, slots, bare_records = builder.pop(limit), builder.calls, builder.bare_records
        else:
            popped, slots, bare_records = pop_ready(tx, queue, limit, any_resting), limit, []
        if not popped.ids:
            return 0, popped.more
        started = _start(tx, queue, popped, any_resting, bare_records)
        self._fill_in(started)
        size = len(started.ids)
        self.slots_left -= min(size, slots)
        if size:
            groups = {
                id: metadata.group for id, metadata in started.metadata.items() if metadata.group
            }
            groups |= popped.took_slot  # The placeholder for a lost row has no metadata.
            row = self.consumer, self.fetch.token, queue, tx.now, size, encode(started.ids)
            tx.run(_SAVE_CLAIM, *row, encode(groups))
            log_starts(tx, queue, limits_of(tx, queue).rate, size)
            self.claims.ids += started.ids
            self.claims.records += started.records
            self.claims.metadata |= started.metadata
        if tasks and len(self.claims.ids) >= self.fetch.enough_jobs:
            self.slots_left = 0
        # A job that did not start may have given its group's slot to another.
        return size, popped.more or size < len(popped.ids)

    def visit(self, queue: str, limit: int) -> bool:
        """Returns whether the queue has more that could start now."""
        tx = self.tx
        expect_pop(tx, queue, limit)
        next_due, rested_at = _promote(tx, queue), recall_rested(tx, queue)
        has_bulk = queue in self.fetch.bulk
        room, again = _queue_allowance(tx, queue, has_bulk)
        more = False
        if room > 0:
            started, more = self.start_jobs(queue, min(limit, room), rested_at > 0)
            if started == room or has_bulk:
                room, again = _queue_allowance(tx, queue, has_bulk)
                more = more and room > 0
            if rested_at or has_bulk or limits_of(tx, queue).group_rate:
                next_due, rested_at = _next_delayed(tx, queue), next_rested(tx, queue)
        times = [tx.next_numbers()] if more else filter(None, (again, next_due, rested_at))
        tx.queue(queue).visit_at = min(times, default=None)
        return more


def _is_served(tx: Transaction, queue: str, fetch: Fetch) -> bool:
    if fetch.queues is None:
        return queue not in fetch.exclude and not limits_of(tx, queue).external
    return queue in fetch.queues


def _active_queues(tx: Transaction, until: int) -> list[tuple[int, str]]:
    stored = tx.rows(_VISITS)
    times = dict(stored) | {name: queue.visit_at for name, queue in tx.queues.items()}
    return sorted((at, name) for name, at in times.items() if at is not None and at <= until)


def next_visit(tx: Transaction, fetch: Fetch) -> int:
    times = (time for time, queue in _active_queues(tx, UNLIMITED) if _is_served(tx, queue, fetch))
    return next((max(time, tx.now) for time in times), 0)


def _needs_free_slots(tx: Transaction, queue: str, fetch: Fetch) -> bool:
    limits = limits_of(tx, queue)
    is_limited = limits.concurrency or limits.rate or limits.group_concurrency or limits.group_rate
    return bool(is_limited or queue in fetch.bulk) and _is_served(tx, queue, fetch)


def expect_claim(tx: Transaction) -> None:
    tx.expect(_VISITS)


def claim(tx: Transaction, consumer: str, fetch: Fetch) -> ClaimedJobs | None:
    """Returns None if the fetch is declined."""
    work, limit = _FetchState(tx, consumer, fetch), min(fetch.limit, PAGE)
    queues = [queue for _, queue in _active_queues(tx, tx.now)]
    if fetch.ahead and any(_needs_free_slots(tx, queue, fetch) for queue in queues):
        return None
    for share in (-(-limit // max(1, min(len(queues), MOST_SHARES))), limit):
        unfinished = []
        for queue in queues:
            left = work.slots_left
            if left == 0 and limit > 0:
                break
            if _is_served(tx, queue, fetch) and work.visit(queue, min(share, left)):
                unfinished.append(queue)
        if not work.slots_left:
            break
        queues = unfinished
    return work.claims
