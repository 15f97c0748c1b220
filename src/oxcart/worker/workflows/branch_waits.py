"""Holds a step that ran beside others until its branch may go on. `branches.py` says when."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from oxcart.model.records import UNSEEN, StoredStep
from oxcart.worker.workflows.results import MISUSE
from oxcart.worker.workflows.step_io import StepIO
from oxcart.worker.workflows.step_store import StepStore
from oxcart.worker.workflows.stuck_branches import Task
from oxcart.worker.workflows.waker import Waker

if TYPE_CHECKING:
    from oxcart.worker.workflows.workflow import Workflow


class BranchWaits:
    def __init__(self, workflow: "Workflow", io: StepIO, store: StepStore) -> None:
        self._workflow = workflow
        self._branches = workflow.branches
        self._io = io
        self._waker = Waker(workflow.attempt, workflow.history, store)
        self._failures: dict[Task, StoredStep | None] = {}
        """The branches that have met a failure, each with that failure until it is raised."""

    async def park(self, step: StoredStep) -> None:
        """Returns if the step may be able to go on before the job is suspended."""
        workflow = self._workflow
        try:
            await self._branches.stop(self._waker.watch(step), workflow.unwind)
        finally:
            if not workflow.is_unwinding:
                del workflow.pending[step.name]
        workflow.history.allow_reuse(step.name)

    async def wait_to_raise(self, failure: StoredStep, branch: Task) -> None:
        self._failures[branch] = failure
        await self.wait_for_round(failure)
        self._failures[branch] = None

    async def wait_for_round(self, step: StoredStep) -> None:
        workflow = self._workflow
        if step.round == UNSEEN:
            workflow.require_running()
            if step.state != "done":
                await self._branches.wait_to_fail(step, workflow.unwind)
            elif self._branches.holds_new_work:
                ended_at = step.deadline if step.kind == "sleep" else step.finished_at
                await self._branches.wait_to_start(workflow.unwind, ended_at)
            step = await self._record_round(step)
        if step.round:
            workflow.require_running()
            await self._branches.wait_for_round(step, workflow.unwind)

    def uncaught_failures(self) -> Iterator[StoredStep]:
        """`gather` and `TaskGroup` pass on only the first failure of their branches."""
        for branch, unraised in self._failures.items():
            if unraised:
                yield unraised
            elif branch.done() and not branch.cancelled() and (error := branch.exception()):
                yield from self._workflow.history.failures_in(error)

    def close(self) -> None:
        self._waker.close()

    async def _record_round(self, step: StoredStep) -> StoredStep:
        """A function's result is recorded with its round. A failure, or the end of a wait, gets
        its round only now that the handler is about to see it."""
        workflow, branch = self._workflow, self._branches.enter()
        try:
            write = workflow.write(replace(step, value=""))  # The stored value stands.
            # Two signals never tie. Children share rounds, since a job may have thousands.
            write.step.round = self._branches.join_round(is_alone=step.kind != "child")
            return await workflow.record(self._io, write)
        except MISUSE as error:
            raise workflow.give_up(error, step.name) from error
        finally:
            self._branches.leave(branch, workflow.unwind)
