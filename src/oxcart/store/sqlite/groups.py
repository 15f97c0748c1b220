"""Taking jobs from a queue's groups in turn. The jobs that need no slot take part as group "".

Anything may offer a group a turn. Its limits are checked here, when the turn comes.
"""

from typing import NamedTuple

from msgspec import Struct

from oxcart.store.contract import PAGE
from oxcart.store.sqlite.queues import limits_of, notify_at
from oxcart.store.sqlite.rates import log_starts, rate_allowance
from oxcart.store.sqlite.rows import decode
from oxcart.store.sqlite.transaction import Transaction
from oxcart.store.sqlite.waiting import offer_turns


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
    groups = [group for (group,) in tx.rows(query, queue, tx.now, PAGE)]
    tx.run_for("DELETE FROM app_rest WHERE queue = ?1 AND party IN {rows}", [queue], groups)
    offer_turns(tx, queue, groups)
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


class _Turn(Struct, array_like=True, gc=False):
    group: str
    number: int
    slots_used: int
    line: list[tuple[int, str]]
    """The places and ids of the group's first jobs: its share, and one more if it has more."""


def _pop_turns(tx: Transaction, queue: str, limit: int) -> list[_Turn]:
    query = "SELECT count(*) FROM (SELECT 1 FROM app_turn WHERE queue = ? LIMIT ?)"
    count = tx.value(query, queue, limit)
    if not count:
        return []
    body = tx.value(
        """SELECT '[' || group_concat(printf('[%s,%d,%d,[%s]]', json_quote(party), turn, used, (
            SELECT group_concat(json_array(place, id)) FROM (
                SELECT place, id FROM app_line AS line INDEXED BY app_line_by_party
                WHERE queue = ?1 AND line.party = next.party AND grouped = 1
                ORDER BY place LIMIT ?3
            )
        ))) || ']'
        FROM (
            SELECT party, turn, used FROM app_turn LEFT JOIN app_slot USING (queue, party)
            WHERE queue = ?1 ORDER BY turn LIMIT ?2
        ) AS next""",
        queue,
        limit,
        limit // count + 1,
    )
    turns = decode(body, list[_Turn])
    tx.run("DELETE FROM app_turn WHERE queue = ? AND turn <= ?", queue, turns[-1].number)
    return turns


def _take_turn(
    tx: Transaction, queue: str, turn: _Turn, share: int, any_resting: bool
) -> tuple[list[tuple[int, str]], bool]:
    """The places and ids of the group's next jobs, and whether it should have another turn."""
    limits = limits_of(tx, queue)
    free = limits.group_concurrency - turn.slots_used if limits.group_concurrency else share + 1
    if free <= 0:
        return [], False
    taken = turn.line[: min(share, free)]
    if any_resting or limits.group_rate:
        allowed, again = group_allowance(tx, queue, turn.group, len(taken), any_resting)
        if again:
            rest_group(tx, queue, turn.group, again)
            return [], False
        del taken[allowed:]
        log_group_starts(tx, queue, turn.group, len(taken))
    return taken, len(taken) < min(len(turn.line), free)


def _take_round(tx: Transaction, queue: str, limit: int, any_resting: bool, popped: Popped) -> int:
    """Gives each of the next groups one turn, and returns how many had one."""
    turns = _pop_turns(tx, queue, limit)
    if not turns:
        return 0
    share = limit // len(turns)
    waiting: list[str] = []
    places: list[int] = []
    slots: dict[str, int] = {}
    for turn in turns:
        if group := turn.group:
            taken, more = _take_turn(tx, queue, turn, share, any_resting)
            for place, id in taken:
                places.append(place)
                popped.ids.append(id)
                popped.took_slot.add(id)
            if taken:
                slots[group] = turn.slots_used + len(taken)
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
