"""The steps that a conversation yields, and the blocking and the async store each perform."""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from oxcart.store.redis.links import Command
from oxcart.store.redis.target import Address


class Connect(NamedTuple):
    address: Address


class Send(Struct, gc=False):
    commands: Sequence[Command]
    silence: float


class Pause(NamedTuple):
    seconds: float


T = TypeVar("T")
Steps = Generator[Connect | Send | Pause, Any, T]


class NotNow(Exception):
    """The request may be sent again: it was not applied, or a replay is harmless."""
