import pytest

from tests.faults.redis.shop import Shop
from tests.support.proxy import Proxy
from tests.support.redis_servers import FLAVOURS, RedisServer


@pytest.fixture(params=FLAVOURS)
def flavour(request):
    return request.param


@pytest.fixture
def server(flavour):
    """Of each flavour, and the test's own to break."""
    with RedisServer(flavour) as server:
        yield server


@pytest.fixture
def shop_at():
    shops = []

    def make(url, **options):
        shops.append(Shop(url, **options))
        return shops[-1]

    yield make
    for shop in shops:
        shop.app.close()


@pytest.fixture
def proxy(redis_server, redis_url):
    with Proxy(redis_server.port) as proxy:
        yield proxy
