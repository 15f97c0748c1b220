"""All three stores get the same random requests, and must give the same replies and show the same.

OXCART_MODEL_EXAMPLES=2000 runs a long search with a new seed.
"""

import os
import tempfile
from contextlib import ExitStack, closing
from random import Random

import pytest
from hypothesis import HealthCheck, Phase, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test
from msgspec.structs import replace

from oxcart.admin.move import move
from oxcart.model.plans import NewFlow, Plan
from oxcart.model.records import END_STATES, LogLine, Metadata, StoredSchedule, Window
from oxcart.store.contract.consume import (
    Announce,
    Bulk,
    Done,
    Exchange,
    Exchanged,
    Fetch,
    Held,
    Leave,
    Outcome,
    ProgressUpdate,
    Renew,
    Renewed,
    Suspension,
    Sweep,
)
from oxcart.store.contract.enqueue import Add, Added, Stage
from oxcart.store.contract.operate import Configure, Erase, ReserveKey, Transition
from oxcart.store.contract.rate_limits import Acquire, Hold
from oxcart.store.contract.reads import (
    CountStartable,
    GetMetrics,
    IsKeyReserved,
    ListQueues,
    ListUnannounced,
)
from oxcart.store.contract.schedules import (
    Advance,
    NewRun,
    PauseSchedule,
    RegisterRelease,
    SaveSchedules,
    Tick,
)
from oxcart.store.contract.steps import RecordSteps
from tests.store.model.random_requests import QUEUES, SPANS, TEXTS, RandomRequests
from tests.support.leaks import assert_no_leaks, leftovers
from tests.support.snapshots import Snapshot
from tests.support.stores import DAY, FOR_EVER, HOUR, Clock, open_store

UNFINISHED = ("delayed", "blocked", "ready", "running")
CONSUMERS = ["one", "one", "two"]
WITHOUT_SYNCS = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
"""Thousands of commits take most of a minute on a slow disk."""
LONG_SEARCH = int(os.environ.get("OXCART_MODEL_EXAMPLES", 0))


def comparable(reply):
    """Without the differences that the contract allows."""
    match reply:
        case Added():
            reply.existing.sort()
        case Renewed():
            reply.cancelled.sort()
        case Exchanged(claims=claims) if claims:
            claims.metadata = {id: one for id, one in claims.metadata.items() if one != Metadata()}
    return reply


class Stores(RuleBasedStateMachine):
    def __init__(self, *server_urls):
        super().__init__()
        self.resources = ExitStack()
        directory = self.resources.enter_context(tempfile.TemporaryDirectory(dir=WITHOUT_SYNCS))
        self.urls = [f"sqlite:///{directory}/jobs.db", *server_urls]
        self.clock = Clock()
        self.app = "model"
        self.stores = [self.open(url) for url in self.urls]
        self.make = RandomRequests()
        self.claim = 0
        self.tickets = [0]
        self.sound = True
        self.send(Erase())
        self.join_consumers()
        self.look()

    def open(self, url):
        return self.resources.enter_context(closing(open_store(url, self.app, self.clock)))

    def join_consumers(self):
        for consumer in sorted(set(CONSUMERS)):
            self.send(Renew(consumer, FOR_EVER, join=True))

    def send(self, request):
        while self.make.stages:
            self.send_alone(Stage(*self.make.stages.pop()))
        return self.send_alone(request)

    def send_alone(self, request):
        note(f"{self.clock.now}: {request}".replace("x" * 4097, "xxx..."))
        sqlite, redis, postgres = (comparable(store.send(request)) for store in self.stores)
        assert sqlite == redis
        assert sqlite == postgres
        return sqlite

    def look(self):
        self.seen, *others = (Snapshot.of(store) for store in self.stores)
        for other in others:
            self.seen.assert_equals(other)
        self.seen.check()

    # Hypothesis mixes the imported modules' numbers into its own, which would vary a seeded run.
    @rule(seed=st.binary(min_size=13, max_size=13))
    def act(self, seed):
        """One rule with weights: left to itself, Hypothesis turns off most rules in each run."""
        random = Random(seed)
        weights = {
            self.add: 5,
            self.exchange: 10,
            self.record_steps: 4,
            self.transition: 4,
            self.pass_time: 3,
            self.sweep: 2,
            self.configure: 1.5,
            self.schedule: 1,
            self.tick: 1.5,
            self.change_consumer: 1,
            self.use_limit: 2,
        }
        self.make.random, self.sound = random, False
        for action in random.choices(list(weights), list(weights.values()), k=3):
            action()
        if self.make.chance(0.04):
            self.change_places()
        self.look()
        self.sound = True

    def parents(self):
        return [*self.make.job_ids[-3:], *self.seen.jobs]

    def add(self):
        make, parents = self.make, sorted(set(self.parents()))
        self.send(Add([make.plan(self.clock.now, parents) for _ in range(make.pick([1, 1, 2]))]))

    def exchange(self):
        make, consumer = self.make, self.make.pick(CONSUMERS)
        request = Exchange(consumer, stats=make.maybe(0.1, [{"q": {"wait_sum": 3}}], {}))
        request.task_stats = {"t": {"done": 2}} if request.stats else {}
        done = {}
        for id, (claim, started_at) in sorted(self.seen.held.get(consumer, {}).items()):
            claim, job = claim - make.chance(0.03), self.seen.jobs[id]
            if make.chance(0.15):
                texts = [make.maybe(0.5, TEXTS, "") for _ in range(2)]
                request.updates.append(
                    ProgressUpdate(id, claim, *texts, [LogLine(1, "x")] * make.pick([0, 2]))
                )
                request.updates[-1].number = make.pick([0, 1, 2, 3])
                request.updates[-1].counters = make.maybe(0.3, TEXTS, "")
            if make.chance(0.3):
                continue
            if make.chance(0.5):
                request.outcomes.append(make.outcome(id, claim))
            else:
                keep = make.pick([0, 100, HOUR])
                fresh = Done(job.record.queue, claim, started_at, keep, [], [])
                batch = done.setdefault((job.record.queue, claim), fresh)
                batch.ids.append(id)
                batch.results.append(make.pick(TEXTS))
                request.remarks[id] = make.pick(["", "remark"])
            if make.chance(0.25):
                request.handoffs[id] = [self.hand_off(job.metadata or Metadata())]
        request.done = list(done.values())
        if make.chance(0.85):
            self.claim += 1
            queues = make.maybe(0.2, [["q"], ["s", "r"], ["r", "q", "s"]])
            exclude = [] if queues else make.pick([[], [], [], ["q"], ["s", "r"]])
            limit = make.pick([0, 1, 2, 3, 5, 20])
            request.fetch = Fetch(self.claim, limit, queues, exclude=exclude)
            request.fetch.ahead = make.chance(0.1)
            if make.chance(0.4):
                tasks = {"t": Bulk(make.pick([2, 3, 5]), make.pick([0, *SPANS, 5000]))}
                request.fetch.bulk = dict.fromkeys(["q", "r"], tasks)
                request.fetch.enough_jobs = make.pick([4, 1000, 1000])
        self.send(request)

    def record_steps(self):
        make, consumer, now = self.make, self.make.pick(CONSUMERS), self.clock.now
        if make.chance(0.3):
            self.send(Add([make.signal()]))
        held = [(id, claim) for id, (claim, _) in sorted(self.seen.held.get(consumer, {}).items())]
        if not held:
            return
        parents, chosen = sorted(set(self.parents())), make.some(held, 3)
        writes = [
            make.step(id, claim - make.chance(0.03), now, parents) for id, claim in chosen * 2
        ]
        self.send(RecordSteps(consumer, writes))
        id, claim = chosen[0]
        deadline = make.maybe(0.5, [now + span for span in SPANS], 0)
        suspension = Suspension(make.pick([0, 0, 1]), deadline, make.chance(0.2))
        outcome = Outcome(id, claim, "delayed", suspension=suspension)
        outcome.escaped = make.maybe(0.2, [(), (1, 2)])
        self.send(Exchange(consumer, outcomes=[outcome]))

    def hand_off(self, metadata):
        parents, flow = (
            sorted(set(self.parents())),
            self.make.pick([metadata.flow, metadata.flow, ""]),
        )
        return self.make.plan(self.clock.now, parents, member_of=flow, run=metadata.run)

    def transition(self):
        make, action = self.make, self.make.pick(["redrive", "redrive", "cancel", "delete"])
        ids = [*self.seen.jobs, "unknown"]
        if action == "cancel" and make.chance(0.4):
            ids = list(self.seen.flows) or ids
        elif action == "redrive" or make.chance(0.3):
            ids = self.seen.ids_in("dead") or ids
        request = Transition(action, make.some(sorted(ids), 3), make.maybe(0.1, ["dead"], ""))
        if action == "redrive":
            request.delay, request.spacing = make.maybe(0.3, SPANS, 0), make.maybe(0.3, [2.5], 0)
            request.args = make.maybe(0.2, TEXTS, "")
        self.send(request)

    def use_limit(self):
        make, rate = self.make, Window(10, 400)
        if make.chance(0.15):
            self.send(Hold("limit", rate, make.pick(SPANS)))
        for _ in range(make.pick([1, 3])):
            ticket = make.maybe(0.4, self.tickets[-3:], 0)
            caller, patience = make.pick([("", 0), ("", 0), ("a", 0), ("a", 100), ("b", 100)])
            amount = make.pick([0, 1, 4, 10])
            reply = self.send(Acquire("limit", rate, amount, ticket, caller, patience))
            self.tickets.append(reply.ticket)

    def pass_time(self):
        self.clock.now += self.make.maybe(0.05, [HOUR, DAY]) or self.make.pick(SPANS)

    def sweep(self):
        swept = self.send(Sweep(self.make.maybe(0.5, CONSUMERS, "")))
        if swept.unannounced and self.make.chance(0.5):
            deaths = self.send(ListUnannounced(self.make.maybe(0.5, [QUEUES[:1]])))
            ids = [id for id, _, _ in deaths]
            plans = {id: plan for id in ids if (plan := self.make.later_plan(swept.now, 0, 0.3))}
            self.send(Announce(ids, plans))

    def configure(self):
        make = self.make
        limits = make.limits() if make.chance(0.8) else None
        paused = make.maybe(0.3, [True, False, False])
        declared, only = make.maybe(0.2, ["", "{}"]), make.maybe(0.2, [["concurrency", "rate"]])
        self.send(Configure(make.pick(QUEUES), limits, declared, paused, only))
        if make.chance(0.2):
            self.send(make.pick([ReserveKey("reserved", 100), IsKeyReserved("reserved")]))

    def schedule(self):
        make, name = self.make, self.make.pick("xy")
        release = make.maybe(0.3, ["m1", "m2", "server:m3", "m1@a", "m2@a", "server:m3@a"], "")
        if release:
            self.send(RegisterRelease(release, 100, make.chance(0.2)))
        if make.chance(0.2):
            self.send(PauseSchedule(name, make.chance(0.5), self.clock.now))
        elif make.chance(0.15):
            self.send(make.pick([SaveSchedules(delete=[name]), SaveSchedules(drop=[name])]))
        else:
            schedule = StoredSchedule(name, make.pick("12"), self.clock.now, make.chance(0.5))
            self.send(SaveSchedules([schedule], [], release, make.chance(0.5)))

    def tick(self):
        make = self.make
        for schedule in self.seen.schedules:
            runs = []
            for tick in range(schedule.next, schedule.next + make.pick([1, 1, 2])):
                jobs = make.jobs(self.clock.now, [], 0)
                plan = Plan([jobs], NewFlow(make.new_id("r"), "run", schedule.name))
                runs.append(NewRun(tick, plan, make.maybe(0.1, [5], 0)))
            advance = Advance(schedule.name, schedule.definition, schedule.next, tick + 1, runs)
            advance.skip_overlap = make.chance(0.3)
            self.send(Tick([replace(advance, cursor=0) if make.chance(0.2) else advance]))

    def change_consumer(self):
        make, consumer = self.make, self.make.pick(CONSUMERS)
        if make.chance(0.15):
            for store in self.stores:
                store.send(Held(consumer, minimum_token=self.claim + 2))
        elif make.chance(0.3):
            self.send(Leave(consumer))
        lease = make.pick([300, FOR_EVER, FOR_EVER])
        self.send(Renew(consumer, lease, make.pick(["", "info"]), join=make.chance(0.9)))

    def change_places(self):
        """Each store's jobs move to another kind, and nothing that shows may change."""
        self.look()
        for consumer, held in self.seen.held.items():
            outcomes = [Outcome(id, claim, "ready") for id, (claim, _) in sorted(held.items())]
            self.send(Exchange(consumer, outcomes=outcomes))
            self.send(Leave(consumer))
        # A sweep may add a callback that has already expired, which the move's own sweep would end.
        before = None
        while self.seen != before:
            before = self.seen
            while self.send(Sweep()).backlog:
                pass
            self.look()
        old_app, self.app = self.app, self.make.new_id("model")
        sources, self.stores = self.stores, [self.open(url) for url in self.urls]
        self.send(Erase())
        shift = self.make.pick([1, 2])
        for source, target in zip(sources, self.stores[shift:] + self.stores[:shift], strict=True):
            move(source, target)
        self.look()
        self.seen.assert_equals(before)
        assert [leftovers(url, old_app) for url in self.urls] == [[], [], []]
        self.join_consumers()

    def drain(self):
        """With time and a willing consumer every job ends, under whatever limits are set."""
        for queue in self.send(ListQueues(ages=True)):
            if queue.paused:
                self.send(Configure(queue.name, paused=False))
        for consumer, held in self.seen.held.items():
            for id, (claim, _) in sorted(held.items()):
                queue = self.seen.jobs[id].record.queue
                self.send(Exchange(consumer, done=[Done(queue, claim, 0, 0, [id], ["null"])]))
        # Nothing would end the waits that have no deadline.
        waiting = [
            job.id for job in self.seen.jobs.values() if job.metadata and job.metadata.suspended
        ]
        self.send(Transition("cancel", sorted(waiting)))
        self.send(Renew("last", FOR_EVER, join=True))
        idle = 0
        while idle < 6:  # Longer than a bulk call waits to fill.
            self.clock.now += 1000
            self.claim += 1
            backlog = self.send(Sweep()).backlog
            claims = self.send(Exchange("last", fetch=Fetch(self.claim, 1000, QUEUES))).claims
            taken = zip(claims.ids, claims.records, strict=True) if claims else []
            done = [Done(record.queue, self.claim, 0, 0, [id], ["null"]) for id, record in taken]
            self.send(Exchange("last", done=done))
            idle = 0 if claims or backlog else idle + 1

    def teardown(self):
        with self.resources:
            if not self.sound:
                return
            self.drain()
            self.look()
            assert not self.seen.ids_in(*UNFINISHED), "Jobs are stuck"
            ended = (*END_STATES, "skipped", "missed")
            assert all(flow.state in ended for flow in self.seen.flows.values()), "A flow is stuck"
            self.send(GetMetrics(samples=True, tasks=True))
            self.send(CountStartable("q"))
            for url in self.urls:
                assert_no_leaks(url, self.app, unfinished_too=True)


@pytest.mark.timeout(300 + 10 * LONG_SEARCH)
def test_the_stores_behave_alike(redis_url, postgres_store_url):
    run_state_machine_as_test(
        lambda: Stores(redis_url, postgres_store_url),
        settings=settings(
            max_examples=LONG_SEARCH or 30,
            stateful_step_count=25,
            derandomize=not LONG_SEARCH,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
