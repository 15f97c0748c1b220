"""Wakes the claims that wait for work, in this process and in others.

Each waiting claim listens on a FIFO of its own, in a directory beside the database. A ring that
goes unheard costs only time, because a waiting claim also looks again every so often.
"""

import asyncio
import errno
import os
import secrets
import select
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_WRITE = os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW
_MOST_SPARE = 4


class Listener:
    """The reading end of a FIFO or, where there can be none, of a pipe within this process."""

    def __init__(self, directory: Path | None) -> None:
        self.fifo: Path | None = None
        self._reader = self._writer = -1
        if directory:
            with suppress(OSError):
                self._open_fifo(directory)
        if not self.fifo:
            self._reader, self._writer = os.pipe()
            os.set_blocking(self._reader, False)
            os.set_blocking(self._writer, False)

    def _open_fifo(self, directory: Path) -> None:
        directory.mkdir(mode=0o700, exist_ok=True)
        name = secrets.token_hex(8)
        # Hidden until it is open, since a ring removes any FIFO that nobody reads.
        hidden = directory / f".{name}"
        os.mkfifo(hidden, 0o600)
        self._reader = os.open(hidden, os.O_RDONLY | os.O_NONBLOCK)
        self._writer = os.open(hidden, _WRITE)
        self.fifo = hidden.rename(directory / name)

    def ring(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._writer, b".")

    def take_rings(self) -> bool:
        try:
            return bool(os.read(self._reader, 1 << 16))
        except BlockingIOError:
            return False

    def sleep(self, seconds: float) -> bool:
        """Says whether a ring cut the sleep short."""
        poller = select.poll()
        poller.register(self._reader, select.POLLIN)
        poller.poll(seconds * 1000)
        return self.take_rings()

    async def asleep(self, seconds: float) -> bool:
        loop = asyncio.get_running_loop()
        woken = asyncio.Event()
        loop.add_reader(self._reader, woken.set)
        timer = loop.call_later(seconds, woken.set)
        try:
            await woken.wait()
        finally:
            timer.cancel()
            loop.remove_reader(self._reader)
        return self.take_rings()

    def remove(self) -> None:
        if self.fifo:
            self.fifo.unlink(missing_ok=True)

    def __del__(self) -> None:
        for descriptor in (self._reader, self._writer):
            if descriptor >= 0:
                os.close(descriptor)


class Doorbell:
    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._spare: list[Listener] = []
        self._in_use: set[Listener] = set()
        self._process = os.getpid()

    @contextmanager
    def listen(self) -> Iterator[Listener]:
        self._forget_inherited()
        spare = self._spare
        try:
            listener = spare.pop()
        except IndexError:
            listener = Listener(self._directory)
        listener.take_rings()
        self._in_use.add(listener)
        try:
            yield listener
        finally:
            self._in_use.discard(listener)
            if spare is self._spare and len(spare) < _MOST_SPARE:
                spare.append(listener)
            else:
                listener.remove()

    def ring(self) -> None:
        for listener in self._in_use.copy():
            if not listener.fifo:
                listener.ring()
        if self._directory:
            with suppress(OSError), os.scandir(self._directory) as fifos:
                for fifo in fifos:
                    if not fifo.name.startswith("."):
                        _ring_fifo(fifo.path)

    def close(self) -> None:
        self._forget_inherited()
        spare, self._spare = self._spare, []
        for listener in spare:
            listener.remove()
        if self._directory:
            with suppress(OSError):  # Another process is listening.
                self._directory.rmdir()

    def _forget_inherited(self) -> None:
        if self._process != os.getpid():
            self._spare, self._in_use, self._process = [], set(), os.getpid()


def _ring_fifo(path: str) -> None:
    try:
        descriptor = os.open(path, _WRITE)
    except OSError as error:
        if error.errno == errno.ENXIO:
            Path(path).unlink(missing_ok=True)
        return
    with suppress(OSError):
        os.write(descriptor, b".")
    os.close(descriptor)
