"""The requests that only read. They may serve the dashboard, so each is cheap at any backlog."""

from typing import Literal

from oxcart.model.records import (
    FinalResult,
    Parent,
    Sample,
    State,
    StoredConsumer,
    StoredFlow,
    StoredJob,
    StoredQueue,
    StoredSchedule,
    Value,
)
from oxcart.store.contract.store import Request


class Now(Request[int]):
    """The store's clock."""


class GetJob(Request[StoredJob | None]):
    """All of a job, with its first 100 dependants."""

    id: str


class FinalResults(Value):
    ended: list[tuple[str, FinalResult]] = []
    missing: list[str] = []
    left_out: list[str] = []
    """Ids that have ended too, but did not fit within REPLY_BYTES."""


class GetFinalResults(Request[FinalResults]):
    """How these jobs or flows ended."""

    ids: list[str]


class GetParents(Request[list[list[Parent]]]):
    """Each job's parents. The reply ends after the job that takes it past a page of items or
    bytes."""

    ids: list[str]


class GetResults(Request[list[str]]):
    """The large results of these parents, in order, until the reply is past REPLY_BYTES.

    One is empty once its job and all the joins that read it have been removed.
    """

    ids: list[str]


class JobPage(Value):
    jobs: list[StoredJob] = []
    """Summaries: no result, checkpoint, logs, parents or dependants, only the last error and
    without its traceback, and empty arguments if they are over 4,096 bytes."""
    cursor: str = ""
    """Empty after the last page. A page may be short, or empty, before that."""


class ListJobs(Request[JobPage]):
    """A page of a queue's jobs in one state, of a cause's dead jobs, of a flow's members that
    are unfinished or dead, or of the jobs with a tag or a creator, by descending id.

    Ready jobs come in the order of their priority and arrival, those of groups after the rest;
    delayed ones by due time; done, dead and cancelled ones latest first. A job that stays in its
    state is listed exactly once, whatever happens to the others meanwhile.
    """

    queue: str = ""
    state: State = "ready"
    cause: str = ""
    flow: str = ""
    cursor: str = ""
    limit: int = 100
    tag: str = ""
    created_by: str = ""
    ids: list[str] | None = None
    """In place of a page: those of these jobs that exist, in order. Up to PAGE ids."""


class ScanJobs(Request[JobPage]):
    """The jobs in `states` among about `limit` of all the app's jobs, in no useful order.

    A job that exists throughout a scan is met however it moves between states, which no series of
    `ListJobs` can promise. Rarely, it is met twice.
    """

    states: list[State]
    queue: str = ""
    task: str = ""
    cursor: str = ""
    limit: int = 100


class DeadPage(Value):
    ids: list[str] = []
    enqueued_at: list[int] = []
    cursor: str = ""


class ListDead(Request[DeadPage]):
    """Like `ListJobs` for a queue's or a cause's jobs that died by `until`, but far cheaper."""

    until: int
    queue: str = ""
    cause: str = ""
    cursor: str = ""
    limit: int = 100


class ListUnannounced(Request[list[tuple[str, str, str]]]):
    """The id, task and queue of up to 100 dead jobs that wait for `Announce`."""

    queues: list[str] | None = None
    """Only the jobs of these queues, and of external ones."""


class ListQueues(Request[list[StoredQueue]]):
    """Every queue that has had a job or a setting, by name; or only the one with this `name`."""

    name: str = ""
    ages: bool = False
    """Also find `oldest_ready_at`, which costs more than all the rest."""
    for_settings: bool = False
    """Do not wait for a backlog in an inbox. Its jobs, and their new queues, may be left out."""


class CountStartable(Request[int]):
    """How many of a queue's ready jobs its pause, holds and limits would let start now.

    Of the groups that wait for a turn, the first GROUPS_COUNTED stand for all.
    """

    queue: str


class IsKeyReserved(Request[bool]):
    """Whether a `ReserveKey` of this name is still in force."""

    name: str


class ListCauses(Request[list[tuple[str, int]]]):
    """The commonest causes among the dead jobs, with their counts."""

    limit: int = 100


class GetFlow(Request[StoredFlow | None]):
    id: str


class FlowPage(Value):
    flows: list[StoredFlow] = []
    """Without their trails."""
    cursor: str = ""


class ListFlows(Request[FlowPage]):
    """A page of the flows that are not runs, or of a schedule's history, newest first."""

    schedule: str = ""
    cursor: str = ""
    limit: int = 100
    ids: list[str] | None = None
    """In place of a page: those of these flows and runs that exist, in order. Up to PAGE ids."""


class SchedulePage(Value):
    now: int
    schedules: list[StoredSchedule] = []
    cursor: str = ""


class ListSchedules(Request[SchedulePage]):
    """A page of schedules by name; or the one with this `name`; or those `due`, earliest first."""

    name: str = ""
    due: bool = False
    cursor: str = ""
    limit: int = 100


class ListConsumers(Request[list[StoredConsumer]]):
    """Up to a page of consumers, with the count of jobs that each has."""


class StoredMetrics(Value):
    totals: dict[str, dict[str, int]] = {}
    """By queue, then by name."""
    samples: list[Sample] = []
    """Oldest first."""
    task_totals: dict[str, dict[str, int]] = {}


class GetMetrics(Request[StoredMetrics]):
    samples: bool = False
    tasks: bool = False


class Finding(Value):
    level: Literal["ok", "warning", "error"]
    subject: str
    message: str
    remedy: str = ""


class Diagnose(Request[list[Finding]]):
    """Check the store's own set-up, even one that it would refuse to serve from."""
