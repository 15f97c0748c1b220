import asyncio
from contextlib import suppress

from oxcart.worker.outages import forever


async def test_a_loop_stops_although_its_step_swallows_the_cancellation():
    stepping = asyncio.Event()

    async def step():
        stepping.set()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(60)
        return 60

    loop = asyncio.create_task(forever("stepping", step))
    await stepping.wait()
    loop.cancel()
    await asyncio.wait([loop], timeout=10)
    assert loop.cancelled()
