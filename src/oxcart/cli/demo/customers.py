"""The shop's customers, who enqueue its jobs in waves."""

import math
import random
import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from oxcart import App, Enqueueable, Pipeline, StoreUnavailable

STEP = 0.25
"""Seconds between orders."""
NAMES = ("sales", "orders", "office", "accounts", "shop")
PARTNERS = ("warehouse", "ledger", "analytics", "loyalty")


def keep_ordering(app: App, stop: threading.Event) -> None:
    for schedule in app.admin.schedules(last_runs=False):
        app.admin.run_schedule(schedule.name)
    for step in count():
        with suppress(StoreUnavailable):
            app.enqueue_many(jobs_of_step(app, step))
        if stop.wait(STEP):
            return


def jobs_of_step(app: App, step: int) -> Iterator[Enqueueable[Any]]:
    """The first step has a failure of each kind, so that there is something to mend at once."""
    task, order_id, seconds = app.find_task, 41_400 + step, step * STEP
    busyness = 1 + 0.45 * math.sin(seconds / 31) + 0.2 * math.sin(seconds / 11)
    if step % 6 == 0:
        reserve, charge = task("shop.reserve_stock"), task("shop.charge_card")
        label, courier = task("shop.print_label"), task("shop.book_courier")
        yield Pipeline(reserve.call(order_id), charge, label, courier).using(key=order_id)
        yield task("shop.remind_customer").using(delay=300).call(order_id)
    for _ in range(round(random.uniform(0.4, 2.6) * busyness)):
        yield task("shop.send_receipt").call(order_id, f"{random.choice(NAMES)}@example.com")
    if step % 170 == 0:
        yield task("shop.send_receipt").call(order_id, f"{random.choice(NAMES)}.example.com")
    partners = random.choices(PARTNERS, k=round(3 * busyness)) + ["legacy"] * (step % 70 == 0)
    for partner in partners:
        event = {"id": 9_007_199_254_740_993 + step, "type": "order.paid", "order_id": order_id}
        deliver = task("shop.deliver_webhook").using(group=partner)
        yield deliver.call(f"https://{partner}.example.com/hooks", event, "not-for-showing")
