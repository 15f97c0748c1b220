"""A worker exits within its grace and 6 seconds, whatever keeps its store from answering."""

import os
import socket
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.postgres_servers import PostgresServer
from tests.support.proxy import Proxy
from tests.support.redis_servers import RedisServer
from tests.support.stores import sqlite_path
from tests.support.waiting import wait_until

PROMISED = 6
SLACK = 1
"""For a busy machine."""


def busy_worker(scene):
    worker = scene.start("--grace=0")
    scene.started(scene.gated.enqueue())
    return worker


def assert_exits_during_a_renewal(scene, worker):
    # A renewal has just given up, so the next one has all of its time before it.
    wait_until(lambda: "renewing the lease failed" in scene.log, 60, what=lambda: scene.log)
    assert_exits_in_time(scene, worker)


def assert_exits_in_time(scene, worker):
    began = time.monotonic()
    worker.terminate()
    assert worker.wait(60) == 0
    assert time.monotonic() - began < PROMISED + SLACK
    assert "stopped" in scene.log


def test_a_locked_file_does_not_delay_the_exit(scene_at, sqlite_url):
    scene = scene_at(sqlite_url)
    worker = busy_worker(scene)
    with closing(sqlite3.connect(sqlite_path(sqlite_url), timeout=30)) as lock:
        lock.execute("BEGIN IMMEDIATE")
        assert_exits_during_a_renewal(scene, worker)


def test_a_crashed_server_does_not_delay_the_exit(scene_at):
    with PostgresServer() as server:
        scene = scene_at(server.url)
        worker = busy_worker(scene)
        server.stop()
        assert_exits_during_a_renewal(scene, worker)


def test_a_silent_network_does_not_delay_the_exit(scene_at, postgres_store_url):
    port = urlsplit(postgres_store_url).port
    with Proxy(port) as proxy, socket.create_server(("127.0.0.1", 0)) as mute:
        scene = scene_at(postgres_store_url.replace(str(port), str(proxy.port)))
        worker = busy_worker(scene)
        proxy.retarget(mute.getsockname()[1])
        proxy.black_hole()
        assert_exits_during_a_renewal(scene, worker)


def password():
    if Path(os.environ["SCENE"], "hang").exists():
        threading.Event().wait()
    return "secret"


def test_a_credential_provider_that_hangs_does_not_delay_the_exit(scene_at):
    with RedisServer() as server:
        server.command("ACL", "SETUSER", "jobs", "on", ">secret", "~*", "&*", "+@all")
        scene = scene_at(f"redis://jobs@{server.address}?credential_provider={__name__}:password")
        worker = busy_worker(scene)
        scene.open("hang")
        server.command("CLIENT", "KILL", "USER", "jobs")
        assert_exits_in_time(scene, worker)
