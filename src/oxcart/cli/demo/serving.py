"""`oxcart demo --serve`: the shop at work, under the dashboard."""

import secrets
import threading
from concurrent.futures import ThreadPoolExecutor

from oxcart.cli.demo.customers import keep_ordering
from oxcart.cli.demo.scratch import scratch_app
from oxcart.cli.demo.shop import build_app
from oxcart.web import create_app, sign_in_path
from oxcart.web.server import Server, listen


def serve_shop(port: int) -> None:
    with (
        listen("127.0.0.1", port) as listener,
        scratch_app(build_app) as scratch,
        ThreadPoolExecutor(1) as thread,
    ):
        token, stop = secrets.token_hex(20), threading.Event()
        web = create_app(scratch.app, tokens=token, hosts=())
        server = Server(web, listener)
        ordering = thread.submit(keep_ordering, scratch.app, stop)
        ordering.add_done_callback(lambda _: server.stop())
        try:
            print(
                "A make-believe shop is running its jobs; some fail on purpose.",
                f"Dashboard:  {server.url}{sign_in_path(web, token)}",
                f"API token:  {token}",
                "Ctrl-C stops it and leaves nothing behind.",
                sep="\n",
                flush=True,
            )
            server.run()
        finally:
            stop.set()
        ordering.result()
