"""Puts the bench's jobs through one of Oxcart's integrations. Each is imported only if used."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import time
from typing import Any

from bench.adapters.given import DIRECTORY, TEXT, URL
from oxcart import App, Task


@dataclass
class Ways:
    """What an integration does in place of the plain adapter."""

    add: Callable[[int, float], object] | None = None
    add_many: Callable[[range], Awaitable[None]] | None = None
    settle: Callable[[], object] = lambda: None


def otel(app: App, task: Task[..., Any, Any]) -> Ways:
    """Every span is sampled and recorded, and none exported."""
    from opentelemetry.sdk.trace import TracerProvider

    from oxcart.otel import instrument

    instrument(app, tracer_provider=TracerProvider())
    return Ways()


def sentry(app: App, task: Task[..., Any, Any]) -> Ways:
    from oxcart.sentry import instrument

    instrument(app)
    return Ways()


def outbox(app: App, task: Task[..., Any, Any]) -> Ways:
    """A transaction for each job, on a SQLite database that does not sync."""
    from sqlalchemy import create_engine, event

    from oxcart.sqlalchemy import Outbox

    engine = create_engine(f"sqlite:///{DIRECTORY}/shop.db")
    pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF"
    event.listen(engine, "connect", lambda connection, _: connection.executescript(pragmas))
    box = Outbox(app, engine)
    box.create_table()

    def add(n: int, at: float) -> None:
        with engine.begin() as connection:
            box.enqueue(connection, task.call(n, at, TEXT))

    return Ways(add=add, settle=box.relay)


def bullmq(app: App, task: Task[..., Any, Any]) -> Ways:
    from bullmq import Queue

    from oxcart.bullmq import bridge

    bridge(app, "crossing", {"job": task}, url=URL)

    async def add_many(numbers: range) -> None:
        queue = Queue("crossing", {"connection": URL})
        data = [{"n": n, "at": time(), "text": TEXT} for n in numbers]
        await queue.addBulk([{"name": "job", "data": each, "opts": {}} for each in data])
        await queue.close()

    return Ways(add_many=add_many)


INTEGRATIONS = {function.__name__: function for function in (otel, sentry, outbox, bullmq)}
