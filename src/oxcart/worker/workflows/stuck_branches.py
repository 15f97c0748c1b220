"""Tells which of an async handler's branches can still advance by themselves.

A branch cannot if the workflow has stopped it, if it only waits for branches of its own, or if it
waits for a lock or semaphore that a stopped branch is using.
"""

import asyncio
import inspect
from collections.abc import Collection, Iterator
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

Task = asyncio.Task[Any]
Parents = WeakKeyDictionary[Task, Task | None]

JOINS = {"__aexit__", "_aexit", "_wait", "_wait_for_one", "wait_for"}
"""The functions of asyncio in which a task waits for other tasks."""


def advancing_branch(
    main: object, parents: Parents | None, stopped: Collection[Task]
) -> Task | None:
    """One of them, or None if all are stuck."""
    live = {task: parent for task, parent in (parents or {}).items() if not task.done()}
    if isinstance(main, asyncio.Task):
        live[main] = None
    with_children = set(live.values())
    wanting: dict[int, Task] = {}
    for task in live:
        if task not in stopped and not (task in with_children and _joins(task)):
            if (lock := _awaited_lock(task)) is None:
                return task
            wanting[id(lock)] = task
    if not wanting:
        return None
    # asyncio does not say who holds a lock. One that the pass made is among its branches'
    # variables, and a module's, which other jobs may release, is not.
    frames = (frame for task in stopped for frame in _frames(task))
    own = {id(value) for frame in frames for value in frame.f_locals.values()}
    return next((task for lock, task in wanting.items() if lock not in own), None)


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
