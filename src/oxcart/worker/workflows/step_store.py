"""A worker's requests about steps. Those of concurrent jobs share round trips."""

from collections.abc import Iterator
from itertools import islice

from oxcart.client.client import Client
from oxcart.client.group_commit import GroupCommit
from oxcart.client.operations import Operation
from oxcart.client.plans import PAGE_BYTES, size_of
from oxcart.client.steps import read_named_steps, read_steps
from oxcart.client.thread_group_commit import ThreadGroupCommit
from oxcart.errors import ClaimLost, WorkflowError
from oxcart.model.records import StoredStep
from oxcart.store.contract.consume import Exchange, ProgressUpdate
from oxcart.store.contract.limits import PAGE
from oxcart.store.contract.operate import Transition
from oxcart.store.contract.reads import GetFlow, ListJobs
from oxcart.store.contract.steps import GetSteps, RecordSteps, StepsRecorded, StepWrite
from oxcart.worker.outages import until_answered
from oxcart.worker.workflows.blocked_loop import BlockedLoopWatch

MOST_IN_A_REQUEST = PAGE // 4

Answers = dict[int, StoredStep | Exception]
"""By a write's identity: its step as it is stored, or why the write was refused. A result that was
stored as it was sent has no entry."""


class StepStore:
    def __init__(self, client: Client, consumer: str) -> None:
        self.blocked_loop = BlockedLoopWatch()
        self._client = client
        self._consumer = consumer
        self.record = ThreadGroupCommit(self._record_together).submit
        self.arecord = GroupCommit(self._arecord_together, client.overlaps).submit
        self._reads = GroupCommit(self._read_together, client.overlaps)

    async def read(self, id: str) -> list[StoredStep]:
        while True:
            found, unfinished, cursor = await until_answered(self._reads.submit, id)
            if id == unfinished:
                rest = await until_answered(
                    lambda: self._client.arun(read_steps(id, cursor))  # noqa: B023
                )
                return found[id] + rest
            if id in found:
                return found[id]

    async def read_named(self, id: str, names: list[str]) -> list[StoredStep]:
        return list((await self._client.arun(read_named_steps(id, names))).values())

    def update(self, update: ProgressUpdate) -> None:
        self._client.store.send(Exchange(self._consumer, [update]))

    def _record_together(self, writes: Iterator[StepWrite]) -> Answers:
        request = self._request_for(writes)
        return _answers(request.writes, self._client.store.send(request))

    async def _arecord_together(self, writes: Iterator[StepWrite]) -> Answers:
        request = self._request_for(writes)
        return _answers(request.writes, await self._client.store.asend(request))

    def _request_for(self, writes: Iterator[StepWrite]) -> RecordSteps:
        request, weight, size = RecordSteps(self._consumer, []), 0, 0
        for write in writes:
            request.writes.append(write)
            weight += 1
            size += len(write.step.value)
            if write.plan:
                jobs, unbatched, plan_size = size_of(write.plan)
                weight += unbatched + jobs // 4
                size += plan_size
            if write.error:
                size += len(write.error.traceback)
            if weight >= MOST_IN_A_REQUEST or size >= PAGE_BYTES:
                break
        return request

    async def _read_together(
        self, ids: Iterator[str]
    ) -> tuple[dict[str, list[StoredStep]], str, str]:
        """Returns the steps by job, then the id and cursor of the job that has more, if any."""
        wanted = list(islice(ids, MOST_IN_A_REQUEST))
        page = await self._client.store.asend(GetSteps(wanted))
        unfinished = wanted[len(page.steps) - 1] if page.cursor else ""
        return dict(zip(wanted, page.steps, strict=False)), unfinished, page.cursor


def _answers(writes: list[StepWrite], reply: StepsRecorded) -> Answers:
    answers: Answers = {id(writes[index]): step for index, step in reply.steps}
    for index in reply.circular:
        answers[id(writes[index])] = WorkflowError(
            f"the step {writes[index].step.name!r} runs a call that has the key of this job or of "
            "one that waits for it, so each would wait for the other; give the call another key"
        )
    for index, absent in reply.missing:
        answers[id(writes[index])] = WorkflowError(
            f"the step {writes[index].step.name!r} needs {absent!r}, which is not in the store"
        )
    for write in writes if reply.refused else ():
        if write.id in reply.refused:
            answers[id(write)] = ClaimLost(
                f"{write.id} has passed to another worker, so its step was refused"
            )
    return answers


def redrive_child(id: str) -> Operation[bool]:
    """Returns whether the job or flow is there to be waited for again."""
    [verdict] = yield Transition("redrive", [id])
    if verdict != "missing":
        return bool(verdict != "key_taken")
    cursor = ""
    while True:
        page = yield ListJobs(flow=id, cursor=cursor)
        if dead := [job.id for job in page.jobs if job.state == "dead"]:
            yield Transition("redrive", dead)
        if not (cursor := page.cursor):
            flow = yield GetFlow(id)
            return flow is not None and flow.state != "dead"
