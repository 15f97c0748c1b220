"""A runner process, as its parent sees it."""

import asyncio
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Self

import psutil

from oxcart.worker import messages
from oxcart.worker.messages import AnyMessage, Launch, Message
from oxcart.worker.settings import Settings

ENTRY = "from oxcart.worker.runner import main; main()"


def kill_family(pid: int) -> None:
    """Kill a runner, unless it is this process, and what it started: that is its jobs' code too."""
    with suppress(psutil.Error):
        runner = psutil.Process(pid)
        for member in [runner, *runner.children(recursive=True)]:
            if member.pid != os.getpid():
                with suppress(psutil.Error):
                    member.kill()


class Child:
    def __init__(
        self,
        process: asyncio.subprocess.Process,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        channel: socket.socket,
    ) -> None:
        self.pid = process.pid
        self._process = process
        self._reader = reader
        self._writer = writer
        self._exit = asyncio.create_task(self._end_messages_at_exit(channel))

    @classmethod
    async def spawn(cls, spec: str, settings: Settings) -> Self:
        """A new interpreter, never a fork: SQLite loses commits on a forked connection."""
        ours, theirs = socket.socketpair()
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-c", ENTRY, str(theirs.fileno())),
                stdin=asyncio.subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        streams = await asyncio.open_unix_connection(sock=ours.dup(), limit=2**26)
        child = cls(process, *streams, ours)
        child.send(Launch(spec, settings, os.getpid(), sys.path))
        return child

    def send(self, message: Message) -> None:
        if not self._writer.is_closing():
            self._writer.write(messages.encode(message))

    async def messages(self) -> AsyncIterator[AnyMessage]:
        with suppress(ConnectionError):
            while (line := await self._reader.readline()).endswith(b"\n"):
                yield messages.decode(line)

    def kill(self) -> None:
        if self._process.returncode is None:
            kill_family(self.pid)

    async def wait(self) -> str:
        """Returns how it ended, to follow the word "it"."""
        await asyncio.shield(self._exit)
        self._writer.close()
        code = self._process.returncode or 0
        if code >= 0:
            return f"exited with code {code}"
        name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
        return f"was killed by {name}" + (", as when memory runs out" if name == "SIGKILL" else "")

    async def _end_messages_at_exit(self, channel: socket.socket) -> None:
        # A process that a handler forked may hold the other end open.
        with channel:
            await self._process.wait()
            with suppress(OSError):
                channel.shutdown(socket.SHUT_RD)
