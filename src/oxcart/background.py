"""Work that a commit sets off and must not wait for."""

import atexit
import os
import threading
from collections.abc import Callable
from functools import cache

from oxcart.worker.outages import Outage

WAIT_AT_EXIT = 2.0


class Background:
    """Runs one function at a time, on a thread that lives only while there is one to run.

    Of those that are waiting only the last is run, so each must do the work of all before it.
    """

    def __init__(self, activity: str) -> None:
        self.outage = Outage(activity)
        self._forget_thread()

    def _forget_thread(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._next: Callable[[], None] | None = None
        self._thread: threading.Thread | None = None

    def run(self, work: Callable[[], None]) -> None:
        if self._pid != os.getpid():
            self._forget_thread()
        with self._lock:
            self._next = work
            if self._thread is None:
                _wait_at_exit(self)
                thread = threading.Thread(target=self._serve, name="oxcart-outbox", daemon=True)
                try:
                    thread.start()
                    self._thread = thread
                except RuntimeError as error:  # No more threads, or the interpreter is exiting.
                    self.outage.failed(error)

    def wait(self, seconds: float) -> bool:
        """Says whether all has been run."""
        if thread := self._thread:
            thread.join(seconds)
        return self._thread is None

    def _serve(self) -> None:
        while True:
            with self._lock:
                work, self._next = self._next, None
                if work is None:
                    self._thread = None
                    return
            try:
                work()
            except Exception as error:
                self.outage.failed(error)
            else:
                self.outage.over()


@cache
def _wait_at_exit(background: Background) -> None:
    """So that a script which commits and ends has its jobs relayed."""
    atexit.register(background.wait, WAIT_AT_EXIT)
