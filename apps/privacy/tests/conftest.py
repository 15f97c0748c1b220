import os
from contextlib import nullcontext

import pytest

from apps.privacy.tests.s3_server import running_s3
from apps.privacy.tests.sample_site import Site
from oxcart_privacy.demo.standins import FcmStandIn, ResendStandIn
from tests.support import programs


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith("PRIVACY_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture(scope="session", autouse=True)
def starting_s3(request, tmp_path_factory):
    """SeaweedFS holds writes back for its first 15 s, so it starts while other tests run."""
    weed = programs.find("seaweedfs")
    is_needed = weed and any("s3" in item.fixturenames for item in request.session.items)
    with running_s3(weed, tmp_path_factory.mktemp("s3")) if is_needed else nullcontext() as server:
        yield server


@pytest.fixture
def s3(starting_s3):
    programs.require("seaweedfs")
    starting_s3.wait_until_ready()
    return starting_s3


@pytest.fixture
def fcm():
    with FcmStandIn() as server:
        yield server


@pytest.fixture
def resend():
    with ResendStandIn() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def empty_site(request, tmp_path):
    url = request.getfixturevalue("postgres_url") if request.param == "postgres" else None
    with Site(tmp_path, url) as site:
        yield site


@pytest.fixture
def site(empty_site):
    """The sample app, on each database."""
    empty_site.populate()
    return empty_site


@pytest.fixture
def sqlite_site(tmp_path):
    with Site(tmp_path) as site:
        site.populate()
        yield site


@pytest.fixture
def postgres_site(tmp_path, postgres_url):
    with Site(tmp_path, postgres_url) as site:
        site.populate()
        yield site


@pytest.fixture
def s3_site(tmp_path, s3):
    with Site(tmp_path) as site:
        site.use_s3(s3)
        site.populate()
        yield site
