"""The fault tests prove nothing unless their tools really cause the faults."""

import time

import pytest
import redis

from tests.support.proxy import Proxy
from tests.support.redis_servers import RedisServer
from tests.support.waiting import await_until, wait_until


@pytest.fixture
def proxy(redis_server, redis_url):
    with Proxy(redis_server.port) as proxy:
        yield proxy


@pytest.fixture
def connection(proxy):
    connection = redis.Connection(host=proxy.host, port=proxy.port, socket_timeout=30)
    assert ask(connection, "PING") == b"PONG"
    yield connection
    connection.disconnect()


def ask(connection, *words):
    connection.send_command(*words)
    return connection.read_response()


def test_a_dropped_reply_leaves_the_write_done(proxy, connection, redis_server):
    fault = proxy.drop_reply(b"INCR")
    with pytest.raises(redis.ConnectionError):
        ask(connection, "INCR", "n")
    fault.wait()
    assert redis_server.command("GET", "n") == "1"
    assert ask(connection, "INCR", "n") == 2


def test_a_swallowed_request_never_arrives(proxy, connection, redis_server):
    fault = proxy.swallow(lambda request: b"INCR" in request)
    connection.send_command("INCR", "n")
    fault.wait()
    assert not connection.can_read(0.05)
    assert redis_server.command("GET", "n") is None


def test_a_black_hole_spares_new_connections(proxy, connection):
    proxy.black_hole()
    connection.send_command("INCR", "n")
    assert not connection.can_read(0.05)
    connection.disconnect()
    assert ask(connection, "INCR", "n") == 1


def test_a_delay_holds_both_directions(proxy, connection):
    proxy.delay(0.05)
    started = time.monotonic()
    ask(connection, "PING")
    assert time.monotonic() - started >= 0.1


def test_only_new_connections_follow_a_new_target(proxy, connection):
    with RedisServer() as other:
        other.command("SET", "where", "other")
        proxy.retarget(other.port)
        assert ask(connection, "GET", "where") is None
        proxy.cut()
        with pytest.raises(redis.ConnectionError):
            ask(connection, "PING")
        assert ask(connection, "GET", "where") == b"other"


def test_a_killed_server_restarts_with_its_data():
    with RedisServer(appendonly="yes", appendfsync="always") as server:
        server.command("SET", "kept", "yes")
        server.kill()
        server.restart()
        assert server.command("GET", "kept") == "yes"


async def test_a_wait_that_gives_up_shows_its_condition():
    jobs = []
    with pytest.raises(AssertionError, match=r"len\(jobs\) == 3"):
        wait_until(lambda: len(jobs) == 3, 0.01)
    with pytest.raises(AssertionError, match="IndexError"):
        await await_until(lambda: jobs[0], 0.01, ignoring=IndexError)
