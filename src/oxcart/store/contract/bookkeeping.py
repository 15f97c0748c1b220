"""What each store keeps for itself, beside the values that it shows.

The Lua scripts use the same names. Unknown fields are refused, so that state which is added to
one store alone fails a move instead of being left behind.
"""

from typing import Literal

from msgspec import field

from oxcart.model.records import Metadata, StoredFlow, Value

TimerKind = Literal["job", "key", "flow", "stage", "starts", "trim", "schedule", "results"]
"""Only the SQL stores use "results", to remove those of a large batch. A move leaves it out."""


class StoredMetadata(Metadata, forbid_unknown_fields=True):
    started: bool = False
    """The job has run, so it holds a slot of its group."""
    goes_first: bool = False
    """The job's bulk call was put aside. When due, it goes ahead of the others of its priority."""
    call_order: int = 0
    """Sorts the jobs of an ordered group's call that was put aside. Ids would not, since those of
    two producers are in no order."""
    logged: bool = False
    """The job has log lines."""
    keep_dead: int | None = None
    on_dead: bool = False
    """Format 1 stored an on_dead plan for the job. Nothing reads the plan; it is removed with the
    job."""
    unannounced: str = ""
    """While the job's death waits for `Announce`: its queue, or ANY_WORKER for an external
    queue."""
    dependants: bool = False
    waiting: int = 0
    """How many of the job's parents are unfinished."""
    failed: int = 0
    """How many of the job's parents ended without success, unless the job is `tolerant`."""
    culprit: bool = False
    """The job is dead because a parent failed."""
    duplicate: bool = False
    """The job was deduplicated. It never runs, but makes its flow wait for the key's owner, its
    parent."""
    behind: str = ""
    successor: str = ""
    """`behind` and `successor` link the jobs that share a key, which run one after the other."""
    borrowed_bytes: int = 0
    """The total size of the parents' large results that the job refers to."""
    noted_by: str = ""
    last_saved: int = 0
    last_logs: tuple[int, ...] = ()
    """With the two fields above: who sent the last progress update, and which updates were
    applied."""
    has_waits: bool = False
    """Some of the job's steps have been listed as waiting for a signal or a child."""
    awaited: bool = False
    """Steps of other jobs wait for this one."""
    caller: str = ""
    """The job whose step created this one."""
    large: bool = False
    """In SQL: the arguments are in a separate table, so that the job's row is cheap to rewrite."""


class FlowEntry(StoredFlow, forbid_unknown_fields=True):
    holds: int = 0
    """How many stages, and held or nested flows, may still add members."""
    stopping: bool = False
    """The flow has been cancelled, so it takes no more members."""
    pinned: bool = False
    """The flow is a run that is kept in its schedule's history."""
    keep: int = 0
    retires_at: int | None = None
    """When the ended flow is removed. None while anything still needs it."""
    due: int = 0
    """When a held flow's debounce is over."""
    behind: str = ""
    successor: str = ""
    """`behind` and `successor` link the flows that share a key, which run one after the other."""
    group: str = ""
    awaited: bool = False
    caller: str = ""
    """`keep` and `group` are as in `NewFlow`; `awaited` and `caller` as in `StoredMetadata`."""
    readers: int = 0
    """How many unfinished jobs have this batch as a step. It is kept while they may read it."""
    sealed: bool = False
    """A workflow has seen the batch end, and must read the same results on every pass. So the
    result of a member that is redriven from now on is stored under another name."""


class LimitState(Value, forbid_unknown_fields=True):
    """A shared limit: see `rate_limits`. Each log has the times and amounts of its last window."""

    planned: list[tuple[int, int]] = field(default_factory=list)
    used: list[tuple[int, int]] = field(default_factory=list)
    shift: int = 0
    """A ticket is due this long after its own time. Holds add to it."""
    held_until: int = 0
    first_ticket: int = 0
    """Earlier tickets are from a line that was abandoned."""


class KeyEntry(Value, forbid_unknown_fields=True):
    """A name that starts with "#" is no job's key, but state of the store's own that expires."""

    owner: str = ""
    expires: int = 0
    """A throttle or a remembered success lasts until then, even if the owner is removed."""
    ids: list[str] = field(default_factory=list)
    """For `Plan.once`: the plan's other ids. Its first is the owner."""
    result: str = "null"
    """The owner's result, for joins and steps that come after the owner is removed. It is empty if
    the entry is unconfirmed, or if the result is over INLINE_BYTES."""
    unconfirmed: bool = False
    """A throttle's owner has not succeeded."""
    limit: LimitState | None = None
    """Under "#limit NAME"."""
    tickets: list[int] = field(default_factory=list)
    """Under "#tickets NAME CALLER": those that were left for the next callers, earliest first."""
    held_until: int = 0
    """Under "#gathered QUEUE TASK": no bulk call starts before then. Under "#filling QUEUE GROUP":
    the group rests until then only so that its call may fill."""
    calls: list[list[str]] = field(default_factory=list)
    """Under "#running QUEUE LIST": the jobs of each bulk call that may still be running."""
