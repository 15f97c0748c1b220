"""Things that handlers share, such as a database pool: opened once per worker process."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from oxcart.errors import ConfigError

T = TypeVar("T")
Provider = Callable[[], Any]

CLOSERS = ("aclose", "close", "dispose")


@dataclass(frozen=True)
class Provided:
    provider: Provider


@overload
def Resource(provider: Callable[[], AsyncIterator[T]]) -> T: ...
@overload
def Resource(provider: Callable[[], Iterator[T]]) -> T: ...
@overload
def Resource(provider: Callable[[], Awaitable[T]]) -> T: ...
@overload
def Resource(provider: Callable[[], Any]) -> Any: ...
def Resource(provider: Provider) -> Any:  # noqa: N802
    """A parameter's default that the worker fills with what `provider` returns or yields.

    A generator, with or without `@contextmanager`, is finished when the worker stops. Any other
    value is closed then, if it has `aclose`, `close` or `dispose`.
    """
    if not callable(provider):
        raise ConfigError(f"Resource({provider!r}) needs the function that makes it, uncalled")
    return Provided(provider)


class Resources:
    """Opens each provider when a job first needs it. One that fails is tried again next time."""

    def __init__(self, fakes: dict[Provider, Any] | None = None) -> None:
        self.opened: dict[Provider, Any] = dict(fakes or {})
        self._opening: dict[Provider, asyncio.Task[None]] = {}
        self._stack = AsyncExitStack()

    async def get(self, provider: Provider) -> Any:
        if provider not in self.opened:
            if provider not in self._opening or self._opening[provider].done():
                self._opening[provider] = asyncio.create_task(self._open(provider))
            # Jobs share the opening, so one that is cancelled must not cancel it.
            await asyncio.shield(self._opening[provider])
        return self.opened[provider]

    async def close(self) -> None:
        for opening in self._opening.values():
            opening.cancel()
        await self._stack.aclose()

    async def _open(self, provider: Provider) -> None:
        if inspect.isasyncgenfunction(provider):
            value: Any = asynccontextmanager(provider)()
        elif inspect.isgeneratorfunction(provider):
            value = contextmanager(provider)()
        else:
            value = provider()
        if inspect.isawaitable(value):
            value = await value
        inner = inspect.unwrap(provider)
        if inspect.isasyncgenfunction(inner) and isinstance(value, AbstractAsyncContextManager):
            value = await self._stack.enter_async_context(value)
        elif inspect.isgeneratorfunction(inner) and isinstance(value, AbstractContextManager):
            value = self._stack.enter_context(value)
        elif closers := [getattr(value, name) for name in CLOSERS if hasattr(value, name)]:
            self._stack.push_async_callback(_call, closers[0])
        self.opened[provider] = value


async def _call(close: Callable[[], object]) -> None:
    if inspect.isawaitable(result := close()):
        await result
