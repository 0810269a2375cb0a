"""The learner `diwe`: a fast variant of DiwE."""

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.config import LearnerConfig
from driftwake.learning.diwe.ensemble import (
    Ensemble,
    add_columns,
    add_example,
    ensemble_state,
    keep_only,
    load_ensemble,
    new_ensemble,
    new_metric,
    predict,
    reserve,
    same_row,
)
from driftwake.learning.diwe.members import evict, rebuild_radii
from driftwake.learning.diwe.pool import compact
from driftwake.learning.diwe.ranking import Metric, rank
from driftwake.learning.diwe.selection import improve_by_swaps, measure_disagreement
from driftwake.learning.jit import noalloc_kernel
from driftwake.learning.learner import PREDICT, Arrays, Batch, Column, Kept
from driftwake.learning.scaling import (
    CLIP,
    FACTOR,
    IS_CATEGORY,
    Scales,
    check_scales,
    grow_scales,
    imputed_value,
    keep_scales,
    new_scales,
    observe,
)

MAX_COLUMN_TERM = (2 * CLIP) ** 2
"""The most that one standardized column adds to a squared distance."""
MAINTENANCE_INTERVAL = 4
"""Examples for each rebuild of one instance's radii and each search for better voters. Both change slowly."""


class Diwe:
    """DiwE on standardized features, with radii rebuilt round-robin and voters chosen by local search. A `Learner`."""

    context_size = 0

    def __init__(self, config: LearnerConfig) -> None:
        self.ensemble = new_ensemble(config)
        self._scales = new_scales()
        self._classes = 0

    def grow(self, columns: list[Column], classes: int) -> None:
        """Resize for new columns or classes."""
        self.ensemble = add_columns(self.ensemble, columns)
        self._scales = grow_scales(self._scales, columns)
        self._classes = classes

    def drop(self, kept: Kept) -> None:
        """Forget the other columns, and the instances of the other classes and categories."""
        self.ensemble = keep_only(self.ensemble, kept, self._scales[IS_CATEGORY] > 0)
        self._scales = keep_scales(self._scales, kept.columns)

    def renumber_context(self, context: NDArray[np.float32], class_numbers: NDArray[np.intp]) -> NDArray[np.float32]:
        """Its contexts are empty."""
        return context

    def apply(self, batch: Batch) -> None:
        """Run the batch's predict and learn steps in order."""
        self.ensemble = reserve(self.ensemble, int(np.count_nonzero(batch.labels != PREDICT)))
        metric = new_metric(batch.rows.shape[1], MAX_COLUMN_TERM)
        _apply(self.ensemble, self._scales, metric, batch.rows, batch.labels, batch.probabilities)

    def state(self) -> Arrays:
        """The instance pool and the feature scales."""
        return ensemble_state(self.ensemble) | {"scales": self._scales}

    def load(self, state: Arrays) -> None:
        """Restore a stored state. Raises ValueError if it is invalid."""
        self.ensemble = load_ensemble(state, self.ensemble, self._classes)
        self._scales = check_scales(state["scales"], like=self._scales)


@noalloc_kernel
def _apply(
    ensemble: Ensemble,
    scales: Scales,
    metric: Metric,
    rows: NDArray[np.float64],
    labels: NDArray[np.int32],
    probabilities: NDArray[np.float64],
) -> None:
    """Run the steps in order. An example that follows its own prediction reuses that prediction's ranking."""
    set_metric(scales, metric)
    for step in range(len(rows)):
        row = rows[step]
        if not (step and labels[step - 1] == PREDICT and same_row(row, rows[step - 1])):
            rank(ensemble.pool, metric, row, ensemble.ranking)
        if labels[step] == PREDICT:
            predict(ensemble, probabilities[step])
        else:
            learn(ensemble, metric, row, np.int64(labels[step]))
            observe(scales, row)
            set_metric(scales, metric)


@noalloc_kernel
def set_metric(scales: Scales, metric: Metric) -> None:
    """Set the metric's factors and imputed values from the current scales."""
    for column in range(len(metric.factors)):
        metric.factors[column] = scales[FACTOR, column]
        metric.imputed[column] = imputed_value(scales, column)


@noalloc_kernel
def learn(ensemble: Ensemble, metric: Metric, row: NDArray[np.float64], label: np.int64) -> None:
    """Learn the example that was last ranked with this metric. The ranking is overwritten."""
    pool = ensemble.pool
    add_example(ensemble, row, label)
    due = pool.header.arrivals % MAINTENANCE_INTERVAL == 0
    if due:
        _rebuild_next(ensemble, metric)
    evict(pool, ensemble.params)
    compact(pool)
    if due:
        measure_disagreement(pool.overlap, ensemble.disagreement)
        pool.header.voters = improve_by_swaps(ensemble.disagreement, pool.header.voters, ensemble.sums)


@noalloc_kernel
def _rebuild_next(ensemble: Ensemble, metric: Metric) -> None:
    """Rebuild one instance's radii, round-robin from the oldest instance to the newest."""
    pool = ensemble.pool
    slot = pool.header.cursor
    while not pool.membership[slot]:
        slot += 1
    rebuild_radii(
        pool, ensemble.params, metric, ensemble.ranking, ensemble.point, slot, np.int64(pool.membership[slot])
    )
    pool.header.cursor = (slot + 1) % pool.header.used
