import pytest

from oxcart import App


@pytest.fixture
def app(store_url):
    app = App("shop", url=store_url)
    yield app
    app.close()


@pytest.fixture
def memory_app():
    """For what no store has a part in."""
    app = App("shop", url="memory://")
    yield app
    app.close()
