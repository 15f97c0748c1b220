"""A TCP proxy on loopback that injects network faults between a client and a test's server."""

import asyncio
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

HOST = "127.0.0.1"


@dataclass
class Fault:
    """Waits for one request. `fired` is set once the fault has happened."""

    matches: object
    forward: bool
    cut: bool
    request: bytes | None = None
    fired: threading.Event = field(default_factory=threading.Event)

    def wait(self, timeout=30):
        assert self.fired.wait(timeout), f"No request met the fault within {timeout} s"


@dataclass(eq=False)
class Link:
    """A client's connection and its twin to the server."""

    client: asyncio.StreamWriter
    server: asyncio.StreamWriter
    silent: bool = False
    losing_reply: Fault | None = None

    def cut(self):
        self.client.transport.abort()
        self.server.transport.abort()


class Proxy:
    """Forwards to a loopback port from a thread of its own: `with Proxy(server.port) as proxy`.

    A request is what one read from a client returns, so match on something near its start.
    `matches` is a function of those bytes, or bytes that they must contain.
    """

    def __init__(self, target_port):
        self.target_port = target_port
        self.host, self.port = HOST, None
        self.accepted = 0
        self._delay = 0
        self._links = set()
        self._faults = []

    @property
    def url(self):
        return f"redis://{HOST}:{self.port}/0"

    @property
    def connections(self):
        return len(self._links)

    def cut(self):
        """Close every open connection. New ones are accepted."""
        self._on_each_link(Link.cut)

    def black_hole(self):
        """Open connections lose all bytes from now on, and never close. New ones work."""
        self._on_each_link(lambda link: setattr(link, "silent", True))

    def drop_reply(self, matches=b"", *, cut=True):
        """Forward the next matching request and lose its reply; then cut, or else go silent."""
        return self._arm(Fault(matches, forward=True, cut=cut))

    def swallow(self, matches=b"", *, cut=False):
        """Lose the next matching request; then go silent on that connection, or cut it."""
        return self._arm(Fault(matches, forward=False, cut=cut))

    def delay(self, seconds):
        """Hold bytes for this long in each direction, in order."""
        self._delay = seconds

    def retarget(self, port):
        """Send new connections to another port. Open ones stay where they are."""
        self.target_port = port

    def __enter__(self):
        listening = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(listening)])
        self._thread.daemon = True
        self._thread.start()
        assert listening.wait(30), "The proxy did not start"
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _arm(self, fault):
        self._faults.append(fault)
        return fault

    def _on_each_link(self, action):
        async def apply():
            for link in list(self._links):
                action(link)

        asyncio.run_coroutine_threadsafe(apply(), self._loop).result()

    async def _serve(self, listening):
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        listener = await asyncio.start_server(self._connect, HOST, 0)
        self.port = listener.sockets[0].getsockname()[1]
        listening.set()
        await self._closing.wait()
        listener.close()

    async def _connect(self, from_client, to_client):
        self.accepted += 1
        try:
            from_server, to_server = await asyncio.open_connection(HOST, self.target_port)
        except (OSError, asyncio.CancelledError):
            to_client.transport.abort()
            return
        link = Link(to_client, to_server)
        self._links.add(link)
        # Python 3.11 logs an error for a connection's task that ends cancelled.
        with suppress(asyncio.CancelledError):
            await asyncio.gather(
                self._pump(link, from_client, to_server, self._pass_request),
                self._pump(link, from_server, to_client, self._pass_reply),
            )
        self._links.discard(link)
        link.cut()

    async def _pump(self, link, reader, writer, passes):
        in_transit = asyncio.Queue()

        async def deliver():
            while True:
                due, data = await in_transit.get()
                await asyncio.sleep(due - time.monotonic())
                if not data or writer.is_closing():
                    return
                writer.write(data)

        delivery = asyncio.create_task(deliver())
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                if not link.silent and passes(link, data):
                    in_transit.put_nowait((time.monotonic() + self._delay, data))
        in_transit.put_nowait((0, b""))
        await delivery
        if not (link.silent or link.losing_reply):
            writer.close()

    def _pass_request(self, link, data):
        for fault in self._faults:
            if fault.matches(data) if callable(fault.matches) else fault.matches in data:
                self._faults.remove(fault)
                fault.request = data
                if fault.forward:
                    link.losing_reply = fault
                else:
                    self._fire(link, fault)
                return fault.forward
        return True

    def _pass_reply(self, link, data):
        if link.losing_reply:
            self._fire(link, link.losing_reply)
        return not link.losing_reply

    def _fire(self, link, fault):
        link.silent = True
        if fault.cut:
            link.cut()
        fault.fired.set()
