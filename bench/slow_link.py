"""A loopback relay that stands in for a network's delay."""

import asyncio
import selectors
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def slow_link(port: int, round_trip: float) -> Iterator[int]:
    """Yields a port that leads to `port`, with `round_trip` seconds added."""
    # select() takes microseconds; epoll would round each half up to a whole millisecond.
    loop = asyncio.SelectorEventLoop(selectors.SelectSelector())
    closing = asyncio.Event()

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def deliver(data: bytes) -> None:
            if not writer.is_closing():
                writer.write(data)

        try:
            while data := await reader.read(1 << 20):
                loop.call_later(round_trip / 2, deliver, data)
        finally:
            writer.close()

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(relay(reader, far_writer), relay(far_reader, writer))

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(closing.wait())
            listener.close()

    listener = loop.run_until_complete(asyncio.start_server(connect, "127.0.0.1", 0))
    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield listener.sockets[0].getsockname()[1]
    finally:
        loop.call_soon_threadsafe(closing.set)
        thread.join()
