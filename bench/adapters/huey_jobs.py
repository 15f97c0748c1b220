"""Huey on Redis or SQLite, with its default of removing a job before it runs."""

from huey import RedisHuey, SqliteHuey

from bench.adapters.given import TEXT, URL, handle
from bench.adapters.producer import Producer

if URL.startswith("sqlite:///"):
    huey = SqliteHuey(filename=URL.removeprefix("sqlite:///"), results=False, fsync=True)
else:
    huey = RedisHuey(url=URL, results=False)
task = huey.task()(handle)

if __name__ == "__main__":
    Producer(add=lambda n, at: task(n, at, TEXT), unfinished=huey.pending_count).serve()
