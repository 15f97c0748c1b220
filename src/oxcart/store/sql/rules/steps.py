"""Steps' rows, and what the end of a job means for its steps and for the steps that wait for it."""

from oxcart.model.records import EndState, StepState, StoredStep
from oxcart.store.contract.bookkeeping import FlowEntry
from oxcart.store.contract.limits import REDRIVEN
from oxcart.store.sql.rows import CancelChildren, EndWaits, JobRow, encode
from oxcart.store.sql.rules.flows import load_flow, mark_changed
from oxcart.store.sql.transaction import Transaction

STEP_STATES: dict[EndState, StepState] = {
    "done": "done",
    "dead": "failed",
    "cancelled": "cancelled",
}

_SAVE = """INSERT INTO app_step SELECT column1, column2, nullif(column3, ''), column4, column5
    FROM {rows} WHERE true ON CONFLICT (job, name) DO UPDATE
    SET awaits = excluded.awaits, place = excluded.place, body = excluded.body"""


def save_step(tx: Transaction, id: str, step: StoredStep) -> None:
    """The place puts a waiting step behind the others that wait for its signal or child."""
    awaits = step.subject if step.state == "waiting" else ""
    tx.write(_SAVE, [(id, step.name, awaits, tx.next_numbers() if awaits else 0, encode(step))])


def end_waits(tx: Transaction, subject: str, state: StepState, value: str) -> None:
    tx.todo.append(EndWaits(subject, state, value, tx.next_numbers()))


def release_batch(tx: Transaction, step: StoredStep) -> None:
    if step.kind == "batch" and (batch := load_flow(tx, step.subject)):
        batch.readers -= 1
        mark_changed(tx, batch)


def drop_waits(tx: Transaction, id: str, *, cancels_children: bool) -> None:
    """Cancel the waits of a job that will never run again, and release its batches."""
    children = []
    for step in tx.load_all(StoredStep, "SELECT body FROM app_step WHERE job = ?", id):
        release_batch(tx, step)
        if step.state != "waiting" or not step.subject:
            continue
        if cancels_children and step.kind != "signal" and not step.joined:
            children.append(step.subject)
        elif step.kind != "signal":
            step.value = "only the wait was cancelled, not the child"
        step.state, step.finished_at = "cancelled", tx.now
        save_step(tx, id, step)
    if children:
        tx.todo.append(CancelChildren(sorted(children)))


def keep_member_result(
    tx: Transaction, batch: FlowEntry, job: JobRow, state: EndState, value: str
) -> None:
    """A member that has no row succeeded and returned None, which keeps most batches small."""
    if (
        state == "done"
        and value == "null"
        and not (job.metadata.failures or job.metadata.duplicate)
    ):
        return
    name = job.id + REDRIVEN if batch.sealed else job.id
    step = StoredStep(name, "child", STEP_STATES[state], value=value, subject=job.record.task)
    save_step(tx, batch.id, step)


def settle_steps(tx: Transaction, job: JobRow, state: EndState, value: str) -> None:
    """`value` is the job's result, or why it has none."""
    if job.metadata.awaited:
        end_waits(tx, job.id, STEP_STATES[state], value)
    if job.metadata.has_waits and state != "dead":
        drop_waits(tx, job.id, cancels_children=state == "cancelled")
