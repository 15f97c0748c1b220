"""ChasquiMQ: a Rust engine on Redis streams, with Python handlers."""

import sys
from time import time
from typing import Any

import uvloop
from chasquimq import Queue, Worker
from redis import Redis

from bench.adapters.given import SETTINGS, TEXT, URL, handle
from bench.adapters.producer import Producer


async def process(job: Any) -> None:
    handle(*job.data)


async def work() -> None:
    options = {name: SETTINGS[name] for name in ("concurrency", "read_count", "events_enabled")}
    await Worker("bench", process, redis_url=URL, **options).run()


def produce() -> None:
    queue = Queue("bench", redis_url=URL)
    redis: Any = Redis.from_url(URL)
    Producer(
        aadd=lambda n, at: queue.add("job", [n, at, TEXT]),
        aadd_many=lambda numbers: queue.add_bulk(
            [{"name": "job", "data": [n, time(), TEXT]} for n in numbers]
        ),
        unfinished=lambda: redis.xlen("{chasqui:bench}:stream"),
    ).serve()


if __name__ == "__main__":
    uvloop.run(work()) if "work" in sys.argv else produce()
