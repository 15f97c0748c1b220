"""The requests behind `app.limit`: a rate that handlers draw amounts from, in order of arrival.

A limit has two logs. `planned` gives each arrival a ticket, which is the time when its amount will
fit. `used` has the amounts that were granted, and keeps the rate exact when tickets are presented
late. A hold stops the clock that tickets are read on, so it delays them all and keeps their order.
A ticket that is due but does not fit starts a hold, so that later tickets cannot starve it.

Nobody reports that a ticket is abandoned, as a killed process could not. But while tickets are in
use, one is granted in every window. So after a window and a grace with no grant, a caller that is
not due starts the line again. The earlier tickets are then void, and count as new arrivals.
"""

from oxcart.model.records import Value, Window
from oxcart.store.contract.store import Request


class Acquired(Value):
    now: int
    ticket: int
    wait: int = 0
    """How long until the ticket is due. 0 if the amount is granted."""
    recheck: int = 0
    """The wait, or less: how long until the line could turn out to be abandoned."""


class Acquire(Request[Acquired]):
    """Reserve an amount of at most the rate's limit, and grant it if its turn has come."""

    name: str
    rate: Window
    amount: int
    ticket: int = 0
    """From an earlier reply, in place of a new reservation."""
    caller: str = ""
    """Callers of one name stand in for each other: one with no ticket takes any that was left."""
    patience: int = 0
    """If the wait is longer, leave the ticket for the next caller of that name. 0 means never."""


class Hold(Request[None]):
    """Grant nothing for `delay` from now. Holds that overlap do not add up."""

    name: str
    rate: Window
    delay: int
