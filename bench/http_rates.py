"""How many jobs pass through the HTTP API."""

import asyncio
from collections.abc import Iterator
from time import perf_counter

import uvloop

from bench.http_client import Connection, request, start_empty_route, start_oxcart
from bench.measures import WARM_UP, Figures
from bench.row import OURS, Row, Target
from bench.trial import PHRASE, Trial
from bench.workload import Workload

SLICES = 5
BATCH = 500


def arguments(number: int) -> dict[str, object]:
    return {"n": number, "at": 1_800_000_000.5, "text": (PHRASE * 3)[:64]}


def publish_singly(trial: Trial) -> Figures:
    """The two servers take turns at the same requests, so that noise falls on both."""
    ports = {"rate": start_oxcart(trial), "empty_rate": start_empty_route(trial)}
    prepared = request("POST /v1/jobs", {"task": "q0.empty", "args": arguments(1)})
    workload = trial.workload

    async def call_until(port: int, end: float) -> int:
        calls = 0
        async with Connection(port) as connection:
            while not calls or perf_counter() < end:
                await connection.send(prepared)
                calls += 1
        return calls

    async def take_turns() -> dict[str, list[tuple[int, float]]]:
        turns: dict[str, list[tuple[int, float]]] = {name: [] for name in ports}
        for _ in range(1 + SLICES):
            for name, port in ports.items():
                began = perf_counter()
                end = began + workload.seconds / SLICES
                callers = (call_until(port, end) for _ in range(workload.callers))
                turns[name].append((sum(await asyncio.gather(*callers)), perf_counter() - began))
        return turns

    turns = uvloop.run(take_turns())
    published = sum(calls for calls, _ in turns["rate"])
    if (stored := trial.ask("count")[1]) != published:
        raise trial.failure(f"The store holds {stored:,} jobs, not {published:,}")
    return {
        name: sum(calls for calls, _ in timed) / sum(seconds for _, seconds in timed)
        for name, (_, *timed) in turns.items()
    }


def round_trips(trial: Trial) -> Figures:
    """Each caller publishes a batch, consumes a batch and acks it, over and over."""
    port, total, runs = start_oxcart(trial), trial.workload.jobs, trial.ledger.runs

    async def move(batches: Iterator[int], end: int) -> None:
        async with Connection(port) as connection:
            for first in batches:
                numbers = range(first, min(first + BATCH, end))
                jobs = [{"queue": "images", "args": arguments(n)} for n in numbers]
                await connection.ask("POST /v1/jobs/bulk", {"jobs": jobs})
                taken = await connection.ask("POST /v1/queues/images/consume", {"limit": len(jobs)})
                for job in taken["jobs"]:
                    runs[job["args"]["n"]] += 1
                await connection.ask(f"POST /v1/leases/{taken['lease']}/ack")

    async def timed() -> float:
        async with Connection(port) as connection:
            await connection.ask("PUT /v1/queues/images", {"keep": 0})
        warm_up = int(total * WARM_UP)
        for start, end in ((0, warm_up), (warm_up, total)):
            began, batches = perf_counter(), iter(range(start, end, BATCH))
            await asyncio.gather(*(move(batches, end) for _ in range(trial.workload.callers)))
        return (total - warm_up) / (perf_counter() - began)

    rate = uvloop.run(timed())
    trial.wait_for_runs(total)
    if left := trial.ask("count")[1]:
        raise trial.failure(f"{left:,} jobs are still in the store")
    return {"rate": rate}


SINGLES = Workload(callers=50, seconds=2)
ROWS = (
    Row(
        "http-empty",
        "An empty FastAPI route, 50 callers",
        SINGLES,
        contenders=("oxcart",),
        measure=publish_singly,
        figure="empty_rate",
        unit="requests/s",
        tuning=None,
    ),
    Row(
        "http-publish",
        "Publish one by one over HTTP, 50 callers",
        SINGLES,
        tuple(Target(0.7, "oxcart", rows=("http-empty",), subject=name) for name in OURS),
        OURS,
        publish_singly,
        tuning=None,
    ),
    Row(
        "http-batches",
        f"Publish, consume and ack over HTTP, {BATCH} at a time",
        Workload(90_000, callers=4),
        tuple(Target(1, "bullmq-node", rows=("drain",), subject=name) for name in OURS),
        OURS,
        round_trips,
        tuning=None,
    ),
)
