"""Adds that take no lock: a row goes into the inbox, and the next request takes it in.

So producers do not wait for each other, and a caller's open transaction holds up nobody. Every
request that could notice the difference takes the inbox in first, as of when each row was written.

A request waits only for the rows that were committed before it, and is sent again for each page of
them, so that other requests are served in between. Order matters only within a queue, so a small
row may pass a backlog of other queues' rows.

A row that is sent twice is taken once, since its id gets a receipt.

The producer of a row cannot be told that a parent is missing. The row waits for it, since another
transaction may yet commit it, and is at last added as if the parent had been deleted.
"""

import logging
from typing import Any, NamedTuple

from msgspec import msgpack

from oxcart.errors import StoreError
from oxcart.model.ids import new_id
from oxcart.store.contract.enqueue import Add, Stage
from oxcart.store.contract.store import Request
from oxcart.store.postgres.inbox_reader import MOST_WEIGHT, StoredRow
from oxcart.store.postgres.schema import NOW
from oxcart.store.sql.inbox import TAKE_IN_EVERY, add_as_written, needs_no_answer
from oxcart.store.sql.requests.add import add, stage
from oxcart.store.sql.transaction import Transaction

log = logging.getLogger("oxcart.store")

MOST_JOBS = 64
MOST_BYTES = 1 << 15
"""The largest add that uses the inbox. For more, taking the lock costs less than a second write,
and keeps the producer from running ahead of the intake."""
_BYTES_A_JOB = 500
PRODUCERS_PAGES = 1 + TAKE_IN_EVERY * (1 + MOST_JOBS + MOST_BYTES // _BYTES_A_JOB) // MOST_WEIGHT
"""A producer takes in up to this many pages, which hold all that was added since the last did."""
_LONGEST_RETRY = 300_000
_WAIT_FOR_PARENT = 86_400_000
_NEEDS = "it needs "
"""How the error of a row starts when the row itself is sound."""

_BODY = msgpack.Decoder(tuple[Add | None, Stage | None])


class NewRow(NamedTuple):
    id: str
    weight: int
    body: bytes
    queues: str
    is_small: int


class Behind(NamedTuple):
    """The reply to a request that must see more of the inbox first. Send it in the request's
    place."""

    request: Request[Any]
    serial: int
    """The last row that it must see."""


def row_if_small(request: Add) -> NewRow | None:
    """The row for an add that may skip the lock."""
    # The first test saves encoding a request that cannot be small.
    if needs_no_answer(request, MOST_JOBS) and (row := row_for(request)).is_small:
        return row
    return None


def row_for(request: Add | Stage) -> NewRow:
    body = msgpack.encode((request, None) if isinstance(request, Add) else (None, request))
    sets = [jobs for plan in request.plans for jobs in plan.jobs]
    weight = 1 + sum(len(jobs.ids) for jobs in sets) + len(body) // _BYTES_A_JOB
    queues = " ".join(sorted({jobs.spec.queue for jobs in sets}))
    is_plain = isinstance(request, Add) and needs_no_answer(request, MOST_JOBS)
    return NewRow(new_id(), weight, body, queues, int(is_plain and len(body) <= MOST_BYTES))


def take_in(tx: Transaction, rows: list[StoredRow], *, is_last_try: bool) -> None:
    taken, removed = set[str](), []
    plain: list[tuple[int, Add]] = []
    for row in rows:
        if not (row.has_receipt or row.id in taken):
            request, page = _BODY.decode(row.body)
            if request and needs_no_answer(request, MOST_JOBS):
                plain.append((row.at, request))
            else:
                add_as_written(tx, plain)
                plain.clear()
                may_wait = not is_last_try and tx.now < row.at + _WAIT_FOR_PARENT
                if (absent := _apply(tx, row.at, request, page, may_wait)) is not None:
                    set_aside(tx, row, f"{_NEEDS}{absent!r}, which is not in the store")
                    continue
            taken.add(row.id)
        removed.append(row.serial)
    add_as_written(tx, plain)
    if removed:
        tx.run("DELETE FROM app_inbox WHERE serial IN {list}", removed)
    if taken:
        tx.run(f"INSERT INTO app_receipt SELECT value, {NOW} FROM {{list}}", list(taken))


def _apply(
    tx: Transaction, at: int, request: Add | None, page: Stage | None, may_wait: bool
) -> str | None:
    """Returns the parent or stage that the row lacks, if it could not be added."""
    if page:
        # A stage's lifetime starts now, so that a late intake leaves time for the rest of it.
        stage(tx, page)
    if not request:
        return None
    # A staged plan cannot wait, since its pages would expire and its jobs be lost.
    is_staged = any(plan.stage for plan in request.plans)
    now, tx.now = tx.now, at
    missing = add(tx, request, needs_parents=not is_staged).missing
    tx.now = now
    if missing and not may_wait:
        # The jobs die now, and not as of the row's time, so they are kept for all of `keep_dead`.
        missing = add(tx, request, needs_parents=False).missing
    return missing[0][1] if missing else None


def prepare_for_move(tx: Transaction) -> None:
    """Make the rows that wait for a parent due, since a move carries jobs and not rows."""
    query = "UPDATE app_inbox SET retry_at = 1 WHERE retry_at > 0 AND starts_with(error, ?)"
    tx.run(query, _NEEDS)


def refuse_to_leave_rows(tx: Transaction, table: str) -> None:
    [(rows, error)] = tx.rows("SELECT count(*), min(error) FROM app_inbox WHERE retry_at > 0")
    if rows:
        raise StoreError(
            f"the move would leave behind {rows:,} of the rows in {table}, which could not be "
            f"taken in, one because {error}; save and delete those that have an `error`, and "
            "move again"
        )


def set_aside(tx: Transaction, row: StoredRow, reason: str) -> None:
    """The row stays for a later try, and holds up no other."""
    wait = min(max(tx.now - row.at, 1000), _LONGEST_RETRY)
    query = "UPDATE app_inbox SET retry_at = ?, error = ? WHERE serial = ?"
    tx.run(query, tx.now + wait, reason[:1000], row.serial)
    log.error(
        "row %d stays in the inbox, to be tried in %d s: %s", row.serial, wait // 1000, reason
    )
