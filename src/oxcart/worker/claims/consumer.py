"""A consumer claims jobs and records their outcomes.

It is a runner, an in-process worker, or one consume over HTTP. Whoever makes one must also keep its
lease alive.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterable

from oxcart.client.app_context import AppContext
from oxcart.client.operations import Operation
from oxcart.flows.base import as_argument
from oxcart.flows.pipeline import next_step
from oxcart.model.job_options import read_options
from oxcart.model.plans import Plan
from oxcart.model.records import LogLine
from oxcart.store.contract.consume import (
    Bulk,
    ClaimedJobs,
    Exchange,
    Exchanged,
    Fetch,
    Held,
    Leave,
    Outcome,
    ProgressUpdate,
)
from oxcart.store.contract.limits import KEEP_FOR_HANDLERS, PAGE
from oxcart.store.contract.reads import GetJob
from oxcart.tasks.origin import Origin
from oxcart.worker.claims.dead_letters import handlers_plan
from oxcart.worker.claims.job_log import write_outcome
from oxcart.worker.claims.outcomes import NO_METADATA, ClaimedJob, is_ahead
from oxcart.worker.claims.report import ConsumerReport
from oxcart.worker.claims.stats import Stats

log = logging.getLogger("oxcart.worker")

AFTER_ALL_CLAIMS = 2**50
"""As the minimum token, this stops any fetch that a dead process left blocked in the store."""

OutcomeFor = Callable[[ClaimedJob], Outcome | tuple[Outcome, str]]
"""Gives the outcome of a job that is taken back, perhaps with the reason for the job's log."""


class Consumer:
    def __init__(self, app_context: AppContext, id: str, *, knows_handlers: bool = True) -> None:
        """An HTTP server's app may lack the on_dead handlers, so it leaves those to workers."""
        self._knows_handlers = knows_handlers
        self.id = id
        self.stats = Stats(app_context.registry.tasks)
        self.bulk: dict[str, dict[str, Bulk]] = {}
        """By queue, the tasks whose jobs it fetches in calls."""
        self.on_hold: Callable[[], None] = lambda: None
        """Called when an outcome holds its job's queue or group."""
        self._app_context = app_context
        sizes = app_context.client.store.capabilities
        self._max_unbatched, self._max_fetch = sizes.max_unbatched, sizes.max_fetch
        self._open = ConsumerReport(id, self._max_unbatched)
        self._full: deque[ConsumerReport] = deque()
        self._sending: set[ConsumerReport] = set()
        self._next_token = 1
        self._awaited_tokens: set[int] = set()

    @property
    def has_unsent(self) -> bool:
        return self._open.has_unsent or bool(self._full)

    @property
    def is_resending(self) -> bool:
        return any(report.resent for report in (*self._full, *self._sending))

    @property
    def jobs_after_next_exchange(self) -> int:
        """How many finished jobs the next exchange has no room for."""
        return sum(report.jobs for report in (*self._full, self._open)[1:])

    @property
    def lowest_awaited_token(self) -> int:
        return min(self._awaited_tokens, default=self._next_token)

    def unrecorded(self) -> set[str]:
        """The finished jobs whose outcomes the store has yet to confirm."""
        return {id for report in (self._open, *self._full, *self._sending) for id in report.ids()}

    def succeed(self, claim: ClaimedJob, keep: int, result: str, task: str = "") -> None:
        if self._open.add_success(claim, keep, result, task):
            self._close_report()

    def succeed_and_hand_off(
        self, claim: ClaimedJob, keep: int, result: str, plans: list[Plan], stop: str | None = None
    ) -> None:
        """Record a success with a pipeline's next step, unless `stop` gives a reason to end
        there."""
        metadata, steps = claim.metadata, read_options(claim.record.options).steps
        for plan in plans:
            plan.run, plan.handed_by = metadata.run, metadata.flow
        if steps and stop is None:
            argument = as_argument(self._app_context.registry, claim.record.task, steps[0], result)
            step = next_step(claim.record.options, argument)
            step.run, step.member_of = metadata.run, metadata.flow
            plans = [*plans, step]
        if plans:
            Origin(claim.id, metadata.tags).mark_plans(plans)
            self._open.add_handoff(claim.id, plans)
        if stop:
            self._open.exchange.remarks[claim.id] = stop
        self.succeed(claim, keep, result, claim.record.task if metadata.flow else "")

    def record(self, claim: ClaimedJob, outcome: Outcome) -> None:
        self.stats.count(claim, outcome)
        if outcome.state == "dead":
            record = claim.record
            if not self._knows_handlers:
                outcome.unannounced = True
            elif plan := handlers_plan(
                self._app_context.registry, claim.id, record.task, record.queue
            ):
                Origin(claim.id, claim.metadata.tags).mark_plan(plan)
                self._open.add_handoff(claim.id, [plan])
                if outcome.keep_dead is not None:
                    outcome.keep_dead = max(outcome.keep_dead, KEEP_FOR_HANDLERS)
        self._open.add_outcome(outcome)
        if self._open.is_full:
            self._close_report()
        if outcome.hold:
            self.on_hold()

    def update(self, update: ProgressUpdate) -> None:
        if self._open.is_full:
            self._close_report()
        self._open.add_update(update)

    def report_stats(self) -> None:
        exchange = self._open.exchange
        if not (exchange.stats or exchange.task_stats):
            exchange.stats, exchange.task_stats = self.stats.drain()

    def fetch(
        self,
        limit: int,
        queues: list[str] | None,
        wait: int = 0,
        exclude: Iterable[str] = (),
        *,
        ahead: bool = False,
    ) -> Fetch:
        token = self._next_token + (is_ahead(self._next_token) != ahead)
        self._next_token = token + 1
        self._awaited_tokens.add(token)
        return Fetch(token, limit, queues, wait, list(exclude), self.bulk, ahead, self._max_fetch)

    def next_report(self) -> ConsumerReport:
        """The next report to pass to `exchange`."""
        if not self._full:
            self._close_report()
        self._sending.add(report := self._full.popleft())
        return report

    async def exchange(
        self, report: ConsumerReport | None, fetch: Fetch | None = None
    ) -> tuple[Exchanged, list[ClaimedJob]]:
        """If the exchange fails, its report goes out again with a later one."""
        request = report.exchange if report else Exchange(self.id)
        request.fetch = fetch
        try:
            reply = await self._app_context.client.store.asend(request)
            if fetch and reply.claims and reply.claims.left_out and not fetch.ahead:
                await self._read_left_out(reply.claims)
        except BaseException:
            if report and report.has_unsent:
                report.resent = True
                self._full.appendleft(report)
            raise
        finally:
            if report:
                self._sending.discard(report)
            if fetch:
                self._awaited_tokens.discard(fetch.token)
        if report and reply.refused and not report.resent:
            # The supervisor may have been the first to hand back a job that was fetched ahead.
            handed_back = {each.id for each in request.outcomes if each.state == "ready"}
            for id in set(reply.refused).intersection(report.ids()) - handed_back:
                log.warning("the outcome of %s was refused: its claim is no longer this one", id)
        if not (fetch and reply.claims):
            return reply, []
        return reply, self._claimed(reply.claims, fetch.token, reply.now)

    async def flush(self) -> list[Exchanged]:
        """Send all that is waiting, and return the replies."""
        replies = []
        while self.has_unsent:
            replies.append((await self.exchange(self.next_report()))[0])
        return replies

    async def _read_left_out(self, claims: ClaimedJobs) -> None:
        records = dict(zip(claims.ids, claims.records, strict=True))
        for id in claims.left_out:
            if job := await self._app_context.client.store.asend(GetJob(id)):
                records[id].args = job.record.args
                if job.metadata and id in claims.metadata:
                    claims.metadata[id].saved = job.metadata.saved

    def _claimed(self, claims: ClaimedJobs, token: int, now: int) -> list[ClaimedJob]:
        metadata_of, waits, claimed = claims.metadata.get, self.stats.waits, []
        for id, record in zip(claims.ids, claims.records, strict=True):
            metadata = metadata_of(id, NO_METADATA)
            claimed.append(ClaimedJob(id, record, metadata, token, now))
            due = metadata.due or record.enqueued_at + (record.delay if record.delay > 0 else 0)
            waits[record.queue].append(now - due)
        return claimed

    def _close_report(self) -> None:
        self._full.append(self._open)
        self._open = ConsumerReport(self.id, self._max_unbatched)


def held_by(
    consumer: str, minimum_token: int = 0, ids: list[str] | None = None
) -> Operation[tuple[list[ClaimedJob], int]]:
    """The jobs that a consumer holds, without arguments and among `ids` if given, and the time."""
    claims: dict[str, ClaimedJob] = {}
    cursor = ""
    while True:
        page = yield Held(consumer, minimum_token, cursor, ids)
        held = page.claims or ClaimedJobs()
        rows = zip(held.ids, held.records, page.tokens, page.started_at, strict=True)
        for id, record, token, started_at in rows:
            claims[id] = ClaimedJob(
                id, record, held.metadata.get(id, NO_METADATA), token, started_at
            )
        if not (cursor := page.cursor):
            return list(claims.values()), page.now


def recover(consumer: str, outcome_for: OutcomeFor) -> Operation[int]:
    """Take back a consumer's jobs and forget it. Returns how many there were."""
    recovered = 0
    while True:
        claims, now = yield from held_by(consumer, AFTER_ALL_CLAIMS)
        recovered += yield from take_back(consumer, claims, now, outcome_for)
        if (yield Leave(consumer)):
            return recovered


def take_back(
    consumer: str, claims: list[ClaimedJob], now: int, outcome_for: OutcomeFor
) -> Operation[int]:
    """Returns how many of the jobs the consumer still had."""
    taken = 0
    # Each job returns to the front of its queue, so the latest goes back first.
    claims = sorted(claims, key=lambda claim: (claim.token, claim.id), reverse=True)
    for start in range(0, len(claims), PAGE // 8):
        request, page = Exchange(consumer), claims[start : start + PAGE // 8]
        for claim in page:
            given = outcome_for(claim)
            outcome, reason = given if isinstance(given, tuple) else (given, "")
            request.outcomes.append(outcome)
            if reason and not claim.metadata.cancel:
                line = LogLine(now, restart_line(reason))
                request.updates.append(ProgressUpdate(claim.id, claim.token, logs=[line]))
        refused = set((yield request).refused)
        for claim, outcome in zip(page, request.outcomes, strict=True):
            if claim.id not in refused:
                write_outcome(claim, outcome)
                taken += 1
    return taken


def restart_line(reason: str) -> str:
    return f"Handed back with no attempt spent: {reason}"
