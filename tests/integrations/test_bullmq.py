"""The bridge, against BullMQ itself on Node."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from oxcart import App
from tests.support.docs import write_files
from tests.support.programs import NODE_PACKAGES, require
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

COUNTING_APP = """
import os
from oxcart import App
from oxcart.bullmq import bridge

app = App("shop")

@app.task(keep=0)
def note(n: int):
    with open("seen", "a") as seen:
        seen.write(f"{n}\\n")

bridge(app, "numbers", {"note": note}, url=os.environ["BULLMQ_URL"], lock=1)
"""


@pytest.fixture
def node(redis_server, redis_url):
    program = require("node")
    require("bullmq")

    def run(command, queue, argument):
        script = Path(__file__).with_name("bullmq_side.cjs")
        words = [program, script, str(redis_server.port), command, queue, json.dumps(argument)]
        environment = os.environ | {"NODE_PATH": str(NODE_PACKAGES)}
        return json.loads(subprocess.check_output(words, env=environment, timeout=60))

    return run


@contextmanager
def worker(directory, store_url, bullmq_url):
    command = [sys.executable, "-m", "oxcart", "worker", "shop.py", "--lease=1"]
    environment = os.environ | {"OXCART_URL": store_url, "BULLMQ_URL": bullmq_url}
    with subprocess.Popen(command, cwd=directory, env=environment, process_group=0) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def test_the_how_to_carries_jobs_both_ways(node, tmp_path, sqlite_url, redis_url):
    write_files("how-to/bullmq.md", tmp_path)
    jobs = [
        {"name": "receipt", "data": {"order_id": 7}},
        {"name": "legacy-receipt", "data": {"orderId": 8}, "opts": {"delay": 50}},
        {"name": "reciept", "data": {}},
        {"name": "receipt", "data": {"order_id": "seven"}},
    ]
    node("add", "mail", jobs)
    with worker(tmp_path, sqlite_url, redis_url) as process:
        taken = node("take", "notifications", 2)
        assert sorted(data["orderId"] for _, data in taken) == [7, 8]
        wait_until(lambda: len(node("list", "mail", "failed")) == 2)
        process.terminate()
        assert process.wait(60) == 0
    unknown, misfit = sorted(node("list", "mail", "failed"))
    assert "did you mean 'receipt'" in unknown
    assert "'order_id' does not fit" in misfit
    app = App("shop", url=sqlite_url)
    assert {app.job(id).info().state for id in node("list", "mail", "completed")} == {"done"}
    app.close()


def test_a_kill_between_the_two_stores_loses_and_doubles_nothing(
    node, tmp_path, store_url, redis_server
):
    (tmp_path / "shop.py").write_text(COUNTING_APP)
    seen, app = tmp_path / "seen", App("shop", url=store_url)
    node("add", "numbers", [{"name": "note", "data": {"n": 0}}])
    with Proxy(redis_server.port) as proxy, worker(tmp_path, store_url, proxy.url):
        # The job crosses, runs and is removed, but BullMQ never hears that it is complete.
        proxy.swallow(b"returnvalue")
        wait_until(lambda: seen.exists() and not any(app.admin.counts().values()), 60)
    assert node("list", "numbers", "completed") == []

    node("add", "numbers", [{"name": "note", "data": {"n": n}} for n in range(1, 200)])
    with worker(tmp_path, store_url, redis_server.url):
        wait_until(lambda: len(node("list", "numbers", "completed")) == 200, 60)
        wait_until(lambda: not any(app.admin.counts().values()))
    assert sorted(map(int, seen.read_text().split())) == list(range(200))
    app.close()
