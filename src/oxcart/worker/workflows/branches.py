"""Keeps the branches of an async handler in an order that each later pass can repeat.

A branch is an asyncio task that the handler started, as `gather` and `TaskGroup` do. Three rules
apply to branches:

1. The handler unwinds only when no branch can advance.
2. Failures are raised one at a time, when no step is running, and after the steps that came before
   them on earlier passes. So the handler always catches the same one, with the same work to undo.
3. New work waits while recorded steps are replayed, and while a failure is on its way. So a branch
   that the failure cancels starts nothing, on this pass or a later one.

A crash may come while a failure waits for running steps, which leave no record. So the steps that
the next pass finds ready to start run before a failure that the handler has not yet seen.
"""

import asyncio
import heapq
import logging
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from msgspec import Struct

from oxcart.errors import Suspended
from oxcart.model.records import StoredStep
from oxcart.worker.workflows.history import History
from oxcart.worker.workflows.stuck_branches import Parents, Task, advancing_branch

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


class _Failure(Struct, order=True):
    rank: tuple[float, ...]
    step: StoredStep
    task: Task
    is_held: bool = True
    was_raised: bool = False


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
        self._stopped: dict[Task, asyncio.Future[None]] = {}
        """The branches that are in a wait, or that wait to start or to fail."""
        self._starting: set[Task] = set()
        self._failing: list[_Failure] = []
        """A heap of the failures that have yet to be raised."""
        self._failed: list[_Failure] = []
        self._watcher: asyncio.Handle | None = None

    def enter(self) -> Task:
        """The current branch begins a step, or a wait's request to the store."""
        task = _current_task()
        self._busy.add(task)
        if task is not self._main:
            self._note_depth(task)
        return task

    def leave(self, task: Task, unwind: Unwind) -> None:
        self._busy.discard(task)
        if self._stopped:
            self._watch(task.get_loop(), unwind)

    async def park(self, task: Task, unwind: Unwind) -> None:
        """Never returns: it raises Suspended once `unwind` has been called, or is cancelled."""
        if task is self._main and not self._parents():
            unwind()
            raise Suspended
        await self._stop(task, unwind)

    async def wait_to_start(self, unwind: Unwind) -> None:
        self._starting.add(task := _current_task())
        try:
            await self._stop(task, unwind)
        finally:
            self._starting.remove(task)

    async def wait_to_fail(self, task: Task, step: StoredStep, unwind: Unwind) -> None:
        failure = _Failure(self._history.rank_of(step), step, task)
        heapq.heappush(self._failing, failure)
        self._failed.append(failure)
        self.holds_new_work = True
        try:
            await self._stop(task, unwind)
        finally:
            failure.is_held = False
        failure.was_raised = True

    def seen_failures(self) -> tuple[int, ...]:
        """Those of which the recorded steps do not show that the handler has seen them."""
        raised = (failure.step for failure in self._failed if failure.was_raised)
        return tuple(step.number for step in raised if not self._history.is_followed(step))

    def uncaught_failures(self) -> Iterator[StoredStep]:
        """`gather` and `TaskGroup` pass on only the first failure of their branches."""
        for failure in self._failed:
            if not failure.was_raised:
                yield failure.step
            elif failure.task.done() and not failure.task.cancelled():
                yield from self._history.failures_in(failure.task.exception())

    def occupies_loop(self) -> bool:
        """Whether the event loop is inside one of the steps. Any thread may ask."""
        return any(asyncio.current_task(task.get_loop()) is task for task in self._busy.copy())

    def release(self) -> None:
        for future in self._stopped.values():
            if not future.done():
                future.set_exception(Suspended())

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

    async def _stop(self, task: Task, unwind: Unwind) -> None:
        self._stopped[task] = task.get_loop().create_future()
        self._watch(task.get_loop(), unwind)
        try:
            await self._stopped[task]
        except Suspended:
            # Nothing may be left to await this branch, and asyncio would log its exception.
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
            raise
        finally:
            del self._stopped[task]

    def _watch(self, loop: asyncio.AbstractEventLoop, unwind: Unwind) -> None:
        def check(turns: int) -> None:
            if self._busy or not self._stopped:
                return
            if turns == SETTLING_TURNS * self._depth:
                self._advance(loop, unwind)
            elif self._has_a_turn_to_give() or not (
                other := advancing_branch(self._main, self._parents(), self._stopped)
            ):
                self._watcher = loop.call_soon(check, turns + 1)
            elif loop.time() > give_up_at:
                _warn_of(other)
                self._advance(loop, unwind)
            else:
                self._watcher = loop.call_later(CHECK_EVERY, check, 0)

        if self._watcher:
            self._watcher.cancel()
        give_up_at = loop.time() + PATIENCE
        self._watcher = loop.call_soon(check, 0)

    def _next_failure(self) -> _Failure | None:
        while self._failing and not self._failing[0].is_held:
            heapq.heappop(self._failing)
        return self._failing[0] if self._failing else None

    def _waits_for_resumed_steps(self, failure: _Failure) -> bool:
        return self._may_resume_steps and not self._history.was_seen(failure.step)

    def _has_a_turn_to_give(self) -> bool:
        if failure := self._next_failure():
            is_replayed = self._history.is_replayed_up_to(failure.step)
            return is_replayed and not self._waits_for_resumed_steps(failure)
        return bool(self._starting) and self._history.is_replayed()

    def _advance(self, loop: asyncio.AbstractEventLoop, unwind: Unwind) -> None:
        failure = self._next_failure()
        if not (failure or self._starting):
            unwind()
            return
        if not self._has_a_turn_to_give():
            self._history.skip_unreached()  # As when a deploy has removed a step.
        if failure and not self._waits_for_resumed_steps(failure):
            tasks = [failure.task]
        else:
            tasks = [task for task in self._stopped if task in self._starting]
            self.holds_new_work, self._may_resume_steps = failure is not None, False
        for task in tasks:
            if not self._stopped[task].done():
                self._stopped[task].set_result(None)
        self._watch(loop, unwind)


def _current_task() -> Task:
    task = asyncio.current_task()
    assert task
    return task


def _warn_of(task: Task) -> None:
    log.warning(
        "%s() has awaited something outside any step for %g s, so the workflow goes on without "
        "it; put slow work in a step",
        getattr(task.get_coro(), "__qualname__", "a task"),
        PATIENCE,
    )
