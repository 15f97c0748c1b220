"""Runs a job that was present at two crashes in a process of its own, to see if it is the cause."""

import asyncio
from time import monotonic

from msgspec.structs import replace

from oxcart.worker.attempt import Attempt
from oxcart.worker.child import Child
from oxcart.worker.messages import Bye, Go, Hello, Launch, Stop

MOST_AT_ONCE = 4
"""Each process loads the whole app, and the crash may have been for lack of memory."""


class Isolation:
    """The one-job runner records the outcome under its parent's claim."""

    def __init__(self, launch: Launch, go: Go) -> None:
        self._launch = launch
        self._go = go
        self._room = asyncio.Semaphore(MOST_AT_ONCE)
        self._children: set[Child] = set()

    def stop(self, grace: float) -> None:
        for child in self._children:
            child.send(Stop(grace))

    async def run(self, attempt: Attempt) -> str | None:
        """Returns how the process died, if it did."""
        async with self._room:
            child = await Child.spawn(self._launch.spec, self._launch.settings)
            self._children.add(child)
            try:
                async for message in child.messages():
                    if isinstance(message, Hello):
                        attempt.began = monotonic()
                        child.send(replace(self._go, only=attempt.claim))
                    elif isinstance(message, Bye):
                        return None
                return await child.wait()
            finally:
                self._children.discard(child)
                child.kill()
                await child.wait()
