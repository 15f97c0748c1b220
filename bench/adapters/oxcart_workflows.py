"""The handlers of the suite `workflows`, for `oxcart_jobs` to declare."""

from collections.abc import Callable
from typing import Any

from bench.adapters.given import WORKLOAD, record
from oxcart import App, current_job


async def mark(n: int) -> None:
    record(n)


async def checkpoints(n: int, at: float, text: str) -> None:
    job = current_job()
    await job.acheckpoint(1)
    await job.acheckpoint(2)
    record(n)
    await job.acheckpoint(3)


def add_one(n: int) -> int:
    return n + 1


def workflow_def(n: int, at: float, text: str) -> None:
    job = current_job()
    for name in ("first", "second", "third"):
        n = job.step(name, add_one, n)
    record(n - 3)


async def long(n: int, at: float, text: str) -> None:
    """One job, whose steps are the ledger's entries."""
    job = current_job()
    for number in range(WORKLOAD.jobs):
        await job.astep(f"step-{number}", mark, number)


async def bulk(items: list[tuple[int, float, str]]) -> None:
    for n, _, _ in items:
        record(n)


def waiter(app: App) -> tuple[Callable[..., Any], Callable[[int, float], object]]:
    """A handler that waits for a signal, and the function that sends it with a time."""
    go = app.signal("go", float)

    async def waits(n: int, at: float, text: str) -> None:
        record(n, await current_job().areceive(go, n))

    return waits, go.send


HANDLERS = (checkpoints, workflow_def, long)
