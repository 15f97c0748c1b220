"""Waiting for a condition, so that tests need no fixed sleeps."""

import asyncio
import inspect
import time


def wait_until(predicate, timeout=30, *, what=None, ignoring=(), interval=0.01):
    """Call `predicate` until it returns something true, and return that.

    Exceptions of the types in `ignoring` count as "not yet". `what` names the condition in the
    failure; a function is called then, so that it can describe the state at that moment.
    """
    deadline = time.monotonic() + timeout
    while True:
        # Read first: on a stalled machine the predicate still gets a try after the deadline.
        last_try = time.monotonic() >= deadline
        try:
            seen = predicate()
        except ignoring as error:
            seen = error
        else:
            if inspect.isawaitable(seen):
                raise TypeError("The predicate returned an awaitable; use await_until")
            if seen:
                return seen
        if last_try:
            raise _gave_up(predicate, timeout, what, seen)
        time.sleep(interval)


async def await_until(predicate, timeout=30, *, what=None, ignoring=(), interval=0.01):
    """`wait_until` for coroutines. The predicate may be plain or async."""
    deadline = time.monotonic() + timeout
    while True:
        last_try = time.monotonic() >= deadline
        try:
            seen = predicate()
            if inspect.isawaitable(seen):
                seen = await seen
        except ignoring as error:
            seen = error
        else:
            if seen:
                return seen
        if last_try:
            raise _gave_up(predicate, timeout, what, seen)
        await asyncio.sleep(interval)


def _gave_up(predicate, timeout, what, seen):
    condition = what() if callable(what) else what or _source_of(predicate)
    return AssertionError(f"Waited {timeout} s for: {condition}\nLast seen: {seen!r}")


def _source_of(predicate):
    try:
        return " ".join(inspect.getsource(predicate).split())
    except (OSError, TypeError):
        return repr(predicate)
