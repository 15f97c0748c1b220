"""Keeps the branches of an async handler in an order that each later pass can repeat.

A branch is an asyncio task that the handler started, as `gather` and `TaskGroup` do. Four rules
apply to branches:

1. They get their results in recorded rounds (`rounds.py`), and run as far as they can between two
   rounds. So on each pass they take locks, fail and cancel each other in the same order.
2. A failure has a round to itself, which begins when no step is running.
3. New work waits while rounds are replayed, and while a failure is on its way. So a branch that
   the failure cancels starts nothing, on this pass or a later one.
4. The handler unwinds only when no branch can advance.

A crash may come while a failure waits for running steps, which leave no record. So the steps that
the next pass finds ready to start run before a failure that the handler has not yet seen.
"""

import asyncio
import logging
from collections.abc import Callable
from contextvars import ContextVar
from functools import cached_property
from operator import itemgetter

from msgspec import Struct

from oxcart.errors import Suspended
from oxcart.model.records import StoredStep
from oxcart.worker.workflows.history import History
from oxcart.worker.workflows.rounds import Rounds
from oxcart.worker.workflows.stuck_branches import (
    Parents,
    Task,
    advancing_branch,
    left_waiting,
    waiting_function,
)
from oxcart.worker.workflows.turn_queue import Turn, TurnQueue, new_turn

log = logging.getLogger("oxcart.worker")

PATIENCE = 10.0
"""Seconds for which a branch that awaits something outside any step holds up the others. It may
be a library's background task, which would never end."""
CHECK_EVERY = 0.01
SETTLING_TURNS = 8
"""A branch's end takes some turns of the loop to reach the branch that waits for it."""

Unwind = Callable[[], object]


class RunningStep(Struct, gc=False):
    job: str
    name: str
    attempt: int


running_step: ContextVar[RunningStep | None] = ContextVar("oxcart_step", default=None)
"""The step whose function is running."""


class Branches:
    def __init__(
        self, main: object, parents: Callable[[], Parents | None], history: History
    ) -> None:
        self.holds_new_work = not history.is_replayed()
        self._may_resume_steps = self.holds_new_work
        self._main = main
        self._parents = parents
        self._history = history
        self._depth = 1
        self._busy: set[Task] = set()
        self._stopped: dict[Task, Turn] = {}
        """The branches that are in a wait, or that wait for their turn."""
        self._starting: list[tuple[int, Turn]] = []
        self._quiet_turns = 0
        self._give_up_at = 0.0
        self._watcher: asyncio.Handle | None = None

    @cached_property
    def _rounds(self) -> Rounds:
        return Rounds(self._history)

    @cached_property
    def _failing(self) -> TurnQueue:
        """The failures that have no round yet, the earliest first."""
        return TurnQueue()

    def enter(self) -> Task:
        """The current branch begins a step, or a request to the store."""
        task = _current_task()
        self._busy.add(task)
        self._quiet_turns = 0
        if task is not self._main:
            self._note_depth(task)
        return task

    def join_round(self, *, is_alone: bool = False) -> int:
        self._history.has_rounds = True
        return self._rounds.join(_current_task(), is_alone=is_alone)

    def leave(self, task: Task, unwind: Unwind) -> None:
        self._busy.discard(task)
        if self._history.has_rounds:
            self._rounds.end_write(task)
        if self._stopped:
            self._watch(task.get_loop(), unwind)

    async def stop(self, until: Turn, unwind: Unwind) -> None:
        """Raises Suspended if `unwind` is called first."""
        task = _current_task()
        self._stopped[task] = until
        self._watch(task.get_loop(), unwind)
        try:
            await until
        finally:
            del self._stopped[task]
            self._quiet_turns = 0

    async def wait_to_start(self, unwind: Unwind, ended_at: int = 0) -> None:
        """Holds new work, or a wait that has ended. Such waits go on in the order of their ends."""
        self._starting.append((ended_at, turn := new_turn()))
        self._quiet_turns = 0
        await self.stop(turn, unwind)

    async def wait_to_fail(self, step: StoredStep, unwind: Unwind) -> None:
        self.holds_new_work = True
        await self.stop(self._failing.add(step.finished_at, step), unwind)

    async def wait_for_round(self, step: StoredStep, unwind: Unwind) -> None:
        parents = self._parents()
        if parents and _current_task() is self._main and all(task.done() for task in parents):
            parents.clear()  # The handler is alone again, so its steps need not wait.
        if parents:
            await self.stop(self._rounds.hold(step), unwind)

    def occupies_loop(self) -> bool:
        """Whether the event loop is inside one of the steps. Any thread may ask."""
        return any(asyncio.current_task(task.get_loop()) is task for task in self._busy.copy())

    def release(self) -> None:
        """Begins the unwinding in every branch."""
        for future in self._stopped.values():
            if not future.done():
                future.set_exception(Suspended())
        if parents := self._parents():
            for task in parents:
                # Nothing may be left to await the branch, and asyncio would log its exception.
                task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
            unwinding = {*self._stopped, *self._busy, *filter(None, [asyncio.current_task()])}
            for task in left_waiting(self._main, parents, unwinding):
                task.cancel()

    def close(self) -> None:
        """The handler has ended, so the branches that it left behind must not go on."""
        if self._watcher:
            self._watcher.cancel()
        if self._busy or self._stopped:
            for task in (*self._busy, *self._stopped):
                task.cancel()

    def _note_depth(self, task: Task | None) -> None:
        depth, parents = 0, self._parents()
        while parents and task and task in parents:
            depth, task = depth + 1, parents[task]
        self._depth = max(self._depth, depth)

    def _watch(self, loop: asyncio.AbstractEventLoop, unwind: Unwind) -> None:
        self._give_up_at = loop.time() + PATIENCE
        if not self._watcher:
            self._watcher = loop.call_soon(self._check, loop, unwind)

    def _check(self, loop: asyncio.AbstractEventLoop, unwind: Unwind) -> None:
        self._watcher = None
        has_round = self._rounds.is_next_complete()
        if not has_round and (self._busy or not self._stopped):
            return
        other = None
        if not (has_round or self._has_a_turn_to_give()):
            other = advancing_branch(self._main, self._parents(), self._stopped)
        if other and loop.time() < self._give_up_at:
            self._quiet_turns = 0
            self._watcher = loop.call_later(CHECK_EVERY, self._check, loop, unwind)
        elif self._quiet_turns < SETTLING_TURNS * self._depth:
            self._quiet_turns += 1
            self._watcher = loop.call_soon(self._check, loop, unwind)
        else:
            if other:
                _warn_of(other)
            self._advance(loop, unwind)

    def _has_failure(self) -> bool:
        return self._failing.first_rank() is not None

    def _has_a_turn_to_give(self) -> bool:
        """Whether a failure or new work can go next, whatever the other branches are doing."""
        if self._has_failure():
            return not self._may_resume_steps and self._history.is_replayed()
        return bool(self._starting) and self._history.is_replayed()

    def _advance(self, loop: asyncio.AbstractEventLoop, unwind: Unwind) -> None:
        has_failure = self._has_failure()
        if not self._rounds.is_next_complete():
            self._history.skip_unreached()  # Any that are left were removed by a deploy.
        if self._rounds.next_round():
            turns = self._rounds.take_next()
        elif has_failure and not self._may_resume_steps:
            turns = [self._failing.pop()]
        elif has_failure or self._starting:
            turns = [turn for _, turn in sorted(self._starting, key=itemgetter(0))]
            self._starting.clear()
            self.holds_new_work, self._may_resume_steps = has_failure, False
        elif any(until.done() for until in self._stopped.values()):
            turns = []  # That branch has just been woken or cancelled, and has yet to run.
        else:
            unwind()
            return
        for turn in turns:
            if not turn.done():
                turn.set_result(None)
        self._quiet_turns = 0
        self._watch(loop, unwind)


def _current_task() -> Task:
    task = asyncio.current_task()
    assert task
    return task


def _warn_of(task: Task) -> None:
    log.warning(
        "%s() has awaited something outside any step for %g s, so the workflow goes on without "
        "it; put slow work in a step",
        waiting_function(task),
        PATIENCE,
    )
