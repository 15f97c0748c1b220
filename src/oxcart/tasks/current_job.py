"""What a handler knows of the job that it is running, and what it can add to it."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from datetime import datetime
from typing import Any, ParamSpec, TypeVar, overload

from oxcart.client.app_context import AppContext
from oxcart.client.batch_results import BatchResults
from oxcart.client.handles import Handle
from oxcart.client.info import FlowInfo, ParentInfo
from oxcart.errors import InvalidValue, OxcartError
from oxcart.model.units import Duration
from oxcart.registry.codec import CODING_ERRORS, codec_for, describe, within_limit
from oxcart.tasks.acquirer import Acquirer
from oxcart.tasks.call import Enqueueable
from oxcart.tasks.origin import running as running
from oxcart.tasks.signals import Signal, SignalKey
from oxcart.tasks.steps import (
    BatchOf,
    CallFunction,
    Receive,
    RunChild,
    Sleep,
    StepRequest,
    signal_step_name,
)

T = TypeVar("T")
D = TypeVar("D")
P = ParamSpec("P")

direct_items: ContextVar[int | None] = ContextVar("oxcart_direct_items", default=None)
"""How many items a bulk handler has, while it is called as a function."""

MAX_CHECKPOINT_BYTES = 256 * 1024


class CurrentJob(ABC):
    __slots__ = ()

    id: str

    @property
    @abstractmethod
    def task(self) -> str: ...

    @property
    @abstractmethod
    def queue(self) -> str: ...

    @property
    @abstractmethod
    def attempt(self) -> int:
        """The number of this attempt, from 1."""

    @property
    @abstractmethod
    def max_attempts(self) -> int: ...

    @property
    @abstractmethod
    def key(self) -> str | None: ...

    @property
    @abstractmethod
    def group(self) -> str | None: ...

    @property
    @abstractmethod
    def flow(self) -> str | None:
        """The id of the flow, or else of the run, that the job belongs to."""

    @property
    @abstractmethod
    def scheduled_for(self) -> datetime:
        """The schedule's tick, or else when the job was first due. Retries and redrives keep it."""

    @property
    @abstractmethod
    def headers(self) -> dict[str, str]: ...

    @property
    @abstractmethod
    def stopping(self) -> bool:
        """The worker wants to stop: checkpoint, and raise Snooze(0)."""

    @property
    @abstractmethod
    def parents(self) -> list[ParentInfo]:
        """The jobs in `after=`, in order, with their results as JSON holds them."""

    @property
    @abstractmethod
    def batch(self) -> FlowInfo:
        """In a batch's callback: the batch as this attempt started."""

    @property
    def tags(self) -> dict[str, str]:
        """The job's own and inherited tags, which the jobs that it enqueues inherit in turn."""
        return {}

    @property
    def jobs(self) -> "list[CurrentJob]":
        """In a bulk handler: the job of each item, in order. Otherwise only this job."""
        count = direct_items.get()
        return self._own_jobs() if count is None else self._jobs_of_items(count)

    def _own_jobs(self) -> "list[CurrentJob]":
        return [self]

    def _jobs_of_items(self, count: int) -> "list[CurrentJob]":
        if len(jobs := self._own_jobs()) != count:
            raise OxcartError(
                f"a bulk handler was called as a function from {self.task}, so its {count} items "
                "have no jobs of their own; enqueue them instead"
            )
        return jobs

    @property
    def _app_context(self) -> AppContext | None:
        """None for a job that a test made up."""
        return None

    @property
    def _id_as_creator(self) -> str:
        return self.id

    @property
    def secrets(self) -> list[str]:
        """The text of the job's secret arguments, so that error reports can leave it out."""
        return []

    @abstractmethod
    def progress(self, done: float, total: float | None = None) -> None:
        """Buffered; never blocks."""

    @abstractmethod
    def log(self, text: str) -> None:
        """A line for the job's page. Buffered; never blocks."""

    @abstractmethod
    def checkpoint(self, value: object) -> None:
        """Keep a value for later attempts. It is in the store when this returns."""

    @abstractmethod
    async def acheckpoint(self, value: object) -> None: ...

    @overload
    def saved(self, type: type[T]) -> T | None: ...
    @overload
    def saved(self, type: type[T], default: D) -> T | D: ...
    def saved(self, type: Any, default: Any = None) -> Any:
        """The last checkpoint, as that type."""
        return self._saved(type, default)

    def _acquirer(self) -> Acquirer:
        return Acquirer()

    @abstractmethod
    def _saved(self, type: Any, default: Any) -> Any: ...

    @abstractmethod
    def then(self, *calls: Enqueueable[Any]) -> None:
        """Enqueue these if and only if this attempt is recorded as done."""

    @property
    def step_id(self) -> str:
        """Inside a step: an idempotency key that is the same on each of that step's attempts."""
        raise OxcartError("step_id was read outside a step; read it in the step's function")

    @overload
    def step(
        self, name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    def step(
        self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    def step(self, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call the function and record its result, which later passes get at once.

        If it raises, it is retried unseen. StepFailed is raised once its attempts are spent.
        """
        return self._perform(CallFunction(name, function, args, kwargs))

    @overload
    async def astep(
        self, name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    async def astep(
        self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    async def astep(self, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """As `step`. A plain function runs on a thread."""
        return await self._aperform(CallFunction(name, function, args, kwargs))

    def sleep(self, name: str, until: Duration | datetime) -> None:
        """Wait for a duration, from when this is first reached, or until an aware datetime."""
        self._perform(Sleep(name, until))

    async def asleep(self, name: str, until: Duration | datetime) -> None:
        await self._aperform(Sleep(name, until))

    def receive(
        self,
        signal: Signal[T],
        key: SignalKey,
        *,
        timeout: Duration | None = None,
        name: str | None = None,
    ) -> T:
        """Wait for the signal, which may have been sent already, or raise SignalTimeout."""
        value: T = self._perform(Receive(signal_step_name(signal, key, name), signal, key, timeout))
        return value

    async def areceive(
        self,
        signal: Signal[T],
        key: SignalKey,
        *,
        timeout: Duration | None = None,
        name: str | None = None,
    ) -> T:
        request = Receive(signal_step_name(signal, key, name), signal, key, timeout)
        value: T = await self._aperform(request)
        return value

    @overload
    def run(self, name: str, call: BatchOf[T]) -> BatchResults[T]: ...
    @overload
    def run(self, name: str, call: Enqueueable[Handle[T, Any]]) -> T: ...
    def run(self, name: str, call: Any) -> Any:
        """Enqueue a call or flow once, and wait for its result. Raises JobFailed if it has none."""
        return self._perform(RunChild(name, call))

    @overload
    async def arun(self, name: str, call: BatchOf[T]) -> BatchResults[T]: ...
    @overload
    async def arun(self, name: str, call: Enqueueable[Handle[T, Any]]) -> T: ...
    async def arun(self, name: str, call: Any) -> Any:
        return await self._aperform(RunChild(name, call))

    def _perform(self, request: StepRequest) -> Any:
        raise OxcartError(f"{self.task} cannot have steps, so {request.name!r} cannot be recorded")

    async def _aperform(self, request: StepRequest) -> Any:
        return self._perform(request)


def current_job() -> CurrentJob:
    try:
        return running.get()
    except LookupError:
        raise OxcartError(
            "current_job() was called outside a job; enqueue the task, "
            "or in a test call it inside `with box.job():`"
        ) from None


def encode_checkpoint(value: object) -> str:
    kind: Any = type(value)
    data = codec_for(kind, "a checkpoint").encode(value)
    return within_limit(data, MAX_CHECKPOINT_BYTES, "the checkpoint", is_fixed=True)


def decode_checkpoint(text: str, type: Any, default: Any) -> Any:
    codec = codec_for(type, "a checkpoint")
    try:
        return codec.decode(text) if text else default
    except CODING_ERRORS as error:
        raise InvalidValue(f"the checkpoint is no {type!r}: {describe(error)}") from None
