"""Wakes a branch whose wait has ended, or whose retry is due, while other branches are at work.

Once the job is suspended, the store wakes it instead.
"""

import asyncio
from contextlib import suppress
from contextvars import Context
from time import monotonic
from typing import TYPE_CHECKING

from oxcart.errors import StoreError
from oxcart.model.records import StoredStep
from oxcart.worker.workflows.history import History
from oxcart.worker.workflows.step_store import StepStore
from oxcart.worker.workflows.turn_queue import Turn, new_turn

if TYPE_CHECKING:
    from oxcart.worker.execution.attempt import Attempt

CHECK_EVERY = 0.25
MOST_READ_A_SECOND = 1000
"""A job with many waits checks them less often, so that it does not load the store."""


class Waker:
    def __init__(self, attempt: "Attempt", history: History, store: StepStore) -> None:
        self._attempt = attempt
        self._history = history
        self._store = store
        self._parked: dict[str, tuple[StoredStep, Turn]] = {}
        self._checker: asyncio.TimerHandle | asyncio.Task[None] | None = None

    def watch(self, step: StoredStep) -> Turn:
        """Returns a future that is set when the step may be able to go on."""
        wake = new_turn()
        self._parked[step.name] = step, wake
        if not self._checker:
            self._check_later()
        return wake

    def close(self) -> None:
        if self._checker:
            self._checker.cancel()

    def _check_later(self) -> None:
        delay = CHECK_EVERY + len(self._parked) / MOST_READ_A_SECOND
        # Outside the job's context, the task that checks is not taken for one of its branches.
        loop = asyncio.get_running_loop()
        self._checker = loop.call_later(delay, self._start_check, context=Context())

    def _start_check(self) -> None:
        self._parked = {name: each for name, each in self._parked.items() if not each[1].done()}
        is_needed = self._parked and self._has_time_left()
        self._checker = asyncio.create_task(self._check()) if is_needed else None

    def _has_time_left(self) -> bool:
        """Branches that take turns could keep a pass going until it timed out."""
        timeout_ms = self._attempt.rules.timeout
        return not timeout_ms or monotonic() - self._attempt.began < timeout_ms / 1000 / 2

    async def _check(self) -> None:
        steps, now = [step for step, _ in self._parked.values()], self._attempt.store_time()
        for step in steps:
            if 0 < step.deadline <= now:
                self._wake(step.name)
        with suppress(StoreError):  # The next check tries again.
            names = [step.name for step in steps if step.subject]
            for stored in await self._store.read_named(self._attempt.id, names):
                if stored.state != "waiting" and self._wake(stored.name):
                    self._history.add(stored)
        self._check_later()

    def _wake(self, name: str) -> bool:
        _, wake = self._parked[name]
        if wake.done():
            return False
        wake.set_result(None)
        return True
