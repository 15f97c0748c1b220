from contextlib import ExitStack, closing

import psycopg
import pytest

from oxcart.store.contract.reads import Now
from oxcart.store.postgres.caller_inbox import CallerInbox
from tests.support.stores import HOUR, Clock, Driver, open_store


@pytest.fixture
def store_at():
    """Opens stores that share a clock."""
    clock = Clock()
    with ExitStack() as stack:
        yield lambda url, app="test": Driver(
            stack.enter_context(closing(open_store(url, app, clock))), clock
        )


@pytest.fixture
def store(store_at, postgres_store_url):
    return store_at(postgres_store_url)


@pytest.fixture
def connect():
    """Opens a user's own connections."""
    with ExitStack() as stack:
        yield lambda url, **options: stack.enter_context(closing(psycopg.connect(url, **options)))


@pytest.fixture
def caller(store, connect, postgres_store_url):
    """A user's connection, for adding to `store.inbox`."""
    store.inbox = CallerInbox(postgres_store_url, "test")
    # A caller's row has the server's time.
    store.clock.now = None
    store.clock.now = store.send(Now()) + HOUR
    return connect(postgres_store_url)
