"""The last part of every request that changes jobs.

It ends the flows that have nothing pending, and advances the request's cascades by a page.
"""

from msgspec import json

from oxcart.model.plans import Plan
from oxcart.model.records import EndState
from oxcart.store.contract.bookkeeping import FlowEntry
from oxcart.store.contract.limits import KEEP_FLOW, MAX_FLOWS, PAGE, REPLY_BYTES, STAGE_DEPENDANT
from oxcart.store.sql.rows import (
    JOB_COST,
    UNLIMITED,
    AddStage,
    CancelChildren,
    CancelMembers,
    Cascade,
    EndWaits,
    Placement,
    TellDependants,
    encode,
)
from oxcart.store.sql.rules.finish import cancel_job
from oxcart.store.sql.rules.flows import (
    Moment,
    adjust_holds,
    cancel_flow,
    flow_result,
    is_unfinished,
    load_flow,
    mark_changed,
    mark_run_finished,
    members_of,
    outer_pipeline,
    remove_flows,
    save_flow,
    take_plan,
)
from oxcart.store.sql.rules.jobs import has_ended, load_job
from oxcart.store.sql.rules.joins import (
    Dependency,
    finish_telling,
    load_dependencies,
    update_dependant,
)
from oxcart.store.sql.rules.keys import free_key
from oxcart.store.sql.rules.plans import add_plan, open_held_flow
from oxcart.store.sql.rules.schedules import load_schedule, save_schedule
from oxcart.store.sql.rules.stages import (
    follow_added_parents,
    recall_parents,
    remove_stage,
    update_stage_parent,
)
from oxcart.store.sql.rules.steps import end_waits
from oxcart.store.sql.rules.waits import flow_ending, tell_waiters
from oxcart.store.sql.transaction import Transaction

_CASCADE: json.Decoder[Cascade] = json.Decoder(Cascade)
_Dependencies = dict[str, list[Dependency]]


def _final_state(flow: FlowEntry) -> EndState:
    if flow.stopping:
        return "cancelled"
    if flow.dead > 0:
        return "dead"
    return "cancelled" if flow.cancelled > 0 else "done"


def _add_callback(tx: Transaction, flow: FlowEntry, moment: Moment) -> None:
    if plan := take_plan(tx, flow.id, moment):
        add_plan(tx, plan, Placement(outer_pipeline(flow), flow.run, flow.id))


def _end_run(tx: Transaction, run: FlowEntry) -> None:
    mark_run_finished(tx, run)
    if run.state == "done" and (schedule := load_schedule(tx, run.name)):
        schedule.last_success = tx.now
        save_schedule(tx, schedule)


def _end_flow(tx: Transaction, flow: FlowEntry) -> None:
    flow.state, flow.finished_at = _final_state(flow), tx.now
    if flow.kind == "run":
        _end_run(tx, flow)
        return
    if flow.awaited:
        end_waits(tx, flow.id, *flow_ending(tx, flow))
    predecessor, successor = load_flow(tx, flow.behind), load_flow(tx, flow.successor)
    if flow.key:
        result = flow_result(tx, flow.id) if flow.state == "done" else None
        free_key(tx, flow.key, flow.id, result, flow.behind)
    flow.behind = flow.successor = ""
    if predecessor:
        predecessor.successor = successor.id if successor else ""
        mark_changed(tx, predecessor)
    if successor:
        successor.behind = predecessor.id if predecessor else ""
        mark_changed(tx, successor)
        open_held_flow(tx, successor)
    if flow.kind == "batch" and not flow.stopping:
        _add_callback(tx, flow, "complete")
        if flow.state == "done":
            _add_callback(tx, flow, "success")
    adjust_holds(tx, outer_pipeline(flow), -1)


def _write_flow(tx: Transaction, flow: FlowEntry) -> None:
    ended = flow.done + flow.dead + flow.cancelled
    if flow.state == "running" and flow.total + flow.holds == ended:
        _end_flow(tx, flow)
    retires = not (is_unfinished(flow) or flow.pinned or flow.buried > 0 or flow.readers > 0)
    if retires and flow.retires_at is None:
        flow.retires_at = tx.now + (flow.keep or KEEP_FLOW)
        tx.root.retired_flows += 1
    save_flow(tx, flow)


def remove_retired_flows(tx: Transaction, until: int, limit: int) -> int:
    query = "SELECT id FROM app_flow WHERE retires_at <= ? ORDER BY retires_at, id LIMIT ?"
    ids = tx.ids(query, until, limit)
    if ids:
        remove_flows(tx, ids)
    return len(ids)


def _write_flows(tx: Transaction) -> None:
    # Runs go last, since the end of another flow may add callbacks to them.
    while changed := tx.changed_flows or tx.changed_runs:
        flow = changed.popleft()
        tx.changed_ids.discard(flow.id)
        if tx.flows[flow.id]:
            _write_flow(tx, flow)
    if tx.flows and (excess := tx.root.retired_flows - MAX_FLOWS) > 0:
        remove_retired_flows(tx, UNLIMITED, min(excess, 2 * PAGE))


def _tell_dependants(
    tx: Transaction, item: TellDependants, budget: int, loaded: _Dependencies
) -> tuple[int, bool]:
    dependencies = loaded.pop(item.id, None)
    if dependencies is None:
        dependencies = _dependencies_within(tx, [item], budget)[item.id]
    cost = 0
    for dependency in dependencies:
        if cost >= budget:
            return cost, False
        cost, item.after = cost + JOB_COST, dependency.number
        if dependency.job.startswith(STAGE_DEPENDANT):
            update_stage_parent(tx, dependency.job, item)
        else:
            update_dependant(tx, dependency, item)
    finish_telling(tx, item)
    return cost, True


def _dependencies_within(
    tx: Transaction, changes: list[TellDependants], budget: int
) -> _Dependencies:
    """Loads one more than the budget allows, so that a list that is cut short stays unfinished."""
    return load_dependencies(tx, changes, -(-budget // JOB_COST) + 1) if changes else {}


def _cancel_all(tx: Transaction, ids: list[str], reason: str) -> int:
    """Cancels the unfinished jobs and flows among the ids. Returns what that cost."""
    for id in ids:
        job = load_job(tx, id)
        if job and not has_ended(job):
            cancel_job(tx, job, reason)
        elif not job and (flow := load_flow(tx, id)) and is_unfinished(flow):
            cancel_flow(tx, flow)
    return JOB_COST * len(ids)


def _cancel_children(tx: Transaction, item: CancelChildren, budget: int) -> tuple[int, bool]:
    limit = -(-budget // JOB_COST)
    ids, item.ids = item.ids[:limit], item.ids[limit:]
    return _cancel_all(tx, ids, "the job that ran it was cancelled"), not item.ids


def _cancel_members(tx: Transaction, item: CancelMembers, budget: int) -> tuple[int, bool]:
    flow, limit = load_flow(tx, item.flow), -(-budget // JOB_COST)
    if not (flow and flow.stopping):
        return 0, True
    ids = members_of(tx, flow.id, item.after, limit)
    item.after = ids[-1] if ids else item.after
    return _cancel_all(tx, ids, "its flow was cancelled"), len(ids) < limit


def _add_stage(tx: Transaction, item: AddStage, budget: int) -> tuple[int, bool]:
    query = "DELETE FROM app_stage WHERE name = ? AND page = ? RETURNING body"
    plans = tx.load(list[Plan], query, item.stage, item.page) or []
    recall_parents(tx, item.stage, plans)
    for plan in plans:
        add_plan(tx, plan, item.placement)
    follow_added_parents(tx, item.stage, plans)
    item.page += 1
    finished = item.page >= item.pages
    if finished:
        remove_stage(tx, item.stage)
        adjust_holds(tx, item.placement.flow, -1)
        adjust_holds(tx, item.placement.run, -1)
    return budget, finished


def _advance_one(
    tx: Transaction, item: Cascade, budget: int, dependencies: _Dependencies
) -> tuple[int, bool]:
    """Returns how much of the budget it used, and whether the item is finished."""
    match item:
        case TellDependants():
            return _tell_dependants(tx, item, budget, dependencies)
        case CancelMembers():
            return _cancel_members(tx, item, budget)
        case AddStage():
            return _add_stage(tx, item, budget)
        case EndWaits():
            return tell_waiters(tx, item, budget)
        case CancelChildren():
            return _cancel_children(tx, item, budget)


def _advance(tx: Transaction, items: list[Cascade], budget: int) -> tuple[int, int]:
    """Returns how many of the items are finished, and what is left of the budget."""
    changes = [item for item in items if isinstance(item, TellDependants)]
    dependencies = _dependencies_within(tx, changes, budget) if budget > 0 else {}
    for index, item in enumerate(items):
        finished = False
        while not finished:
            if budget <= 0:
                return index, budget
            cost, finished = _advance_one(tx, item, budget, dependencies)
            budget -= cost + 1
            if tx.changed_ids:
                _write_flows(tx)
    return len(items), budget


def _stored_items(tx: Transaction) -> dict[int, Cascade]:
    items, size = {}, 0
    with tx.scan("SELECT serial, body FROM app_todo ORDER BY serial LIMIT ?", PAGE) as rows:
        for serial, body in rows:
            items[serial], size = _CASCADE.decode(body), size + len(body)
            if size > REPLY_BYTES:
                break
    return items


def conclude(tx: Transaction, *, always_advance: bool = False) -> bool:
    """Returns whether the to-do list has more work."""
    _write_flows(tx)
    if not (tx.todo or always_advance):
        return False
    # A request that ends many parents gets enough budget to update one dependant of each.
    budget = max(PAGE, min(len(tx.todo), PAGE) * (JOB_COST + 1))
    while stored := _stored_items(tx):
        finished, budget = _advance(tx, [*stored.values()], budget)
        if finished < len(stored):
            serial = [*stored][finished]
            tx.run("DELETE FROM app_todo WHERE serial < ?", serial)
            tx.run("UPDATE app_todo SET body = ? WHERE serial = ?", encode(stored[serial]), serial)
            return True
        tx.run("DELETE FROM app_todo WHERE serial <= ?", max(stored))
    while tx.todo and budget > 0:
        finished, budget = _advance(tx, tx.todo[:PAGE], budget)
        del tx.todo[:finished]
    return bool(tx.todo)
