"""Tells whether an exception can be raised in a thread now without harming other jobs.

Libraries survive an exception that comes from I/O. They do not survive one between taking a lock
and the `try` that releases it, or halfway through giving a connection back to its pool. Under
load, a thread is often at just such a place, since that is where it waits.
"""

import linecache
import sys
import threading
from dis import opname
from types import FrameType

SETUP_AND_CLEANUP = {"__enter__", "__exit__", "close", "release"}
RAISING_INSTRUCTIONS = ("CALL", "CACHE", "JUMP", "RESUME")
"""Python raises the exception at these. From any other it runs on, perhaps into an `__exit__`."""


def is_at_safe_point(thread: int) -> bool:
    frame = sys._current_frames().get(thread)
    if frame and (_is_taking_a_lock(frame) or not _raises_here(frame)):
        return False
    while frame:
        if frame.f_code.co_name in SETUP_AND_CLEANUP:
            return False
        frame = frame.f_back
    return True


def _is_taking_a_lock(frame: FrameType) -> bool:
    # The waits of `threading` are written to be interrupted, and may be long.
    if "acquire" not in frame.f_code.co_names or frame.f_globals is vars(threading):
        return False
    return ".acquire(" in linecache.getline(frame.f_code.co_filename, frame.f_lineno)


def _raises_here(frame: FrameType) -> bool:
    instruction = opname[frame.f_code.co_code[frame.f_lasti]]
    return any(kind in instruction for kind in RAISING_INSTRUCTIONS)
