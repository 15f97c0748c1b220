"""Starts the bulk calls that come back from a wait for a limit, oldest first.

They come in several fetches, whose replies may keep arriving in the wrong order. The first call to
ask gets the limit, so the oldest jobs could lose every time.
"""

import asyncio

from oxcart.worker.execution.bulk_call import BulkCall

GATHER_SECONDS = 0.02


class Lineup:
    def __init__(self) -> None:
        self._lines: dict[tuple[str, str | None], dict[asyncio.Future[None], str]] = {}

    async def wait(self, call: BulkCall) -> None:
        """Only a call that was put aside waits, and those like it that come just after."""
        loop, kind = asyncio.get_running_loop(), (call.task, call.group)
        if kind not in self._lines:
            if not call.claim.counters.reservations:
                return
            self._lines[kind] = {}
            loop.call_later(GATHER_SECONDS, self._release, kind)
        turn = loop.create_future()
        self._lines[kind][turn] = call.claim.id
        await turn

    def _release(self, kind: tuple[str, str | None]) -> None:
        line = self._lines.pop(kind)
        for turn in sorted(line, key=line.__getitem__):
            if not turn.cancelled():
                turn.set_result(None)
