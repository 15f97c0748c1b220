"""Oxcart, through its public interface. `oxcart worker` runs this module's `app`."""

import asyncio
import itertools
from collections.abc import Callable
from time import thread_time, time
from typing import Any

from bench.adapters.given import TEXT, URL, WORKLOAD, record
from bench.adapters.oxcart_integrations import INTEGRATIONS, Ways
from oxcart import App, Backoff, Batch, Pipeline, current_job

app = App("bench", url=URL)
QUEUES = [f"q{n}" for n in range(WORKLOAD.queues)]
ticks = itertools.count()


async def empty(n: int, at: float, text: str) -> None:
    record(n)


def empty_def(n: int, at: float, text: str) -> None:
    record(n)


async def sleep(n: int, at: float, text: str) -> None:
    await asyncio.sleep(0.01)
    record(n)


def spin(n: int, at: float, text: str) -> None:
    end = thread_time() + 0.001
    while thread_time() < end:
        pass
    record(n)


async def flaky(n: int, at: float, text: str) -> None:
    if n % 10 == 0 and current_job().attempt == 1:
        raise ConnectionError("first attempt")
    record(n)


async def echo(n: int, at: float, text: str) -> int:
    return n


async def late(n: int, at: float, text: str) -> None:
    record(n, at)


async def tick() -> None:
    if (n := next(ticks)) < WORKLOAD.jobs:
        record(n, current_job().scheduled_for.timestamp())


async def first_step(n: int, at: float, text: str) -> int:
    record(n)
    return n + 1


async def next_step(n: int) -> int:
    record(n)
    return n + 1


def declare(handler: Callable[..., Any], queue: str = "q0") -> Any:
    options: dict[str, Any] = {} if WORKLOAD.keep else {"keep": 0}
    if WORKLOAD.handler == "flaky":
        options["backoff"] = Backoff(0)
    return app.task(name=f"{queue}.{handler.__name__}", queue=queue, **options)(handler)


if WORKLOAD.handler == "model":
    # Only here, so that the other rows' workers do not carry Pydantic.
    from pydantic import BaseModel

    class Order(BaseModel):
        n: int
        at: float
        text: str

    async def model(order: Order) -> None:
        record(order.n)

    tasks = [declare(model)]
elif WORKLOAD.flow == "pipeline":
    tasks = [declare(first_step), declare(next_step)]
else:
    handlers = {f.__name__: f for f in (empty, sleep, spin, flaky, echo, late)} | {"def": empty_def}
    tasks = [declare(handlers[WORKLOAD.handler], queue) for queue in QUEUES]
task = tasks[0]
ways = INTEGRATIONS[WORKLOAD.through](app, task) if WORKLOAD.through else Ways()

if WORKLOAD.groups:
    app.queue("q0", group_concurrency=1)

if WORKLOAD.idle_schedules or WORKLOAD.ticking_schedules:
    tick_call = declare(tick).call()
    for number in range(WORKLOAD.idle_schedules):
        app.schedule(f"idle{number}", tick_call, cron="0 3 1 7 *")
    for number in range(WORKLOAD.ticking_schedules):
        app.schedule(f"tick{number}", tick_call, every=1)


def task_picker() -> Callable[[int], Any]:
    """The function from a job's number to the task, with its options, that it is enqueued on."""
    if WORKLOAD.keyed:
        return lambda n: task.using(key=f"key{n // 2}")
    if groups := WORKLOAD.groups:
        return lambda n: task.using(group=f"tenant{n % groups}")
    if WORKLOAD.priorities:
        choices = [task.using(priority=priority) for priority in range(WORKLOAD.priorities)]
    else:
        choices = [task.using(delay=WORKLOAD.delay)] if WORKLOAD.delay else tasks
    return lambda n: choices[n % len(choices)]


pick = task_picker()


async def add_many(numbers: range) -> None:
    flows = numbers[:: WORKLOAD.flow_jobs]
    if WORKLOAD.flow == "pipeline":
        step = tasks[1]
        pipelines = (Pipeline(task.call(n, time(), TEXT), step, step) for n in flows)
        await asyncio.gather(*(pipeline.aenqueue() for pipeline in pipelines))
    elif WORKLOAD.flow == "batch":
        for first in flows:
            *members, callback = (
                task.call(n, time(), TEXT) for n in range(first, first + WORKLOAD.flow_jobs)
            )
            await Batch(members, on_complete=callback).aenqueue()
    elif WORKLOAD.handler == "model":
        await app.aenqueue_many(task.call(Order(n=n, at=time(), text=TEXT)) for n in numbers)
    else:
        await app.aenqueue_many(pick(n).call(n, time(), TEXT) for n in numbers)


async def add_and_wait(n: int, at: float) -> object:
    job = await task.aenqueue(n, at, TEXT)
    return await job.aresult(timeout=30)


def unfinished() -> int:
    ways.settle()
    counts = app.admin.counts()
    return sum(count for state, count in counts.items() if state != "done")


if __name__ == "__main__":
    from bench.adapters.producer import Producer

    Producer(
        add=ways.add or (lambda n, at: pick(n).enqueue(n, at, TEXT)),
        aadd=lambda n, at: pick(n).aenqueue(n, at, TEXT),
        aadd_many=ways.add_many or add_many,
        aresult=add_and_wait,
        unfinished=unfinished,
    ).serve()
