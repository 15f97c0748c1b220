"""The interface of a store: it takes typed requests, and applies each atomically.

A store only makes atomic what must be atomic. Backoff, cron arithmetic, crash limits and the
shape of flows are decided above it.

A store promises these orderings, and no others:

- A request sees every request whose reply had come before it was sent, from any process.
  Requests that are under way together are applied in any order, even if one thread sent them.
- The plans of one `Add`, and the jobs of one plan, arrive in the order in which they are listed.
  A key goes to the first job that asks for it.
- Ready jobs of one queue, group and priority are claimed in the order in which they became ready,
  except that a job that is handed back goes first. `Fetch` says how queues and groups take turns.
- A list in a reply has an order only where its request says so. Ids say nothing about order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from oxcart.model.records import Value
from oxcart.store.contract.limits import MAX_UNBATCHED, PAGE

Reply = TypeVar("Reply")
Clock = Callable[[], int]
"""Replaces the store's own clock, so that a test can move the time."""


class Request(Value, Generic[Reply]):
    """A request, with the type of its reply."""


@dataclass(frozen=True)
class Capabilities:
    """What a store can do, and the sizes of request that suit it. Callers know nothing else."""

    is_persistent: bool = True
    """Other processes can open the store, and its jobs outlive this one."""
    is_remote: bool = False
    """A server does the work, so this process can prepare its next request meanwhile."""
    needs_proxy: bool = False
    """A request holds the store's lock while Python runs, so a handler that kept the GIL would
    lock out every process. A supervisor sends its runners' requests for them."""
    file: str = ""
    """The file on this machine that holds the jobs, if there is one."""
    max_bulk: int = PAGE
    """The most calls in one request of a bulk add."""
    max_unbatched: int = MAX_UNBATCHED
    """The most items in one request that the store handles one at a time: sets of jobs, flows,
    dependencies, progress updates, and outcomes other than a plain job's success."""
    min_fetch: int = 1
    """A worker divides its free slots between two fetches only down to this size."""
    max_fetch: int = 400
    """The most jobs that a worker asks for at once, whether for slots or for bulk calls. A fetch of
    400, with a full report beside it, blocks Redis for well under 10 ms."""


class Store(Protocol):
    """Safe to share between threads, event loops and forks. It connects at its first request."""

    @property
    def location(self) -> str:
        """The store's URL without credentials, to show or to tell stores apart. Never parse it."""

    @property
    def capabilities(self) -> Capabilities: ...

    def send(self, request: Request[Reply]) -> Reply:
        """Apply the request at most once, or raise StoreError, within the store's deadline."""

    async def asend(self, request: Request[Reply]) -> Reply:
        """As `send`. If cancelled, the request is applied whole or not at all."""

    def close(self) -> None:
        """Drop the connections. A later request opens new ones."""


@dataclass(frozen=True)
class Durability:
    """What Redis must have done with a job before `enqueue` returns. SQL stores always sync."""

    replicas: int = 0
    """How many replicas must have the job."""
    aof: bool = False
    """The job must be synced to the append-only file, also on those replicas. Needs Redis 7.2."""
