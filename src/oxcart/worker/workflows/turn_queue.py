"""A priority queue of the branches that wait for their turn to get a step's result or failure."""

import asyncio
import heapq

from oxcart.model.records import StoredStep

Turn = asyncio.Future[None]
"""A branch awaits this. It is done once the branch has its turn, or has been cancelled."""


def new_turn() -> Turn:
    return asyncio.get_running_loop().create_future()


class TurnQueue:
    """The lowest rank goes first, and of equal ranks the step that began first."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, str, Turn]] = []

    def add(self, rank: int, step: StoredStep) -> Turn:
        heapq.heappush(self._heap, (rank, step.number, step.name, turn := new_turn()))
        return turn

    def first_rank(self) -> int | None:
        """None if no branch is waiting."""
        while self._heap and self._heap[0][-1].done():
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def pop(self) -> Turn:
        """The turn whose rank `first_rank` has just given."""
        return heapq.heappop(self._heap)[-1]
