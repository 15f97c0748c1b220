"""Who owns a dedupe key."""

from collections.abc import Iterable

from msgspec.structs import replace

from oxcart.model.plans import Jobs
from oxcart.model.records import Key, Parent
from oxcart.store.contract.bookkeeping import KeyEntry
from oxcart.store.sql.rows import JobRow, decode, decoder_of, encode
from oxcart.store.sql.rules.flows import flows_of, is_stopping
from oxcart.store.sql.rules.jobs import is_large, load_ahead, load_job
from oxcart.store.sql.rules.timers import clear_timer, set_timer, set_timers
from oxcart.store.sql.transaction import Transaction

# Not json_group_object: recent SQLite cuts its labels at a NUL, which a key may contain.
_LOAD_KEYS = "SELECT json_group_array(json_array(name, body)) FROM app_key WHERE name IN {rows}"


def expect_keys(tx: Transaction, names: Iterable[str]) -> None:
    tx.expect_for(_LOAD_KEYS, zip(names))


def load_keys(tx: Transaction, names: Iterable[str]) -> None:
    """Reads in one statement the entries that would otherwise be read one by one."""
    if unknown := [name for name in names if name not in tx.keys]:
        tx.keys |= dict.fromkeys(unknown)
        decode_entry = decoder_of(KeyEntry)
        for (part,) in tx.rows_for(_LOAD_KEYS, list(zip(unknown))):
            found = decode(part or "[]", list[tuple[str, str]])
            tx.keys |= {name: decode_entry(body) for name, body in found}


def _load(tx: Transaction, name: str) -> KeyEntry | None:
    if name not in tx.keys:
        tx.keys[name] = tx.load(KeyEntry, "SELECT body FROM app_key WHERE name = ?", name)
    return tx.keys[name]


def _save(tx: Transaction, entries: dict[str, KeyEntry]) -> None:
    tx.keys |= entries
    query = """INSERT INTO app_key SELECT * FROM {rows} WHERE true
        ON CONFLICT (name) DO UPDATE SET body = excluded.body"""
    tx.write(query, [(name, encode(entry)) for name, entry in entries.items()])


def _delete(tx: Transaction, name: str) -> None:
    tx.keys[name] = None
    tx.write("DELETE FROM app_key WHERE name IN {rows}", [(name,)])


def _drop_if_expired(tx: Transaction, name: str, entry: KeyEntry) -> bool:
    expired = 0 < entry.expires <= tx.now
    if expired:
        _delete(tx, name)
        clear_timer(tx, "key", name)
    return expired


def key_entry(tx: Transaction, name: str) -> KeyEntry | None:
    entry = _load(tx, name)
    return None if entry and _drop_if_expired(tx, name, entry) else entry


def save_key_entry(tx: Transaction, name: str, entry: KeyEntry) -> None:
    _save(tx, {name: entry})
    if entry.expires:
        set_timer(tx, "key", name, entry.expires)


def _new_entry(tx: Transaction, key: Key, owner: str) -> KeyEntry:
    if key.mode == "throttle":
        return KeyEntry(owner, tx.now + key.window, result="", unconfirmed=True)
    if key.mode == "once":
        return KeyEntry(owner, tx.now + key.window)
    return KeyEntry(owner)


def take_key(tx: Transaction, key: Key, owner: str) -> None:
    save_key_entry(tx, key.name, _new_entry(tx, key, owner))


def owner_of(tx: Transaction, entry: KeyEntry | None) -> JobRow | None:
    """The unfinished job that owns the key."""
    return load_job(tx, entry.owner) if entry and not entry.expires else None


def is_being_cancelled(tx: Transaction, job: JobRow | None) -> bool:
    """A large flow is cancelled a page at a time, so the job itself may not show it yet."""
    return job is not None and bool(job.metadata.cancel or is_stopping(flows_of(tx, job.metadata)))


def deduplicate(tx: Transaction, id: str, entry: KeyEntry, aliases: dict[str, str]) -> None:
    """Make a deduplicated job's id an alias of the key's owner, also in joins that name it."""
    aliases[id] = entry.owner
    if entry.expires and not entry.unconfirmed:
        tx.known_successes.add(id)
    if entry.expires and entry.result:
        tx.known_parents[id] = Parent(entry.owner, "done", entry.result)
    else:
        tx.known_parents[id] = Parent(entry.owner, "deleted", "")


def take_free_keys(
    tx: Transaction, jobs: Jobs, key: Key, aliases: dict[str, str]
) -> tuple[Jobs, list[Jobs]]:
    """Returns the jobs that got their keys, and each job that must deal with its key's owner.

    Deduplicated jobs are recorded in `aliases`.
    """
    names, debounces = jobs.keys or [key.name], key.mode == "debounce"
    load_keys(tx, names)
    stored = {name: entry for name in names if (entry := tx.keys[name])}
    load_ahead(tx, [entry.owner for entry in stored.values() if not entry.expires])
    taken: dict[str, KeyEntry] = {}
    latest: dict[str, int] = {}  # By key: the job whose arguments and options are stored.
    contested = []
    for index, (id, name) in enumerate(zip(jobs.ids, names, strict=True)):
        old = stored.get(name)
        if key.mode == "once" and (first := taken.get(name) or (old and key_entry(tx, name))):
            aliases[id] = first.owner
        elif name in taken:
            deduplicate(tx, id, taken[name], aliases)
            if debounces:
                latest[name] = index
        elif old and (debounces or is_being_cancelled(tx, owner_of(tx, old))):
            contested.append(Jobs(jobs.spec_at(index), [id], [jobs.args[index]]))
        elif old and not _drop_if_expired(tx, name, old):
            deduplicate(tx, id, old, aliases)
        else:
            taken[name], latest[name] = _new_entry(tx, key, id), index
    _save(tx, taken)
    if key.mode in ("throttle", "once"):
        set_timers(tx, "key", list(taken), tx.now + key.window)
    fresh = jobs.select([*latest.values()])
    fresh.ids = [entry.owner for entry in taken.values()]
    if key.mode == "once":
        fresh.spec, fresh.keys = replace(jobs.spec, key=None), None
    return fresh, contested


def free_key(tx: Transaction, key: Key, owner: str, result: str | None, heir: str) -> None:
    """`result` is None unless the owner succeeded. `heir` is the job that it waited behind."""
    entry = _load(tx, key.name)
    if not entry or entry.owner != owner:
        return
    if result is not None and (entry.expires or (key.mode == "unique" and key.window)):
        entry.expires = entry.expires or tx.now + key.window
        entry.result, entry.unconfirmed = "" if is_large(result) else result, False
        save_key_entry(tx, key.name, entry)
    elif heir and not entry.expires:
        save_key_entry(tx, key.name, KeyEntry(heir))
    elif not entry.expires:
        _delete(tx, key.name)


def may_retake_key(tx: Transaction, key: Key | None, owner: str) -> bool:
    if not key or key.mode == "throttle":
        return True
    entry = key_entry(tx, key.name)
    return not entry or entry.owner == owner


def retake_key(tx: Transaction, key: Key | None, owner: str) -> None:
    if key and key.mode != "throttle":
        take_key(tx, key, owner)


def debounced_due(tx: Transaction, key: Key, first_enqueued_at: int, due: int) -> int:
    due = max(due, tx.now + key.window)
    return min(due, first_enqueued_at + key.max_wait) if key.max_wait else due
