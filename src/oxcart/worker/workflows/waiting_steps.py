"""The steps that wait: for a time, a signal or a child."""

from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from oxcart.client.batch_results import BatchResults, about_removed_result, child_error
from oxcart.client.handles import BatchFlow
from oxcart.client.operations import Operation, staged
from oxcart.client.plans import Draft
from oxcart.errors import ConfigError, SignalTimeout, WorkflowError
from oxcart.model.ids import new_id
from oxcart.model.plans import Plan
from oxcart.model.records import StepKind, StoredStep
from oxcart.model.units import duration_ms, instant_ms
from oxcart.registry.codec import codec_for
from oxcart.store.contract.store import Request
from oxcart.tasks.chunks import checked_item
from oxcart.tasks.signals import Signal, SignalCall
from oxcart.tasks.steps import Receive, RunChild, Sleep
from oxcart.worker.workflows.results import Pending, decoded
from oxcart.worker.workflows.step_io import StepIO
from oxcart.worker.workflows.step_store import redrive_child

if TYPE_CHECKING:
    from oxcart.worker.workflows.workflow import Workflow


async def sleep(workflow: "Workflow", io: StepIO, request: Sleep) -> Any:
    step = workflow.history.use(request.name, "sleep")
    if not step or workflow.history.is_cleared(step):
        write = workflow.write(
            workflow.history.begin(request.name, "sleep", workflow.attempt.store_time())
        )
        if isinstance(request.until, datetime):
            write.step.deadline = instant_ms(request.until, "until")
        else:
            write.delay = duration_ms(request.until, "until")
        step = await workflow.record(io, write)
    else:
        step = await _ended_if_due(workflow, io, step)
    return Pending(step) if step.state == "waiting" else None


async def receive(workflow: "Workflow", io: StepIO, request: Receive) -> Any:
    signal, history = request.signal, workflow.history
    if not isinstance(signal, Signal) or signal.app_context is not workflow.app_context:
        raise ConfigError(f"{signal!r:.80} is not a signal of this app; make it with app.signal()")
    subject = signal.key_name(request.key)
    step = history.use(request.name, "signal")
    if not step or history.is_cleared(step):
        write = workflow.write(history.begin(request.name, "signal", workflow.attempt.store_time()))
        write.step.subject, write.step.secret = subject, signal.is_secret
        if request.timeout is not None:
            write.delay = duration_ms(request.timeout, "timeout")
        step = await workflow.record(io, write)
    else:
        step = await _ended_if_due(workflow, io, step)
    if step.state == "timed_out":
        message = f"the signal {signal.name!r} for {str(request.key)!r} did not come in time"
        raise history.raising(SignalTimeout(message), step)
    return (
        Pending(step) if step.state == "waiting" else decoded(workflow.attempt, step, signal.codec)
    )


async def run_child(workflow: "Workflow", io: StepIO, request: RunChild) -> Any:
    call, history = checked_item(request.call, workflow.app_context), workflow.history
    if isinstance(call, SignalCall):
        raise ConfigError("a signal has no result to wait for; send it in a step, or with then()")
    handle = call.handle("", True)
    kind: StepKind = "batch" if isinstance(handle, BatchFlow) else "child"
    step = history.use(request.name, kind)
    if not step or history.is_cleared(step):
        write = workflow.write(history.begin(request.name, kind, workflow.attempt.store_time()))
        if (
            step
            and step.kind == kind
            and step.state == "failed"
            and await io.run(partial(redrive_child, step.subject))
        ):
            write.step.subject, write.step.joined = step.subject, step.joined
            step = await workflow.record(io, write)
        else:
            write.step.subject = new_id()
            write.plan = await _staged_plan(io, call.draft(write.step.subject))
            with workflow.app_context.client.observing([write.plan]):
                step = await workflow.record(io, write)
    if step.state == "waiting":
        return Pending(step)
    child = f"the child {step.name!r}, {step.subject},"
    if step.state != "done":
        raise history.raising(child_error(child, step), step)
    if not step.value:
        raise WorkflowError(about_removed_result(child))
    if kind == "batch":
        return BatchResults(workflow.app_context, step.subject, with_redrives=False)
    codec = handle.result_codec if step.value != "null" else None
    return decoded(workflow.attempt, step, codec or codec_for(Any, "its result"))


async def _staged_plan(io: StepIO, draft: Draft) -> Plan:
    # A request at a time, so that an outage repeats that request and not the reading of the calls.
    for request in staged(draft):
        await io.run(partial(_send, request))
    return draft.plan


def _send(request: Request[Any]) -> Operation[Any]:
    return (yield request)


async def _ended_if_due(workflow: "Workflow", io: StepIO, step: StoredStep) -> StoredStep:
    """Only the store may end a wait, since its signal may be coming at this moment."""
    if step.state == "waiting" and 0 < step.deadline <= workflow.attempt.store_time():
        step = await workflow.record(io, workflow.write(replace(step)))
    return step
