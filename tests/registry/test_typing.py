"""mypy accepts right uses of the public interface, and flags each wrong one."""

import re

from mypy import api

PROGRAM = """
from collections.abc import Iterator
from typing import assert_type
from oxcart import App, Batch, Flow, Job, JobFailed, Pipeline, Rate, Resource, current_job

app = App("shop")

def open_db() -> Iterator[bytes]:
    yield b""

@app.task(queue="mail")
async def count(text: str, db: bytes = Resource(open_db)) -> int:
    return current_job().saved(int, default=0)

@app.task
def spell(number: int, upper: bool = False) -> str:
    return ""

@app.declare("elsewhere.ship")
def ship(order: int) -> None: ...

@app.bulk_task(size=10, attempts=2)
async def embed(texts: list[str], db: bytes = Resource(open_db)) -> list[float | Exception]:
    return []

@app.bulk_task()
def insert(rows: list[int]) -> None: ...

@app.bulk_task
def square(numbers: list[int]) -> list[int]:
    return numbers

async def bulk() -> None:
    assert_type(embed.using(group="a").enqueue("a"), Job[float])
    assert_type(insert.enqueue(1), Job[None])
    assert_type(Pipeline(count.call("a"), square).enqueue(), Flow[int])
    await embed(["a"])
    await app.limit("api", Rate(5)).aacquire(3, key="a")

    embed.enqueue(["a"])  # wrong
    await embed("a")  # wrong
    app.limit("api", 5)  # wrong

async def main() -> None:
    assert_type(await count("a"), int)
    assert_type(spell(1), str)
    assert_type(await count.using(delay=1).aenqueue("a"), Job[int])
    assert_type(spell.enqueue(1).result(), str)
    assert_type(app.enqueue_many(spell.call(n) for n in range(3))[0], Job[str])
    assert_type(Pipeline(count.call("a"), spell, count.using(attempts=1)).enqueue(), Flow[int])
    Batch([spell.call(1), spell.call(2)], on_success=ship.call(1)).using(key="k").enqueue()

    count.enqueue(1)  # wrong
    count.enqueue()  # wrong
    await spell.aenqueue(1, loud=True)  # wrong
    ship.enqueue("7")  # wrong
    spell.using(atempts=3)  # wrong
    spell.using(delay="soon")  # wrong
    Pipeline(count.call("a"), count)  # wrong
    Pipeline(spell.call(1), count, count)  # wrong
    app.topic("paid", int).publish("7")  # wrong

approved = app.signal("approved", float)

async def charge(order: int) -> bytes:
    return b""

async def workflow(batch: Batch) -> None:
    job = current_job()
    assert_type(await job.astep("a", charge, 1), bytes)
    assert_type(job.step("b", len, "text"), int)
    assert_type(await job.areceive(approved, 1), float)
    assert_type(await job.arun("c", spell.call(1)), str)
    assert_type(job.run("d", Pipeline(spell.call(1), count)), int)
    assert_type(next(iter(job.run("e", Batch([spell.call(1)])))), str | JobFailed)
    assert_type(next(Batch([spell.call(1)]).enqueue().results()), str | JobFailed)

    await job.astep("a", charge, "1")  # wrong
    job.sleep("a", "soon")  # wrong
    approved.send(1, "yes")  # wrong

def mistyped(db: str = Resource(open_db)) -> None: ...  # wrong
"""


def test_mypy_flags_exactly_the_wrong_lines():
    report, _, _ = api.run(["--strict", "--follow-imports=silent", "-c", PROGRAM])
    flagged = {int(line) for line in re.findall(r"<string>:(\d+): error", report)}
    lines = enumerate(PROGRAM.splitlines(), start=1)
    assert flagged == {number for number, line in lines if line.endswith("# wrong")}, report
