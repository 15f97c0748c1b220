"""An app with a job of every kind that the dashboard draws."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Annotated

from oxcart import App, Backoff, Secret, current_job
from tests.support.waiting import await_until, wait_until


def make_shop(url):
    app, gate = App("shop", url=url), threading.Event()

    @app.task(name="shop.echo")
    def echo(text: str = "") -> str:
        current_job().log(f"saw {text}")
        return text

    @app.task(name="shop.charge", attempts=2, backoff=Backoff(0))
    def charge(order: int = 0, card: Annotated[str, Secret] = "") -> str:
        if order <= 0:
            raise ValueError(f"order {order} cannot be charged to {card}")
        return f"charged {order} to a card of {len(card)}"

    @app.task(name="shop.fail", attempts=1)
    def fail(text: str = ""):
        raise RuntimeError(text)

    @app.task(name="shop.slow")
    async def slow(text: str = "") -> str:
        current_job().progress(3, 4)
        await await_until(gate.is_set, 100)
        return text

    @app.task(name="shop.mail", queue="mail/eu")
    def mail(to: int = 0): ...

    app.schedule("yearly", echo.call("tick"), cron="0 0 29 2 *")
    tasks = {"echo": echo, "charge": charge, "fail": fail, "slow": slow, "mail": mail}
    return SimpleNamespace(app=app, admin=app.admin, gate=gate, **tasks)


@contextmanager
def working(shop):
    """A worker in another thread, since Playwright has this one's event loop."""
    stop = threading.Event()

    async def work():
        async with shop.app.worker(queues=["default"], grace=0):
            await await_until(stop.is_set, 100)

    with ThreadPoolExecutor(1) as thread:
        worker = thread.submit(asyncio.run, work())
        try:
            yield
        finally:
            stop.set()
        worker.result()


def drain(shop):
    def is_idle():
        counts = shop.admin.counts("default")
        return not (counts["ready"] or counts["running"] or counts["delayed"])

    with working(shop):
        wait_until(is_idle)
