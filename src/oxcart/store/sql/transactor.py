"""Runs requests on one connection. Those that wait together share a transaction and its sync."""

import asyncio
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, Protocol, TypeVar

from oxcart.errors import StoreError, StoreUnavailable
from oxcart.store.contract.interruption import this_thread, wait_for
from oxcart.store.contract.store import Request
from oxcart.store.sql import forks

DEADLINE = 10.0
"""Seconds that a request may wait for its turn and for the write lock."""
_MOST_SHARED = 64
_THREAD_IDLE = 30.0
_LOOK_EVERY = 0.005
_jitter = random.SystemRandom()

Connection = TypeVar("Connection")


class CommitUnknown(StoreUnavailable):
    """The transaction may have committed, so none of its requests may be applied again."""


class Database(Protocol[Connection]):
    def connect(self) -> Connection: ...

    def disconnect(self, connection: Connection) -> Connection | None:
        """Returns the connection if it has to stay open."""

    def may_retry(self, error: Exception) -> bool:
        """Whether the error undid the transaction, and may soon pass."""

    def explain(self, error: Exception) -> Exception:
        """The error to raise in place of the driver's."""

    def stalled(self, seconds: float, last: Exception | None) -> StoreError:
        """The error for a request that has waited or been retried for this long."""


class _QueuedRequest:
    __slots__ = ("deadline", "done", "error", "future", "reply", "request", "settled")

    def __init__(self, request: Request[Any], future: "asyncio.Future[Any] | None" = None) -> None:
        self.request = request
        self.future = future
        self.done: SimpleQueue[None] | None = None
        """Set if a blocking caller waits for the shared thread."""
        self.deadline = time.monotonic() + DEADLINE
        self.settled = False
        self.reply: Any = None
        self.error: Exception | None = None


class Transactor(Generic[Connection]):
    """Async and interruptible callers share a thread. Others run the transaction themselves."""

    def __init__(
        self, database: Database[Connection], apply: Callable[[Connection, list[Any]], list[Any]]
    ) -> None:
        """`apply` applies requests in one transaction, and gives their replies."""
        self._database = database
        self._apply = apply
        self._connection: Connection | None = None
        self._reset()
        forks.watch(self)

    def _reset(self) -> None:
        self._waiting: deque[_QueuedRequest] = deque()
        self._connection_lock = threading.Lock()
        self._thread_lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._signals: SimpleQueue[bool] = SimpleQueue()

    def send(self, request: Request[Any]) -> Any:
        forks.notice_unannounced()
        call = _QueuedRequest(request)
        try:
            if this_thread.is_interruptible:
                call.done = SimpleQueue()
                self._hand_over(call)
                wait_for(call.done)
            else:
                self._run_here(call)
        finally:
            call.settled = True
        if call.error:
            raise call.error
        return call.reply

    def submit(self, request: Request[Any]) -> "asyncio.Future[Any]":
        forks.notice_unannounced()
        future = asyncio.get_running_loop().create_future()
        self._hand_over(_QueuedRequest(request, future))
        return future

    def close(self) -> None:
        forks.notice_unannounced()
        with self._thread_lock:
            thread, self._thread = self._thread, None
            self._signals.put(False)
            self._signals = SimpleQueue()
        if thread and thread is not threading.current_thread():
            thread.join(DEADLINE + 1)
        with self._connection_lock:
            self._disconnect()

    def pause(self) -> None:
        self._connection_lock.acquire()
        self._disconnect()

    def resume(self) -> None:
        self._connection_lock.release()

    def start_afresh(self) -> None:
        self._disconnect()
        self._reset()

    def _run_here(self, call: _QueuedRequest) -> None:
        self._waiting.append(call)
        while not call.settled:
            # Wait only briefly: the lock is not fair, and a thread that keeps it serves this
            # call too.
            if self._connection_lock.acquire(timeout=_LOOK_EVERY):
                try:
                    if not call.settled:
                        self._serve()
                finally:
                    self._connection_lock.release()
            elif not call.settled and time.monotonic() > call.deadline + 1:
                raise self._database.stalled(DEADLINE, None)

    def _hand_over(self, call: _QueuedRequest) -> None:
        self._waiting.append(call)
        with self._thread_lock:
            if self._signals.empty():
                self._signals.put(True)
            if not self._thread:
                thread = threading.Thread(
                    target=self._work, args=(self._signals,), name="oxcart-store", daemon=True
                )
                thread.start()
                self._thread = thread

    def _work(self, signals: SimpleQueue[bool]) -> None:
        while self._is_needed(signals):
            while self._waiting:
                with self._connection_lock:
                    self._serve()

    def _is_needed(self, signals: SimpleQueue[bool]) -> bool:
        try:
            return signals.get(timeout=_THREAD_IDLE)
        except Empty:
            with self._thread_lock:
                if signals.empty():
                    self._thread = None
                return not signals.empty()

    def _serve(self) -> None:
        calls: list[_QueuedRequest] = []
        try:
            while self._waiting and len(calls) < _MOST_SHARED:
                calls.append(self._waiting.popleft())
            self._settle(calls)
        finally:
            for call in calls:
                if not call.settled:
                    call.error = StoreUnavailable("the thread that ran the request was interrupted")
                    call.settled = True
            _wake_callers(calls)

    def _settle(self, calls: list[_QueuedRequest]) -> None:
        # SQLite's own busy handler sleeps up to 100 ms a time, which starves one of many writers.
        pause = 0.0002
        while calls := [call for call in calls if not _is_over(call)]:
            try:
                self._commit(calls)
            except Exception as error:
                if self._database.may_retry(error):
                    self._give_up_on_overdue(calls, error)
                    time.sleep(_jitter.uniform(pause / 2, pause))
                    pause = min(pause * 1.5, 0.004)
                elif len(calls) > 1 and not isinstance(error, CommitUnknown):
                    for call in calls:
                        self._settle([call])
                else:
                    for call in calls:
                        call.error = self._database.explain(error)
                        if call.error is not error:
                            call.error.__cause__ = error
                        call.settled = True

    def _commit(self, calls: list[_QueuedRequest]) -> None:
        if not self._connection:
            self._connection = self._database.connect()
        replies = self._apply(self._connection, [call.request for call in calls])
        for call, reply in zip(calls, replies, strict=True):
            call.reply = reply
            call.settled = True

    def _give_up_on_overdue(self, calls: list[_QueuedRequest], error: Exception) -> None:
        for call in calls:
            if time.monotonic() >= call.deadline:
                call.error = self._database.stalled(DEADLINE, error)
                call.settled = True

    def _disconnect(self) -> None:
        if self._connection:
            self._connection = self._database.disconnect(self._connection)


def _is_over(call: _QueuedRequest) -> bool:
    return call.settled or (call.future is not None and call.future.cancelled())


def _wake_callers(calls: list[_QueuedRequest]) -> None:
    by_loop: dict[asyncio.AbstractEventLoop, list[_QueuedRequest]] = {}
    for call in calls:
        if call.future:
            by_loop.setdefault(call.future.get_loop(), []).append(call)
        elif call.done:
            call.done.put(None)
    for loop, own in by_loop.items():
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(_resolve_in_loop, own)


def _resolve_in_loop(calls: list[_QueuedRequest]) -> None:
    for call in calls:
        if call.future and not call.future.done():
            if call.error:
                call.future.set_exception(call.error)
            else:
                call.future.set_result(call.reply)
