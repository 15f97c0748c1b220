"""A typed pipeline across two queues: `python examples/word_count.py`."""

import asyncio
from collections import Counter
from dataclasses import dataclass

from oxcart import App, Pipeline

app = App("words", url="memory://")


@dataclass
class Commonest:
    word: str
    times: int


@app.task
async def split(text: str) -> list[str]:
    return text.lower().split()


@app.task(queue="cpu")
def count(words: list[str]) -> Commonest:
    return Commonest(*Counter(words).most_common(1)[0])


async def main() -> None:
    async with app.worker():
        flow = await Pipeline(split.call("The ox pulls the cart"), count).aenqueue()
        print(await flow.aresult(timeout=30))


if __name__ == "__main__":
    asyncio.run(main())
