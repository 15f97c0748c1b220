"""Serving requests with the SQL engine: the inbox first, then the requests, then a commit."""

from collections.abc import Callable, Sequence
from typing import Any

from oxcart.model.records import END_STATES
from oxcart.store.contract.consume import Announce, Exchange, Held, Leave, Renew, Sweep
from oxcart.store.contract.enqueue import Added
from oxcart.store.contract.operate import Configure, Erase, ReserveKey
from oxcart.store.contract.rate_limits import Acquire, Hold
from oxcart.store.contract.reads import (
    GetFinalResults,
    GetJob,
    GetParents,
    GetResults,
    IsKeyReserved,
    ListConsumers,
    ListQueues,
    ListSchedules,
    ListUnannounced,
    Now,
)
from oxcart.store.contract.schedules import PauseSchedule, RegisterRelease, SaveSchedules, Tick
from oxcart.store.contract.steps import GetNamedSteps, GetSteps, RecordSteps
from oxcart.store.contract.store import Clock, Request
from oxcart.store.contract.transfer import Freeze, GetMove, Thaw, Vacate, frozen_error
from oxcart.store.postgres import inbox, labels
from oxcart.store.postgres.connection import Connection
from oxcart.store.postgres.database import Database, TransientError
from oxcart.store.postgres.dialect import PostgresDialect
from oxcart.store.postgres.inbox import Behind
from oxcart.store.postgres.inbox_reader import MOST_ROWS, InboxPage, InboxReader, StoredRow
from oxcart.store.postgres.notifier import Notifier
from oxcart.store.postgres.schema import NOW
from oxcart.store.postgres.transactions import (
    begin_read,
    begin_write,
    commit,
    guarded,
    remove_old_receipts,
)
from oxcart.store.postgres.values import rows_of
from oxcart.store.sql.inbox import TAKE_IN_EVERY
from oxcart.store.sql.operations import expect, serve
from oxcart.store.sql.rules.claim import MOST_SHARES
from oxcart.store.sql.rules.jobs import STATE, THESE_JOBS
from oxcart.store.sql.transaction import Transaction

_WITHOUT_INBOX = {Now, Renew, Held, Leave, ListConsumers, GetMove}
"""Requests whose replies new jobs cannot change."""
_WITH_ONE_PAGE = {
    *_WITHOUT_INBOX,
    *(Exchange, Sweep, Tick, Announce, ListUnannounced, Acquire, Hold),
    *(GetParents, GetResults, GetSteps, GetNamedSteps, RecordSteps),
    *(Configure, Erase, ReserveKey, IsKeyReserved),
    *(RegisterRelease, ListSchedules, SaveSchedules, PauseSchedule),
}
"""Requests that do not wait for the rest of a large inbox, since workers repeat them, or they are
about running jobs or settings."""
_CHANGING_STATUS = {Renew, Freeze, Thaw, Vacate, Erase}
_TIDY_EVERY = 10_000
_ERASE_TIMEOUT = 3600
_STATE_OF = f"SELECT {STATE} FROM app_job AS job WHERE id = ?"
_COUNT_JOBS = f"SELECT count(*) FROM {THESE_JOBS}"
_ADD = f"""INSERT INTO app_inbox (id, at, weight, body, queues, is_small)
    SELECT $1, coalesce($6, {NOW}), $2, $3, $4, $5 FROM app_status WHERE frozen = 0
    RETURNING serial, (SELECT attended FROM app_status)"""

_Sent = Request[Any] | Behind


class Engine:
    """Each public method is one kind of transaction, for a transactor to run."""

    def __init__(
        self, database: Database, inbox_reader: InboxReader, notifier: Notifier, clock: Clock | None
    ) -> None:
        self._database = database
        self._inbox = inbox_reader
        self._notifier = notifier
        self._clock: Callable[[], int | None] = clock or (lambda: None)
        self._tidied_at = 0
        self._last_queues: list[str] = []
        """Those that the last exchange used. The next will likely need them, so it asks ahead."""
        self._add = database.target.qualify(_ADD)

    def add(self, connection: Connection, rows: list[inbox.NewRow]) -> list[Added]:
        """Add to the inbox in one round trip. A row's id makes a repeat harmless."""
        with guarded(self._database, connection):
            connection.queue("BEGIN ISOLATION LEVEL READ COMMITTED")
            inserts = [connection.queue(self._add, *row, self._clock()) for row in rows]
            connection.queue("COMMIT")
            # Commits that notify are serialised, so this stays out of the one that waits for the
            # disk.
            self._notifier.queue_notice(connection)
            connection.flush()
        self._notifier.notify()
        stored = [row for insert in inserts for row in rows_of(insert.result)]
        if len(stored) < len(rows):  # A thaw may come between two of the inserts.
            raise frozen_error(str(self._database))
        if any(serial % TAKE_IN_EVERY == 0 for serial, _ in stored):
            self._try_to_take_in(connection)
        return [Added(unattended=not attended) for _, attended in stored]

    def read(self, connection: Connection, requests: list[Request[Any]]) -> list[Any]:
        with guarded(self._database, connection):
            tx = Transaction(begin_read(self._database, connection), 0)
            tx.now, has_rows = self._inbox.peek(connection, self._clock())
            if not has_rows or self._may_skip_inbox(connection, tx, requests):
                replies = [serve(tx, request, str(self._database)) for request in requests]
                connection.execute("COMMIT")
                return replies
            connection.queue("ROLLBACK")
        return self.write(connection, requests)

    def write(self, connection: Connection, requests: Sequence[_Sent]) -> list[Any]:
        tried: list[StoredRow] = []
        try:
            return self._write(connection, requests, tried, MOST_ROWS, lets_pass=True)
        except Exception as error:
            if not (tried and self._database.is_requests_fault(error)):
                raise
        # One of the inbox's rows may be at fault, and would then fail every request.
        for _ in tried:
            self._take_in_one(connection)
        return self._write(connection, requests, [], MOST_ROWS)

    def _may_skip_inbox(
        self, connection: Connection, tx: Transaction, reads: list[Request[Any]]
    ) -> bool:
        if _WITHOUT_INBOX.issuperset(map(type, reads)):
            return True
        # One page of a backlog would only slow them, and a consumer may send hundreds in a row.
        has_backlog = self._inbox.has_backlog(connection, self._clock(), MOST_ROWS)
        return has_backlog and all(_needs_one_page(tx, read) for read in reads)

    def _try_to_take_in(self, connection: Connection) -> None:
        """The rows are stored already, so a failure here must not fail the adds."""
        try:
            for _ in range(inbox.PRODUCERS_PAGES):
                self.write(connection, [])
                if not self._inbox.has_more:
                    return
        except Exception:
            inbox.log.debug("the inbox was left for a later request", exc_info=True)

    def _take_in_one(self, connection: Connection) -> None:
        tried: list[StoredRow] = []
        try:
            self._write(connection, [], tried, 1)
        except Exception as error:
            if not (tried and self._database.is_requests_fault(error)):
                raise
            with guarded(self._database, connection):
                tx = Transaction(begin_write(self._database, connection), 0)
                tx.now = self._now(tx)
                inbox.set_aside(tx, tried[0], f"{type(error).__name__}: {error}")
                connection.execute("COMMIT")

    def _write(
        self,
        connection: Connection,
        sent: Sequence[_Sent],
        tried: list[StoredRow],
        most_rows: int,
        *,
        lets_pass: bool = False,
    ) -> list[Any]:
        """Fills `tried` with the rows of the inbox that it tries to take in."""
        requests = list(map(_request_of, sent))
        kinds = set(map(type, requests))
        is_moving_out = Freeze in kinds and any(map(_freezes_source, requests))
        with guarded(self._database, connection):
            dialect = begin_write(self._database, connection)
            tx = Transaction(dialect, 0)
            if Freeze in kinds:
                # This waits for the transactions that have added a row and have yet to commit it.
                tx.run("LOCK TABLE app_inbox IN SHARE MODE")
            if is_moving_out:
                inbox.prepare_for_move(tx)
            for request in requests:
                expect(tx, request)
            for queue in self._last_queues if Exchange in kinds else ():
                tx.expect_queue(queue)
            page = None
            if not (kinds and kinds <= _WITHOUT_INBOX):
                page = self._inbox.read(connection, self._clock(), most_rows)
                tried += page.rows
            tx.now = page.now if page else self._now(tx)
            has_more = bool(page and page.is_full)
            if page and has_more:
                if lets_pass:
                    tried += self._inbox.read_passing(connection, self._clock(), page)
                tx.complete_until = self._inbox.complete_until(page)
            behind = [_behind(tx, each, page) for each in sent]
            served = [each for each, waits in zip(requests, behind, strict=True) if not waits]
            # Rows that came after a freeze was sent would be left behind, so it needs them too.
            if is_outrun := has_more and Freeze in map(type, served):
                served = []
            inbox.take_in(tx, tried, is_last_try=is_moving_out)
            if is_moving_out and not has_more:
                inbox.refuse_to_leave_rows(tx, self._database.target.qualify("app_inbox"))
            replies, should_wake = self._serve(connection, dialect, tx, tried, served)
            if Sweep in kinds and not has_more:
                self._tidy(dialect, tx.now)
            if should_wake:
                self._notifier.queue_notice(connection)
            commit(self._database, connection, dialect)
        if page:
            self._inbox.move_past(page)
        if should_wake:
            self._notifier.notify()
        if is_outrun:
            raise TransientError("jobs are being added faster than it can take them in")
        for request, reply in zip(served, replies, strict=True):
            if has_more and isinstance(request, Exchange | Sweep):
                reply.backlog = True
        in_turn = iter(replies)
        return [each or next(in_turn) for each in behind]

    def _serve(
        self,
        connection: Connection,
        dialect: PostgresDialect,
        tx: Transaction,
        rows: list[StoredRow],
        requests: list[Request[Any]],
    ) -> tuple[list[Any], bool]:
        """`tx` has taken in `rows`. Returns the replies, and whether to wake waiting fetches."""
        replies = []
        if rows and requests and type(requests[0]) is Exchange and not tx.todo:
            # The exchange carries on with what the intake has read, and often claims all that it
            # added. Other consumers then have nothing to be woken for.
            added_to, tx.should_wake = list(tx.queues.values()), False
            replies.append(self._serve_one(tx, requests[0]))
            tx.should_wake |= any(queue.visit_at is not None for queue in added_to)
        tx.finish()
        should_wake, complete_until = tx.should_wake, tx.complete_until
        for request in requests[len(replies) :]:
            tx = Transaction(dialect, tx.now)
            tx.complete_until = complete_until
            expect(tx, request)
            replies.append(self._serve_one(tx, request))
            tx.finish()
            should_wake |= tx.should_wake
            if type(request) in _CHANGING_STATUS:
                _update_status(connection, Transaction(dialect, tx.now), request)
        return replies, should_wake

    def _serve_one(self, tx: Transaction, request: Request[Any]) -> Any:
        reply = serve(tx, request, str(self._database))
        if type(request) is Exchange and tx.queues:
            self._last_queues = list(tx.queues)[:MOST_SHARES]
        return reply

    def _tidy(self, dialect: PostgresDialect, now: int) -> None:
        if abs(now - self._tidied_at) > _TIDY_EVERY:
            self._tidied_at = now
            remove_old_receipts(dialect)
            dialect.run(labels.REMOVE_UNUSED, ())

    def _now(self, tx: Transaction) -> int:
        return self._clock() or int(tx.value(f"SELECT {NOW}"))


def _request_of(sent: _Sent) -> Request[Any]:
    return sent.request if isinstance(sent, Behind) else sent


def _behind(tx: Transaction, sent: _Sent, page: InboxPage | None) -> Behind | None:
    """The reply for a request that must see rows after this page."""
    if not (page and page.is_full) or _needs_one_page(tx, _request_of(sent)):
        return None
    if not isinstance(sent, Behind):
        sent = Behind(sent, tx.value("SELECT max(serial) FROM app_inbox"))
    return sent if sent.serial > page.rows[-1].serial else None


def _needs_one_page(tx: Transaction, request: Request[Any]) -> bool:
    match request:
        case ListQueues():
            return request.for_settings
        case GetJob():  # A consumer reads its jobs' large values this way.
            return tx.value(_STATE_OF, request.id) in ("running", *END_STATES)
        case GetFinalResults():
            return bool(tx.value(_COUNT_JOBS, request.ids) == len(set(request.ids)))
    return type(request) in _WITH_ONE_PAGE


def _freezes_source(request: Request[Any]) -> bool:
    return isinstance(request, Freeze) and request.move.role == "source"


def _update_status(connection: Connection, tx: Transaction, request: Request[Any]) -> None:
    """Copy status from the root, which changes too often for lock-free adds to read it."""
    if isinstance(request, Renew) and not request.join:
        return
    if isinstance(request, Erase):
        tx.run("DELETE FROM app_inbox")
    if isinstance(request, Erase | Vacate):
        tx.run(labels.REMOVE_UNUSED)
        connection.flush(_ERASE_TIMEOUT)
    status = int(tx.root.move is not None), int(tx.root.attended)
    query = "UPDATE app_status SET frozen = ?, attended = ? WHERE (frozen, attended) != (?, ?)"
    tx.run(query, *status, *status)
