"""Recording what a consumer reports. Only a job's current fencing token is accepted."""

from msgspec import Struct

from oxcart.model.plans import Plan
from oxcart.model.records import Failure, FinalResult
from oxcart.store.contract.consume import Done, Exchange, Outcome, ProgressUpdate
from oxcart.store.contract.limits import INLINE_BYTES
from oxcart.store.sql.rows import JobRow, encode
from oxcart.store.sql.rules.bulk_calls import hold_calls, is_ordered
from oxcart.store.sql.rules.finish import (
    await_announcement,
    count_ended,
    end_cancelled,
    end_dead,
    settle,
)
from oxcart.store.sql.rules.flows import load_flows
from oxcart.store.sql.rules.groups import rest_group
from oxcart.store.sql.rules.handoffs import add_handoffs
from oxcart.store.sql.rules.jobs import (
    add_failure,
    expect_metadata,
    load_ahead,
    load_running,
    load_running_metadata,
    load_unless_plain,
    save_metadata,
)
from oxcart.store.sql.rules.keys import load_keys
from oxcart.store.sql.rules.plans import is_stage_missing
from oxcart.store.sql.rules.queues import add_to_count, add_to_total, limits_of, notify
from oxcart.store.sql.rules.retention import remove_jobs, remove_plain, retain
from oxcart.store.sql.rules.task_totals import add_to_task_totals
from oxcart.store.sql.rules.timers import set_timer
from oxcart.store.sql.rules.updates import record_update
from oxcart.store.sql.rules.waiting import (
    expect_free_slots,
    free_slots,
    hand_back,
    leave_state,
    wait_until,
)
from oxcart.store.sql.rules.waits import suspend
from oxcart.store.sql.transaction import Transaction

_CLAIM_ROWS = """SELECT printf('[%s,%s,%s,%s,%s,%s]',
    serial, json_quote(queue), started_at, size, ids, groups
) FROM app_claim WHERE holder = ? AND number = ?"""


class _ClaimRow(Struct, array_like=True):
    serial: int
    queue: str
    started_at: int
    size: int
    ids: set[str]
    groups: dict[str, str]


def expect_reports(tx: Transaction, request: Exchange) -> None:
    reports: list[Done | Outcome | ProgressUpdate] = [
        *request.done,
        *request.outcomes,
        *request.updates,
    ]
    for token in {report.token for report in reports}:
        tx.expect(_CLAIM_ROWS, request.consumer, token)
    for done in request.done:
        tx.expect_queue(done.queue)
    if request.updates:
        expect_metadata(tx, [update.id for update in request.updates])


class Reports:
    def __init__(self, tx: Transaction, request: Exchange) -> None:
        self._tx = tx
        self._request = request
        self._claims: dict[int, list[_ClaimRow]] = {}
        self._handoffs: list[Plan] = []
        self._refused: list[str] = []
        self._lost_stage = {
            id
            for id, plans in request.handoffs.items()
            for plan in plans
            if plan.stage and is_stage_missing(tx, plan)
        }

    def record(self) -> list[str]:
        """Returns the ids of the jobs whose reports were refused."""
        tx, request = self._tx, self._request
        if request.updates:
            self._record_updates(request.updates)
        for done in request.done:
            self._record_done(done)
        load_ahead(tx, [outcome.id for outcome in request.outcomes])
        for outcome in request.outcomes:
            self._record_outcome(outcome)
        self._write_claims()
        # Hand-offs go last, so that the keys of the jobs that made them are free by then.
        add_handoffs(tx, self._handoffs)
        for queue, amounts in request.stats.items():
            for name, amount in amounts.items():
                add_to_total(tx, queue, name, amount)
        add_to_task_totals(tx, request.task_stats)
        return self._refused

    def _rows_of(self, token: int) -> list[_ClaimRow]:
        if token not in self._claims:
            self._claims[token] = self._tx.load_all(
                _ClaimRow, _CLAIM_ROWS, self._request.consumer, token
            )
        return self._claims[token]

    def _write_claims(self) -> None:
        for rows in self._claims.values():
            for row in rows:
                if not row.ids:
                    self._tx.run("DELETE FROM app_claim WHERE serial = ?", row.serial)
                elif len(row.ids) < row.size:
                    query = "UPDATE app_claim SET size = ?, ids = ? WHERE serial = ?"
                    self._tx.run(query, len(row.ids), encode(sorted(row.ids)), row.serial)

    def _current(self, id: str, token: int) -> _ClaimRow | None:
        for row in self._rows_of(token):
            if id in row.ids:
                return row
        self._refused.append(id)
        return None

    def _job_in(self, row: _ClaimRow, id: str) -> JobRow:
        job = load_running(self._tx, row.queue, id)
        job.started_at = row.started_at
        # So that the placeholder for a lost row frees its slot too.
        job.metadata.group = row.groups.get(id, "")
        return job

    def _record_updates(self, updates: list[ProgressUpdate]) -> None:
        tx, current, queues = self._tx, [], {}
        for update in updates:
            if row := self._current(update.id, update.token):
                current.append(update)
                queues[update.id] = row.queue
        metadata = load_running_metadata(tx, queues)
        for update in current:
            record_update(tx, self._request.consumer, metadata[update.id], update)
        save_metadata(tx, metadata)

    def _release(self, done: Done) -> dict[str, int]:
        """Remove from the claim the jobs that may be recorded. Returns when each started."""
        rows = [row for row in self._rows_of(done.token) if row.queue == done.queue]
        if len(rows) == 1 and not self._lost_stage and rows[0].ids.issuperset(done.ids):
            rows[0].ids.difference_update(done.ids)
            return dict.fromkeys(done.ids, rows[0].started_at)
        released = {}
        for id in done.ids:
            row = next((row for row in rows if id in row.ids), None)
            if row and id not in self._lost_stage:
                row.ids.remove(id)
                released[id] = row.started_at
            else:
                self._refused.append(id)
        return released

    def _record_done(self, done: Done) -> None:
        tx, released = self._tx, self._release(done)
        ids = list(released)
        if not ids:
            return
        expect_free_slots(tx, done.queue, self._groups_of(done, ids))
        all_removed = done.keep == 0 and remove_plain(tx, ids)
        jobs = [] if all_removed else load_unless_plain(tx, ids, "running", done.queue, done.task)
        stopped = {job.id: job for job in jobs if job.metadata.cancel}
        if stopped:
            ids = [id for id in ids if id not in stopped]
        if ids:
            self._end_done(done, ids, [job for job in jobs if job.id not in stopped])
        for job in stopped.values():
            job.started_at = released[job.id]
            end_cancelled(tx, job, job.metadata.cancel)

    def _groups_of(self, done: Done, ids: list[str]) -> list[str]:
        groups: dict[str, str] = {}
        for row in self._rows_of(done.token):
            groups |= row.groups
        return [groups[id] for id in ids if id in groups] if groups else []

    def _end_done(self, done: Done, ids: list[str], not_plain: list[JobRow]) -> None:
        tx, request = self._tx, self._request
        add_to_count(tx, done.queue, "running", -len(ids))
        count_ended(tx, done.queue, "done", len(ids), running=True)
        if request.handoffs:
            self._handoffs += [plan for id in ids for plan in request.handoffs.get(id, ())]
        if groups := self._groups_of(done, ids):
            free_slots(tx, done.queue, groups)
        if not (done.keep or not_plain):
            return
        results = dict(zip(done.ids, done.results, strict=True))
        load_flows(tx, [job.metadata for job in not_plain])
        load_keys(tx, [job.metadata.key.name for job in not_plain if job.metadata.key])
        for job in not_plain:
            job.started_at = done.started_at
            settle(tx, job, "done", results[job.id], request.remarks.get(job.id, ""))
        if done.keep:
            final_result = FinalResult("done", done.started_at, tx.now, "")
            kept = [results[id] for id in ids]
            metadata = (job.metadata for job in not_plain)
            large = any(
                each.large
                or each.saved_bytes
                or each.borrowed_bytes
                or each.step_bytes > INLINE_BYTES
                for each in metadata
            )
            retain(tx, done.queue, ids, kept, final_result, done.keep, has_large_values=large)
        else:
            remove_jobs(tx, not_plain)

    def _record_outcome(self, outcome: Outcome) -> None:
        tx, row = self._tx, self._current(outcome.id, outcome.token)
        if not row:
            return
        row.ids.remove(outcome.id)
        job = self._job_in(row, outcome.id)
        if job.metadata.cancel or outcome.state == "cancelled":
            end_cancelled(tx, job, job.metadata.cancel or "cancelled")
            return
        job.metadata.counters = outcome.counters or job.metadata.counters
        job.metadata.suspended = outcome.suspension is not None
        if outcome.escaped is not None:
            job.metadata.escaped = outcome.escaped
        if outcome.state == "dead":
            failure = outcome.error or Failure("Unknown", "no error was given")
            keep = outcome.keep_dead
            if outcome.unannounced:
                keep = await_announcement(tx, job, keep)
            end_dead(tx, job, failure, outcome.cause, keep)
        else:
            _requeue(tx, job, outcome)
        self._handoffs += self._request.handoffs.get(job.id, ())


def _requeue(tx: Transaction, job: JobRow, outcome: Outcome) -> None:
    leave_state(tx, job)
    job.metadata.started, job.metadata.goes_first = True, outcome.hold == "calls"
    job.metadata.call_order = 0
    if job.metadata.expires_at:
        set_timer(tx, "job", job.id, job.metadata.expires_at)
    if limits_of(tx, job.queue).concurrency:
        notify(tx, job.queue)
    if outcome.error:
        add_failure(tx, job, outcome.error)
    if outcome.suspension:
        suspend(tx, job, outcome.suspension)
        return
    if outcome.state == "ready":
        hand_back(tx, job)
        return
    if outcome.error:
        add_to_total(tx, job.queue, "retried", 1)
    due = tx.now + outcome.delay
    if outcome.hold == "group" and job.metadata.group:
        rest_group(tx, job.queue, job.metadata.group, due)
    elif outcome.hold == "queue":
        settings = tx.queue(job.queue)
        settings.held_until = max(settings.held_until, due)
    elif outcome.hold == "calls":
        if is_ordered(tx, job.queue, job.metadata.group):
            job.metadata.call_order = tx.next_numbers()
        else:
            job.metadata.started = False
            if job.metadata.group:
                free_slots(tx, job.queue, [job.metadata.group])
        due = hold_calls(tx, job, due)
    wait_until(tx, job, due)
