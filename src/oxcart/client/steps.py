"""Reading a job's steps, and showing them to users and operators."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec

from oxcart.client.operations import Operation
from oxcart.model.ciphertext import ENCRYPTED, is_encrypted, masked
from oxcart.model.records import StepKind, StepState, StoredStep
from oxcart.model.units import to_datetime, to_optional_datetime
from oxcart.store.contract.limits import PAGE
from oxcart.store.contract.steps import GetNamedSteps, GetSteps


def read_steps(job_id: str, cursor: str = "") -> Operation[list[StoredStep]]:
    steps: dict[str, StoredStep] = {}
    while True:
        page = yield GetSteps([job_id], cursor)
        steps |= {step.name: step for step in page.steps[0]}
        if not (cursor := page.cursor):
            return list(steps.values())


def read_named_steps(id: str, names: Iterable[str]) -> Operation[dict[str, StoredStep]]:
    unread, steps = list(names), dict[str, StoredStep]()
    while unread:
        found = yield GetNamedSteps(id, unread[:PAGE])
        steps |= {each[0].name: each[0] for each in found if each}
        unread = unread[len(found) :]
    return steps


SIGNAL_PREFIX = "signal|"


@dataclass(frozen=True)
class StepInfo:
    name: str
    kind: StepKind
    """Step, sleep, signal, child or batch."""
    state: StepState
    """Waiting, retrying, done, failed, cancelled or timed_out."""
    result: Any
    """As JSON holds it, or hidden if its type is a `Secret`."""
    error: str | None
    """The last error's "type: message", or the reason why a child was cancelled."""
    failures: int
    """Attempts spent."""
    started_at: datetime
    finished_at: datetime | None
    due_at: datetime | None
    """When a sleep ends, a wait for a signal times out, or the next attempt is due."""
    signal: str | None
    signal_key: str | None
    child: str | None
    """The id of the job or flow that the step runs."""


def signal_key_name(signal: str, key: str) -> str:
    """The store keeps a signal among its dedupe keys, under this name."""
    return f"{SIGNAL_PREFIX}{signal} {key}"


def step_infos(steps: Iterable[StoredStep], hidden: str) -> list[StepInfo]:
    """In the order in which they began."""
    return [_step_info(step, hidden) for step in sorted(steps, key=lambda step: step.number)]


def _step_info(step: StoredStep, hidden: str) -> StepInfo:
    signal = key = result = None
    if step.kind == "signal":
        signal, _, key = step.subject.removeprefix(SIGNAL_PREFIX).partition(" ")
    if step.state == "done" and is_encrypted(step.value):
        result = ENCRYPTED
    elif step.state == "done" and step.value:
        result = hidden if step.secret else msgspec.json.decode(step.value)
    return StepInfo(
        name=step.name,
        kind=step.kind,
        state=step.state,
        result=result,
        error=None if step.state == "done" else masked(step.value) or None,
        failures=step.failures,
        started_at=to_datetime(step.started_at),
        finished_at=to_optional_datetime(step.finished_at),
        due_at=to_optional_datetime(step.deadline),
        signal=signal,
        signal_key=key,
        child=step.subject if step.kind in ("child", "batch") else None,
    )
