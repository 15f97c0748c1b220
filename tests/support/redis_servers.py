"""Real Redis and Valkey servers on loopback. `redis_groups` and `redis_cluster` combine them.

Everything here is a context manager that starts on entry, has a `url`, and leaves nothing behind.
"""

import random
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.programs import require
from tests.support.waiting import wait_until

HOST = "127.0.0.1"
FLAVOURS = ("redis", "redis8", "valkey")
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
