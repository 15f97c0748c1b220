"""`oxcart worker`: a process that runs no user code, and keeps runners going."""

import asyncio
import logging
import os
import signal
import threading
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from typing import NoReturn

from oxcart.client.client import Client
from oxcart.client.consumer_info import describe_queues
from oxcart.errors import ConfigError, OxcartError
from oxcart.store.encryption import guard
from oxcart.store.encryption.keyring import is_turned_off
from oxcart.store.proxy import serve_proxy
from oxcart.worker.claims.lease import Lease
from oxcart.worker.claims.suspect_limit import SuspectLimit
from oxcart.worker.logs import process_logging
from oxcart.worker.outages import until_answered
from oxcart.worker.processes.event_loop import loop_runner
from oxcart.worker.processes.isolation import Launcher
from oxcart.worker.processes.messages import Go, Hello
from oxcart.worker.processes.output import flush_output
from oxcart.worker.processes.process_slot import ProcessSlot
from oxcart.worker.processes.supervised import KILL_MARGIN
from oxcart.worker.processes.supervised_runner import SupervisedRunner
from oxcart.worker.settings import Settings

log = logging.getLogger("oxcart.worker")

# With KILL_MARGIN, these stay within the 6 seconds past the grace that the docs promise.
HAND_BACK_MARGIN = 1.2
CLOSE_MARGIN = 0.1


def supervise(app_path: str, settings: Settings) -> None:
    """Serve the app until a signal or the end of a burst."""
    with (
        process_logging(settings.log_format, settings.log_level),
        closing(Supervisor(app_path, settings)) as supervisor,
        loop_runner() as loop,
    ):
        loop.run(supervisor.run())
    log.info("stopped")


class Supervisor:
    def __init__(self, app_path: str, settings: Settings) -> None:
        self._settings = settings
        suspect_limit = SuspectLimit(settings.processes, self._without_runners)
        launcher = Launcher(app_path, settings, suspect_limit)
        self._slots = [
            ProcessSlot(launcher, self._admit, self._fail) for _ in range(settings.processes)
        ]
        self._client: Client | None = None
        self._proxy = ""
        self._stack = AsyncExitStack()
        self._opening = asyncio.Lock()
        self._has_served = False
        self._stopping = False
        self._failure: BaseException | None = None
        self._deadline = asyncio.Timeout(None)
        self._exit_timer: threading.Timer | None = None

    @property
    def _runners(self) -> dict[SupervisedRunner, asyncio.Task[None]]:
        return {runner: task for slot in self._slots for runner, task in slot.runners.items()}

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._on_signal)
        loop.add_signal_handler(signal.SIGTSTP, self._suspend)
        async with self._stack:
            try:
                async with self._deadline:
                    await asyncio.gather(*(slot.run() for slot in self._slots))
            except TimeoutError:
                log.warning("the store did not answer; held jobs return when their lease ends")
                for task in self._runners.values():
                    task.cancel()
            self._limit_closing()
        if self._failure:
            raise self._failure

    def close(self) -> None:
        """Call this once the loop has closed."""
        if self._exit_timer:
            self._exit_timer.cancel()

    def _limit_closing(self) -> None:
        """Closing the store or the loop waits for threads that may be waiting for the store."""
        if deadline := self._deadline.when():
            left = max(deadline - asyncio.get_running_loop().time(), 0)
            self._exit_timer = threading.Timer(left + CLOSE_MARGIN, self._exit_now)
            self._exit_timer.start()

    def _exit_now(self) -> NoReturn:
        if self._failure:
            log.error("%s", self._failure)
        log.info("stopped without closing the store")
        flush_output()
        os._exit(1 if self._failure else 0)

    def _on_signal(self) -> None:
        grace = 0 if self._stopping else self._settings.grace
        if grace:
            log.info(
                "stopping: jobs have %g s to finish; signal again to hand them back now", grace
            )
        self._stop(grace)

    def _suspend(self) -> None:
        """Ctrl-Z reaches only this process, and runners must not go on with no lease renewed."""
        for runner in self._runners:
            runner.send_signal(signal.SIGSTOP)
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)  # Returns at `fg` or `bg`.
        signal.signal(signal.SIGTSTP, handler)
        for runner in self._runners:
            runner.send_signal(signal.SIGCONT)

    def _stop(self, grace: float) -> None:
        self._stopping = True
        for slot in self._slots:
            slot.stop(grace)
        deadline = asyncio.get_running_loop().time() + grace + KILL_MARGIN + HAND_BACK_MARGIN
        with suppress(RuntimeError):  # It has expired, or the runners have all gone.
            self._deadline.reschedule(min(deadline, self._deadline.when() or deadline))

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._stop(self._settings.grace)

    @asynccontextmanager
    async def _without_runners(self) -> AsyncIterator[None]:
        """Idle runners exit too, so that a suspect has all of the worker's memory."""
        try:
            for slot in self._slots:
                slot.pause()
            while any(slot.live_runners for slot in self._slots):
                await asyncio.sleep(0.05)
            yield
        finally:
            for slot in self._slots:
                slot.resume()

    async def _admit(self, hello: Hello) -> tuple[Client, Lease, Go]:
        client = await self._open(hello)
        lease = Lease(client.store, self._settings.lease, hello.info)

        async def join() -> None:
            if not (hello.has_key or is_turned_off()) and await client.store.asend(guard.IS_MARKED):
                raise guard.refusal()
            await lease.join()

        # A store that is down at the start is a mistake to report; later it is an outage.
        await (until_answered(join) if self._has_served else join())
        if not self._has_served:
            self._has_served = True
            queues = describe_queues(self._settings.queues, self._settings.exclude)
            tasks = len(hello.info.tasks)
            log.info("ready: %d task%s; queues: %s", tasks, "" if tasks == 1 else "s", queues)
            if not tasks:
                log.warning("the app has no tasks; list their modules in App(include=...)")
        store = client.store
        return client, lease, Go(lease.consumer, self._proxy, store.location, store.capabilities)

    async def _open(self, hello: Hello) -> Client:
        async with self._opening:
            if self._client is None:
                client = Client(hello.app, hello.url, None)
                if not client.store.capabilities.is_persistent:
                    raise ConfigError(
                        "memory:// is private to one process, so this worker would see no job; "
                        "use `async with app.worker():`, or another store"
                    )
                self._stack.callback(client.close)
                if client.store.capabilities.needs_proxy:
                    # Runners encrypt and decrypt for themselves.
                    proxy = serve_proxy(client.raw_store)
                    self._proxy = await self._stack.enter_async_context(proxy)
                self._client = client
        if (hello.app, hello.url) != (self._client.app, self._client.url):
            raise OxcartError("the app's name or store has changed on disk; start the worker again")
        return self._client
