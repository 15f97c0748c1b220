"""The facade that users hold. Nothing below it imports it."""

import inspect
import re
from collections.abc import (
    AsyncIterable,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, Unpack, overload

from oxcart.client.app_context import AppContext, HasAppContext
from oxcart.client.client import Client
from oxcart.client.handles import AnyHandle, Flow, Job
from oxcart.errors import ConfigError, JobNotFound
from oxcart.flows.schedule import Schedule, Timing, define_schedule
from oxcart.flows.topic import Topic
from oxcart.loading import importing_module, load_attribute
from oxcart.model.ids import is_id
from oxcart.model.limits import QueueOptions, changed_limits
from oxcart.model.options import (
    DefaultOptions,
    Rate,
    TaskOptions,
    checked_name,
    checked_task_options,
)
from oxcart.model.records import Limits
from oxcart.model.units import Duration
from oxcart.registry.registry import Registry
from oxcart.store.contract.store import Durability
from oxcart.store.encryption.keyring import Keyring
from oxcart.tasks.bulk_task import BulkTask, BulkTaskDecorator, Handler, Results, bulk_decorator
from oxcart.tasks.call import Call, Enqueueable
from oxcart.tasks.current_job import CurrentJob
from oxcart.tasks.enqueue_many import Enqueued, aenqueue_many, enqueue_many
from oxcart.tasks.limit import Limit
from oxcart.tasks.on_dead import register_on_dead
from oxcart.tasks.signals import Signal
from oxcart.tasks.task import Task, define

if TYPE_CHECKING:
    from oxcart.admin import Admin
    from oxcart.worker.in_process import InProcessWorker

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
H = TypeVar("H", bound=AnyHandle)
F = TypeVar("F", bound=Callable[..., Any])
M = TypeVar("M", bound=Callable[[CurrentJob], Iterator[None]])


class TaskDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Task[P, R, Coroutine[Any, Any, R]]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R, R]: ...


class App(HasAppContext):
    """A set of tasks and the store that keeps their jobs. Its name is its namespace there.

    The store is `url`, else OXCART_URL, else REDIS_URL, else a SQLite file in the user's data
    directory. `include` names the modules that a worker must import to know every task.
    `defaults` has options for the tasks that do not set them. With `encryption_keys`, else
    OXCART_ENCRYPTION_KEYS, values are stored encrypted with the first key.
    """

    def __init__(
        self,
        name: str,
        *,
        url: str | None = None,
        include: Iterable[str] = (),
        durability: Durability | None = None,
        defaults: DefaultOptions | None = None,
        encryption_keys: Sequence[str] | None = None,
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
            raise ConfigError(f"{name!r} is not an app's name; use letters, digits and any of _.-")
        if name in ("__main__", "__mp_main__"):
            raise ConfigError(
                f"{name!r} is the name only while this file runs as a script, so a worker would "
                "look for the jobs under another; give the app a fixed name, as in App('shop')"
            )
        if not isinstance(durability, Durability | None):
            raise ConfigError(f"durability={durability!r} must be Durability(replicas=, aof=)")
        if not isinstance(defaults, Mapping | None):
            raise ConfigError(f"defaults={defaults!r:.80} must be a dict, as in {{'attempts': 3}}")
        checked = checked_task_options(defaults or {}, DefaultOptions.__optional_keys__)
        self.name = name
        modules = [include] if isinstance(include, str) else include
        keyring = None if encryption_keys is None else Keyring(encryption_keys, "encryption_keys")
        client = Client(name, url, durability, keyring)
        self.app_context = AppContext(Registry(modules, checked), client)

    def __repr__(self) -> str:
        return f"<App {self.name}>"

    @overload
    def task(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Task[P, R, Coroutine[Any, Any, R]]: ...
    @overload
    def task(self, function: Callable[P, R], /) -> Task[P, R, R]: ...
    @overload
    def task(
        self, /, *, name: str | None = None, **options: Unpack[TaskOptions]
    ) -> TaskDecorator: ...
    def task(
        self, function: Any = None, /, *, name: str | None = None, **options: Unpack[TaskOptions]
    ) -> Any:
        """Make a task of an async or plain function."""
        if function is None:
            return lambda function: define(self.app_context, function, name, options)
        return define(self.app_context, function, name, options)

    @overload
    def bulk_task(
        self, function: Handler[T, Coroutine[Any, Any, None]], /
    ) -> BulkTask[T, None, Coroutine[Any, Any, None]]: ...
    @overload
    def bulk_task(
        self, function: Handler[T, Coroutine[Any, Any, Results[R]]], /
    ) -> BulkTask[T, R, Coroutine[Any, Any, Results[R]]]: ...
    @overload
    def bulk_task(self, function: Handler[T, None], /) -> BulkTask[T, None, None]: ...
    @overload
    def bulk_task(self, function: Handler[T, Results[R]], /) -> BulkTask[T, R, Results[R]]: ...
    @overload
    def bulk_task(
        self,
        /,
        *,
        size: int = 100,
        wait: Duration = 0.5,
        name: str | None = None,
        **options: Unpack[TaskOptions],
    ) -> BulkTaskDecorator: ...
    def bulk_task(
        self,
        function: Any = None,
        /,
        *,
        size: int = 100,
        wait: Duration = 0.5,
        name: str | None = None,
        **options: Unpack[TaskOptions],
    ) -> Any:
        """Make a task of a function that takes up to `size` jobs' items as a list.

        It returns a result or an Exception for each. A job waits at most `wait` for others.
        """
        if not (function is None or callable(function)):
            raise ConfigError("bulk_task takes its options by keyword: @app.bulk_task(size=100)")
        decorate = bulk_decorator(self.app_context, size, wait, name, options)
        return decorate if function is None else decorate(function)

    def limit(self, name: str, rate: Rate) -> Limit:
        """A rate that handlers acquire amounts of, across all tasks, queues and workers."""
        return Limit(self.app_context, name, rate)

    def declare(self, name: str, **options: Unpack[TaskOptions]) -> TaskDecorator:
        """Decorate a stub with the signature of a task whose code is elsewhere, to enqueue it."""

        def decorate(stub: Any) -> Any:
            return define(self.app_context, stub, name, options, runnable=False)

        return decorate

    def find_task(self, name: str) -> Task[..., Any, Any]:
        return Task(self.app_context, self.app_context.registry.find(name))

    def queue(self, name: str, **options: Unpack[QueueOptions]) -> None:
        """Set limits that hold across all workers. A queue without any needs no declaring."""
        queues = self.app_context.registry.queues
        queues[name] = changed_limits(queues.get(checked_name(name, "name"), Limits()), **options)
        self.app_context.registry.queue_sources[name] = importing_module()

    def schedule(self, name: str, call: Call[Any], **timing: Unpack[Timing]) -> Schedule:
        """Have workers enqueue the call at each tick of `cron=` or `every=`."""
        definition, schedules = define_schedule(call, **timing), self.app_context.registry.schedules
        if schedules.setdefault(checked_name(name, "name"), definition) != definition:
            raise ConfigError(f"the schedule {name!r} is declared twice, differently; rename one")
        self.app_context.registry.schedule_sources[name] = importing_module()
        return Schedule(self.app_context, name)

    def topic(self, name: str, message_type: type[R]) -> Topic[R]:
        return Topic(self.app_context, name, message_type)

    @overload
    def signal(self, name: str, value_type: type[R], *, keep: Duration = ...) -> Signal[R]: ...
    @overload
    def signal(
        self, name: str, value_type: None = None, *, keep: Duration = ...
    ) -> Signal[None]: ...
    @overload
    def signal(self, name: str, value_type: Any, *, keep: Duration = ...) -> Signal[Any]: ...
    def signal(
        self, name: str, value_type: Any = None, *, keep: Duration = timedelta(days=7)
    ) -> Signal[Any]:
        """Declare a fact that workflows can wait for. One that is sent stands for `keep`."""
        return Signal(self.app_context, name, value_type, keep)

    def middleware(self, generator: M) -> M:
        """Wrap each call of a handler in a generator that takes the job and yields once.

        It runs in the handler's own task or thread, and the handler's exception is raised at its
        `yield`. The first to be registered is the outermost.
        """
        if not inspect.isgeneratorfunction(inspect.unwrap(generator)):
            raise ConfigError(
                f"the middleware {generator.__name__} must be a plain generator, which serves "
                "async and plain handlers alike: `def middleware(job): ...; yield; ...`"
            )
        is_bare = inspect.isgeneratorfunction(generator)
        wrap: Any = contextmanager(generator) if is_bare else generator
        self.app_context.registry.middleware.append(wrap)
        return generator

    @overload
    def on_dead(self, handler: F, /) -> F: ...
    @overload
    def on_dead(self, /, **options: Unpack[TaskOptions]) -> Callable[[F], F]: ...
    def on_dead(self, handler: Any = None, /, **options: Unpack[TaskOptions]) -> Any:
        """Run `handler(job: JobInfo)` as a job whenever any job goes dead."""
        return register_on_dead(
            self.app_context.registry, self.app_context.registry.dead_handlers, handler, options
        )

    def enqueue_many(
        self, calls: Iterable[Enqueueable[H]], *, connection: object = None
    ) -> Enqueued[H]:
        """Enqueue calls or flows a page at a time. PartialEnqueue says how far it got.

        With a `connection`, here or on the calls, all or none are written in its transaction.
        """
        return enqueue_many(self.app_context, calls, connection)

    async def aenqueue_many(
        self,
        calls: Iterable[Enqueueable[H]] | AsyncIterable[Enqueueable[H]],
        *,
        connection: object = None,
    ) -> Enqueued[H]:
        return await aenqueue_many(self.app_context, calls, connection)

    def job(self, id: str) -> Job[Any]:
        return Job(self.app_context, _checked_id(id))

    def flow(self, id: str) -> Flow[Any]:
        return Flow(self.app_context, _checked_id(id))

    @cached_property
    def admin(self) -> "Admin":
        from oxcart.admin import Admin

        return Admin(self.app_context)

    def worker(
        self,
        *,
        queues: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
        concurrency: int = 20,
        grace: Duration = 25,
        lease: Duration = 30,
    ) -> "InProcessWorker":
        """A worker inside this process, for `async with`."""
        from oxcart.worker.in_process import InProcessWorker
        from oxcart.worker.settings import Settings

        settings = Settings.of(
            queues=queues, exclude=exclude, concurrency=concurrency, grace=grace, lease=lease
        )
        return InProcessWorker(self.app_context, settings)

    def close(self) -> None:
        """Close the connections to the store. They open again if they are needed."""
        self.app_context.client.close()


def _checked_id(id: object) -> str:
    if not isinstance(id, str) or not is_id(id):
        raise JobNotFound(f"{id!r:.80} is not an id; give the text in a handle's `id`")
    return id


def load_app(app_path: str) -> App:
    """The app at `module:attribute` or in a file, with the modules that it includes imported."""
    app = load_attribute(app_path, App)
    app.app_context.registry.load()
    return app
