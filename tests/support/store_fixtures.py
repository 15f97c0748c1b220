"""Fixtures that give a test an empty store."""

import pytest

from tests.support.redis_servers import RedisServer


@pytest.fixture(scope="session")
def redis_server():
    """Shared by many tests. A test that stops or reconfigures a server starts its own."""
    with RedisServer() as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    redis_server.command("FLUSHALL")
    return redis_server.url


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'jobs.db'}"


@pytest.fixture(params=["sqlite", "redis"])
def store_url(request):
    return request.getfixturevalue(f"{request.param}_url")
