"""The start of a fit: a sample frozen into bins, and an ensemble with its intercepts alone."""

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.blend.boosting import sample as sampling
from driftwake.learning.blend.boosting.sample import Sample
from driftwake.learning.blend.boosting.trees import N_BINS, Ensemble, TrainingSet, new_ensemble
from driftwake.learning.jit import noalloc_kernel

MAX_NUMBERS = 512
"""The most numeric columns. In `Ensemble.columns`, the history features are numbered from here on."""
MAX_GROUPS = 12
NO_GROUP = -1
_QUANTILE_ROWS = 2048
# Denser in the tails, where rare classes tend to lie. The first is the least value, which sets missing ones apart.
_QUANTILES = (1 - np.cos(np.linspace(0, np.pi, N_BINS)[:-1])) / 2


def no_ensemble(classes: int) -> Ensemble:
    return new_ensemble(np.zeros(0, np.float32), np.full(classes, NO_GROUP, np.int64))


def no_training_set() -> TrainingSet:
    integers, table = np.zeros(0, np.int64), np.zeros((0, 0), np.float32)
    edges = np.zeros((0, N_BINS - 1), np.float32)
    return TrainingSet(np.zeros((0, 0), np.uint8), edges, integers, integers, np.zeros(0, np.float32), table)


def begin_fit(sample: Sample, learned: int, classes: int) -> tuple[Ensemble, TrainingSet] | None:
    """None if there is nothing to fit: one class, no column that varies, or so many classes that most share a group."""
    if len(np.unique(sample.labels)) < 2:
        return None
    weights = sampling.weights(sample, learned)
    groups = _group_classes(np.bincount(sample.labels, weights, classes))
    totals = np.bincount(groups[sample.labels], weights)
    if (groups == MAX_GROUPS - 1).sum() > 1 and totals[-1] > totals.sum() / 2:
        return None

    values = np.hstack([sample.numbers, sample.history], dtype=np.float32)
    varying = np.flatnonzero((values != values[0]).any(axis=0))
    if not len(varying):
        return None
    values = values.take(varying, axis=1)
    ordered = np.sort(values[:: -(-len(values) // _QUANTILE_ROWS)], axis=0)
    edges = np.ascontiguousarray(ordered[(_QUANTILES * len(ordered)).astype(np.intp)].T)
    bins = np.empty(values.shape, np.uint8)
    _bin(values, edges, bins)
    sources = np.where(varying < sample.numbers.shape[1], varying, varying - sample.numbers.shape[1] + MAX_NUMBERS)

    logs = np.log(totals + 0.5).astype(np.float32)
    intercepts = logs[1:] - logs[0] if len(logs) == 2 else logs
    scores = np.tile(intercepts, (len(bins), 1))
    data = TrainingSet(bins, edges, sources, groups[sample.labels], weights.astype(np.float32), scores)
    return new_ensemble(intercepts, groups), data


def _group_classes(totals: NDArray[np.number]) -> NDArray[np.int64]:
    """By class: its rank by weight, up to the last group."""
    ranks = np.argsort(np.argsort(-totals, kind="stable"))
    return np.where(totals > 0, np.minimum(ranks, MAX_GROUPS - 1), NO_GROUP)


@noalloc_kernel
def _bin(values: NDArray[np.float32], edges: NDArray[np.float32], bins: NDArray[np.uint8]) -> None:
    """A value's bin is the number of edges below it, found by a binary search with no branch."""
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            place = 0
            for step in (32, 16, 8, 4, 2, 1):
                place += step * (edges[column, place + step - 1] < values[row, column])
            bins[row, column] = place
