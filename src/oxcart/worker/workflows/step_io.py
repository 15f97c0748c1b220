"""What a step does besides computing, for async handlers and for plain ones.

Each kind of step is written once, as a coroutine that awaits only a `StepIO`. For a plain handler
those methods block and never suspend, so `run_blocking` needs no event loop.

An outage spends no attempt: a request is repeated until the job is interrupted.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from oxcart.client.client import Client
from oxcart.client.operations import Operation
from oxcart.store.contract.steps import StepWrite
from oxcart.tasks.steps import CallFunction
from oxcart.worker.execution.threads import fulfil
from oxcart.worker.outages import block_until_answered, until_answered
from oxcart.worker.workflows.step_store import Answers, StepStore

if TYPE_CHECKING:
    from oxcart.worker.execution.attempt import Attempt

T = TypeVar("T")


class StepIO(Protocol):
    def call(self, attempt: "Attempt", call: CallFunction, is_async: bool) -> Awaitable[Any]: ...

    def record(self, write: StepWrite) -> Awaitable[Answers]: ...

    def run(self, operation: Callable[[], Operation[T]]) -> Awaitable[T]:
        """After an outage, the operation is made and run again."""


class AsyncIO:
    def __init__(self, client: Client, store: StepStore) -> None:
        self._client = client
        self._store = store

    def call(self, attempt: "Attempt", call: CallFunction, is_async: bool) -> Awaitable[Any]:
        return call.function(*call.args, **call.kwargs) if is_async else _in_thread(attempt, call)

    def record(self, write: StepWrite) -> Awaitable[Answers]:
        return until_answered(self._store.arecord, write)

    def run(self, operation: Callable[[], Operation[T]]) -> Awaitable[T]:
        return until_answered(lambda: self._client.arun(operation()))


class BlockingIO:
    def __init__(self, client: Client, store: StepStore) -> None:
        self._client = client
        self._store = store

    async def call(self, attempt: "Attempt", call: CallFunction, is_async: bool) -> Any:
        value = call.function(*call.args, **call.kwargs)
        is_awaitable = value is not None and inspect.isawaitable(value)
        return asyncio.run(_awaited(value)) if is_awaitable else value

    async def record(self, write: StepWrite) -> Answers:
        return block_until_answered(lambda: self._store.record(write))

    async def run(self, operation: Callable[[], Operation[T]]) -> T:
        return block_until_answered(lambda: self._client.run(operation()))


def run_blocking(step: Coroutine[Any, Any, T]) -> T:
    """Run a step that was given a `BlockingIO`."""
    try:
        step.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("a step awaited something other than its StepIO")


async def _in_thread(attempt: "Attempt", call: CallFunction) -> Any:
    function = partial(copy_context().run, call.function, *call.args, **call.kwargs)
    future: Future[Any] = Future()
    try:
        await asyncio.get_running_loop().run_in_executor(None, fulfil, (function, future))
    except asyncio.CancelledError:
        # A thread cannot be cancelled, and the handler may be about to undo what this one does.
        if not (future.cancel() or attempt.interruption):
            with suppress(Exception):
                await asyncio.wrap_future(future)
        raise
    value = future.result()
    return await value if inspect.isawaitable(value) else value


async def _awaited(value: Awaitable[Any]) -> Any:
    return await value
