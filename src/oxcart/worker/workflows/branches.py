"""Decides when no branch of an async handler can advance, so that the handler may unwind.

A branch is an asyncio task that the handler started, as `gather` and `TaskGroup` do. It is stuck
if it is in one of the workflow's waits, if it only waits for branches of its own, or if it waits
for a lock or semaphore that a branch in one of those waits is using.
"""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from msgspec import Struct

from oxcart.errors import Suspended

Task = asyncio.Task[Any]
Parents = WeakKeyDictionary[Task, Task | None]

PATIENCE = 10.0
"""Seconds for which a branch that awaits something outside any step holds up the unwinding. It may
be a library's background task, which would never end."""
CHECK_EVERY = 0.01
SETTLING_TURNS = 8
"""A branch's end takes some turns of the loop to reach the branch that waits for it."""
JOINS = {"__aexit__", "_aexit", "_wait", "_wait_for_one", "wait_for"}
"""The functions of asyncio in which a task waits for other tasks."""


class RunningStep(Struct, gc=False):
    job: str
    name: str
    attempt: int


running_step: ContextVar[RunningStep | None] = ContextVar("oxcart_step", default=None)
"""The step whose function is running."""


class Branches:
    def __init__(self, main: object, parents: Callable[[], Parents | None]) -> None:
        self._main = main
        self._parents = parents
        self._busy: set[Task] = set()
        self._parked: dict[Task, asyncio.Future[None]] = {}
        self._watcher: asyncio.Handle | None = None

    def enter(self) -> Task:
        """The current branch begins a step, or a wait's request to the store."""
        task = asyncio.current_task()
        assert task
        self._busy.add(task)
        return task

    def leave(self, task: Task, unwind: Callable[[], object]) -> None:
        self._busy.discard(task)
        if self._parked:
            self._watch(task.get_loop(), unwind)

    async def park(self, task: Task, unwind: Callable[[], object]) -> None:
        """Never returns: it raises Suspended once `unwind` has been called, or is cancelled."""
        if task is self._main and not self._parents():
            unwind()
            raise Suspended
        self._parked[task] = task.get_loop().create_future()
        # Nothing may be left to await this branch, and asyncio would log its exception.
        task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
        self._watch(task.get_loop(), unwind)
        try:
            await self._parked[task]
        finally:
            del self._parked[task]

    def occupies_loop(self) -> bool:
        """Whether the event loop is inside one of the steps. Any thread may ask."""
        return any(asyncio.current_task(task.get_loop()) is task for task in self._busy.copy())

    def release(self) -> None:
        for future in self._parked.values():
            if not future.done():
                future.set_exception(Suspended())

    def close(self) -> None:
        """The handler has ended, so the branches that it left behind must not go on."""
        if self._watcher:
            self._watcher.cancel()
        if self._busy or self._parked:
            for task in (*self._busy, *self._parked):
                task.cancel()

    def _watch(self, loop: asyncio.AbstractEventLoop, unwind: Callable[[], object]) -> None:
        def check(turns: int) -> None:
            if self._busy or not self._parked:
                return
            if turns == SETTLING_TURNS or loop.time() > give_up_at:
                unwind()
            elif self._are_stuck():
                self._watcher = loop.call_soon(check, turns + 1)
            else:
                self._watcher = loop.call_later(CHECK_EVERY, check, 0)

        if self._watcher:
            self._watcher.cancel()
        give_up_at = loop.time() + PATIENCE
        self._watcher = loop.call_soon(check, 0)

    def _are_stuck(self) -> bool:
        live = {task: parent for task, parent in (self._parents() or {}).items() if not task.done()}
        if isinstance(self._main, asyncio.Task):
            live[self._main] = None
        parents = set(live.values())
        others = [
            task
            for task in live
            if task not in self._parked and not (task in parents and _joins(task))
        ]
        wanted = {id(_awaited_lock(task)) for task in others}
        if not wanted or id(None) in wanted:
            return not wanted
        # asyncio does not say who holds a lock. One that the pass made is among its branches'
        # variables, and a module's, which other jobs may release, is not.
        frames = (frame for task in self._parked for frame in _frames(task))
        return wanted <= {id(value) for frame in frames for value in frame.f_locals.values()}


def _frames(task: Task) -> Iterator[FrameType]:
    """The frames of the coroutines that the task is in, outermost first."""
    inner: Any = task.get_coro()
    while inspect.iscoroutine(inner) and inner.cr_frame:
        yield inner.cr_frame
        inner = inner.cr_await


def _asyncio_frame(task: Task) -> FrameType | None:
    """The function of asyncio's own in which the task waits, if it waits in one."""
    frames = list(_frames(task))
    is_asyncio = frames and frames[-1].f_globals.get("__name__", "").startswith("asyncio.")
    return frames[-1] if is_asyncio else None


def _joins(task: Task) -> bool:
    """Whether the task awaits other tasks. I/O and timers end in other functions of asyncio."""
    frame = _asyncio_frame(task)
    return frame is None or frame.f_code.co_name in JOINS


def _awaited_lock(task: Task) -> object:
    frame = _asyncio_frame(task)
    return frame.f_locals.get("self") if frame and frame.f_code.co_name == "acquire" else None
