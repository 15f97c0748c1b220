"""The FastAPI how-to, under real servers."""

import json
import os
import shlex
import socket
import subprocess
import sys
from urllib.request import Request, urlopen

import pytest

from tests.support.docs import code_blocks, write_files
from tests.support.waiting import wait_until

TOKEN = "a-token-for-this-test"
[GUNICORN] = code_blocks("how-to/fastapi.md", "sh")


@pytest.mark.parametrize(
    ("command", "processes", "publish"),
    [
        (GUNICORN.strip() + " --bind fd://{}", 2, "/orders/7/paid"),
        ("uvicorn site_starlette:site --fd {}", 1, "/jobs/v1/jobs"),
    ],
    ids=["fastapi under gunicorn", "starlette under uvicorn"],
)
def test_a_site_runs_jobs_and_shows_them(tmp_path, store_url, command, processes, publish):
    write_files("how-to/fastapi.md", tmp_path)
    listener = socket.create_server(("127.0.0.1", 0))

    def call(path, body=None):
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
        url = f"http://127.0.0.1:{listener.getsockname()[1]}{path}"
        with urlopen(
            Request(url, body and json.dumps(body).encode(), headers), timeout=60
        ) as reply:
            return reply.read().decode()

    with (
        listener,
        subprocess.Popen(
            [sys.executable, "-m", *shlex.split(command.format(listener.fileno()))],
            cwd=tmp_path,
            env=os.environ
            | {"OXCART_URL": store_url, "OXCART_TOKEN": TOKEN, "HOME": str(tmp_path)},
            pass_fds=[listener.fileno()],
        ) as server,
    ):
        try:
            answer = json.loads(call(publish, {"task": "send_receipt", "args": {"order_id": 7}}))
            job = answer if isinstance(answer, str) else answer["id"]
            wait_until(lambda: json.loads(call(f"/jobs/v1/jobs/{job}"))["result"] == "sent 7")
            wait_until(lambda: call("/jobs/v1/workers").count("in-process") == processes)
            assert 'href="/jobs/queues"' in call("/jobs/")
        finally:
            server.terminate()
