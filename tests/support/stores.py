"""Talking to a store directly, beneath the client and the worker."""

from pathlib import Path

from msgspec.structs import replace

from oxcart.model.plans import Jobs, JobSpec, NewFlow, Plan
from oxcart.model.records import Failure
from oxcart.store.contract.consume import Done, Exchange, Fetch, Outcome, Renew, Sweep
from oxcart.store.contract.enqueue import Add
from oxcart.store.contract.operate import Transition
from oxcart.store.contract.reads import (
    GetFlow,
    GetJob,
    ListFlows,
    ListJobs,
    ListQueues,
    ListSchedules,
)
from oxcart.store.postgres import PostgresStore
from oxcart.store.redis import RedisStore
from oxcart.store.sqlite import SqliteStore

START = 1_800_000_000_000
HOUR = 3_600_000
DAY = 24 * HOUR
FOR_EVER = 3650 * DAY


class Clock:
    def __init__(self, now=START):
        self.now = now

    def __call__(self):
        return self.now


def sqlite_path(url):
    return Path(url.removeprefix("sqlite:///")) if url.startswith("sqlite:") else None


def open_store(url, app="test", clock=None):
    if path := sqlite_path(url):
        return SqliteStore(path, app, clock=clock)
    if url.startswith("postgresql"):
        return PostgresStore(url, app, clock=clock)
    return RedisStore(url, app, clock=clock)


def pages(store, request):
    while True:
        page = store.send(request)
        yield page
        if not page.cursor:
            return
        request = replace(request, cursor=page.cursor)


def list_jobs(store, **filters):
    return [job for page in pages(store, ListJobs(**filters)) for job in page.jobs]


def list_flows(store, **filters):
    return [flow for page in pages(store, ListFlows(**filters)) for flow in page.flows]


def list_schedules(store, **filters):
    return [one for page in pages(store, ListSchedules(**filters)) for one in page.schedules]


def sweep_all(store):
    for _ in range(10_000):
        if not (swept := store.send(Sweep())).backlog:
            return swept
    raise AssertionError("The store's backlog does not end")


def jobs(*ids, queue="q", task="t", args="{}", **spec):
    return Jobs(JobSpec(queue, task, **spec), list(ids), [args] * len(ids))


def plan(*ids, **spec):
    return Plan([jobs(*ids, **spec)])


def flow(id, *members, kind="batch", **options):
    """Each member is an id or `jobs(...)`."""
    contents = [jobs(member) if isinstance(member, str) else member for member in members]
    return Plan(contents, NewFlow(id, kind, "name", **options))


def numbered(count, prefix="j"):
    return [f"{prefix}{number:05}" for number in range(count)]


class Driver:
    """Plays producer, consumer and operator, and remembers the claims that it was given."""

    def __init__(self, store, clock):
        self.store = store
        self.clock = clock
        self.send = store.send
        self.claims = {}
        self.bulk = {}
        self._joined = set()
        self._number = 0

    @property
    def now(self):
        return self.clock.now

    def wait(self, milliseconds):
        self.clock.now += milliseconds

    def sweep(self):
        return sweep_all(self.store)

    def add(self, *ids, **spec):
        return self.add_plans(plan(*ids, **spec))

    def add_plans(self, *plans):
        return self.send(Add(list(plans)))

    def join(self, consumer="h", lease=FOR_EVER, info=""):
        self._joined.add(consumer)
        return self.send(Renew(consumer, lease, info, join=True))

    def exchange(self, limit=1000, consumer="h", queues=None, exclude=(), **more):
        if consumer not in self._joined:
            self.join(consumer)
        self._number += 1
        fetch = Fetch(self._number, limit, queues, 0, [*exclude], self.bulk, **more)
        reply = self.send(Exchange(consumer, fetch=fetch))
        if reply.claims:
            for id, record in zip(reply.claims.ids, reply.claims.records, strict=True):
                self.claims[id] = consumer, self._number, record.queue, reply.now
        return reply

    def fetch(self, limit=1000, **options):
        claims = self.exchange(limit, **options).claims
        return claims.ids if claims else []

    def done(self, *ids, keep=HOUR, result="null", then=(), remark=""):
        """The jobs must be of one claim and queue. The first gets the hand-offs and remark."""
        consumer, claim, queue, started_at = self.claims[ids[0]]
        done = Done(queue, claim, started_at, keep, list(ids), [result] * len(ids))
        handoffs = {ids[0]: list(then)} if then else {}
        remarks = {ids[0]: remark} if remark else {}
        return self.send(Exchange(consumer, done=[done], handoffs=handoffs, remarks=remarks))

    def report(self, id, state, then=(), **fields):
        consumer, claim, _, _ = self.claims[id]
        outcomes, handoffs = [Outcome(id, claim, state, **fields)], {id: list(then)} if then else {}
        return self.send(Exchange(consumer, outcomes=outcomes, handoffs=handoffs))

    def retry(self, id, delay=0, **fields):
        error = Failure("Oops", "it failed", "line 1")
        return self.report(id, "delayed", delay=delay, error=error, **fields)

    def die(self, id, cause="t|Oops|here", **fields):
        error = Failure("Oops", "it failed", "line 1")
        return self.report(id, "dead", error=error, cause=cause, **fields)

    def run(self, *ids, **options):
        """Takes exactly these jobs, and has each succeed."""
        assert self.fetch() == list(ids)
        for id in ids:
            self.done(id, **options)

    def redrive(self, *ids, **options):
        return self.send(Transition("redrive", list(ids), **options))

    def cancel(self, *ids, **options):
        return self.send(Transition("cancel", list(ids), **options))

    def delete(self, *ids, **options):
        return self.send(Transition("delete", list(ids), **options))

    def job(self, id):
        return self.send(GetJob(id))

    def state(self, id):
        job = self.job(id)
        return job and job.state

    def flow(self, id):
        return self.send(GetFlow(id))

    def queue(self, name="q"):
        return next(queue for queue in self.send(ListQueues()) if queue.name == name)

    def counts(self, name="q"):
        return {state: count for state, count in self.queue(name).counts.items() if count}

    def listed(self, state="ready", **filters):
        return [job.id for job in list_jobs(self.store, queue="q", state=state, **filters)]
