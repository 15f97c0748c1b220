"""The contract's `Store`, on PostgreSQL."""

from contextlib import closing
from typing import Any, cast

from oxcart.store.contract.enqueue import Add
from oxcart.store.contract.limits import PAGE
from oxcart.store.contract.reads import Finding
from oxcart.store.contract.store import Capabilities, Clock, Reply, Request
from oxcart.store.postgres import inbox, schema
from oxcart.store.postgres.connection import ConnectionLost, ServerError
from oxcart.store.postgres.database import Database
from oxcart.store.postgres.diagnose import diagnose
from oxcart.store.postgres.engine import Engine
from oxcart.store.postgres.inbox_reader import InboxReader
from oxcart.store.postgres.notifier import Notifier
from oxcart.store.postgres.target import parse_target
from oxcart.store.sql.operations import READS
from oxcart.store.sql.store import SqlStore
from oxcart.store.sql.transactor import Transactor


class PostgresStore(SqlStore):
    """Keeps at most four connections: to add, to write, to read, and to wait for work."""

    capabilities = Capabilities(needs_proxy=True, max_unbatched=PAGE, min_fetch=40, max_fetch=PAGE)

    def __init__(self, url: str, app: str, *, clock: Clock | None = None) -> None:
        self.target = parse_target(url, app)
        self.location = self.target.location
        self._database = Database(self.target)
        reader = InboxReader(self.target)
        self._notifier: Notifier = Notifier(self._database, reader)
        engine = Engine(self._database, reader, self._notifier, clock)
        self._adder = Transactor(self._database, engine.add)
        self._writer = Transactor(self._database, engine.write)
        self._reader = Transactor(self._database, engine.read)

    def send(self, request: Request[Reply]) -> Reply:
        reply: object = super().send(request)
        while isinstance(reply, inbox.Behind):
            reply = self._writer.send(cast(Any, reply))
        return cast(Reply, reply)

    async def asend(self, request: Request[Reply]) -> Reply:
        reply: object = await super().asend(request)
        while isinstance(reply, inbox.Behind):
            reply = await self._writer.submit(cast(Any, reply))
        return cast(Reply, reply)

    def close(self) -> None:
        for transactor in (self._adder, self._reader, self._writer):
            transactor.close()
        self._notifier.close()

    def schema_sql(self, grant_to: str | None) -> list[str]:
        """The statements that make the app's tables and grant them to a user. Needs no server."""
        target = self.target
        grants = schema.grants(target, grant_to) if grant_to else []
        return [schema.create_schema(target), *schema.create_tables(target), *grants]

    def apply_schema(self, grant_to: str | None) -> bool:
        """Returns False if the tables were there already."""
        with closing(self._database.connect()) as connection:
            try:
                self._database.reach(connection)
                if is_new := not self._database.find_tables(connection):
                    self._database.create_tables(connection)
                for statement in schema.grants(self.target, grant_to) if grant_to else []:
                    connection.execute(statement)
            except (ServerError, ConnectionLost) as error:
                raise self._database.explain(error) from error
        return is_new

    def _route(self, request: Request[Any]) -> tuple[Transactor[Any], Any]:
        # The row gets its id here, so that it keeps it when it is sent again.
        if type(request) is Add and (row := inbox.row_if_small(request)):
            return self._adder, row
        return self._reader if type(request) in READS else self._writer, request

    def _diagnose(self) -> list[Finding]:
        return diagnose(self._database)
