"""Serves all the stand-ins on one loopback port, and makes them fail on request."""

import asyncio
import re
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from oxcart_reviewer.standins.github import TOKEN, GitHubStandIn
from oxcart_reviewer.standins.model import ModelStandIn
from oxcart_reviewer.standins.webhook import SECRET

Endpoint = Callable[[Request], Awaitable[Response]]


class Seen(NamedTuple):
    line: str
    """Such as `GET /github/user`."""
    body: bytes


@dataclass
class Fault:
    """Replaces the answer to matching requests, or without a `response` holds it until released."""

    pattern: str
    response: Response | None
    times: int
    applied: bool
    """The request takes effect all the same, as when only its answer is lost."""
    reached: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)


class StandIns:
    def __init__(self) -> None:
        self.url = ""
        self.reset()

    def reset(self) -> None:
        self.github = GitHubStandIn()
        self.model = ModelStandIn()
        self.chats: dict[str, list[Any]] = {"slack": [], "teams": []}
        self.faults: list[Fault] = []
        self._seen: list[Seen] = []

    def environment(self) -> dict[str, str]:
        """The settings that point a reviewer at these stand-ins."""
        return {
            "REVIEWER_WEBHOOK_SECRET": SECRET,
            "REVIEWER_GITHUB_URL": f"{self.url}/github",
            "REVIEWER_GITHUB_TOKEN": TOKEN,
            "REVIEWER_MODEL": "stand-in",
            "REVIEWER_MODEL_URL": f"{self.url}/model",
            "REVIEWER_MODEL_KEY": "stand-in-model-key",
            "REVIEWER_SLACK_URL": f"{self.url}/slack/stand-in-slack-secret",
            "REVIEWER_TEAMS_URL": f"{self.url}/teams/run?sig=stand-in-teams-secret",
            "no_proxy": "127.0.0.1",
        }

    def fail(
        self, pattern: str, response: Response | None, *, times: int = 1, applied: bool = False
    ) -> Fault:
        fault = Fault(pattern, response, times, applied)
        self.faults.append(fault)
        return fault

    def seen(self, pattern: str = "") -> list[Seen]:
        return [request for request in self._seen if re.search(pattern, request.line)]

    @contextmanager
    def serving(self) -> Iterator["StandIns"]:
        endpoints: dict[str, Endpoint] = {
            "/github/{path:path}": lambda request: self.github.answer(request),
            "/model/chat/completions": lambda request: self.model.answer(request),
            "/{chat}/{secret}": self._chat,
        }
        routes = [
            Route(path, self._with_faults(endpoint), methods=["GET", "POST"])
            for path, endpoint in endpoints.items()
        ]
        with serve_on_loopback(Starlette(routes=routes)) as self.url:
            yield self

    async def _chat(self, request: Request) -> Response:
        chat = request.path_params["chat"]
        self.chats[chat].append(await request.json())
        return PlainTextResponse("ok") if chat == "slack" else Response(status_code=202)

    def _with_faults(self, endpoint: Endpoint) -> Endpoint:
        async def answer(request: Request) -> Response:
            line = f"{request.method} {request.url.path}"
            try:
                self._seen.append(Seen(line, await request.body()))
            except ClientDisconnect:
                return Response(status_code=400)
            fault = next((f for f in self.faults if f.times and re.search(f.pattern, line)), None)
            if fault is None:
                return await endpoint(request)
            fault.times -= 1
            response = await endpoint(request) if fault.applied else None
            fault.reached.set()
            while not (fault.response or fault.released.is_set()):
                await asyncio.sleep(0.01)
            return fault.response or response or await endpoint(request)

        return answer


@contextmanager
def serve_on_loopback(app: ASGIApp) -> Iterator[str]:
    """Run a web app in a thread, and give its address. Requests queue until it has started."""
    config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1, ws="none")
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0), backlog=1_024) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
