"""The webhook route, with the workers and the dashboard beside it."""

import asyncio
import logging
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import partial

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from oxcart import Pipeline, StoreError
from oxcart_reviewer.github import events
from oxcart_reviewer.model import open_model
from oxcart_reviewer.settings import NO_GITHUB_ACCESS, ConfigError, Settings
from oxcart_reviewer.steps import Steps

logger = logging.getLogger(__name__)

SIGNATURE = "X-Hub-Signature-256"
# Larger bodies are checked in a thread, so that they do not hold up other deliveries.
LARGE_BODY = 128 * 1024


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

    def pipeline_for(headers: Headers, body: bytes) -> Pipeline[None]:
        if not events.is_signed(secret, body, headers[SIGNATURE]):
            raise HTTPException(401, "The signature does not match REVIEWER_WEBHOOK_SECRET.")
        delivery, event = _name(headers, "X-GitHub-Delivery"), _name(headers, "X-GitHub-Event")
        form = "x-www-form-urlencoded" in headers.get("Content-Type", "").lower()
        try:
            payload = events.payload_of(body, form=form)
            subject = events.subject_of(payload)
        except ValueError as error:
            raise HTTPException(400, f"The body is not a GitHub payload: {error}") from None
        return steps.for_delivery(delivery, event, payload, subject)

    async def webhook(request: Request) -> Response:
        if not request.headers.get(SIGNATURE):
            raise HTTPException(401, "The delivery is not signed. Give the webhook its secret.")
        body = await _read_body(request)
        check = partial(pipeline_for, request.headers, body)
        pipeline = await asyncio.to_thread(check) if len(body) > LARGE_BODY else check()
        try:
            flow = await pipeline.aenqueue()
        except StoreError as error:
            delivery = request.headers["X-GitHub-Delivery"]
            logger.error("Delivery %s was not accepted; redeliver it. %s", delivery, error)
            raise HTTPException(503, "The delivery could not be stored. Redeliver it.") from None
        return JSONResponse({"flow": flow.id, "repeat": not flow.created}, 202)

    async def health(request: Request) -> Response:
        try:
            await asyncio.to_thread(steps.app.admin.now)
        except StoreError:
            raise HTTPException(503, "The store does not answer.") from None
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


def _name(headers: Headers, header: str) -> str:
    value = headers.get(header, "")
    if not re.fullmatch(r"[\w-]{1,100}", value, re.ASCII):
        raise HTTPException(400, f"The header {header} must be 1 to 100 letters, digits, - or _.")
    return value
