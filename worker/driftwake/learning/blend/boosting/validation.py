"""Checks of the boosted trees' stored arrays, whose sizes vary and whose values kernels use as indices."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.blend.bins import N_BINS
from driftwake.learning.blend.boosting.sample import Sample
from driftwake.learning.blend.boosting.training_set import MAX_GROUPS, MAX_NUMBERS, NO_GROUP, TrainingSet
from driftwake.learning.blend.boosting.trees import LEAF, N_NODES, N_TREES, Ensemble, new_ensemble
from driftwake.learning.derived import MAX_COLUMNS

ABSENT_COLUMN = MAX_NUMBERS + MAX_COLUMNS
"""The last number in `Ensemble.columns`: that of a retired column, whose value is always missing."""


def check_sample(sample: Sample, size: int, learned: int, numbers: int, classes: int) -> None:
    _require(
        "sample",
        all(len(array) == size for array in sample),
        sample.numbers.shape[1] == numbers and sample.history.shape[1] <= MAX_COLUMNS,
        np.isfinite(sample.numbers).all(),
        _within(sample.labels, 0, classes - 1) and _within(sample.ordinals, 0, learned),
        _within(sample.chances, 1e-20, 1),
    )


def check_ensemble(ensemble: Ensemble, classes: int) -> None:
    outputs, children = len(ensemble.intercepts), ensemble.children
    like = new_ensemble(ensemble.intercepts[:MAX_GROUPS], np.zeros(classes, np.int64))
    _require("trees", [array.shape for array in ensemble] == [array.shape for array in like._asdict().values()])
    _require(
        "trees",
        _within(ensemble.columns, 0, ABSENT_COLUMN) and _within(ensemble.groups, NO_GROUP, max(outputs, 2) - 1),
        ((children == LEAF) | ((children > np.arange(N_NODES)) & (children < N_NODES - 1))).all(),
        _within(ensemble.values, -1e3, 1e3) and _within(ensemble.intercepts, -1e3, 1e3),
    )


def check_fit(ensemble: Ensemble, data: TrainingSet, grown: int, classes: int) -> None:
    check_ensemble(ensemble, classes)
    (size, width), outputs = data.bins.shape, len(ensemble.intercepts)
    shapes = (size, width), (width, N_BINS - 1), (width,), (size,), (size,), (size, outputs)
    _require(
        "fit",
        tuple(array.shape for array in data) == shapes and bool(size) == bool(width) == bool(outputs),
        grown < (N_TREES if size else 1) and not ensemble.children[grown:].any(),
        _within(data.bins, 0, N_BINS - 1) and _within(data.sources, 0, ABSENT_COLUMN),
        _within(data.weights, 0, 1e20) and _within(data.scores, -1e4, 1e4),
    )


def _within(array: NDArray[Any], least: float, most: float) -> bool:
    return bool(((array >= least) & (array <= most)).all())


def _require(part: str, *conditions: bool | np.bool_) -> None:
    if not all(conditions):
        raise ValueError(f"the stored {part} of the boosted trees cannot be right")
