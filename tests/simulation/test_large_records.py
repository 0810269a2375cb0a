"""Transactions are bounded by the bytes of their records. The simulated work takes no time, so time bounds none."""

from unittest.mock import patch

import pytest

from driftwake.records import Side
from tests.simulation.backends import SimulatedBackend
from tests.simulation.streams import START, feature, label
from tests.simulation.worker_group import WorkerGroup

FULL = 17
"""So many large records are 8 MiB."""


def large(count, partition=0):
    return [feature(n, START + n, partition, body="x" * 500_000) for n in range(count)]


def transactions(group, kind, records):
    """Sends the features. Returns how many of a kind of output each commit wrote, and the total at each look at lag."""
    worker, sizes, looks = group.workers["a"], [], []
    seen = len(group.read(kind))
    commit, report = worker._commit, worker._lag_reporter.report

    def counted_commit():
        commit()
        sizes.append(len(group.read(kind)) - seen - sum(sizes))

    worker._commit = counted_commit
    worker._lag_reporter.report = lambda tasks: looks.append(len(sizes)) or report(tasks)
    group.send(records)
    with patch.object(worker, "_process"):  # so that all is buffered, whatever sizes the polls have
        tasks = [active.task for active in worker.active_tasks.values()]
        group.until(lambda: sum(task.buffered(Side.FEATURES) for task in tasks) == len(records))
    group.run_until_committed()
    return [size for size in sizes if size], [sum(sizes[:look]) for look in looks]


def started(partitions=1, **settings):
    group = WorkerGroup(SimulatedBackend(), partitions, **settings)
    worker = group.start()
    group.until(lambda: len(worker.active_tasks) == partitions)
    group.idle(1)
    return group


@pytest.mark.parametrize("partitions", [1, 3])
def test_large_records_are_committed_by_their_size(partitions):
    records = [record for partition in range(partitions) for record in large(60 // partitions, partition)]
    sizes, _ = transactions(started(partitions), "predictions", records)
    assert sum(sizes) == 60
    assert max(sizes) < 2 * FULL
    assert len(sizes) <= 6


def test_lag_is_reported_while_one_partition_fills_every_transaction():
    small = [feature(n, START + n, 1) for n in range(2000)]
    sizes, progress = transactions(started(2), "predictions", large(80) + small)
    assert sum(sizes) == 2080
    assert len({done for done in progress if 0 < done < 2080}) >= 3  # of four transactions that are full


def test_one_large_record_does_not_slow_the_small_ones_after_it():
    group = started()
    padded = label("a", START + 1)
    group.send([feature("a", START), padded._replace(value=padded.value.ljust(900_000))])
    group.run_until_committed()
    sizes, _ = transactions(group, "predictions", [feature(n, START + 2 + n) for n in range(1000)])
    assert sum(sizes) == 1000
    assert len(sizes) <= 3


def test_large_records_that_time_out_together_are_committed_by_their_size():
    group = started(label_timeout=60_000, outcomes=True)
    group.send(large(60))
    group.run_until_committed()
    later = [feature("y", START + 40_000), feature("z", START + 80_000)]
    sizes, _ = transactions(group, "outcomes", later)
    assert sum(sizes) == 60
    assert max(sizes) < 2 * FULL
    assert len(sizes) <= 6
