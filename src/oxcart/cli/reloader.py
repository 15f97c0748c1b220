"""Keeps a worker and a server running on the latest code that can be imported."""

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import watchfiles

log = logging.getLogger("oxcart.dev")

GRACE = 2
STOP_SECONDS = 15


class Reloader:
    """It never imports the app itself, so nothing in the app can end it."""

    def __init__(self, spec: str, listener: socket.socket) -> None:
        self._spec = spec
        self._listener = listener
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._stopping = threading.Event()

    def run(self, paths: list[Path]) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: self._stopping.set())
        logging.getLogger("watchfiles").setLevel(logging.WARNING)
        rounds = watchfiles.watch(
            *paths,
            watch_filter=watchfiles.PythonFilter(),
            stop_event=self._stopping,
            rust_timeout=100,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        try:
            # The first start waits for the first round, so that no edit falls before the watch.
            for turn, changes in enumerate(rounds):
                if changes:
                    log.info("%s changed; reloading", min(path for _, path in changes))
                if changes or not turn:
                    self._reload()
                self._notice_exits()
        finally:
            _stop(list(self._children.values()))

    def _reload(self) -> None:
        """Adopting imports the app, so it also shows whether the code is fit to run."""
        adopting = self._spawn("schedule", "adopt", self._spec, "--yes", quiet=True)
        while adopting.poll() is None:
            if self._stopping.wait(0.02):
                return _stop([adopting])
        if adopting.returncode:
            state = "the previous code goes on running" if self._children else "nothing is running"
            return log.error("%s; save a file to try again", state)
        _stop(list(self._children.values()))
        self._children = {
            "worker": self._spawn("worker", self._spec, f"--grace={GRACE}"),
            "server": self._spawn("serve", self._spec, f"--fd={self._listener.fileno()}"),
        }
        return None

    def _notice_exits(self) -> None:
        for name, child in list(self._children.items()):
            if child.poll() is not None:
                del self._children[name]
                log.error("the %s exited with %d; save a file to start it", name, child.returncode)

    def _spawn(self, *arguments: str, quiet: bool = False) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-m", "oxcart", *arguments],
            # Cached bytecode would hide an edit of the same length within the same second.
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL if quiet else None,
            pass_fds=[self._listener.fileno()] if arguments[0] == "serve" else [],
            # Ctrl-C reaches only this process, which signals each child once.
            process_group=0,
        )


def default_directory(spec: str) -> Path:
    file = Path(spec.partition(":")[0]).resolve()
    return file.parent if file.is_file() and not file.is_relative_to(Path.cwd()) else Path.cwd()


def _stop(children: list[subprocess.Popen[bytes]]) -> None:
    for child in children:
        child.terminate()
    for child in children:
        try:
            child.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
