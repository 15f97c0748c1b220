"""Workers and producers as real processes, and what can befall them.

A fault takes a `random.Random`, and returns the runners whose jobs it may cause to run again.
"""

import itertools
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
CONCURRENCY = 50
STYLES = ("blocking", "async")
NOTICES_LOST_LEASE = 2.0
"""Seconds. A supervisor renews its leases twice a second."""


class Fleet:
    def __init__(self, directory, store, plan):
        self._directory = directory
        self._plan = plan
        self._environment = os.environ | {
            "OXCART_URL": store.url,
            "CHAOS_DIRECTORY": str(directory),
            "CHAOS_REPLICAS": str(store.replicas),
        }
        self._numbers = itertools.count()
        self.workers, self.producers = [], []
        self.faults = [
            *(self.kill_runner, self.kill_supervisor, self.kill_container, self.kill_producer),
            *(self.freeze_runner, self.freeze_supervisor, self.freeze_worker, self.freeze_producer),
        ]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.workers + self.producers:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def start(self):
        for _ in range(2):
            self._add_worker()
        for style in STYLES:
            self._add_producer(style)

    def require_alive(self):
        for process in self.workers + self.producers:
            assert process.poll() is None, f"{process.args} exited:\n{_tail(process)}"

    def stop_producers(self):
        (self._directory / "enough").touch()
        for process in self.producers:
            assert process.wait(120) == 0, _tail(process)
        self.producers.clear()

    def stop_workers(self):
        for process in self.workers:
            process.terminate()
        for process in self.workers:
            assert process.wait(120) == 0, _tail(process)

    def kill_runner(self, chance):
        runner = self._runner_of(chance.choice(self.workers))
        victims = _family(runner)
        runner.kill()
        return victims

    def kill_supervisor(self, chance):
        worker = self.workers.pop(chance.randrange(len(self.workers)))
        # Stopped first, so that it starts no runner after they are listed.
        worker.send_signal(signal.SIGSTOP)
        victims = _family(psutil.Process(worker.pid))
        worker.kill()
        worker.wait()
        self._add_worker()
        return victims

    def kill_container(self, chance):
        worker = self.workers.pop(chance.randrange(len(self.workers)))
        worker.send_signal(signal.SIGSTOP)
        victims = _family(psutil.Process(worker.pid))
        _signal_each(victims, signal.SIGKILL)
        worker.wait()
        self._add_worker()
        return victims

    def replace_killed_workers(self):
        """As Kubernetes does with a container that was killed for memory."""
        for worker in [worker for worker in self.workers if worker.poll() == -signal.SIGKILL]:
            self.workers.remove(worker)
            self._add_worker()

    def gone_processes(self):
        """Those that wrote to the ledger."""
        pids = [int(path.name.removeprefix("ledger-")) for path in self._directory.glob("ledger-*")]
        return {pid for pid in pids if not _is_alive(pid)}

    def kill_producer(self, chance):
        producer = self.producers.pop(chance.randrange(len(self.producers)))
        producer.kill()
        producer.wait()
        self._add_producer(producer.args[-1])

    def freeze_runner(self, chance):
        """Its supervisor keeps the lease, so nothing may run again."""
        self._freeze([self._runner_of(chance.choice(self.workers)).pid], chance)

    def freeze_supervisor(self, chance):
        worker = chance.choice(self.workers)
        return self._freeze([worker.pid], chance)

    def freeze_worker(self, chance):
        worker = chance.choice(self.workers)
        return self._freeze(_family(psutil.Process(worker.pid)), chance)

    def freeze_producer(self, chance):
        self._freeze([chance.choice(self.producers).pid], chance)

    def _freeze(self, pids, chance):
        leases = chance.choice([0.05, 0.2, 1.3])
        _signal_each(pids, signal.SIGSTOP)
        try:
            time.sleep(leases * self._plan.lease)
            family = _family(psutil.Process(pids[0]))
        finally:
            _signal_each(pids, signal.SIGCONT)
        return _with_latecomers(family) if leases > 1 else None

    def _runner_of(self, worker):
        """One that has run a job, since three runners that die at their start end the worker."""

        def working():
            runners = psutil.Process(worker.pid).children()
            return [r for r in runners if (self._directory / f"ledger-{r.pid}").exists()]

        return wait_until(working, 120, what=lambda: _tail(worker), interval=0.05)[0]

    def _add_worker(self):
        options = [f"--concurrency={CONCURRENCY}", f"--lease={self._plan.lease}"]
        worker = self._spawn("oxcart", "worker", self._plan.app, *options)
        self.workers.append(worker)
        # A worker that meets an outage at its start exits, as it should.
        wait_until(lambda: "ready:" in worker.log.read_text(), 120, what=lambda: _tail(worker))

    def _add_producer(self, style):
        name, rate = f"p{next(self._numbers)}", self._plan.rate / len(STYLES)
        self.producers.append(
            self._spawn("tests.chaos.producer", name, self._plan.seed, rate, style)
        )

    def _spawn(self, *arguments):
        log = self._directory / f"log-{next(self._numbers)}"
        with log.open("w") as output:
            command = [sys.executable, "-m", *map(str, arguments)]
            process = subprocess.Popen(
                command, cwd=ROOT, env=self._environment, stderr=output, process_group=0
            )
        process.log = log
        return process


def _family(process):
    return [process.pid, *(child.pid for child in process.children(recursive=True))]


def _with_latecomers(family):
    """Until a thawed supervisor learns that its lease is lost, and kills its runner, it may start
    processes for the suspects that it held when it was frozen."""
    found, deadline = set(family), time.monotonic() + NOTICES_LOST_LEASE
    while time.monotonic() < deadline:
        now = _family(psutil.Process(family[0]))
        if not any(map(_is_alive, family[1:])):
            break
        found.update(now)
        time.sleep(0.01)
    return found


def _is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _signal_each(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def _tail(process):
    return process.log.read_text()[-3000:]
