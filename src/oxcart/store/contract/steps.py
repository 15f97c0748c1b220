"""The requests that record and read steps.

A job's steps are what its handler has done or waits for, by name. A batch keeps its members'
results as steps too, so that both are read, moved and removed in one way.
"""

from oxcart.model.plans import Plan
from oxcart.model.records import Failure, StoredStep, Value
from oxcart.store.contract.store import Request


class StepWrite(Value):
    """A running job's step: its result, its failure, or the start of a wait."""

    id: str
    token: int
    step: StoredStep
    delay: int | None = None
    """Sets the step's `deadline` to this long from now."""
    plan: Plan | None = None
    """Added with the step, whose `subject` is the id of the plan's job or flow."""
    error: Failure | None = None
    """A failure to add to the job's errors."""
    counters: str = ""
    """Replaces the job's attempt counters."""


class StepsRecorded(Value):
    refused: list[str] = []
    """Jobs whose token is stale."""
    steps: list[tuple[int, StoredStep]] = []
    """By the index of its write, each step as it is stored, unless that is a new result."""
    circular: list[int] = []
    """Writes that stored nothing, since their plan has a key that the job or an ancestor holds."""
    missing: list[tuple[int, str]] = []
    """Writes that stored nothing, with the parent or stage that is not there."""


class RecordSteps(Request[StepsRecorded]):
    """Store steps of a consumer's jobs. It may be repeated, and a full store serves it.

    A write replaces a step that has a lower number, or one that is retrying with fewer failures.
    Otherwise the stored step stands, and its plan is not added again. If it is not waiting, it
    takes the write's `round` if that is higher.

    A wait ends at once if its signal or its child's result is there, or if its deadline has passed.
    Else the store ends it when the signal or result comes, and adds one to the job's `wakeups`.
    """

    consumer: str
    writes: list[StepWrite]


class StepPage(Value):
    steps: list[list[StoredStep]] = []
    """For as many of the jobs as fit, in no useful order. A step may come twice."""
    cursor: str = ""
    """Set if the last of those jobs has more steps."""


class GetSteps(Request[StepPage]):
    """These jobs' steps, until the reply is past REPLY_BYTES. `cursor` is within the first job."""

    ids: list[str]
    cursor: str = ""


class GetNamedSteps(Request[list[list[StoredStep]]]):
    """For each name, a list with that step or an empty one, until the reply is past REPLY_BYTES."""

    id: str
    names: list[str]
