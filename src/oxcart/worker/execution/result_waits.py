"""Watches the handlers that wait in `result()`, and ends their deadlocks.

If the worker's own slots are what is missing, the waiting handlers lend theirs to other jobs.
Where that cannot help, some of the waits are failed.
"""

import logging
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic

from oxcart.client.client import Client
from oxcart.client.waiting import Wait
from oxcart.errors import Deadlock
from oxcart.store.contract.consume import ProgressUpdate
from oxcart.tasks.current_job import running
from oxcart.worker.claims import outcomes
from oxcart.worker.claims.consumer import Consumer
from oxcart.worker.claims.deadlock import DeadlockSearch
from oxcart.worker.claims.outcomes import ClaimedJob
from oxcart.worker.execution.attempt import Attempt

log = logging.getLogger("oxcart.worker")

LONG_WAIT = 1.0
"""Seconds. A shorter wait costs the store nothing extra."""
CHECK_EVERY = 0.5
SLOWEST_CHECK = 5.0
FREE_SLOT_PATIENCE = 30.0
"""Seconds after which a free slot that stays unused is taken to be unusable."""
MAX_LENDERS = 500
"""The most handlers that lend their slots. Each keeps its memory, and a plain one its thread."""
MAX_AWAITED = 20
"""How many of a job's waits are written to its attempt counters."""


@dataclass(eq=False)
class _HandlerWait(Wait):
    attempt: Attempt
    awaited: str
    since: float
    resume: Callable[["_HandlerWait"], bool]
    job: str = ""
    """The job that stands for the attempt in the store, once the wait is marked there."""
    stuck_since: float = math.inf
    deadlock: str = ""

    def check(self) -> None:
        if self.deadlock:
            raise Deadlock(
                f"the wait for the result of {self.awaited} can never end: {self.deadlock}. Hand "
                "the rest of the work on with then(), after= or a Batch, or give the awaited jobs "
                "a queue and a worker of their own"
            )

    def may_resume(self) -> bool:
        return self.resume(self)


class ResultWaits:
    def __init__(self, client: Client, consumer: Consumer, concurrency: int) -> None:
        self.attempts: Mapping[str, Attempt] = {}
        """All of the worker's attempts, by job id."""
        self.lenders: set[Attempt] = set()
        self._client = client
        self._consumer = consumer
        self._concurrency = concurrency
        self._waits: dict[_HandlerWait, None] = {}
        self._waiting: dict[Attempt, set[_HandlerWait]] = {}
        """The same waits by attempt, since a handler may gather several results."""
        self._lock = threading.RLock()
        self._marked: dict[Attempt, list[ClaimedJob]] = {}
        self._next_search = 0.0
        self._victims = 1
        self._last_deadlock = -math.inf

    @contextmanager
    def watching(self, awaited: str) -> Iterator[Wait]:
        """Entered by `result()` for the length of its wait, on any thread."""
        attempt = running.get(None)
        if not isinstance(attempt, Attempt):
            yield Wait()
            return
        wait = _HandlerWait(attempt, awaited, monotonic(), self._resume)
        try:
            with self._lock:
                self._waits[wait] = None
                self._waiting.setdefault(attempt, set()).add(wait)
            yield wait
        finally:
            self._end(wait)

    def _resume(self, wait: _HandlerWait) -> bool:
        """Lenders resume only as slots come free, or hundreds could run at once."""
        with self._lock:
            at_work = len(self.attempts) - len(self._waiting)
            if wait.attempt in self.lenders and at_work >= self._concurrency:
                return False
            self._end(wait)
            return True

    def _end(self, wait: _HandlerWait) -> None:
        """A lender takes its slot back when the last of its waits ends."""
        with self._lock:
            self._waits.pop(wait, None)
            (left := self._waiting.get(wait.attempt, set())).discard(wait)
            if not left:
                self._waiting.pop(wait.attempt, None)
                self.lenders.discard(wait.attempt)

    async def check(self, *, is_claiming: bool) -> float:
        now = monotonic()
        waits = [
            wait
            for wait in self._waits.copy()
            if now - wait.since >= LONG_WAIT and self.attempts.get(wait.attempt.id) is wait.attempt
        ]
        self.lenders.intersection_update([wait.attempt for wait in waits])
        if self._mark(waits):
            self._next_search = 0
        elif waits and now >= self._next_search:
            # The longer a wait has gone without a deadlock, the less often it is checked.
            self._next_search = now + min((now - waits[-1].since) / 4, SLOWEST_CHECK)
            # A concurrency of one is how users ask that no two handlers overlap.
            await self._search(waits, now, can_lend=is_claiming and self._concurrency > 1)
        return CHECK_EVERY

    def _mark(self, waits: list[_HandlerWait]) -> bool:
        """Tell the store what each job waits for now. Returns whether that has changed."""
        awaited: dict[Attempt, list[str]] = {attempt: [] for attempt in self._marked}
        for wait in waits:
            awaited.setdefault(wait.attempt, []).append(wait.awaited)
        before, self._marked, has_changed = self._marked, {}, False
        for attempt, ids in awaited.items():
            claims = self._marks_of(attempt, ids[:MAX_AWAITED])
            if claims != before.get(attempt):
                for claim in claims:
                    update = ProgressUpdate(claim.id, claim.token, counters=claim.metadata.counters)
                    self._consumer.update(update)
                has_changed = has_changed or bool(ids and claims)
            if ids and claims:
                self._marked[attempt] = claims
        for wait in waits:
            wait.job = self._marked[wait.attempt][0].id if wait.attempt in self._marked else ""
        return has_changed

    def _marks_of(self, attempt: Attempt, awaited: list[str]) -> list[ClaimedJob]:
        """The attempt's jobs, marked with what they wait for. A bulk call's first leads."""
        held = [job for job in attempt.held() if not job.finished]
        claims = [outcomes.marked_as_started(job.claim) for job in held]
        if not (claims and awaited):
            return claims
        first, *others = claims
        return [
            first.with_counters(awaits=tuple(awaited), has_lent_slot=attempt in self.lenders),
            *(each.with_counters(awaits=(first.id,), shares_slot=True) for each in others),
        ]

    async def _search(self, waits: list[_HandlerWait], now: float, *, can_lend: bool) -> None:
        search = DeadlockSearch(self._consumer.bulk)
        waiters = [claims[0] for claims in self._marked.values()]
        stuck = await self._client.arun(search.find(waiters, trust_slots=False))
        for wait in waits:
            wait.stuck_since = min(wait.stuck_since, now) if wait.job in stuck else math.inf
        # A search is not atomic, so a deadlock counts only if two searches find it.
        stuck_for = now - min(wait.stuck_since for wait in waits)
        if stuck_for < 0:
            return
        self._next_search = 0
        if 0 < stuck_for < FREE_SLOT_PATIENCE:
            stuck = await self._client.arun(search.find(waiters, trust_slots=True))
        confirmed = [wait for wait in waits if wait.stuck_since < now]
        ids = [wait.job for wait in confirmed if wait.job in stuck and wait.job in search.blockers]
        lenders = {wait.attempt for wait in confirmed if wait.job in search.lenders}
        lenders -= self.lenders
        if can_lend and lenders and len(self.lenders) < MAX_LENDERS:
            self._lend(lenders, waits)
        elif ids:
            self._fail(list(dict.fromkeys(ids)), stuck, waits)

    def _lend(self, lenders: set[Attempt], waits: list[_HandlerWait]) -> None:
        if not self.lenders:
            log.warning(
                "every slot is held by a handler that waits for a result, so they lend their slots "
                "to other jobs; then(), after= and Batch hold no slot"
            )
        self.lenders.update(lenders)
        for wait in waits:
            wait.stuck_since = math.inf

    def _fail(self, ids: list[str], reasons: dict[str, str], waits: list[_HandlerWait]) -> None:
        """One free slot is often enough. If the deadlock comes back, twice as many are freed."""
        is_back = monotonic() - self._last_deadlock < 2 * FREE_SLOT_PATIENCE
        self._victims = min(2 * self._victims, len(ids)) if is_back else 1
        self._last_deadlock = monotonic()
        victims = set(ids[-self._victims :])
        for wait in waits:
            wait.stuck_since = math.inf
            if wait.job in victims:
                wait.deadlock = reasons[wait.job]
