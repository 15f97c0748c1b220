"""Pauses that let a SQLite file's other writers in.

SQLite has no queue for its lock: a waiting writer tries again every 100 ms, and usually gives up
after five seconds. Short transactions that follow each other closely would still lock it out.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

BUSY_SECONDS = 2.0
GAP_SECONDS = 0.11


class WriteGaps:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._active = 0
        self._idle_since = self._busy_since = time.monotonic()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Enclose a transaction. It starts only after the gap, if one is due."""
        with self._changed:
            self._changed.wait_for(lambda: not self._active or not self._gap_is_due())
            if self._gap_is_due():
                time.sleep(max(0, self._idle_since + GAP_SECONDS - time.monotonic()))
                self._busy_since = time.monotonic()
            self._active += 1
        try:
            yield
        finally:
            with self._changed:
                self._active -= 1
                self._idle_since = time.monotonic()
                self._changed.notify_all()

    def _gap_is_due(self) -> bool:
        return time.monotonic() > self._busy_since + BUSY_SECONDS
