"""Finding the inbox's rows without passing over those that were deleted.

While any transaction on the server stays open, no deleted row is cleaned up, and a scan from the
inbox's start gets slower with every job. A plain cursor will not do, since a row may commit after
one with a later serial. So a reader remembers the snapshot of its last look, and starts at the
first row that was written by a transaction which that snapshot could not see.
"""

import time
from typing import NamedTuple

from oxcart.store.contract.limits import PAGE
from oxcart.store.postgres.connection import Connection
from oxcart.store.postgres.schema import NOW
from oxcart.store.postgres.target import Target
from oxcart.store.postgres.values import array_sql, array_text, rows_of
from oxcart.store.sql.rows import UNLIMITED

MOST_ROWS = PAGE // 2
MOST_WEIGHT = 2 * PAGE
"""What one transaction takes in, counted in jobs."""
_LOOK_PAST = 200_000
"""How many rows of a backlog are searched for those that may pass it."""
_REST = 10
"""After that search, so many times its duration go by before the next."""

_SERVER = "CAST(date_part('epoch', pg_postmaster_start_time()) AS text)"
_MOMENT = f"""SELECT coalesce($1, {NOW}), {_SERVER}, CAST(pg_current_snapshot() AS text),
    (SELECT frozen FROM app_status)"""
# Adding 0 keeps the planner from finding the minimum by a scan of the primary key.
_START = f"""SELECT CASE WHEN {_SERVER} = $2 THEN least(
    $4,
    (SELECT min(serial + 0) FROM app_inbox WHERE writer >= pg_snapshot_xmax($3::pg_snapshot)),
    (SELECT min(serial + 0) FROM app_inbox
        WHERE writer = ANY(ARRAY(SELECT pg_snapshot_xip($3::pg_snapshot)))),
    (SELECT min(serial + 0) FROM app_inbox
        WHERE retry_at > 0 AND retry_at <= (SELECT coalesce($1, {NOW})))
) ELSE 0 END"""
_DUE = f"""FROM app_inbox WHERE serial >= ({_START}) AND retry_at <= coalesce($1, {NOW})
    AND (SELECT frozen FROM app_status) = 0 ORDER BY serial LIMIT $5"""
_ANY_ROW = f"SELECT serial, '', 0, weight, '', NULL, NULL {_DUE}"
_HAS_RECEIPT = "(SELECT 1 FROM app_receipt WHERE id = head.id)"
_ROWS = f"""SELECT serial, id, at, weight, queues, body, {_HAS_RECEIPT} FROM (
    SELECT *, sum(weight) OVER (ORDER BY serial ROWS UNBOUNDED PRECEDING) - weight AS earlier {_DUE}
) AS head WHERE earlier < {MOST_WEIGHT}"""
_OTHER_ROWS = f"""SELECT serial, id, at, weight, queues, CASE is_small WHEN 1 THEN body END,
    {_HAS_RECEIPT}
FROM (SELECT * {_DUE}) AS head
WHERE queues != ALL({array_sql("$6", numeric=False)}) ORDER BY serial LIMIT 100"""


class StoredRow(NamedTuple):
    serial: int
    id: str
    at: int
    weight: int
    queues: str
    body: bytes
    has_receipt: int | None


class Position(NamedTuple):
    """Every row that the snapshot could see, below the serial, is taken in or set aside."""

    server: str = ""
    """When the server started. A restart or a promotion makes the other fields invalid."""
    snapshot: str = "1:1:"
    serial: int = 0


class InboxPage(NamedTuple):
    now: int
    rows: list[StoredRow]
    is_full: bool
    position: Position
    """Where the reader may be once these rows have been taken in."""


class InboxReader:
    """Threads may share a reader, since an older position is slower to read from but safe."""

    def __init__(self, target: Target) -> None:
        self._moment, self._any_row, self._rows = map(target.qualify, (_MOMENT, _ANY_ROW, _ROWS))
        self._other_rows = target.qualify(_OTHER_ROWS)
        self._position = Position()
        self._rests_until = 0.0
        self._blocked: set[str] = set()

    def read(self, connection: Connection, now: int | None, limit: int) -> InboxPage:
        """One round trip, with whatever else is queued. `now` is the time on a test's clock."""
        return self._look(connection, self._rows, now, limit)

    def read_passing(
        self, connection: Connection, now: int | None, page: InboxPage
    ) -> list[StoredRow]:
        """Small rows after a full page that share no queue with an earlier row that stays."""
        if (started := time.monotonic()) < self._rests_until:
            return []
        # The search starts before the page, where a row may have been committed since.
        values = now, *self._position, _LOOK_PAST, array_text([*{r.queues for r in page.rows}])
        found = rows_of(connection.execute(self._other_rows, *values))
        self._rests_until = started + _REST * (time.monotonic() - started)
        blocked, passing, room = _queues_of(page.rows), [], MOST_WEIGHT
        for row in map(StoredRow._make, found):
            if row.body and room > 0 and blocked.isdisjoint(row.queues.split()):
                passing.append(row)
                room -= row.weight
            else:
                blocked.update(row.queues.split())
        self._blocked = blocked
        return passing

    def complete_until(self, page: InboxPage) -> dict[str, int]:
        """For each queue that seems to have rows after a full page: when the page ends."""
        return dict.fromkeys(self._blocked | _queues_of(page.rows), page.rows[-1].at)

    def peek(self, connection: Connection, now: int | None) -> tuple[int, bool]:
        """The time, and whether there is anything to take in."""
        page = self._look(connection, self._any_row, now, 1)
        if not page.rows:
            self.move_past(page)
        return page.now, bool(page.rows)

    def has_backlog(self, connection: Connection, now: int | None, limit: int) -> bool:
        """Whether a page would be full. It looks only if the last one was."""
        return self.has_more and self._look(connection, self._any_row, now, limit).is_full

    @property
    def has_more(self) -> bool:
        """Whether the last page that was taken in was full."""
        return self._position.serial != UNLIMITED

    def move_past(self, page: InboxPage) -> None:
        self._position = page.position

    def _look(self, connection: Connection, query: str, now: int | None, limit: int) -> InboxPage:
        position = self._position
        # The snapshot comes first, so it sees no row that the query does not.
        moment = connection.queue(self._moment, now)
        found = rows_of(connection.execute(query, now, *position, limit))
        ((its_time, server, snapshot, frozen),) = rows_of(moment.result)
        rows = list(map(StoredRow._make, found))
        is_full = len(rows) == limit or sum(row.weight for row in rows) >= MOST_WEIGHT
        if not frozen:
            position = Position(server, snapshot, rows[-1].serial + 1 if is_full else UNLIMITED)
        return InboxPage(its_time, rows, is_full, position)


def _queues_of(rows: list[StoredRow]) -> set[str]:
    return {queue for row in rows for queue in row.queues.split()}
