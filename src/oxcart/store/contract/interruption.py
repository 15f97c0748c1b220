"""A worker stops a plain handler by raising an exception in its thread, at any line of Python.

Such a thread could be stopped while it holds a lock, or is halfway through others' requests. So
it hands shared work to another thread, and only waits for it.
"""

import threading
from queue import Empty, SimpleQueue
from typing import TypeVar

T = TypeVar("T")

_WAKE_EVERY = 0.05
"""Seconds. The exception is raised only when the thread wakes."""


class _ThisThread(threading.local):
    is_interruptible = False


this_thread = _ThisThread()


def wait_for(answers: SimpleQueue[T]) -> T:
    """Unlike a Future or an Event, a SimpleQueue has no lock that an interruption could leak."""
    while True:
        try:
            return answers.get(timeout=_WAKE_EVERY)
        except Empty:
            continue
