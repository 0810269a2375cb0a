"""The start of a fit: a sample frozen into bins, and an ensemble with its intercepts alone."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.blend.bins import N_BINS, bin_column
from driftwake.learning.blend.boosting import sample as sampling
from driftwake.learning.blend.boosting.sample import Sample
from driftwake.learning.blend.boosting.trees import Ensemble, new_ensemble

MAX_NUMBERS = 512
"""The most numeric columns. In `Ensemble.columns`, the history features are numbered from here on."""
MAX_GROUPS = 12
NO_GROUP = -1
_QUANTILE_ROWS = 2048
_COLUMNS_AT_ONCE = 16
"""The columns that are transposed together. They fill a cache line of each row."""
# Denser in the tails, where rare classes tend to lie. The first is the least value, which sets missing ones apart.
_QUANTILES = (1 - np.cos(np.linspace(0, np.pi, N_BINS)[:-1])) / 2


class TrainingSet(NamedTuple):
    """A sample as it was when a fit began, in bins, and the scores of the trees so far."""

    bins: NDArray[np.uint8]
    """Examples × the columns that vary. A fit is fastest if they are in column-major order."""
    edges: NDArray[np.float32]
    """By such a column: the highest value of each bin but the last."""
    sources: NDArray[np.int64]
    """By such a column: its number in `Ensemble.columns`."""
    groups: NDArray[np.int64]
    weights: NDArray[np.float32]
    scores: NDArray[np.float32]
    """Examples × outputs."""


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

    sources, edges, bins = _bin_columns(sample)
    if not len(sources):
        return None

    logs = np.log(totals + 0.5).astype(np.float32)
    intercepts = logs[1:] - logs[0] if len(logs) == 2 else logs
    scores = np.tile(intercepts, (len(weights), 1))
    data = TrainingSet(bins.T, edges, sources, groups[sample.labels], weights.astype(np.float32), scores)
    return new_ensemble(intercepts, groups), data


def _bin_columns(sample: Sample) -> tuple[NDArray[np.int64], NDArray[np.float32], NDArray[np.uint8]]:
    """For each column that varies: its number in `Ensemble.columns`, its edges, and the examples' bins."""
    size, width = len(sample.labels), sample.numbers.shape[1] + sample.history.shape[1]
    edges, bins = np.empty((width, N_BINS - 1), np.float32), np.empty((width, size), np.uint8)
    sources: list[int] = []
    for offset, table in (0, sample.numbers), (MAX_NUMBERS, sample.history):
        for first in range(0, table.shape[1], _COLUMNS_AT_ONCE):
            values = np.ascontiguousarray(table[:, first : first + _COLUMNS_AT_ONCE].copy().T, np.float32)
            ordered = np.sort(values[:, :: -(-size // _QUANTILE_ROWS)])
            quantiles = ordered[:, (_QUANTILES * ordered.shape[1]).astype(np.intp)]
            for column in np.flatnonzero(values.min(axis=1) < values.max(axis=1)).tolist():
                edges[len(sources)] = quantiles[column]
                bin_column(edges[len(sources)], values[column], bins[len(sources)])
                sources.append(offset + first + column)
    return np.array(sources, np.int64), edges[: len(sources)], bins[: len(sources)]


def _group_classes(totals: NDArray[np.number]) -> NDArray[np.int64]:
    """By class: its rank by weight, up to the last group."""
    ranks = np.argsort(np.argsort(-totals, kind="stable"))
    return np.where(totals > 0, np.minimum(ranks, MAX_GROUPS - 1), NO_GROUP)
