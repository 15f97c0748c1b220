"""Suspending a job that waits for its steps, and waking it when a signal or a result comes."""

from oxcart.model.plans import Jobs, NewSignal
from oxcart.model.records import Failure, StepState, StoredStep
from oxcart.store.contract.bookkeeping import FlowEntry, KeyEntry
from oxcart.store.contract.consume import Suspension
from oxcart.store.contract.limits import INLINE_BYTES
from oxcart.store.sql.rows import JOB_COST, EndWaits, JobRow, decode
from oxcart.store.sql.rules.flows import flow_result, mark_changed
from oxcart.store.sql.rules.jobs import has_ended, load_ahead, load_final_result, load_job, save_job
from oxcart.store.sql.rules.keys import key_entry, save_key_entry
from oxcart.store.sql.rules.results import load_result
from oxcart.store.sql.rules.steps import STEP_STATES, end_waits, save_step
from oxcart.store.sql.rules.timers import clear_timer
from oxcart.store.sql.rules.waiting import block, free_slots, leave_state, wait_until
from oxcart.store.sql.transaction import Transaction

Ending = tuple[StepState, str]
"""A step's state and value."""


def suspend(tx: Transaction, job: JobRow, suspension: Suspension) -> None:
    """Delay or block a job until its steps can go on. It must have left the running state."""
    metadata = job.metadata
    if not suspension.keeps_slot:
        if metadata.group:
            free_slots(tx, job.queue, [metadata.group])
        if metadata.expires_at:
            clear_timer(tx, "job", job.id)
        metadata.started, metadata.expires_at = False, 0
    if metadata.wakeups != suspension.wakeups:
        wait_until(tx, job, tx.now)
    elif suspension.deadline:
        wait_until(tx, job, max(suspension.deadline, tx.now))
    else:
        block(tx, job)


def send_signal(tx: Transaction, signal: NewSignal) -> str:
    """Returns the id of the first signal for the key."""
    if entry := key_entry(tx, signal.key):
        return entry.owner
    save_key_entry(tx, signal.key, KeyEntry(signal.id, tx.now + signal.keep, result=signal.value))
    end_waits(tx, signal.key, "done", signal.value)
    return signal.id


def flow_ending(tx: Transaction, flow: FlowEntry) -> Ending:
    """A batch's members may fail, since its results show which did."""
    if flow.kind == "batch" and not flow.stopping:
        flow.sealed = True
        mark_changed(tx, flow)
        return "done", "null"
    if flow.state == "done":
        return "done", flow_result(tx, flow.id)
    state = "dead" if flow.state == "dead" else "cancelled"
    remarks = [entry.remark for entry in flow.trail if entry.state == state]
    return ("failed" if state == "dead" else "cancelled"), remarks[-1] if remarks else ""


def job_ending(tx: Transaction, given: str, job: JobRow | None) -> Ending | None:
    """None if the job is unfinished. `given` is its id, or that of a call deduplicated into it."""
    if not job:
        known = tx.known_parents.get(given)
        result = known.result if known else ""
        return ("done", result) if given in tx.known_successes else ("cancelled", "removed")
    if not has_ended(job):
        return None
    if job.state == "dead":
        query = "SELECT body FROM app_error WHERE job = ? ORDER BY rowid DESC LIMIT 1"
        error = tx.load(Failure, query, job.id)
        return "failed", f"{error.type}: {error.message}" if error else ""
    final = load_final_result(tx, job.id)
    assert final
    return STEP_STATES[final.state], final.result or load_result(tx, job.id)


def keep_duplicates(tx: Transaction, batch: FlowEntry, jobs: Jobs, aliases: dict[str, str]) -> None:
    """Gives a result to each of a batch's calls that was deduplicated."""
    for index, id in enumerate(jobs.ids):
        if id not in aliases:
            continue
        owner = load_job(tx, aliases[id])
        if owner and owner.metadata.flow == batch.id:
            step = StoredStep(id, "child", "done", subject=owner.id, joined=True)
        else:
            state, value = job_ending(tx, id, owner) or ("cancelled", "deduplicated")
            step = StoredStep(id, "child", state, value=value, subject=jobs.spec_at(index).task)
        save_step(tx, batch.id, step)


def _end_wait(tx: Transaction, job: JobRow, step: StoredStep, ended: EndWaits) -> None:
    is_late = 0 < step.deadline <= tx.now
    step.state, step.value = ("timed_out", "") if is_late else (ended.state, ended.value)
    step.finished_at = tx.now
    save_step(tx, job.id, step)
    job.metadata.step_bytes += len(step.value.encode())
    job.metadata.wakeups += 1
    if job.metadata.suspended and job.state in ("delayed", "blocked"):
        leave_state(tx, job)
        wait_until(tx, job, tx.now)
    else:
        save_job(tx, job)


def tell_waiters(tx: Transaction, ended: EndWaits, budget: int) -> tuple[int, bool]:
    cost = JOB_COST + len(ended.value.encode()) // INLINE_BYTES
    limit = -(-budget // cost)
    query = """SELECT job, body FROM app_step WHERE awaits = ? AND awaits IS NOT NULL AND place < ?
        ORDER BY place LIMIT ?"""
    rows = tx.rows(query, ended.subject, ended.place, limit)
    load_ahead(tx, [id for id, _ in rows])
    for id, body in rows:
        if job := load_job(tx, id):
            _end_wait(tx, job, decode(body, StoredStep), ended)
        else:
            tx.run("DELETE FROM app_step WHERE job = ?", id)
    return cost * len(rows), len(rows) < limit
