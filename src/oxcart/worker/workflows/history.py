"""What a job's earlier passes recorded, and what this pass has added to it."""

import math
from collections.abc import Iterator

from oxcart.errors import WorkflowError
from oxcart.model.ciphertext import readable
from oxcart.model.records import StepKind, StoredStep
from oxcart.worker.claims.outcomes import ClaimedJob

MAX_STEPS = 10_000
MAX_STEP_BYTES = 16 * 1024 * 1024
MAX_NAME_LENGTH = 401
"""Room for the name that `receive` makes of a signal's name and its key."""


class History:
    def __init__(self, steps: list[StoredStep], claim: ClaimedJob) -> None:
        self._steps: dict[str, StoredStep] = {}
        self._bytes = self._last_number = 0
        self._used: set[str] = set()
        self._cleared: set[int] = set()
        """The numbers of the failures that a redrive has cleared."""
        self._followers: dict[int, int] = {}
        """From the number of a failure to that of the first step that began after it."""
        self._unfollowed: list[int] = []
        self._seen: frozenset[int] = frozenset()
        self._raised: dict[int, tuple[BaseException, StoredStep]] = {}
        self._unreached: list[StoredStep] = []
        """What earlier passes recorded and this one has yet to reach, the latest first."""
        if steps:
            self._load(sorted(steps, key=lambda step: step.number, reverse=True), claim)
        self._count = len(self._steps)

    def use(self, name: str, kind: StepKind) -> StoredStep | None:
        """Returns what is recorded under a name that this pass has now reached."""
        if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
            raise WorkflowError(
                f"{name!r:.80} is not a step's name; the first argument is 1 to "
                f"{MAX_NAME_LENGTH} printable characters"
            )
        if name in self._used:
            remedy = "give each wait a name=" if kind == "signal" else "number it"
            raise WorkflowError(
                f"the step name {name!r} is used twice in one pass, and a step is known only by "
                f'its name; {remedy}, as in f"{name}-{{n}}"'
            )
        self._used.add(name)
        step = self._steps.get(name)
        if step is None:
            return None
        readable(step.value, f"the step {name!r}")
        if step.kind != kind and not self.is_cleared(step):
            raise WorkflowError(
                f"the step {name!r} was recorded as a {step.kind} and is now a {kind}; "
                "give the new one another name"
            )
        return step

    def is_cleared(self, step: StoredStep) -> bool:
        return step.number in self._cleared

    def is_new_work(self, name: object) -> bool:
        """Whether reaching this name may call a function or start a wait."""
        step = self._steps.get(name) if isinstance(name, str) else None
        return step is None or step.state == "retrying" or self.is_cleared(step)

    def is_replayed(self, before: float = math.inf) -> bool:
        """Whether this pass has reached the recorded steps, or those with a number below this."""
        unreached = self._unreached
        while unreached and unreached[-1].name in self._used:
            unreached.pop()
        return not unreached or unreached[-1].number >= before

    def is_replayed_up_to(self, failure: StoredStep) -> bool:
        return self.is_replayed(self._followers.get(failure.number, math.inf))

    def skip_unreached(self) -> None:
        self._unreached.clear()

    def is_followed(self, failure: StoredStep) -> bool:
        return failure.number in self._followers

    def was_seen(self, failure: StoredStep) -> bool:
        """Whether the handler is known to have got this failure before."""
        return self.is_followed(failure) or failure.number in self._seen

    def rank_of(self, failure: StoredStep) -> tuple[float, ...]:
        """Sorts failures into the order in which the handler first saw them."""
        follower = self._followers.get(failure.number, math.inf)
        return follower, not self.was_seen(failure), failure.finished_at, failure.number

    def begin(self, name: str, kind: StepKind, now: int) -> StoredStep:
        """A step that is not recorded yet, or that replaces a cleared failure."""
        self._count += name not in self._steps
        if self._count > MAX_STEPS:
            raise WorkflowError(
                f"the step {name!r} is past the limit of {MAX_STEPS:,} steps in a job; "
                "run a Batch as one step, or go on in a new job with then()"
            )
        if self._bytes > MAX_STEP_BYTES:  # The store adds signals' and children's values.
            self.require_room(name, 0)
        self._last_number += 1
        step = StoredStep(name, kind, "waiting", self._last_number, started_at=now)
        if cleared := self._steps.get(name):
            step.follows = cleared.follows
        if self._unfollowed:
            self._followers |= dict.fromkeys(self._unfollowed, step.number)
            step.follows, self._unfollowed = (*step.follows, *self._unfollowed), []
        return step

    def require_room(self, name: str, value_bytes: int) -> None:
        size = self._bytes + len(name) + value_bytes
        if size > MAX_STEP_BYTES:
            raise WorkflowError(
                f"with the step {name!r} the job's steps would take {size:,} bytes, and the limit "
                f"is {MAX_STEP_BYTES:,}; store the data elsewhere and return its id"
            )

    def add(self, step: StoredStep) -> None:
        if old := self._steps.get(step.name):
            self._bytes -= _size_of(old)
            self._cleared.discard(old.number)
        self._bytes += _size_of(step)
        self._steps[step.name] = step

    def raising(self, error: Exception, step: StoredStep) -> Exception:
        """Remember which step's recorded failure this error reports, and return the error."""
        self._raised[id(error)] = error, step
        if step.number not in self._followers:
            self._unfollowed.append(step.number)
        return error

    def failures_in(self, error: BaseException | None) -> list[StoredStep]:
        """The recorded failures that this error reports."""
        return [self._raised[id(leaf)][1] for leaf in _leaves(error) if id(leaf) in self._raised]

    def to_clear(self, failures: list[StoredStep]) -> tuple[int, ...]:
        """What a redrive starts afresh: not the failures that a later step may have undone."""
        escaped = {step.number for step in failures} - self._followers.keys()
        retrying = {step.number for step in self._steps.values() if step.state == "retrying"}
        return tuple(sorted(self._cleared | escaped | retrying))

    def _load(self, latest_first: list[StoredStep], claim: ClaimedJob) -> None:
        for step in latest_first:
            self.add(step)
            if step.follows:
                self._followers |= dict.fromkeys(step.follows, step.number)
        self._last_number = latest_first[0].number
        self._cleared = set(claim.metadata.escaped).intersection(s.number for s in latest_first)
        self._seen = frozenset(claim.counters.seen_failures)
        self._unreached = [step for step in latest_first if not self.is_new_work(step.name)]


def _size_of(step: StoredStep) -> int:
    value = step.value
    return len(step.name) + len(value if value.isascii() else value.encode())


def _leaves(error: BaseException | None) -> Iterator[BaseException | None]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error
