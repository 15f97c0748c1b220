"""Calls handlers inside their middleware: each coroutine as a task, each function on a thread."""

import asyncio
import inspect
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, ExitStack, suppress
from contextvars import copy_context
from functools import partial
from time import monotonic
from typing import Any

from oxcart.errors import Fail, Interrupted
from oxcart.registry.registry import Registry
from oxcart.registry.signature import Arguments
from oxcart.tasks.current_job import running
from oxcart.worker.execution.attempt import Attempt, Interruption
from oxcart.worker.execution.branch_tasks import create_task
from oxcart.worker.execution.executor_calls import run_in_executor
from oxcart.worker.execution.host import Host
from oxcart.worker.execution.ignored_interrupts import ignored_in, watch_for_ignored
from oxcart.worker.execution.loop_hooks import Wrapper, wrap_method
from oxcart.worker.execution.safe_points import is_at_safe_point
from oxcart.worker.execution.subprocesses import start_subprocess
from oxcart.worker.execution.thread_resources import ThreadResources
from oxcart.worker.logs import release_logging_locks
from oxcart.worker.settings import STOP_PATIENCE

WAIT_FOR_SAFE_POINT = STOP_PATIENCE / 2
LOOK_EVERY = 0.001
CHECK_IGNORED_EVERY = 0.05

OnEnd = Callable[[Attempt, object, BaseException | None, float], None]
"""Called on the loop with what the handler returned or raised, and when."""


class Invoker:
    def __init__(
        self, registry: Registry, host: Host, resources: ThreadResources, on_end: OnEnd
    ) -> None:
        self._registry = registry
        self._middleware = registry.middleware
        self._on_end = on_end
        self._loop = asyncio.get_running_loop()
        self._resources = resources
        self._create_task = self._loop.create_task  # Before the hook, which a job need not pay for.
        hooks: dict[str, Wrapper] = {
            "create_task": create_task,
            "run_in_executor": partial(run_in_executor, self._loop),
            "subprocess_exec": start_subprocess,
            "subprocess_shell": start_subprocess,
        }
        self._unhook = [wrap_method(self._loop, name, hook) for name, hook in hooks.items()]
        # Each job gets a copy, so that what one sets never reaches another.
        self._context = copy_context()
        self._threads = host.handler_threads(self._run_in_thread, resources.close_own)
        self._thread_lock = threading.Lock()
        self._thread_ends: deque[tuple[Attempt, object, BaseException | None, float]] = deque()
        self._collecting = False

    def start(self, attempt: Attempt, arguments: Arguments) -> None:
        if attempt.definition.is_async:
            run = self._run_async(attempt, arguments)
            attempt.runs_in = self._create_task(run, context=self._context.copy())
        else:
            self._threads.submit((attempt, arguments))

    def start_task(self, attempt: Attempt, work: Coroutine[Any, Any, None]) -> None:
        """Start other work for the attempt, in a task that an interruption cancels."""
        attempt.runs_in = self._create_task(work, context=self._context.copy())

    async def call_in_task(self, attempt: Attempt, arguments: Arguments) -> None:
        """Call the handler as the last act of a task from `start_task`."""
        if attempt.definition.is_async:
            await self._run_async(attempt, arguments)
        else:
            attempt.runs_in = None
            self._threads.submit((attempt, arguments))

    def interrupt(self, attempt: Attempt, why: Interruption) -> None:
        with self._thread_lock:
            attempt.interruption, attempt.interrupted_at = why, monotonic()
            runs_in = attempt.runs_in
        if isinstance(runs_in, int):
            self._interrupt_thread(attempt)
        elif runs_in:
            # Deferred, since a task that is cancelled before it starts runs none of its code.
            self._loop.call_soon(runs_in.cancel)

    def close(self) -> None:
        self._threads.close()
        while self._unhook:
            self._unhook.pop()()

    def _interrupt_thread(self, attempt: Attempt) -> None:
        is_overdue = monotonic() > attempt.interrupted_at + WAIT_FOR_SAFE_POINT
        with self._thread_lock:
            if not isinstance(attempt.runs_in, int):
                return
            if is_overdue or is_at_safe_point(attempt.runs_in):
                watch_for_ignored()
                ignored_in.discard(attempt.runs_in)
                self._threads.interrupt(attempt.runs_in)
                self._loop.call_later(CHECK_IGNORED_EVERY, self._repeat_if_ignored, attempt)
            else:
                self._loop.call_later(LOOK_EVERY, self._interrupt_thread, attempt)

    def _repeat_if_ignored(self, attempt: Attempt) -> None:
        if attempt.runs_in in ignored_in:
            self._interrupt_thread(attempt)
        elif isinstance(attempt.runs_in, int):
            self._loop.call_later(CHECK_IGNORED_EVERY, self._repeat_if_ignored, attempt)

    async def _run_async(self, attempt: Attempt, arguments: Arguments) -> None:
        attempt.began = monotonic()
        running.set(attempt)
        value = None
        try:
            if self._middleware:
                async with AsyncExitStack() as stack:
                    for scope in self._registry.async_scopes:
                        await stack.enter_async_context(scope())
                    self._enter_middleware(stack, attempt)
                    value = await attempt.definition.function(*arguments[0], **arguments[1])
            else:
                value = await attempt.definition.function(*arguments[0], **arguments[1])
        except GeneratorExit:
            if asyncio._get_running_loop() is not self._loop:
                raise  # The loop has gone, and the garbage collector is closing its coroutines.
            self._on_end(
                attempt, None, RuntimeError("the handler raised GeneratorExit"), monotonic()
            )
        except BaseException as error:
            self._on_end(attempt, None, error, monotonic())
        else:
            self._on_end(attempt, value, None, monotonic())

    def _run_in_thread(self, work: tuple[Attempt, Arguments]) -> None:
        attempt, value, error = work[0], None, None
        try:
            try:
                attempt.began, attempt.runs_in = monotonic(), threading.get_ident()
                if attempt.interruption:
                    raise Interrupted
                if attempt.definition.signature.resources:
                    work = attempt, self._resources.fill(*work, self._loop)
                value = self._context.copy().run(self._call, *work)
            finally:
                # Once this thread has the lock, an interruption has either arrived or never will.
                with self._thread_lock:
                    attempt.runs_in = None
                ended = monotonic()
        except BaseException as raised:
            error, ended = raised, monotonic()
        if attempt.interruption:
            release_logging_locks()
        attempt.finished = True
        self._thread_ends.append((attempt, value, error, ended))
        # The traceback holds this frame. The cycle would keep the job's data until a collection.
        del error
        if not self._collecting:
            self._collecting = True
            with suppress(RuntimeError):  # The worker has stopped, and the loop is closed.
                self._loop.call_soon_threadsafe(self._collect_thread_ends)

    def _call(self, attempt: Attempt, arguments: Arguments) -> object:
        running.set(attempt)
        if not self._middleware:
            return self._call_function(attempt, arguments)
        with ExitStack() as stack:
            self._enter_middleware(stack, attempt)
            return self._call_function(attempt, arguments)

    def _call_function(self, attempt: Attempt, arguments: Arguments) -> object:
        value = attempt.definition.function(*arguments[0], **arguments[1])
        if value is not None and inspect.iscoroutine(value):
            value.close()
            raise Fail("a plain function returned a coroutine; make it, and its decorators, async")
        return value

    def _enter_middleware(self, stack: ExitStack | AsyncExitStack, attempt: Attempt) -> None:
        for middleware in self._middleware:
            stack.enter_context(middleware(attempt))

    def _collect_thread_ends(self) -> None:
        self._collecting = False
        while self._thread_ends:
            self._on_end(*self._thread_ends.popleft())
