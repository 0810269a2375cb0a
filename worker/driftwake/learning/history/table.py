"""The history table: a row of statistics for each category, in bounded memory, with a deterministic eviction."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.jit import inline_kernel, noalloc_kernel

LABEL_HALF_LIVES = (300.0, 10_000.0, 300_000.0)
"""In labels of the whole stream. A fourth horizon is the category's own last few labels, however old."""
HORIZONS = len(LABEL_HALF_LIVES) + 1
TRAFFIC_HALF_LIVES = (1_000.0, 100_000.0)
"""In records of the whole stream."""
CLASSES = 3
"""The most classes whose labels are counted."""
NUMBERS = 8
"""The most numeric features whose usual value is kept."""
COUNT, MEAN, MEAN_REST, DEVIATION, TREND = range(5)
"""What is kept of each number. Its mean is the sum of two float32, which holds the detail of a Unix time."""
EVICTION_CANDIDATES = 8

ROW = np.dtype(
    [
        ("key", "<u8"),
        ("labelled", "<i8"),  # the stream's count of labels at this category's last
        ("seen", "<i8"),  # the same for records
        ("traffic", "<f4", (len(TRAFFIC_HALF_LIVES),)),
        ("labels", "<f4", (HORIZONS, CLASSES + 1)),  # by class, then of all classes
        ("numbers", "<f4", (NUMBERS, 5)),
    ]
)
"""A row as it is stored, too. Counts decay exponentially, and are as of `labelled` or `seen`."""
UNSEEN = np.zeros(1, ROW)
"""The row of a category that has not come."""
STREAM = 0
"""The row of the stream as a whole, which is never evicted."""
NO_ROW = -1

RECORDS, LABELS, SIZE, HAND = range(4)
"""The items of `Table.counters`: the records and labels so far, the rows in use, and where eviction looks next."""


class Table(NamedTuple):
    """The rows, of which the first `counters[SIZE]` are in use, and a chained hash index of their keys."""

    rows: NDArray[Any]
    counters: NDArray[np.int64]
    changed: NDArray[np.bool_]
    """By row: whether it has changed since it was last stored."""
    buckets: NDArray[np.int32]
    next_in_bucket: NDArray[np.int32]


def new_table() -> Table:
    """A table with the stream's row alone."""
    return Table(np.zeros(1, ROW), np.array([0, 0, 1, 0], np.int64), np.ones(1, np.bool_), *_empty_index(1))


def resized(table: Table, capacity: int) -> Table:
    """A copy with room for this many rows, at least those in use, and its index built anew."""
    size, rows, changed = table.counters[SIZE], np.zeros(capacity, ROW), np.zeros(capacity, np.bool_)
    rows[:size], changed[:size] = table.rows[:size], table.changed[:size]
    copy = Table(rows, table.counters, changed, *_empty_index(capacity))
    _index_all(rows["key"][:size].astype(np.int64), copy.buckets, copy.next_in_bucket)
    return copy


def _empty_index(capacity: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    return np.full(1 << capacity.bit_length(), NO_ROW, np.int32), np.full(capacity, NO_ROW, np.int32)


@noalloc_kernel
def _index_all(keys: NDArray[np.int64], buckets: NDArray[np.int32], next_in_bucket: NDArray[np.int32]) -> None:
    for row in range(STREAM + 1, len(keys)):
        bucket = keys[row] & (len(buckets) - 1)
        next_in_bucket[row], buckets[bucket] = buckets[bucket], row


@inline_kernel
def find(table: Table, key: np.uint64) -> int:
    """The row of a key, or NO_ROW."""
    row = np.int64(table.buckets[np.int64(key) & (len(table.buckets) - 1)])
    while row != NO_ROW and table.rows[row].key != key:
        row = table.next_in_bucket[row]
    return row  # type: ignore[return-value]


@noalloc_kernel
def insert(table: Table, key: np.uint64) -> int:
    """A zeroed row for a new key. In a full table it is the row of a category that has come seldom and long ago."""
    rows, counters, _, buckets, next_in_bucket = table
    row: int = counters[SIZE]
    if row < len(rows):
        counters[SIZE] += 1
    else:
        row = _least_used(rows, counters)
        bucket = np.int64(rows[row].key) & (len(buckets) - 1)
        before = buckets[bucket]
        if before == row:
            buckets[bucket] = next_in_bucket[row]
        else:
            while next_in_bucket[before] != row:
                before = next_in_bucket[before]
            next_in_bucket[before] = next_in_bucket[row]
    rows[row] = UNSEEN[0]
    rows[row].key = key
    bucket = np.int64(key) & (len(buckets) - 1)
    next_in_bucket[row], buckets[bucket] = buckets[bucket], row
    return row


@noalloc_kernel
def _least_used(rows: NDArray[Any], counters: NDArray[np.int64]) -> int:
    """Of the next few rows."""
    victim, least = NO_ROW, np.inf
    for _ in range(EVICTION_CANDIDATES):
        row = counters[HAND] = counters[HAND] % (len(rows) - 1) + 1
        entry = rows[row]
        traffic = entry.traffic[-1] * 0.5 ** ((counters[RECORDS] - entry.seen) / TRAFFIC_HALF_LIVES[-1])
        labels = entry.labels[-2, CLASSES] * 0.5 ** ((counters[LABELS] - entry.labelled) / LABEL_HALF_LIVES[-1])
        if victim == NO_ROW or traffic + labels < least:
            victim, least = row, traffic + labels
    return victim
