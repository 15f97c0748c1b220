"""A batch with a callback, and a worker in the same process: `python examples/thumbnails.py`."""

import asyncio

from oxcart import App, Backoff, Batch, JobFailed, current_job

app = App("thumbnails", url="memory://")
reported = asyncio.Event()


@app.task(attempts=2, backoff=Backoff(0.01))
def resize(photo: int) -> None:
    if photo == 13:
        raise ValueError(f"photo {photo} is not an image")


@app.task
async def report() -> None:
    print(current_job().batch.summary)
    reported.set()


async def main() -> None:
    async with app.worker():
        batch = await Batch(map(resize.call, range(100)), on_complete=report.call()).aenqueue()
        await reported.wait()
        try:
            await batch.aresult()
        except JobFailed:
            print([job.args for job in app.admin.jobs(state="dead")])


if __name__ == "__main__":
    asyncio.run(main())
