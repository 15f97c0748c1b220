"""The values that stores keep and return. What is sent to add jobs is in `plans`.

Instants are milliseconds since the epoch on the store's clock, and durations are milliseconds.
Fields marked opaque hold JSON text that a store never parses.
"""

from typing import Literal, get_args

from msgspec import Struct, field

State = Literal["delayed", "blocked", "ready", "running", "done", "dead", "cancelled"]
EndState = Literal["done", "dead", "cancelled"]
ParentState = Literal["pending", "done", "dead", "cancelled", "deleted"]
FlowKind = Literal["pipeline", "batch", "topic", "run"]

STATES: tuple[State, ...] = get_args(State)
END_STATES: tuple[EndState, ...] = get_args(EndState)


class Value(Struct, omit_defaults=True, gc=False):
    """The base class of all that is sent to a store or returned by one."""


class Key(Value):
    """A deduplication key, which decides what a repeated enqueue means.

    If the job that owns the key is being cancelled, a repeat is stored and waits for it to end.
    """

    name: str
    mode: Literal["unique", "debounce", "replace", "throttle", "once"]
    """The last is `Plan.once` for each job of a set. Such a job does not keep its key."""
    window: int = 0
    """Unique: how long a success is remembered. Debounce: the wait. Others: the window."""
    max_wait: int = 0


StepKind = Literal["step", "sleep", "signal", "child", "batch"]
StepState = Literal["waiting", "retrying", "done", "failed", "cancelled", "timed_out"]
UNSEEN = -1


class StoredStep(Value):
    """Something that a job has done or waits for. `store/contract/steps.py` has the rules."""

    name: str
    kind: StepKind
    state: StepState
    number: int = 0
    """Rises in the order in which a job's steps began."""
    value: str = ""
    """Done: the opaque result, which is empty if it was removed with its child. Failed or
    cancelled: the error's "type: message", or the reason."""
    subject: str = ""
    """The name of a signal's key, or a child's id. For a batch's member, its task."""
    deadline: int = 0
    """When a sleep ends, a signal's wait times out, or the next try is due."""
    started_at: int = 0
    finished_at: int = 0
    failures: int = 0
    joined: bool = False
    """The child already existed under its key, so cancelling the job does not cancel the child."""
    follows: tuple[int, ...] = ()
    """Opaque: the numbers of the failed steps that the handler caught just before this one."""
    secret: bool = False
    round: int = 0
    """Rises in the order in which a handler's branches saw their steps end. It is UNSEEN until
    then, and 0 if the handler had started no branch."""


class Record(Value, array_like=True, omit_defaults=False):
    """The part of a job that every job has. Only a debounce or an edit rewrites it."""

    queue: str
    task: str
    priority: int
    enqueued_at: int
    delay: int
    """From `enqueued_at` to when the job was first due. Negative for an `at` in the past."""
    options: str
    args: str


RedriveKind = Literal["redrive", "edit", "parent"]


class Redrive(Value, array_like=True, omit_defaults=False):
    """A dead job came back: as it was, with new arguments, or because its parent did."""

    at: int
    kind: RedriveKind
    failures: int
    """The job's count of `failures` at that time, which places this among its errors."""


class Metadata(Value):
    """The optional part of a job, which a plain job lacks."""

    group: str = ""
    key: Key | None = None
    expires_at: int = 0
    flow: str = ""
    run: str = ""
    final: bool = False
    source: str = ""
    """If the job is a batch's callback: the id of that batch."""
    parents: int = 0
    """How many parents the job has."""
    tolerant: bool = False
    """As in its spec."""
    due: int = 0
    """When the job is or was next due, once a retry or the like has replaced its first due time."""
    counters: str = field(default="", name="tally")
    """Opaque: the job's `AttemptCounters`. A redrive clears them."""
    saved: str = ""
    """Opaque: the checkpoint. Only a fetch and `GetJob` return one that is stored apart."""
    saved_bytes: int = 0
    """The size of a checkpoint that is stored apart, as one over INLINE_BYTES is."""
    progress: str = ""
    """Opaque."""
    cancel: str = ""
    """Why the running job has been asked to stop."""
    cause: str = ""
    """Why a dead job died: "task|error type|place"."""
    step_bytes: int = 0
    """The size of the job's steps' names and values. Only a workflow has any."""
    suspended: bool = False
    """The job's last outcome was to wait for its steps."""
    wakeups: int = 0
    """How many of the job's waits the store has ended."""
    escaped: tuple[int, ...] = ()
    """Opaque: the numbers of the failed steps that killed the job, which a redrive tries again."""
    tags: tuple[str, ...] = ()
    created_by: str = ""
    failures: int = 0
    """How many errors the job has ever had. The latest MAX_ERRORS are kept."""
    redrives: tuple[Redrive, ...] = ()
    """The latest MAX_ERRORS, since each follows an error."""


class Failure(Value):
    type: str
    message: str
    traceback: str = ""
    attempt: int = 0
    at: int = 0
    started_at: int = 0
    """When the failed attempt started, or 0 if there was none. The store sets this and `at`."""


class LogLine(Value, array_like=True):
    at: int
    text: str


class FinalResult(Value, array_like=True, omit_defaults=False):
    state: EndState
    started_at: int
    """When the attempt that ended the job started; 0 if the job was not running."""
    finished_at: int
    result: str
    """Done: the opaque result. Cancelled: the reason. Dead: empty."""


class Parent(Value, array_like=True, omit_defaults=False):
    id: str
    state: ParentState
    result: str
    """Empty for a done parent whose result is over INLINE_BYTES. `GetResults` reads those."""


class StoredJob(Value):
    id: str
    state: State
    record: Record
    metadata: Metadata | None = None
    started_at: int = 0
    final_result: FinalResult | None = None
    errors: list[Failure] = []
    logs: list[LogLine] = []
    parents: list[Parent] = []
    dependants: list[str] = []


class TrailEntry(Value, array_like=True, omit_defaults=False):
    job: str
    task: str
    state: EndState
    started_at: int
    finished_at: int
    failures: int
    remark: str
    """The error's "type: message", or the reason for a cancel or a `Stop`. At most 200 bytes."""


class StoredFlow(Value):
    id: str
    kind: FlowKind
    name: str
    created_at: int
    state: Literal["delayed", "running", "done", "dead", "cancelled", "skipped", "missed"]
    """A flow is delayed while its key makes it wait. Once nothing is pending, it is cancelled if it
    was cancelled itself, else dead if a member is, else cancelled if a member is, else done. Only
    runs are skipped or missed."""
    steps: tuple[str, ...] = ()
    key: Key | None = None
    run: str = ""
    total: int = 0
    """Members so far. For missed runs, the number of ticks."""
    done: int = 0
    dead: int = 0
    cancelled: int = 0
    finished_at: int = 0
    tick: int = 0
    """For a run: the tick that it is for. A run's `name` is its schedule's."""
    trail: list[TrailEntry] = []
    """How members ended, in order, up to TRAIL_LIMIT. The second half is reserved for failures.
    Without room, the ending of a redriven member takes the place of its death."""
    buried: int = 0
    """Dead members that still exist."""
    drafted_as: str = ""
    """If debounced: the flow id in the latest plan, from which the callbacks' ids are derived."""
    within: tuple[str, ...] = ()
    """The pipelines that enclose this flow, nearest first. They count its members too."""
    tags: tuple[str, ...] = ()


class Window(Value, array_like=True):
    """At most `limit` starts in any span of `per`: a start at t counts while now < t + per."""

    limit: int
    per: int


class Limits(Value):
    concurrency: int = 0
    rate: Window | None = None
    group_concurrency: int = 0
    group_rate: Window | None = None
    max_done: int = 0
    """How many done jobs the queue keeps. 0 means MAX_DONE."""
    external: bool = False
    """Only consumers that name the queue fetch from it."""
    options: str = ""
    """Opaque: the retry rules of an external queue."""
    max_done_bytes: int = 0
    """How many bytes of large values the done jobs may keep. 0 means MAX_DONE_BYTES."""


class StoredQueue(Value):
    name: str
    counts: dict[State, int]
    limits: Limits | None = None
    declared: str = ""
    """Opaque: the limits that code last declared."""
    paused: bool = False
    held_until: int = 0
    oldest_ready_at: int = 0
    """The earliest due time among the jobs that are first in their priority."""


class StoredSchedule(Value):
    name: str
    definition: str
    """Opaque."""
    next: int
    """The cursor: the first tick that has not been dealt with."""
    declared: bool = False
    paused: bool = False
    last_tick: int = 0
    last_success: int = 0
    """When a run last ended done."""
    dropped_at: int = 0
    """When a deploy stopped declaring the schedule. It has no more ticks, and stays for
    KEEP_DROPPED."""
    source: str = ""
    """The module that declares the schedule, if known."""


class StoredConsumer(Value):
    id: str
    info: str
    """Opaque."""
    lease: int
    joined_at: int
    expires_at: int
    active_at: int = 0
    """When the consumer last reported, in a sweep, that it was fetching jobs."""
    evicted: bool = False
    jobs: int = 0


class Sample(Value, array_like=True, omit_defaults=False):
    """Running totals over all queues."""

    at: int
    enqueued: int
    done: int
    retried: int
    dead: int
    wait_count: int
    wait_sum: int
