"""Finds the handlers whose wait for a result can never end.

A handler keeps its slot while it waits. If every slot that could run the awaited job belongs to a
handler that is stuck in the same way, none of them will ever finish. Each waiting job's attempt
counters in the store name what it waits for, so a deadlock across several workers is found too.
"""

from collections.abc import Callable, Container, Iterable
from functools import partial
from typing import TypeVar, cast

import msgspec

from oxcart.client.consumer_info import consumer_info
from oxcart.client.operations import Operation
from oxcart.client.steps import read_steps
from oxcart.model.records import Limits, Metadata, StoredJob
from oxcart.store.contract.reads import GetJob, ListConsumers, ListJobs, ListQueues
from oxcart.store.contract.store import Request
from oxcart.worker.claims import outcomes
from oxcart.worker.claims.consumer import held_by
from oxcart.worker.claims.outcomes import ClaimedJob

Reply = TypeVar("Reply")

WORKERS = "the workers"


class DeadlockSearch:
    """One search of the store. Each `_why` method returns why something is stuck, or ""."""

    def __init__(self, bulk_queues: Container[str]) -> None:
        self.blockers: set[str] = set()
        """The stuck jobs that others wait behind, so that failing one of them helps."""
        self.lenders: set[str] = set()
        """The blockers that fill a worker's own slots, so that lending those slots helps too."""
        self._bulk_queues = bulk_queues
        """Their ready jobs may be waiting for a shared limit, and not for a slot."""
        self._trusts_slots = True
        self._replies: dict[object, object] = {}
        self._verdicts: dict[object, str] = {}

    def find(
        self, waiters: Iterable[ClaimedJob], *, trust_slots: bool
    ) -> Operation[dict[str, str]]:
        """Returns the stuck waiters, by id, each with the reason.

        With `trust_slots`, a worker that has a free slot is expected to use it. It may not be able
        to, as when its earlier runners are still finishing their jobs.
        """
        self._trusts_slots, self._verdicts, waiters = trust_slots, {}, list(waiters)
        # A cycle is first assumed to be stuck. Whatever then proves free undoes that assumption.
        while True:
            free = {node: "" for node, reason in self._verdicts.items() if not reason}
            self._verdicts, self.blockers, self.lenders, stuck = dict(free), set(), set(), {}
            for waiter in waiters:
                if reason := (yield from self._why_waiter(waiter)):
                    stuck[waiter.id] = reason
            if not stuck or sum(not reason for reason in self._verdicts.values()) == len(free):
                return stuck

    def _once(self, node: object, decide: Callable[[], Operation[str]]) -> Operation[str]:
        if node not in self._verdicts:
            self._verdicts[node] = "these jobs wait for each other's results"
            self._verdicts[node] = yield from decide()
        return self._verdicts[node]

    def _why_waiter(self, claim: ClaimedJob) -> Operation[str]:
        return self._once(claim.id, partial(self._why_any, outcomes.awaited_by(claim)))

    def _why_any(self, ids: Iterable[str]) -> Operation[str]:
        for id in ids:
            if reason := (yield from self._once(("awaited", id), partial(self._why_awaited, id))):
                return reason
        return ""

    def _why_awaited(self, id: str) -> Operation[str]:
        job = yield from self._read(GetJob(id))
        if job is None:
            for member in (yield from self._read(ListJobs(flow=id))).jobs:
                if member.state == "ready":
                    reason = yield from self._why_unstarted(member)
                else:
                    reason = yield from self._why_any([member.id])
                if reason:
                    return reason
            return ""
        if job.state == "blocked" and job.metadata and job.metadata.suspended:
            return (yield from self._why_suspended(id))
        if job.state == "blocked":
            return (yield from self._why_any(p.id for p in job.parents if p.state == "pending"))
        if job.state not in ("ready", "running"):
            return ""
        claim = ClaimedJob(job.id, job.record, job.metadata or Metadata(), 0, job.started_at)
        if job.state == "ready" or outcomes.awaits_isolation(claim):
            return (yield from self._why_unstarted(job))
        if reason := (yield from self._why_waiter(claim)):
            self.blockers.add(id)
        return reason

    def _why_suspended(self, id: str) -> Operation[str]:
        """A workflow may go on when any one of its waits ends, so all must be stuck."""
        reason = ""
        for step in (yield from self._remembered(("steps", id), read_steps(id))):
            if step.state == "waiting":
                children = [step.subject] if step.kind in ("child", "batch") else []
                if not (reason := (yield from self._why_any(children))):
                    return ""
        return reason

    def _why_unstarted(self, job: StoredJob) -> Operation[str]:
        place = job.record.queue, job.metadata.group if job.metadata else ""
        return self._once(("slot", *place), partial(self._why_no_slot, *place))

    def _why_no_slot(self, name: str, group: str) -> Operation[str]:
        for owner, claims in (yield from self._full_slots(name, group)):
            reason = f"every slot of {owner} is held by a handler that waits for a result"
            # The search reaches this limit again through the waiters, and gives them this reason.
            self._verdicts["slot", name, group] = reason
            if (yield from self._all_stuck(claims)):
                if owner.startswith(WORKERS):
                    self.lenders.update(claim.id for claim in claims)
                return reason
        return ""

    def _full_slots(self, name: str, group: str) -> Operation[list[tuple[str, list[ClaimedJob]]]]:
        """Each limit that keeps a job of this queue and group waiting, with the jobs under it."""
        [queue] = yield from self._read(ListQueues(name))
        limits = queue.limits or Limits()
        if queue.paused or limits.external:
            return []
        held: list[ClaimedJob] = []
        are_full, now = True, 0
        for consumer in (yield from self._read(ListConsumers())):
            info = consumer_info(consumer.info)
            if info.takes_from(name) and not consumer.evicted:
                claims, now = yield from self._remembered(consumer.id, held_by(consumer.id))
                claims = [
                    c for c in claims if not (outcomes.awaited_by(c) and c.counters.shares_slot)
                ]
                held += claims
                lent = sum(c.counters.has_lent_slot for c in claims if outcomes.awaited_by(c))
                are_full = are_full and len(claims) - lent >= info.concurrency
        in_queue = [claim for claim in held if claim.record.queue == name]
        in_group = [claim for claim in in_queue if group and claim.metadata.group == group]
        is_slowed = limits.rate or group or queue.held_until > now or name in self._bulk_queues
        full = []
        if 0 < limits.group_concurrency <= len(in_group):
            full.append((f"the group {group!r}", in_group))
        if 0 < limits.concurrency <= len(in_queue):
            full.append((f"the queue {name!r}", in_queue))
        if are_full or not (self._trusts_slots or is_slowed):
            full.append((f"{WORKERS} that take from the queue {name!r}", held))
        return full

    def _all_stuck(self, claims: list[ClaimedJob]) -> Operation[bool]:
        # A suspect that has yet to start waits for those that have.
        started = [claim for claim in claims if not outcomes.awaits_isolation(claim)]
        if not (started and all(map(outcomes.awaited_by, started))):
            return False
        for claim in started:
            if not (yield from self._why_waiter(claim)):
                return False
        self.blockers.update(claim.id for claim in started)
        return True

    def _read(self, request: Request[Reply]) -> Operation[Reply]:
        def send() -> Operation[Reply]:
            return cast(Reply, (yield request))

        return self._remembered((type(request), msgspec.json.encode(request)), send())

    def _remembered(self, key: object, read: Operation[Reply]) -> Operation[Reply]:
        if key not in self._replies:
            self._replies[key] = yield from read
        return cast(Reply, self._replies[key])
