"""The requests of consumers: claiming jobs, recording their outcomes, leases and maintenance."""

from typing import Literal

from msgspec import field

from oxcart.model.plans import Plan
from oxcart.model.records import Failure, LogLine, Metadata, Record, Value
from oxcart.store.contract.limits import PAGE
from oxcart.store.contract.store import Request


class ProgressUpdate(Value):
    """A running job's progress, checkpoint or log lines. Empty fields change nothing."""

    id: str
    token: int
    progress: str = ""
    saved: str = ""
    logs: list[LogLine] = []
    counters: str = field(default="", name="tally")
    number: int = 0
    """Rises within a claim, so that a resend neither doubles lines nor undoes a checkpoint."""


class Done(Value):
    """Jobs that succeeded, all from one queue and one fetch."""

    queue: str
    token: int
    started_at: int
    keep: int
    ids: list[str]
    results: list[str]
    task: str = ""
    """The jobs' task, if they share one. The store then need not read it for their flows'
    trails."""


class Suspension(Value):
    """A job waits for its steps: delayed until a deadline, or blocked if it has none."""

    wakeups: int = 0
    """The job's `wakeups` when it was claimed. If it has had more since, it is ready at once."""
    deadline: int = 0
    keeps_slot: bool = False
    """The job waits to retry a step. Otherwise it frees its group's slot, and no longer expires."""


class Outcome(Value):
    """How a job that did not succeed leaves its consumer."""

    id: str
    token: int
    state: Literal["ready", "delayed", "dead", "cancelled"]
    """Ready hands the job back, to the front of its priority."""
    counters: str = field(default="", name="tally")
    delay: int = 0
    hold: Literal["", "queue", "group", "calls"] = ""
    """Also start no other job of the queue, or of the group, during the delay.

    "calls" holds only the bulk calls of the job's task and group, and does not extend such a hold.
    The job frees its group's slot, is due when the hold ends, and then goes ahead of the others.
    In an ordered group (see `Bulk`) it keeps the slot.
    """
    error: Failure | None = None
    cause: str = ""
    keep_dead: int | None = None
    unannounced: bool = False
    """The consumer may not know the job's on_dead handlers, so it leaves them to `Announce`."""
    suspension: Suspension | None = None
    """In place of the `delay` of a delayed job."""
    escaped: tuple[int, ...] | None = None
    """Replaces the job's `escaped`."""


class Bulk(Value, array_like=True):
    """Jobs of this task are claimed in calls of up to `size`, each from one group.

    A call counts once towards a fetch's limit and towards concurrency, and by its jobs towards
    rates. Jobs that cannot fill a call are delayed until `wait` after the first was due, and join
    any call that starts sooner.

    While calls are held, their jobs are delayed so that others can pass. A backlog of
    BULK_LOOK_AHEAD or more stays ready instead, and the jobs behind it wait.

    With a `group_concurrency` of 1, groups are ordered: a call has only consecutive jobs, which
    stay ready while it fills, and it starts at once if another task's job is next.
    """

    size: int
    wait: int


class Fetch(Value):
    """Claim up to `limit` jobs, after making ready those that are due.

    Queues take turns. In a queue, groups take turns, and the jobs without a group count as one more
    group. Each gives its highest priority first, and the first to be ready within a priority. A
    started job keeps its group slot until it ends, and waits among the jobs without a group.
    """

    token: int
    """The fencing token. It rises with each fetch, and the jobs' outcomes must quote it."""
    limit: int
    queues: list[str] | None = None
    """None for every queue that is not external."""
    wait: int = 0
    """First block for this long, or until there may be work. Such an exchange carries nothing
    else."""
    exclude: list[str] = []
    """Queues to leave out when `queues` is None."""
    bulk: dict[str, dict[str, Bulk]] = {}
    """By queue, then by task."""
    ahead: bool = False
    """The jobs will wait for slots. Limits count a job from its claim, so such a fetch is declined
    while a queue that it serves is due and has a concurrency limit, a rate or bulk tasks. Its
    reply leaves out all large values. The consumer hands those jobs back, and fetches them when it
    has free slots."""
    enough_jobs: int = PAGE
    """With `bulk`: no further call begins once the fetch has this many jobs."""


class ClaimedJobs(Value):
    ids: list[str] = []
    records: list[Record] = []
    metadata: dict[str, Metadata] = {}
    left_out: list[str] = []
    """The jobs that have "" for arguments or a checkpoint over INLINE_BYTES, to bound the reply.
    A store may do this in any fetch that is past FETCH_BYTES. The consumer then sends `GetJob`."""


class Exchanged(Value):
    now: int
    refused: list[str] = []
    """Jobs whose update or outcome was dropped, for a stale token or a missing stage."""
    claims: ClaimedJobs | None = None
    next_due: int = 0
    """After a short fetch: when to fetch again even without a wake-up. 0 means never."""
    evicted: bool = False
    """The consumer is evicted or unknown, so it claimed nothing."""
    backlog: bool = False
    declined: bool = False
    """The fetch was ahead and claimed nothing, since a queue needs fetches for free slots."""


class Exchange(Request[Exchanged]):
    """Record a consumer's updates, then its outcomes with their hand-offs, then fetch for it.

    Whoever knows the consumer's id and a job's token may record the outcome, even after eviction:
    that is how jobs are recovered. A job that was asked to stop ends cancelled whatever its
    outcome, without hand-offs. A store never sends this request twice: after an error the consumer
    repeats its outcomes, which the tokens make harmless, and finds what it holds with `Held`.
    """

    consumer: str
    updates: list[ProgressUpdate] = []
    done: list[Done] = []
    outcomes: list[Outcome] = []
    handoffs: dict[str, list[Plan]] = {}
    """The plans to add when a job is done, by its id. A missing parent counts as deleted."""
    remarks: dict[str, str] = {}
    """The reason that a done job gave to `Stop`, by its id, for its flow's trail."""
    stats: dict[str, dict[str, int]] = {}
    """By queue: amounts to add to the totals, beside the store's own enqueued, done, retried
    (delayed with an error), dead and cancelled."""
    fetch: Fetch | None = None
    task_stats: dict[str, dict[str, int]] = {}
    """By task: amounts to add to its totals."""


class HeldJobs(Value):
    now: int
    claims: ClaimedJobs | None = None
    """Without arguments, and without checkpoints over INLINE_BYTES."""
    tokens: list[int] = []
    """Each job's fencing token."""
    started_at: list[int] = []
    total: int = 0
    """How many jobs the consumer has in all."""
    cursor: str = ""


class Held(Request[HeldJobs]):
    """A page of a consumer's jobs. From now on, fetches under `minimum_token` get nothing."""

    consumer: str
    minimum_token: int = 0
    cursor: str = ""
    ids: list[str] | None = None
    """Return only these jobs, if the consumer holds them. Up to a page of distinct ids."""


class Renewed(Value):
    alive: bool
    """False if the consumer is evicted, or is unknown and not joining."""
    cancelled: list[str] = []
    """The consumer's jobs that have been asked to stop."""


class Renew(Request[Renewed]):
    """Extend a consumer's lease, and replace its `info` if one is given."""

    consumer: str
    lease: int
    info: str = ""
    join: bool = False


class Leave(Request[bool]):
    """Evict a consumer, and forget it if it holds no jobs. Returns whether it was forgotten."""

    consumer: str


class Swept(Value):
    now: int
    expired: list[str] = []
    """Evicted consumers. The caller recovers their jobs, and then sends `Leave` for each."""
    backlog: bool = False
    next_tick: int = 0
    """The earliest cursor of a schedule that is not paused."""
    sweeping_since: int = 0
    """Since when sweeps have come with no SWEEP_GAP between them. A consumer that was only slow to
    sweep again, and came back within its lease, does not count as a gap."""
    unannounced: bool = False
    """`ListUnannounced` has something for some queue."""


class Sweep(Request[Swept]):
    """Do a page of maintenance: evict consumers, fire timers, advance cascades, take a sample.

    A store outage must not evict everyone. So when no `Renew` or `Sweep` has been served for over
    half of a consumer's lease, that lease is extended in full, once until the consumer renews it.
    """

    active: str = ""
    """A consumer to mark as fetching work."""


class Announce(Request[None]):
    """Add the on_dead jobs of deaths that no worker recorded, once for each death.

    Those are the jobs that died of a failed parent, and the outcomes marked `unannounced`. Such a
    job outlasts its `keep_dead` while it waits for this request, and again if it has a plan here.
    """

    ids: list[str]
    plans: dict[str, Plan] = {}
    """By job id, for those that have handlers."""
