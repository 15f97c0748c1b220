"""Tasks whose handler takes many jobs in one call."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

from oxcart.client.app_context import AppContext
from oxcart.model.options import whole_number
from oxcart.model.units import duration_ms
from oxcart.registry.bulk import BulkOptions, check_parameters
from oxcart.store.contract.limits import PAGE
from oxcart.tasks.current_job import direct_items, running
from oxcart.tasks.task import Task, define

T = TypeVar("T")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
Direct_co = TypeVar("Direct_co", covariant=True)
T_handled = TypeVar("T_handled")

Results = Sequence[R | Exception]


class BulkTask(Task[[T], R_co, Direct_co]):
    """Each job has one item. Calling the task with a list runs the handler here and now."""

    if TYPE_CHECKING:

        def __call__(self, items: list[T], /, **resources: Any) -> Direct_co: ...  # type: ignore[override]

    else:

        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            if running.get(None) is None:
                return super().__call__(*args, **kwargs)
            first = next(iter(inspect.signature(self.definition.function).parameters))
            items = args[0] if args else kwargs.get(first)
            count = len(items) if isinstance(items, Sized) else None
            with _having_items(count):
                result = super().__call__(*args, **kwargs)
            return _awaited_with_items(result, count) if self.definition.is_async else result


@contextmanager
def _having_items(count: int | None) -> Iterator[None]:
    token = direct_items.set(count)
    try:
        yield
    finally:
        direct_items.reset(token)


async def _awaited_with_items(call: Awaitable[R], count: int | None) -> R:
    with _having_items(count):
        return await call


class Handler(Protocol[T_handled, R_co]):
    def __call__(self, items: list[T_handled], /) -> R_co: ...


class BulkTaskDecorator(Protocol):
    @overload
    def __call__(
        self, function: Handler[T, Coroutine[Any, Any, None]], /
    ) -> BulkTask[T, None, Coroutine[Any, Any, None]]: ...
    @overload
    def __call__(
        self, function: Handler[T, Coroutine[Any, Any, Results[R]]], /
    ) -> BulkTask[T, R, Coroutine[Any, Any, Results[R]]]: ...
    @overload
    def __call__(self, function: Handler[T, None], /) -> BulkTask[T, None, None]: ...
    @overload
    def __call__(self, function: Handler[T, Results[R]], /) -> BulkTask[T, R, Results[R]]: ...


def bulk_decorator(
    app_context: AppContext,
    size: int,
    wait: object,
    name: str | None,
    options: Mapping[str, object],
) -> Callable[[Any], Any]:
    bulk = BulkOptions(whole_number(size, "size", 1, PAGE), duration_ms(wait, "wait"))

    def decorate(function: Any) -> Any:
        if callable(function) and not isinstance(function, Task):
            check_parameters(function)
        definition = define(app_context, function, name, options).definition
        definition.bulk = bulk
        return functools.update_wrapper(BulkTask(app_context, definition), function, updated=())

    return decorate
