"""A real Redis or Valkey Cluster on loopback, with failovers and slot migration."""

import redis
from redis.crc import key_slot

from tests.support.redis_groups import ServerGroup, role, wait_for_sync
from tests.support.redis_servers import HOST, free_port, until

SLOTS = 16384


class Cluster(ServerGroup):
    """A cluster of `primaries`, each with one replica unless `replicas` is false.

    Methods find a shard by any key in it, such as an app's hash tag: "{shop}".
    """

    def __init__(self, flavour="redis", shards=3, replicas=True, node_timeout=1.5, **config):
        timeout = round(node_timeout * 1000)
        tuning = {"cluster_node_timeout": timeout, "cluster_replica_validity_factor": 0}
        super().__init__(flavour, cluster_enabled="yes", **tuning | config)
        self.shards, self.with_replicas = shards, replicas

    def start(self):
        count = self.shards * (2 if self.with_replicas else 1)
        self.nodes = [self.add_server(cluster_port=free_port()) for _ in range(count)]
        self._ids = {node: node.command("CLUSTER", "MYID") for node in self.nodes}
        primaries, replicas = self.nodes[: self.shards], self.nodes[self.shards :]
        self._partners = dict(zip(primaries, replicas, strict=False))
        self._partners |= {replica: primary for primary, replica in self._partners.items()}
        for shard, node in enumerate(primaries):
            first, end = (SLOTS * n // self.shards for n in (shard, shard + 1))
            node.command("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
        for index, node in enumerate(self.nodes):
            node.command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
        for index, node in enumerate(self.nodes):
            for other in self.nodes[:index]:
                node.command("CLUSTER", "MEET", HOST, other.port, other.config["cluster-port"])
        for primary, replica in zip(primaries, replicas, strict=False):
            self._replicate(primary, replica)
        for primary, replica in zip(primaries, replicas, strict=False):
            wait_for_sync(primary, replica)
        self.settle()

    def _replicate(self, primary, replica):
        until(lambda: replica.command("CLUSTER", "REPLICATE", self._ids[primary]), "nodes to meet")

    @property
    def url(self):
        return "redis+cluster://" + ",".join(node.address for node in self.nodes)

    @property
    def primaries(self):
        return [node for node in self.nodes if node.running and role(node) == "master"]

    def client(self, **options):
        return redis.RedisCluster(HOST, self.primaries[0].port, **options)

    def primary_of(self, key):
        slot = key_slot(key.encode())
        ranges = self.primaries[0].command("CLUSTER", "SLOTS")
        port = next(owner[1] for first, last, owner, *_ in ranges if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def replica_of(self, key):
        return self._partners[self.primary_of(key)]

    def settle(self):
        """Return once every running node is healthy and gives the same owner for each slot."""

        def owners(node):
            ranges = node.command("CLUSTER", "SLOTS")
            return tuple(sorted((first, last, owner[1]) for first, last, owner, *_ in ranges))

        def healthy(node):
            lines = node.command("CLUSTER", "NODES").splitlines()
            replicas = sum("slave" in line.split()[2] for line in lines)
            known = len(lines) == len(self.nodes) and replicas == len(self.nodes) - self.shards
            return known and "cluster_state:ok" in node.command("CLUSTER", "INFO")

        nodes = [node for node in self.nodes if node.running]
        until(
            lambda: all(map(healthy, nodes)) and len(set(map(owners, nodes))) == 1,
            lambda: f"the cluster to settle\n{nodes[0].command('CLUSTER', 'NODES')}",
        )

    def failover(self, key, kill=True):
        """Have the replica of `key`'s shard take over; the old primary ends as its replica.

        With `kill` the primary crashes and the cluster holds an election. Without, it hands over
        in order and keeps its connections.
        """
        old, new = self.primary_of(key), self.replica_of(key)
        if kill:
            old.kill()
        else:
            new.command("CLUSTER", "FAILOVER")
        until(lambda: role(new) == "master", f"{new.address} to take over")
        if kill:
            old.start()
        wait_for_sync(new, old)
        self.settle()

    def begin_migration(self, key):
        """Start to move `key`'s slot to another shard. The caller takes it on from there."""
        source = self.primary_of(key)
        target = next(node for node in self.primaries if node is not source)
        slot = key_slot(key.encode())
        target.command("CLUSTER", "SETSLOT", slot, "IMPORTING", self._ids[source])
        source.command("CLUSTER", "SETSLOT", slot, "MIGRATING", self._ids[target])
        return Migration(self, slot, source, target)


class Migration:
    """A slot on its way from `source` to `target`."""

    def __init__(self, cluster, slot, source, target):
        self.cluster, self.slot, self.source, self.target = cluster, slot, source, target

    def move(self, count=1):
        """Move up to `count` keys, and return their names."""
        with self.source.client() as client:
            keys = client.execute_command("CLUSTER", "GETKEYSINSLOT", self.slot, count)
            if keys:
                client.migrate(HOST, self.target.port, keys, 0, 30_000)
        return keys

    def finish(self):
        """Move the remaining keys and give the slot to the target."""
        while self.move(100):
            pass
        owner = self.target.command("CLUSTER", "MYID")
        for node in dict.fromkeys([self.target, self.source, *self.cluster.primaries]):
            node.command("CLUSTER", "SETSLOT", self.slot, "NODE", owner)
        self.cluster.settle()
