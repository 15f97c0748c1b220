"""One request's view of the database."""

from collections import deque

from oxcart.model.records import Parent
from oxcart.store.contract.bookkeeping import FlowEntry, KeyEntry
from oxcart.store.sql.rows import Cascade, JobRow, Queue, Root, decode, encode, job_row
from oxcart.store.sql.statements import Dialect, Statements, tables_in

_JOB_TABLES = frozenset({"app_job", "app_line"})
_ROOT = "SELECT body FROM app_root"
_QUEUE = "SELECT body FROM app_queue WHERE name = ?"
_SAVE_JOBS = """INSERT INTO app_job SELECT column1, column2, column3, column4,
    CASE WHEN column3 = 'dead' THEN column5 END, column6, nullif(column7, ''), nullif(column8, ''),
    nullif(column9, '{}'), column10, nullif(column11, '')
    FROM {rows} WHERE true ON CONFLICT (id) DO UPDATE
    SET (queue, state, place, cause, plain, extras, record, ending) = (
        excluded.queue, excluded.state, excluded.place, excluded.cause, excluded.plain,
        excluded.extras, excluded.record, excluded.ending)"""


class Transaction(Statements):
    """The root, queues, flows and jobs are read once, changed in memory, and written later."""

    def __init__(self, dialect: Dialect, now: int) -> None:
        super().__init__(dialect)
        self.now = now
        self.complete_until: dict[str, int] = {}
        """By queue: jobs that were added after this time may still be in an inbox."""
        self.should_wake = False
        """Set if a blocked fetch should try again."""
        self.todo: list[Cascade] = []
        """The cascades that this request has started, and not yet finished."""
        self.queues: dict[str, Queue] = {}
        self.jobs: dict[str, JobRow] = {}
        """A cache, which is cleared when a statement may have changed the jobs."""
        self.changed_jobs: dict[str, JobRow] = {}
        self.keys: dict[str, KeyEntry | None] = {}
        self.flows: dict[str, FlowEntry | None] = {}
        self.changed_flows: deque[FlowEntry] = deque()
        self.changed_runs: deque[FlowEntry] = deque()
        self.changed_ids: set[str] = set()
        self.known_parents: dict[str, Parent] = {}
        """By an id that a join may name: the job that it resolves to, with its state if it was
        removed."""
        self.known_successes: set[str] = set()
        """The ids that stand for a job or flow that has succeeded, even if it was removed."""
        self._stored_queues: dict[str, str] = {}
        self._root: Root | None = None
        self._stored_root = ""

    def _before(self, sql: str) -> None:
        if self.jobs and not _JOB_TABLES.isdisjoint(tables_in(sql)):
            self._write_jobs()
            if not sql.startswith("SELECT"):
                self.jobs.clear()
        super()._before(sql)

    @property
    def root(self) -> Root:
        if self._root is None:
            self._stored_root = self.value(_ROOT) or "{}"
            self._root = decode(self._stored_root, Root)
        return self._root

    def next_numbers(self, count: int = 1) -> int:
        """Reserve `count` numbers of the app's sequence, and return the first."""
        root = self._root or self.root
        root.sequence += count
        return root.sequence - count + 1

    def queue(self, name: str) -> Queue:
        queue = self.queues.get(name)
        if queue is None:
            body = self.value(_QUEUE, name)
            self._stored_queues[name] = body
            queue = self.queues[name] = decode(body, Queue) if body else Queue(name)
        return queue

    def has_queue(self, name: str) -> bool:
        return name in self.queues or bool(self.value(_QUEUE, name))

    def expect_root(self) -> None:
        self.expect(_ROOT)

    def expect_queue(self, name: str) -> None:
        if name not in self.queues:
            self.expect(_QUEUE, name)

    def write_queues(self) -> None:
        for name, queue in self.queues.items():
            body = encode(queue)
            if body != self._stored_queues[name]:
                self._stored_queues[name] = body
                self.run(
                    """INSERT INTO app_queue VALUES (?, ?, ?) ON CONFLICT (name)
                    DO UPDATE SET visit_at = excluded.visit_at, body = excluded.body""",
                    name,
                    queue.visit_at,
                    body,
                )
                self.remember(body, _QUEUE, name)

    def _write_jobs(self) -> None:
        if self.changed_jobs:
            self.write(_SAVE_JOBS, map(job_row, self.changed_jobs.values()))
            self.changed_jobs.clear()

    def finish(self) -> None:
        self._write_jobs()
        if self.todo:
            query = "INSERT INTO app_todo (body) SELECT * FROM {rows}"
            self.write(query, zip(map(encode, self.todo)))
        self.flush()
        self.write_queues()
        if self._root and (body := encode(self._root)) != self._stored_root:
            query = """INSERT INTO app_root VALUES (1, ?)
                ON CONFLICT (one) DO UPDATE SET body = excluded.body"""
            self.run(query, body)
            self.remember(body, _ROOT)
