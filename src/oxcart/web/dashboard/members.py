"""A flow's jobs, from its trail and from its list of unfinished and dead members."""

from datetime import datetime
from typing import NamedTuple

from oxcart.admin import Admin, JobFilter
from oxcart.client.info import FlowInfo, JobInfo

MOST_LISTED = 50


class FlowMember(NamedTuple):
    id: str
    task: str
    state: str
    started_at: datetime | None
    finished_at: datetime | None
    failures: int
    remark: str
    enqueued_at: datetime | None = None
    """The trail does not record it."""


def members_of(admin: Admin, flow: FlowInfo) -> list[FlowMember]:
    """In the order in which they started. A redriven job appears once, as it is now."""
    listed = admin.page(JobFilter(flow=flow.id), limit=MOST_LISTED).items
    # A job that ended after `flow` was read is neither in its trail nor in the list.
    trail = (*flow.trail, *admin.flow(flow.id).trail)
    members = {
        s.job: FlowMember(s.job, s.task, s.state, s.started_at, s.finished_at, s.failures, s.remark)
        for s in trail
    }
    # The trail does not hear of a redrive until the job ends again, nor ever of a delete.
    died = [id for id, member in members.items() if member.state == "dead"]
    members |= {id: members[id]._replace(state="deleted") for id in died}
    unfinished = [j for j in listed if j.id not in members or members[j.id].state != "done"]
    for job in (*unfinished, *admin.jobs(ids=died)):
        members[job.id] = as_member(job)
    return sorted(members.values(), key=lambda m: (not m.started_at, m.started_at or 0, m.id))


def as_member(job: JobInfo) -> FlowMember:
    error = job.errors[-1] if job.errors and job.state != "done" else None
    failures = job.attempts - (job.state in ("running", "done"))
    remark = f"{error.type}: {error.message}" if error else ""
    return FlowMember(
        job.id,
        job.task,
        "waiting" if job.is_waiting else job.state,
        job.started_at,
        job.finished_at,
        failures,
        remark,
        job.enqueued_at,
    )
