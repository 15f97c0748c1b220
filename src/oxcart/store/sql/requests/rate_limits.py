"""Reserving and granting amounts of a shared limit. `contract/rate_limits.py` has the rules."""

from oxcart.model.records import Window
from oxcart.store.contract.bookkeeping import KeyEntry, LimitState
from oxcart.store.contract.limits import LIMIT_BUCKETS, LIMIT_GRACE
from oxcart.store.contract.rate_limits import Acquire, Acquired, Hold
from oxcart.store.sql.rules.keys import key_entry, load_keys, save_key_entry
from oxcart.store.sql.transaction import Transaction

_Log = list[tuple[int, int]]


def _load(tx: Transaction, name: str) -> LimitState:
    entry = key_entry(tx, f"#limit {name}")
    return (entry and entry.limit) or LimitState()


def _save(tx: Transaction, name: str, rate: Window, state: LimitState) -> int:
    """Returns when the state expires."""
    last = max(tx.now, state.held_until, _last_time(state.planned) + state.shift)
    save_key_entry(tx, f"#limit {name}", KeyEntry(expires=last + rate.per, limit=state))
    return last + rate.per


def _last_time(log: _Log) -> int:
    return log[-1][0] if log else 0


def _when_it_fits(log: _Log, rate: Window, amount: int, earliest: int) -> int:
    excess = amount + sum(logged for _, logged in log) - rate.limit
    for time, logged in log:
        if excess <= 0:
            break
        excess, earliest = excess - logged, max(earliest, time + rate.per)
    return earliest


def _append(log: _Log, rate: Window, amount: int, time: int) -> None:
    """Amounts that share a bucket count from the later time, so the limit is never exceeded."""
    time, width = max(time, _last_time(log)), max(rate.per // LIMIT_BUCKETS, 1)
    log[:] = [entry for entry in log if entry[0] + rate.per > time]
    if log and log[-1][0] // width == time // width:
        amount += log.pop()[1]
    log.append((time, amount))


def _hold_until(tx: Transaction, state: LimitState, time: int) -> None:
    state.shift += max(time - max(tx.now, state.held_until), 0)
    state.held_until = max(state.held_until, time)


def _abandoned_at(state: LimitState, rate: Window) -> int:
    grace = max(rate.per // 10, LIMIT_GRACE)
    return max(_last_time(state.used), state.held_until) + rate.per + grace


def _is_valid(state: LimitState, ticket: int) -> bool:
    """A ticket past the end of the line is from a state that has expired."""
    return max(state.first_ticket, 1) <= ticket <= _last_time(state.planned)


def _reserve(tx: Transaction, state: LimitState, rate: Window, amount: int) -> int:
    earliest = max(max(tx.now, state.held_until) - state.shift, _last_time(state.planned))
    ticket = _when_it_fits(state.planned, rate, amount, earliest)
    _append(state.planned, rate, amount, ticket)
    return ticket


def _turn_of(tx: Transaction, state: LimitState, rate: Window, amount: int, ticket: int) -> int:
    """The ticket, or a new one if it is missing or void."""
    is_valid, last = _is_valid(state, ticket), _last_time(state.planned)
    is_due = is_valid and ticket + state.shift <= tx.now
    if not is_due and _abandoned_at(state, rate) <= tx.now < last + state.shift:
        # The tickets' clock jumps past them all, which tells them apart from new ones.
        state.planned, state.first_ticket, state.shift = [], last + 1, tx.now - last - 1
    elif is_valid:
        return ticket
    return _reserve(tx, state, rate, amount)


def _present(tx: Transaction, state: LimitState, rate: Window, amount: int, ticket: int) -> int:
    """Returns how long until the ticket is due, or 0 if the amount is granted."""
    due = max(ticket + state.shift, state.held_until, tx.now)
    if due == tx.now:
        due = _when_it_fits(state.used, rate, amount, tx.now)
        if due == tx.now:
            _append(state.used, rate, amount, tx.now)
        else:
            _hold_until(tx, state, due)
    return due - tx.now


def acquire(tx: Transaction, request: Acquire) -> Acquired:
    rate, amount, left = request.rate, request.amount, None
    left_under = f"#tickets {request.name} {request.caller}"
    if request.caller:
        load_keys(tx, [f"#limit {request.name}", left_under])
        left = key_entry(tx, left_under)
    state = _load(tx, request.name)
    tickets = [each for each in left.tickets if _is_valid(state, each)] if left else []
    ticket = request.ticket or (tickets.pop(0) if tickets else 0)
    ticket = _turn_of(tx, state, rate, amount, ticket)
    wait = _present(tx, state, rate, amount, ticket)
    expires = _save(tx, request.name, rate, state)
    if 0 < request.patience < wait:
        tickets = sorted([*tickets, ticket])
    if tickets or (left and left.tickets):
        save_key_entry(tx, left_under, KeyEntry(expires=expires, tickets=tickets))
    return Acquired(tx.now, ticket, wait, min(wait, max(_abandoned_at(state, rate) - tx.now, 1)))


def hold(tx: Transaction, request: Hold) -> None:
    state = _load(tx, request.name)
    _hold_until(tx, state, tx.now + request.delay)
    _save(tx, request.name, request.rate, state)
