"""The start of a fit: a sample frozen into bins, and an ensemble with its intercepts alone."""

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.blend.bins import N_BINS, bin_column
from driftwake.learning.blend.boosting import sample as sampling
from driftwake.learning.blend.boosting.sample import Sample
from driftwake.learning.blend.boosting.trees import Ensemble, TrainingSet, new_ensemble

MAX_NUMBERS = 512
"""The most numeric columns. In `Ensemble.columns`, the history features are numbered from here on."""
MAX_GROUPS = 12
NO_GROUP = -1
_QUANTILE_ROWS = 2048
_TRANSPOSED_ROWS = 256
"""A sample is transposed so many rows at a time, which stay in the cache."""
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
    if np.count_nonzero(np.bincount(sample.labels)) < 2:
        return None
    weights = sampling.weights(sample, learned)
    groups = _group_classes(np.bincount(sample.labels, weights, classes))
    totals = np.bincount(groups[sample.labels], weights)
    if (groups == MAX_GROUPS - 1).sum() > 1 and totals[-1] > totals.sum() / 2:
        return None

    values = np.empty((sample.numbers.shape[1] + sample.history.shape[1], len(weights)), np.float32)
    for start in range(0, len(weights), _TRANSPOSED_ROWS):
        rows = slice(start, start + _TRANSPOSED_ROWS)
        np.concatenate([sample.numbers[rows].T, sample.history[rows].T], out=values[:, rows])
    varying = np.flatnonzero(values.min(axis=1) < values.max(axis=1))
    if not len(varying):
        return None
    ordered = np.sort(values[varying, :: -(-len(weights) // _QUANTILE_ROWS)])
    edges = ordered.take((_QUANTILES * ordered.shape[1]).astype(np.intp), axis=1)
    bins = np.empty((len(varying), len(weights)), np.uint8)
    for row, column in enumerate(varying.tolist()):
        bin_column(edges[row], values[column], bins[row])
    sources = np.where(varying < sample.numbers.shape[1], varying, varying - sample.numbers.shape[1] + MAX_NUMBERS)

    logs = np.log(totals + 0.5).astype(np.float32)
    intercepts = logs[1:] - logs[0] if len(logs) == 2 else logs
    scores = np.tile(intercepts, (len(weights), 1))
    data = TrainingSet(bins.T, edges, sources, groups[sample.labels], weights.astype(np.float32), scores)
    return new_ensemble(intercepts, groups), data


def _group_classes(totals: NDArray[np.number]) -> NDArray[np.int64]:
    """By class: its rank by weight, up to the last group."""
    ranks = np.argsort(np.argsort(-totals, kind="stable"))
    return np.where(totals > 0, np.minimum(ranks, MAX_GROUPS - 1), NO_GROUP)
