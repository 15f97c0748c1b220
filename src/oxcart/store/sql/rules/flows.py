"""A flow's record and counts. Flows are cached, and `conclude` writes the changed ones."""

from typing import Literal

from oxcart.model.plans import NewFlow, Plan
from oxcart.model.records import EndState, TrailEntry
from oxcart.store.contract.bookkeeping import FlowEntry, StoredMetadata
from oxcart.store.contract.limits import PAGE, REMARK_BYTES, TRAIL_LIMIT
from oxcart.store.sql.rows import CancelMembers, JobRow, Placement, decode, encode
from oxcart.store.sql.rules.timers import clear_timer, set_timer, set_timers
from oxcart.store.sql.transaction import Transaction

Moment = Literal["held", "complete", "success"]


def load_flow(tx: Transaction, id: str) -> FlowEntry | None:
    if not id:
        return None
    if id not in tx.flows:
        tx.flows[id] = tx.load(FlowEntry, "SELECT body FROM app_flow WHERE id = ?", id)
    return tx.flows[id]


def load_flows(tx: Transaction, members: list[StoredMetadata]) -> None:
    """Reads in one statement what `load_flow` would read in many."""
    if ids := [each.flow for each in members if each.flow and each.flow not in tx.flows]:
        query = "SELECT printf('[%s]', group_concat(body, ',')) FROM app_flow WHERE id IN {list}"
        tx.flows |= {flow.id: flow for flow in decode(tx.value(query, ids), list[FlowEntry])}


def flows_of(tx: Transaction, member: StoredMetadata | Placement) -> list[FlowEntry]:
    """The flow of a job or a placement, the pipelines that enclose that flow, and the run."""
    flows = []
    if member.flow and (flow := tx.flows.get(member.flow) or load_flow(tx, member.flow)):
        flows.append(flow)
        if flow.within:
            flows += filter(None, (load_flow(tx, id) for id in flow.within))
    if member.run and (run := load_flow(tx, member.run)):
        flows.append(run)
    return flows


def is_stopping(flows: list[FlowEntry]) -> bool:
    return any(flow.stopping for flow in flows)


def is_cancelled_with(tx: Transaction, flow: FlowEntry) -> bool:
    """Whether the flow, or a pipeline or run that it belongs to, has been asked to stop."""
    return is_stopping(flows_of(tx, Placement(flow.id, flow.run)))


def nearest_pipeline(flow: FlowEntry | None) -> str:
    """The pipeline that the hand-offs of this flow's members join."""
    if flow and flow.kind == "pipeline":
        return flow.id
    return outer_pipeline(flow) if flow else ""


def outer_pipeline(flow: FlowEntry) -> str:
    return flow.within[0] if flow.within else ""


def add_nested(tx: Transaction, flow: FlowEntry | None, ids: list[str]) -> None:
    """List a flow's new members, or the held flow itself, in the pipelines that enclose it."""
    if flow and flow.within:
        rows = [(outer, id) for outer in flow.within for id in ids]
        tx.write(
            "INSERT INTO app_nested SELECT * FROM {rows} WHERE true ON CONFLICT DO NOTHING", rows
        )


def remove_nested(tx: Transaction, flow: FlowEntry | None, id: str) -> None:
    if flow and flow.within:
        query = "DELETE FROM app_nested WHERE flow = ? AND id IN {rows}"
        for outer in flow.within:
            tx.write(query, [(id,)], outer)


def mark_changed(tx: Transaction, flow: FlowEntry) -> None:
    if flow.id not in tx.changed_ids:
        tx.changed_ids.add(flow.id)
        (tx.changed_runs if flow.kind == "run" else tx.changed_flows).append(flow)


def adjust_holds(tx: Transaction, id: str, amount: int) -> None:
    if flow := load_flow(tx, id):
        flow.holds += amount
        mark_changed(tx, flow)


def new_flow(tx: Transaction, given: NewFlow, state: Literal["delayed", "running"]) -> FlowEntry:
    flow = FlowEntry(
        given.id, given.kind, given.name, tx.now, state, given.steps, given.key, keep=given.keep
    )
    flow.tags = given.tags
    tx.flows[flow.id] = flow
    mark_changed(tx, flow)
    return flow


def save_flow(tx: Transaction, flow: FlowEntry) -> None:
    listed_at = 0 if flow.kind == "run" else flow.created_at
    tx.write(
        """INSERT INTO app_flow (id, listed_at, retires_at, body)
        SELECT column1, nullif(column2, 0), nullif(column3, 0), column4 FROM {rows} WHERE true
        ON CONFLICT (id) DO UPDATE SET retires_at = excluded.retires_at, body = excluded.body""",
        [(flow.id, listed_at, flow.retires_at or 0, encode(flow))],
    )


def save_result(tx: Transaction, id: str, result: str) -> None:
    tx.write("UPDATE app_flow SET result = column2 FROM {rows} WHERE id == column1", [(id, result)])


def flow_result(tx: Transaction, id: str) -> str:
    return tx.value("SELECT result FROM app_flow WHERE id = ?", id) or "null"


def is_unfinished(flow: FlowEntry) -> bool:
    return flow.state in ("running", "delayed")


def members_of(tx: Transaction, id: str, after: str, limit: int) -> list[str]:
    """The ids, in order, of a flow's unfinished and dead members and nested held flows."""
    flow = load_flow(tx, id)
    if not flow:
        return []
    column = "run" if flow.kind == "run" else "flow"
    # With "= ?" in place of the range, PostgreSQL may look through all jobs in the order of their
    # ids. Without the inner limits, it sorts all the members for each page.
    query = f"""SELECT id FROM (
            SELECT id FROM app_job INDEXED BY app_job_by_{column}
            WHERE ({column}, id) > (?, ?) AND {column} <= ?
            AND state != 'done' AND state != 'cancelled' ORDER BY {column}, id LIMIT ?
        ) AS jobs UNION ALL SELECT id FROM (
            SELECT id FROM app_nested WHERE flow = ? AND id > ? ORDER BY id LIMIT ?
        ) AS flows ORDER BY id LIMIT ?"""
    return tx.ids(query, id, after, id, limit, id, after, limit, limit)


def _remove_from_trail(flow: FlowEntry, id: str) -> bool:
    """Removes the job's oldest entry, and returns whether it had one."""
    for index, entry in enumerate(flow.trail):
        if entry.job == id:
            del flow.trail[index]
            return True
    return False


def count_final_result(
    tx: Transaction, flow: FlowEntry, job: JobRow, state: EndState, remark: str
) -> None:
    setattr(flow, state, getattr(flow, state) + 1)
    mark_changed(tx, flow)
    if state == "dead":
        flow.buried += 1
    has_room = len(flow.trail) < (TRAIL_LIMIT // 2 if state == "done" else TRAIL_LIMIT)
    if has_room or (job.metadata.failures and _remove_from_trail(flow, job.id)):
        short = remark and remark.encode()[:REMARK_BYTES].decode(errors="ignore")
        task, failures = job.record.task, job.metadata.failures
        flow.trail.append(TrailEntry(job.id, task, state, job.started_at, tx.now, failures, short))


def remove_flows(tx: Transaction, ids: list[str]) -> None:
    tx.flows |= dict.fromkeys(ids)
    removed = tx.rows("DELETE FROM app_flow WHERE id IN {list} RETURNING retires_at", ids)
    tx.root.retired_flows -= sum(retires_at is not None for (retires_at,) in removed)
    remove_batch_results(tx, ids, PAGE)
    plans = [f"{id} {moment}" for id in ids for moment in ("complete", "success")]
    tx.run("DELETE FROM app_plan WHERE name IN {list}", plans)


def remove_batch_results(tx: Transaction, ids: list[str], limit: int) -> int:
    """Removes up to `limit` results of flows that are gone. Sweeps remove the rest."""
    query = """DELETE FROM app_step WHERE (job, name) IN (
        SELECT job, name FROM {list} CROSS JOIN app_step ON job == given.value LIMIT ?)"""
    removed = tx.count(query, ids, limit)
    if removed == limit:
        query = """SELECT given.value AS id FROM {list}
            WHERE (SELECT 1 FROM app_step WHERE job = given.value LIMIT 1) = 1"""
        set_timers(tx, "results", tx.ids(query, ids), tx.now)
    return removed


def keep_plan(tx: Transaction, id: str, moment: Moment, plan: Plan | None) -> None:
    if plan:
        query = """INSERT INTO app_plan VALUES (?, ?)
            ON CONFLICT (name) DO UPDATE SET body = excluded.body"""
        tx.run(query, f"{id} {moment}", encode(plan))


def take_plan(tx: Transaction, id: str, moment: Moment) -> Plan | None:
    """Remove and return a stored plan, so that it is added at most once."""
    return tx.load(Plan, "DELETE FROM app_plan WHERE name = ? RETURNING body", f"{id} {moment}")


def discard_stage(tx: Transaction, plan: Plan | None) -> None:
    if plan and plan.stage:
        set_timer(tx, "stage", plan.stage, tx.now)


def cancel_flow(tx: Transaction, flow: FlowEntry) -> None:
    flow.stopping = True
    mark_changed(tx, flow)
    if flow.state == "running":
        tx.todo.append(CancelMembers(flow.id))
        return
    discard_stage(tx, end_hold(tx, flow))


def end_hold(tx: Transaction, flow: FlowEntry) -> Plan | None:
    """Start a flow that its key was holding back, and return its stored plan."""
    flow.state = "running"
    clear_timer(tx, "flow", flow.id)
    adjust_holds(tx, flow.run, -1)
    remove_nested(tx, flow, flow.id)
    return take_plan(tx, flow.id, "held")


def mark_run_unfinished(tx: Transaction, run: FlowEntry) -> None:
    tx.run("INSERT INTO app_unfinished_run VALUES (?, ?) ON CONFLICT DO NOTHING", run.name, run.id)


def mark_run_finished(tx: Transaction, run: FlowEntry) -> None:
    tx.run("DELETE FROM app_unfinished_run WHERE schedule = ? AND id = ?", run.name, run.id)
