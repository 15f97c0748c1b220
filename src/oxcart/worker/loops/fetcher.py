"""Keeps an executor's slots full and its outcomes flowing to the store.

Two exchanges may be in flight, so that the store and the handlers work at the same time. When a
fetch gets too few jobs, a third blocks in the store and returns as soon as there is work. While
jobs are quick, they are fetched ahead of their slots (`prefetch.py`).
"""

import asyncio
from collections.abc import Callable, Sized
from contextvars import copy_context
from time import monotonic

from oxcart.client.app_context import AppContext
from oxcart.store.contract.consume import Exchanged, Fetch
from oxcart.worker.claims import outcomes
from oxcart.worker.claims.consumer import Consumer, held_by
from oxcart.worker.claims.outcomes import ClaimedJob
from oxcart.worker.claims.report import ConsumerReport
from oxcart.worker.claims.start_log import StartLog
from oxcart.worker.execution.executor import Executor
from oxcart.worker.loops.prefetch import Prefetch
from oxcart.worker.outages import RETRY_EVERY, Outage
from oxcart.worker.settings import Settings

IN_FLIGHT = 2
WAIT_MS = 1000
"""How long a fetch blocks. This is also the slow poll that makes up for a lost wake-up."""


class Fetcher:
    def __init__(
        self,
        app_context: AppContext,
        consumer: Consumer,
        executor: Executor,
        settings: Settings,
        *,
        start_log: StartLog | None,
        on_report: Callable[[], None],
        on_reply: Callable[[Exchanged], None],
    ) -> None:
        self.outage = Outage("fetching jobs")
        self.changed = asyncio.Event()
        """Set when an exchange has ended."""
        self.jobs_left = settings.max_jobs or 2**62
        self.slots = settings.concurrency
        self.lenders: Sized = ()
        """The attempts that take no slot for now, since they wait for results."""
        self.claiming = False
        self.saw_no_work = False
        """The last fetch got fewer jobs than it asked for, so the next one blocks."""
        self._app_context = app_context
        self._consumer = consumer
        self._executor = executor
        self._settings = settings
        self._on_report = on_report
        self._on_reply = on_reply
        self._loop = asyncio.get_running_loop()
        self._context = copy_context()
        sizes = app_context.client.store.capabilities
        self._min_fetch, self._max_fetch = sizes.min_fetch, sizes.max_fetch
        self._fetch_size = self._slots_in_a_fetch(jobs_in_a_slot=1)
        self._exchanges: set[asyncio.Task[None]] = set()
        self._blocked_fetch: asyncio.Task[None] | None = None
        self._repair: asyncio.Task[None] | None = None
        self._reserved = 0
        """The slots that fetches in flight have asked for, not counting fetches ahead."""
        self._nudged = False
        self._due = False
        """A delayed job has become due, and only a fetch will make it ready."""
        self._due_timer: asyncio.TimerHandle | None = None
        self._closed = False
        self._prefetch = Prefetch(consumer, start_log, self.nudge)
        executor.on_end = self.nudge
        consumer.on_hold = self._prefetch.suspend

    @property
    def has_jobs(self) -> bool:
        return bool(self._executor.attempts or self._prefetch.waiting)

    @property
    def is_quiet(self) -> bool:
        """Whether the store has confirmed everything that this consumer had to report."""
        return not (self._exchanges or self._repair or self._consumer.has_unsent)

    def nudge(self) -> None:
        """Send whatever has become due: outcomes, or a fetch for slots that have come free."""
        # Deferred, so that the jobs that end in one iteration of the loop share an exchange.
        if not self._nudged:
            self._nudged = True
            self._loop.call_soon(self._send_what_is_due, context=self._context)

    def start_claiming(self) -> None:
        self.claiming = True
        self.nudge()

    def allow(self, slots: int) -> None:
        """Set how many jobs the worker may run."""
        self.slots = slots
        if not slots:
            self._prefetch.hand_back_all()
        if not slots and self._blocked_fetch:
            self._start_repair()
        self.nudge()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self.changed.clear()
            timer = self._loop.call_later(0.05, self.changed.set)
            await self.changed.wait()
            timer.cancel()

    def stop_claiming(self) -> None:
        self.claiming = False
        self._prefetch.hand_back_all()
        if self._blocked_fetch:
            self._start_repair()

    def close(self) -> None:
        self._closed = True
        for pending in (*self._exchanges, self._blocked_fetch, self._repair, self._due_timer):
            if pending:
                pending.cancel()

    async def reconcile(self) -> None:
        """Compare the jobs that the store says this consumer holds with those that it is running.

        A lost reply leaves jobs claimed that never started, and a failover can undo both claims and
        outcomes. Fetches that are still in flight are left out of the comparison.
        """
        consumer, attempts = self._consumer, self._executor.attempts
        before, minimum_token = list(attempts.values()), consumer.lowest_awaited_token
        known = consumer.unrecorded().union(
            attempts, self._executor.suspects, self._executor.bulk.by_job, self._prefetch.ids()
        )
        held, _ = await self._app_context.client.arun(held_by(consumer.id, minimum_token))
        for claim in sorted(held, key=lambda claim: claim.id, reverse=True):
            if claim.token < minimum_token and claim.id not in known:
                consumer.record(claim, outcomes.handed_back(claim))
        current = {(claim.id, claim.token) for claim in held}
        for attempt in before:
            if attempts.get(attempt.id) is attempt and any(
                (job.id, job.claim.token) not in current for job in attempt.held()
            ):
                self._executor.interrupt(attempt, "lost")
        self.nudge()

    def _room(self) -> int:
        """How many jobs could start now."""
        taken = len(self._executor.attempts) + len(self._executor.suspects)
        taken += self._consumer.jobs_after_next_exchange - len(self.lenders)
        return min(self.slots - taken, self.jobs_left) - self._reserved

    def _slots_in_a_fetch(self, jobs_in_a_slot: int) -> int:
        """A share of the slots, unless that would bring too few jobs to be worth an exchange."""
        least = max(self._min_fetch // jobs_in_a_slot, 1)
        return min(max(self._settings.concurrency // IN_FLIGHT, least), self._max_fetch)

    def _free_slots(self) -> int:
        """How many slots to fetch for, of those that no job is on its way to."""
        if not self.claiming:
            return 0
        free = self._room() - self._prefetch.waiting - self._prefetch.requested
        return max(min(free, self._fetch_size), 0)

    def _wanted_ahead(self) -> int:
        """The size of the fetch ahead that is due, if one is. Each is for half of the target."""
        prefetch = self._prefetch
        if self.saw_no_work or not (self.claiming and (target := prefetch.target(self.slots))):
            return 0
        coming = prefetch.waiting + prefetch.requested
        # A runner retires when a reply brings its last job, so that job must start on arrival.
        allowed = self.jobs_left - self._reserved - coming - self.slots
        wanted = min(target + self._room() - coming, allowed, self._max_fetch)
        return wanted if wanted >= min(target / 2, self._max_fetch) else 0

    def _start(self, claims: list[ClaimedJob]) -> None:
        self.jobs_left -= len(claims)
        self._prefetch.demand.started += len(claims)
        self._executor.start(claims)

    def _must_report(self) -> bool:
        """While jobs wait for slots, outcomes wait for the fetch that will soon replace them."""
        consumer = self._consumer
        return consumer.has_unsent and (
            not self._prefetch.waiting or consumer.jobs_after_next_exchange > 0
        )

    def _send_what_is_due(self) -> None:
        self._nudged = False
        if self._closed:
            return
        # A job can end without running, and so leave its slot free for the next.
        while self._prefetch.waiting and (room := self._room()) > 0:
            self._start(self._prefetch.take(room))
        if self._repair:
            return
        consumer, queues, exclude = self._consumer, self._settings.queues, self._settings.exclude
        while len(self._exchanges) < IN_FLIGHT:
            free, ahead = self._free_slots(), self._wanted_ahead()
            # A fetch of no jobs still makes due jobs ready, which wakes the blocked fetch.
            promotes = self._due and self.claiming and bool(free or self._blocked_fetch)
            if not (ahead or promotes or (free and not self.saw_no_work) or self._must_report()):
                break
            self._due = self._due and not promotes
            fetch = None
            if ahead or free or promotes:
                fetch = consumer.fetch(max(ahead, free), queues, 0, exclude, ahead=ahead > free)
            self._exchanges.add(self._launch(consumer.next_report(), fetch))
        if (
            self.saw_no_work
            and not self._blocked_fetch
            and not consumer.has_unsent
            and (free := self._free_slots())
        ):
            self._blocked_fetch = self._launch(None, consumer.fetch(free, queues, WAIT_MS, exclude))

    def _launch(self, report: ConsumerReport | None, fetch: Fetch | None) -> asyncio.Task[None]:
        if fetch and fetch.ahead:
            self._prefetch.sending(fetch)
        elif fetch:
            self._reserved += fetch.limit
        return self._loop.create_task(self._exchange(report, fetch))

    async def _exchange(self, report: ConsumerReport | None, fetch: Fetch | None) -> None:
        try:
            if report and report.jobs:
                self._on_report()
            sent_at = monotonic()
            reply, claims = await self._consumer.exchange(report, fetch)
            if fetch:
                if not fetch.wait:
                    self._prefetch.demand.observe(monotonic() - sent_at)
                self._receive(fetch, reply, claims)
                self._plan_next_fetch(fetch, reply, len(claims))
            self.outage.over()
            self._on_reply(reply)
        except Exception as error:
            self.outage.failed(error)
            self._start_repair()
        finally:
            if fetch and fetch.ahead:
                self._prefetch.ended(fetch)
            elif fetch:
                self._reserved -= fetch.limit
            if report:
                self._exchanges.discard(asyncio.current_task())
            else:
                self._blocked_fetch = None
            self.changed.set()
            self.nudge()

    def _receive(self, fetch: Fetch, reply: Exchanged, claims: list[ClaimedJob]) -> None:
        self._prefetch.receive(fetch, reply, claims)
        if not (self.claiming and self.slots):
            self._prefetch.hand_back_all()
            for claim in reversed([] if fetch.ahead else claims):
                self._consumer.record(claim, outcomes.handed_back(claim))
        elif not fetch.ahead:
            self._start(claims)

    def _plan_next_fetch(self, fetch: Fetch, reply: Exchanged, claimed: int) -> None:
        if fetch.limit and not reply.declined:
            self.saw_no_work = claimed < fetch.limit
            self._fetch_size = self._slots_in_a_fetch(max(claimed // fetch.limit, 1))
        if reply.next_due > reply.now or (reply.next_due and fetch.limit):
            if self._due_timer:
                self._due_timer.cancel()
            delay = max(reply.next_due - reply.now, 1) / 1000
            self._due_timer = self._loop.call_later(delay, self._become_due)

    def _become_due(self) -> None:
        self._due = True
        self.nudge()

    def _start_repair(self) -> None:
        if not (self._repair or self._closed):
            self._repair = self._loop.create_task(self._repair_until_done())

    async def _repair_until_done(self) -> None:
        """After a failed or cancelled exchange: resend the reports, then `reconcile`."""
        if self._blocked_fetch:
            self._blocked_fetch.cancel()
        await asyncio.gather(
            *self._exchanges, *filter(None, [self._blocked_fetch]), return_exceptions=True
        )
        while True:
            try:
                await self._consumer.flush()
                await self.reconcile()
                break
            except Exception as error:
                self.outage.failed(error)
                await asyncio.sleep(RETRY_EVERY)
        if self.outage.ongoing and self.claiming:
            # If only fetches fail, this keeps the failures from spinning.
            await asyncio.sleep(RETRY_EVERY / 10)
        if not self._free_slots():
            self.outage.over()
        self._repair, self.saw_no_work = None, False
        self.changed.set()
        self.nudge()
