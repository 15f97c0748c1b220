"""Oxcart's pytest fixtures. Outside the package, so that pytest imports none of it until asked."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from oxcart import App
    from oxcart.testing import Sandbox


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("oxcart_app", "The app for the oxcart_sandbox fixture, as module:attribute.")


@pytest.fixture
def oxcart_app(pytestconfig: pytest.Config) -> "App":
    """The app that the `oxcart_app` setting names. A fixture of this name may replace it."""
    from oxcart import load_app

    if not (spec := pytestconfig.getini("oxcart_app")):
        pytest.fail(
            'oxcart_sandbox needs your app: set oxcart_app = "module:attribute" in the pytest '
            "configuration, or define a fixture named oxcart_app",
            pytrace=False,
        )
    return load_app(spec)


@pytest.fixture
def oxcart_sandbox(oxcart_app: "App") -> Iterator["Sandbox"]:
    """A private store in memory, with a clock that the test moves."""
    from oxcart.testing import sandbox

    with sandbox(oxcart_app) as box:
        yield box
