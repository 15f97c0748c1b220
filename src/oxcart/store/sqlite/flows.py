"""A flow's record and counts. Flows are cached, and `conclude` writes the changed ones."""

from typing import Literal

from oxcart.record import EndState, NewFlow, Plan, TrailEntry
from oxcart.store.bookkeeping import Flow, JobExtras
from oxcart.store.contract import TRAIL_LIMIT
from oxcart.store.sqlite.rows import CancelMembers, Cascade, Job, Placement, encode
from oxcart.store.sqlite.timers import clear_timer, set_timer
from oxcart.store.sqlite.transaction import Transaction

Moment = Literal["held", "complete", "success", "dead"]
_REMARK_BYTES = 200


def add_todo(tx: Transaction, item: Cascade) -> None:
    tx.run("INSERT INTO app_todo (body) VALUES (?)", encode(item))
    tx.todo_grew = True


def load_flow(tx: Transaction, id: str) -> Flow | None:
    if not id:
        return None
    if id not in tx.flows:
        tx.flows[id] = tx.load(Flow, "SELECT body FROM app_flow WHERE id = ?", id)
    return tx.flows[id]


def flows_of(tx: Transaction, member: JobExtras | Placement) -> list[Flow]:
    """The flow and the run that a job, or a plan's placement, names."""
    if not (member.flow or member.run):
        return []
    return [flow for flow in (load_flow(tx, member.flow), load_flow(tx, member.run)) if flow]


def mark_changed(tx: Transaction, flow: Flow) -> None:
    if flow.id not in tx.changed_ids:
        tx.changed_ids.add(flow.id)
        (tx.changed_runs if flow.kind == "run" else tx.changed_flows).append(flow)


def adjust_holds(tx: Transaction, id: str, amount: int) -> None:
    if flow := load_flow(tx, id):
        flow.holds += amount
        mark_changed(tx, flow)


def new_flow(tx: Transaction, spec: NewFlow, state: Literal["delayed", "running"]) -> Flow:
    flow = Flow(spec.id, spec.kind, spec.name, tx.now, state, spec.steps, spec.key, keep=spec.keep)
    tx.flows[flow.id] = flow
    mark_changed(tx, flow)
    return flow


def save_flow(tx: Transaction, flow: Flow) -> None:
    tx.run(
        """INSERT INTO app_flow (id, listed_at, retires_at, body) VALUES (?1, ?2, ?3, ?4)
        ON CONFLICT DO UPDATE SET retires_at = ?3, body = ?4""",
        flow.id,
        None if flow.kind == "run" else flow.created_at,
        flow.retires_at,
        encode(flow),
    )


def is_unfinished(flow: Flow) -> bool:
    return flow.state in ("running", "delayed")


def add_members(tx: Transaction, flow: Flow, ids: list[str]) -> None:
    flow.total += len(ids)
    mark_changed(tx, flow)
    tx.run_for("INSERT INTO app_member SELECT ?1, column1 FROM {rows}", [flow.id], ids)


def remove_member(tx: Transaction, flow: Flow, id: str) -> None:
    tx.run("DELETE FROM app_member WHERE flow = ? AND id = ?", flow.id, id)


def count_ending(tx: Transaction, flow: Flow, job: Job, state: EndState, remark: str) -> None:
    setattr(flow, state, getattr(flow, state) + 1)
    mark_changed(tx, flow)
    if state == "dead":
        flow.buried += 1
    else:
        remove_member(tx, flow, job.id)
    if len(flow.trail) < (TRAIL_LIMIT // 2 if state == "done" else TRAIL_LIMIT):
        short = remark.encode()[:_REMARK_BYTES].decode(errors="ignore")
        task, failures = job.record.task, job.extras.failures
        flow.trail.append(TrailEntry(job.id, task, state, job.started_at, tx.now, failures, short))


def remove_flow(tx: Transaction, id: str) -> None:
    tx.flows[id] = None
    if tx.value("DELETE FROM app_flow WHERE id = ? RETURNING retires_at", id) is not None:
        tx.root.retired_flows -= 1
    tx.run("DELETE FROM app_plan WHERE name IN (?1 || ' complete', ?1 || ' success')", id)


def keep_plan(tx: Transaction, id: str, moment: Moment, plan: Plan | None) -> None:
    if plan:
        tx.run("INSERT OR REPLACE INTO app_plan VALUES (?, ?)", f"{id} {moment}", encode(plan))


def take_plan(tx: Transaction, id: str, moment: Moment) -> Plan | None:
    """A stored plan that is added at most once."""
    return tx.load(Plan, "DELETE FROM app_plan WHERE name = ? RETURNING body", f"{id} {moment}")


def discard_stage(tx: Transaction, plan: Plan | None) -> None:
    if plan and plan.stage:
        set_timer(tx, "stage", plan.stage, tx.now)


def cancel_flow(tx: Transaction, flow: Flow) -> None:
    flow.stopping = True
    mark_changed(tx, flow)
    if flow.state == "running":
        add_todo(tx, CancelMembers(flow.id))
        return
    flow.state = "running"
    discard_stage(tx, take_plan(tx, flow.id, "held"))
    clear_timer(tx, "flow", flow.id)
    adjust_holds(tx, flow.run, -1)


def mark_run_unfinished(tx: Transaction, run: Flow) -> None:
    tx.run("INSERT OR IGNORE INTO app_unfinished_run VALUES (?, ?)", run.name, run.id)


def mark_run_finished(tx: Transaction, run: Flow) -> None:
    tx.run("DELETE FROM app_unfinished_run WHERE schedule = ? AND id = ?", run.name, run.id)
