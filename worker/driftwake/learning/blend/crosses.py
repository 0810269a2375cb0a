"""A base learner with a weight for every category and every pair of categories, beside the numbers and the history."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.blend import hashed
from driftwake.learning.blend.base import DerivedLearner, Votes, zero_pad
from driftwake.learning.blend.hashed import HashedSoftmax, Posterior, Sparse
from driftwake.learning.derived import MAX_COLUMNS, MISSING, SCALE, Categories, Derived
from driftwake.learning.hashing import combine, hash_name
from driftwake.learning.jit import inline_kernel, noalloc_kernel
from driftwake.learning.learner import PREDICT, Arrays, Column, Kept
from driftwake.learning.scaling import CLIP, HORIZON, StandardizedBatch

WEIGHT_BITS = 19
MAX_CATEGORIES, MAX_CROSSED, MAX_NUMBERS, MAX_BINNED = 1024, 12, 512, 64
"""The most categories of a record that are read, and crossed in pairs; the most numbers that are read, and binned."""
BINS_PER_DEVIATION = (1.5, 5.0)
"""A number also counts as two categories: its bin at either width."""

# The prior variances of a logit.
INTERCEPT_VARIANCE = 4.0
CATEGORY_VARIANCE = 0.3
PAIR_VARIANCE = 0.07
BIN_VARIANCE = 0.03
LINEAR_VARIANCE = 0.02
"""Of a number or a history feature, at one standard deviation."""
SMALLEST_VARIANCE = 0.01
"""Added to a history feature's variance, so that one that has hardly moved yet is not magnified."""

_MOST_FEATURES = 1 + MAX_CATEGORIES + MAX_CROSSED**2 + MAX_NUMBERS + 2 * MAX_BINNED + MAX_COLUMNS
_COUNT, _MEAN, _VARIANCE = range(3)
_HISTORY_SALT = 1 << 40


class Numbers(NamedTuple):
    """The numeric columns, and the hash of each one's name."""

    columns: NDArray[np.int64]
    names: NDArray[np.uint64]


class CrossedSoftmax(DerivedLearner):
    """One vote: softmax regression on hashed categories, their feature crosses, the numbers and the history."""

    smoothing = (1e-5,)

    def __init__(self) -> None:
        self._model = HashedSoftmax(WEIGHT_BITS, _MOST_FEATURES)
        self._model.allocate()
        self._moments = np.zeros((MAX_COLUMNS, 3))
        """By history feature: its count, and its exponential moving mean and variance."""

    def grow(self, columns: list[Column], classes: int) -> None:
        self._model.grow(classes)
        numeric = [index for index, column in enumerate(columns) if column.category is None][:MAX_NUMBERS]
        names = [hash_name(columns[index].name) for index in numeric]
        self._numbers = Numbers(np.array(numeric, np.int64), np.array(names, np.uint64))

    def drop(self, kept: Kept) -> None:
        self._model.drop(kept)

    def vote(self, rows: NDArray[np.float64], inputs: StandardizedBatch, derived: Derived, votes: Votes) -> None:
        model = self._model
        _run(model.posterior, model.sparse, self._moments, self._numbers, rows, inputs, derived, votes[0])

    def state(self) -> Arrays:
        used = np.flatnonzero(self._moments[:, _COUNT]).max(initial=-1) + 1
        return self._model.state() | {"moments": self._moments[:used]}

    def load(self, state: Arrays, classes: int) -> None:
        moments = state["moments"]
        if moments.shape[1] != 3 or not (
            (np.abs(moments) < 1e9).all() and (moments[:, [_COUNT, _VARIANCE]] >= 0).all()
        ):
            raise ValueError("the array moments is damaged")
        self._model.load(state)
        self._moments = zero_pad(moments, *self._moments.shape)


@noalloc_kernel
def _run(
    posterior: Posterior,
    sparse: Sparse,
    moments: NDArray[np.float64],
    numbers: Numbers,
    rows: NDArray[np.float64],
    inputs: StandardizedBatch,
    derived: Derived,
    votes: NDArray[np.float64],
) -> None:
    scale = np.sqrt(1 - 1 / votes.shape[1])
    for step, label in enumerate(inputs.labels):
        count = _add(sparse, 0, np.uint64(0), np.sqrt(INTERCEPT_VARIANCE))
        count = _add_categories(sparse, count, derived.categories, step)
        count = _add_numbers(sparse, count, numbers, rows[step], inputs.scores[step])
        count = _add_history(sparse, count, moments, derived.history[step], label != PREDICT)
        for feature in range(count):
            sparse.values[feature] *= scale
        hashed.predict(posterior, sparse, count, votes[step])
        if label != PREDICT:
            hashed.learn(posterior, sparse, count, votes[step], label)


@inline_kernel
def _add(sparse: Sparse, count: int, key: np.uint64, value: float) -> int:
    sparse.hashes[count], sparse.values[count] = key, value
    return count + 1


@inline_kernel
def _add_categories(sparse: Sparse, count: int, categories: Categories, step: int) -> int:
    keys = categories.keys[categories.starts[step] : categories.starts[step + 1]]
    for index in range(min(len(keys), MAX_CATEGORIES)):
        count = _add(sparse, count, keys[index], np.sqrt(CATEGORY_VARIANCE))
        for other in range(index if index < MAX_CROSSED else 0):
            count = _add(sparse, count, combine(keys[other], keys[index]), np.sqrt(PAIR_VARIANCE))
    return count


@inline_kernel
def _add_numbers(
    sparse: Sparse, count: int, numbers: Numbers, row: NDArray[np.float64], scores: NDArray[np.float32]
) -> int:
    for index, column in enumerate(numbers.columns):
        name, score, missing = numbers.names[index], scores[column], np.isnan(row[column])
        if not missing:
            count = _add(sparse, count, combine(name, 0), score * np.sqrt(LINEAR_VARIANCE))
        for width in range(len(BINS_PER_DEVIATION) if index < MAX_BINNED else 0):
            # The offset keeps the edges off the z-scores of an indicator, where rounding would choose the bin.
            place = 0 if missing else int((score + CLIP) * BINS_PER_DEVIATION[width] + 1.377)
            count = _add(sparse, count, combine(name, 1 + 2 * place + width), np.sqrt(BIN_VARIANCE))
    return count


@inline_kernel
def _add_history(
    sparse: Sparse, count: int, moments: NDArray[np.float64], history: NDArray[np.int16], learned: bool
) -> int:
    for column in range(len(history)):
        if history[column] == MISSING:
            continue
        offset = history[column] / SCALE - moments[column, _MEAN]
        if learned:
            moments[column, _COUNT] = min(moments[column, _COUNT] + 1, HORIZON)
            rate = 1 / moments[column, _COUNT]
            moments[column, _MEAN] += rate * offset
            moments[column, _VARIANCE] = (1 - rate) * (moments[column, _VARIANCE] + rate * offset * offset)
            offset *= 1 - rate
        score = min(max(offset / np.sqrt(moments[column, _VARIANCE] + SMALLEST_VARIANCE), -CLIP), CLIP)
        count = _add(sparse, count, combine(_HISTORY_SALT, column), score * np.sqrt(LINEAR_VARIANCE))
    return count
