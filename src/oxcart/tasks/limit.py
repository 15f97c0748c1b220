"""A rate that handlers share, across all tasks, queues and workers."""

import asyncio
import hashlib
import time
from datetime import timedelta
from typing import SupportsIndex
from uuid import UUID

from oxcart.client.app_context import AppContext
from oxcart.client.limit_waits import stored_limit_name
from oxcart.errors import ConfigError
from oxcart.model.options import CHECKS, Rate, as_integer, checked_name, whole_number
from oxcart.model.retry import requested_wait_ms
from oxcart.model.units import now_ms
from oxcart.store.contract.rate_limits import Acquire, Acquired, Hold
from oxcart.tasks.acquirer import Acquirer
from oxcart.tasks.current_job import running

RetryAfter = float | timedelta | str | None
LimitKey = str | SupportsIndex | UUID | None
SLEEP_SLICE = 0.1
"""A plain handler can only be interrupted between two sleeps."""
MAX_PLAIN_KEY = 200
"""Longer keys are hashed, since a store indexes them."""


class Limit:
    """At most `rate.limit` is granted in any span of `rate.per`, and as much again for each key."""

    def __init__(self, app_context: AppContext, name: str, rate: Rate) -> None:
        if not isinstance(rate, Rate):
            raise ConfigError(f"rate={rate!r:.80} is not a rate; give Rate(100, per=60)")
        self.name = checked_name(name, "name")
        self.rate = rate
        self._window = rate.window()
        self._client = app_context.client
        if app_context.registry.limits.setdefault(name, self._window) != self._window:
            raise ConfigError(f"the limit {name!r} is declared twice, differently; rename one")

    def __repr__(self) -> str:
        return f"<Limit {self.name}>"

    def acquire(self, amount: SupportsIndex = 1, *, key: LimitKey = None) -> None:
        """Return once the amount is granted. A job that must wait is put aside and run again."""
        if asyncio._get_running_loop():
            raise ConfigError(f"acquire() would block the event loop; await {self.name}.aacquire()")
        acquirer = self._acquirer()
        request = acquirer.begin(self._request(amount, key))
        while request:
            reply = acquirer.send(self._client, request)
            request = acquirer.after(request, reply)
            end = time.monotonic() + self._seconds_to_wait(reply)
            while (left := end - time.monotonic()) > 0:
                time.sleep(min(left, SLEEP_SLICE))

    async def aacquire(self, amount: SupportsIndex = 1, *, key: LimitKey = None) -> None:
        acquirer = self._acquirer()
        request = acquirer.begin(self._request(amount, key))
        while request:
            reply = await acquirer.asend(self._client, request)
            if request := acquirer.after(request, reply):
                await asyncio.sleep(self._seconds_to_wait(reply))

    def hold(self, retry_after: RetryAfter, *, key: LimitKey = None) -> None:
        """Grant nothing for that long, and delay the reservations that are made already.

        It takes seconds or a Retry-After header's value. A missing or unreadable header holds the
        limit for one `per`.
        """
        self._acquirer().send(self._client, self._hold(retry_after, key))

    async def ahold(self, retry_after: RetryAfter, *, key: LimitKey = None) -> None:
        await self._acquirer().asend(self._client, self._hold(retry_after, key))

    def _acquirer(self) -> Acquirer:
        job = running.get(None)
        return job._acquirer() if job else Acquirer()

    def _request(self, amount: SupportsIndex, key: LimitKey) -> Acquire:
        if (number := as_integer(amount)) and number > self._window.limit:
            raise ConfigError(
                f"{number:,} is more than the limit {self.name!r} grants in a whole window "
                f"({self._window.limit:,}), so it could never be granted; acquire less at a time"
            )
        number = whole_number(amount, "amount", 0, self._window.limit)
        return Acquire(self._stored_name(key), self._window, number)

    def _hold(self, retry_after: RetryAfter, key: LimitKey) -> Hold:
        delay = requested_wait_ms(retry_after, now_ms())
        if delay is None and not isinstance(retry_after, str | None):
            raise ConfigError(
                f"retry_after={retry_after!r:.80} is not a wait; give seconds, a timedelta, or the "
                "text of a Retry-After header"
            )
        delay = self._window.per if delay is None else delay
        return Hold(self._stored_name(key), self._window, delay)

    def _stored_name(self, key: LimitKey) -> str:
        if (number := as_integer(key)) is not None:
            key = number
        text = CHECKS["key"](str(key) if isinstance(key, UUID) else key, "key")
        if len(text) > MAX_PLAIN_KEY:
            text = hashlib.sha256(text.encode()).hexdigest()
        return stored_limit_name(self.name, text)

    def _seconds_to_wait(self, reply: Acquired) -> float:
        if self._client.skip_to:
            self._client.skip_to(reply.now + reply.recheck)
            return 0
        return reply.recheck / 1000
