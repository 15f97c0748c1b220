"""Who owns a dedupe key."""

from oxcart.record import Key
from oxcart.store.bookkeeping import KeyEntry
from oxcart.store.sqlite.rows import encode
from oxcart.store.sqlite.timers import clear_timer, set_timer
from oxcart.store.sqlite.transaction import Transaction


def _load(tx: Transaction, name: str) -> KeyEntry | None:
    return tx.load(KeyEntry, "SELECT body FROM app_key WHERE name = ?", name)


def _delete(tx: Transaction, name: str) -> None:
    tx.run("DELETE FROM app_key WHERE name = ?", name)


def key_entry(tx: Transaction, name: str) -> KeyEntry | None:
    entry = _load(tx, name)
    if entry and 0 < entry.expires <= tx.now:
        _delete(tx, name)
        clear_timer(tx, "key", name)
        return None
    return entry


def save_key_entry(tx: Transaction, name: str, entry: KeyEntry) -> None:
    tx.run("INSERT OR REPLACE INTO app_key VALUES (?, ?)", name, encode(entry))
    if entry.expires:
        set_timer(tx, "key", name, entry.expires)


def take_key(tx: Transaction, key: Key, owner: str) -> None:
    expires = tx.now + key.window if key.mode == "throttle" else 0
    save_key_entry(tx, key.name, KeyEntry(owner, expires))


def free_key(tx: Transaction, key: Key, owner: str, succeeded: bool, heir: str) -> None:
    """`heir` is the unfinished job or flow that a cancelled successor was waiting behind."""
    entry = _load(tx, key.name)
    if not entry or entry.owner != owner or entry.expires:
        return
    if heir:
        save_key_entry(tx, key.name, KeyEntry(heir))
    elif succeeded and key.mode == "unique" and key.window:
        save_key_entry(tx, key.name, KeyEntry(owner, tx.now + key.window))
    else:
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
