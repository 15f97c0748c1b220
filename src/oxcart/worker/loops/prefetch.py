"""Holds the jobs that were fetched ahead of their slots, and decides how many to fetch.

A slot would otherwise stand idle for a round trip between two jobs. The runner fetches ahead only
as many jobs as it has lately started in a few milliseconds, and hands back any that wait too long.
If the runner is blocked, its supervisor hands them back (`claims/start_log.py`).
"""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

from oxcart.store.contract.consume import Exchanged, Fetch
from oxcart.worker.claims import outcomes
from oxcart.worker.claims.consumer import Consumer
from oxcart.worker.claims.outcomes import NO_METADATA, ClaimedJob
from oxcart.worker.claims.start_log import Entry, StartLog

MAX_WAIT = 0.1
"""Seconds from when a fetch is sent until its jobs may no longer start."""
MAX_JOBS = 800
SPARE_SECONDS = 0.005
"""The jobs that are fetched ahead should last for two round trips and this much more."""
MIN_IDLE_SHARE = 0.05
"""If slots spend less of their time on round trips, fetching ahead is not worth its risks."""
SAMPLE_SECONDS = 0.02
SUSPEND_SECONDS = 0.5


@dataclass
class _Fetched:
    """The jobs of one fetch ahead that have not started."""

    entry: Entry
    claims: list[ClaimedJob] = field(default_factory=list)


class Demand:
    """Estimates how many jobs will start before a fetch that is sent now has been answered."""

    def __init__(self) -> None:
        self.started = 0
        self._sampled_at = monotonic()
        self._rates = (0.0, 0.0)
        self._round_trip = 0.0

    def observe(self, round_trip: float) -> None:
        self._round_trip += (min(round_trip, MAX_WAIT) - self._round_trip) / 8
        now = monotonic()
        if (elapsed := now - self._sampled_at) >= SAMPLE_SECONDS:
            self._rates = self._rates[1], self.started / elapsed
            self.started, self._sampled_at = 0, now

    def forget(self) -> None:
        self.started, self._sampled_at, self._rates = 0, monotonic(), (0.0, 0.0)

    def jobs(self, slots: int) -> int:
        # The lower of two samples, since slow jobs that end together look quick for a moment.
        rate, round_trip = min(self._rates), self._round_trip
        if round_trip > MAX_WAIT / 2 or rate * round_trip < slots * MIN_IDLE_SHARE:
            return 0
        return min(int(rate * min(2 * round_trip + SPARE_SECONDS, MAX_WAIT / 3)), MAX_JOBS)


class Prefetch:
    def __init__(
        self, consumer: Consumer, log: StartLog | None, on_change: Callable[[], None]
    ) -> None:
        """Without a log there is no supervisor, and nothing is fetched ahead."""
        self.demand = Demand()
        self.waiting = 0
        """How many jobs have arrived and not started."""
        self.requested = 0
        """How many jobs the fetches in flight have asked for, plus those in `_returning`."""
        self._consumer = consumer
        self._free = log.free if log else deque()
        self._on_change = on_change
        self._in_flight: dict[int, Entry] = {}
        self._fetches: deque[_Fetched] = deque()
        self._returning: list[_Fetched] = []
        """Jobs to hand back once no fetch ahead is in flight, so that all go back in order."""
        self._suspended_until = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def target(self, slots: int) -> int:
        """How many jobs to hold beyond the slots. With one slot, jobs keep their strict order."""
        if slots < 2 or not self._free or self._is_suspended():
            return 0
        return self.demand.jobs(slots)

    def sending(self, fetch: Fetch) -> None:
        entry = self._in_flight[fetch.token] = self._free.popleft()
        entry.open(fetch.token, monotonic() + MAX_WAIT)
        self.requested += fetch.limit

    def ended(self, fetch: Fetch) -> None:
        self.requested -= fetch.limit
        if entry := self._in_flight.pop(fetch.token, None):
            self._free.append(entry)
        if self._returning and not self._in_flight:
            self.hand_back_all()

    def receive(self, fetch: Fetch, reply: Exchanged, claims: list[ClaimedJob]) -> None:
        """Take note of any fetch's reply, and keep its jobs if they were fetched ahead."""
        last_start = reply.now + MAX_WAIT * 1000
        needs_free_slots = reply.claims and (
            (fetch.ahead and reply.claims.left_out)
            or (reply.claims.metadata and any(_needs_free_slot(job, last_start) for job in claims))
        )
        # The store would decline to fetch ahead from a queue that has bulk calls to give.
        has_bulk_calls = len(claims) > fetch.limit
        if reply.declined or has_bulk_calls or (needs_free_slots and not fetch.ahead):
            self.suspend()
        elif needs_free_slots:
            self._suspended_until = monotonic() + SUSPEND_SECONDS
        if not fetch.ahead:
            return
        fetched = _Fetched(self._in_flight.pop(fetch.token), claims)
        if not (reply.claims and claims):
            self._close(fetched)
        elif self._is_suspended() or not fetched.entry.list_jobs(reply.claims.ids):
            self._returning.append(fetched)
            self.requested += len(claims)
        else:
            self._fetches.append(fetched)
            self.waiting += len(claims)
            self._watch()

    def take(self, count: int) -> list[ClaimedJob]:
        """Up to that many jobs, which the caller must start at once."""
        taken: list[ClaimedJob] = []
        while self._fetches and len(taken) < count:
            fetched = self._fetches[0]
            claims = fetched.claims[: count - len(taken)]
            if not fetched.entry.start(len(claims)):
                self.hand_back_all()
                break
            taken += claims
            del fetched.claims[: len(claims)]
            self.waiting -= len(claims)
            if not fetched.claims:
                self._close(self._fetches.popleft())
        return taken

    def ids(self) -> list[str]:
        return [claim.id for each in (*self._fetches, *self._returning) for claim in each.claims]

    def suspend(self) -> None:
        """For a while, let the store decide on each job at the moment when it starts."""
        self._suspended_until = monotonic() + SUSPEND_SECONDS
        self.hand_back_all()

    def hand_back_all(self) -> None:
        self.demand.forget()
        self.waiting = 0
        self.requested -= sum(len(fetched.claims) for fetched in self._returning)
        fetches = [*self._fetches, *self._returning]
        self._fetches.clear()
        self._returning.clear()
        # Each job returns to the front of its queue, so the latest goes back first.
        for fetched in sorted(fetches, key=lambda fetched: fetched.entry.token, reverse=True):
            self._hand_back(fetched)
        if self._timer:
            self._timer.cancel()
            self._timer = None
        self._on_change()

    def _is_suspended(self) -> bool:
        return bool(self._returning) or monotonic() < self._suspended_until

    def _hand_back(self, fetched: _Fetched) -> None:
        for claim in reversed(fetched.claims):
            self._consumer.record(claim, outcomes.handed_back(claim))
        # The entry stays open, in case the runner is blocked before the store has been told.
        self._free.append(fetched.entry)

    def _close(self, fetched: _Fetched) -> None:
        fetched.entry.close()
        self._free.appendleft(fetched.entry)

    def _watch(self) -> None:
        if self._fetches and not self._timer:
            delay = self._fetches[0].entry.deadline - monotonic()
            self._timer = asyncio.get_running_loop().call_later(max(delay, 0.001), self._check)

    def _check(self) -> None:
        self._timer = None
        if self._fetches and self._fetches[0].entry.deadline <= monotonic():
            self.hand_back_all()
        self._watch()


def _needs_free_slot(claim: ClaimedJob, last_start: float) -> bool:
    """Whether the job could expire while it waits, or must be charged if its worker is lost."""
    metadata = claim.metadata
    if metadata is NO_METADATA:
        return False
    is_expiring = 0 < metadata.expires_at <= last_start
    return is_expiring or bool(metadata.counters and outcomes.has_lost_process(claim.counters))
