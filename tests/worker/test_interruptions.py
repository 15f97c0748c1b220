"""A plain handler can be stopped at any line, and must leave nothing locked for the others."""

import logging
import threading
from contextlib import closing, suppress

import pytest

from oxcart import Interrupted, current_job
from tests.support.waiting import await_until

JOBS = 40


@pytest.mark.parametrize("request_kind", ["checkpoint", "step", "enqueue"])
async def test_timeouts_inside_requests_leave_the_store_working(app, request_kind):
    @app.task(queue="unserved")
    def other(): ...

    @app.task(timeout=0.05, attempts=1)
    def busy():
        job = current_job()
        for number in range(10_000):
            match request_kind:
                case "checkpoint":
                    job.checkpoint(number)
                case "step":
                    job.step(f"step-{number}", abs, number)
                case "enqueue":
                    other.enqueue()

    jobs = [busy.enqueue() for _ in range(JOBS)]
    async with app.worker(concurrency=8, queues=["default"]):
        await await_until(lambda: app.admin.counts()["dead"] == JOBS)
    assert {error.type for job in jobs for error in job.info().errors} == {"JobTimeout"}


async def test_a_handler_that_is_stopped_with_a_logging_lock_releases_it(memory_app):
    log, has_lock = logging.getLogger("tests.interrupted"), threading.Event()

    @memory_app.task(attempts=1)
    def logs():
        # This is the state in which `Handler.handle` is left by an interruption just before `try`.
        handler.acquire()
        with suppress(Interrupted):
            has_lock.set()
            while True:
                has_lock.wait()

    with closing(logging.StreamHandler()) as handler:
        log.addHandler(handler)
        try:
            async with memory_app.worker(lease=1):
                job = logs.enqueue()
                await await_until(has_lock.is_set)
                job.cancel()
                await await_until(lambda: job.info().state == "cancelled")
                assert handler.lock.acquire(blocking=False)
                handler.release()
        finally:
            log.removeHandler(handler)
            handler.createLock()
