"""The training sample of the boosted trees: bounded, stratified by class, and thinner with age.

It is a priority sample (Duffield, Lund and Thorup, 2007). An example's chance to stay falls as
1 / (age + `AGE_OFFSET`), so every doubling of age keeps about as many, however old. Each class has an equal quota, and
one that does not fill it is kept whole. Weights undo the sampling.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.derived import MISSING
from driftwake.learning.hashing import combine
from driftwake.learning.jit import noalloc_kernel

SAMPLE_SIZE = 12_288
MAX_VALUES = 1 << 21
"""The most numbers in a sample, so that a wide stream gets a smaller one."""
AGE_OFFSET = 30_000.0
MISSING_NUMBER = np.float32(-3e38)
"""Below every value."""
_ROWS_MOVED = 1024
"""At a time. A copy of a whole wide sample would pause the stream while its memory is mapped."""


class Sample(NamedTuple):
    """Examples, oldest first. The field names are snapshot keys."""

    numbers: NDArray[np.float32]
    history: NDArray[np.int16]
    labels: NDArray[np.int32]
    ordinals: NDArray[np.int64]
    """How many were learned before each."""
    chances: NDArray[np.float32]
    """The probability with which each has stayed so far."""


def new_sample(rows: int = 0, numbers: int = 0, history: int = 0) -> Sample:
    return Sample(
        np.full((rows, numbers), MISSING_NUMBER, np.float32),
        np.full((rows, history), MISSING, np.int16),
        np.zeros(rows, np.int32),
        np.zeros(rows, np.int64),
        np.ones(rows, np.float32),
    )


def take(sample: Sample, rows: NDArray[np.intp] | slice) -> Sample:
    return Sample._make(array[rows] for array in sample)


def enlarged(sample: Sample, rows: int, numbers: int, history: int) -> Sample:
    """A copy with more columns, whose values are missing, or more rows, which take no memory until they are written."""
    size, blank = len(sample.labels), new_sample(1, numbers, history)
    larger = Sample._make(np.empty((rows, *row.shape[1:]), row.dtype) for row in blank._asdict().values())
    for name, old in sample._asdict().items():
        array = getattr(larger, name)
        array[:size] = getattr(blank, name)
        array[tuple(map(slice, old.shape))] = old
    return larger


def target_size(numbers: int) -> int:
    """How many examples a sample with so many numeric columns keeps when it is thinned."""
    return min(SAMPLE_SIZE, MAX_VALUES // max(numbers, 1))


def thin(sample: Sample, size: int, learned: int, seed: int) -> Sample:
    """Move at most `size` of the examples to the first rows, in place, and return those rows."""
    draws = np.empty(len(sample.labels))
    _draw(seed, sample.ordinals, draws)
    recency, counts = _recency(sample, learned), np.bincount(sample.labels)
    priorities, thresholds = draws / recency, np.full(len(counts), np.inf)
    for rank, label in enumerate(np.argsort(counts, kind="stable").tolist()):
        quota = size // (len(counts) - rank)
        if counts[label] > quota:
            thresholds[label] = np.partition(priorities[sample.labels == label], quota)[quota]
        size -= min(quota, counts[label])
    limits = thresholds[sample.labels]
    sample.chances[:] = np.minimum(sample.chances, limits * recency)
    kept = np.flatnonzero(priorities < limits)
    for start in range(0, len(kept), _ROWS_MOVED):
        rows = kept[start : start + _ROWS_MOVED]
        for array in sample._asdict().values():
            array[start : start + len(rows)] = array[rows]
    return take(sample, slice(len(kept)))


def weights(sample: Sample, learned: int) -> NDArray[np.float64]:
    """Each example's weight in a fit. Their mean in the second largest class is 1, whatever the stream's length."""
    raw = _recency(sample, learned) / sample.chances
    totals = np.bincount(sample.labels, raw)
    scaled: NDArray[np.float64] = raw / raw[sample.labels == np.argsort(-totals, kind="stable")[1]].mean()
    return scaled


def _recency(sample: Sample, learned: int) -> NDArray[np.float64]:
    return 1 / (learned - sample.ordinals + AGE_OFFSET)


@noalloc_kernel
def _draw(seed: int, ordinals: NDArray[np.int64], draws: NDArray[np.float64]) -> None:
    """A number from 0 to 1 for each example, the same every time."""
    for row in range(len(ordinals)):
        draws[row] = (combine(combine(seed, ordinals[row]), 0) + 1.0) / 2.0**64
