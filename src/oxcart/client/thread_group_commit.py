"""Lets calls from several threads share a round trip, as `GroupCommit` does for coroutines."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from oxcart.store.contract.interruption import wait_for

Item = TypeVar("Item")
Answer = TypeVar("Answer")

THREAD_IDLE = 1.0
"""Seconds without a call after which the sending thread ends."""


class ThreadGroupCommit(Generic[Item, Answer]):
    """`send` takes as many items as fit in one request, and gives one answer for them all.

    It runs on a thread of its own, so that interrupting one caller does not affect the others.
    """

    def __init__(self, send: Callable[[Iterator[Item]], Answer]) -> None:
        self._send = send
        self._waiting: SimpleQueue[tuple[Item, SimpleQueue[Answer | Exception]]] = SimpleQueue()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def submit(self, item: Item) -> Answer:
        answers: SimpleQueue[Answer | Exception] = SimpleQueue()
        with self._lock:
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._work, name="oxcart-group", daemon=True)
                self._thread.start()
            self._waiting.put((item, answers))
        answer = wait_for(answers)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _work(self) -> None:
        while True:
            try:
                self._send_from(*self._waiting.get(timeout=THREAD_IDLE))
            except Empty:
                with self._lock:
                    if self._waiting.empty():
                        self._thread = None
                        return

    def _send_from(self, first: Item, its_answers: SimpleQueue[Answer | Exception]) -> None:
        callers = [its_answers]

        def items() -> Iterator[Item]:
            yield first
            with suppress(Empty):
                while True:
                    item, answers = self._waiting.get_nowait()
                    callers.append(answers)
                    yield item

        answer: Answer | Exception
        try:
            answer = self._send(items())
        except Exception as error:
            answer = error
        for answers in callers:
            answers.put(answer)
