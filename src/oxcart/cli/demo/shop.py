"""The app behind `oxcart demo --serve`: a shop whose jobs only pretend to work, and may fail."""

import asyncio
import random
from typing import Annotated, Any

from oxcart import App, Backoff, Batch, Fail, Rate, Secret, current_job
from oxcart.cli.demo.scratch import new_app

PHOTOS = 40


class CardDeclined(Fail):
    """No retry would help."""


async def pretend(seconds: float) -> None:
    await asyncio.sleep(seconds * random.uniform(0.5, 1.5))


async def reserve_stock(order_id: int) -> int:
    await pretend(1)
    return order_id


async def charge_card(order_id: int) -> int:
    await pretend(2)
    if order_id % 23 == 0:
        raise CardDeclined(f"the bank refused order {order_id}: insufficient funds")
    if random.random() < 0.15:
        raise TimeoutError("the payment gateway did not answer in 2 s")
    return order_id


async def print_label(order_id: int) -> int:
    await pretend(2)
    return order_id


async def book_courier(order_id: int) -> dict[str, Any]:
    await pretend(1)
    return {"order_id": order_id, "parcel": f"PX{order_id * 7919:010d}"}


async def send_receipt(order_id: int, to: str) -> None:
    await pretend(0.1)
    if "@" not in to:
        raise ValueError(f"{to!r} is not an email address")


async def deliver_webhook(url: str, event: dict[str, Any], secret: Annotated[str, Secret]) -> int:
    current_job().log(f"POST {url}")
    await pretend(0.15)
    if "legacy" in url:
        raise ConnectionRefusedError(f"{url} refused the connection")
    if random.random() < 0.06:
        raise TimeoutError(f"{url} did not answer in 5 s")
    return 204


async def resize_photo(photo_id: int, width: int = 1200) -> None:
    await pretend(1)
    if photo_id % 97 == 0:
        raise OSError(f"photo {photo_id} is truncated: 4,096 of 2,381,114 bytes")


async def publish_catalogue() -> None:
    await pretend(1)


async def export_table(table: str, rows: int) -> int:
    job = current_job()
    for part in range(1, 11):
        await pretend(rows / 40_000)
        job.progress(rows * part // 10, rows)
        job.log(f"wrote part {part} of {table}")
    return rows


async def build_report() -> None:
    await pretend(2)


async def remind_customer(order_id: int) -> None:
    await pretend(0.1)


async def expire_carts() -> int:
    await pretend(1)
    return random.randrange(40)


def build_app() -> App:
    app = new_app()
    app.queue("mail", rate=Rate(8, per=1))
    app.queue("photos", concurrency=3)
    app.queue("webhooks", group_concurrency=4)

    def task(function: Any, queue: str, attempts: int = 3) -> Any:
        return app.task(
            name=f"shop.{function.__name__}",
            queue=queue,
            attempts=attempts,
            backoff=Backoff(1, cap=10),
            keep=600,
            keep_dead=3600,
        )(function)

    for step in (reserve_stock, charge_card, print_label, book_courier):
        task(step, "orders", attempts=5)
    task(send_receipt, "mail", attempts=1)
    task(remind_customer, "mail")
    task(deliver_webhook, "webhooks")
    export, report = task(export_table, "reports"), task(build_report, "reports")
    resize, publish = task(resize_photo, "photos", attempts=1), task(publish_catalogue, "photos")

    def refresh_catalogue() -> None:
        first = random.randrange(10_000)
        photos = [resize.call(first + n) for n in range(random.randint(PHOTOS // 2, PHOTOS))]
        current_job().then(Batch(photos, on_complete=publish.call(), name="catalogue"))

    def plan_report() -> None:
        tables = {"orders": 48_000, "refunds": 12_000, "customers": 30_000}
        exports = [export.call(table, rows) for table, rows in tables.items()]
        current_job().then(report.using(after=exports).call())

    app.schedule("refresh-catalogue", task(refresh_catalogue, "photos").call(), every=30)
    app.schedule("sales-report", task(plan_report, "reports").call(), every=20)
    app.schedule("expire-carts", task(expire_carts, "orders").call(), cron="* * * * *")
    return app
