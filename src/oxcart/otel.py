"""OpenTelemetry spans by the messaging conventions: create, send and process."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, TracerProvider

from oxcart.app import App
from oxcart.context import CurrentJob
from oxcart.errors import Snooze, Stop
from oxcart.record import Plan, Traits
from oxcart.rules import read_options
from oxcart.worker.failures import describe_failure

MAX_LINKS = 128
"""As many as the SDK keeps by default."""


def instrument(app: App, *, tracer_provider: TracerProvider | None = None) -> None:
    """Call it once, where the app is made, so that producers and workers both have it."""
    tracer = trace.get_tracer("oxcart", tracer_provider=tracer_provider)

    def start(
        operation: str,
        queue: str | None,
        kind: SpanKind,
        more: dict[str, str | int],
        created_in: Iterable[Mapping[str, str]] = (),
    ) -> Span:
        attributes = more | {
            "messaging.system": "oxcart",
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
        }
        if queue:
            attributes["messaging.destination.name"] = queue
        name = f"{operation} {queue}" if queue else operation
        return tracer.start_span(name, kind=kind, attributes=attributes, links=_links(created_in))

    def create(traits: Traits) -> dict[str, str]:
        headers: dict[str, str] = {}
        span = start("create", traits.queue, SpanKind.PRODUCER, {"oxcart.task": traits.task})
        propagate.inject(headers, trace.set_span_in_context(span))
        span.end()
        return headers

    @contextmanager
    def send(plans: list[Plan]) -> Iterator[None]:
        sets = [jobs for plan in plans for jobs in plan.jobs]
        ids = [id for jobs in sets for id in jobs.ids]
        queues = {jobs.traits.queue for jobs in sets}
        about: dict[str, str | int] = {}
        if len(ids) == 1:
            about["messaging.message.id"] = ids[0]
        elif ids:
            about["messaging.batch.message_count"] = len(ids)
        queue = queues.pop() if len(queues) == 1 else None
        headers = (read_options(jobs.traits.options).headers for jobs in sets[:MAX_LINKS])
        with _ending(start("send", queue, SpanKind.CLIENT, about, headers), []):
            yield

    def process(job: CurrentJob) -> Iterator[None]:
        token = context.attach(propagate.extract(job.headers, context.Context()))
        try:
            about: dict[str, str | int] = {
                "messaging.message.id": job.id,
                "oxcart.task": job.task,
                "oxcart.attempt": job.attempt,
            }
            if job.flow:
                about["messaging.message.conversation_id"] = job.flow
            span = start("process", job.queue, SpanKind.CONSUMER, about, [job.headers])
            with _ending(span, job.secrets):
                yield
        finally:
            context.detach(token)

    app.home.registry.header_sources.append(create)
    app.home.client.observer = send
    app.middleware(process)


def _links(created_in: Iterable[Mapping[str, str]]) -> list[Link]:
    contexts = (propagate.extract(headers, context.Context()) for headers in created_in)
    spans = (trace.get_current_span(each).get_span_context() for each in contexts)
    return [Link(span) for span in spans if span.is_valid]


@contextmanager
def _ending(span: Span, secrets: list[str]) -> Iterator[None]:
    """Errors are recorded as Oxcart stores them, which is without secrets."""
    with trace.use_span(span, True, record_exception=False, set_status_on_exception=False):
        try:
            yield
        except (Snooze, Stop):
            raise
        except BaseException as error:
            failure, _ = describe_failure(error, secrets)
            span.set_attribute("error.type", failure.type)
            span.set_status(StatusCode.ERROR, failure.message)
            details = {
                "exception.type": failure.type,
                "exception.message": failure.message,
                "exception.stacktrace": failure.traceback,
            }
            span.add_event("exception", details)
            raise
