"""A holder's round trip: record what it reports, then claim for it."""

from oxcart.store.contract import Exchange, Exchanged
from oxcart.store.sqlite.claim import claim, next_visit
from oxcart.store.sqlite.conclude import conclude
from oxcart.store.sqlite.outcomes import Reports
from oxcart.store.sqlite.transaction import Transaction


def exchange(tx: Transaction, request: Exchange) -> Exchanged:
    reply, take = Exchanged(tx.now, Reports(tx, request).record()), request.take
    reply.backlog = conclude(tx)
    if not take:
        return reply
    floor = tx.value("SELECT floor FROM app_holder WHERE id = ? AND NOT evicted", request.holder)
    reply.evicted = floor is None
    if floor is None or take.claim < floor:
        return reply
    claims = claim(tx, request.holder, take)
    # Jobs that were found expired may have ended their flows.
    reply.backlog = conclude(tx)
    if len(claims.ids) < take.limit or take.limit == 0:
        reply.next_due = next_visit(tx, take)
    reply.claims = claims if claims.ids else None
    return reply
