"""Pipelines, batches and joins as graphs: columns of nodes, each joined to the next column."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

from oxcart.admin import JobFilter
from oxcart.cli.wording import counted
from oxcart.info import FlowInfo, JobInfo
from oxcart.web.dashboard.formats import between
from oxcart.web.dashboard.members import Member, as_member
from oxcart.web.dashboard.view import View

NODE_WIDTH, NODE_HEIGHT = 208, 56
COLUMN_STEP, ROW_STEP = NODE_WIDTH + 56, NODE_HEIGHT + 14
MOST_IN_COLUMN = 6


class Node(NamedTuple):
    title: str
    detail: str
    state: str
    link: str = ""


class Placed(NamedTuple):
    x: int
    y: int
    node: Node


class Edge(NamedTuple):
    path: str
    state: str


@dataclass(frozen=True)
class Graph:
    width: int
    height: int
    nodes: list[Placed]
    edges: list[Edge]
    node_width: int = NODE_WIDTH
    node_height: int = NODE_HEIGHT


def flow_graph(view: View, flow: FlowInfo, members: list[Member]) -> Graph:
    if flow.kind == "pipeline":
        return _laid_out([[node] for node in _steps(view, flow, members)])
    source = Node(flow.name, f"{flow.kind} of {counted(flow.total, 'job')}", flow.state)
    is_whole = flow.total <= len(members) <= MOST_IN_COLUMN
    middle = [_job_node(view, m) for m in members] if is_whole else list(_tallies(view, flow))
    # A callback is no member, so the flow does not know how it fared.
    detail = "callback, waits for the jobs" if flow.pending else "callback"
    callbacks = [
        Node(task, detail, "pending", view.url("jobs", task=task))
        for task in (flow.steps if flow.kind == "batch" else ())
    ]
    return _laid_out([[source], middle, callbacks])


def join_graph(view: View, job: JobInfo) -> Graph | None:
    if not (job.parents or job.dependants):
        return None
    # Those that hold the job back come first, so that they are among the ones shown.
    parents = {p.id: p.state for p in sorted(job.parents, key=lambda p: p.state == "done")}
    itself = _job_node(view, as_member(job))._replace(link="")
    dependants = dict.fromkeys(job.dependants, "deleted")
    return _laid_out([_relatives(view, parents), [itself], _relatives(view, dependants)])


def _relatives(view: View, last_known: dict[str, str]) -> list[Node]:
    ids = list(last_known)[:MOST_IN_COLUMN]
    found = {job.id: as_member(job) for job in view.admin.jobs(JobFilter(ids=ids))}
    nodes = [
        _job_node(view, found[id])
        if id in found
        else Node(id, f"{last_known[id]}, no longer kept", last_known[id])
        for id in ids
    ]
    if rest := len(last_known) - len(ids):
        nodes.append(Node(f"and {rest:,} more", "not shown", "pending"))
    return nodes


def _steps(view: View, flow: FlowInfo, members: list[Member]) -> Iterator[Node]:
    unplaced = list(members)
    for task in flow.steps:
        if member := next((member for member in unplaced if member.task == task), None):
            unplaced.remove(member)
            yield _job_node(view, member)
        elif len(members) < flow.total:
            yield Node(task, "not in the flow's record", "pending")
        else:
            yield Node(task, "not run" if flow.finished_at else "not yet enqueued", "pending")


def _tallies(view: View, flow: FlowInfo) -> Iterator[Node]:
    for state in ("done", "pending", "dead", "cancelled"):
        if count := getattr(flow, state):
            link = view.url("jobs", flow=flow.id, state=state != "pending" and state)
            tone = "running" if state == "pending" else state
            yield Node(f"{count:,} {state}", f"{count / flow.total:.0%} of its jobs", tone, link)


def _job_node(view: View, member: Member) -> Node:
    detail = member.state
    if took := between(member.started_at, member.finished_at):
        detail += f" after {took}"
    if member.failures:
        detail += f", {counted(member.failures, 'failure')}"
    return Node(member.task, detail, member.state, view.url("jobs", member.id))


def _laid_out(columns: list[list[Node]]) -> Graph:
    columns = [column for column in columns if column]
    rows = max(map(len, columns), default=1)
    placed = [
        [
            Placed(across * COLUMN_STEP, (2 * down + rows - len(column)) * ROW_STEP // 2, node)
            for down, node in enumerate(column)
        ]
        for across, column in enumerate(columns)
    ]
    return Graph(
        width=(len(columns) - 1) * COLUMN_STEP + NODE_WIDTH,
        height=(rows - 1) * ROW_STEP + NODE_HEIGHT,
        nodes=[node for column in placed for node in column],
        edges=[_edge(*ends) for pair in pairwise(placed) for ends in product(*pair)],
    )


def _edge(source: Placed, target: Placed) -> Edge:
    x0, x1 = source.x + NODE_WIDTH, target.x
    y0, y1 = source.y + NODE_HEIGHT // 2, target.y + NODE_HEIGHT // 2
    middle = (x0 + x1) // 2
    arrow = "m-6 -4l6 4l-6 4"
    return Edge(
        f"M{x0} {y0}C{middle} {y0} {middle - 8} {y1} {x1 - 2} {y1}{arrow}", target.node.state
    )
