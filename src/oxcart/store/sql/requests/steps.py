"""Recording and reading steps."""

from msgspec.structs import replace

from oxcart.model.plans import Plan, key_names
from oxcart.model.records import Key, StoredStep
from oxcart.store.contract.bookkeeping import StoredMetadata
from oxcart.store.contract.limits import REPLY_BYTES
from oxcart.store.contract.steps import (
    GetNamedSteps,
    GetSteps,
    RecordSteps,
    StepPage,
    StepsRecorded,
    StepWrite,
)
from oxcart.store.sql.requests.add import missing_from
from oxcart.store.sql.rows import JobRow, Row, decode
from oxcart.store.sql.rules.conclude import conclude
from oxcart.store.sql.rules.flows import (
    discard_stage,
    flows_of,
    is_unfinished,
    load_flow,
    mark_changed,
)
from oxcart.store.sql.rules.jobs import (
    add_failure,
    expect_metadata,
    load_job,
    load_running,
    load_running_metadata,
    save_job,
    save_metadata,
)
from oxcart.store.sql.rules.keys import key_entry, load_keys
from oxcart.store.sql.rules.plans import add_plan
from oxcart.store.sql.rules.queues import add_to_total
from oxcart.store.sql.rules.steps import release_batch, save_step
from oxcart.store.sql.rules.waits import Ending, flow_ending, job_ending
from oxcart.store.sql.transaction import Transaction

_CLAIMS = "SELECT number, queue, ids FROM app_claim WHERE holder = ? AND number IN {list}"
_STORED_STEPS = """SELECT job, name, body FROM {rows}
    CROSS JOIN app_step ON job == column1 AND name == column2"""


def _is_replaced(old: StoredStep, new: StoredStep) -> bool:
    is_later_try = old.state == "retrying" and (
        new.state != "retrying" or new.failures > old.failures
    )
    return new.number > old.number or (new.number == old.number and is_later_try)


def _is_circular(tx: Transaction, job: JobRow | None, plan: Plan) -> bool:
    """Whether the plan has a key held by the job, a flow that it is in, or what ran those."""
    given = list(key_names([plan]))
    load_keys(tx, given)
    # Most keys are free, which saves a walk up a chain of callers that may be long.
    names = {name for name in given if key_entry(tx, name)}
    while job and names:
        flows = flows_of(tx, job.metadata)
        keys: list[Key | None] = [job.metadata.key, *(flow.key for flow in flows)]
        if any(key and key.name in names for key in keys):
            return True
        callers = [job.metadata.caller, *(flow.caller for flow in flows)]
        job = load_job(tx, next(filter(None, callers), ""))
    return False


def _follow_child(tx: Transaction, caller: str, step: StoredStep, given: str) -> Ending | None:
    caller = "" if step.joined else caller
    child = load_job(tx, step.subject)
    if not child and (flow := load_flow(tx, step.subject)):
        flow.awaited, flow.caller = True, caller or flow.caller
        flow.readers += step.kind == "batch"
        mark_changed(tx, flow)
        return None if is_unfinished(flow) else flow_ending(tx, flow)
    ending = job_ending(tx, given, child)
    if child and not ending:
        child.metadata.awaited, child.metadata.caller = True, caller or child.metadata.caller
        save_job(tx, child)
    return ending


def _begin_wait(tx: Transaction, write: StepWrite, step: StoredStep) -> None:
    ending: Ending | None = None
    if step.kind == "signal":
        if entry := key_entry(tx, step.subject):
            ending = "done", entry.result
    elif step.subject:
        given = step.subject
        if not write.plan:
            # The child has just been redriven, and only a success is removed as it ends.
            tx.known_successes.add(given)
        elif owner := add_plan(tx, write.plan).get(given):
            step.subject, step.joined = owner, True
        ending = _follow_child(tx, write.id, step, given)
    if ending:
        step.state, step.value = ending


def _end_if_due(tx: Transaction, step: StoredStep) -> bool:
    is_due = step.state == "waiting" and 0 < step.deadline <= tx.now
    if is_due:
        step.state, step.finished_at = "done" if step.kind == "sleep" else "timed_out", tx.now
    return is_due


def _take_round(old: StoredStep, new: StoredStep) -> bool:
    is_later = old.state != "waiting" and new.round > old.round
    if is_later:
        old.round = new.round
    return is_later


def _store_step(
    tx: Transaction, queue: str, write: StepWrite, old: StoredStep | None
) -> StoredStep:
    step, now = replace(write.step), tx.now
    if step.started_at > now:
        step.started_at = now
    if old:
        release_batch(tx, old)
    if write.delay is not None:
        step.deadline = now + write.delay
    if step.state == "waiting":
        _begin_wait(tx, write, step)
        _end_if_due(tx, step)
    if step.state == "retrying":
        add_to_total(tx, queue, "retried", 1)
    elif step.state != "waiting" and not 0 < step.finished_at <= now:
        step.finished_at = now
    save_step(tx, write.id, step)
    if write.error:
        job = load_running(tx, queue, write.id)
        add_failure(tx, job, write.error)
        save_job(tx, job)
    return step


def _note_step(metadata: StoredMetadata, write: StepWrite, step: StoredStep, is_new: bool) -> None:
    metadata.step_bytes += len(step.value.encode()) + (len(step.name.encode()) if is_new else 0)
    if step.kind == "batch" or (step.state == "waiting" and step.subject):
        metadata.has_waits = True
    if write.counters:
        metadata.counters = write.counters


def _tokens_of(request: RecordSteps) -> list[int]:
    return sorted({write.token for write in request.writes})


def _names_of(writes: list[StepWrite]) -> list[Row]:
    return [(write.id, write.step.name) for write in writes]


def _current_queues(tx: Transaction, request: RecordSteps) -> list[str | None]:
    """For each write: its job's queue, or None if its token is stale."""
    held: dict[int, dict[str, str]] = {token: {} for token in _tokens_of(request)}
    for token, queue, ids in tx.rows(_CLAIMS, request.consumer, list(held)):
        held[token] |= dict.fromkeys(decode(ids, list[str]), queue)
    return [held[write.token].get(write.id) for write in request.writes]


def _stored_steps(tx: Transaction, writes: list[StepWrite]) -> dict[tuple[str, str], StoredStep]:
    rows = tx.rows_for(_STORED_STEPS, _names_of(writes))
    return {(id, name): decode(body, StoredStep) for id, name, body in rows}


def expect_record_steps(tx: Transaction, request: RecordSteps) -> None:
    tx.expect_for(_STORED_STEPS, _names_of(request.writes))
    tx.expect(_CLAIMS, request.consumer, _tokens_of(request))
    expect_metadata(tx, [write.id for write in request.writes])


def record_steps(tx: Transaction, request: RecordSteps) -> StepsRecorded:
    reply, queues, written = StepsRecorded(), {}, []
    stored = _stored_steps(tx, request.writes)
    pairs = zip(request.writes, _current_queues(tx, request), strict=True)
    for index, (write, queue) in enumerate(pairs):
        old = stored.get((write.id, write.step.name))
        if queue is None:
            reply.refused.append(write.id)
        elif old and not _is_replaced(old, write.step):
            has_new_round = _take_round(old, write.step)
            if _end_if_due(tx, old) or has_new_round:
                save_step(tx, write.id, old)
            reply.steps.append((index, replace(old)))
        elif write.plan and _is_circular(tx, load_job(tx, write.id), write.plan):
            discard_stage(tx, write.plan)
            reply.circular.append(index)
        elif write.plan and (absent := missing_from(tx, write.plan)) is not None:
            reply.missing.append((index, absent))
        else:
            step = stored[write.id, write.step.name] = _store_step(tx, queue, write, old)
            queues[write.id] = queue
            written.append((write, step, not old))
            if write.step.state != "done":
                reply.steps.append((index, replace(step)))
    # This comes last, since adding a child may change the row of any of the jobs.
    metadata = load_running_metadata(tx, queues)
    for write, step, is_new in written:
        _note_step(metadata[write.id], write, step, is_new)
    save_metadata(tx, metadata)
    conclude(tx)
    return reply


def get_steps(tx: Transaction, request: GetSteps) -> StepPage:
    page, size, after = StepPage(), 0, request.cursor
    query = "SELECT name, body FROM app_step WHERE job = ? AND name > ? ORDER BY name"
    for id in request.ids:
        page.steps.append([])
        with tx.scan(query, id, after) as rows:
            for name, body in rows:
                page.steps[-1].append(decode(body, StoredStep))
                size += len(body)
                if size > REPLY_BYTES:
                    page.cursor = name
                    return page
        after = ""
    return page


def get_named_steps(tx: Transaction, request: GetNamedSteps) -> list[list[StoredStep]]:
    # Given a join, PostgreSQL would read all the job's steps, and compare each with every name.
    query = """SELECT (SELECT body FROM app_step WHERE job = ? AND name = given.value)
        FROM {list} ORDER BY given.key"""
    found, size = list[list[StoredStep]](), 0
    with tx.scan(query, request.id, request.names) as rows:
        for (body,) in rows:
            found.append([decode(body, StoredStep)] if body else [])
            size += len(body or "")
            if size > REPLY_BYTES:
                break
    return found
