import pytest

from oxcart.worker.execution.splitter import Splitter


def search(size, bad):
    """The jobs that succeeded, in order, or None for an outage."""
    splitter, succeeded = Splitter(list(range(size)), in_order=True), []
    while part := splitter.next_part():
        if bad.isdisjoint(part):
            splitter.succeeded()
            succeeded += part
        else:
            splitter.failed(part)
            if splitter.is_outage:
                return None
    return succeeded


@pytest.mark.parametrize("size", [2, 10, 37])
def test_healthy_jobs_keep_their_order_unless_two_bad_ones_are_neighbours(size):
    for first in range(size):
        for second in first, *range(first + 2, size):
            bad = {first, second}
            assert search(size, bad) == [job for job in range(size) if job not in bad]


def test_a_run_of_bad_jobs_is_told_from_an_outage():
    assert sorted(search(100, set(range(10)))) == list(range(10, 100))
    assert search(100, set(range(100))) is None
