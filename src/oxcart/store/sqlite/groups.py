"""Taking jobs from a queue's groups in turn. The jobs that need no slot take part as group "".

Anything may offer a group a turn. Its limits are checked here, when the turn comes.
"""

from typing import NamedTuple

from oxcart.store.contract import PAGE
from oxcart.store.sqlite.queues import limits_of, notify_at
from oxcart.store.sqlite.rates import log_starts, rate_allowance
from oxcart.store.sqlite.rows import decode
from oxcart.store.sqlite.transaction import Transaction
from oxcart.store.sqlite.waiting import offer_turn_if_waiting


class Popped(NamedTuple):
    ids: list[str]
    took_slot: set[str]
    more: bool


def group_allowance(
    tx: Transaction, queue: str, group: str, wanted: int, any_resting: bool
) -> tuple[int, int]:
    """How many of the group's jobs its hold and rate let start, and if none, when they will."""
    if any_resting:
        until = tx.value("SELECT until FROM app_rest WHERE queue = ? AND party = ?", queue, group)
        if until and until > tx.now:
            return 0, until
    rate = limits_of(tx, queue).group_rate
    if not rate:
        return wanted, 0
    room, again = rate_allowance(tx, f"{queue} {group}", rate)
    return min(room, wanted), again


def log_group_starts(tx: Transaction, queue: str, group: str, starts: int) -> None:
    log_starts(tx, f"{queue} {group}", limits_of(tx, queue).group_rate, starts)


def rest_group(tx: Transaction, queue: str, group: str, time: int) -> None:
    tx.run(
        "INSERT INTO app_rest VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET until = max(until, ?3)",
        queue,
        group,
        time,
    )
    notify_at(tx, queue, time)


def next_rested(tx: Transaction, queue: str) -> int:
    return tx.value("SELECT min(until) FROM app_rest WHERE queue = ?", queue) or 0


def recall_rested(tx: Transaction, queue: str) -> int:
    """Returns when the next group will have rested."""
    time = next_rested(tx, queue)
    if not time or time > tx.now:
        return time
    query = (
        "SELECT party FROM app_rest WHERE queue = ? AND until <= ? ORDER BY until, party LIMIT ?"
    )
    for (group,) in tx.rows(query, queue, tx.now, PAGE):
        tx.run("DELETE FROM app_rest WHERE queue = ? AND party = ?", queue, group)
        offer_turn_if_waiting(tx, queue, group)
    return next_rested(tx, queue)


def has_ready(tx: Transaction, queue: str, *, grouped: bool) -> bool:
    query = "SELECT 1 FROM app_line WHERE queue = ? AND grouped = ? LIMIT 1"
    return bool(tx.value(query, queue, int(grouped)))


def _has_turns(tx: Transaction, queue: str) -> bool:
    return bool(tx.value("SELECT 1 FROM app_turn WHERE queue = ? LIMIT 1", queue))


def _pop_ungrouped(tx: Transaction, queue: str, limit: int) -> tuple[list[str], bool]:
    ((ids, last),) = tx.rows(
        """SELECT json_group_array(id), max(place) FROM (
            SELECT id, place FROM app_line WHERE queue = ? AND grouped = 0 ORDER BY place LIMIT ?
        )""",
        queue,
        limit,
    )
    if last is not None:
        tx.run("DELETE FROM app_line WHERE queue = ? AND grouped = 0 AND place <= ?", queue, last)
    return decode(ids, list[str]), has_ready(tx, queue, grouped=False)


def _take_turn(
    tx: Transaction, queue: str, group: str, share: int, slots_used: int, any_resting: bool
) -> tuple[list[tuple[int, str]], bool]:
    """The places and ids of the group's next jobs, and whether it should have another turn."""
    concurrency = limits_of(tx, queue).group_concurrency
    free = concurrency - slots_used if concurrency else share + 1
    if free <= 0:
        return [], False
    allowed, again = group_allowance(tx, queue, group, min(share, free), any_resting)
    if again:
        rest_group(tx, queue, group, again)
        return [], False
    line = tx.rows(
        """SELECT place, id FROM app_line INDEXED BY app_line_by_party
        WHERE queue = ? AND party = ? AND grouped = 1 ORDER BY place LIMIT ?""",
        queue,
        group,
        allowed + 1,
    )
    taken = line[:allowed]
    log_group_starts(tx, queue, group, len(taken))
    return taken, len(line) > allowed and len(taken) < free


def _take_round(tx: Transaction, queue: str, limit: int, any_resting: bool, popped: Popped) -> int:
    """Gives each of the next groups one turn, and returns how many had one."""
    turns = tx.rows(
        """SELECT party, turn, ifnull(used, 0) FROM app_turn LEFT JOIN app_slot USING (queue, party)
        WHERE queue = ? ORDER BY turn LIMIT ?""",
        queue,
        limit,
    )
    if not turns:
        return 0
    tx.run("DELETE FROM app_turn WHERE queue = ? AND turn <= ?", queue, turns[-1][1])
    share = limit // len(turns)
    waiting: list[str] = []
    places: list[int] = []
    slots: dict[str, int] = {}
    for group, _, used in turns:
        if group:
            taken, more = _take_turn(tx, queue, group, share, used, any_resting)
            for place, id in taken:
                places.append(place)
                popped.ids.append(id)
                popped.took_slot.add(id)
            if taken:
                slots[group] = used + len(taken)
        else:
            ids, more = _pop_ungrouped(tx, queue, share)
            popped.ids.extend(ids)
        if more:
            waiting.append(group)
    tx.run_for(
        "DELETE FROM app_line WHERE queue = ?1 AND grouped = 1 AND place IN {rows}", [queue], places
    )
    tx.run_for(
        "INSERT OR REPLACE INTO app_slot SELECT ?1, column1, column2 FROM {rows}",
        [queue],
        list(slots),
        list(slots.values()),
    )
    first = tx.next_numbers(len(waiting))
    tx.run_for(
        "INSERT INTO app_turn SELECT ?1, column1, column2 FROM {rows}",
        [queue],
        waiting,
        range(first, first + len(waiting)),
    )
    return len(turns)


def pop_ready(tx: Transaction, queue: str, limit: int, any_resting: bool) -> Popped:
    if not _has_turns(tx, queue):
        ids, more = _pop_ungrouped(tx, queue, limit)
        return Popped(ids, set(), more)
    if has_ready(tx, queue, grouped=False):
        tx.run("INSERT OR IGNORE INTO app_turn VALUES (?, '', ?)", queue, tx.next_numbers())
    popped, turns_taken = Popped([], set(), False), 0
    while len(popped.ids) < limit and turns_taken < 2 * PAGE:
        turns = _take_round(tx, queue, limit - len(popped.ids), any_resting, popped)
        if not turns:
            break
        turns_taken += turns
    return popped._replace(more=_has_turns(tx, queue))
