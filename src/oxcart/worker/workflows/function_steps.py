"""A step that calls a function: trying it, and recording its result or its failure."""

import logging
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from oxcart.errors import (
    ConfigError,
    InvalidValue,
    PutAside,
    Retry,
    Snooze,
    StepFailed,
    Stop,
    is_final,
    unwrapped,
)
from oxcart.model.records import Failure, StoredStep
from oxcart.model.retry import requested_wait_ms
from oxcart.registry.codec import within_limit
from oxcart.store.contract.steps import StepWrite
from oxcart.tasks.steps import CallFunction
from oxcart.worker.claims import outcomes
from oxcart.worker.claims.failures import describe_failure
from oxcart.worker.claims.job_log import write_line
from oxcart.worker.workflows.branches import RunningStep, running_step
from oxcart.worker.workflows.results import SUBJECT, Pending, ResultType, decoded, result_type
from oxcart.worker.workflows.step_io import StepIO

if TYPE_CHECKING:
    from oxcart.worker.execution.attempt import Attempt
    from oxcart.worker.workflows.workflow import Workflow

_NO_ANNOTATION = (
    "A model or a dataclass is stored by the function's return annotation, and this function has "
    "none; in place of a lambda, pass the function and then its arguments"
)


async def call_function(workflow: "Workflow", io: StepIO, call: CallFunction) -> Any:
    history, attempt, name = workflow.history, workflow.attempt, call.name
    step = history.use(name, "step")
    if not callable(call.function):
        raise _not_a_function(call)
    returns = result_type(call.function)
    if step is None or history.is_cleared(step):
        step = history.begin(name, "step", attempt.store_time())
    elif step.state not in ("waiting", "retrying") or step.deadline > attempt.store_time():
        return _result_of(workflow, step, returns)
    step.deadline = 0
    if attempt.claim.metadata.counters and _charge_timeouts(attempt, step):
        return _result_of(workflow, await workflow.record(io, workflow.write(step)), returns)
    try:
        token = running_step.set(RunningStep(attempt.id, name, step.failures + 1))
        workflow.running[name] = step.failures
        try:
            if workflow.app_context.registry.step_observers:
                value = await _observed(workflow, io, call, returns)
            else:
                value = await io.call(attempt, call, returns.is_async)
        finally:
            del workflow.running[name]
            running_step.reset(token)
    except PutAside:
        # Other branches may finish their steps first. The attempt's reservations set the delay.
        return Pending(step, Snooze(0))
    except Exception as raised:
        cause = unwrapped(raised)
        if isinstance(cause, Stop):
            raise
        if isinstance(cause, Snooze):
            return Pending(step, cause)
        write = _failure_write(workflow, step, cause)
    else:
        value = _finish(workflow, step, value, returns)
        write = workflow.write(step)
        stored = workflow.recorded(write, await io.record(write))
        is_as_sent = stored is step and not step.secret
        return value if is_as_sent else _result_of(workflow, stored, returns)
    return _result_of(workflow, await workflow.record(io, write), returns, cause)


async def _observed(
    workflow: "Workflow", io: StepIO, call: CallFunction, returns: ResultType
) -> Any:
    with ExitStack() as stack:
        for observer in workflow.app_context.registry.step_observers:
            stack.enter_context(observer(workflow.attempt, call.name))
        return await io.call(workflow.attempt, call, returns.is_async)


def _not_a_function(call: CallFunction) -> ConfigError:
    if close := getattr(call.function, "close", None):
        close()  # Python would warn that the coroutine was never awaited.
    return ConfigError(
        f"{call.function!r:.80} is not a function; pass the function and then its arguments, "
        f"as in step({call.name!r}, charge, order_id)"
    )


def _charge_timeouts(attempt: "Attempt", step: StoredStep) -> bool:
    """Count the step's timeouts among its failures. Returns whether the last attempt was one."""
    timeouts = attempt.claim.counters.step_timeouts.get(step.name, 0)
    step.failures = max(step.failures, timeouts)
    is_spent = step.failures == timeouts and timeouts >= attempt.rules.attempts
    if is_spent:
        failure = outcomes.timeout_failure(attempt.rules)
        step.state, step.value = "failed", f"{failure.type}: {failure.message}"
    return is_spent


def _result_of(
    workflow: "Workflow", step: StoredStep, returns: ResultType, cause: BaseException | None = None
) -> Any:
    if step.state == "done":
        if step.value == "null" and returns.may_be_none:
            return None
        return decoded(workflow.attempt, step, returns.codec)
    if step.state == "failed":
        raise workflow.history.raising(StepFailed(step.name, step.value), step) from cause
    return Pending(step, cause)


def _finish(workflow: "Workflow", step: StoredStep, value: object, returns: ResultType) -> Any:
    """Give the step its result. Returns the value as a later pass would read it."""
    attempt, text = workflow.attempt, "null"
    workflow.require_running()  # It may have swallowed an interruption with its work half done.
    if value is not None or not returns.may_be_none:
        try:
            data, value = returns.codec.round_trip(value, returns.is_secret)
        except InvalidValue as error:
            if returns.codec.annotation is not Any:
                raise
            raise InvalidValue(f"{error}. {_NO_ANNOTATION}") from None
        text = within_limit(data, attempt.rules.max_bytes, SUBJECT)
        workflow.history.require_room(step.name, len(data))
    step.state, step.value, step.secret = "done", text, returns.is_secret
    # The next step's start is on this clock, which lags the store's, and must not come earlier.
    step.finished_at = attempt.store_time()
    return value


def _failure_write(workflow: "Workflow", step: StoredStep, error: BaseException) -> StepWrite:
    attempt, rules = workflow.attempt, workflow.attempt.rules
    workflow.require_running()  # An interrupted function may have raised anything.
    failure, _ = describe_failure(error, attempt.secrets)
    step.failures += 1
    step.value = f"{failure.type}: {failure.message}"
    write = workflow.write(step)
    write.error = Failure(
        failure.type,
        f"in the step {step.name!r}: {failure.message}",
        failure.traceback,
        step.failures,
    )
    if is_final(error) or not rules.retries(error) or step.failures >= rules.attempts:
        step.state, level, fate = "failed", logging.ERROR, "for the last time"
    else:
        after = error.after if isinstance(error, Retry) else None
        wait = requested_wait_ms(after, attempt.store_time())
        write.delay = rules.backoff.wait_ms(step.failures) if wait is None else wait
        step.state, level, fate = "retrying", logging.WARNING, f"next in {write.delay / 1000:.1f} s"
    text = f"attempt {step.failures} of the step {step.name!r} failed, {fate}: {step.value}"
    write_line(level, attempt.claim, text, after=f"\n{failure.traceback}")
    return write
