"""The contract's `Store`, on SQLite."""

import asyncio
import hashlib
import sqlite3
import time
from pathlib import Path
from typing import Any

from oxcart.errors import StoreError, StoreFull
from oxcart.model.units import now_ms
from oxcart.store.contract.consume import Exchange, Exchanged, Held, Sweep
from oxcart.store.contract.enqueue import Add, MakeRoom
from oxcart.store.contract.limits import INLINE_BYTES, PAGE
from oxcart.store.contract.reads import Finding, Now
from oxcart.store.contract.store import Capabilities, Clock, Reply, Request
from oxcart.store.sql.operations import GROWING, READS, serve
from oxcart.store.sql.rules.queues import count_of
from oxcart.store.sql.store import SqlStore, wake_all
from oxcart.store.sql.transaction import Transaction
from oxcart.store.sql.transactor import Transactor
from oxcart.store.sqlite import inbox
from oxcart.store.sqlite.database import Database
from oxcart.store.sqlite.diagnose import diagnose
from oxcart.store.sqlite.dialect import SqliteDialect
from oxcart.store.sqlite.notifier import Notifier
from oxcart.store.sqlite.shrink import shrink_file

GIVE_WAY_SECONDS = 0.005
"""A worker that keeps up with a busy producer would take the write lock, and sync, twice for each
job. So after it has met another writer and emptied its queues, its next fetch waits this long."""

_FIRST_VISIT = "SELECT min(visit_at) FROM app_queue"


class SqliteStore(SqlStore):
    """An app's jobs in the file at `path`, or with None in this object's memory."""

    def __init__(self, path: Path | None, app: str, *, clock: Clock | None = None) -> None:
        self.location = f"sqlite:///{path.absolute()}" if path else "memory://"
        self.capabilities = Capabilities(
            is_persistent=bool(path),
            needs_proxy=True,
            file=str(path or ""),
            max_unbatched=PAGE,
            max_fetch=PAGE,
            min_fetch=40 if path else 1,  # Each exchange with a file pays for a sync.
        )
        # SQLite keeps its log beside the real file, and every process must use the same notifier.
        path = path.resolve() if path else None
        self._database = Database(path, app)
        self._clock = clock or now_ms
        name = hashlib.sha256(app.encode()).hexdigest()[:8]
        self._notifier: Notifier = Notifier(Path(f"{path}-wake-{name}") if path else None)
        self._has_met_writer = False
        self._give_way_until = 0.0
        self._writer = Transactor(self._database, self._write)
        # With a connection of their own, reads need the write lock only to take the inbox in.
        self._reader = Transactor(self._database, self._read) if path else self._writer

    async def asend(self, request: Request[Reply]) -> Reply:
        if type(request) is Exchange and request.fetch and self._give_way_until > time.monotonic():
            await asyncio.sleep(self._give_way_until - time.monotonic())
        return await super().asend(request)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
        self._notifier.close()
        self._database.tidy()

    def _route(self, request: Request[Any]) -> tuple[Transactor[Any], Any]:
        return self._reader if type(request) in READS else self._writer, request

    def _read(self, connection: sqlite3.Connection, requests: list[Request[Any]]) -> list[Any]:
        self._database.require_in_place(connection)
        if inbox.has_rows(SqliteDialect(connection, self._database.prefix)):
            self._write(connection, [])
        return self._transact(connection, "BEGIN", requests)

    def _write(self, connection: sqlite3.Connection, requests: list[Request[Any]]) -> list[Any]:
        database = self._database
        database.require_in_place(connection)
        if database.log:
            database.log.checkpoint_if_due(connection)
        if not database.has_room(connection):
            grows = any(type(request) in GROWING for request in requests)
            if grows or any(map(_has_large_result, requests)):
                self._make_room(connection)
            if grows and not database.has_room(connection):
                raise database.full_error()
        try:
            if database.path and len(requests) == 1 and type(request := requests[0]) is Add:
                dialect = SqliteDialect(connection, database.prefix)
                if added := inbox.try_to_add(dialect, request, self._clock()):
                    return [added]
            return self._transact(connection, "BEGIN IMMEDIATE", requests)
        except sqlite3.OperationalError as error:
            self._has_met_writer |= database.may_retry(error)
            if not (database.log and isinstance(database.explain(error), StoreFull)):
                raise
            # The log can no longer grow, but it may fit in the space that it already has.
            database.log.checkpoint(connection)
            return self._transact(connection, "BEGIN IMMEDIATE", requests)

    def _make_room(self, connection: sqlite3.Connection) -> None:
        try:
            while self._transact(connection, "BEGIN IMMEDIATE", [MakeRoom()])[0]:
                if self._database.log:
                    self._database.log.checkpoint_if_due(connection)
                if self._database.has_room(connection):
                    return
        except sqlite3.OperationalError as error:
            # Removing needs room in the log, and the disk may not have even that.
            if not isinstance(self._database.explain(error), StoreFull):
                raise

    def _transact(
        self, connection: sqlite3.Connection, begin: str, requests: list[Request[Any]]
    ) -> list[Any]:
        replies, wakes_one, wakes_everyone = [], False, False
        waiters, wakeups = self._notifier.waiters, set[str]()
        dialect = SqliteDialect(connection, self._database.prefix)
        try:
            connection.execute(begin)
            if begin != "BEGIN" and inbox.has_rows(dialect):
                inbox.take_in(Transaction(dialect, self._clock()))
            if any(map(_is_waiting_fetch, requests)):
                wakeups = waiters.take_wakeups()
            for request in requests:
                tx = Transaction(dialect, self._clock())
                replies.append(serve(tx, request, self.location))
                if type(request) is Sweep:
                    shrink_file(tx)
                tx.finish()
                if tx.should_wake and type(request) is Add and _are_all_due(tx):
                    wakes_one = True
                elif tx.should_wake and type(request) is Held:
                    # This only ends a consumer's own stale fetches, which wait in its process.
                    wake_all(waiters.wakes)
                elif tx.should_wake:
                    wakes_everyone = True
            leaves_work = bool(wakeups) and _leaves_work(tx, requests, replies)
            connection.execute("COMMIT")
            if not leaves_work:
                wakeups.clear()
        finally:
            if connection.in_transaction:
                connection.execute("ROLLBACK")
            waiters.pass_on(wakeups)
        if wakes_everyone:
            waiters.wake_everyone()
        elif wakes_one:
            waiters.wake_one()
        if self._has_met_writer and requests and begin != "BEGIN":
            self._has_met_writer = False
            if _has_caught_up(tx, requests, replies):
                self._give_way_until = time.monotonic() + GIVE_WAY_SECONDS
        return replies

    def _diagnose(self) -> list[Finding]:
        try:
            self.send(Now())
        except StoreError as error:
            problem, _, remedy = str(error).partition("; ")
            return [Finding("error", "file", problem, remedy)]
        return diagnose(self._database)


def _is_waiting_fetch(request: Request[Any]) -> bool:
    return type(request) is Exchange and bool(request.fetch and request.fetch.wait)


def _are_all_due(tx: Transaction) -> bool:
    """If not, every waiting fetch must learn when to look again."""
    return all((queue.visit_at or 0) <= tx.now for queue in tx.queues.values())


def _is_full(request: Request[Any], reply: Any) -> bool:
    if not (type(request) is Exchange and request.fetch and reply.claims):
        return False
    return len(reply.claims.ids) >= request.fetch.limit


def _leaves_work(tx: Transaction, requests: list[Request[Any]], replies: list[Any]) -> bool:
    """Whether another process should look now, or should take over watching for a due time."""
    first = tx.value(_FIRST_VISIT)
    return first is not None and (first <= tx.now or any(map(_is_full, requests, replies)))


def _has_caught_up(tx: Transaction, requests: list[Request[Any]], replies: list[Any]) -> bool:
    """Whether a worker has claimed the last of the jobs that other processes added."""
    return (
        any(type(reply) is Exchanged and reply.claims for reply in replies)
        and not any(type(request) is Exchange and request.handoffs for request in requests)
        and not any(count_of(tx, queue, "ready") for queue in tx.queues)
    )


def _has_large_result(request: Request[Any]) -> bool:
    batches = request.done if isinstance(request, Exchange) else ()
    return any(len(result) > INLINE_BYTES for done in batches for result in done.results)
