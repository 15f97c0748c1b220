"""Takes each claimed job through an attempt: checks it, prepares it, runs it and records it."""

import asyncio
import logging
import math
from collections.abc import Callable
from time import monotonic

from oxcart.client.app_context import AppContext
from oxcart.errors import ConfigError, InvalidValue, MissingKey
from oxcart.model.job_options import Rules, rules_with
from oxcart.model.plans import Plan
from oxcart.model.records import Failure
from oxcart.registry.signature import Arguments, UnknownArguments
from oxcart.worker.claims import outcomes
from oxcart.worker.claims.consumer import Consumer
from oxcart.worker.claims.failures import MAX_MESSAGE, clean, secrets_in
from oxcart.worker.claims.outcomes import NO_METADATA, ClaimedJob
from oxcart.worker.execution.attempt import Attempt, Interruption, WorkerState
from oxcart.worker.execution.bulk_call import BulkCall, BulkJob
from oxcart.worker.execution.bulk_slots import Actions, BulkSlots
from oxcart.worker.execution.deadlines import Deadlines
from oxcart.worker.execution.executor_calls import executor_calls_ended
from oxcart.worker.execution.host import Host
from oxcart.worker.execution.invoker import Invoker
from oxcart.worker.execution.preparer import Preparer
from oxcart.worker.execution.recorder import Recorder
from oxcart.worker.execution.resources import Resources
from oxcart.worker.execution.subprocesses import kill_subprocesses
from oxcart.worker.outages import until_answered
from oxcart.worker.settings import STOP_PATIENCE

log = logging.getLogger("oxcart.worker")

NO_PLANS: list[Plan] = []


class Executor:
    def __init__(
        self, app_context: AppContext, consumer: Consumer, resources: Resources, host: Host
    ) -> None:
        self.attempts: dict[str, Attempt] = {}
        self.suspects: dict[str, int] = {}
        """The tokens of the jobs that were passed to `isolate`. Each keeps its slot."""
        self.isolate = host.isolate
        self.worker_state = WorkerState(app_context, consumer.id)
        self.recorder = Recorder(consumer)
        self.deadlines = Deadlines(
            self.attempts.values(),
            interrupt=self.interrupt,
            on_stuck=host.stuck,
            on_next_check=host.next_check,
        )
        actions = Actions(self._start_bulk_call, self.interrupt, self._release, self._end_bulk_job)
        self.bulk = BulkSlots(self.worker_state, consumer, actions)
        self.on_end: Callable[[], None] = lambda: None
        self._app_context = app_context
        self._consumer = consumer
        self._preparer = Preparer(self.worker_state, resources)
        self._invoker = Invoker(app_context.registry, host, resources.in_threads, self._end)
        self._successors: dict[str, ClaimedJob] = {}
        """Jobs that were delivered again, and wait for their earlier attempts to stop."""

    def start(self, claims: list[ClaimedJob]) -> None:
        tasks, shortest, invoke = self._app_context.registry.tasks, math.inf, self._invoker.start
        job_log = self.recorder.log
        suspects: dict[object, list[ClaimedJob]] = {}
        for claim in claims:
            record = claim.record
            definition = tasks.get(record.task) or self._app_context.registry.look_for(record)
            rules = definition.rules if definition else Rules()
            if record.options:
                rules = rules_with(record.options, rules)
            if claim.id in self.attempts:
                # A failover delivered the job again. The first attempt must stop before the
                # second starts.
                self._successors[claim.id] = claim
                self.interrupt(self.attempts[claim.id], "lost")
                continue
            if (claim.metadata.counters or not definition) and (
                outcome := outcomes.without_running(claim, rules, can_isolate=bool(self.isolate))
            ):
                self.recorder.record(claim, outcome)
                continue
            if (claim.metadata.counters or self.suspects) and self._is_suspect(claim):
                is_bulk = definition and definition.bulk
                call = (record.queue, record.task, claim.metadata.group) if is_bulk else claim.id
                suspects.setdefault(call, []).append(claim)
                continue
            try:
                if not (definition and definition.runnable):
                    raise UnknownArguments(f"this worker has no task {record.task!r}")
                arguments = definition.signature.decode(record.args)
            except Exception as error:
                self._refuse(claim, rules, error)
                continue
            if job_log.starts_left:
                job_log.started(claim)
            if definition.bulk:
                self.bulk.claimed.append(
                    job := BulkJob(claim, definition, rules, self.worker_state)
                )
                job.arguments = arguments
                continue
            attempt = self.attempts[claim.id] = Attempt(claim, definition, rules, self.worker_state)
            if rules.timeout is not None and rules.timeout < shortest:
                shortest = rules.timeout
                self.deadlines.check_within(shortest / 1000)
            has_needs = definition.signature.resources or definition.handles_dead
            if not has_needs and claim.metadata is NO_METADATA:
                invoke(attempt, arguments)
            elif prepared := self._preparer.prepare_now(attempt, arguments):
                invoke(attempt, prepared)
            else:
                self._invoker.start_task(attempt, self._prepare_and_run(attempt, arguments))
        for together in suspects.values():
            self._isolate(together)
        if self.bulk.claimed:
            self.bulk.start_claimed()

    def cancel(self, id: str) -> None:
        if id in self.bulk.by_job:
            self.bulk.cancel(id)
        elif attempt := self.attempts.get(id):
            self.interrupt(attempt, "cancel")

    def interrupt(self, attempt: Attempt, why: Interruption) -> None:
        if attempt.interruption or (attempt.finished and why != "lost"):
            return
        if why == "timeout" and attempt.workflow and (update := attempt.workflow.time_out()):
            self._consumer.update(update)
        self._invoker.interrupt(attempt, why)
        self.deadlines.check_within(STOP_PATIENCE)

    def release_suspect(self, id: str, token: int) -> None:
        if self.suspects.get(id) == token:
            del self.suspects[id]
            self.on_end()

    def send_updates(self) -> None:
        for attempt in list(self.worker_state.updated):
            update = attempt.take_update()
            if not attempt.finished:
                self._consumer.update(update)

    def close(self) -> None:
        self.deadlines.close()
        self._invoker.close()

    def _refuse(self, claim: ClaimedJob, rules: Rules, error: Exception) -> None:
        if isinstance(error, UnknownArguments | ConfigError | MissingKey):
            self.recorder.unknown(claim, outcomes.unknown(claim, rules, str(error)), str(error))
        else:
            message = clean(str(error), MAX_MESSAGE, secrets_in(claim.record))
            failure = Failure(InvalidValue.__name__, message)
            self.recorder.record(claim, outcomes.dead(claim, rules, failure))

    def _is_suspect(self, claim: ClaimedJob) -> bool:
        """Asked before the arguments are decoded, since decoding may be what kills the process."""
        return bool(self.isolate) and (
            outcomes.awaits_isolation(claim) or claim.id in self.suspects
        )

    def _isolate(self, claims: list[ClaimedJob]) -> None:
        assert self.isolate
        self.suspects.update((claim.id, claim.token) for claim in claims)
        self.isolate(claims)

    def _start_bulk_call(self, call: BulkCall, arguments: Arguments) -> None:
        self.attempts[call.id] = call
        if call.rules.timeout is not None:
            self.deadlines.check_within(call.rules.timeout / 1000)
        self._invoker.start_task(call, self._prepare_and_run(call, arguments))

    def _end_bulk_job(
        self, job: Attempt, value: object, error: BaseException | None, ended: float
    ) -> None:
        self.attempts[job.id], job.finished = job, True
        self._end(job, value, error, ended)

    async def _prepare_and_run(self, attempt: Attempt, arguments: Arguments) -> None:
        attempt.began = monotonic()
        try:
            if type(attempt) is BulkCall:
                await self.bulk.line_up(attempt)
            arguments = await self._preparer.prepare(attempt, arguments)
        except BaseException as error:
            self._end(attempt, None, error, monotonic())
        else:
            await self._invoker.call_in_task(attempt, arguments)

    async def _stage_and_end(
        self, attempt: Attempt, value: object, error: BaseException | None, ended: float
    ) -> None:
        handoff, client = attempt.handoff, self._app_context.client
        assert handoff
        plans = NO_PLANS
        try:
            plans = handoff.plans()
            await until_answered(lambda: client.arun(handoff.stage()))
        except (asyncio.CancelledError, Exception) as problem:
            error = problem
        attempt.handoff = None
        self._end(attempt, value, error, ended, plans)

    async def _end_after_leftovers(
        self, attempt: Attempt, value: object, error: BaseException | None
    ) -> None:
        await kill_subprocesses(attempt)
        await executor_calls_ended(attempt)
        # An asyncio task that the handler left behind may go on making calls for ever.
        attempt.finished = True
        self._end(attempt, value, error, monotonic())

    def _end(
        self,
        attempt: Attempt,
        value: object,
        error: BaseException | None,
        ended: float,
        plans: list[Plan] = NO_PLANS,
    ) -> None:
        if (
            attempt.interruption
            and not attempt.finished
            and (attempt.executor_calls or attempt.subprocesses)
        ):
            self._invoker.start_task(attempt, self._end_after_leftovers(attempt, value, error))
            return
        attempt.finished, attempt.runs_in = True, None
        if type(attempt) is BulkCall:
            self.bulk.ended(attempt, value, error)
            return
        if attempt.workflow:
            attempt.workflow.close()
        if attempt.handoff and outcomes.is_success(error):
            if attempt.handoff.needs_staging:
                self._invoker.start_task(attempt, self._stage_and_end(attempt, value, error, ended))
                return
            plans = attempt.handoff.plans()
        try:
            if attempt.interruption != "lost":
                if attempt in self.worker_state.updated:
                    self._consumer.update(attempt.take_update())
                self.recorder.ended(attempt, value, error, (ended - attempt.began) * 1000, plans)
        except Exception:
            log.exception("the outcome of %r could not be worked out", attempt)
            failure = Failure(type(error).__name__, "it could not be described; see the log")
            self._consumer.record(
                attempt.claim, outcomes.failed(attempt.claim, attempt.rules, failure)
            )
        finally:
            self._release(attempt)

    def _release(self, attempt: Attempt) -> None:
        del self.attempts[attempt.id]
        if attempt.workflow:
            # Each refers to the other, so both would wait for the garbage collector.
            attempt.workflow = None
        if attempt.interruption:
            self.deadlines.stuck.discard(attempt)
            if attempt.id in self._successors:
                self.start([self._successors.pop(attempt.id)])
        self.on_end()
