"""Taking jobs from a queue that has bulk tasks, where a slot is for a call. See `Bulk`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, groupby, islice, repeat
from operator import attrgetter

from msgspec import Struct

from oxcart.model.records import Record
from oxcart.store.contract.bookkeeping import KeyEntry, StoredMetadata
from oxcart.store.contract.consume import Fetch
from oxcart.store.contract.limits import (
    BULK_LOOK_AHEAD,
    BULK_READ,
    BULK_RETRY_WAIT,
    PAGE,
)
from oxcart.store.sql.rows import UNLIMITED, JobRow, decode
from oxcart.store.sql.rules.groups import Popped, count_turns, has_ready, rest_group, start_in_group
from oxcart.store.sql.rules.jobs import EACH_JOB
from oxcart.store.sql.rules.keys import key_entry, save_key_entry
from oxcart.store.sql.rules.queues import add_to_count, limits_of
from oxcart.store.sql.rules.rates import rate_allowance
from oxcart.store.sql.rules.running_calls import RunningCalls
from oxcart.store.sql.rules.waiting import band_of, update_groups
from oxcart.store.sql.transaction import Transaction

ReadJobs = Callable[[list[str]], tuple[list[Record], dict[str, StoredMetadata]]]

_UNGROUPED = "app_line WHERE queue = ? AND grouped = 0"
_GROUPED = "app_line INDEXED BY app_line_by_party WHERE queue = ? AND party = ? AND party != ''"
_NEXT_TURN = "SELECT party, slots FROM app_party WHERE queue = ? AND turn > 0 ORDER BY turn LIMIT 1"
_NO_METADATA = StoredMetadata()

_Kind = tuple[str, str, bool]
"""What the jobs of a call share: the task, the group, and whether they hold group slots."""
_decides_kind = attrgetter("record.task", "metadata.group", "metadata.started")


class _Job(Struct, gc=False):
    id: str
    place: int
    """The job's place in the ready list, or 0 if it is delayed until its call fills."""
    record: Record
    metadata: StoredMetadata

    @property
    def kind(self) -> _Kind:
        group = self.metadata.group
        return self.record.task, group, group != "" and self.metadata.started

    @property
    def due(self) -> int:
        return self.metadata.due or self.record.enqueued_at + max(self.record.delay, 0)


@dataclass
class _Call:
    kind: _Kind
    jobs: list[_Job] = field(default_factory=list)
    is_cut_short: bool = False
    """Another task's job is next in an ordered group, so no more can join."""


def is_ordered(tx: Transaction, queue: str, group: str) -> bool:
    return group != "" and limits_of(tx, queue).group_concurrency == 1


def _entry_name(queue: str, kind: _Kind) -> str:
    task, group, has_slots = kind
    return f"#gathered {queue} {task}" + (f" {int(has_slots)} {group}" if group else "")


def hold_calls(tx: Transaction, job: JobRow, until: int) -> int:
    """Hold the calls that the job could join. Returns the hold's end, which all its jobs share."""
    name = _entry_name(job.queue, (job.record.task, job.metadata.group, job.metadata.started))
    entry = key_entry(tx, name) or KeyEntry()
    if entry.held_until <= tx.now < until:
        entry = KeyEntry(expires=max(entry.expires, until), ids=entry.ids, held_until=until)
        save_key_entry(tx, name, entry)
    return max(entry.held_until, tx.now)


class CallBuilder:
    def __init__(
        self, tx: Transaction, queue: str, fetch: Fetch, read: ReadJobs, any_resting: bool
    ) -> None:
        self.calls = 0
        self.bare_records: list[Record] = []
        """The records of the popped jobs that have no metadata, which need no second read."""
        self._tx, self._queue, self._read = tx, queue, read
        self._tasks, self._enough = fetch.bulk[queue], fetch.enough_jobs
        self._any_resting = any_resting
        self._limits = limits_of(tx, queue)
        self._running = RunningCalls(tx, queue)
        self._popped = Popped([], {}, False)
        rate = self._limits.rate
        self._rate_room = rate_allowance(tx, queue, rate)[0] if rate else UNLIMITED
        self._work = 0

    def pop(self, slots: int) -> Popped:
        tx, queue = self._tx, self._queue
        if not count_turns(tx, queue, 1):
            more = has_ready(tx, queue, grouped=False)
            while more and self._may_go_on(slots):
                more = self._take_turn("", slots - self.calls, 0)
            return self._popped._replace(more=more)
        if has_ready(tx, queue, grouped=False):
            update_groups(tx, queue, [("", 0, tx.next_numbers())])
        save = "UPDATE app_party SET slots = ?, turn = ? WHERE queue = ? AND party = ?"
        while self._may_go_on(slots) and (turns := count_turns(tx, queue, slots - self.calls)):
            ((group, used),), before = tx.rows(_NEXT_TURN, queue), len(self._popped.took_slot)
            more = self._take_turn(group, (slots - self.calls) // turns, used)
            used += len(self._popped.took_slot) - before
            tx.run(save, used, tx.next_numbers() if more else 0, queue, group)
        return self._popped._replace(more=bool(count_turns(tx, queue, 1)))

    def _may_go_on(self, slots: int) -> bool:
        has_room = self.calls < slots and len(self._popped.ids) < self._enough
        return has_room and self._rate_room > 0 and self._work < 2 * PAGE

    def _take_turn(self, group: str, share: int, slots_used: int) -> bool:
        """Returns whether the group should have another turn."""
        self._work += 4
        free, before = UNLIMITED, self.calls
        if group and self._limits.group_concurrency:
            extra = self._running.extra_jobs(f"calls {group}")
            free = self._limits.group_concurrency - slots_used + extra
        if free <= 0:
            return False
        if group and self._any_resting:
            self._stop_filling(group)
        for call in self._calls_at_head(group, min(share, free)):
            if self._rate_room > 0 and not self._start_or_gather(call, group):
                return False
        source, values = self._ready_list(group)
        has_more = bool(self._tx.value(f"SELECT 1 FROM {source} LIMIT 1", *values))
        return has_more and self.calls - before < free

    def _calls_at_head(self, group: str, share: int) -> list[_Call]:
        """The first jobs each begin a call. Later jobs only fill those calls."""
        calls: list[_Call] = []
        unfilled: dict[_Kind, _Call] = {}
        planned, skipped = len(self._popped.ids), 0
        jobs = chain.from_iterable(self._ready_pages(group, share))
        for _, alike in groupby(jobs, _decides_kind):
            for job in alike:
                kind, size = job.kind, self._size_of(job)
                if kind not in unfilled and len(calls) < share and planned < self._enough:
                    calls.append(unfilled.setdefault(kind, _Call(kind)))
                    planned += size
                if call := unfilled.get(kind):
                    joining = [job, *islice(alike, size - len(call.jobs) - 1)]  # noqa: B031
                    call.jobs += joining
                    self._work += len(joining)
                    if len(call.jobs) == size:
                        del unfilled[kind]
                elif is_ordered(self._tx, self._queue, group):
                    calls[-1].is_cut_short = True
                    return calls
                else:
                    skipped += 1
                    self._work += 1
                may_begin = len(calls) < share and planned < self._enough
                if skipped == BULK_LOOK_AHEAD or not (unfilled or may_begin):
                    return calls
        return calls

    def _size_of(self, job: _Job) -> int:
        """Held jobs are read only as far as it takes to tell a backlog."""
        bulk = self._tasks.get(job.record.task)
        return 1 if not bulk else BULK_LOOK_AHEAD if self._held_until(job.kind) else bulk.size

    def _held_until(self, kind: _Kind) -> int:
        until = self._entry(kind).held_until
        return until if until > self._tx.now else 0

    def _pass_held(self, call: _Call, group: str, until: int) -> bool:
        """Returns False for a backlog, which would cost too much to move for each hold."""
        if len(call.jobs) < BULK_LOOK_AHEAD:
            self._delay(call, until)
            return True
        # For the jobs without a group, this only sets the time of the next visit.
        rest_group(self._tx, self._queue, group, until)
        return False

    def _start_or_gather(self, call: _Call, group: str) -> bool:
        """Returns False if the group must rest: for its rate, a hold, or its call to fill."""
        tx, jobs, (task, own_group, has_slots) = self._tx, call.jobs, call.kind
        bulk, lists = self._tasks.get(task), []
        if bulk:
            if until := self._held_until(call.kind):
                return self._pass_held(call, group, until)
            lists = self._lists_for(own_group, has_slots)
            if has_slots and self._limits.group_concurrency and self._running.listed(lists[-1]):
                # Each retry has a slot already, so nothing else keeps two calls of them apart.
                self._gather(call, tx.now + BULK_RETRY_WAIT)
                return True
            # A full call with nothing gathered before it starts whenever its jobs were due.
            is_full = len(jobs) == bulk.size and not self._entry(call.kind).ids
            is_complete = is_full or call.is_cut_short or jobs[0].metadata.call_order
            until = 0 if is_complete else min(job.due for job in jobs) + bulk.wait
            if tx.complete_until.get(self._queue, until) < until <= tx.now:
                until = tx.now + bulk.wait  # Jobs that came in time to join it may be in the inbox.
            if until <= tx.now:
                jobs = [*jobs, *self._gathered(call)][: bulk.size]
            elif len(jobs) + len(self._entry(call.kind).ids) < bulk.size or (
                len(jobs := [*self._gathered(call), *jobs][: bulk.size]) < bulk.size
            ):
                if is_ordered(tx, self._queue, group):
                    self._fill_in_place(group, until)
                    return False
                self._gather(call, until)
                return True
        jobs = jobs[: self._rate_room]
        if group:
            size, again = start_in_group(tx, self._queue, group, len(jobs), self._any_resting)
            if again:
                rest_group(tx, self._queue, group, again)
                return False
            jobs = jobs[:size]
        ids = self._take(jobs, group)
        for name in lists:
            self._running.add(name, ids)
        return True

    def _fill_in_place(self, group: str, until: int) -> None:
        """Delayed jobs would lose their places, so the group rests until it has another job."""
        tx, queue = self._tx, self._queue
        _, again = start_in_group(tx, queue, group, 0, self._any_resting)
        rest_group(tx, queue, group, again or until)
        if not again:
            entry = KeyEntry(expires=until, held_until=until)
            save_key_entry(tx, f"#filling {queue} {group}", entry)

    def _stop_filling(self, group: str) -> None:
        tx, name = self._tx, f"#filling {self._queue} {group}"
        if (entry := key_entry(tx, name)) and entry.held_until:
            query = "DELETE FROM app_rest WHERE queue = ? AND party = ? AND until = ?"
            tx.run(query, self._queue, group, entry.held_until)
            save_key_entry(tx, name, KeyEntry(expires=entry.expires))

    def _lists_for(self, group: str, has_slots: bool) -> list[str]:
        """The lists of running calls that the queue's limits need this call to be in."""
        lists = ["calls"] if self._limits.concurrency else []
        if group and self._limits.group_concurrency:
            lists += [f"calls {group}", f"retries {group}"][: 1 + has_slots]
        return lists

    def _take(self, jobs: list[_Job], group: str) -> list[str]:
        tx, ids = self._tx, [job.id for job in jobs]
        self._leave_ready_list(jobs, group)
        if gathered := [job.id for job in jobs if not job.place]:
            # A row that says "ready" is running if the ready list lacks its place.
            query = "UPDATE app_job SET state = 'ready', place = ? WHERE id IN {list}"
            tx.run(query, band_of(0) + tx.next_numbers(), gathered)
            add_to_count(tx, self._queue, "delayed", -len(gathered))
            add_to_count(tx, self._queue, "ready", len(gathered))
        self._popped.ids.extend(ids)
        self.bare_records += [job.record for job in jobs if job.metadata is _NO_METADATA]
        if group:
            self._popped.took_slot.update(dict.fromkeys(ids, group))
        self.calls, self._rate_room = self.calls + 1, self._rate_room - len(ids)
        return ids

    def _delay(self, call: _Call, until: int) -> None:
        """This does not change when the jobs were due."""
        tx, ids, (_, group, has_slots) = self._tx, [job.id for job in call.jobs], call.kind
        self._leave_ready_list(call.jobs, "" if has_slots else group)
        tx.run("UPDATE app_job SET state = 'delayed', place = ? WHERE id IN {list}", until, ids)
        add_to_count(tx, self._queue, "ready", -len(ids))
        add_to_count(tx, self._queue, "delayed", len(ids))

    def _gather(self, call: _Call, until: int) -> None:
        """Delay the jobs, and list them for a later call."""
        self._delay(call, until)
        ids, entry = [job.id for job in call.jobs], self._entry(call.kind)
        self._save_entry(call, list(dict.fromkeys([*entry.ids, *ids])), max(entry.expires, until))

    def _gathered(self, call: _Call) -> list[_Job]:
        """The listed jobs that are still waiting for a call. The others leave the list."""
        if not (entry := self._entry(call.kind)).ids:
            return []
        # Given the bare column, PostgreSQL would start from the index of all the delayed jobs.
        query = f"SELECT job.id FROM {EACH_JOB} WHERE state || '' = 'delayed' AND queue = ?"
        delayed = set(self._tx.ids(query, entry.ids, self._queue))
        jobs = self._described({id: 0 for id in entry.ids if id in delayed})
        jobs = [job for job in jobs if job.kind == call.kind and job.due <= self._tx.now]
        self._save_entry(call, [job.id for job in jobs], entry.expires)
        return jobs

    def _entry(self, kind: _Kind) -> KeyEntry:
        return key_entry(self._tx, _entry_name(self._queue, kind)) or KeyEntry()

    def _save_entry(self, call: _Call, ids: list[str], expires: int) -> None:
        name = _entry_name(self._queue, call.kind)
        save_key_entry(self._tx, name, KeyEntry(expires=expires, ids=ids))

    def _ready_list(self, group: str) -> tuple[str, tuple[str, ...]]:
        return (_GROUPED, (self._queue, group)) if group else (_UNGROUPED, (self._queue,))

    def _leave_ready_list(self, jobs: list[_Job], group: str) -> None:
        query = f"DELETE FROM app_line WHERE queue = ? AND grouped = {int(bool(group))} AND place"
        if not (places := [job.place for job in jobs if job.place]):
            return
        if places[-1] - places[0] < len(places):
            self._tx.run(f"{query} BETWEEN ? AND ?", self._queue, places[0], places[-1])
        else:
            self._tx.run(f"{query} IN {{list}}", self._queue, places)

    def _ready_pages(self, group: str, calls: int) -> Iterator[list[_Job]]:
        source, values = self._ready_list(group)
        query = f"""SELECT CAST(json_group_object(id, place) AS TEXT) FROM (
            SELECT id, place FROM {source} ORDER BY place LIMIT ? OFFSET ?
        ) AS head"""
        offset, count = 0, min(calls, self._enough)
        while True:
            places = decode(self._tx.value(query, *values, count, offset) or "{}", dict[str, int])
            yield (jobs := self._described(places))
            if len(places) < count:
                return
            # The next jobs are most likely of the same task.
            offset += count
            count = max(min(calls * self._size_of(jobs[-1]), self._enough) - offset, BULK_READ)

    def _described(self, places: dict[str, int]) -> list[_Job]:
        if not places:
            return []
        records, all_metadata = self._read(list(places))
        metadata = map(all_metadata.get, places, repeat(_NO_METADATA))
        return list(map(_Job, places, places.values(), records, metadata))
