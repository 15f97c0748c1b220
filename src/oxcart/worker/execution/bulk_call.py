"""What `current_job()` returns in a bulk handler: the call, and through it each of its jobs."""

from collections.abc import Collection
from functools import cached_property
from typing import Any, NoReturn

from msgspec.structs import replace

from oxcart.errors import Fail
from oxcart.model.ids import new_id
from oxcart.model.tags import as_dict
from oxcart.registry.bulk import ITEM
from oxcart.registry.signature import Arguments
from oxcart.tasks.call import Enqueueable
from oxcart.tasks.current_job import CurrentJob
from oxcart.worker.claims.failures import secret_texts
from oxcart.worker.claims.outcomes import is_suspect
from oxcart.worker.execution.attempt import Attempt, WorkerState
from oxcart.worker.execution.reservations import CallAcquirer, Reservations, WaitingRoom


class BulkJob(Attempt):
    """One job of a bulk task. Its handler runs as a `BulkCall`."""

    arguments: Arguments | None = None
    """Decoded when the job was claimed. A second call decodes anew, as handlers change items."""

    def take_item(self) -> Any:
        args, kwargs = self.arguments or self.definition.signature.decode(self.claim.record.args)
        self.arguments = None
        return args[0] if args else kwargs[ITEM]

    def _start_workflow(self) -> NoReturn:
        raise Fail(f"the bulk task {self.task} has no steps; run it from a workflow instead")


class BulkCall(BulkJob):
    """A call has its first job's task, queue and group, and the shortest of its jobs' timeouts."""

    def __init__(
        self,
        members: list[BulkJob],
        held: Collection[BulkJob],
        state: WorkerState,
        room: WaitingRoom,
        *,
        is_part: bool,
    ) -> None:
        first = members[0]
        timeouts = [job.rules.timeout for job in members if job.rules.timeout is not None]
        rules = replace(first.rules, timeout=min(timeouts, default=None))
        super().__init__(first.claim, first.definition, rules, state)
        if len(members) > 1:
            # A supervisor blames the job with this id if the call will not stop.
            self.id = new_id()
        self.members = members
        self._held = held
        self._room = room
        self._is_part = is_part

    def _own_jobs(self) -> list[CurrentJob]:
        return list(self.members)

    @property
    def attempt(self) -> int:
        return max(job.attempt for job in self.members)

    @property
    def tags(self) -> dict[str, str]:
        """Only the tags that all the call's jobs share, since new jobs inherit them."""
        first, *others = (job.claim.metadata.tags for job in self.members)
        return as_dict(tuple(tag for tag in first if all(tag in tags for tags in others)))

    @property
    def _id_as_creator(self) -> str:
        return self.id if len(self.members) == 1 else ""

    @cached_property
    def secrets(self) -> list[str]:
        return secret_texts([], (text for job in self.members for text in job.secrets))

    def served(self) -> Collection[Attempt]:
        return self.members

    def held(self) -> Collection[Attempt]:
        return self._held

    def progress(self, done: float, total: float | None = None) -> None:
        for job in self.members:
            job.progress(done, total)

    def log(self, text: str) -> None:
        for job in self.members:
            job.log(text)

    def checkpoint(self, value: object) -> None:
        self._refuse("checkpoint")

    async def acheckpoint(self, value: object) -> None:
        self._refuse("acheckpoint")

    def then(self, *calls: Enqueueable[Any]) -> None:
        self._refuse("then")

    def _acquirer(self) -> CallAcquirer:
        counters = self.claim.counters
        new = Reservations(counters.reservations)
        with self._worker_state.first_use:
            first = self.reservations = self.reservations or new
        # A search for the job that fails or crashes a call would start over, and might never end.
        may_leave = not (self._is_part or is_suspect(counters))
        return CallAcquirer(self, first, self._room, may_leave=may_leave)

    def _saved(self, type: Any, default: Any) -> Any:
        self._refuse("saved")

    def _refuse(self, method: str) -> NoReturn:
        raise Fail(
            f"{method}() belongs to one job, and a call of {self.task} has many; "
            f"use current_job().jobs[i].{method}()"
        )
