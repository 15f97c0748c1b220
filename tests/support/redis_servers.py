"""Real Redis and Valkey servers on loopback: alone, replicated, under Sentinel and as a Cluster.

Everything here is a context manager that starts on entry, has a `url`, and leaves nothing behind.
"""

import random
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from tests.support.programs import require
from tests.support.waiting import wait_until

HOST = "127.0.0.1"
FLAVOURS = ("redis", "redis8", "valkey")
SLOTS = 16384
DEFAULTS = {
    "bind": HOST,
    "save": '""',
    "repl-diskless-sync-delay": 0,
    "shutdown-timeout": 0,
    "enable-debug-command": "yes",
}


def free_port():
    """A port below the ephemeral range, so that no client takes it while its server is down."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, port))
            return port


def until(predicate, what):
    return wait_until(predicate, 60, what=what, ignoring=redis.RedisError)


class RedisServer:
    """One server process. Keywords are its settings: `maxmemory_policy="noeviction"`."""

    arguments = ()

    def __init__(self, flavour="redis", **config):
        self.program = require(flavour)
        self.host, self.port = HOST, free_port()
        # Not pytest's tmp_path: a Unix socket's path must be short.
        self.directory = Path(tempfile.mkdtemp(prefix="redis-"))
        self.config = DEFAULTS | {name.replace("_", "-"): value for name, value in config.items()}
        self.process = None

    @property
    def address(self):
        return f"{self.host}:{self.port}"

    @property
    def url(self):
        return f"redis://{self.address}/0"

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def log(self):
        return (self.directory / "log").read_text()

    def client(self, **options):
        """A blocking client that never retries."""
        options = {"retry": Retry(NoBackoff(), 0), "socket_timeout": 30, "protocol": 2} | options
        return redis.Redis.from_url(self.control_url(), **options)

    def command(self, *words):
        """Run one command on a connection of its own, and return the reply as text."""
        with self.client(decode_responses=True) as client:
            return client.execute_command(*words)

    def control_url(self):
        return self.url

    def settings(self):
        return [f"{name} {value}" for name, value in (self.config | self.listeners()).items()]

    def listeners(self):
        return {"port": self.port}

    def start(self):
        settings = self.directory / "server.conf"
        settings.write_text("\n".join(self.settings()) + "\n")
        with (self.directory / "log").open("a") as log:
            self.process = subprocess.Popen(
                [self.program, settings, *self.arguments],
                cwd=self.directory,
                stdout=log,
                stderr=log,
            )
        until(self._answers, lambda: f"the server on {self.address} to start\n{self.log}")
        return self

    def _answers(self):
        if not self.running:
            raise RuntimeError(f"{self.program} exited:\n{self.log}")
        info = self.command("INFO")
        return info["process_id"] == self.process.pid and not info.get("loading")

    def stop(self):
        """Shut down in order, which writes what persistence is set to keep."""
        if self.running:
            self.thaw()
            self.process.terminate()
            self.process.wait()

    def kill(self):
        if self.running:
            self.process.kill()
            self.process.wait()

    def restart(self):
        """Start again on the same port and data, after `stop` unless it is down already."""
        self.stop()
        self.start()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)


class TlsServer(RedisServer):
    """Speaks only TLS. `url` trusts its new authority, `ca_file`; `untrusted_url` does not."""

    def __init__(self, flavour="redis", **config):
        import trustme

        super().__init__(flavour, **config)
        self.ca_file, identity = self.directory / "ca.pem", self.directory / "server.pem"
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        certificate = authority.issue_cert(HOST, "localhost")
        certificate.private_key_and_cert_chain_pem.write_to_path(identity)
        self.config |= {
            "tls-cert-file": identity,
            "tls-key-file": identity,
            "tls-auth-clients": "no",
        }

    def listeners(self):
        return {"port": 0, "tls-port": self.port}

    @property
    def untrusted_url(self):
        return f"rediss://{self.address}/0"

    @property
    def url(self):
        return f"{self.untrusted_url}?ssl_ca_certs={self.ca_file}"


class AclServer(RedisServer):
    """`url` signs in as a user limited by `rules`; `client()` and `command()` may do anything."""

    user, password = "jobs", "p@ss/w:rd%1"

    def __init__(self, flavour="redis", rules="~* &* +@all -@dangerous +info", **config):
        user = f"{self.user} on >{self.password} {rules}"
        super().__init__(flavour, requirepass="administrator", user=user, **config)

    def control_url(self):
        return f"redis://:administrator@{self.address}/0"

    @property
    def url(self):
        return f"redis://{self.user}:{quote(self.password, safe='')}@{self.address}/0"


class UnixServer(RedisServer):
    """Listens only on a Unix socket."""

    def listeners(self):
        return {"port": 0, "unixsocket": self.directory / "socket"}

    @property
    def url(self):
        return f"unix://{self.directory / 'socket'}"


def role(server):
    return server.command("INFO", "replication")["role"]


def wait_for_sync(primary, replica):
    """Return once the replica has everything that the primary has now."""
    target = primary.command("INFO", "replication")["master_repl_offset"]

    def caught_up():
        info = replica.command("INFO", "replication")
        linked = info.get("master_port") == primary.port and info["master_link_status"] == "up"
        return linked and info["slave_repl_offset"] >= target

    until(caught_up, f"{replica.address} to catch up with {primary.address}")


class ServerGroup:
    """Servers that start and end together. Keywords are settings for each data server."""

    def __init__(self, flavour="redis", **config):
        self.flavour, self.config = flavour, config
        self._servers = ExitStack()

    def add_server(self, **config):
        return self._servers.enter_context(RedisServer(self.flavour, **self.config | config))

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._servers.close()


class Replicated(ServerGroup):
    """A `primary` and its `replica`. The two names follow the roles through a failover."""

    def start(self):
        self.primary = self.add_server()
        self.replica = self.add_server(replicaof=f"{HOST} {self.primary.port}")
        self.sync()

    @property
    def url(self):
        return self.primary.url

    def client(self, **options):
        return self.primary.client(**options)

    def sync(self):
        wait_for_sync(self.primary, self.replica)

    def failover(self):
        """Promote the replica and demote the primary, whose clients stay connected."""
        self.replica.command("REPLICAOF", "NO", "ONE")
        self._swap_roles()
        if self.replica.running:
            self.replica.command("REPLICAOF", HOST, self.primary.port)
            self.sync()

    def _swap_roles(self):
        self.primary, self.replica = self.replica, self.primary
        self.primary.config.pop("replicaof", None)
        self.replica.config["replicaof"] = f"{HOST} {self.primary.port}"


class Sentinel(RedisServer):
    arguments = ("--sentinel",)

    def __init__(self, flavour, lines):
        super().__init__(flavour)
        self.lines = lines

    def settings(self):
        return [f"bind {HOST}", f"port {self.port}", *self.lines]


class SentinelGroup(Replicated):
    """A primary, a replica and the `sentinels` that watch them."""

    service = "jobs"

    def __init__(self, flavour="redis", sentinels=3, down_after=1.0, **config):
        super().__init__(flavour, **config)
        self.size, self.down_after = sentinels, down_after

    def start(self):
        super().start()
        self.sentinels = [self._add_sentinel(index) for index in range(self.size)]
        # These periods are otherwise 1 to 30 s. A candidate's INFO, which a failover asks for
        # each second, must be under five ping periods old.
        periods = ["info-period", 200, "ping-period", 400, "publish-period", 100, "ask-period", 100]
        for sentinel in self.sentinels:
            sentinel.command("SENTINEL", "DEBUG", *periods, "tilt-period", 500)
        self._wait_for_agreement()

    def _add_sentinel(self, index):
        # A quorum of one and unequal patience: sentinels in step split the vote, round after round.
        patience = round((self.down_after + index) * 1000)
        lines = [
            f"sentinel monitor {self.service} {HOST} {self.primary.port} 1",
            f"sentinel down-after-milliseconds {self.service} {patience}",
            f"sentinel failover-timeout {self.service} 2000",
        ]
        return self._servers.enter_context(Sentinel(self.flavour, lines))

    @property
    def url(self):
        addresses = ",".join(sentinel.address for sentinel in self.sentinels)
        return f"redis+sentinel://{addresses}/{self.service}"

    def failover(self):
        """Kill the primary, let the sentinels promote the replica, and rejoin as its replica."""
        self.primary.kill()
        self._swap_roles()
        until(lambda: role(self.primary) == "master", "the sentinels to promote the replica")
        self._wait_for_agreement(replica_up=False)
        self.replica.start()
        self.sync()
        self._wait_for_agreement()

    def _wait_for_agreement(self, replica_up=True):
        def agrees(sentinel):
            with sentinel.client() as client:
                primary = client.sentinel_master(self.service)
                replicas = client.sentinel_slaves(self.service)
            usable = any(
                r["flags"] == "slave" and r["master-link-status"] == "ok" for r in replicas
            )
            return (
                primary["port"] == self.primary.port
                and primary["num-other-sentinels"] == self.size - 1
                and (usable or not replica_up)
            )

        until(
            lambda: all(agrees(sentinel) for sentinel in self.sentinels if sentinel.running),
            f"the sentinels to agree on {self.primary.address}",
        )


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
