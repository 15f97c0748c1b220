"""The simple pages, which show what `app.admin` returns with little change."""

from typing import Any

from starlette.responses import Response

from oxcart.admin import Admin, FlowFilter
from oxcart.admin.filters import FLOW_KINDS, FLOW_STATES
from oxcart.client.info import FlowInfo, JobInfo
from oxcart.errors import JobNotFound
from oxcart.web.dashboard.graphs import flow_graph
from oxcart.web.dashboard.members import members_of
from oxcart.web.dashboard.routing import Router
from oxcart.web.dashboard.timeline import Scale
from oxcart.web.dashboard.view import Reader, Visitor

MOST_CAUSES = 50
FLOW_FIELDS = ("kind", "state", "name", "key", "text")
RUNS_IN_A_ROW = 20

router = Router()


@router.get("/dead")
def dead(view: Reader) -> Response:
    return view.page("dead.html", causes=view.admin.causes(MOST_CAUSES), most=MOST_CAUSES)


@router.get("/schedules")
def schedules(view: Reader, cursor: str = "") -> Response:
    page = view.admin.schedule_page(cursor, limit=20)
    runs = {each.name: view.admin.runs(each.name, RUNS_IN_A_ROW) for each in page.items}
    return view.page("schedules.html", page=page, cursor=cursor, runs=runs, slots=RUNS_IN_A_ROW)


@router.get("/schedules/{name:path}")
def schedule(view: Reader, name: str) -> Response:
    schedule, runs, now = view.admin.schedule(name), view.admin.runs(name), view.admin.now()
    took = [((run.finished_at or now) - run.created_at).total_seconds() for run in runs]
    return view.page("schedule.html", schedule=schedule, runs=runs, took=took)


@router.get("/flows")
def flows(view: Reader, cursor: str = "") -> Response:
    query = view.request.query_params
    filters: dict[str, Any] = {
        name: query[name].strip() for name in FLOW_FIELDS if query.get(name, "").strip()
    }
    page = view.admin.flow_page(FlowFilter(**filters), cursor)
    return view.page(
        "flows.html",
        page=page,
        dead_callbacks=dead_callbacks_of(view.admin, page.items),
        filters=filters,
        cursor=cursor,
        kinds=FLOW_KINDS,
        states=FLOW_STATES,
    )


@router.get("/flows/{id:path}")
def flow(view: Reader, id: str) -> Response:
    try:
        flow = view.admin.flow(id)
        members = members_of(view.admin, flow)
    except JobNotFound:
        return view.page("gone.html", 404, kind="flow", id=id)
    return view.page(
        "flow.html",
        flow=flow,
        members=members,
        dead_callbacks=dead_callbacks_of(view.admin, [flow]).get(flow.id, []),
        graph=flow_graph(view, flow, members),
        scale=Scale(flow.created_at, flow.finished_at or view.admin.now()),
    )


@router.get("/workers")
def workers(view: Reader) -> Response:
    return view.page("workers.html", workers=view.admin.workers())


@router.get("/health")
def health(view: Reader) -> Response:
    admin = view.admin
    return view.page("health.html", checks=admin.doctor(), location=admin.location)


@router.get("/sign-in")
def sign_in(view: Visitor, failed: str = "", next: str = "") -> Response:
    return view.bare_page("sign_in.html", failed=failed, next=next)


def dead_callbacks_of(admin: Admin, flows: list[FlowInfo]) -> dict[str, list[JobInfo]]:
    """By flow. A callback is not a member, so its death leaves the flow's state as it was."""
    ids = [id for flow in flows if flow.finished_at for id in flow.callbacks]
    dead = {job.id: job for job in admin.jobs(ids=ids, state="dead")}
    return {flow.id: [dead[id] for id in flow.callbacks if id in dead] for flow in flows}
