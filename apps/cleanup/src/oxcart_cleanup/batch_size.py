"""How many rows of a table fit in one short transaction."""

FIRST = 5_000
LARGEST = 100_000
# Below this, a batch's time is mostly round trips and the commit, which fewer rows do not shorten.
SMALL = 200


class BatchSize:
    """Learned from the batches of all tenants. Threads may overwrite each other's estimate."""

    def __init__(self, statement_seconds: float) -> None:
        self.rows = FIRST
        self._target_seconds = statement_seconds / 2  # So that a slower batch still fits.

    def took(self, rows: int, seconds: float) -> None:
        """Adjust to the time of a full batch."""
        fitting = int(rows * self._target_seconds / max(seconds, 1e-6))
        self.rows = min(max(fitting, SMALL), 2 * rows, LARGEST)

    def timed_out(self, rows: int) -> None:
        self.rows = max(rows // 8, 1)
