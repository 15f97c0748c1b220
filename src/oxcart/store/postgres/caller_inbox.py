"""The inbox as a caller's own connection reaches it, so that jobs commit with the caller's rows.

The methods are generators of queries, so that blocking and async drivers can share them.
"""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from typing import Any, NamedTuple, TypeVar

from msgspec import msgpack

from oxcart.errors import ConfigError, StoreError, StoreSetupError
from oxcart.model.plans import Plan
from oxcart.store.contract.enqueue import Add, Stage
from oxcart.store.contract.transfer import frozen_error
from oxcart.store.postgres.connection import ConnectionLost, ServerError
from oxcart.store.postgres.database import Database
from oxcart.store.postgres.inbox import row_for
from oxcart.store.postgres.schema import NOW
from oxcart.store.postgres.target import parse_target

T = TypeVar("T")


class Statement(NamedTuple):
    sql: str
    """Has $1, $2 and so on, once each and in order. It returns rows."""
    values: tuple[object, ...] = ()


Queries = Generator[Statement | Callable[[], None], Any, T]
"""Yields statements, and is sent their rows. A function that it yields blocks, and is called."""

# Any error would abort the caller's transaction, so this asks without naming a table directly.
_ACCESS = """SELECT CASE WHEN has_schema_privilege(to_regnamespace('{schema}'), 'USAGE')
    THEN has_table_privilege(to_regclass('app_status'), 'SELECT')
        AND has_table_privilege(to_regclass('app_inbox'), 'SELECT')
        AND has_table_privilege(to_regclass('app_inbox'), 'INSERT')
    WHEN to_regnamespace('{schema}') IS NOT NULL THEN false END"""
# A snapshot from before the store's first use sees no status row, and must still be able to add.
_INSERT = f"""INSERT INTO app_inbox (id, at, weight, body, queues, is_small)
    SELECT CAST($1 AS text), {NOW}, CAST($2 AS bigint), CAST($3 AS bytea),
        CAST($4 AS text), CAST($5 AS bigint)
    WHERE NOT EXISTS (SELECT FROM app_status WHERE id != $6 OR frozen != 0) RETURNING serial"""
_DELETE = "DELETE FROM app_inbox WHERE serial = ANY(CAST($1 AS bigint[])) RETURNING serial"
_MENTIONING = "SELECT body FROM app_inbox WHERE position(CAST($1 AS bytea) IN body) > 0"


class CallerInbox:
    """It is made from the URL, since a runner has its supervisor's store and none of its own."""

    def __init__(self, url: str, app: str) -> None:
        self._database = Database(target := parse_target(url, app))
        self._access = target.qualify(_ACCESS).format(schema=target.quoted_schema)
        self._insert = target.qualify(_INSERT)

    def require_access(self) -> Queries[None]:
        """Raise unless the caller's database has tables of this app, which its user may write."""
        if not self._database.id:
            yield self._connect
        [(may_write,)] = yield Statement(self._access)
        if may_write is None:
            yield self._connect  # The tables may have been dropped since.
            [(may_write,)] = yield Statement(self._access)
        if may_write is None:
            raise self._other_database()
        if not may_write:
            raise StoreSetupError(
                f"the user of connection= may not add jobs to {self._database}; it needs the "
                "privileges that `oxcart schema APP --grant USER` prints"
            )

    def is_here(self) -> Queries[bool]:
        """Whether the caller's connection leads to the store, and may add to it."""
        try:
            yield self._connect
        except StoreError:
            if (yield Statement(self._access))[0][0]:
                raise
        if not (yield Statement(self._access))[0][0]:
            return False
        return all(id == self._database.id for id, _ in (yield self._status()))

    def add(self, requests: Iterable[Add | Stage]) -> Queries[None]:
        """Write all of the requests or none."""
        serials: list[int] = []
        try:
            for request in requests:
                serials.append((yield from self._add_one(request)))
        except Exception:
            # The caller may catch this and commit. If the database is at fault, it cannot.
            with suppress(Exception):
                if serials:
                    yield Statement(self._database.target.qualify(_DELETE), (serials,))
            raise

    def plans_naming(self, id: str) -> Queries[list[Plan]]:
        """Includes what the caller has yet to commit, which the store cannot see."""
        rows = yield Statement(self._database.target.qualify(_MENTIONING), (id.encode(),))
        bodies = [msgpack.decode(body, type=tuple[Add | None, Stage | None]) for (body,) in rows]
        return [plan for body in bodies for request in body if request for plan in request.plans]

    def _add_one(self, request: Add | Stage) -> Queries[int]:
        row = row_for(request)
        if not (inserted := (yield Statement(self._insert, (*row, self._database.id)))):
            yield self._connect  # The store has a new id if its tables were made anew.
            inserted = yield Statement(self._insert, (*row, self._database.id))
        if inserted:
            return int(inserted[0][0])
        [(id, _)] = yield self._status()
        is_ours = id == self._database.id
        raise frozen_error(str(self._database)) if is_ours else self._other_database()

    def _status(self) -> Statement:
        return Statement(self._database.target.qualify("SELECT id, frozen FROM app_status"))

    def _connect(self) -> None:
        """Learn the store's id, and make its tables if this is its first use."""
        with closing(self._database.connect()) as connection:
            try:
                self._database.open(connection)
            except (ServerError, ConnectionLost) as error:
                raise self._database.explain(error) from error

    def _other_database(self) -> ConfigError:
        return ConfigError(
            f"connection= leads to another database than the store, {self._database}; give a "
            "connection to that one, or use an outbox, which works across databases"
        )
