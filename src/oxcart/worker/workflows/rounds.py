"""The order in which a handler's branches get their steps' results and failures.

Steps that are recorded at about the same time share a round, whose number is stored with each.
The branches get one round at a time, so a later pass can give them the same rounds again.
"""

from oxcart.model.records import StoredStep
from oxcart.worker.workflows.history import History
from oxcart.worker.workflows.stuck_branches import Task
from oxcart.worker.workflows.turn_queue import Turn, TurnQueue


class Rounds:
    def __init__(self, history: History) -> None:
        self._history = history
        self._open = history.last_round + 1
        self._writers: dict[Task, int] = {}
        """The branches whose steps are on their way to the store, the earliest round first."""
        self._held = TurnQueue()

    def join(self, task: Task, *, is_alone: bool) -> int:
        """The round of the step that this branch is about to record."""
        number = self._open
        if is_alone:  # Other writes may be in the open round, and later ones must not join.
            number, self._open = number + 1, number + 2
        self._writers[task] = number
        return number

    def end_write(self, task: Task) -> None:
        """The first write to end closes its round, so a stream of steps cannot keep one open."""
        self._open = max(self._open, self._writers.pop(task, 0) + 1)

    def hold(self, step: StoredStep) -> Turn:
        return self._held.add(step.round, step)

    def next_round(self) -> int:
        """The earliest round that a branch waits for, or 0."""
        return self._held.first_rank() or 0

    def is_next_complete(self) -> bool:
        """Whether every step of that round and of the earlier ones has come."""
        if not (number := self.next_round()):
            return False
        is_written = number < next(iter(self._writers.values()), number + 1)
        return is_written and self._history.is_replayed(number)

    def take_next(self) -> list[Turn]:
        number, turns = self.next_round(), []
        while self.next_round() == number:
            turns.append(self._held.pop())
        return turns
