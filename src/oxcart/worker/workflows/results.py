"""What a step gives its handler. A function's return annotation decides how that is stored."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, Never, NoReturn, get_args, get_origin
from weakref import WeakKeyDictionary

from msgspec import Struct

from oxcart.errors import (
    ClaimLost,
    ConfigError,
    InvalidValue,
    MissingKey,
    StoreError,
    WorkflowError,
)
from oxcart.model.records import StoredStep
from oxcart.registry.codec import CODING_ERRORS, Codec, codec_for, describe
from oxcart.registry.signature import bound_class, is_secret, resolved_annotation
from oxcart.worker.claims.failures import secret_texts

if TYPE_CHECKING:
    from oxcart.worker.execution.attempt import Attempt

SUBJECT = "its result"
MISUSE = (WorkflowError, ConfigError, InvalidValue, ClaimLost, MissingKey, StoreError)
"""These end the job even if the handler catches everything, since it might take them for a
step's failure and make up for work that was done."""


class Pending(NamedTuple):
    """What a step gives when it cannot end on this pass."""

    step: StoredStep
    error: BaseException | None = None
    """What its function raised just now."""


class ResultType(Struct, frozen=True):
    codec: Codec
    is_secret: bool
    is_async: bool
    may_be_none: bool
    """The annotation is None or absent, so a result of None, the commonest, skips the codec."""


_known: WeakKeyDictionary[Any, ResultType] = WeakKeyDictionary()
_known_methods: WeakKeyDictionary[Any, WeakKeyDictionary[type, ResultType]] = WeakKeyDictionary()
"""By function and then by class, since a method that returns `Self` differs in each subclass."""


def result_type(function: Callable[..., Any]) -> ResultType:
    if isinstance(function, FunctionType):
        known = _known.get(function)
        if known is None:
            known = _known[function] = _result_type(function)
        return known
    if isinstance(function, functools.partial):
        return result_type(function.func)
    if isinstance(function, MethodType):
        return _method_result_type(function)
    return _result_type(function)


def _method_result_type(method: MethodType) -> ResultType:
    if not isinstance(method.__func__, FunctionType):
        return result_type(method.__func__)
    if (by_class := _known_methods.get(method.__func__)) is None:
        by_class = _known_methods[method.__func__] = WeakKeyDictionary()
    if (known := by_class.get(owner := bound_class(method))) is None:
        known = by_class[owner] = _result_type(method)
    return known


def _result_type(function: Callable[..., Any]) -> ResultType:
    inner = inspect.unwrap(function)
    if not (inspect.isroutine(inner) or isinstance(inner, type)):
        inner = type(inner).__call__
    written = getattr(inner, "__annotations__", {}).get("return", Any)
    returns = inner if isinstance(inner, type) else resolved_annotation(written, function, SUBJECT)
    if get_origin(returns) in (Awaitable, Coroutine):
        returns = get_args(returns)[-1]
    if returns in (NoReturn, Never):
        returns = None
    try:
        codec = codec_for(returns, SUBJECT)
    except TypeError:  # The annotation has a part that cannot be hashed.
        codec = Codec(returns, SUBJECT)
    is_async = inspect.iscoroutinefunction(function)
    return ResultType(codec, is_secret(returns), is_async, returns in (None, type(None), Any))


def decoded(attempt: "Attempt", step: StoredStep, codec: Codec) -> Any:
    try:
        value = codec.decode(step.value)
    except CODING_ERRORS as error:
        problem = "" if step.secret else f" ({describe(error)})"
        raise WorkflowError(
            f"the recorded value of the step {step.name!r} no longer fits its annotation{problem}; "
            "make the type accept it, or rename the step to run it again, and then redrive the job"
        ) from None
    if step.secret:
        attempt.secrets = secret_texts([value], attempt.secrets)
    return value
