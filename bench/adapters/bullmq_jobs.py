"""BullMQ's Python client."""

import asyncio
import sys
from time import time
from typing import Any

import uvloop
from bullmq import Queue, Worker

from bench.adapters.given import SETTINGS, TEXT, URL, handle
from bench.adapters.producer import Producer


async def process(job: Any, token: str) -> None:
    handle(*job.data)


async def work() -> None:
    Worker("bench", process, {"connection": URL, "concurrency": SETTINGS["concurrency"]})
    await asyncio.Event().wait()


def produce() -> None:
    queue = Queue("bench", {"connection": URL})

    async def unfinished() -> int:
        return sum((await queue.getJobCounts("waiting", "active")).values())

    Producer(
        aadd=lambda n, at: queue.add("job", [n, at, TEXT], {"removeOnComplete": True}),
        aadd_many=lambda numbers: queue.addBulk(
            [
                {"name": "job", "data": [n, time(), TEXT], "opts": {"removeOnComplete": True}}
                for n in numbers
            ]
        ),
        unfinished=unfinished,
    ).serve()


if __name__ == "__main__":
    uvloop.run(work()) if "work" in sys.argv else produce()
