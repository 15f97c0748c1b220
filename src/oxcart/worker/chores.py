"""Periodic work that integrations give every worker, such as sweeping an outbox."""

import asyncio
import inspect
from concurrent.futures import Future

from oxcart.registry import Chore
from oxcart.worker.threads import Threads


class Chores:
    """A step that blocks runs on a daemon thread, so one that hangs cannot hold up a stop."""

    def __init__(self) -> None:
        self._threads: Threads[tuple[Chore, Future[float]]] = Threads(_run)

    async def step(self, chore: Chore) -> float:
        if inspect.iscoroutinefunction(chore.step):
            pause: float = await chore.step()
            return pause
        future: Future[float] = Future()
        self._threads.submit((chore, future))
        return await asyncio.wrap_future(future)

    def close(self) -> None:
        self._threads.close()


def _run(work: tuple[Chore, Future[float]]) -> None:
    chore, future = work
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(chore.step())
        except Exception as error:
            future.set_exception(error)
