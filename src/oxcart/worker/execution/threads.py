"""The threads that run plain `def` handlers.

Work wakes one thread, which wakes the next only if work is left. So quick jobs are run in a row
by one thread, with no switching, and blocking ones get a thread each.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, Generic, TypeVar

from oxcart.errors import Interrupted
from oxcart.store.contract.interruption import this_thread

Work = TypeVar("Work")


def fulfil(work: tuple[Callable[[], Any], Future[Any]]) -> None:
    """Call the function for the future, unless that has been cancelled."""
    function, future = work
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)


class Threads(Generic[Work]):
    def __init__(self, run: Callable[[Work], None], at_exit: Callable[[], None]) -> None:
        """Each thread calls `at_exit` when it ends: after an interruption, or at `close`."""
        self._run = run
        self._at_exit = at_exit
        self._work: deque[Work] = deque()
        self._idle: list[threading.Lock] = []
        self._interrupted: set[int] = set()
        """These threads take no more work, since their thread-local state may be half changed."""
        self._lock = threading.Lock()
        self._waking = False
        self._closed = False

    def submit(self, work: Work) -> None:
        self._work.append(work)
        if not self._waking:
            self._wake_one()

    def interrupt(self, ident: int) -> None:
        """Raise `Interrupted` at that thread's next line of Python, so not in a blocking call."""
        import ctypes

        self._interrupted.add(ident)
        raise_in_thread = ctypes.pythonapi.PyThreadState_SetAsyncExc
        raise_in_thread(ctypes.c_ulong(ident), ctypes.py_object(Interrupted))

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().release()

    def _wake_one(self) -> None:
        with self._lock:
            if self._waking:
                return
            self._waking = True
            if self._idle:
                self._idle.pop().release()
                return
        try:
            # Daemons, so that a handler that never returns cannot keep the process alive.
            threading.Thread(target=self._serve, name="oxcart-job", daemon=True).start()
        except RuntimeError:
            # The system has no more threads. The work waits for one of those that exist.
            self._waking = False

    def _serve(self) -> None:
        this_thread.is_interruptible = True
        self._run_work()
        self._interrupted.discard(threading.get_ident())
        if self._work:
            self._wake_one()
        self._at_exit()

    def _run_work(self) -> None:
        gate, waiting, ident = threading.Lock(), self._work, threading.get_ident()
        gate.acquire()
        while True:
            self._waking = False
            while True:
                try:
                    work = waiting.popleft()
                except IndexError:
                    break
                if waiting and not self._waking:
                    self._wake_one()
                self._run(work)
                del work
                if ident in self._interrupted:
                    return
            with self._lock:
                if self._closed:
                    return
                self._idle.append(gate)
            gate.acquire()


class OneThread(Threads[Work]):
    """Runs all work on one existing thread, which calls whatever is sent to it."""

    def __init__(
        self,
        run: Callable[[Work], None],
        at_exit: Callable[[], None],
        send: Callable[[Callable[[], None]], None],
    ) -> None:
        super().__init__(run, at_exit)
        self._send = send

    def submit(self, work: Work) -> None:
        self._send(partial(self._run, work))

    def close(self) -> None:
        self._send(self._at_exit)
