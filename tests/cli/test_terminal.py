"""Real processes, on a real terminal or pipe."""

import os
import pty
import re
import signal
import termios
from contextlib import suppress

import psutil
import pytest

from tests.support.waiting import wait_until

pytestmark = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)


class Terminal:
    def __init__(self, spawn, command, columns=80):
        self._ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (24, columns))
        self.process = spawn(command, stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)
        self.seen = b""

    def read_until(self, text):
        while text not in self.seen:
            self.seen += os.read(self._ours, 4096)

    def type(self, text):
        os.write(self._ours, text)

    def finish(self):
        """The exit code, and all that was shown, without its colours."""
        with suppress(OSError):
            while data := os.read(self._ours, 4096):
                self.seen += data
        os.close(self._ours)
        return self.process.wait(), re.sub(r"\x1b\[[\d;]*m", "", self.seen.decode())


@pytest.mark.parametrize(("answer", "code", "left"), [(b"y\n", 0, 1), (b"\n", 1, 3)])
def test_only_the_jobs_that_were_agreed_to_are_changed(spawn, app, answer, code, left):
    mail = app.find_task("mail")
    mail.enqueue(), mail.enqueue()
    terminal = Terminal(spawn, "jobs purge APP --state ready")
    terminal.read_until(b"Purge 2 ready jobs? [y/N]")
    asked = app.admin.now()
    wait_until(lambda: app.admin.now() > asked)
    mail.enqueue()
    terminal.type(answer)
    assert terminal.finish()[0] == code
    assert app.admin.counts()["ready"] == left


def test_ctrl_c_at_the_question_is_quiet(spawn, app):
    app.find_task("mail").enqueue()
    terminal = Terminal(spawn, "jobs cancel APP")
    terminal.read_until(b"[y/N]")
    # Python misses a signal that lands between its prompt and its read.
    wait_until(lambda: psutil.Process(terminal.process.pid).status() == psutil.STATUS_SLEEPING)
    terminal.process.send_signal(signal.SIGINT)
    assert terminal.finish() == (130, "Cancel 1 unfinished job? [y/N] ")


def test_a_table_fits_the_terminal_and_keeps_ids_whole(spawn, app, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    job = app.find_task("charge").enqueue(1, note="long " * 50)
    _, row = Terminal(spawn, "jobs list APP", columns=72).finish()[1].splitlines()
    assert (row[: len(job.id)], len(row), row[-1]) == (job.id, 72, "…")


@pytest.mark.parametrize("form", ["", "--json"])
def test_a_closed_pipe_is_quiet(spawn, app, form):
    app.enqueue_many(app.find_task("charge").call(n, note="x" * 150) for n in range(1500))
    process = spawn(f"jobs list APP --all {form}")
    process.stdout.readline()
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 128 + signal.SIGPIPE)
