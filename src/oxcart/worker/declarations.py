"""Brings the schedules and queue limits that code declares to the store.

During a deploy, replicas of two releases disagree. Each advertises a hash of its declarations,
and the one that the store saw first most recently rules, so an old replica that restarts undoes
nothing. A rollback takes effect once the newer release has been gone for GRACE_MS.
"""

import hashlib
import logging
from collections.abc import Iterable
from difflib import get_close_matches

import msgspec

from oxcart.client import Operation
from oxcart.handle import Home
from oxcart.record import Limits, StoredSchedule
from oxcart.registry import Registry
from oxcart.rules import to_json
from oxcart.schedule import new_schedule
from oxcart.store.contract import PAGE, Advertise, Configure, SaveSchedules
from oxcart.store.reads import ListQueues, ListSchedules

log = logging.getLogger("oxcart.worker")

GRACE_MS = 120_000
ADVERTISE_EVERY = 10.0
SAVE_PAGE = PAGE // 4


def declare(home: Home, *, force: bool = False) -> Operation[bool]:
    """Returns whether this code's declarations are the ones in force."""
    registry = home.registry
    registry.load()
    declared = msgspec.json.encode([registry.schedules, registry.queues], order="sorted")
    manifest = hashlib.sha256(declared).hexdigest()[:32]
    ruling = yield Advertise(manifest, GRACE_MS, force)
    if ruling.applied or not ruling.rules:
        return bool(ruling.rules)
    yield from _apply_queues(registry)
    return (yield from _apply_schedules(registry, manifest, ruling.now))


def warn_of_unknown_queues(registry: Registry, queues: Iterable[str] | None) -> None:
    """Only of likely misspellings, since `using(queue=...)` may name any queue."""
    known = {task.options.get("queue", "default") for task in registry.tasks.values()}
    known |= registry.queues.keys()
    for name in sorted(set(queues or ()) - known):
        if close := get_close_matches(name, known, n=1):
            log.warning("no task names the queue %r; did you mean %r?", name, close[0])


def _apply_queues(registry: Registry) -> Operation[None]:
    """Limits that an operator has set stand until the code's declaration changes."""
    stored = {queue.name: queue.declared for queue in (yield ListQueues()) if queue.declared}
    for name in sorted(stored.keys() | registry.queues.keys()):
        limits = registry.queues.get(name)
        declared = "" if limits is None else to_json(limits)
        if declared != stored.get(name, ""):
            yield Configure(name, limits or Limits(), declared)


def _apply_schedules(registry: Registry, manifest: str, now: int) -> Operation[bool]:
    stored: dict[str, StoredSchedule] = {}
    cursor = ""
    while True:
        page = yield ListSchedules(cursor=cursor, limit=PAGE)
        stored |= {schedule.name: schedule for schedule in page.schedules if schedule.declared}
        if not (cursor := page.cursor):
            break
    changed = [
        new_schedule(name, definition, now, declared=True)
        for name, definition in registry.schedules.items()
        if name not in stored or stored[name].definition != definition
    ]
    for start in range(0, len(changed), SAVE_PAGE):
        if not (yield SaveSchedules(changed[start : start + SAVE_PAGE], manifest=manifest)):
            return False
    # Few at a time, since each takes its history with it.
    dropped = sorted(stored.keys() - registry.schedules.keys())
    for start in range(0, len(dropped), 5):
        if not (yield SaveSchedules(delete=dropped[start : start + 5], manifest=manifest)):
            return False
    return bool((yield SaveSchedules(manifest=manifest, complete=True)))
