"""Adding a plan: its keys, its flow and its jobs."""

from msgspec.structs import replace

from oxcart.model.plans import NewFlow, Plan, job_ids
from oxcart.model.records import Key
from oxcart.store.contract.bookkeeping import FlowEntry, KeyEntry
from oxcart.store.contract.limits import MAX_NESTING, MAX_WAITERS
from oxcart.store.sql.rows import AddStage, Placement
from oxcart.store.sql.rules.flows import (
    add_nested,
    adjust_holds,
    cancel_flow,
    discard_stage,
    end_hold,
    flows_of,
    is_cancelled_with,
    is_stopping,
    keep_plan,
    load_flow,
    mark_changed,
    nearest_pipeline,
    new_flow,
    outer_pipeline,
    take_plan,
)
from oxcart.store.sql.rules.keys import (
    debounced_due,
    deduplicate,
    key_entry,
    save_key_entry,
    take_key,
)
from oxcart.store.sql.rules.new_jobs import Intake, add_duplicates, add_jobs
from oxcart.store.sql.rules.steps import save_step
from oxcart.store.sql.rules.timers import clear_timer, set_timer
from oxcart.store.sql.rules.waits import keep_duplicates, send_signal
from oxcart.store.sql.transaction import Transaction

_NOWHERE = Placement()


def _add_contents(
    tx: Transaction,
    plan: Plan,
    placement: Placement,
    flows: list[FlowEntry],
    aliases: dict[str, str],
) -> None:
    intake = Intake(placement, flows, aliases)
    if len(plan.jobs) > 1:
        intake.awaited = {id for each in plan.jobs if not each.spec.key for id in each.spec.after}
    group = flows[0].group if flows else ""
    for jobs in plan.jobs:
        if group and not jobs.spec.group:
            jobs = replace(jobs, spec=replace(jobs.spec, group=group))
        add_jobs(tx, jobs, intake)
        add_duplicates(tx, jobs, intake)
        if aliases and flows and flows[0].kind == "batch":
            keep_duplicates(tx, flows[0], jobs, aliases)
    if plan.order and flows:
        save_step(tx, flows[0].id, plan.order)
    if plan.signal and (first := send_signal(tx, plan.signal)) != plan.signal.id:
        aliases[plan.signal.id] = first
    if plan.stage:
        clear_timer(tx, "stage", plan.stage)
        adjust_holds(tx, placement.flow, 1)
        adjust_holds(tx, placement.run, 1)
        tx.todo.append(AddStage(plan.stage, plan.pages, Placement(placement.flow, placement.run)))


def open_flow(tx: Transaction, flow: FlowEntry, plan: Plan, aliases: dict[str, str]) -> None:
    flow.state = "running"
    mark_changed(tx, flow)
    if plan.flow and (plan.flow.on_complete or plan.flow.on_success):
        keep_plan(tx, flow.id, "complete", plan.flow.on_complete)
        keep_plan(tx, flow.id, "success", plan.flow.on_success)
    placement = Placement(run=flow.id) if flow.kind == "run" else Placement(flow.id, flow.run)
    _add_contents(tx, plan, placement, flows_of(tx, placement), aliases)


def _hold_plan(tx: Transaction, flow: FlowEntry, plan: Plan, given: NewFlow, key: Key) -> None:
    """Store a held flow's plan until its debounce is over and its predecessor has ended."""
    flow.due = debounced_due(tx, key, flow.created_at, tx.now) if key.mode == "debounce" else tx.now
    flow.steps, flow.key, flow.keep, flow.drafted_as = given.steps, key, given.keep, given.id
    flow.tags = given.tags
    mark_changed(tx, flow)
    keep_plan(tx, flow.id, "held", plan)
    if plan.stage:
        clear_timer(tx, "stage", plan.stage)
    set_timer(tx, "flow", flow.id, flow.due)


def open_held_flow(tx: Transaction, flow: FlowEntry | None) -> None:
    if not flow or flow.state != "delayed" or flow.behind or flow.due > tx.now:
        return
    if is_cancelled_with(tx, flow):
        cancel_flow(tx, flow)
    elif plan := end_hold(tx, flow):
        open_flow(tx, flow, plan, {})


def _waits_for(tx: Transaction, waiter: FlowEntry, id: str) -> bool:
    """Whether `waiter` cannot end before that flow has, through any nesting and keys."""
    ids, seen = [id], {id}
    for each in ids:
        if each == waiter.id or len(ids) > MAX_WAITERS:
            return True
        if flow := load_flow(tx, each):
            fresh = [
                other for other in (*flow.within, flow.successor) if other and other not in seen
            ]
            ids += fresh
            seen.update(fresh)
    return False


def _nesting(
    tx: Transaction, outer: FlowEntry | None, kind: str, owner: FlowEntry | None
) -> tuple[str, ...]:
    """The pipelines that enclose a new flow. Its key's owner must not wait for any of them."""
    within = (outer.id, *outer.within) if outer else ()
    while owner and within and _waits_for(tx, owner, within[0]):
        within = within[1:]
    return within[1:] if kind == "pipeline" and len(within) >= MAX_NESTING else within


def _add_flow(
    tx: Transaction, plan: Plan, given: NewFlow, placement: Placement, aliases: dict[str, str]
) -> None:
    key, outer = given.key, load_flow(tx, placement.flow)
    group = given.group or (outer.group if outer else "")
    entry = key_entry(tx, key.name) if key else None
    owner = load_flow(tx, entry.owner) if entry and not entry.expires else None
    # If a pipeline hands off a flow with its own key, the new flow runs after it, as a job would.
    follows = bool(owner and outer and owner.id in (outer.id, *outer.within))
    if key and owner and not follows and (key.mode == "replace" or is_cancelled_with(tx, owner)):
        cancel_flow(tx, owner)
    elif key and entry and not follows and key.mode in ("unique", "throttle"):
        discard_stage(tx, plan)
        deduplicate(tx, given.id, entry, aliases)
        return
    elif key and owner and owner.state == "delayed":
        discard_stage(tx, take_plan(tx, owner.id, "held"))
        owner.group = group
        _hold_plan(tx, owner, plan, given, key)
        aliases[given.id] = owner.id
        return
    flow = new_flow(tx, given, "delayed")
    flow.run, flow.group, flow.within = placement.run, group, _nesting(tx, outer, given.kind, owner)
    adjust_holds(tx, outer_pipeline(flow), 1)
    if key:
        take_key(tx, key, flow.id)
    if not key or not (owner or key.mode == "debounce"):
        open_flow(tx, flow, plan, aliases)
        return
    if owner:
        flow.behind, owner.successor = owner.id, flow.id
        mark_changed(tx, owner)
    adjust_holds(tx, flow.run, 1)
    add_nested(tx, flow, [flow.id])
    _hold_plan(tx, flow, plan, given, key)


def _is_refused_by(tx: Transaction, flows: list[FlowEntry]) -> bool:
    """A stopping flow takes no jobs. The flows nested in it then lose work, so they stop too."""
    if not is_stopping(flows):
        return False
    for flow in flows:
        if flow.stopping:
            break
        cancel_flow(tx, flow)
    return True


def ids_of(plan: Plan) -> list[str]:
    first = filter(None, [plan.fingerprint, plan.flow.id if plan.flow else ""])
    return [*first, *job_ids([plan])]


def add_plan(tx: Transaction, plan: Plan, inherited: Placement = _NOWHERE) -> dict[str, str]:
    """Returns a map from each deduplicated id to the id that owns its key."""
    if plan.flow or plan.handed_by:
        flow = nearest_pipeline(load_flow(tx, plan.handed_by or inherited.flow))
    else:
        flow = plan.member_of or inherited.flow
    placement = Placement(flow, plan.run or inherited.run, inherited.source)
    earlier = key_entry(tx, plan.once.name) if plan.once else None
    flows = flows_of(tx, placement)
    if earlier or _is_refused_by(tx, flows):
        discard_stage(tx, plan)
        known = [earlier.owner, *earlier.ids] if earlier else []
        return dict(zip(ids_of(plan), known, strict=False))
    aliases: dict[str, str] = {}
    if plan.flow:
        _add_flow(tx, plan, plan.flow, placement, aliases)
    else:
        _add_contents(tx, plan, placement, flows, aliases)
    if plan.once:
        first, *rest = (aliases.get(id, id) for id in ids_of(plan))
        save_key_entry(tx, plan.once.name, KeyEntry(first, tx.now + plan.once.window, rest))
    return aliases


def is_stage_missing(tx: Transaction, plan: Plan) -> bool:
    query = "SELECT count(*) FROM app_stage WHERE name = ?"
    return bool(plan.stage) and tx.value(query, plan.stage) != plan.pages
