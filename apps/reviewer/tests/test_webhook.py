import socket

import pytest

from oxcart_reviewer.github.events import MAX_DELIVERY_BYTES, sign
from oxcart_reviewer.standins.webhook import SECRET, signed_delivery


@pytest.fixture
def service(service_on, sqlite_url):
    return service_on(sqlite_url)


@pytest.mark.parametrize("form", [False, True])
async def test_a_delivery_is_in_the_store_when_it_is_answered(service, pull, form):
    await service.deliver(signed_delivery(pull.event(), form=form))
    [job] = service.app.admin.jobs(state="ready")
    assert (job.queue, job.group) == ("sanitize", "example/shop#1")
    assert pull.head not in str(job.args)


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"{}", {"X-Hub-Signature-256": ""}, 401),
        (b"{}", {"X-Hub-Signature-256": sign("another secret", b"{}")}, 401),
        (b"{}", {"X-GitHub-Delivery": ""}, 400),
        (b"{}", {"X-GitHub-Event": "a b"}, 400),
        (b"{}", {"Content-Type": "application/x-www-form-urlencoded"}, 400),
        (b"not JSON", {}, 400),
        (b"\xff", {}, 400),
        pytest.param(b'{"a":' + b"[" * 100_000, {}, 400, id="nested"),
        (b"{}", {"Content-Length": str(MAX_DELIVERY_BYTES + 1)}, 413),
    ],
)
async def test_a_bad_request_is_refused_and_stores_nothing(service, body, headers, status):
    signed = signed_delivery({})["headers"] | {"X-Hub-Signature-256": sign(SECRET, body)}
    response = await service.http.post("/webhook", content=body, headers=signed | headers)
    assert response.status_code == status
    assert not any(service.app.admin.counts().values())


async def test_a_body_without_a_length_is_cut_off_at_the_limit(service):
    async def endless():
        while True:
            yield bytes(1024 * 1024)

    response = await service.http.post("/webhook", **signed_delivery({}) | {"content": endless()})
    assert response.status_code == 413


async def test_a_delivery_that_cannot_be_stored_is_not_acknowledged(service_on, pull):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        service = service_on(f"redis://127.0.0.1:{unused.getsockname()[1]}")
        response = await service.http.post("/webhook", **signed_delivery(pull.event()))
        health = await service.http.get("/health")
    assert response.status_code == health.status_code == 503


async def test_the_dashboard_is_absent_without_a_token(service):
    assert (await service.http.get("/oxcart/")).status_code == 404


async def test_with_a_token_the_dashboard_shows_a_deliverys_flow(
    service_on, sqlite_url, pull, monkeypatch
):
    monkeypatch.setenv("OXCART_TOKEN", token := "a-token-for-the-dashboard")
    service = service_on(sqlite_url)
    async with service.app.worker():
        flow = await service.deliver(signed_delivery(pull.event()))
        await service.ended(flow)
    page = f"/oxcart/flows/{flow.id}"
    assert (await service.http.get(page)).status_code == 401
    response = await service.http.get(page, headers={"Authorization": f"Bearer {token}"})
    assert "example/shop#1" in response.text and "notify.slack" in response.text
