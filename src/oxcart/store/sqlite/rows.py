"""What the tables keep beside the contract's values, and how it is written: as JSON text."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar, cast

from msgspec import field, json

from oxcart.record import Extras, Limits, Record, State, StoredFlow, Value

T = TypeVar("T")

_encode = json.Encoder().encode
_decoders: dict[Any, Callable[[str], Any]] = {}


def encode(value: object) -> str:
    return _encode(value).decode()


def decode(text: str, kind: type[T]) -> T:
    decoder = _decoders.get(kind)
    if decoder is None:
        decoder = _decoders[kind] = json.Decoder(kind).decode
    return cast(T, decoder(text))


class Root(Value):
    sequence: int = 0
    pulse: int = 0
    """When a `Renew` or `Sweep` was last served."""
    sampled: int = 0
    attended: bool = False
    ruler: str = ""
    applied: str = ""
    retired_flows: int = 0


class Queue(Value):
    name: str
    visit_at: int | None = None
    counts: dict[State, int] = field(default_factory=dict)
    totals: dict[str, int] = field(default_factory=dict)
    limits: Limits | None = None
    declared: str = ""
    paused: bool = False
    held_until: int = 0


class JobExtras(Extras):
    large: bool = False
    """Its arguments are in the payload table, so that its row stays cheap to rewrite."""
    started: bool = False
    """It has run, so it has its group slot."""
    failures: int = 0
    logged: bool = False
    keep_dead: int | None = None
    on_dead: bool = False
    dependants: bool = False
    waiting: int = 0
    failed: int = 0
    """Like `waiting`, a count of parents."""
    tolerant: bool = False
    culprit: bool = False
    """It is dead for a parent."""
    behind: str = ""
    successor: str = ""
    """With `behind`, a debounce's pair."""


class Job(Value):
    id: str
    state: State
    place: int
    record: Record
    extras: JobExtras
    started_at: int = 0

    @property
    def queue(self) -> str:
        return self.record.queue


class Flow(StoredFlow):
    holds: int = 0
    """Stages and held flows that will add members."""
    buried: int = 0
    """Dead members that still exist."""
    stopping: bool = False
    pinned: bool = False
    """It is in a schedule's history."""
    keep: int = 0
    retires_at: int | None = None
    due: int = 0
    behind: str = ""
    successor: str = ""


class KeyEntry(Value):
    owner: str = ""
    expires: int = 0
    """A throttle or a remembered success stands until then, whatever becomes of its owner."""
    ids: list[str] = field(default_factory=list)
    """Of a plan that is added once."""


class Placement(Value):
    """What new jobs belong to."""

    flow: str = ""
    run: str = ""
    source: str = ""


ParentState = Literal["pending", "done", "dead", "cancelled", "deleted"]


class TellDependants(Value, tag="parent"):
    id: str
    state: ParentState
    result: str
    after: int = 0


class CancelMembers(Value, tag="cancel"):
    flow: str
    after: str = ""


class AddStage(Value, tag="stage"):
    stage: str
    pages: int
    placement: Placement
    page: int = 0


Cascade = TellDependants | CancelMembers | AddStage
