"""A plain handler can be stopped at any line, and must leave nothing locked for the others."""

import logging
import threading
import time
import weakref
from contextlib import closing, suppress

import pytest

from oxcart import Interrupted, Resource, current_job
from oxcart.worker.execution import invoker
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


def spin():
    while True:
        time.sleep(0.001)


class LibraryLock:
    """As httpcore wraps the lock of its pool."""

    def __init__(self):
        self.lock = threading.Lock()

    def __enter__(self):
        self.lock.acquire()

    def __exit__(self, *_):
        self.lock.release()


@pytest.mark.parametrize("style", ["with", "try"])
async def test_a_handler_is_not_stopped_between_a_lock_and_its_try(memory_app, monkeypatch, style):
    monkeypatch.setattr(invoker, "WAIT_FOR_SAFE_POINT", 60)
    shared, started = LibraryLock(), []

    @memory_app.task(attempts=1, timeout=0.05)
    def uses_lock():
        started.append(current_job())
        if style == "with":
            with shared:
                spin()
        shared.lock.acquire()
        try:
            spin()
        finally:
            shared.lock.release()

    async with memory_app.worker():
        with shared:
            job = uses_lock.enqueue()
            await await_until(lambda: started and started[0].stopping)
        await await_until(lambda: job.info().state == "dead")
    assert not shared.lock.locked()


async def test_a_handler_that_never_leaves_its_setup_is_still_stopped(memory_app, monkeypatch):
    monkeypatch.setattr(invoker, "WAIT_FOR_SAFE_POINT", 0.05)

    class Endless(LibraryLock):
        def __enter__(self):
            spin()

    @memory_app.task(attempts=1, timeout=0.05)
    def sets_up():
        with Endless():
            pass

    async with memory_app.worker():
        job = sets_up.enqueue()
        await await_until(lambda: job.info().state == "dead")
    assert job.info().errors[0].type == "JobTimeout"


async def test_an_interruption_that_python_ignores_is_repeated(memory_app):
    @memory_app.task(attempts=1, timeout=0.05)
    def frees():
        weakref.finalize(LibraryLock(), spin)
        spin()

    async with memory_app.worker():
        job = frees.enqueue()
        await await_until(lambda: job.info().state == "dead")
    assert job.info().errors[0].type == "JobTimeout"


async def test_no_later_job_gets_an_interrupted_threads_state(memory_app):
    local, closed = threading.local(), []

    def client():
        yield "client"
        closed.append(vars(local).copy())

    @memory_app.task(attempts=1, timeout=0.05)
    def leaves_flag(_=Resource(client, per_thread=True)):
        local.is_busy = True
        spin()

    @memory_app.task
    def reads_flag() -> bool:
        return hasattr(local, "is_busy")

    async with memory_app.worker():
        job = leaves_flag.enqueue()
        await await_until(lambda: job.info().state == "dead")
        assert await reads_flag.enqueue().aresult(30) is False
        await await_until(lambda: closed == [{"is_busy": True}])
