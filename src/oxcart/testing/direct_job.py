"""What `current_job()` returns in a handler that a test calls directly."""

import asyncio
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, TypedDict

from oxcart.client.app_context import AppContext
from oxcart.client.info import FlowInfo, ParentInfo, Progress
from oxcart.errors import OxcartError
from oxcart.model.ids import new_id
from oxcart.tasks.call import Enqueueable
from oxcart.tasks.chunks import checked_item
from oxcart.tasks.current_job import CurrentJob, decode_checkpoint, encode_checkpoint
from oxcart.tasks.steps import CallFunction, Sleep, StepRequest

_step = ContextVar("oxcart_direct_step", default="direct")


class JobFields(TypedDict, total=False):
    id: str
    task: str
    queue: str
    attempt: int
    max_attempts: int
    key: str
    group: str
    flow: str
    scheduled_for: datetime
    headers: dict[str, str]
    tags: dict[str, str]
    stopping: bool
    parents: list[ParentInfo]
    batch_info: FlowInfo


@dataclass(slots=True)
class DirectJob(CurrentJob):
    _app_context: AppContext = field(repr=False)
    id: str
    task: str = "direct"
    queue: str = "default"
    attempt: int = 1
    max_attempts: int = 10
    key: str | None = None
    group: str | None = None
    flow: str | None = None
    scheduled_for: datetime = field(default_factory=lambda: datetime.now(UTC))
    headers: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    stopping: bool = False
    parents: list[ParentInfo] = field(default_factory=list)
    batch_info: FlowInfo | None = None

    last_progress: Progress | None = None
    logs: list[str] = field(default_factory=list)
    handed_on: list[Enqueueable[Any]] = field(default_factory=list)
    _checkpoint: str = ""
    _item_jobs: list[CurrentJob] = field(default_factory=list, repr=False, compare=False)

    @property
    def batch(self) -> FlowInfo:
        if self.batch_info is None:
            raise OxcartError("this job has no batch; give box.job() one as batch_info=")
        return self.batch_info

    def progress(self, done: float, total: float | None = None) -> None:
        self.last_progress = Progress(done, total)

    def log(self, text: str) -> None:
        self.logs.append(str(text))

    def checkpoint(self, value: object) -> None:
        self._checkpoint = encode_checkpoint(value)

    async def acheckpoint(self, value: object) -> None:
        self.checkpoint(value)

    def then(self, *calls: Enqueueable[Any]) -> None:
        self.handed_on += [checked_item(call, self._app_context) for call in calls]

    def _jobs_of_items(self, count: int) -> list[CurrentJob]:
        """The first is this job. The copies share its `logs` and `handed_on`."""
        while len(self._item_jobs) < count - 1:
            self._item_jobs.append(replace(self, id=new_id()))
        return [self, *self._item_jobs][:count]

    def _saved(self, type: Any, default: Any) -> Any:
        return decode_checkpoint(self._checkpoint, type, default)

    @property
    def step_id(self) -> str:
        return f"{self.id}:{_step.get()}"

    def _perform(self, request: StepRequest) -> Any:
        with _running(request) as value:
            return asyncio.run(value) if inspect.iscoroutine(value) else value

    async def _aperform(self, request: StepRequest) -> Any:
        with _running(request) as value:
            return await value if inspect.isawaitable(value) else value


@contextmanager
def _running(request: StepRequest) -> Iterator[Any]:
    """Gives what a step's function returns, which may need awaiting. A sleep is skipped."""
    if not isinstance(request, CallFunction | Sleep):
        raise OxcartError(
            f"a handler that is called directly cannot wait for {request.name!r}; "
            "enqueue it, and use box.drain() and box.advance()"
        )
    token = _step.set(request.name)
    try:
        yield (
            None
            if isinstance(request, Sleep)
            else request.function(*request.args, **request.kwargs)
        )
    finally:
        _step.reset(token)
