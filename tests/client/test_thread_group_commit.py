import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from oxcart.client import thread_group_commit
from oxcart.client.thread_group_commit import ThreadGroupCommit
from tests.support.waiting import wait_until

PATIENCE = 10


class HeldRequest:
    """Takes three items at most, and answers the first request only when told to."""

    def __init__(self):
        self.has_begun, self.may_end = threading.Event(), threading.Event()

    def __call__(self, items):
        taken = list(islice(items, 3))
        self.has_begun.set()
        assert self.may_end.wait(PATIENCE)
        if "bad" in taken:
            raise ValueError("refused")
        return taken


def submit_behind_one(items):
    send, calls = HeldRequest(), []
    group = ThreadGroupCommit(send)
    with ThreadPoolExecutor(len(items) + 1) as pool:
        first = pool.submit(group.submit, "first")
        assert send.has_begun.wait(PATIENCE)
        for item in items:
            calls.append(pool.submit(group.submit, item))
            wait_until(lambda: group._waiting.qsize() == len(calls))
        send.may_end.set()
    assert first.result() == ["first"]
    return calls


def test_calls_that_wait_share_the_next_requests():
    answers = [call.result() for call in submit_behind_one("abcd")]
    assert answers == [["a", "b", "c"]] * 3 + [["d"]]


def test_an_error_reaches_only_the_callers_in_its_request():
    *failed, last = submit_behind_one(["a", "bad", "c", "d"])
    for call in failed:
        with pytest.raises(ValueError, match="refused"):
            call.result()
    assert last.result() == ["d"]


def test_the_thread_ends_when_idle_and_a_later_call_starts_another(monkeypatch):
    monkeypatch.setattr(thread_group_commit, "THREAD_IDLE", 0.001)
    group = ThreadGroupCommit(lambda items: (list(items), threading.current_thread()))
    for item in "abc":
        taken, thread = group.submit(item)
        thread.join(PATIENCE)
        assert (taken, thread.is_alive()) == ([item], False)
