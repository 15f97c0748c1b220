"""The webhook route, with the workers and the dashboard beside it."""

import asyncio
import logging
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from oxcart import StoreError
from oxcart_reviewer.github import events
from oxcart_reviewer.model import open_model
from oxcart_reviewer.settings import NO_GITHUB_ACCESS, ConfigError, Settings
from oxcart_reviewer.steps import Steps

logger = logging.getLogger(__name__)

# Larger bodies are checked in a thread, so that they do not hold up other deliveries.
LARGE_BODY = 256 * 1024


def create_web_app(steps: Steps, settings: Settings, *, workers: bool = True) -> Starlette:
    if not settings.webhook_secret:
        raise ConfigError(
            "REVIEWER_WEBHOOK_SECRET is not set. Without it anyone could order reviews. "
            "Choose one (openssl rand -hex 32) and give the same one to GitHub."
        )
    secret = settings.webhook_secret.get_secret_value()
    if workers:
        # Fail now, and not with the first pull request.
        if not (settings.github_token or settings.github_app_id):
            raise ConfigError(NO_GITHUB_ACCESS)
        open_model(settings)

    async def webhook(request: Request) -> Response:
        signature = request.headers.get("x-hub-signature-256")
        if not signature:
            raise HTTPException(401, "The delivery is not signed. Give the webhook its secret.")
        body = await _read_body(request)
        form = "x-www-form-urlencoded" in request.headers.get("content-type", "").lower()

        def unpack() -> tuple[str, str | None]:
            if not events.is_signed(secret, body, signature):
                raise HTTPException(401, "The signature does not match REVIEWER_WEBHOOK_SECRET.")
            try:
                payload = events.payload_of(body, form=form)
                return payload, events.subject_of(payload)
            except ValueError as error:
                raise HTTPException(400, f"The body is not a GitHub payload: {error}") from None

        payload, subject = await asyncio.to_thread(unpack) if len(body) > LARGE_BODY else unpack()
        delivery, event = _name(request, "X-GitHub-Delivery"), _name(request, "X-GitHub-Event")
        try:
            flow = await steps.for_delivery(delivery, event, payload, subject).aenqueue()
        except StoreError as error:
            logger.error("Delivery %s was not accepted; redeliver it. %s", delivery, error)
            raise HTTPException(503, "The delivery could not be stored. Redeliver it.") from None
        return JSONResponse({"flow": flow.id, "repeat": not flow.created}, 202)

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    @asynccontextmanager
    async def lifespan(web: Starlette) -> AsyncIterator[None]:
        worker = steps.app.worker(concurrency=settings.concurrency, lease=settings.lease)
        async with worker if workers else nullcontext():
            yield

    routes = [Route("/webhook", webhook, methods=["POST"]), Route("/health", health)]
    web = Starlette(routes=routes, lifespan=lifespan)
    if os.environ.get("OXCART_TOKEN"):
        from oxcart.web import create_app

        web.mount("/oxcart", create_app(steps.app))
    return web


async def _read_body(request: Request) -> bytes:
    too_large = HTTPException(413, "The body is larger than GitHub's limit of 25 MB.")
    if int(request.headers.get("content-length", 0)) > events.MAX_DELIVERY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > events.MAX_DELIVERY_BYTES:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "The body ended early.") from None
    return bytes(body)


def _name(request: Request, header: str) -> str:
    value = request.headers.get(header, "")
    if not re.fullmatch(r"[\w-]{1,100}", value, re.ASCII):
        raise HTTPException(400, f"The header {header} must be 1 to 100 letters, digits, - or _.")
    return value
