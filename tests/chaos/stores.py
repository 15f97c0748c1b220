"""The stores that a run can use, and what can befall each. A fault takes a `random.Random`."""

import re
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

from tests.chaos.workload import NAME
from tests.support.proxy import Proxy
from tests.support.redis_cluster import Cluster
from tests.support.redis_groups import SentinelGroup, wait_for_sync
from tests.support.redis_servers import RedisServer

TAG = f"{{{NAME}}}"
OPTIONS = "?socket_timeout=1"
REPORT_OF_SUCCESS = re.compile(rb"\xa4done[\x91-\x9f\xdc]")
"""In MessagePack, a list under the key "done". A step's state is also spelt "done"."""


@dataclass
class Store:
    url: str
    faults: list = field(default_factory=list)
    client: object = lambda: None
    """Gives a redis-py client of the primary."""
    replicas: int = 0
    """How many an enqueue waits for."""


def rolls_back(fault):
    """Marks a fault that may undo the latest claims and outcomes."""
    fault.rolls_back = True
    return fault


def on_any(primary):
    def cut_connections(chance):
        primary().command("CLIENT", "KILL", "TYPE", "normal")

    def flush_scripts(chance):
        primary().command("SCRIPT", "FLUSH")

    return [cut_connections, flush_scripts]


@contextmanager
def sqlite(directory, lease):
    yield Store(f"sqlite:///{directory / 'jobs.db'}")


@contextmanager
def redis(directory, lease):
    with (
        RedisServer("redis", appendonly="yes", appendfsync="always") as server,
        Proxy(server.port) as proxy,
    ):

        def kill_redis(chance):
            server.kill()
            time.sleep(chance.choice([0, 0.2, 1.2]) * lease)
            server.start()

        def freeze_redis(chance):
            server.freeze()
            time.sleep(chance.choice([0.1, 0.3, 1.2]) * lease)
            server.thaw()

        def black_hole(chance):
            proxy.black_hole()
            # Until the silence is noticed. A link that never lets a renewal through is a partition.
            time.sleep(2)

        def cut_at_proxy(chance):
            proxy.cut()

        def lose_replies(chance):
            for matches in (REPORT_OF_SUCCESS.search, b"plans"):
                proxy.drop_reply(matches).wait(60)

        faults = [kill_redis, freeze_redis, black_hole, cut_at_proxy, lose_replies]
        yield Store(proxy.url + OPTIONS, [*faults, *on_any(lambda: server)], server.client)


@contextmanager
def sentinel(directory, lease):
    with SentinelGroup("valkey", down_after=2) as group:

        @rolls_back
        def sentinel_failover(chance):
            group.failover()

        faults = [sentinel_failover, *on_any(lambda: group.primary)]
        yield Store(group.url + OPTIONS, faults, group.client, replicas=1)


@contextmanager
def cluster(directory, lease):
    with Cluster("redis8", node_timeout=2) as nodes:

        def primary():
            return nodes.primary_of(TAG)

        @rolls_back
        def cluster_failover(chance):
            nodes.failover(TAG)

        def cluster_handover(chance):
            nodes.failover(TAG, kill=False)

        def migrate_slot(chance):
            migration = nodes.begin_migration(TAG)
            migration.move(chance.randrange(1, 10))
            time.sleep(chance.random())
            migration.finish()
            wait_for_sync(primary(), nodes.replica_of(TAG))

        faults = [cluster_failover, cluster_handover, migrate_slot, *on_any(primary)]
        yield Store(nodes.url + OPTIONS, faults, lambda: primary().client(), replicas=1)


BASIC_STORES = {store.__name__: store for store in (sqlite, redis, sentinel, cluster)}
