"""The app that the files in deploy/ run. By hand: `oxcart dev examples/shop.py`."""

from oxcart import App

app = App("shop")


@app.task
async def send_receipt(order_id: int) -> str:
    return f"receipt for order {order_id}"


app.schedule("sample-order", send_receipt.call(1), every=60)
