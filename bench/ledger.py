"""The record of which jobs ran and when, kept outside every contender's store.

The file holds a float64 for each job, then a byte for each job that counts its runs.
"""

import mmap
from pathlib import Path


class Ledger:
    def __init__(self, path: Path) -> None:
        with path.open("r+b") as file:
            self._map = mmap.mmap(file.fileno(), 0)
        self._runs_start = len(self._map) // 9 * 8
        self.times = memoryview(self._map)[: self._runs_start].cast("d")
        self.runs = memoryview(self._map)[self._runs_start :]

    @classmethod
    def create(cls, path: Path, jobs: int) -> "Ledger":
        path.write_bytes(bytes(9 * jobs))
        return cls(path)

    def first_not_run(self, start: int = 0) -> int:
        found = self._map.find(b"\0", self._runs_start + start)
        return len(self.runs) if found < 0 else found - self._runs_start

    def repeats(self) -> int:
        runs = self.runs.tobytes()
        return len(runs) - runs.count(0) - runs.count(1)
