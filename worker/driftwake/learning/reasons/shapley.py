"""An estimate of Shapley values from 2n + 2 scores: the mean of what a feature adds first, and what it adds last.

That is exact where no more than two features interact at a time. Many features are taken in groups, and the groups that
raise the score most are split, so the cost grows with the logarithm of their number.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

MOST_GROUPS = 16
_SPLIT_GROUPS = 4

Coalitions: TypeAlias = NDArray[np.bool_]
"""Coalitions × features: which of a record's features keep their own value."""
Score: TypeAlias = Callable[[dict[int, Coalitions]], NDArray[np.float64]]
"""The score of each coalition of some records, which are given by their number, one record after the other."""


def estimate_shapley(sizes: Sequence[int], score: Score) -> list[dict[int, float]]:
    """For records with so many features each, the values of all those or, of many, of the likeliest to be largest.

    >>> weights = np.array([1.0, 0.0, 3.0])
    >>> estimate_shapley([3], lambda asked: asked[0] @ weights + 2 * asked[0][:, :2].all(axis=1))
    [{0: 2.0, 1: 1.0, 2: 3.0}]
    """
    values: list[dict[int, float]] = [{} for _ in sizes]
    candidates = {record: np.arange(size) for record, size in enumerate(sizes) if size}
    while candidates:
        groups = {record: _groups(len(own)) for record, own in candidates.items()}
        asked = {record: _coalitions(sizes[record], own, groups[record]) for record, own in candidates.items()}
        ends = np.cumsum([len(one) for one in asked.values()])
        for record, scores in zip(asked, np.split(score(asked), ends[:-1]), strict=True):
            own, (first, last) = candidates.pop(record), scores.reshape(2, -1)
            shares = (first[1:] - first[0] + last[0] - last[1:]) / 2
            if len(own) <= MOST_GROUPS:
                values[record] = dict(zip(own.tolist(), shares.tolist(), strict=True))
            else:
                candidates[record] = own[np.isin(groups[record], np.argsort(-shares, kind="stable")[:_SPLIT_GROUPS])]
    return values


@lru_cache(64)
def _groups(candidates: int) -> NDArray[np.intp]:
    return np.arange(candidates) % MOST_GROUPS


def _coalitions(size: int, candidates: NDArray[np.intp], groups: NDArray[np.intp]) -> Coalitions:
    """None of the features, each group alone, all of them, and all but each group."""
    alone = np.zeros((1 + min(len(candidates), MOST_GROUPS), size), np.bool_)
    alone[1 + groups, candidates] = True
    return np.concatenate([alone, ~alone])
