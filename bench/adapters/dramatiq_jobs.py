"""Dramatiq on Redis."""

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from bench.adapters.given import TEXT, URL, handle
from bench.adapters.producer import Producer

broker = RedisBroker(url=URL)
dramatiq.set_broker(broker)
actor = dramatiq.actor(handle, actor_name="job")

if __name__ == "__main__":
    Producer(
        add=lambda n, at: actor.send(n, at, TEXT),
        unfinished=lambda: broker.client.hlen("dramatiq:default.msgs"),
    ).serve()
