"""Notices an `Interrupted` that Python has ignored, as it does in a finalizer."""

import sys
import threading

from oxcart.errors import Interrupted

ignored_in: set[int] = set()
"""The threads whose handlers must be interrupted again."""


class _Hook:
    def __init__(self) -> None:
        self._previous = sys.unraisablehook

    def __call__(self, unraisable: "sys.UnraisableHookArgs") -> None:
        if unraisable.exc_type is Interrupted:
            ignored_in.add(threading.get_ident())
        else:
            self._previous(unraisable)


def watch_for_ignored() -> None:
    if not isinstance(sys.unraisablehook, _Hook):
        sys.unraisablehook = _Hook()
