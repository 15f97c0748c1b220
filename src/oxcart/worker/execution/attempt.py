"""One attempt at a job: what `current_job()` returns, and what the executor knows of it."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Collection, Coroutine, Iterator
from concurrent.futures import Future
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

from oxcart.client.app_context import AppContext
from oxcart.client.group_commit import GroupCommit
from oxcart.client.info import FlowInfo, ParentInfo, users_key
from oxcart.errors import ClaimLost, OxcartError, Snooze, Stop, unwrapped
from oxcart.model.job_options import Rules, read_options, to_json
from oxcart.model.records import LogLine, StoredStep
from oxcart.model.tags import as_dict
from oxcart.model.units import to_datetime
from oxcart.registry.registry import TaskDefinition
from oxcart.store.contract.consume import Exchange, Exchanged, ProgressUpdate
from oxcart.store.contract.limits import MAX_LOG_LINES
from oxcart.tasks.call import Enqueueable
from oxcart.tasks.chunks import checked_item
from oxcart.tasks.current_job import CurrentJob, decode_checkpoint, encode_checkpoint
from oxcart.tasks.steps import StepRequest
from oxcart.worker.claims.failures import MAX_MESSAGE, clean, secrets_in
from oxcart.worker.claims.outcomes import ClaimedJob
from oxcart.worker.claims.report import ConsumerReport
from oxcart.worker.execution.handoff import Handoff
from oxcart.worker.execution.reservations import OUTSIDE_STEP, JobAcquirer, Reservations
from oxcart.worker.outages import block_until_answered, until_answered
from oxcart.worker.workflows.branches import running_step
from oxcart.worker.workflows.step_io import AsyncIO, BlockingIO
from oxcart.worker.workflows.step_store import StepStore
from oxcart.worker.workflows.stuck_branches import Parents
from oxcart.worker.workflows.workflow import Workflow

Interruption = Literal["timeout", "cancel", "stop", "restart", "lost"]


class WorkerState:
    """What the attempts of one consumer share."""

    def __init__(self, app_context: AppContext, consumer: str) -> None:
        self.app_context = app_context
        self.consumer = consumer
        self.stopping = False
        self.updated: set[Attempt] = set()
        """Attempts with progress or log lines that have not been sent."""
        self.checkpoints = GroupCommit(self._save_together, app_context.client.overlaps)
        self.steps = StepStore(app_context.client, consumer)
        self.async_io = AsyncIO(app_context.client, self.steps)
        self.blocking_io = BlockingIO(app_context.client, self.steps)
        self.first_use = threading.Lock()
        """A handler's threads may each be the first to log, to reach a step or to use a limit."""

    async def _save_together(self, updates: Iterator[ProgressUpdate]) -> Exchanged:
        store = self.app_context.client.store
        report = ConsumerReport(self.consumer, store.capabilities.max_unbatched)
        for update in updates:
            report.add_update(update)
            if report.is_full:
                break
        return await store.asend(report.exchange)


class Attempt(CurrentJob):
    # What most jobs never read has its default on the class, which costs them nothing.
    interrupted_at = 0.0
    read_parents: tuple[ParentInfo, ...] = ()
    read_batch: FlowInfo | None = None
    read_steps: list[StoredStep] | None = None
    branches: Parents | None = None
    """The asyncio tasks that the handler has started, each with the task that started it."""
    _lines: deque[LogLine] | None = None
    _progress = ""
    _checkpoint = ""
    _last_update = 0

    def __init__(
        self, claim: ClaimedJob, definition: TaskDefinition, rules: Rules, worker_state: WorkerState
    ) -> None:
        self.id = claim.id
        self.claim = claim
        self.definition = definition
        self.rules = rules
        self._worker_state = worker_state
        self.began = 0.0
        """On the monotonic clock."""
        self.finished = False
        self.interruption: Interruption | None = None
        self.runs_in: Any = None
        """The attempt's asyncio task, or its thread's id."""
        self.handoff: Handoff | None = None
        self.workflow: Workflow | None = None
        """Made when the handler reaches its first step."""
        self.reservations: Reservations | None = None
        """Made when the handler first uses a shared limit."""

    def __repr__(self) -> str:
        return f"<attempt {self.attempt} of {self.task} {self.id}>"

    @property
    def task(self) -> str:
        return self.claim.record.task

    @property
    def queue(self) -> str:
        return self.claim.record.queue

    @property
    def attempt(self) -> int:
        step = self.workflow and running_step.get()
        return step.attempt if step and step.job == self.id else self.claim.counters.failures + 1

    @property
    def step_id(self) -> str:
        step = running_step.get()
        return f"{self.id}:{step.name}" if step and step.job == self.id else super().step_id

    @property
    def max_attempts(self) -> int:
        return self.rules.attempts

    @property
    def key(self) -> str | None:
        return users_key(self.claim.metadata.key)

    @property
    def group(self) -> str | None:
        return self.claim.metadata.group or None

    @property
    def tags(self) -> dict[str, str]:
        return as_dict(self.claim.metadata.tags)

    @property
    def flow(self) -> str | None:
        return self.claim.metadata.flow or self.claim.metadata.run or None

    @property
    def scheduled_for(self) -> datetime:
        return to_datetime(self.claim.record.enqueued_at + self.claim.record.delay)

    @property
    def headers(self) -> dict[str, str]:
        return dict(read_options(self.claim.record.options).headers)

    @property
    def stopping(self) -> bool:
        return self._worker_state.stopping or self.interruption is not None

    @property
    def parents(self) -> list[ParentInfo]:
        return list(self.read_parents)

    @property
    def batch(self) -> FlowInfo:
        if self.read_batch is None:
            raise OxcartError(f"{self.task} is not running as the callback of a batch that exists")
        return self.read_batch

    @cached_property
    def secrets(self) -> list[str]:
        record, signature = self.claim.record, self.definition.signature
        return secrets_in(record, signature.secret, signature.secret_values(record.args))

    @cached_property
    def executor_calls(self) -> dict[Future[Any], bool]:
        """The attempt's unfinished `run_in_executor` calls, and whether each may be dropped."""
        return {}

    @cached_property
    def subprocesses(self) -> dict[asyncio.SubprocessTransport, asyncio.Task[Any] | None]:
        """The programs that the attempt started through the loop, each with its starting task."""
        return {}

    def served(self) -> "Collection[Attempt]":
        """The jobs that the handler is called for. A bulk call has many."""
        return (self,)

    def held(self) -> "Collection[Attempt]":
        """The jobs that depend on this attempt for their outcomes."""
        return (self,)

    def failure_in(self, error: BaseException) -> BaseException | None:
        """The failure behind what the handler raised. None if the job only waits, or stops."""
        if self.workflow and self.workflow.is_unwinding:
            return self.workflow.misuse
        cause = unwrapped(error)
        return None if self.is_put_aside or isinstance(cause, Snooze | Stop) else cause

    @property
    def is_put_aside(self) -> bool:
        return bool(self.reservations and self.reservations.due)

    def store_time(self) -> int:
        return self.claim.started_at + int((time.monotonic() - self.began) * 1000)

    def progress(self, done: float, total: float | None = None) -> None:
        self._progress = to_json([_number(done), None if total is None else _number(total)])
        self._worker_state.updated.add(self)

    def log(self, text: str) -> None:
        new = deque[LogLine](maxlen=MAX_LOG_LINES)
        with self._worker_state.first_use:
            lines = self._lines = new if self._lines is None else self._lines
        lines.append(LogLine(self.store_time(), clean(str(text), MAX_MESSAGE, self.secrets)))
        self._worker_state.updated.add(self)

    def take_update(self) -> ProgressUpdate:
        self._worker_state.updated.discard(self)
        lines = [self._lines.popleft() for _ in range(len(self._lines))] if self._lines else []
        return self._new_update(lines, progress=self._progress)

    def checkpoint(self, value: object) -> None:
        update = self._new_update([], saved=encode_checkpoint(value))
        state = self._worker_state
        request, store = Exchange(state.consumer, [update]), state.app_context.client.store
        # An outage must not spend an attempt. A timeout, a cancel or a stop still ends the wait.
        self._confirm(update, block_until_answered(lambda: store.send(request)))

    async def acheckpoint(self, value: object) -> None:
        update = self._new_update([], saved=encode_checkpoint(value))
        reply = await until_answered(self._worker_state.checkpoints.submit, update)
        self._confirm(update, reply)

    def then(self, *calls: Enqueueable[Any]) -> None:
        if self.finished:
            raise OxcartError(f"then() came after {self!r} had ended, so it would enqueue nothing")
        if self.workflow:
            self.workflow.forbid_in_step("then()")
        if self.handoff is None:
            self.handoff = Handoff()
        for call in calls:
            self.handoff.add(checked_item(call, self._worker_state.app_context))

    def _new_update(
        self, logs: list[LogLine], progress: str = "", saved: str = ""
    ) -> ProgressUpdate:
        # The number follows the machine's clock, since another process may take over the claim.
        now = time.monotonic_ns() // 1000
        number = self._last_update = now if now > self._last_update else self._last_update + 1
        return ProgressUpdate(self.id, self.claim.token, progress, saved, logs, number=number)

    def _confirm(self, checkpoint: ProgressUpdate, reply: Exchanged) -> None:
        if self.id in reply.refused:
            raise ClaimLost(
                f"{self.id} has passed to another consumer, so its checkpoint was refused"
            )
        self._checkpoint = checkpoint.saved

    def _perform(self, request: StepRequest) -> Any:
        return (self.workflow or self._start_workflow()).perform(request)

    def _aperform(self, request: StepRequest) -> Coroutine[Any, Any, Any]:
        return (self.workflow or self._start_workflow()).aperform(request)

    @property
    def _app_context(self) -> AppContext:
        return self._worker_state.app_context

    def _start_workflow(self) -> Workflow:
        state = self._worker_state
        new = Workflow(self, state, self.read_steps or [])
        with state.first_use:
            first = self.workflow = self.workflow or new
        if self.reservations and self.reservations.uses:
            first.forbid(OUTSIDE_STEP)
        return first

    def _acquirer(self) -> JobAcquirer:
        new = Reservations(self.claim.counters.reservations)
        step = running_step.get()
        name = step.name if step and step.job == self.id else ""
        with self._worker_state.first_use:
            first = self.reservations = self.reservations or new
        return JobAcquirer(self, first, name)

    def _saved(self, type: Any, default: Any) -> Any:
        return decode_checkpoint(self._checkpoint or self.claim.metadata.saved, type, default)


def _number(value: float) -> float:
    return value if isinstance(value, int) else float(value)
