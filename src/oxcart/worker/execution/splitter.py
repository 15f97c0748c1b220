"""Finds the jobs that make a bulk call fail, by calling the handler with fewer and fewer."""

from collections import deque
from typing import Generic, TypeVar

T = TypeVar("T")

FAILURES_BEFORE_SAMPLING = 3
"""After this many calls in a row fail, single jobs are tried, to tell if all would fail."""
SAMPLES = 4
SAMPLES_AFTER_SUCCESS = 8
"""Once a call has worked, failures in a row more likely come from bad jobs than an outage."""
SAMPLES_IN_ORDER = 2
"""Bad jobs are often neighbours, so only samples from further on can confirm an outage."""


class Splitter(Generic[T]):
    def __init__(self, jobs: list[T], *, in_order: bool) -> None:
        self._parts = deque([jobs])
        self._in_order = in_order
        self._failures_in_a_row = 0
        self._samples = SAMPLES

    @property
    def is_outage(self) -> bool:
        return self._failures_in_a_row >= FAILURES_BEFORE_SAMPLING + self._samples

    def next_part(self) -> list[T] | None:
        if not self._parts:
            return None
        sampled = self._failures_in_a_row - FAILURES_BEFORE_SAMPLING
        if sampled < 0:
            return self._parts.popleft()
        if self._in_order:
            return self._sample_in_order(sampled)
        part = self._parts.popleft()
        if len(part) == 1:
            return part
        self._parts.append(part)
        return [part.pop(len(part) // 2)]

    def _sample_in_order(self, sampled: int) -> list[T]:
        """The next job, or after a few of those, one from each of the last parts in turn."""
        is_next = sampled < SAMPLES_IN_ORDER
        index = 0 if is_next else (SAMPLES_IN_ORDER - sampled - 1) % len(self._parts)
        part = self._parts[index]
        job = part.pop(0 if is_next else len(part) // 2)
        if not part:
            del self._parts[index]
        return [job]

    def succeeded(self) -> None:
        self._failures_in_a_row, self._samples = 0, SAMPLES_AFTER_SUCCESS

    def failed(self, part: list[T]) -> None:
        """A part of several jobs comes back as two halves."""
        self._failures_in_a_row += 1
        if not (middle := len(part) // 2):
            return
        if self._in_order:
            self._parts.extendleft((part[middle:], part[:middle]))
        else:
            self._parts += (part[:middle], part[middle:])
