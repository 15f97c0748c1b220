"""A real primary and its replica on loopback, alone or under Sentinel."""

from contextlib import ExitStack

from tests.support.redis_servers import HOST, RedisServer, until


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

    def hand_over(self):
        """As `failover`, but writes pause until the replica has caught up, so none is lost."""
        self.primary.command("FAILOVER")
        self._swap_roles()
        until(lambda: role(self.primary) == "master", "the replica to take over")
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
