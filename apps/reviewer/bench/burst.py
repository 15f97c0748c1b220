"""A burst of deliveries against `oxcart-reviewer serve`, which is killed twice on the way.

The first SIGKILL comes half-way through the burst, and the sender redelivers whatever got no
answer. The second comes when half of the reviews are in, just after GitHub has stored one and
before it has answered. GitHub and the model are loopback stand-ins.

    python apps/reviewer/bench/burst.py [--store redis://...]
"""

import asyncio
import os
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

import cyclopts
import uvloop

from oxcart import App
from oxcart_reviewer.standins.server import StandIns
from oxcart_reviewer.standins.webhook import signed_delivery

# GitHub's own pull_request payloads are about 28 KB, and compress to about a seventh.
FILLER = {
    f"field_{n}_url": f"https://api.github.example/repos/example/shop/pulls/{secrets.token_hex(5)}"
    for n in range(330)
}


class Service:
    def __init__(self, environment: dict[str, str]) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._environment = environment

    async def start(self) -> None:
        command = [sys.executable, "-m", "oxcart_reviewer", "serve", "--port", str(self.port)]
        self._process = subprocess.Popen([*command, "--quiet"], env=self._environment)
        await until(self._listening, 60)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def _listening(self) -> bool:
        if self._process.poll() is not None:
            sys.exit("The service did not start.")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


async def until(condition: Callable[[], object], timeout: float) -> None:
    async with asyncio.timeout(timeout):
        while not condition():
            await asyncio.sleep(0.05)


def as_http(delivery: dict[str, Any]) -> bytes:
    body: bytes = delivery["content"]
    headers = {"Host": "reviewer", "Connection": "close", "Content-Length": len(body)}
    lines = [f"{name}: {value}" for name, value in (headers | delivery["headers"]).items()]
    return "\r\n".join(["POST /webhook HTTP/1.1", *lines, "", ""]).encode() + body


class Sender:
    """Opens a connection for each delivery, as GitHub does, and times it from before that."""

    def __init__(self, service: Service, requests: list[bytes]) -> None:
        self.waiting = deque(requests)
        self.latencies: list[float] = []
        self.cut_off = 0
        self._service = service
        self._killed = False

    async def burst(self, connections: int, kill_after: int | None = None) -> None:
        self._killed = False
        await asyncio.gather(*(self._send_until_done(kill_after) for _ in range(connections)))

    async def _send_until_done(self, kill_after: int | None) -> None:
        while self.waiting and not self._killed:
            request, started = self.waiting.popleft(), time.perf_counter()
            status = await self._send(request)
            if b" 202 " in status:
                self.latencies.append(time.perf_counter() - started)
            elif self._killed:
                self.cut_off += 1
                self.waiting.append(request)
            else:
                sys.exit(f"A delivery was not accepted: {status!r}")
            if len(self.latencies) == kill_after and not self._killed:
                self._killed = True
                self._service.kill()

    async def _send(self, request: bytes) -> bytes:
        try:
            reader, writer = await asyncio.open_connection("127.0.0.1", self._service.port)
            writer.write(request)
            status = await reader.readline()
            writer.close()
        except OSError:
            return b""
        return status


async def race(
    stand_ins: StandIns,
    service: Service,
    store: App,
    deliveries: int,
    connections: int,
    kills: bool,
) -> bool:
    under_way = 40
    pulls = [
        stand_ins.github.open(f"Change {n}", {"a.py": "eval(x)\n" + "pass\n" * 50})
        for n in range(under_way + deliveries)
    ]
    requests = [as_http(signed_delivery(pull.event() | FILLER)) for pull in pulls]

    def reviewed() -> int:
        return sum(bool(pull.reviews) for pull in pulls)

    def idle() -> bool:
        counts = store.admin.counts()
        return not any(counts[state] for state in ("delayed", "blocked", "ready", "running"))

    await service.start()
    await Sender(service, requests[:under_way]).burst(connections)
    await until(reviewed, 60)

    started, sender = time.perf_counter(), Sender(service, requests[under_way:])
    await sender.burst(connections, kill_after=deliveries // 2 if kills else None)
    if kills:
        await service.start()
        await sender.burst(connections)
        await until(lambda: reviewed() >= len(pulls) // 2, 600)
        unanswered = stand_ins.fail("POST .*/reviews", None, applied=True)
        await until(unanswered.reached.is_set, 60)
        service.kill()
        unanswered.released.set()
        await service.start()
    await until(idle, 900)

    cuts = statistics.quantiles(sender.latencies, n=100)
    p50, p99, slowest = (round(1_000 * s) for s in (cuts[49], cuts[98], max(sender.latencies)))
    reviews = Counter(len(pull.reviews) for pull in pulls)
    print(
        f"{len(sender.latencies)} deliveries of {len(requests[0]):,} bytes, {connections} at once"
    )
    print(f"answered in: p50 {p50} ms, p99 {p99} ms, slowest {slowest} ms")
    print(f"kills: {2 * kills}; cut off and redelivered: {sender.cut_off}")
    print(f"pull requests by their number of reviews: {dict(reviews)}")
    print(f"model answers: {len(stand_ins.model.answered)}; dead: {store.admin.counts()['dead']}")
    print(f"all done after {time.perf_counter() - started:.0f} s")
    return p99 < 1_000 and set(reviews) == {1}


def main(
    deliveries: int = 1_000, connections: int = 100, store: str | None = None, kills: bool = True
) -> None:
    """Exits with 1 unless p99 is under a second and every pull request has exactly one review.

    Parameters
    ----------
    connections
        How many deliveries are in flight at once.
    store
        The URL of an empty store. The default is a temporary SQLite file.
    """
    with tempfile.TemporaryDirectory() as folder, StandIns().serving() as stand_ins:
        stand_ins.model.delay = 0.1
        store = store or f"sqlite:///{folder}/jobs.db"
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("REVIEWER_")}
        # No chat: at Slack's one message a second it would only prolong the run.
        own = {"OXCART_URL": store, "REVIEWER_SLACK_URL": "", "REVIEWER_TEAMS_URL": ""}
        service = Service(inherited | stand_ins.environment() | own)
        try:
            app = App("reviewer", url=store)
            passed = uvloop.run(race(stand_ins, service, app, deliveries, connections, kills))
        finally:
            service.kill()
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    cyclopts.run(main)
