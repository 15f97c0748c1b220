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
        self.has_rounds = False
        self.last_round = 0
        """Of the earlier passes."""
        self._steps: dict[str, StoredStep] = {}
        self._bytes = self._last_number = 0
        self._used: set[str] = set()
        self._cleared: set[int] = set()
        """The numbers of the failures that a redrive has cleared."""
        self._followed: set[int] = set()
        """The numbers of the failures that the handler saw before it began another step."""
        self._unfollowed: list[int] = []
        self._raised: dict[int, tuple[BaseException, StoredStep]] = {}
        self._unreached: list[StoredStep] = []
        """What earlier passes recorded and this one has yet to reach, the last round first."""
        if steps:
            self._load(steps, claim)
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

    def allow_reuse(self, name: str) -> None:
        self._used.remove(name)

    def step_named(self, name: str) -> StoredStep:
        return self._steps[name]

    def is_cleared(self, step: StoredStep) -> bool:
        return step.number in self._cleared

    def is_new_work(self, name: object) -> bool:
        """Whether reaching this name may call a function or start a wait."""
        step = self._steps.get(name) if isinstance(name, str) else None
        return step is None or step.state == "retrying" or self.is_cleared(step)

    def is_replayed(self, round: float = math.inf) -> bool:
        """Whether this pass has reached the recorded steps, or those up to this round."""
        unreached = self._unreached
        while unreached and unreached[-1].name in self._used:
            unreached.pop()
        return not unreached or _replay_order(unreached[-1]) > round

    def skip_unreached(self) -> None:
        self._unreached.clear()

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
            self._followed.update(self._unfollowed)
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
        if step.round:
            self.has_rounds = True

    def raising(self, error: Exception, step: StoredStep) -> Exception:
        """Remember which step's recorded failure this error reports, and return the error."""
        self._raised[id(error)] = error, step
        return error

    def note_seen(self, failure: StoredStep) -> None:
        """The handler is getting this failure, so a step that begins now may make up for it."""
        if failure.number not in self._followed:
            self._unfollowed.append(failure.number)

    def failures_in(self, error: BaseException) -> list[StoredStep]:
        """The recorded failures that this error reports."""
        return [self._raised[id(leaf)][1] for leaf in leaves(error) if id(leaf) in self._raised]

    def to_clear(self, failures: list[StoredStep]) -> tuple[int, ...]:
        """What a redrive starts afresh: not the failures that a later step may have undone."""
        escaped = {step.number for step in failures} - self._followed
        retrying = {step.number for step in self._steps.values() if step.state == "retrying"}
        return tuple(sorted(self._cleared | escaped | retrying))

    def _load(self, steps: list[StoredStep], claim: ClaimedJob) -> None:
        for step in steps:
            self.add(step)
            self._followed.update(step.follows)
        self._last_number = max(step.number for step in steps)
        self.last_round = max(0, *(step.round for step in steps))
        self._cleared = set(claim.metadata.escaped).intersection(step.number for step in steps)
        replayed = (step for step in steps if not self.is_new_work(step.name))
        self._unreached = sorted(replayed, key=_replay_order, reverse=True)


def _replay_order(step: StoredStep) -> float:
    return step.round if step.round > 0 else math.inf


def _size_of(step: StoredStep) -> int:
    value = step.value
    return len(step.name) + len(value if value.isascii() else value.encode())


def leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from leaves(inner)
    else:
        yield error
