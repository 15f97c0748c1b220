"""What a Pydantic model keeps besides its fields' values."""

from contextvars import ContextVar
from dataclasses import dataclass
from datetime import date
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, PrivateAttr, RootModel, model_serializer

from oxcart import InvalidValue, current_job
from oxcart.registry.codec import Codec

user = ContextVar("user", default=None)


class Patch(BaseModel, extra="forbid"):
    name: str | None = None
    email: str | None = Field(None, alias="eMail")


class Event(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    by: str | None = Field(default_factory=user.get)
    currency: str = "EUR"
    patches: list[Patch] = []


@dataclass
class Edit:
    patch: Patch


class Cat(BaseModel):
    lives: int | None = None


class Dog(BaseModel):
    breed: str | None = None


class Home(BaseModel):
    pet: Cat | Dog


PATCH = Patch(name="a")


def round_trip(annotation, value):
    codec = Codec(annotation, "it")
    return codec.decode(codec.encode(value))


async def test_an_unset_field_stays_unset_wherever_a_value_goes(app):
    edited = app.signal("edited", Patch)

    def make() -> Patch:
        return PATCH

    @app.task
    def echo(patch: Patch) -> Patch:
        return patch

    @app.task
    def gather(given: Patch) -> list[Patch]:
        job = current_job()
        made = job.step("make", make)
        return [given, made, job.receive(edited, 1), job.run("echo", echo.call(made))]

    await edited.asend(1, PATCH)
    async with app.worker():
        patches = await (await gather.aenqueue(PATCH)).aresult(30)
    assert [patch.model_dump(exclude_unset=True) for patch in patches] == [{"name": "a"}] * 4


@pytest.mark.parametrize(
    ("annotation", "value", "find"),
    [
        (Event, Event(patches=[Patch(), PATCH]), lambda event: event.patches[1]),
        (dict[UUID, Patch], {UUID(int=1): PATCH}, lambda patches: patches[UUID(int=1)]),
        (tuple[int, Patch], (1, PATCH), lambda pair: pair[1]),
        (RootModel[list[Patch]], RootModel[list[Patch]]([PATCH]), lambda model: model.root[0]),
        (Edit, Edit(PATCH), lambda edit: edit.patch),
        (Cat | Patch, PATCH, lambda patch: patch),
        (tuple[complex, range, Patch], (1j, range(2), PATCH), lambda triple: triple[2]),
    ],
)
def test_an_unset_field_stays_unset_at_any_depth(annotation, value, find):
    assert find(round_trip(annotation, value)).model_fields_set == {"name"}


def test_the_json_tells_an_unset_field_from_one_that_is_set_to_none():
    codec = Codec(Patch, "it")
    assert codec.encode(PATCH) == b'{"name":"a"}'
    assert codec.encode(Patch(eMail=None)) == b'{"eMail":null}'
    assert codec.decode('{"name":"a","eMail":null}').model_fields_set == {"name", "email"}


def test_other_defaults_are_stored_since_the_reader_may_have_different_ones():
    codec, event = Codec(Event, "it"), Event()
    data = codec.encode(event)
    assert b'"currency":"EUR"' in data
    token = user.set("the worker")
    received = codec.decode(data)
    user.reset(token)
    assert (received.id, received.by) == (event.id, None)


def test_a_model_may_leave_out_every_unset_field_itself():
    class Sparse(BaseModel):
        name: str = ""
        active: bool = True

        @model_serializer(mode="wrap")
        def only_set(self, serialize):
            return {k: v for k, v in serialize(self).items() if k in self.model_fields_set}

    assert round_trip(Sparse, Sparse(name="a")).model_fields_set == {"name"}


def test_unset_fields_are_stored_if_only_they_tell_a_unions_members_apart():
    assert round_trip(Home, Home(pet=Dog())) == Home(pet=Dog())


def test_a_private_attribute_starts_afresh():
    class Cached(BaseModel):
        _etag: str = PrivateAttr("")

    sent = Cached()
    sent._etag = "e1"
    assert round_trip(Cached, sent)._etag == ""


def test_an_extra_field_arrives_equal_or_is_refused():
    class Open(BaseModel, extra="allow"):
        name: str = ""

    assert round_trip(Open, Open(more=[1])).more == [1]
    with pytest.raises(InvalidValue, match="it would arrive as"):
        round_trip(Open, Open(more=date(2030, 1, 2)))
