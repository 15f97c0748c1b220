"""Saves the schedules and queue limits that code declares in the store.

During a deploy, the newest release's declarations apply. Each worker registers a hash of its
declarations, and the store remembers when it first saw each hash, so an old worker that restarts
does not bring the old ones back. A rollback takes effect once the newer release has been gone for
GRACE_MS.

Workers of one release may import different modules, so that contest is held for each *source*:
the module that declares. A worker enters it with the lowest rank for a source that it has not
imported, and so removes that source's declarations only after its workers have long been gone.

An HTTP server may be given an app without its declarations, so it never removes any. It adds and
changes its own only while no worker's release is active.
"""

import hashlib
import logging
import sys
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec

import msgspec

from oxcart.client.app_context import AppContext
from oxcart.client.operations import Operation
from oxcart.flows.schedule import new_schedule
from oxcart.model.job_options import to_json
from oxcart.model.records import Limits, StoredSchedule
from oxcart.registry.registry import Registry
from oxcart.store.contract.limits import PAGE, SERVER_RELEASE
from oxcart.store.contract.operate import Configure
from oxcart.store.contract.reads import ListQueues, ListSchedules
from oxcart.store.contract.schedules import RegisterRelease, SaveSchedules
from oxcart.store.encryption.guard import MARK

log = logging.getLogger("oxcart.worker")

GRACE_MS = 120_000
ABANDONED_MS = 3_600_000
"""How long a source's declarations outlast its last worker while other workers run."""
REGISTER_EVERY = 10.0
SAVE_PAGE = PAGE // 4


def declare(
    app_context: AppContext, *, force: bool = False, stored_sources: set[str] | None = None
) -> Operation[bool]:
    """Returns whether this code's declarations are the ones in force.

    A caller that repeats this passes one set as `stored_sources`, so they are read only once.
    """
    registry = app_context.registry
    registry.load()
    yield from app_context.client.require_key()
    if app_context.client.keyring:
        yield MARK
    stored = set() if stored_sources is None else stored_sources
    if not stored:
        stored.update((yield from _stored_sources()))
    own, is_active = _own_sources(registry), True
    # This code's sources come first, so a schedule that has moved to another one is not dropped.
    for source in [*sorted(own), *sorted(stored - own)]:
        if force or source in own or _can_see(source):
            release = _release_of(registry, source)
            request = RegisterRelease(release, GRACE_MS, force)
            is_active &= yield from _contest(registry, source, request, removes=True)
        else:
            request = RegisterRelease(f"{SERVER_RELEASE}absent@{source}", ABANDONED_MS)
            yield from _contest(registry, source, request, removes=True)
    return is_active


def declare_as_server(app_context: AppContext) -> Operation[None]:
    registry = app_context.registry
    registry.load()
    if app_context.client.keyring:
        yield MARK
    declares = registry.schedules or registry.queues
    if not (declares and (yield from app_context.client.may_write())):
        return
    # Every worker contests the source "", which comes first.
    for source in sorted(_own_sources(registry)):
        request = RegisterRelease(SERVER_RELEASE + _release_of(registry, source), GRACE_MS)
        if not (yield from _contest(registry, source, request, removes=False)):
            yield from _add_external_queues(registry)
            return


def warn_of_unknown_queues(registry: Registry, queues: Iterable[str] | None) -> None:
    """Warns only of likely misspellings, since `using(queue=...)` may name any queue."""
    known = {*registry.queues, *(task.queue for task in registry.tasks.values())}
    for name in sorted(set(queues or ()) - known):
        if close := get_close_matches(name, known, n=1):
            log.warning("no task names the queue %r; did you mean %r?", name, close[0])


def _contest(
    registry: Registry, source: str, request: RegisterRelease, *, removes: bool
) -> Operation[bool]:
    """Returns whether the release is active. If so, its declarations for the source are saved."""
    status = yield request
    if status.applied or not status.active:
        return bool(status.active)
    yield from _apply_queues(registry, source, removes=removes)
    return (
        yield from _apply_schedules(registry, source, request.release, status.now, removes=removes)
    )


def _own_sources(registry: Registry) -> set[str]:
    return {"", *registry.schedule_sources.values(), *registry.queue_sources.values()}


def _stored_sources() -> Operation[set[str]]:
    stored = yield ListQueues(for_settings=True)
    queues = {queue.declared.partition("\n")[2] for queue in stored}
    return {"", *queues, *(schedule.source for schedule in (yield from _stored_schedules()))}


def _stored_schedules() -> Operation[list[StoredSchedule]]:
    schedules, cursor = [], ""
    while True:
        page = yield ListSchedules(cursor=cursor, limit=PAGE)
        schedules += [schedule for schedule in page.schedules if schedule.declared]
        if not (cursor := page.cursor):
            return schedules


def _can_see(source: str) -> bool:
    """Whether this process has imported the module, or has its package and finds it deleted."""
    package = sys.modules.get(source.rpartition(".")[0])
    is_regular = hasattr(package, "__path__") and getattr(package, "__file__", None)
    return source in sys.modules or bool(is_regular and not find_spec(source))


def _release_of(registry: Registry, source: str) -> str:
    schedules = {
        n: s for n, s in registry.schedules.items() if registry.schedule_sources[n] == source
    }
    queues = {n: q for n, q in registry.queues.items() if registry.queue_sources[n] == source}
    declared = msgspec.json.encode([schedules, queues], order="sorted")
    return hashlib.sha256(declared).hexdigest()[:32] + (source and f"@{source}")


def _declaration(registry: Registry, queue: str) -> str:
    """What the store keeps of a queue's declaration: its limits, and a line with its source."""
    return f"{to_json(registry.queues[queue])}\n{registry.queue_sources[queue]}"


def _add_external_queues(registry: Registry) -> Operation[None]:
    """A server that is deployed ahead of the workers must not serve a new queue without limits."""
    for name, limits in registry.queues.items():
        request = ListQueues(name, for_settings=True)
        if limits.external and not any(queue.limits for queue in (yield request)):
            yield Configure(name, limits, _declaration(registry, name))


def _apply_queues(registry: Registry, source: str, *, removes: bool) -> Operation[None]:
    """Limits that an operator has set stand until the code's limits change."""
    queues = yield ListQueues(for_settings=True)
    stored = {queue.name: queue.declared for queue in queues if queue.declared}
    for name in sorted(stored.keys() | registry.queues.keys()):
        old_limits, _, old_source = stored.get(name, "").partition("\n")
        if registry.queue_sources.get(name) != source and (old_source != source or not old_limits):
            continue
        if name not in registry.queues:
            if removes:
                yield Configure(name, Limits(), "")
        elif (declared := _declaration(registry, name)) != stored.get(name):
            limits = registry.queues[name]
            yield Configure(name, None if to_json(limits) == old_limits else limits, declared)


def _apply_schedules(
    registry: Registry, source: str, release: str, now: int, *, removes: bool
) -> Operation[bool]:
    stored = {s.name: s for s in (yield from _stored_schedules()) if not s.dropped_at}
    of_source = {name for name, schedule in stored.items() if schedule.source == source}
    changed = []
    for name, definition in registry.schedules.items():
        old, own_source = stored.get(name), registry.schedule_sources[name]
        is_same = old and (old.definition, old.source) == (definition, own_source)
        if not is_same and (own_source == source or name in of_source):
            changed.append(new_schedule(name, definition, now, declared=True))
            changed[-1].source = own_source
    for start in range(0, len(changed), SAVE_PAGE):
        if not (yield SaveSchedules(changed[start : start + SAVE_PAGE], release=release)):
            return False
    dropped = sorted(of_source - registry.schedules.keys()) if removes else []
    if dropped:
        log.warning("dropping schedules that this code does not declare: %.500s", dropped)
    for start in range(0, len(dropped), SAVE_PAGE):
        if not (yield SaveSchedules(drop=dropped[start : start + SAVE_PAGE], release=release)):
            return False
    return bool((yield SaveSchedules(release=release, complete=True)))
