"""Runs claimed jobs: each coroutine as a task, each plain function on a thread."""

import asyncio
import inspect
import logging
import math
import threading
from collections import deque
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack, suppress
from contextvars import copy_context
from time import monotonic
from typing import Any

from oxcart.context import running
from oxcart.errors import ConfigError, Fail, InvalidValue, JobNotFound, StoreError
from oxcart.handle import Flow, Home, Job
from oxcart.record import Failure, Plan
from oxcart.resources import Resources
from oxcart.rules import Rules, rules_with
from oxcart.signature import UnknownArguments
from oxcart.worker import outcomes
from oxcart.worker.attempt import Attempt, Interruption, Shift
from oxcart.worker.deadlines import Deadlines
from oxcart.worker.holder import Holder
from oxcart.worker.host import Host
from oxcart.worker.outages import until_answered
from oxcart.worker.outcomes import NO_EXTRAS, Claim
from oxcart.worker.recorder import Recorder
from oxcart.worker.settings import STOP_PATIENCE
from oxcart.worker.threads import Interrupted, raise_in_thread

log = logging.getLogger("oxcart.worker")

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
NO_PLANS: list[Plan] = []


class Executor:
    def __init__(self, home: Home, holder: Holder, resources: Resources, host: Host) -> None:
        self.attempts: dict[str, Attempt] = {}
        self.shift = Shift(home, holder.id)
        self.recorder = Recorder(holder)
        self.deadlines = Deadlines(
            self.attempts.values(),
            interrupt=self.interrupt,
            on_stuck=host.stuck,
            on_next_look=host.next_look,
        )
        self.on_end: Callable[[], None] = lambda: None
        self._home = home
        self._holder = holder
        self._resources = resources
        self._host = host
        self._middleware = home.registry.middleware
        self._loop = asyncio.get_running_loop()
        # Each job gets a copy, so that what one sets never reaches another.
        self._context = copy_context()
        self._threads = host.threads(self._run_in_thread)
        self._thread_lock = threading.Lock()
        self._thread_ends: deque[tuple[Attempt, object, BaseException | None, float]] = deque()
        self._collecting = False
        self._successors: dict[str, Claim] = {}

    def start(self, claims: list[Claim]) -> None:
        tasks, shortest = self._home.registry.tasks, math.inf
        for claim in claims:
            record = claim.record
            definition = tasks.get(record.task) or self._home.registry.look_for(record)
            rules = definition.rules if definition else Rules()
            if record.options:
                rules = rules_with(record.options, rules)
            if claim.id in self.attempts:
                # A failover gave it out again. The first run must stop before the second starts.
                self._successors[claim.id] = claim
                self.interrupt(self.attempts[claim.id], "lost")
                continue
            if (claim.extras.tally or not definition) and (
                outcome := outcomes.without_running(claim, rules)
            ):
                self.recorder.record(claim, outcome)
                continue
            try:
                if not (definition and definition.runnable):
                    raise UnknownArguments(f"this worker has no task {record.task!r}")
                arguments = definition.signature.decode(record.args)
            except Exception as error:
                self._refuse(claim, rules, error)
                continue
            attempt = self.attempts[claim.id] = Attempt(claim, definition, rules, self.shift)
            if rules.timeout is not None and rules.timeout < shortest:
                shortest = rules.timeout
                self.deadlines.look_within(shortest / 1000)
            if definition.signature.resources or claim.extras is not NO_EXTRAS:
                self._start_with_needs(attempt, arguments)
            elif definition.is_async:
                run = self._run_async(attempt, arguments)
                attempt.runs_in = self._loop.create_task(run, context=self._context.copy())
            else:
                self._threads.submit((attempt, arguments))

    def interrupt(self, attempt: Attempt, why: Interruption) -> None:
        if attempt.interruption or (attempt.finished and why != "lost"):
            return
        with self._thread_lock:
            attempt.interruption, attempt.interrupted_at = why, monotonic()
            if isinstance(attempt.runs_in, int):
                raise_in_thread(attempt.runs_in)
            elif attempt.runs_in:
                # Soon, since a task that is cancelled before its first step runs none of its code.
                self._loop.call_soon(attempt.runs_in.cancel)
        self.deadlines.look_within(STOP_PATIENCE)

    def send_notes(self) -> None:
        for attempt in list(self.shift.noted):
            note = attempt.take_note()
            if not attempt.finished:
                self._holder.note(note)

    def close(self) -> None:
        self.deadlines.close()
        self._threads.close()

    def _refuse(self, claim: Claim, rules: Rules, error: Exception) -> None:
        if isinstance(error, UnknownArguments | ConfigError):
            self.recorder.unknown(claim, outcomes.unknown(claim, rules, str(error)), str(error))
        else:
            failure = Failure(InvalidValue.__name__, str(error)[:2000])
            self.recorder.record(claim, outcomes.dead(claim, rules, failure))

    def _start_with_needs(self, attempt: Attempt, arguments: Arguments) -> None:
        extras, providers = attempt.claim.extras, attempt.definition.signature.resources
        opened = self._resources.opened
        crashes = attempt.claim.tally.crashes if extras.tally else 0
        if self._host.isolate and crashes >= outcomes.CRASHES_BEFORE_ISOLATION:
            run = self._run_isolated(attempt)
        elif extras.parents or extras.source or not all(p in opened for p in providers.values()):
            run = self._prepare_and_run(attempt, arguments)
        else:
            if providers:
                arguments = (
                    arguments[0],
                    arguments[1] | {n: opened[p] for n, p in providers.items()},
                )
            if not attempt.definition.is_async:
                return self._threads.submit((attempt, arguments))
            run = self._run_async(attempt, arguments)
        attempt.runs_in = self._loop.create_task(run, context=self._context.copy())
        return None

    async def _prepare_and_run(self, attempt: Attempt, arguments: Arguments) -> None:
        attempt.began = monotonic()
        extras, (args, kwargs) = attempt.claim.extras, arguments
        try:
            for name, provider in attempt.definition.signature.resources.items():
                kwargs = kwargs | {name: await self._resources.get(provider)}
            if extras.parents:
                job = await until_answered(Job(self._home, attempt.id).ainfo)
                attempt.read_parents = tuple(job.parents)
            if extras.source:
                with suppress(JobNotFound):
                    attempt.read_batch = await until_answered(Flow(self._home, extras.source).ainfo)
        except BaseException as error:
            return self._end(attempt, None, error, monotonic())
        if attempt.definition.is_async:
            return await self._run_async(attempt, (args, kwargs))
        attempt.runs_in = None
        return self._threads.submit((attempt, (args, kwargs)))

    async def _run_async(self, attempt: Attempt, arguments: Arguments) -> None:
        attempt.began = monotonic()
        running.set(attempt)
        value = None
        try:
            if self._middleware:
                async with AsyncExitStack() as stack:
                    for scope in self._home.registry.async_scopes:
                        await stack.enter_async_context(scope())
                    self._enter_middleware(stack, attempt)
                    value = await attempt.definition.function(*arguments[0], **arguments[1])
            else:
                value = await attempt.definition.function(*arguments[0], **arguments[1])
        except GeneratorExit:
            if asyncio._get_running_loop() is not self._loop:
                raise  # The loop has gone, and the collector is closing what it left.
            self._end(attempt, None, RuntimeError("the handler raised GeneratorExit"), monotonic())
        except BaseException as error:
            self._end(attempt, None, error, monotonic())
        else:
            self._end(attempt, value, None, monotonic())

    def _run_in_thread(self, work: tuple[Attempt, Arguments]) -> None:
        attempt, value, error = work[0], None, None
        try:
            try:
                attempt.began, attempt.runs_in = monotonic(), threading.get_ident()
                if attempt.interruption:
                    raise Interrupted
                value = self._context.copy().run(self._call, *work)
            finally:
                # Once this has the lock, an interruption has landed already or never will.
                with self._thread_lock:
                    attempt.runs_in = None
                ended = monotonic()
        except BaseException as raised:
            error, ended = raised, monotonic()
        attempt.finished = True
        self._thread_ends.append((attempt, value, error, ended))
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
            self._end(*self._thread_ends.popleft())

    async def _run_isolated(self, attempt: Attempt) -> None:
        assert self._host.isolate
        try:
            death = await self._host.isolate(attempt)
        except BaseException as error:
            attempt.began = attempt.began or monotonic()
            return self._end(attempt, None, None if attempt.interruption else error, monotonic())
        if death:
            self.recorder.record(attempt.claim, outcomes.crashed(attempt.claim, death))
        return self._release(attempt)

    def _end(
        self, attempt: Attempt, value: object, error: BaseException | None, ended: float
    ) -> None:
        attempt.finished, attempt.runs_in = True, None
        elapsed_ms, handoff = (ended - attempt.began) * 1000, attempt.handoff
        if handoff and handoff.needs_staging and outcomes.is_success(error):
            staging = self._stage_and_record(attempt, value, error, elapsed_ms)
            attempt.runs_in = self._loop.create_task(staging)
        else:
            self._record(
                attempt, value, error, elapsed_ms, handoff.plans() if handoff else NO_PLANS
            )

    async def _stage_and_record(
        self, attempt: Attempt, value: object, error: BaseException | None, elapsed_ms: float
    ) -> None:
        handoff, client = attempt.handoff, self._home.client
        assert handoff
        plans = NO_PLANS
        try:
            plans = handoff.plans()
            await until_answered(lambda: client.arun(handoff.stage()))
        except (asyncio.CancelledError, StoreError, OSError) as problem:
            error = problem
        self._record(attempt, value, error, elapsed_ms, plans)

    def _record(
        self,
        attempt: Attempt,
        value: object,
        error: BaseException | None,
        elapsed_ms: float,
        plans: list[Plan],
    ) -> None:
        try:
            if attempt.interruption != "lost":
                if attempt in self.shift.noted:
                    self._holder.note(attempt.take_note())
                self.recorder.ended(attempt, value, error, elapsed_ms, plans)
        except Exception:
            log.exception("the outcome of %r could not be worked out", attempt)
            failure = Failure(type(error).__name__, "it could not be described; see the log")
            self._holder.record(
                attempt.claim, outcomes.failed(attempt.claim, attempt.rules, failure)
            )
        finally:
            self._release(attempt)

    def _release(self, attempt: Attempt) -> None:
        del self.attempts[attempt.id]
        if attempt.interruption:
            self.deadlines.stuck.discard(attempt)
            if attempt.id in self._successors:
                self.start([self._successors.pop(attempt.id)])
        self.on_end()
