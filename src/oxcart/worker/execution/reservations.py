"""What a job has reserved of shared limits, so that it can be put aside and keep its place."""

import math
from collections import Counter
from time import monotonic
from typing import TYPE_CHECKING

from msgspec.structs import replace

from oxcart.client.client import Client
from oxcart.client.limit_waits import reservation_name
from oxcart.errors import PutAside
from oxcart.model.job_options import Reservation
from oxcart.store.contract.rate_limits import Acquire, Acquired
from oxcart.store.contract.store import Reply, Request
from oxcart.tasks.acquirer import Acquirer
from oxcart.worker.outages import block_until_answered, until_answered

if TYPE_CHECKING:
    from oxcart.worker.execution.attempt import Attempt

OUTSIDE_STEP = (
    "a workflow acquired a limit outside its steps, where each pass would be charged again; "
    "acquire inside the step that uses it"
)
SHORT_WAIT_MS = 50
"""Putting a job aside and claiming it again would take about as long as this."""
CALL_PATIENCE_MS = 1000
"""A bulk call has many more jobs to put aside and claim again."""
CALL_MARGIN_MS = 250
"""A call comes back this long before its turn, since claiming its jobs takes time. For a recheck it
comes this long after, since one that is early would be put aside again."""
RECHECK_GROWTH = 3
"""A job stays aside for at most this many times what it has waited, in case the reservations
before it are abandoned."""


class Reservations:
    """One attempt's reservations, each named by its limit, key and acquiring step."""

    def __init__(self, earlier: dict[str, Reservation]) -> None:
        self.by_name = dict(earlier)
        self.uses: Counter[str] = Counter()
        self.due = 0.0
        """If the job is to be put aside: when it should come back, on the monotonic clock."""
        self.waits_until = 0
        """When the attempt's latest wait ends, of those for which it kept its slot."""
        self.waited = 0
        """How long those waits took, which does not count towards the timeout."""

    @property
    def delay(self) -> int:
        return max(math.ceil((self.due - monotonic()) * 1000), 0)


class JobAcquirer(Acquirer):
    _margin = 0

    def __init__(self, attempt: "Attempt", reservations: Reservations, step: str) -> None:
        self._attempt = attempt
        self._reservations = reservations
        self._step = step
        self._name = ""
        self._is_first = False

    def begin(self, request: Acquire) -> Acquire | None:
        attempt, reservations = self._attempt, self._reservations
        if attempt.workflow and not self._step:
            attempt.workflow.forbid(OUTSIDE_STEP)
        self._count_use(request)
        earlier = reservations.by_name.get(self._name)
        if not (self._is_first and earlier and request.amount <= earlier.amount):
            return request
        if earlier.paid_until > attempt.store_time():
            return None
        return replace(request, ticket=earlier.ticket)

    def after(self, request: Acquire, reply: Acquired) -> Acquire | None:
        reservations = self._reservations
        if self._is_first:
            earlier = reservations.by_name.get(self._name)
            since = earlier.since if earlier and not earlier.paid_until else reply.now
            paid_until = 0 if reply.wait else reply.now + request.rate.per
            reservations.by_name[self._name] = Reservation(
                request.amount, reply.ticket, paid_until, since
            )
        if self._must_leave(request, reply):
            waited = reply.now - reservations.by_name[self._name].since
            recheck = max(reply.recheck + self._margin, RECHECK_GROWTH * waited)
            delay = min(reply.wait - self._margin, recheck)
            reservations.due = min(reservations.due or math.inf, monotonic() + delay / 1000)
            raise PutAside
        if reply.wait:
            self._extend_timeout(reply.now, reply.now + reply.recheck)
        return super().after(request, reply)

    def _count_use(self, request: Acquire) -> None:
        self._name = name = reservation_name(request.name, self._step)
        self._reservations.uses[name] += 1
        self._is_first = self._reservations.uses[name] == 1

    def _must_leave(self, request: Acquire, reply: Acquired) -> bool:
        # A handler that acquires in a loop would start over each time, and might never finish.
        return reply.recheck > SHORT_WAIT_MS and self._reservations.uses[self._name] == 1

    def send(self, client: Client, request: Request[Reply]) -> Reply:
        return block_until_answered(lambda: client.store.send(request))

    async def asend(self, client: Client, request: Request[Reply]) -> Reply:
        return await until_answered(lambda: client.store.asend(request))

    def _extend_timeout(self, start: int, end: int) -> None:
        attempt, reservations = self._attempt, self._reservations
        longer = max(end - max(start, reservations.waits_until), 0)
        reservations.waits_until = max(reservations.waits_until, end)
        reservations.waited += longer
        if attempt.rules.timeout is not None:
            attempt.rules = replace(attempt.rules, timeout=attempt.rules.timeout + longer)


class WaitingRoom:
    """The bulk calls that may keep their slots to wait for a further limit.

    Putting such a call aside wastes what it has been granted, but other jobs need slots too.
    """

    def __init__(self) -> None:
        self.size = 1
        self.calls: set[Attempt] = set()

    def admit(self, call: "Attempt") -> bool:
        if len(self.calls) < self.size:
            self.calls.add(call)
        return call in self.calls


class CallAcquirer(JobAcquirer):
    """Jobs may come back in other calls, so the store keeps a call's ticket for the next one.

    For the same reason no grant is carried over: two calls could each use it.
    """

    _margin = CALL_MARGIN_MS

    def __init__(
        self, call: "Attempt", reservations: Reservations, room: WaitingRoom, *, may_leave: bool
    ) -> None:
        super().__init__(call, reservations, "")
        self._room = room
        self._may_leave = may_leave

    def begin(self, request: Acquire) -> Acquire:
        call = self._attempt
        self._count_use(request)
        caller = f"{call.queue} {call.task} {call.group or ''}"
        return replace(request, caller=caller, patience=0 if self._stays() else CALL_PATIENCE_MS)

    def after(self, request: Acquire, reply: Acquired) -> Acquire | None:
        if not reply.wait:
            self._room.calls.discard(self._attempt)
        elif request.patience and self._stays():  # Another acquire has begun alongside this one.
            request = replace(request, patience=0)
        return super().after(request, reply)

    def _stays(self) -> bool:
        uses = self._reservations.uses
        if uses[self._name] > 1 or not self._may_leave:
            return True
        return len(uses) > 1 and self._room.admit(self._attempt)

    def _must_leave(self, request: Acquire, reply: Acquired) -> bool:
        return 0 < request.patience < reply.wait
