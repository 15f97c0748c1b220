"""Moving jobs into and out of the states in which they wait: ready, delayed and blocked."""

from collections import Counter
from collections.abc import Sequence
from itertools import count, groupby, repeat
from operator import attrgetter

from oxcart.model.records import State
from oxcart.store.contract.bookkeeping import StoredMetadata
from oxcart.store.sql.rows import JobRow, Row, decode
from oxcart.store.sql.rules.jobs import due_of, save_job, save_state
from oxcart.store.sql.rules.queues import add_to_count, limits_of, notify, notify_at
from oxcart.store.sql.transaction import Transaction

BAND = 2**45
"""Each priority has a band of this many places. Ready jobs are numbered up from the middle of their
band, and handed-back jobs down."""

_WAITING_TERMS = attrgetter("record.queue", "record.priority", "metadata.group", "metadata.due")
_IN_READY_LIST = """(SELECT place FROM app_line INDEXED BY app_line_by_party
    WHERE queue = {} AND party = {} AND party != '' ORDER BY place LIMIT 1) IS NOT NULL"""
_HAS_READY_JOBS = f"SELECT {_IN_READY_LIST.format('?', '?')}"
_WITH_READY_JOBS = f"""SELECT json_group_array(column1) FROM (SELECT ? AS name) AS own, {{rows}}
    WHERE {_IN_READY_LIST.format("name", "column1")}"""


def band_of(priority: float) -> int:
    return int((100 - priority) * BAND) + BAND // 2


def rank_of(priority: int, metadata: StoredMetadata | None) -> float:
    """Jobs that go first are numbered up from the start of their band, so they keep their order."""
    return priority + 0.5 if metadata and metadata.goes_first else priority


def awaited_group(metadata: StoredMetadata) -> str:
    """Empty for a job that needs no group slot: it has no group, or has its slot."""
    return "" if metadata.started else metadata.group


def update_groups(tx: Transaction, queue: str, rows: list[Row]) -> None:
    """Each row is a group, the change in its used slots, and a turn to take if it has none."""
    query = """INSERT INTO app_party SELECT ?, * FROM {rows} WHERE true
        ON CONFLICT (queue, party) DO UPDATE SET slots = app_party.slots + excluded.slots,
            turn = coalesce(nullif(app_party.turn, 0), excluded.turn)
        WHERE excluded.slots != 0 OR app_party.turn = 0"""
    tx.write(query, rows, queue)


def offer_turn(tx: Transaction, queue: str, group: str, turn: int) -> None:
    update_groups(tx, queue, [(group, 0, turn)])
    notify(tx, queue, turn)


def offer_turns(tx: Transaction, queue: str, groups: list[str]) -> None:
    turns = _new_turns(tx, queue, groups)
    update_groups(tx, queue, [(group, 0, turn) for group, turn in turns.items()])


def _new_turns(tx: Transaction, queue: str, groups: list[str]) -> dict[str, int]:
    """Turns for those of the groups that have jobs waiting."""
    parts = tx.rows_for(_WITH_READY_JOBS, list(zip(groups)), queue)
    waiting = [group for (part,) in parts for group in decode(part or "[]", list[str])]
    first = tx.next_numbers(len(waiting))
    if waiting:
        notify(tx, queue, first)
    return dict(zip(waiting, count(first)))


def add_to_ready_list(
    tx: Transaction, queue: str, ids: list[str], places: Sequence[int], group: str
) -> None:
    if group:
        query = "INSERT INTO app_line SELECT ?, 1, * FROM {rows}"
        tx.write(query, zip(places, repeat(group), ids), queue)
    else:
        query = "INSERT INTO app_line SELECT ?, 0, column1, '', column2 FROM {rows}"
        tx.write(query, zip(places, ids, strict=True), queue)
    add_to_count(tx, queue, "ready", len(ids))
    if places and not group and places[0] < (stored := tx.queue(queue)).head:
        stored.head = places[0]


def make_ready(tx: Transaction, queue: str, ids: list[str], priority: float, group: str) -> range:
    """Returns the jobs' places, for the caller to write in their rows."""
    first = tx.next_numbers(len(ids))
    place = band_of(priority) + first
    places = range(place, place + len(ids))
    add_to_ready_list(tx, queue, ids, places, group)
    if group:
        update_groups(tx, queue, [(group, 0, first)])
    notify_at(tx, queue, first)
    return places


def make_due(
    tx: Transaction, queue: str, ids: list[str], priority: int, group: str, due: int
) -> tuple[State, Sequence[int]]:
    if due <= tx.now:
        return "ready", make_ready(tx, queue, ids, priority, group)
    add_to_count(tx, queue, "delayed", len(ids))
    notify_at(tx, queue, due)
    return "delayed", [due] * len(ids)


def wait_until(tx: Transaction, job: JobRow, due: int) -> None:
    job.metadata.due = due
    group = awaited_group(job.metadata)
    state, places = make_due(tx, job.queue, [job.id], job.record.priority, group, due)
    save_state(tx, job, state, places[0])


def wait_in_order(tx: Transaction, jobs: list[JobRow]) -> None:
    """Make jobs ready or delayed. They must have their `due` set, and hold no group slot."""
    for (queue, priority, group, due), alike in groupby(jobs, _WAITING_TERMS):
        together = list(alike)
        state, places = make_due(tx, queue, [job.id for job in together], priority, group, due)
        for job, place in zip(together, places, strict=True):
            save_state(tx, job, state, place)


def hand_back(tx: Transaction, job: JobRow) -> None:
    number = tx.next_numbers()
    save_state(tx, job, "ready", band_of(job.record.priority) - number)
    add_to_ready_list(tx, job.queue, [job.id], [job.place], "")
    notify(tx, job.queue, number)


def block(tx: Transaction, job: JobRow) -> None:
    add_to_count(tx, job.queue, "blocked", 1)
    save_state(tx, job, "blocked", tx.now)


def leave_state(tx: Transaction, job: JobRow) -> None:
    add_to_count(tx, job.queue, job.state, -1)
    if job.state != "ready":
        return
    group = awaited_group(job.metadata)
    query = f"DELETE FROM app_line WHERE queue = ? AND grouped = {int(group != '')} AND place = ?"
    tx.run(query, job.queue, job.place)
    if group and not tx.value(_HAS_READY_JOBS, job.queue, group):
        tx.run("UPDATE app_party SET turn = 0 WHERE queue = ? AND party = ?", job.queue, group)


def expect_free_slots(tx: Transaction, queue: str, groups: list[str]) -> None:
    if groups and limits_of(tx, queue).group_concurrency:
        tx.expect_for(_WITH_READY_JOBS, zip(dict.fromkeys(groups)), queue)


def free_slots(tx: Transaction, queue: str, groups: list[str]) -> None:
    """Free one slot for each time that a group is listed."""
    freed = Counter(groups)
    turns = _new_turns(tx, queue, list(freed)) if limits_of(tx, queue).group_concurrency else {}
    rows: list[Row] = [(group, -slots, turns.get(group, 0)) for group, slots in freed.items()]
    update_groups(tx, queue, rows)


def unblock_if_free(tx: Transaction, job: JobRow) -> None:
    """Release a blocked job if it has nothing left to wait for."""
    if job.metadata.behind or job.metadata.waiting > 0:
        save_job(tx, job)
    else:
        leave_state(tx, job)
        wait_until(tx, job, max(due_of(job), tx.now))
