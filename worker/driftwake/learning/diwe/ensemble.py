"""A DiwE ensemble as one tuple for the kernels, and the steps that `diwe` and `diwe-paper` share."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.config import LearnerConfig
from driftwake.learning.diwe.members import Params, decay_weights, new_params, set_radii, vote
from driftwake.learning.diwe.pool import (
    Pool,
    add_instance,
    load_pool,
    new_pool,
    pool_state,
    with_capacity,
    with_columns,
    with_only,
)
from driftwake.learning.diwe.ranking import (
    Metric,
    Neighbours,
    Ranking,
    count_by_bin,
    find_neighbours,
    new_neighbours,
    new_ranking,
)
from driftwake.learning.jit import inline_kernel, noalloc_kernel
from driftwake.learning.learner import Arrays, Column, Kept

_NEWEST_KEPT = 64


class Ensemble(NamedTuple):
    """The state (`pool`), the hyperparameters (`params`) and, in all later fields, scratch arrays."""

    pool: Pool
    params: Params
    ranking: Ranking
    neighbours: Neighbours
    point: NDArray[np.float64]
    """By column: the stored instance whose radii are being rebuilt."""
    disagreement: NDArray[np.float64]
    """Members × members: Jaccard distances."""
    sums: NDArray[np.float64]
    """By member: scratch for `improve_by_swaps`."""


def new_ensemble(config: LearnerConfig) -> Ensemble:
    """An ensemble with no instances and no columns."""
    members = len(config.phis)
    pool = new_pool(members, config.voting_size)
    return Ensemble(
        pool,
        new_params(config),
        new_ranking(*pool.radii.shape),
        new_neighbours(members, config.neighbours),
        np.zeros(0),
        np.zeros((members, members)),
        np.zeros(members),
    )


def add_columns(ensemble: Ensemble, columns: list[Column]) -> Ensemble:
    """The ensemble extended to these columns. In older instances a new number is missing and a new category is 0."""
    defaults = [np.nan if column.category is None else 0.0 for column in columns]
    return ensemble._replace(pool=with_columns(ensemble.pool, defaults), point=np.zeros(len(columns)))


def keep_only(ensemble: Ensemble, kept: Kept, is_category: NDArray[np.bool_]) -> Ensemble:
    """The ensemble without the other columns, and without the instances of the other classes and categories.

    An instance that lost its category would be nearer to every arrival than those that have one, and so never leave.
    The newest stay all the same, since the category may be a hash bucket, and all instances may have had one.
    """
    pool, retired = ensemble.pool, is_category.copy()
    retired[kept.columns] = False
    outdated = pool.values[retired, : pool.header.used].sum(axis=0) > 0
    outdated[-_NEWEST_KEPT:] = False
    return ensemble._replace(pool=with_only(pool, kept, outdated), point=np.zeros(len(kept.columns)))


def reserve(ensemble: Ensemble, arrivals: int) -> Ensemble:
    """The ensemble with capacity for `arrivals` more examples. Call it before a kernel learns them."""
    pool = with_capacity(ensemble.pool, arrivals)
    if len(pool.labels) == len(ensemble.ranking.distances) and pool is ensemble.pool:
        return ensemble
    return ensemble._replace(pool=pool, ranking=new_ranking(*pool.radii.shape))


def ensemble_state(ensemble: Ensemble) -> Arrays:
    """The arrays that a snapshot stores."""
    return pool_state(ensemble.pool)


def load_ensemble(state: Arrays, like: Ensemble, classes: int) -> Ensemble:
    """An ensemble with the settings and columns of `like` and the stored pool. Raises ValueError if that is invalid."""
    pool = load_pool(state, like.pool, classes, like.params.miss_limits, like.params.buffer_size)
    return like._replace(pool=pool, ranking=new_ranking(*pool.radii.shape))


def new_metric(columns: int, cap: float) -> Metric:
    """A zeroed metric, in which one column adds at most `cap` to a squared distance."""
    return Metric(np.zeros(columns, np.float32), np.zeros(columns, np.float32), np.float32(cap))


@inline_kernel
def predict(ensemble: Ensemble, proba: NDArray[np.float64]) -> None:
    """Add the class probabilities of the point that was last ranked to `proba`."""
    pool, ranking, neighbours = ensemble.pool, ensemble.ranking, ensemble.neighbours
    find_neighbours(pool, ranking, pool.header.voters, neighbours)
    vote(pool, ensemble.params, ranking, neighbours, len(neighbours.vote_weights), proba)


@inline_kernel
def add_example(ensemble: Ensemble, row: NDArray[np.float64], label: np.int64) -> None:
    """Update all instance weights for the example that was last ranked, then add it to every member."""
    pool, params, ranking = ensemble.pool, ensemble.params, ensemble.ranking
    decay_weights(pool, params, ranking.distances)
    count_by_bin(pool, ranking)
    slot = add_instance(pool, row, label)
    set_radii(pool, params, ranking, slot, np.int64(pool.membership[slot]), 0)


@noalloc_kernel
def same_row(first: NDArray[np.float64], second: NDArray[np.float64]) -> bool:
    """Whether two rows are equal. A row with a missing value equals none."""
    same = True
    for column in range(len(first)):
        same &= first[column] == second[column]
    return same
