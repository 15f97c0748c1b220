"""One pass of a handler that uses steps: it runs them, and decides the outcome."""

import asyncio
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from oxcart.errors import (
    ConfigError,
    InvalidValue,
    MissingKey,
    Snooze,
    Suspended,
    WorkflowError,
    unwrapped,
)
from oxcart.model.ciphertext import readable
from oxcart.model.job_options import AttemptCounters, to_json
from oxcart.model.records import UNSEEN, StoredStep
from oxcart.store.contract.consume import Outcome, ProgressUpdate, Suspension
from oxcart.store.contract.steps import StepWrite
from oxcart.tasks.steps import CallFunction, Receive, RunChild, Sleep, StepRequest
from oxcart.worker.claims import outcomes
from oxcart.worker.claims.failures import describe_failure
from oxcart.worker.workflows.branch_waits import BranchWaits
from oxcart.worker.workflows.branches import Branches, running_step
from oxcart.worker.workflows.function_steps import call_function
from oxcart.worker.workflows.history import History, leaves
from oxcart.worker.workflows.results import MISUSE, Pending
from oxcart.worker.workflows.step_io import StepIO, run_blocking
from oxcart.worker.workflows.step_store import Answers
from oxcart.worker.workflows.waiting_steps import receive, run_child, sleep

if TYPE_CHECKING:
    from oxcart.worker.execution.attempt import Attempt, WorkerState

STEPS: dict[type, Callable[["Workflow", StepIO, Any], Coroutine[Any, Any, Any]]] = {
    CallFunction: call_function,
    Sleep: sleep,
    Receive: receive,
    RunChild: run_child,
}


class Workflow:
    def __init__(self, attempt: "Attempt", worker: "WorkerState", steps: list[StoredStep]) -> None:
        self.attempt = attempt
        self.app_context = worker.app_context
        self.history = History(steps, attempt.claim)
        self.running: dict[str, int] = {}
        """The steps whose functions are running, with the attempts that each has spent."""
        self.is_unwinding = False
        self.misuse: Exception | None = None
        self.pending: dict[str, Pending] = {}
        self.branches = Branches(attempt.runs_in, lambda: attempt.branches, self.history)
        self._worker = worker
        self._branch_waits: BranchWaits | None = None
        if attempt.definition.is_async and attempt.rules.timeout is not None:
            worker.steps.blocked_loop.add(self)

    @property
    def retried_error(self) -> BaseException | None:
        """What a step raised on this pass, if the job waits to try that step again."""
        pending = self.pending.values()
        return next((error for step, error in pending if step.state == "retrying" and error), None)

    def perform(self, request: StepRequest) -> Any:
        if asyncio._get_running_loop():
            self.forbid(
                f"the step {request.name!r} would block the event loop; in a coroutine, await "
                "astep(), asleep(), areceive() or arun()"
            )
        step = self._begin(request, self._worker.blocking_io)
        try:
            result = run_blocking(step)
        except MISUSE as error:
            raise self.give_up(error, request.name) from error
        except Exception as error:
            for failure in self.history.failures_in(error):
                self.history.note_seen(failure)
            raise
        if type(result) is not Pending:
            return result
        self.pending[request.name] = result
        raise self.unwind()

    async def aperform(self, request: StepRequest) -> Any:
        branches = self.branches
        while True:
            if branches.holds_new_work and self._is_new_beside_branches(request):
                await branches.wait_to_start(self.unwind)
            step, branch = self._begin(request, self._worker.async_io), branches.enter()
            try:
                try:
                    result = await step
                finally:
                    branches.leave(branch, self.unwind)
            except MISUSE as error:
                raise self.give_up(error, request.name) from error
            except Exception as error:
                for failure in self.history.failures_in(error):
                    await self._waits().wait_to_raise(failure, branch)
                    self.history.note_seen(failure)
                raise
            if type(result) is not Pending:
                if self.history.has_rounds:
                    await self._waits().wait_for_round(self.history.step_named(request.name))
                return result
            if self.is_unwinding:
                raise Suspended
            self.pending[request.name] = result
            if not self.attempt.branches:
                raise self.unwind()
            await self._waits().park(result.step)

    def forbid(self, rule: str) -> None:
        error = WorkflowError(rule)
        raise self.give_up(error, "") from error

    def forbid_in_step(self, what: str) -> None:
        if (step := running_step.get()) and step.job == self.attempt.id:
            self.forbid(
                f"{what} is inside the step {step.name!r}, whose function a later pass skips; "
                "move it out to the handler"
            )

    def unwind(self) -> Suspended:
        was_running, self.is_unwinding = not self.is_unwinding, True
        if was_running and asyncio._get_running_loop():
            self.branches.release()
        return Suspended()

    def give_up(self, error: Exception, step: str) -> Suspended:
        if isinstance(error, ConfigError | InvalidValue):
            error = WorkflowError(f"in the step {step!r:.500}: {error}")
        self.misuse = self.misuse or error
        return self.unwind()

    def require_running(self) -> None:
        if self.is_unwinding or self.attempt.finished or self.attempt.interruption:
            raise Suspended

    def write(self, step: StoredStep) -> StepWrite:
        claim = self.attempt.claim
        write = StepWrite(claim.id, claim.token, step)
        if self.attempt.branches is not None and asyncio._get_running_loop():
            step.round = self.branches.join_round() if step.state == "done" else UNSEEN
        if claim.metadata.counters and (counters := outcomes.after_progress(claim.counters)):
            write.counters = self._count(counters)
        return write

    async def record(self, io: StepIO, write: StepWrite) -> StoredStep:
        return self.recorded(write, await io.record(write))

    def recorded(self, write: StepWrite, answers: Answers) -> StoredStep:
        """Returns the step as the store has it, which may be an earlier pass's."""
        step = write.step
        if answers and (answer := answers.get(id(write))):
            if isinstance(answer, Exception):
                raise answer
            step = answer
            readable(step.value, f"the step {step.name!r}")
        self.history.add(step)
        return step

    def time_out(self) -> ProgressUpdate | None:
        """Charges a timeout to the running steps. The store must hear, in case a kill follows."""
        claim, rules = self.attempt.claim, self.attempt.rules
        is_retried = rules.retries(TimeoutError())
        spent = {
            name: n + 1 if is_retried else rules.attempts for name, n in self.running.copy().items()
        }
        if not spent:
            return None
        timeouts = claim.counters.step_timeouts | spent
        counters = replace(
            claim.counters, step_timeouts=timeouts, timed_out_step=max(spent.values())
        )
        return ProgressUpdate(claim.id, claim.token, counters=self._count(counters))

    def blocks_past_timeout(self) -> bool:
        """Another thread asks this. A job that is only kept waiting by another is not to blame."""
        attempt = self.attempt
        deadline = attempt.began + (attempt.rules.timeout or 0) / 1000
        return bool(self.running) and monotonic() > deadline and self.branches.occupies_loop()

    def report_timeout(self) -> None:
        if update := self.time_out():
            self._worker.steps.update(update)

    def close(self) -> None:
        if self.is_unwinding:
            self.attempt.handoff = None
        if self.attempt.definition.is_async:
            self._worker.steps.blocked_loop.discard(self)
            self.branches.close()
            if self._branch_waits:
                self._branch_waits.close()

    def outcome(self, error: BaseException | None) -> Outcome | None:
        """None if the pass ended as any other attempt might."""
        if error is None and not self.is_unwinding:
            return None
        claim, rules, secrets = self.attempt.claim, self.attempt.rules, self.attempt.secrets
        if isinstance(self.misuse, MissingKey):
            return outcomes.unknown(claim, rules, str(self.misuse))
        if self.misuse:
            failure, place = describe_failure(self.misuse, secrets)
            if error is not None:
                where, place = describe_failure(error, secrets)
                failure.traceback = where.traceback
            return outcomes.dead(claim, rules, failure, place)
        if self.is_unwinding:
            return self._suspension()
        if error is None or not (failures := self.history.failures_in(error)):
            return None
        # Another attempt would only meet the same recorded failure.
        failure, place = describe_failure(unwrapped(error), secrets)
        if isinstance(error, ExceptionGroup):  # A TaskGroup's own message names no step.
            first, place = describe_failure(next(leaves(error)), secrets)
            failure.type, failure.message = first.type, first.message
        outcome = outcomes.dead(claim, rules, failure, place)
        if self._branch_waits:
            failures += self._branch_waits.uncaught_failures()
        outcome.escaped = self.history.to_clear(failures)
        return outcome

    def _is_new_beside_branches(self, request: StepRequest) -> bool:
        if self.is_unwinding or self.attempt.finished or running_step.get():
            return False  # The step is about to be refused.
        return bool(self.attempt.branches) and self.history.is_new_work(request.name)

    def _waits(self) -> BranchWaits:
        """Made on first use, since most handlers have no branches."""
        if self._branch_waits is None:
            self._branch_waits = BranchWaits(self, self._worker.async_io, self._worker.steps)
        return self._branch_waits

    def _begin(self, request: StepRequest, io: StepIO) -> Coroutine[Any, Any, Any]:
        if running_step.get():
            self.forbid_in_step(f"the step {request.name!r}")
        self.require_running()
        return STEPS[type(request)](self, io, request)

    def _count(self, counters: AttemptCounters) -> str:
        claim, text = self.attempt.claim, to_json(counters)
        self.attempt.claim = replace(claim, metadata=replace(claim.metadata, counters=text))
        return text

    def _suspension(self) -> Outcome:
        attempt, claim = self.attempt, self.attempt.claim
        pending = self.pending.values()
        for _, error in pending:
            if isinstance(error, Snooze):
                return outcomes.after_exception(
                    claim, attempt.rules, error, attempt.store_time(), []
                )
        outcome = outcomes.snoozed(claim, 0)
        outcome.suspension = Suspension(
            claim.metadata.wakeups,
            min(filter(None, (step.deadline for step, _ in pending)), default=0),
            keeps_slot=any(step.state == "retrying" for step, _ in pending),
        )
        return outcome
