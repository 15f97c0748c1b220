"""Taskiq on Redis streams, its one Redis broker that acknowledges jobs."""

import asyncio
from time import time
from typing import Any

from redis import Redis
from taskiq_redis import RedisStreamBroker

from bench.adapters.given import SETTINGS, TEXT, URL, handle
from bench.adapters.producer import Producer

broker = RedisStreamBroker(
    URL, xread_count=SETTINGS["read_count"], max_connection_pool_size=SETTINGS["connections"]
)


async def process(n: int, at: float, text: str) -> None:
    handle(n, at, text)


task = broker.register_task(process, task_name="job")


def produce() -> None:
    redis: Any = Redis.from_url(URL)

    async def add_many(numbers: range) -> None:
        await asyncio.gather(*(task.kiq(n, time(), TEXT) for n in numbers))

    def unfinished() -> int:
        (group,) = redis.xinfo_groups("taskiq")
        return int(group["lag"] + group["pending"])

    Producer(
        start=broker.startup,
        aadd=lambda n, at: task.kiq(n, at, TEXT),
        aadd_many=add_many,
        unfinished=unfinished,
    ).serve()


if __name__ == "__main__":
    produce()
