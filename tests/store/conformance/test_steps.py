"""Steps, the waits that the store ends, and the results that a batch keeps."""

import pytest

from oxcart.model.plans import NewSignal, Plan
from oxcart.model.records import UNSEEN, Key, StoredStep
from oxcart.store.contract.consume import Suspension, Sweep
from oxcart.store.contract.limits import PAGE
from oxcart.store.contract.steps import GetNamedSteps, GetSteps, RecordSteps, StepWrite
from tests.support.stores import DAY, flow, jobs, numbered, pages, plan


def write(store, id, name, kind="step", state="done", delay=None, plan=None, **fields):
    step = StoredStep(name, kind, state, **{"number": 1} | fields)
    return StepWrite(id, store.claims[id][1], step, delay, plan)


def record(store, id, *args, **fields):
    return store.send(RecordSteps("h", [write(store, id, *args, **fields)]))


def step_of(store, id, name):
    [[step]] = store.send(GetNamedSteps(id, [name]))
    return step


def signal(id="s1", value="1"):
    return Plan([], fingerprint=id, signal=NewSignal(id, "signal|k", value, DAY))


def suspend(store, id, **fields):
    store.report(id, "delayed", suspension=Suspension(**fields))


@pytest.fixture
def running(store):
    store.add("a")
    store.fetch()


def test_the_first_result_stands_and_only_the_claim_may_write(store, running):
    assert record(store, "a", "x", value="1").steps == []
    [(_, stored)] = record(store, "a", "x", value="2").steps
    assert (stored.value, stored.finished_at) == ("1", store.now)
    store.report("a", "ready")
    assert record(store, "a", "y", value="3").refused == ["a"]
    assert store.send(GetSteps(["a", "nobody"])).steps == [[stored], []]


@pytest.mark.parametrize(("given", "kept"), [(-5, -5), (5, 0)])
def test_a_result_keeps_the_workers_time_unless_that_is_in_the_future(store, running, given, kept):
    record(store, "a", "x", value="1", finished_at=store.now + given)
    assert step_of(store, "a", "x").finished_at == store.now + kept


def test_a_step_that_has_ended_takes_a_later_round_and_nothing_else(store, running):
    record(store, "a", "x", "signal", "waiting", subject="signal|k", round=UNSEEN)
    record(store, "a", "x", round=1)
    store.add_plans(signal(value="7"))
    assert step_of(store, "a", "x").round == UNSEEN
    for given in (3, 2):
        [(_, stored)] = record(store, "a", "x", round=given).steps
        assert stored == step_of(store, "a", "x")
        assert (stored.kind, stored.value, stored.round) == ("signal", "7", 3)


def test_a_repeated_write_adds_its_child_once(store, running):
    for child in ("c1", "c2"):
        record(store, "a", "x", "child", "waiting", plan=plan(child), subject=child)
    suspend(store, "a")
    store.run("c1", keep=0, result="x" * 5000)
    assert (store.state("a"), step_of(store, "a", "x").value) == ("ready", "x" * 5000)


def test_a_signal_between_the_wait_and_the_outcome_is_not_lost(store, running):
    record(store, "a", "x", "signal", "waiting", subject="signal|k")
    store.add_plans(signal())
    suspend(store, "a")
    assert store.state("a") == "ready"
    assert store.add_plans(signal("s2", "2")).existing == [("s2", "s1")]
    assert step_of(store, "a", "x").value == "1"


def test_a_signal_after_the_deadline_is_a_timeout(store, running):
    record(store, "a", "x", "signal", "waiting", 100, subject="signal|k")
    suspend(store, "a", deadline=store.now + 100)
    store.wait(100)
    store.add_plans(signal())
    assert step_of(store, "a", "x").state == "timed_out"


def test_a_signal_wakes_any_number_of_jobs_in_pages(store):
    ids = numbered(600)
    store.add(*ids)
    store.fetch()
    writes = [write(store, id, "x", "signal", "waiting", subject="signal|k") for id in ids]
    store.send(RecordSteps("h", writes))
    for id in ids[::100]:
        suspend(store, id)
    assert store.add_plans(signal()).backlog
    store.sweep()
    assert store.fetch() == ids[::100]


def test_steps_are_read_in_bounded_pages(store, running):
    names = numbered(40)
    writes = [write(store, "a", name, value="x" * 50_000) for name in names]
    store.send(RecordSteps("h", writes))
    read = [page.steps[0] for page in pages(store.store, GetSteps(["a"]))]
    assert len(read) > 1
    assert sorted({step.name for steps in read for step in steps}) == names


def test_a_plan_with_the_jobs_own_key_is_refused(store):
    store.add("a", key=Key("k", "unique"))
    store.fetch()
    child = plan("c", key=Key("k", "replace"))
    assert record(store, "a", "x", "child", "waiting", plan=child, subject="c").circular == [0]
    assert (store.job("c"), store.job("a").metadata.cancel) == (None, "")


def test_a_plan_may_have_a_key_that_the_job_no_longer_holds(store):
    key = Key("k", "throttle", 1000)
    store.add("a", key=key)
    store.fetch()
    step = {"kind": "child", "state": "waiting", "plan": plan("c", key=key), "subject": "c"}
    assert record(store, "a", "x", **step).circular == [0]
    store.wait(1000)
    assert record(store, "a", "x", **step).circular == []
    assert store.fetch() == ["c"]


def test_a_batch_outlasts_its_keep_until_the_job_that_ran_it_ends(store, running):
    record(store, "a", "x", "batch", "waiting", plan=flow("f", "m", keep=1), subject="f")
    store.run("m", keep=0, result="7")
    store.wait(DAY)
    store.sweep()
    assert step_of(store, "f", "m").value == "7"
    store.done("a")
    store.wait(1)
    store.sweep()
    assert store.send(GetNamedSteps("f", ["m"])) == [[]]


def test_the_results_of_a_large_batch_are_removed_by_the_page(store, store_url):
    ids = numbered(3 * PAGE)
    store.add_plans(flow("f", jobs(*ids), keep=1))
    while fetched := store.fetch():
        store.done(*fetched, keep=0, result="1")
    store.wait(DAY)
    backlog = store.send(Sweep()).backlog
    if not store_url.startswith("redis"):  # Redis unlinks their hash in the background.
        assert backlog
        assert sum(map(bool, store.send(GetNamedSteps("f", ids)))) >= PAGE
    store.sweep()
    assert store.send(GetSteps(["f"])).steps == [[]]


def test_every_field_of_a_step_is_kept(store, running):
    times = dict.fromkeys(("deadline", "started_at", "finished_at"), store.now)
    fields = {"number": 2, "value": "1", "subject": "s", "failures": 3, "follows": (1,), **times}
    fields |= {"joined": True, "secret": True, "round": 4}
    assert {"name", "kind", "state", *fields} == set(StoredStep.__struct_fields__)
    record(store, "a", "x", **fields)
    assert step_of(store, "a", "x") == StoredStep("x", "step", "done", **fields)


def test_a_join_that_waits_for_a_step_ignores_a_redrive_of_its_parent(store):
    store.add("parent")
    store.add("a", after=("parent",), tolerant=True)
    store.fetch()
    store.die("parent")
    assert store.fetch() == ["a"]
    record(store, "a", "wait", "signal", "waiting", subject="signal|k")
    suspend(store, "a")
    store.redrive("parent")
    store.add_plans(signal())
    assert store.fetch() == ["parent", "a"]
    parents = store.job("a").parents
    store.done("parent")
    store.die("a")
    store.redrive("a")
    assert store.fetch() == ["a"]
    assert [parent.state for parent in parents] == ["dead"]


LARGE = "x" * 5000


def run_child(store, child, subject="c2"):
    record(store, "a", "x", "child", "waiting", plan=child, subject=subject)
    step = step_of(store, "a", "x")
    return step.state, step.value


@pytest.mark.parametrize("mode", ["unique", "throttle"])
@pytest.mark.parametrize(("result", "kept"), [("1", "1"), (LARGE, "")], ids=["small", "large"])
def test_a_removed_success_is_done_with_or_without_its_result(store, running, mode, result, kept):
    key = Key("k", mode, DAY)
    store.add("c1", key=key)
    store.run("c1", keep=0, result=result)
    assert run_child(store, plan("c2", key=key)) == ("done", kept)
    store.add_plans(flow("f", jobs("m", key=key)))
    assert (step_of(store, "f", "m").state, step_of(store, "f", "m").value) == ("done", kept)


@pytest.mark.parametrize(("result", "kept"), [("1", "1"), (LARGE, "")], ids=["small", "large"])
def test_a_removed_pipeline_is_remembered_as_a_job_is(store, running, result, kept):
    options = {"kind": "pipeline", "key": Key("k", "unique", DAY), "keep": 1}
    store.add_plans(flow("c1", jobs("first", final=True), **options))
    store.run("first", keep=0, result=result)
    store.wait(10)
    store.sweep()
    assert store.flow("c1") is None
    assert run_child(store, flow("c2", jobs("second", final=True), **options)) == ("done", kept)


def test_a_throttles_owner_that_was_deleted_has_not_succeeded(store, running):
    key = Key("k", "throttle", DAY)
    store.add("c1", key=key)
    store.delete("c1")
    assert run_child(store, plan("c2", key=key)) == ("cancelled", "removed")


def test_a_redriven_child_may_succeed_and_go_before_it_is_awaited(store, running):
    store.add("c")
    store.fetch()
    store.die("c")
    store.redrive("c")
    store.run("c", keep=0, result="1")
    assert run_child(store, None, "c") == ("done", "")
