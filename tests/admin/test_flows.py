import pytest

from oxcart import Batch, ConfigError, JobNotFound, Pipeline
from oxcart.admin import FlowFilter


def test_flows_are_listed_newest_first_and_found_by_key(admin, tasks, hand, clock):
    batches = []
    for n in range(5):
        batches.append(Batch([tasks.mail.call(n)]).using(key=f"day:{n}").enqueue())
        clock.advance(1)
    hand.finish_all()
    pipeline = Pipeline(tasks.charge.call(), tasks.mail).enqueue()
    assert [flow.id for flow in admin.flows()] == [f.id for f in [pipeline, *batches[::-1]]]

    wanted = FlowFilter(kind="batch", state="done")
    first = admin.flow_page(wanted, limit=3)
    second = admin.flow_page(wanted, first.cursor, limit=3)
    assert [flow.id for flow in first.items + second.items] == [b.id for b in batches[::-1]]

    found = admin.find_flow("day:2")
    assert (found.id, len(found.trail)) == (batches[2].id, 1)
    assert admin.find_flow("day:9") is None
    with pytest.raises(ConfigError, match="did you mean 'batch'"):
        admin.flow_page(FlowFilter(kind="bach"))


def test_cancelling_a_flow_cancels_its_members(admin, tasks):
    batch = Batch([tasks.mail.call(n) for n in range(3)]).enqueue()
    assert admin.cancel_flow(batch.id)
    assert admin.flow(batch.id).summary == "3 cancelled"
    assert not admin.cancel_flow(batch.id)
    with pytest.raises(JobNotFound, match="no flow"):
        admin.cancel_flow(tasks.mail.enqueue().id)
