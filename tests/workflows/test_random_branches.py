"""Random trees of concurrent steps, with a pass after each compensation."""

import asyncio
import itertools
import random
from collections import Counter, defaultdict
from contextlib import nullcontext
from dataclasses import dataclass

import pytest

from oxcart import Backoff, Fail, SignalTimeout, Snooze, StepFailed, current_job
from oxcart.testing import sandbox
from oxcart.worker.workflows.history import leaves

STEPS = (*["succeeds"] * 5, "fails", "fails once", "snoozes once", "is refused", "is interrupted")
LEAVES = (*STEPS, "sleeps", "times out")
SEEDS = range(150)


class RefusedError(Exception):
    """A branch's own error, which no step records."""


@dataclass
class Node:
    kind: str
    name: str
    children: tuple = ()
    turns: int = 0
    needs_slot: bool = False

    def names(self):
        return {self.name}.union(*(child.names() for child in self.children))


def random_tree(chance, joins, depth, numbers):
    name = f"n{next(numbers)}"
    if not depth or chance.random() < 0.25:
        turns = chance.choice([0, 1, 5, 40, 300])
        return Node(chance.choice(LEAVES), name, turns=turns, needs_slot=chance.random() < 0.5)
    kind = chance.choice(["sequence", "catch", chance.choice(joins)])
    count = 1 if kind == "catch" else chance.randint(2, 3)
    children = tuple(random_tree(chance, joins, depth - 1, numbers) for _ in range(count))
    return Node(kind, name, children)


class Trip:
    def __init__(self):
        self.calls = Counter()
        self.caught = defaultdict(set)
        self.passes = []
        """For each pass, the steps whose ends the handler saw, in order."""
        self.undone = set()
        self.repeated, self.ran_after_undo = [], []

    async def run_pass(self, tree, slots, never_sent):
        self._seen = []
        self.passes.append(self._seen)
        self._handler, self._is_interrupted = asyncio.current_task(), False
        self._slots = asyncio.Semaphore(slots)
        self._never_sent = never_sent
        await self._run(Node("catch", "all", (tree,)))

    async def _run(self, node):
        match node.kind:
            case "sequence":
                for child in node.children:
                    await self._run(child)
            case "TaskGroup":
                async with asyncio.TaskGroup() as group:
                    for child in node.children:
                        group.create_task(self._run(child))
            case "gather":
                await asyncio.gather(*map(self._run, node.children))
            case "race":
                await self._race(node)
            case "catch":
                await self._catch(node)
            case _:
                slots = self._slots if node.needs_slot else nullcontext()
                async with slots:
                    await self._leaf(node)

    async def _race(self, node):
        tasks = [asyncio.create_task(self._run(child)) for child in node.children]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            next(task for task in tasks if task.done()).result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _leaf(self, node):
        job, seen, seconds = current_job(), self._seen, 0.1 + node.turns / 100
        try:
            if node.kind == "sleeps":
                await job.asleep(node.name, seconds)
            elif node.kind == "times out":
                await job.areceive(self._never_sent, node.name, timeout=seconds)
            else:
                await job.astep(node.name, self._work, node)
        except (StepFailed, SignalTimeout):
            seen.append(node.name)
            raise
        seen.append(node.name)
        if node.kind == "is refused":
            raise RefusedError(node.name)

    async def _catch(self, node):
        try:
            await self._run(node.children[0])
        except* (StepFailed, SignalTimeout, RefusedError) as group:
            if self._is_interrupted:  # A branch's error can take the place of a cancellation.
                self._interrupt()
            self.caught[node.name].add(tuple(map(str, leaves(group))))
            await current_job().astep(f"undo-{node.name}", self._undo, node)
            await current_job().asleep(f"after-{node.name}", 1)

    async def _undo(self, node):
        """Its first try leaves no record."""
        is_first = node.name not in self.undone
        self.undone |= node.names()
        if is_first:
            raise Snooze(0)

    async def _work(self, node):
        if node.name in {name for seen in self.passes for name in seen}:
            self.repeated.append(node.name)
        for _ in range(node.turns):
            await asyncio.sleep(0)
        if node.name in self.undone:
            self.ran_after_undo.append(node.name)
        self.calls[node.name] += 1
        match node.kind, self.calls[node.name]:
            case "fails", _:
                raise Fail("no")
            case "fails once", 1:
                raise OSError
            case "snoozes once", 1:
                raise Snooze(0.5)
            case "is interrupted", 1:
                self.passes[-1] = self.passes[-1].copy()  # What it sees from now on is ignored.
                self._interrupt()

    def _interrupt(self):
        self._is_interrupted = True
        self._handler.cancel()
        raise asyncio.CancelledError


@pytest.mark.parametrize(
    "joins", [["TaskGroup"], ["gather"], ["race"], ["TaskGroup", "gather", "race"]], ids=str
)
async def test_every_pass_takes_the_same_way(memory_app, joins):
    trips, never_sent = defaultdict(Trip), memory_app.signal("never_sent")

    @memory_app.task(backoff=Backoff(1, factor=1), attempts=50)
    async def travel(seed: int) -> None:
        chance = random.Random(seed)
        tree = random_tree(chance, joins, 4, itertools.count())
        await trips[seed].run_pass(tree, chance.randint(1, 2), never_sent)

    with sandbox(memory_app) as box:
        jobs = [await travel.aenqueue(seed) for seed in SEEDS]
        await box.aadvance(600)
        assert {job.info().state for job in jobs} == {"done"}
    for seed, trip in trips.items():
        assert trip.repeated == [], seed
        assert all(len(errors) == 1 for errors in trip.caught.values()), seed
        for earlier, later in itertools.pairwise(trip.passes):
            assert later[: len(earlier)] == earlier, seed
        # `gather` lets its other branches go on.
        assert "gather" in joins or trip.ran_after_undo == [], seed
