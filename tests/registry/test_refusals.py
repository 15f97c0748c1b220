"""A refusal names what really changes the value."""

import math
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any, Self

import pytest
from pydantic import AfterValidator, BaseModel, Field, field_validator

from oxcart import InvalidValue
from oxcart.registry.codec import Codec

DAY = date(2030, 1, 2)
NAN = Decimal("NaN")
ODD_ZONE = timezone(timedelta(seconds=61))


class Excluded(BaseModel):
    count: int = Field(0, exclude=True)
    note: str | None = Field(None, exclude=True)


class Required(BaseModel):
    token: str = Field(exclude=True)


class Doubled(BaseModel):
    count: Annotated[int, AfterValidator(lambda count: 2 * count)]


class Hashed(BaseModel):
    password: str

    @field_validator("password")
    @classmethod
    def hashed(cls, password):
        if password.startswith("#"):
            raise ValueError("no hash, please")
        return f"#{password}"


@dataclass
class Tagged:
    tags: list[str]

    def __post_init__(self):
        self.tags = [*self.tags, "new"]


class Image(BaseModel):
    data: bytes


class Loose(BaseModel):
    by_key: dict[Any, int] = {}
    members: set[Any] = set()
    anything: Any = None


@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        (Decimal, NAN, r"NaN is equal to nothing.*`Decimal \| None`"),
        (Decimal, Decimal("sNaN"), "NaN is equal to nothing"),
        (dict[str, Decimal], {"a": NAN}, "NaN is equal to nothing"),
        (list[float], [math.nan], "JSON has no NaN"),
        (Excluded, Excluded(count=1), "Excluded.count has exclude=True"),
        (list[Excluded], [Excluded(note="a")], "Excluded.note has exclude=True"),
        (list[Required], [Required(token="a")], "Required.token has exclude=True"),
        (Doubled, Doubled(count=1), "a validator.* changes Doubled.count"),
        (Annotated[str, AfterValidator(str.lower)], "A", "a validator.* changes it"),
        (Tagged, Tagged([]), "__post_init__ changes Tagged.tags"),
        (Hashed, Hashed(password="a"), "no hash, please at password; validators run again"),
        (datetime, datetime(2030, 1, 2, tzinfo=ODD_ZONE), "offset of whole minutes"),
        (Image, Image(data=b"\xff"), "val_json_bytes to 'base64'"),
        (Self, DAY, "a method that is bound"),
        (Loose, Loose(by_key={1: 1}), "annotate its exact type, int"),
        (Loose, Loose(members={DAY}), "annotate its exact type, date"),
        (Loose, Loose(anything=[DAY]), "annotate its exact type, date"),
    ],
    ids=lambda case: ascii(case)[:20],
)
def test_a_refusal_names_its_cause(annotation, value, cause):
    with pytest.raises(InvalidValue, match=cause):
        Codec(annotation, "it").encode(value)
