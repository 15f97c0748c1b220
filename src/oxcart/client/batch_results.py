"""A batch's results, read a page at a time in the order of its calls.

For each page of calls the batch has a step that lists their ids, and for each member that failed
or returned something it has a step that is named by the member's id.
"""

from collections.abc import AsyncIterator, Iterator
from itertools import count
from typing import Any, Generic, TypeVar

import msgspec

from oxcart.client.app_context import AppContext
from oxcart.client.info import decoded_result
from oxcart.client.operations import Operation, not_found
from oxcart.client.steps import read_named_steps
from oxcart.errors import JobCancelled, JobFailed, JobNotFound, OxcartError
from oxcart.model.ciphertext import masked, readable
from oxcart.model.ids import SUFFIXES
from oxcart.model.job_options import to_json
from oxcart.model.records import StoredStep
from oxcart.store.contract.limits import REDRIVEN
from oxcart.store.contract.reads import GetFlow
from oxcart.store.contract.steps import GetNamedSteps

R_co = TypeVar("R_co", covariant=True)

_decode_order = msgspec.json.Decoder(tuple[str, int, dict[str, str]]).decode


def order_of_page(number: int, prefix: str, size: int, stored_as: dict[str, str]) -> StoredStep:
    """The calls' ids are the prefix with each suffix, except for those in `stored_as`."""
    return StoredStep(f"page {number}", "batch", "done", value=to_json([prefix, size, stored_as]))


def child_error(id: str, step: StoredStep) -> JobFailed:
    if step.state == "cancelled":
        return JobCancelled(f"{id} was cancelled: {step.value or 'on request'}")
    return JobFailed(f"{id} is dead" + (f" ({masked(step.value)})" if step.value else ""))


def about_removed_result(id: str) -> str:
    return (
        f"{id} succeeded, but it has been removed, and its result with it; "
        "give it a keep= that lasts as long as its result may be needed"
    )


class BatchResults(Generic[R_co]):
    """Iterate it with `for` or `async for`. A member that did not succeed gives a JobFailed."""

    def __init__(self, app_context: AppContext, id: str, *, with_redrives: bool) -> None:
        self.id = id
        """The batch's id."""
        self._app_context = app_context
        self._with_redrives = with_redrives

    def __repr__(self) -> str:
        return f"<results of the batch {self.id}>"

    def __iter__(self) -> Iterator[R_co | JobFailed]:
        run = self._app_context.client.run
        for number in count():
            if not (ids := run(self._ids_in_page(number))):
                return
            while ids:
                yield from run(self._take_results(ids))

    async def __aiter__(self) -> AsyncIterator[R_co | JobFailed]:
        run = self._app_context.client.arun
        for number in count():
            if not (ids := await run(self._ids_in_page(number))):
                return
            while ids:
                for result in await run(self._take_results(ids)):
                    yield result

    def _ids_in_page(self, number: int) -> Operation[list[str]]:
        [found] = yield GetNamedSteps(self.id, [f"page {number}"])
        if found:
            prefix, size, stored_as = _decode_order(readable(found[0].value, "a batch's results"))
            return [stored_as.get(prefix + suffix, prefix + suffix) for suffix in SUFFIXES[:size]]
        flow = yield GetFlow(self.id)
        if flow is None:
            raise not_found(self.id, "flow")
        if flow.kind != "batch":
            raise OxcartError(f"{self.id} is a {flow.kind}, and only a batch has results()")
        if flow.total and not number:
            raise OxcartError(f"the release that enqueued the batch {self.id} kept no results")
        return []

    def _take_results(self, ids: list[str]) -> Operation[Iterator[Any]]:
        """Removes from `ids` as many as one reply covers, and returns their results."""
        found = yield GetNamedSteps(self.id, ids)
        # A member without a step returned None, but only if the batch has not been removed.
        if not all(found) and (yield GetFlow(self.id)) is None:
            raise not_found(self.id, "flow")
        steps = {id: each[0] for id, each in zip(ids, found, strict=False) if each}
        covered = ids[: len(found)]
        del ids[: len(found)]
        # A duplicate has the result of the member that held its key.
        owners = {id: step.subject for id, step in steps.items() if step.joined}
        steps |= yield from read_named_steps(self.id, {*owners.values()} - {*covered})
        failed = [id for id, step in steps.items() if step.state == "failed"]
        if self._with_redrives:
            later = yield from read_named_steps(self.id, [id + REDRIVEN for id in failed])
            steps |= {name.removesuffix(REDRIVEN): step for name, step in later.items()}
        members = [owners.get(id, id) for id in covered]
        # A result that cannot be read raises in its turn, after those before it.
        return (self._result(id, steps[id]) if id in steps else None for id in members)

    def _result(self, id: str, step: StoredStep) -> Any:
        if step.state != "done":
            return child_error(id, step)
        if not step.value:
            raise JobNotFound(about_removed_result(id))
        definition = self._app_context.registry.tasks.get(step.subject)
        return decoded_result(step.value, definition, f"the result of {id}")
