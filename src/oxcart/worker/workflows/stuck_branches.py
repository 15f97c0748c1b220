"""Tells which of an async handler's branches can still advance by themselves.

A branch cannot if the workflow has stopped it, if it only waits for branches of its own, or if it
waits for a lock, a queue or the like that a stopped branch is using.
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
LOCKS = (asyncio.Lock, asyncio.Semaphore)
SHARED = (*LOCKS, asyncio.Queue, asyncio.Event, asyncio.Condition)


def advancing_branch(
    main: object, parents: Parents | None, stopped: Collection[Task]
) -> Task | None:
    """One of them, or None if all are stuck."""
    wanting: dict[int, Task] = {}
    for task in _outside_steps(main, parents, stopped):
        if (shared := _awaited_object(task)) is None:
            return task
        wanting[id(shared)] = task
    own = _variables_of(stopped) if wanting else set()
    return next((task for shared, task in wanting.items() if shared not in own), None)


def left_waiting(main: object, parents: Parents | None, unwinding: Collection[Task]) -> list[Task]:
    """The branches that would wait for ever once these have unwound. Those free their locks, but
    fill no queue and set no event. A library's background task is left for the library to end."""
    awaited = {task: _awaited_object(task) for task in _outside_steps(main, parents, unwinding)}
    own = _variables_of(unwinding) if awaited else set()
    return [
        task
        for task, shared in awaited.items()
        if not isinstance(shared, LOCKS) and (task is main or (shared and id(shared) in own))
    ]


def waiting_function(task: Task) -> str:
    """The name of the task's innermost function that is not asyncio's."""
    names = [frame.f_code.co_qualname for frame in _frames(task) if not _is_asyncio(frame)]
    return names[-1] if names else "a task"


def _outside_steps(
    main: object, parents: Parents | None, in_steps: Collection[Task]
) -> Iterator[Task]:
    """The other live branches, without those that only wait for branches of their own."""
    live = {task: parent for task, parent in (parents or {}).items() if not task.done()}
    if isinstance(main, asyncio.Task):
        live[main] = None
    with_children = set(live.values())
    for task in live:
        if task not in in_steps and not (task in with_children and _joins(task)):
            yield task


def _variables_of(tasks: Collection[Task]) -> set[int]:
    """asyncio does not say who holds a lock. One that the pass made is among its branches'
    variables, and a module's, which other jobs may release, is not."""
    frames = (frame for task in tasks for frame in _frames(task))
    return {id(value) for frame in frames for value in frame.f_locals.values()}


def _frames(task: Task) -> Iterator[FrameType]:
    """The frames of the coroutines that the task is in, outermost first."""
    inner: Any = task.get_coro()
    while inspect.iscoroutine(inner) and inner.cr_frame:
        yield inner.cr_frame
        inner = inner.cr_await


def _is_asyncio(frame: FrameType) -> bool:
    return bool(frame.f_globals.get("__name__", "").startswith("asyncio."))


def _joins(task: Task) -> bool:
    """Whether the task awaits other tasks. I/O and timers end in other functions of asyncio."""
    frames = list(_frames(task))
    return not (frames and _is_asyncio(frames[-1])) or frames[-1].f_code.co_name in JOINS


def _awaited_object(task: Task) -> object:
    owners = (frame.f_locals.get("self") for frame in _frames(task) if _is_asyncio(frame))
    return next((owner for owner in owners if isinstance(owner, SHARED)), None)
