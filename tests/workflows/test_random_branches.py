"""Random trees of concurrent steps, with a pass after each compensation."""

import asyncio
import itertools
import random
from collections import Counter, defaultdict
from dataclasses import dataclass

import pytest

from oxcart import Backoff, Fail, StepFailed, current_job
from oxcart.testing import sandbox

LEAVES = ("succeeds", "succeeds", "succeeds", "fails", "fails once", "sleeps")


@dataclass
class Node:
    kind: str
    name: str
    children: tuple = ()
    turns: int = 0

    def names(self):
        return {self.name}.union(*(child.names() for child in self.children))


def random_tree(chance, joins, depth, numbers):
    name = f"n{next(numbers)}"
    if not depth or chance.random() < 0.25:
        return Node(chance.choice(LEAVES), name, turns=chance.choice([0, 1, 5, 40]))
    kind = chance.choice(["sequence", "catch", chance.choice(joins)])
    count = 1 if kind == "catch" else chance.randint(2, 3)
    children = tuple(random_tree(chance, joins, depth - 1, numbers) for _ in range(count))
    return Node(kind, name, children)


class Trip:
    def __init__(self):
        self.calls = Counter()
        self.caught = defaultdict(set)
        self.undone = set()
        self.repeated, self.ran_after_undo = [], []

    async def run(self, node):
        match node.kind:
            case "sequence":
                for child in node.children:
                    await self.run(child)
            case "TaskGroup":
                async with asyncio.TaskGroup() as group:
                    for child in node.children:
                        group.create_task(self.run(child))
            case "gather":
                await asyncio.gather(*map(self.run, node.children))
            case "catch":
                await self._catch(node)
            case "sleeps":
                await current_job().asleep(node.name, 0.1 + node.turns / 10)
            case _:
                await current_job().astep(node.name, self._work, node)

    async def _catch(self, node):
        try:
            await self.run(node.children[0])
        except* StepFailed as group:
            self.caught[node.name].add(tuple(failed_steps(group)))
            await current_job().astep(f"undo-{node.name}", self.undone.update, node.names())
            await current_job().asleep(f"after-{node.name}", 1)

    async def _work(self, node):
        self.calls[node.name] += 1
        if self.calls[node.name] > 1 + (node.kind == "fails once"):
            self.repeated.append(node.name)
        for _ in range(node.turns):
            await asyncio.sleep(0)
        if node.name in self.undone:
            self.ran_after_undo.append(node.name)
        if node.kind == "fails":
            raise Fail("no")
        if node.kind == "fails once" and self.calls[node.name] == 1:
            raise OSError


def failed_steps(error):
    if isinstance(error, StepFailed):
        return [error.step]
    return [step for inner in error.exceptions for step in failed_steps(inner)]


@pytest.mark.parametrize("joins", [["TaskGroup"], ["gather"], ["TaskGroup", "gather"]], ids=str)
async def test_every_pass_takes_the_same_way(memory_app, joins):
    trips = defaultdict(Trip)

    @memory_app.task(backoff=Backoff(1))
    async def travel(seed: int) -> None:
        tree = random_tree(random.Random(seed), joins, 4, itertools.count())
        await trips[seed].run(Node("catch", "all", (tree,)))

    with sandbox(memory_app) as box:
        jobs = [await travel.aenqueue(seed) for seed in range(150)]
        await box.aadvance(600)
        assert {job.info().state for job in jobs} == {"done"}
    for seed, trip in trips.items():
        assert trip.repeated == [], seed
        assert all(len(errors) == 1 for errors in trip.caught.values()), seed
        # `gather` lets its other branches go on.
        assert "gather" in joins or trip.ran_after_undo == [], seed
