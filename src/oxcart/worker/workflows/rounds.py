"""The order in which a handler's branches get their steps' results and failures.

Steps that are recorded at about the same time share a round, whose number is stored with each.
The branches get one round at a time, so a later pass can give them the same rounds again.
"""

import asyncio
import heapq

from msgspec import Struct

from oxcart.model.records import StoredStep
from oxcart.worker.workflows.history import History
from oxcart.worker.workflows.stuck_branches import Task


class _Held(Struct, order=True):
    round: int
    number: int
    name: str
    turn: asyncio.Future[None]


class Rounds:
    def __init__(self, history: History) -> None:
        self._history = history
        self._open = history.last_round + 1
        self._writers: dict[Task, int] = {}
        """The branches whose steps are on their way to the store, the earliest round first."""
        self._held: list[_Held] = []

    def join(self, task: Task, *, is_alone: bool) -> int:
        """The round of the step that this branch is about to record."""
        self._open += is_alone
        number = self._writers[task] = self._open
        self._open += is_alone
        return number

    def end_write(self, task: Task) -> None:
        """The first write to end closes its round, so a stream of steps cannot keep one open."""
        self._open = max(self._open, self._writers.pop(task, 0) + 1)

    def hold(self, step: StoredStep, turn: asyncio.Future[None]) -> None:
        heapq.heappush(self._held, _Held(step.round, step.number, step.name, turn))

    def next_round(self) -> int:
        """The earliest round that a branch waits for, or 0."""
        while self._held and self._held[0].turn.done():
            heapq.heappop(self._held)
        return self._held[0].round if self._held else 0

    def is_next_complete(self) -> bool:
        """Whether every step of that round and of the earlier ones has come."""
        if not (number := self.next_round()):
            return False
        is_written = number < next(iter(self._writers.values()), number + 1)
        return is_written and self._history.is_replayed(number)

    def take_next(self) -> list[asyncio.Future[None]]:
        number, turns = self.next_round(), []
        while self.next_round() == number:
            turns.append(heapq.heappop(self._held).turn)
        return turns
