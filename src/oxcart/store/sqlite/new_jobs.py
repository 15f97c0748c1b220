"""Storing new jobs, and deciding what a job's key makes of it."""

from collections.abc import Sequence

from msgspec.structs import replace

from oxcart.record import Jobs, Key, Plan, Record, State, Traits
from oxcart.store.bookkeeping import JobExtras
from oxcart.store.sqlite.ending import cancel_job
from oxcart.store.sqlite.flows import add_members, flows_of, keep_plan
from oxcart.store.sqlite.jobs import (
    INLINE_BYTES,
    encode_extras,
    is_large,
    load_job,
    replace_args,
    save_extras,
    save_payload,
)
from oxcart.store.sqlite.joins import attach, reconsider
from oxcart.store.sqlite.keys import debounced_due, key_entry, take_key
from oxcart.store.sqlite.queues import add_to_count, add_to_total
from oxcart.store.sqlite.rows import Job, Placement, encode
from oxcart.store.sqlite.timers import set_job_timers
from oxcart.store.sqlite.transaction import Transaction
from oxcart.store.sqlite.waiting import leave_state, make_due, wait_until


def _new_extras(tx: Transaction, traits: Traits, placement: Placement) -> JobExtras:
    return JobExtras(
        group=traits.group,
        key=traits.key,
        expires_at=traits.expires_at or (traits.expires_in and tx.now + traits.expires_in),
        flow=placement.flow,
        run=placement.run,
        source=placement.source,
        tolerant=traits.tolerant,
        final=traits.final,
        keep_dead=traits.keep_dead,
        on_dead=traits.on_dead is not None,
    )


def _insert(
    tx: Transaction,
    jobs: Jobs,
    record: Record,
    extras: JobExtras,
    state: State,
    places: Sequence[int],
) -> None:
    """`record` and `extras` are the jobs', but for what depends on their arguments."""
    large: dict[str, str] = {}
    inline = jobs.args
    if max(map(len, inline)) > INLINE_BYTES // 4:
        large = {id: args for id, args in zip(jobs.ids, inline, strict=True) if is_large(args)}
        inline = ["" if id in large else args for id, args in zip(jobs.ids, inline, strict=True)]
    tx.run_for(
        """INSERT INTO app_job (id, queue, state, place, extras, record)
        SELECT column1, ?1, ?2, column2, nullif(?3, '{}'), ?4 || json_quote(column3) || ']'
        FROM {rows}""",
        [record.queue, state, encode(extras), encode(record).removesuffix('""]')],
        jobs.ids,
        places,
        inline,
    )
    for id, args in large.items():
        save_payload(tx, id, args)
        marked = encode_extras(replace(extras, large=True))
        tx.run("UPDATE app_job SET extras = ? WHERE id = ?", marked, id)


def _store(
    tx: Transaction,
    jobs: Jobs,
    placement: Placement,
    aliases: dict[str, str],
    due: int,
    behind: str = "",
) -> Plan | None:
    traits, ids, queue = jobs.traits, jobs.ids, jobs.traits.queue
    record = Record(queue, traits.task, traits.priority, tx.now, due - tx.now, traits.options, "")
    extras = _new_extras(tx, traits, placement)
    add_to_total(tx, queue, "enqueued", len(ids))
    for flow in flows_of(tx, placement):
        add_members(tx, flow, ids)
    if extras.expires_at:
        set_job_timers(tx, ids, extras.expires_at)
    if not (traits.after or behind):
        state, places = make_due(tx, queue, ids, traits.priority, traits.group, due)
        _insert(tx, jobs, record, extras, state, places)
        return None
    extras.behind = behind
    _insert(tx, jobs, record, extras, "blocked", [tx.now])
    add_to_count(tx, queue, "blocked", 1)
    extras.large = is_large(jobs.args[0])
    job = Job(ids[0], "blocked", tx.now, record, extras)
    keep_plan(tx, job.id, "dead", traits.on_dead)
    attach(tx, job, traits.after, aliases)
    return reconsider(tx, job)


def _debounce(tx: Transaction, owner: Job, key: Key, args: str, due: int) -> None:
    due = debounced_due(tx, key, owner.record.enqueued_at, due)
    if owner.state == "ready" and due <= tx.now:
        replace_args(tx, owner, args)
        return
    owner.record.delay = due - owner.record.enqueued_at
    owner.extras.due = 0
    replace_args(tx, owner, args)
    if owner.state != "blocked":
        leave_state(tx, owner)
        wait_until(tx, owner, due)


def add_jobs(
    tx: Transaction, jobs: Jobs, placement: Placement, aliases: dict[str, str]
) -> Plan | None:
    """Notes in `aliases` a job that its key keeps out. Returns a plan that must follow, if any."""
    if not jobs.ids:
        return None
    key, id, due = jobs.traits.key, jobs.ids[0], jobs.traits.at or tx.now + jobs.traits.delay
    if not key:
        return _store(tx, jobs, placement, aliases, due)
    entry = key_entry(tx, key.name)
    if entry and key.mode in ("unique", "throttle"):
        aliases[id] = entry.owner
        return None
    owner = load_job(tx, entry.owner) if entry and not entry.expires else None
    behind = ""
    if key.mode == "debounce":
        if owner and owner.state != "running" and not owner.extras.started:
            _debounce(tx, owner, key, jobs.args[0], due)
            aliases[id] = owner.id
            return None
        if owner:
            behind, owner.extras.successor = owner.id, id
            save_extras(tx, owner)
        due = debounced_due(tx, key, tx.now, due)
    elif owner:
        cancel_job(tx, owner, f"replaced by {id}")
    take_key(tx, key, id)
    return _store(tx, jobs, placement, aliases, due, behind)
