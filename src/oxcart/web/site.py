"""What every request to one web application shares."""

from collections.abc import Iterator
from dataclasses import dataclass

from starlette.requests import Request

from oxcart.app import App
from oxcart.client.group_commit import GroupCommit
from oxcart.model.records import StoredQueue
from oxcart.store.contract.reads import ListQueues
from oxcart.web.maintenance import Maintenance
from oxcart.web.rate_limit import RateLimit
from oxcart.web.tokens import Tokens


@dataclass
class Site:
    app: App
    tokens: Tokens
    read_only: bool
    max_body: int
    rate_limit: RateLimit | None
    maintenance: Maintenance
    stopping: bool = False
    """The server is shutting down, so long polls end early."""

    def __post_init__(self) -> None:
        self.client = self.app.app_context.client
        self.registry = self.app.app_context.registry
        self._queue_reads = GroupCommit(self._read_queues)

    async def stored_queue(self, name: str) -> StoredQueue:
        """The queue's current settings. Requests that ask at the same time share one read."""
        return (await self._queue_reads.submit(name)).get(name) or StoredQueue(name, {})

    async def _read_queues(self, asked: Iterator[str]) -> dict[str, StoredQueue]:
        names = set(asked)
        request = ListQueues(names.pop() if len(names) == 1 else "", for_settings=True)
        return {queue.name: queue for queue in await self.client.store.asend(request)}


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


def prefix_of(request: Request) -> str:
    """The path under which the application is mounted, without a final slash."""
    return str(request.scope.get("root_path", "")).rstrip("/")
