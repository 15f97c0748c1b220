import pytest

from tests.support.shop_api import make_shop, serving


@pytest.fixture
def app(store_url):
    return make_shop(store_url)


@pytest.fixture
def api(app):
    with serving(app) as api:
        yield api


@pytest.fixture(scope="module")
def any_api():
    """For tests that do not depend on the store or on what is in it."""
    with serving(make_shop("memory://")) as api:
        yield api
