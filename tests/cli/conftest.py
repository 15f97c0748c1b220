import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from oxcart.cli import main
from tests.cli import shop
from tests.support.waiting import await_until

ROOT = Path(__file__).parents[2]


class Result(NamedTuple):
    code: int
    out: str
    err: str

    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def complaint(self):
        """The one line of a command that failed."""
        assert self.code != 0
        assert self.out == ""
        [line] = self.err.splitlines()
        assert line.startswith("oxcart: ")
        return line


def words_of(command, more):
    return ["tests.cli.shop:build" if word == "APP" else word for word in command.split()] + [*more]


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("OXCART_URL", "REDIS_URL", "FORCE_COLOR", "TTY_COMPATIBLE", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def app(store_url, monkeypatch):
    monkeypatch.setenv("OXCART_URL", store_url)
    app = shop.build()
    yield app
    app.close()


@pytest.fixture
def work(app):
    """Runs the jobs that are ready."""

    async def drain():
        async with app.worker():
            await await_until(lambda: not ((c := app.admin.counts())["ready"] or c["running"]))

    return lambda: asyncio.run(drain())


@pytest.fixture
def oxcart(capsys):
    """Runs a command in this process. APP stands for the shop."""

    def run(command, *more):
        capsys.readouterr()
        code = main(words_of(command, more))
        return Result(code, *capsys.readouterr())

    return run


@pytest.fixture
def spawn(tmp_path_factory):
    """Starts a command as a real process, in a process group of its own."""
    processes = []
    # Compiled once for all of them, wherever the checkout is and whatever the environment says.
    cache = {
        "PYTHONPYCACHEPREFIX": str(tmp_path_factory.getbasetemp() / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
    }

    def start(command, *more, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        defaults = pipes | {"cwd": ROOT, "env": os.environ | cache, "process_group": 0}
        line = [sys.executable, "-m", "oxcart", *words_of(command, more)]
        processes.append(subprocess.Popen(line, **defaults | options))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()
