"""Putting jobs where they wait, and taking them out again."""

from collections import Counter
from collections.abc import Sequence

from oxcart.record import State
from oxcart.store.bookkeeping import JobExtras
from oxcart.store.sqlite.jobs import due_of, save_extras, save_state
from oxcart.store.sqlite.queues import add_to_count, limits_of, notify, notify_at
from oxcart.store.sqlite.rows import Job
from oxcart.store.sqlite.transaction import Transaction

BAND = 2**45
"""A ready job's place is its priority's band, and within that its number: counted up from the
middle, or down for a job that is handed back."""

_IN_LINE = """SELECT 1 FROM app_line INDEXED BY app_line_by_party
    WHERE queue = ?1 AND party = {group} AND grouped = 1"""
_OFFER_TURNS = f"""INSERT INTO app_turn SELECT ?1, column1, column2 FROM {{rows}}
    WHERE EXISTS ({_IN_LINE.format(group="column1")}) ON CONFLICT DO UPDATE SET turn = turn"""


def band_of(priority: int) -> int:
    return (100 - priority) * BAND + BAND // 2


def awaited_group(extras: JobExtras) -> str:
    """Empty for a job that needs no group slot: it has no group, or has its slot."""
    return "" if extras.started else extras.group


def has_line(tx: Transaction, queue: str, group: str) -> bool:
    return bool(tx.value(_IN_LINE.format(group="?2") + " LIMIT 1", queue, group))


def offer_turn(tx: Transaction, queue: str, group: str, turn: int = 0) -> None:
    turn = turn or tx.next_numbers()
    tx.run("INSERT OR IGNORE INTO app_turn VALUES (?, ?, ?)", queue, group, turn)
    notify(tx, queue, turn)


def offer_turns(tx: Transaction, queue: str, groups: list[str]) -> None:
    """To those of the groups that have jobs waiting."""
    first = tx.next_numbers(len(groups))
    if tx.run_for(_OFFER_TURNS, [queue], groups, range(first, first + len(groups))):
        notify(tx, queue, first)


def put_in_line(
    tx: Transaction, queue: str, ids: list[str], places: Sequence[int], group: str
) -> None:
    tx.run_for(
        "INSERT OR FAIL INTO app_line SELECT ?1, ?2 != '', column1, ?2, column2 FROM {rows}",
        [queue, group],
        places,
        ids,
    )
    add_to_count(tx, queue, "ready", len(ids))


def make_ready(tx: Transaction, queue: str, ids: list[str], priority: int, group: str) -> range:
    """Returns the jobs' places, for the caller to write in their rows."""
    first = tx.next_numbers(len(ids))
    place = band_of(priority) + first
    places = range(place, place + len(ids))
    put_in_line(tx, queue, ids, places, group)
    if group:
        offer_turn(tx, queue, group, first)
    else:
        notify(tx, queue, first)
    return places


def make_due(
    tx: Transaction, queue: str, ids: list[str], priority: int, group: str, due: int
) -> tuple[State, Sequence[int]]:
    if due <= tx.now:
        return "ready", make_ready(tx, queue, ids, priority, group)
    add_to_count(tx, queue, "delayed", len(ids))
    notify_at(tx, queue, due)
    return "delayed", [due] * len(ids)


def wait_until(tx: Transaction, job: Job, due: int) -> None:
    job.extras.due = due
    group = awaited_group(job.extras)
    state, places = make_due(tx, job.queue, [job.id], job.record.priority, group, due)
    save_state(tx, job, state, places[0])


def hand_back(tx: Transaction, job: Job) -> None:
    number = tx.next_numbers()
    save_state(tx, job, "ready", band_of(job.record.priority) - number)
    put_in_line(tx, job.queue, [job.id], [job.place], "")
    notify(tx, job.queue, number)


def block(tx: Transaction, job: Job) -> None:
    add_to_count(tx, job.queue, "blocked", 1)
    save_state(tx, job, "blocked", tx.now)


def leave_state(tx: Transaction, job: Job) -> None:
    add_to_count(tx, job.queue, job.state, -1)
    if job.state != "ready":
        return
    group = awaited_group(job.extras)
    tx.run(
        "DELETE FROM app_line WHERE queue = ? AND grouped = ? AND place = ?",
        job.queue,
        int(group != ""),
        job.place,
    )
    if group and not has_line(tx, job.queue, group):
        tx.run("DELETE FROM app_turn WHERE queue = ? AND party = ?", job.queue, group)


def free_slots(tx: Transaction, queue: str, jobs: list[Job]) -> None:
    """Of jobs that end, and whose `state` is still the one that they leave."""
    freed = Counter(
        job.extras.group
        for job in jobs
        if job.extras.group and (job.state == "running" or job.extras.started)
    )
    if not freed:
        return
    groups = list(freed)
    tx.run_for(
        """UPDATE app_slot SET used = used - column2 FROM (SELECT ?1 AS name, * FROM {rows})
        WHERE queue = name AND party = column1""",
        [queue],
        groups,
        list(freed.values()),
    )
    query = "DELETE FROM app_slot WHERE queue = ?1 AND party IN {rows} AND used <= 0"
    tx.run_for(query, [queue], groups)
    if limits_of(tx, queue).group_concurrency:
        offer_turns(tx, queue, groups)


def unblock_if_free(tx: Transaction, job: Job) -> None:
    """For a blocked job that may now have nothing to wait for."""
    if job.extras.behind or job.extras.waiting > 0:
        save_extras(tx, job)
    else:
        leave_state(tx, job)
        wait_until(tx, job, max(due_of(job), tx.now))
