"""Celery, with no result backend and its default of acknowledging a job before it runs."""

from typing import Any

from celery import Celery
from redis import Redis

from bench.adapters.given import TEXT, URL, handle
from bench.adapters.producer import Producer

app = Celery("bench", broker=URL)
task = app.task(name="job", ignore_result=True)(handle)


def produce() -> None:
    redis: Any = Redis.from_url(URL)
    with app.producer_or_acquire() as held:
        Producer(
            add=lambda n, at: task.apply_async((n, at, TEXT), producer=held),
            unfinished=lambda: redis.llen("celery") + redis.hlen("unacked"),
        ).serve()


if __name__ == "__main__":
    produce()
