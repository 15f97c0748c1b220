"""A web application on a real port."""

import threading
from contextlib import contextmanager

from oxcart.web.server import Server, listen
from tests.support.waiting import wait_until


@contextmanager
def running(web):
    """Serve it from a thread, and yield its URL."""
    server = Server(web, listen("127.0.0.1", 0))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        wait_until(lambda: server.started)
        yield server.url
    finally:
        server.stop()
        thread.join(30)
