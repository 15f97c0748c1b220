"""Charges a timeout to a step that blocks the event loop, which therefore cannot do that itself.

The supervisor will kill the process, and knows nothing of steps. So a thread tells the store first.
"""

import threading
from contextlib import suppress
from time import sleep
from typing import TYPE_CHECKING

from oxcart.errors import StoreError

if TYPE_CHECKING:
    from oxcart.worker.workflows.workflow import Workflow

CHECK_EVERY = 0.25
"""Seconds. A supervisor waits four times as long past a timeout before it kills."""


class BlockedLoopWatch:
    """Its thread lasts only while there are passes to watch."""

    def __init__(self) -> None:
        self._workflows: set[Workflow] = set()
        self._lock = threading.Lock()
        self._has_thread = False

    def add(self, workflow: "Workflow") -> None:
        self._workflows.add(workflow)
        if not self._has_thread:
            self._start_if_needed()

    def discard(self, workflow: "Workflow") -> None:
        self._workflows.discard(workflow)

    def _start_if_needed(self) -> None:
        with self._lock:
            if self._workflows and not self._has_thread:
                threading.Thread(target=self._watch, name="oxcart-steps", daemon=True).start()
                self._has_thread = True

    def _watch(self) -> None:
        while True:
            sleep(CHECK_EVERY)
            if not (workflows := self._workflows.copy()):
                with self._lock:
                    self._has_thread = False
                self._start_if_needed()  # A pass may have been added since the copy.
                return
            for workflow in workflows:
                if workflow.blocks_past_timeout():
                    with suppress(StoreError):  # The next check tries again.
                        workflow.report_timeout()
                        self.discard(workflow)
