"""Runs the claimed jobs of bulk tasks as calls, and gives each job its own outcome.

The jobs of a call share one slot. If the call fails, smaller ones take turns in that slot.
"""

from collections.abc import Callable, Sequence
from time import monotonic
from types import NoneType
from typing import Any, NamedTuple

from oxcart.errors import InvalidValue, Retry, Snooze, Stop, unwrapped
from oxcart.registry.signature import NO_KEYWORDS, Arguments
from oxcart.store.contract.consume import Bulk
from oxcart.worker.claims import outcomes
from oxcart.worker.claims.consumer import Consumer
from oxcart.worker.execution.attempt import Attempt, Interruption, WorkerState
from oxcart.worker.execution.bulk_call import BulkCall, BulkJob
from oxcart.worker.execution.lineup import Lineup
from oxcart.worker.execution.reservations import WaitingRoom
from oxcart.worker.execution.splitter import Splitter

MAY_RETURN_NONE = (None, NoneType, Any)
"""If a job's result has one of these types, its handler may return None in place of a list."""
AFTER_LOST_CALL_MS = 1000
"""How long a job that a failover has delivered again waits for its first call to stop."""


class Actions(NamedTuple):
    """What the executor does for bulk calls."""

    start: Callable[[BulkCall, Arguments], None]
    interrupt: Callable[[Attempt, Interruption], None]
    release: Callable[[Attempt], None]
    end_job: Callable[[Attempt, object, BaseException | None, float], None]


class _Slot:
    def __init__(self, jobs: list[BulkJob]) -> None:
        self.jobs = {job.id: job for job in jobs}
        """The slot's jobs that have no outcome yet."""
        self.splitter = Splitter(jobs, in_order=bool(jobs[0].claim.metadata.group))
        self.call: BulkCall


class BulkSlots:
    def __init__(self, state: WorkerState, consumer: Consumer, actions: Actions) -> None:
        self.by_job: dict[str, _Slot] = {}
        self.claimed: list[BulkJob] = []
        """The jobs of the latest fetch, which `start_claimed` puts into calls."""
        self.waiting_room = WaitingRoom()
        self._state = state
        self._consumer = consumer
        self._actions = actions
        self._by_call: dict[BulkCall, _Slot] = {}
        self._lineup = Lineup()
        self._waits = True
        self.declare()

    def do_not_wait(self) -> None:
        """For a consumer that stops when nothing is ready, and so cannot let calls fill."""
        self._waits = False
        self.declare()

    def start_claimed(self) -> None:
        alike: dict[tuple[str, str, str], list[BulkJob]] = {}
        claimed, self.claimed = self.claimed, []
        for job in claimed:
            record, group = job.claim.record, job.claim.metadata.group
            if job.id in self.by_job:
                self._actions.interrupt(self.by_job[job.id].call, "lost")
                self._consumer.record(job.claim, outcomes.snoozed(job.claim, AFTER_LOST_CALL_MS))
            else:
                alike.setdefault((record.queue, record.task, group), []).append(job)
        for (queue, task, _), jobs in alike.items():
            if task not in self._consumer.bulk.get(queue, ()):
                self.declare(queue)
            assert jobs[0].definition.bulk
            size = jobs[0].definition.bulk.size
            for start in range(0, len(jobs), size):
                self._start(_Slot(jobs[start : start + size]))

    async def line_up(self, call: BulkCall) -> None:
        if self._waits:
            await self._lineup.wait(call)

    def cancel(self, id: str) -> None:
        """The call goes on without the job, unless it has no other."""
        slot = self.by_job[id]
        if [job.id for job in slot.call.members if job.id in slot.jobs] == [id]:
            self._actions.interrupt(slot.call, "cancel")
        else:
            self._end([slot.jobs[id]], slot, None, "cancel")

    def ended(self, call: BulkCall, value: object, error: BaseException | None) -> None:
        slot, why = self._by_call.pop(call), call.interruption
        jobs = [job for job in call.members if job.id in slot.jobs]
        self.waiting_room.calls.discard(call)
        if why == "lost":
            return self._abandon(slot)
        self._actions.release(call)
        if call.is_put_aside and not why:
            return self._put_aside(slot, error)
        if error is None and not why:
            error = _misfit(call, value)
        if why in ("stop", "restart"):
            # Each job goes back to the front of its queue, so the last goes first.
            self._end(list(reversed(slot.jobs.values())), slot, error, why)
        elif error and isinstance(unwrapped(error), Retry | Snooze):
            self._end(list(slot.jobs.values()), slot, error, why)
        elif why == "cancel" or (error and not why and isinstance(unwrapped(error), Stop)):
            self._end(jobs, slot, error, why)
        elif why or error is not None:
            slot.splitter.failed(call.members)
            if slot.splitter.is_outage:
                self._end(list(slot.jobs.values()), slot, error, why)
            elif len(call.members) == 1:
                self._end(jobs, slot, error, why)
        else:
            slot.splitter.succeeded()
            self._give_results(slot, value if isinstance(value, Sequence) else None)
        return self._call_next(slot, is_part=True)

    def declare(self, *more_queues: str) -> None:
        """`using(queue=)` can send a bulk job to any queue, so queues are also learnt from jobs."""
        defined = self._state.app_context.registry.tasks
        tasks = {
            name: Bulk(task.bulk.size, task.bulk.wait if self._waits else 0)
            for name, task in defined.items()
            if task.bulk
        }
        queues = [defined[name].queue for name in tasks]
        self._consumer.bulk = dict.fromkeys([*queues, *self._consumer.bulk, *more_queues], tasks)

    def _start(self, slot: _Slot) -> None:
        self.by_job.update(dict.fromkeys(slot.jobs, slot))
        self._call_next(slot, is_part=False)

    def _call_next(self, slot: _Slot, *, is_part: bool) -> None:
        while slot.jobs and (part := slot.splitter.next_part()):
            if jobs := [job for job in part if job.id in slot.jobs]:
                slot.call = call = BulkCall(
                    jobs, slot.jobs.values(), self._state, self.waiting_room, is_part=is_part
                )
                self._by_call[call], now = slot, monotonic()
                secrets = call.secrets if call.definition.signature.secret else None
                for job in jobs:
                    job.began, job.handoff = now, None
                    if secrets:
                        job.secrets = secrets  # One job's error may quote another's item.
                items = [job.take_item() for job in jobs]
                self._actions.start(call, ((items,), NO_KEYWORDS))
                return

    def _give_results(self, slot: _Slot, results: Sequence[object] | None) -> None:
        call, now = slot.call, monotonic()
        began = min(call.began + (call.reservations.waited / 1000 if call.reservations else 0), now)
        for job, result in zip(call.members, results or [None] * len(call.members), strict=True):
            if slot.jobs.pop(job.id, None):
                del self.by_job[job.id]
                job.began = began
                if isinstance(result, BaseException):
                    for observe in self._state.app_context.registry.returned_error_observers:
                        observe(job, result)
                    self._actions.end_job(job, None, result, now)
                else:
                    self._actions.end_job(job, result, None, now)

    def _end(
        self,
        jobs: list[BulkJob],
        slot: _Slot,
        error: BaseException | None,
        why: Interruption | None,
    ) -> None:
        for job in jobs:
            del slot.jobs[job.id], self.by_job[job.id]
            job.interruption, job.began = why, monotonic()
            self._actions.end_job(job, None, error, job.began)

    def _put_aside(self, slot: _Slot, error: BaseException | None) -> None:
        for job in slot.jobs.values():
            job.reservations = slot.call.reservations
        self._end(list(slot.jobs.values()), slot, error, None)

    def _abandon(self, slot: _Slot) -> None:
        """The consumer may have lost only some of the jobs. The store refuses the others."""
        for job in reversed(slot.jobs.values()):
            del self.by_job[job.id]
            self._consumer.record(job.claim, outcomes.handed_back(job.claim))
        self._actions.release(slot.call)


def _misfit(call: BulkCall, value: object) -> InvalidValue | None:
    """The error for a return value that does not have one entry for each job."""
    count = len(call.members)
    if isinstance(value, list | tuple):
        if len(value) == count:
            return None
        returned = f"{len(value)} results"
    elif value is None and call.definition.signature.result.annotation in MAY_RETURN_NONE:
        return None
    else:
        returned = type(value).__name__
    return InvalidValue(
        f"the bulk task {call.task} returned {returned} for {count} jobs; return a list with a "
        "result or an Exception for each job, in order"
    )
