"""Queues: their depth, their limits, and pausing them."""

from dataclasses import dataclass
from datetime import datetime

from oxcart.admin.workers import WorkerInfo
from oxcart.client.app_context import AppContext
from oxcart.errors import NotFound, nearest
from oxcart.model.job_options import Rules, read_options, to_json
from oxcart.model.limits import QueueOptions, changed_limits
from oxcart.model.options import CHECKS, Rate, checked_name
from oxcart.model.records import END_STATES, STATES, Limits, State, StoredQueue, Window
from oxcart.model.units import to_datetime
from oxcart.store.contract.operate import Configure
from oxcart.store.contract.reads import ListQueues, Now

CONSUMER_GAP = 30
"""Seconds that an HTTP consumer may take between requests, when the store does not list it."""


@dataclass(frozen=True)
class QueueLimits:
    concurrency: int | None
    rate: Rate | None
    group_concurrency: int | None
    group_rate: Rate | None
    max_done: int | None
    max_done_bytes: int | None
    external: bool
    attempts: int | None
    """Only for an external queue. In other queues each task has its own."""


@dataclass(frozen=True)
class QueueInfo:
    name: str
    counts: dict[State, int]
    paused: bool
    held_until: datetime | None
    """Set while a handler's `Snooze(queue=True)` holds the queue."""
    oldest_age: float | None
    """Seconds for which the oldest ready job has been due."""
    limits: QueueLimits

    @property
    def unfinished(self) -> int:
        return sum(count for state, count in self.counts.items() if state not in END_STATES)

    def lacks_consumer(self, workers: list[WorkerInfo]) -> bool:
        """Whether this is an external queue with ready jobs, and none of `workers` serves it."""
        is_waiting = self.limits.external and self.counts["ready"] and not self.paused
        is_served = any(w.takes_from(self.name) for w in workers if w.queues is not None)
        return bool(is_waiting) and not is_served

    def lacks_worker(self, workers: list[WorkerInfo]) -> bool:
        """Whether the queue has runnable jobs and none of these workers fetches from it."""
        if self.limits.external:
            return self.lacks_consumer(workers) and (self.oldest_age or 0) > CONSUMER_GAP
        is_waiting = self.unfinished and not self.paused
        return bool(is_waiting) and not any(worker.takes_from(self.name) for worker in workers)


def list_queues(app_context: AppContext) -> list[QueueInfo]:
    queues = _known_queues(app_context, ListQueues(ages=True))
    now = app_context.client.store.send(Now())
    return [_queue_info(app_context, queues[name], now) for name in sorted(queues)]


def get_queue(app_context: AppContext, name: str, *, for_settings: bool = False) -> QueueInfo:
    request = ListQueues(CHECKS["key"](name, "queue"), ages=True, for_settings=for_settings)
    if name not in (queues := _known_queues(app_context, request)):
        queues = _known_queues(app_context, ListQueues(ages=True))
    if name not in queues:
        raise NotFound(f"there is no queue {name!r:.80}; {nearest(str(name), queues)}")
    return _queue_info(app_context, queues[name], app_context.client.store.send(Now()))


def count_jobs(app_context: AppContext, queue: str | None) -> dict[State, int]:
    queues = [q for q in app_context.client.store.send(ListQueues()) if queue in (None, q.name)]
    return {state: sum(q.counts.get(state, 0) for q in queues) for state in STATES}


def set_paused(app_context: AppContext, name: str, paused: bool) -> QueueInfo:
    # Pausing a misspelt name would leave the real queue running.
    get_queue(app_context, name, for_settings=True)
    app_context.client.store.send(Configure(name, paused=paused))
    return get_queue(app_context, name, for_settings=True)


def set_limits(app_context: AppContext, name: str, options: QueueOptions) -> QueueInfo:
    stored = _stored_queue(app_context, checked_name(name, "queue"))
    limits = changed_limits(limits_of(app_context, stored), **options)
    declared = None
    if name in app_context.registry.queues and not stored.declared:
        # Otherwise the first worker would apply the code's limits, and undo this change.
        declared = to_json(app_context.registry.queues[name])
    old = stored.limits or Limits()
    changed = [f for f in Limits.__struct_fields__ if getattr(limits, f) != getattr(old, f)]
    app_context.client.store.send(Configure(name, limits, declared, only=changed))
    return get_queue(app_context, name, for_settings=True)


def limits_in_force(app_context: AppContext, name: str) -> Limits:
    return limits_of(app_context, _stored_queue(app_context, name))


def _stored_queue(app_context: AppContext, name: str) -> StoredQueue:
    queues = _known_queues(app_context, ListQueues(name, for_settings=True))
    return queues.get(name) or StoredQueue(name, {})


def _known_queues(app_context: AppContext, request: ListQueues) -> dict[str, StoredQueue]:
    """Includes the queues that the code declares and the store does not have yet."""
    registry = app_context.registry
    registry.load()
    of_tasks = [task.queue for task in registry.tasks.values() if not task.handles_dead]
    stored = {queue.name: queue for queue in app_context.client.store.send(request)}
    return {name: StoredQueue(name, {}) for name in (*registry.queues, *of_tasks)} | stored


def limits_of(app_context: AppContext, queue: StoredQueue) -> Limits:
    not_yet_applied = None if queue.declared else app_context.registry.queues.get(queue.name)
    return queue.limits or not_yet_applied or Limits()


def _queue_info(app_context: AppContext, queue: StoredQueue, now: int) -> QueueInfo:
    limits = limits_of(app_context, queue)
    attempts = read_options(limits.options).over(Rules()).attempts
    return QueueInfo(
        name=queue.name,
        counts={state: queue.counts.get(state, 0) for state in STATES},
        paused=queue.paused,
        held_until=to_datetime(queue.held_until) if queue.held_until > now else None,
        oldest_age=max(0, now - queue.oldest_ready_at) / 1000 if queue.oldest_ready_at else None,
        limits=QueueLimits(
            concurrency=limits.concurrency or None,
            rate=_rate_of(limits.rate),
            group_concurrency=limits.group_concurrency or None,
            group_rate=_rate_of(limits.group_rate),
            max_done=limits.max_done or None,
            max_done_bytes=limits.max_done_bytes or None,
            external=limits.external,
            attempts=attempts if limits.external else None,
        ),
    )


def _rate_of(window: Window | None) -> Rate | None:
    return Rate(window.limit, window.per / 1000) if window else None
