"""One consumer's loops: declaring, fetching and running jobs, maintenance, and an orderly stop."""

import asyncio
import logging
import math
from collections.abc import Iterable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from time import monotonic

import psutil

from oxcart.client.app_context import AppContext
from oxcart.client.waiting import watch_wait
from oxcart.store.contract.consume import Exchanged
from oxcart.store.contract.reads import ListQueues
from oxcart.worker.claims.consumer import Consumer, restart_line
from oxcart.worker.claims.dead_letters import announce_deaths
from oxcart.worker.claims.outcomes import ClaimedJob
from oxcart.worker.execution.attempt import Attempt
from oxcart.worker.execution.executor import Executor
from oxcart.worker.execution.host import Host
from oxcart.worker.execution.resources import Resources
from oxcart.worker.execution.result_waits import ResultWaits
from oxcart.worker.loops.declarations import REGISTER_EVERY, declare
from oxcart.worker.loops.fetcher import Fetcher
from oxcart.worker.loops.local_suspects import LocalSuspects
from oxcart.worker.loops.maintenance import maintain
from oxcart.worker.loops.periodic_tasks import PeriodicTasks
from oxcart.worker.outages import forever, until_answered
from oxcart.worker.settings import Settings

log = logging.getLogger("oxcart.worker")

UNWIND_SECONDS = 1.0
"""Seconds after the grace for jobs to unwind, and as long again to report their outcomes."""
REPORT_EVERY = 0.5


class Worker:
    """The consumer must have joined. The caller recovers what it still holds when `run` returns."""

    def __init__(
        self,
        app_context: AppContext,
        consumer: str,
        settings: Settings,
        resources: Resources,
        host: Host,
    ) -> None:
        self.evicted = False
        self.drained = False
        """A burst worker stopped because no jobs were left."""
        self._app_context = app_context
        self._settings = settings
        self._host = host
        self._consumer = Consumer(app_context, consumer)
        self._waits = ResultWaits(app_context.client, self._consumer, settings.concurrency)
        # Handlers run in copies of the context that the executor is made in.
        context = copy_context()
        context.run(watch_wait.set, self._waits.watching)
        self._executor = context.run(Executor, app_context, self._consumer, resources, host)
        self._executor.bulk.waiting_room.size = max(settings.concurrency // 2, 1)
        if settings.burst:
            self._executor.bulk.do_not_wait()
        self._fetcher = Fetcher(
            app_context,
            self._consumer,
            self._executor,
            settings,
            start_log=host.start_log,
            on_report=host.flush_output,
            on_reply=self._on_reply,
        )
        self._waits.attempts, self._fetcher.lenders = self._executor.attempts, self._waits.lenders
        self._local_suspects = LocalSuspects(
            app_context.client, self._consumer, self._executor, self._fetcher
        )
        self._executor.isolate = host.isolate or self._local_suspects.add
        self._periodic_tasks = PeriodicTasks(app_context.registry.periodic_tasks, host)
        self._backlog = asyncio.Event()
        self._stopping = asyncio.Event()
        self._deadline = math.inf
        self._restart_reason = ""
        self._is_in_force = True
        self._stored_sources: set[str] = set()
        self._announce = partial(announce_deaths, app_context.registry, settings.queues)

    @property
    def is_fetching(self) -> bool:
        return self._fetcher.claiming and not self._fetcher.outage.ongoing

    async def run(self) -> None:
        async with asyncio.TaskGroup() as loops:
            reporting = loops.create_task(forever("reporting", self._report))
            serving = loops.create_task(self._serve())
            try:
                await self._stopping.wait()
                await self._wind_down()
            finally:
                reporting.cancel()
                serving.cancel()
                self._close()

    async def run_only(self, claims: list[ClaimedJob]) -> None:
        """Run jobs that are claimed already, and claim no other."""
        self.allow(0)
        self._executor.start(claims)
        self._fetcher.nudge()
        # Unlike `stop`, this does not ask the job to checkpoint and leave.
        self._stopping.set()
        await self.run()

    def allow(self, slots: int) -> None:
        self._fetcher.allow(slots)

    def release_suspect(self, id: str, token: int) -> None:
        self._executor.release_suspect(id, token)

    def retire(self) -> None:
        """Stop with no deadline, or a long job might be started over and over."""
        self.stop(math.inf)

    def stop(self, grace: float, restart_reason: str = "") -> None:
        """Claim no more, and give the jobs that long. A later call can only shorten it."""
        self._deadline = min(self._deadline, monotonic() + grace)
        self._restart_reason = self._restart_reason or restart_reason
        self._local_suspects.close()
        self._executor.worker_state.stopping = True
        self._fetcher.stop_claiming()
        self._stopping.set()
        self._fetcher.changed.set()

    def cancel(self, ids: Iterable[str]) -> None:
        for id in ids:
            self._local_suspects.hand_back(id)
            self._executor.cancel(id)

    def evict(self) -> None:
        """The lease has expired, so other workers may be running these jobs."""
        self.evicted = True
        for attempt in self.unfinished():
            self._executor.interrupt(attempt, "lost")
        self.stop(0)

    async def _serve(self) -> None:
        # Limits must be in the store before the first fetch.
        await until_answered(self._declare)
        if not self._stopping.is_set():
            self._fetcher.start_claiming()
        async with asyncio.TaskGroup() as loops:
            loops.create_task(forever("maintenance", self._maintain, self._backlog))
            loops.create_task(forever("declaring schedules and limits", self._declare))
            loops.create_task(forever("checking claims", self._reconcile))
            loops.create_task(forever("looking for deadlocks", self._check_waits))
            for periodic_task in self._app_context.registry.periodic_tasks:
                loops.create_task(
                    forever(
                        periodic_task.activity, partial(self._periodic_tasks.step, periodic_task)
                    )
                )
            if self._settings.burst and self._fetcher.claiming:
                loops.create_task(forever("looking for the end", self._stop_if_drained))

    def _on_reply(self, reply: Exchanged) -> None:
        if reply.backlog:
            self._backlog.set()
        if reply.evicted:
            self.evict()
        elif self._fetcher.jobs_left <= 0:
            self._retire(f"has taken its {self._settings.max_jobs:,} jobs")

    def _retire(self, reason: str) -> None:
        if not self._stopping.is_set():
            self._host.retiring(reason)
            self.retire()

    async def _declare(self) -> float:
        is_in_force = await self._app_context.client.arun(
            declare(self._app_context, stored_sources=self._stored_sources)
        )
        if self._is_in_force and not is_in_force:
            log.warning(
                "a newer release's schedules and limits are in force; these take over two minutes "
                "after its last worker stops, or at once with `oxcart schedule adopt`"
            )
        self._is_in_force = is_in_force
        return REGISTER_EVERY

    async def _maintain(self) -> float:
        active = "" if self._fetcher.outage.ongoing else self._consumer.id
        return await self._app_context.client.arun(maintain(active, self._announce))

    async def _reconcile(self) -> float:
        await self._fetcher.reconcile()
        return min(self._settings.lease / 2, 5)

    async def _check_waits(self) -> float:
        return await self._waits.check(is_claiming=self._fetcher.claiming)

    async def _report(self) -> float:
        has_worked = bool(self._consumer.stats.has_runs or self._executor.attempts)
        # Updates would pile up in an outage. Each attempt keeps only its latest progress and lines.
        if not self._consumer.is_resending:
            self._executor.send_updates()
        self._executor.recorder.log.next_round()
        self._consumer.report_stats()
        self._fetcher.nudge()
        limit = self._settings.max_memory
        # Only after a job has run, or an app that starts out too large would restart for ever.
        if limit and has_worked and (used := psutil.Process().memory_info().rss) > limit:
            self._retire(f"uses {used >> 20:,} MiB of memory")
        return REPORT_EVERY

    async def _stop_if_drained(self) -> float:
        def is_idle() -> bool:
            fetcher = self._fetcher
            return fetcher.saw_no_work and fetcher.is_quiet and not fetcher.has_jobs

        await self._fetcher.until(is_idle)
        await self._periodic_tasks.catch_up()
        if not await self._app_context.client.arun(maintain(self._consumer.id, self._announce)):
            return 0
        wanted, excluded = self._settings.queues, self._settings.exclude
        for queue in await self._app_context.client.store.asend(ListQueues()):
            is_external = queue.limits and queue.limits.external
            is_served = (
                queue.name in wanted if wanted else not (is_external or queue.name in excluded)
            )
            if is_served and (
                queue.counts["running"] or (queue.counts["ready"] and not queue.paused)
            ):
                return 0.05
        if is_idle():
            self.drained = True
            self.stop(self._settings.grace)
        return 0.05

    def unfinished(self) -> list[Attempt]:
        return list(self._executor.attempts.values())

    async def _wind_down(self) -> None:
        attempts, stuck = self._executor.attempts, self._executor.deadlines.stuck
        await self._fetcher.until(
            lambda: len(attempts) <= len(stuck) or monotonic() >= self._deadline
        )
        for attempt in self.unfinished():
            if self._restart_reason and not attempt.interruption:
                attempt.log(restart_line(self._restart_reason))
            self._executor.interrupt(attempt, "restart" if self._restart_reason else "stop")
        with suppress(TimeoutError):
            async with asyncio.timeout(UNWIND_SECONDS):
                await self._fetcher.until(lambda: len(attempts) <= len(stuck))
        await self._report()
        # Outcomes are worth the rest of the grace: a job whose outcome is lost runs again.
        last = monotonic() + UNWIND_SECONDS
        await self._fetcher.until(lambda: self._fetcher.is_quiet or monotonic() >= last)
        await self._fetcher.until(
            lambda: not self._consumer.unrecorded() or monotonic() >= self._deadline
        )

    def _close(self) -> None:
        self._local_suspects.close()
        self._fetcher.close()
        self._executor.close()
        self._periodic_tasks.close()
