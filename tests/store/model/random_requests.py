"""Random but well-formed parts of requests. Few names are used, so that features collide."""

from oxcart.model.plans import Jobs, JobSpec, NewFlow, NewSignal, Plan
from oxcart.model.records import UNSEEN, Failure, Key, Limits, StoredStep, Window
from oxcart.store.contract.consume import Outcome
from oxcart.store.contract.steps import StepWrite

QUEUES = ["q", "q", "q", "r", "s"]
GROUPS = ["g", "g", "h", "with space"]
TAGS = ["a=1", "a=1 2", "long=" + "é" * 1000]
CREATORS = ["maker", "maker2"]
SPANS = [1, 50, 100, 400]
MODES = ["unique", "debounce", "debounce", "replace", "throttle"]
SIGNALS = ["signal|s 1", "signal|s 2"]
TEXTS = ["null", "1", '{"é":"\\n"}', "x" * 4097]


class RandomRequests:
    def __init__(self):
        self.random = None
        self.job_ids = []
        self.flow_ids = []
        self.stages = []
        """Pages that were made for a plan and must be sent before it: (stage, number, plans)."""
        self._count = 0
        self._flows_with_final = set()

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, choices):
        return self.random.choice(choices)

    def maybe(self, probability, choices, otherwise=None):
        return self.pick(choices) if choices and self.chance(probability) else otherwise

    def some(self, choices, most):
        return self.random.sample(choices, min(len(choices), self.random.randint(1, most)))

    def new_id(self, kind):
        # The letter keeps the order of ids apart from the order of arrival.
        self._count += 1
        return f"{kind}{self.pick('abc')}{self._count}"

    def key(self, kind):
        mode = self.pick(MODES)
        window = self.pick(SPANS) if mode == "throttle" else self.maybe(0.6, SPANS, 0)
        max_wait = self.maybe(0.3, SPANS, 0) if mode == "debounce" else 0
        # Users keep to one mode for a key, as a rule, but nothing makes them.
        return Key(f"{kind} {self.pick([mode, mode, 'mixed'])}", mode, window, max_wait)

    def jobs(self, now, parents, depth):
        spec = JobSpec(
            self.pick(QUEUES),
            self.pick(["t", "u"]),
            priority=self.maybe(0.2, [-100, -1, 1, 100], 0),
            delay=self.maybe(0.15, SPANS, 0),
            at=self.maybe(0.05, [now - 10, now + 10], 0),
            expires_in=self.maybe(0.1, SPANS, 0),
            expires_at=self.maybe(0.03, [now - 1, now + 100], 0),
            group=self.maybe(0.4, GROUPS, ""),
            key=self.key("job") if self.chance(0.3) else None,
            tags=tuple(self.some(TAGS, 2)) if self.chance(0.3) else (),
            created_by=self.maybe(0.3, CREATORS, ""),
        )
        if parents and self.chance(0.3):
            spec.after = tuple(self.some(parents, 3))
            spec.tolerant = self.chance(0.2)
            spec.keep_dead = self.maybe(0.2, [0, 100])
        has_keys = bool(spec.key and spec.key.mode != "replace") and self.chance(0.4)
        alone = spec.after or (spec.key and not has_keys)
        count = 1 if alone else self.pick([1, 1, 2, 4])
        ids = [self.new_id("j") for _ in range(count)]
        self.job_ids += ids
        jobs = Jobs(spec, ids, [self.pick(TEXTS) for _ in ids])
        if has_keys and not alone:
            jobs.keys = [self.pick([spec.key.name, "job 1", "job 2"]) for _ in ids]
        if not alone and self.chance(0.3):
            jobs.tasks = [self.pick(["t", "u"]) for _ in ids]
        if not alone and self.chance(0.3):
            jobs.options = [self.pick(["", "{}"]) for _ in ids]
        return jobs

    def later_plan(self, now, depth, probability):
        return self.plan(now, [], depth + 1) if depth < 2 and self.chance(probability) else None

    def flow(self, now, depth):
        flow = NewFlow(self.new_id("f"), self.pick(["batch", "pipeline"] * 2 + ["topic"]), "name")
        self.flow_ids.append(flow.id)
        flow.steps = self.maybe(0.3, [("t",), ("t", "u")], ())
        flow.key = self.key("flow") if self.chance(0.5) else None
        flow.tags = self.maybe(0.3, [("a=1",), ("b=2",)], ())
        flow.keep = self.maybe(0.2, SPANS, 0)
        flow.group = self.maybe(0.3, GROUPS, "")
        if flow.kind == "batch":
            flow.on_complete = self.later_plan(now, depth, 0.4)
            flow.on_success = self.later_plan(now, depth, 0.4)
        return flow

    def plan(self, now, parents, depth=0, *, member_of="", run=""):
        plan = Plan([], run=run)
        if self.chance(0.3):
            plan.flow = self.flow(now, depth)
        else:
            plan.member_of = member_of
        if member_of and (plan.flow or self.chance(0.5)):
            plan.member_of, plan.handed_by = "", member_of
        stored, parents = parents, list(parents)
        for _ in range(self.pick([0, 1, 1, 2, 3] if plan.flow else [1, 1, 2])):
            plan.jobs.append(self.jobs(now, parents, depth))
            parents += plan.jobs[-1].ids
        if plan.jobs and self.chance(0.6):
            self._make_final(plan.jobs[-1], plan.flow.id if plan.flow else plan.member_of)
        if depth == 0 and self.chance(0.12):
            self._stage(plan, now, stored[-2:])
        if depth == 0 and self.chance(0.05):
            plan.once = Key("once", "throttle", self.pick(SPANS))
            plan.fingerprint = self.maybe(0.5, ["print 1", "print 2"], "")
        elif depth == 0 and not (plan.flow or member_of) and self.chance(0.05):
            self._add_each_once(plan.jobs[0])
        return plan

    def _make_final(self, jobs, flow):
        """A flow takes its result from one job at most, as a pipeline does from its last step."""
        if flow and flow not in self._flows_with_final and len(jobs.ids) == 1:
            jobs.spec.final = True
            self._flows_with_final.add(flow)

    def _add_each_once(self, jobs):
        if not jobs.spec.after:
            jobs.spec.key = Key("once", "once", self.pick(SPANS))
            jobs.keys = [self.pick(["once", "once 1", "once 2"]) for _ in jobs.ids]

    def _stage(self, plan, now, parents):
        plan.stage, plan.pages = self.new_id("s"), self.pick([1, 2, 3])
        earlier = []
        for number in range(plan.pages - self.chance(0.1)):
            page = self.plan(now, [*parents, *earlier], depth=1)
            page.earlier = [*earlier]
            earlier += [id for jobs in page.jobs for id in jobs.ids]
            self.stages.append((plan.stage, number, [page]))

    def outcome(self, id, claim):
        state = self.pick(["ready", "delayed", "delayed", "dead", "dead", "dead", "cancelled"])
        outcome = Outcome(id, claim, state, counters=self.maybe(0.5, ["[1]", "[2]"], ""))
        if state == "dead" or self.chance(0.6):
            outcome.error = Failure("Oops", self.pick(["it failed", "é" * 150]), "line 1", 1)
        if state == "delayed":
            outcome.delay = self.maybe(0.7, SPANS, 0)
            outcome.hold = self.maybe(0.3, ["queue", "group", "group", "calls", "calls"], "")
        if state == "dead":
            outcome.cause = self.pick(["t|Oops|here", "t|Oops|there"])
            outcome.keep_dead = self.maybe(0.2, [0, 100])
            outcome.unannounced = self.chance(0.2)
        return outcome

    def signal(self):
        id, key = self.new_id("g"), self.pick(SIGNALS)
        return Plan(
            [], fingerprint=id, signal=NewSignal(id, key, self.pick(TEXTS), self.pick(SPANS))
        )

    def step(self, id, claim, now, parents):
        kind = self.pick(["step", "sleep", "signal", "child", "child"])
        step = StoredStep(self.pick("abcdé"), kind, "waiting", self.pick([1, 1, 2]), started_at=now)
        step.round = self.maybe(0.5, [UNSEEN, 1, 2], 0)
        write = StepWrite(id, claim, step, counters=self.maybe(0.1, ["[3]"], ""))
        if kind == "child":
            write.plan = plan = self.plan(now, parents)
            plan.once = None
            step.subject = plan.flow.id if plan.flow else plan.jobs[-1].ids[-1]
            step.kind = "batch" if plan.flow and plan.flow.kind == "batch" else "child"
            if parents and self.chance(0.1):  # As after a redrive of the child.
                write.plan, step.kind, step.subject = None, "child", self.pick(parents)
        elif kind == "step":
            step.state, step.value = self.pick(["done", "retrying", "failed"]), self.pick(TEXTS)
            step.failures = self.pick([0, 1, 2])
            write.error = Failure("Oops", "a step failed") if step.failures else None
        else:
            step.subject = self.pick(SIGNALS) if kind == "signal" else ""
            write.delay = self.maybe(0.6, [0, *SPANS])
        return write

    def limits(self):
        rates = [Window(1, 100), Window(3, 400)]
        return Limits(
            concurrency=self.maybe(0.3, [1, 3], 0),
            rate=self.maybe(0.3, rates),
            group_concurrency=self.maybe(0.5, [1, 1, 2], 0),
            group_rate=self.maybe(0.3, rates),
            max_done=self.maybe(0.2, [1, 3], 0),
            max_done_bytes=self.maybe(0.3, [6000, 16_000], 0),
            external=self.chance(0.1),
        )
