"""A method whose annotation stands for its own class."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Optional, Self, TypeVar

import pytest
from pydantic import BaseModel

from oxcart import Secret, current_job
from oxcart.registry.codec import Codec
from oxcart.testing import sandbox

T = TypeVar("T", bound="Shape")


class User(BaseModel):
    name: str


class Admin(User):
    level: int


@dataclass
class Shape:
    @classmethod
    def make(cls: type[T]) -> T:
        return cls()

    @classmethod
    def several(cls) -> "dict[str, list[Self | None]]":
        return {"a": [cls(), None]}

    def same(self: T) -> Optional[T]:  # noqa: UP045
        return self

    def hidden(self) -> Annotated[Self, Secret]:
        return self

    def __call__(self) -> Self:
        return self


@dataclass
class Square(Shape):
    side: int = 2


@dataclass
class Link:
    next: Self | None


FUNCTIONS = [
    partial(User.model_validate, {"name": "ann"}),
    partial(Admin.model_validate, {"name": "ann", "level": 1}),
    Admin(name="ann", level=1).model_copy,
    Square.make,
    Square().make,
    Square.several,
    Square().same,
    Square().hidden,
    Square(),
]


def test_a_step_gives_the_class_that_its_method_is_bound_to(memory_app):
    passes = []

    @memory_app.task
    def parse() -> None:
        job = current_job()
        passes.append([job.step(str(n), function) for n, function in enumerate(FUNCTIONS)])
        job.sleep("pause", 1)

    with sandbox(memory_app) as box:
        job = parse.enqueue()
        box.drain()
        box.advance(1)
        box.drain()
        assert job.result(0) is None
    assert passes == [[function() for function in FUNCTIONS]] * 2


@pytest.mark.parametrize("method", [Square.make, Square.several, Square().same])
async def test_a_task_gives_that_class_too(memory_app, method):
    task = memory_app.task(name="method")(method)
    async with memory_app.worker():
        assert await (await task.aenqueue()).aresult(30) == method()


def test_a_field_may_be_annotated_with_self():
    codec = Codec(Link, "it")
    assert codec.decode(codec.encode(Link(Link(None)))) == Link(Link(None))
