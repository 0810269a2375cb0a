"""ROC AUC and average precision from histograms of probabilities, which add up and do not grow with the stream.

A class's *ranks* are two histograms of the probability that it was given: in row 0 over the examples of other classes,
and in row 1 over its own. Probabilities that share a bin count as tied.
"""

import zlib
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from driftwake.pipeline.scores import PROBABILITY_FLOOR, ratio

BINS = 2048
_LOG_ODDS = 16.0
"""The bins are evenly spaced in log-odds from minus this to this, so each spans 1.6% in odds."""

Ranks: TypeAlias = NDArray[np.int64]
"""2 × `BINS`."""


def no_ranks() -> Ranks:
    return np.zeros((2, BINS), np.int64)


def bins_of(probabilities: NDArray[np.float64]) -> NDArray[np.intp]:
    """The bin of each probability.

    >>> bins_of(np.array([0, 0.002, 0.5, 1])).tolist()
    [0, 626, 1024, 2047]
    """
    position = probabilities.clip(PROBABILITY_FLOOR, 1 - PROBABILITY_FLOOR)
    position /= 1 - position
    np.log(position, out=position)
    position += _LOG_ODDS
    position *= BINS / (2 * _LOG_ODDS)
    return position.clip(0, BINS - 1, out=position).astype(np.intp)


def count_ranks(bins: NDArray[np.intp], own: NDArray[np.bool_]) -> Ranks:
    """The ranks of probabilities in these bins, of which `own` marks those that were given to the true class."""
    return np.bincount((bins + BINS * own).ravel(), minlength=2 * BINS).reshape(2, BINS)


def ranking_scores(ranks: Ranks, examples: int = 0) -> tuple[float | None, float | None]:
    """ROC AUC and average precision, or None where undefined.

    If the ranks count fewer than `examples`, the rest are of other classes and gave this one no probability.
    """
    bins = ranks[1].nonzero()[0][::-1]
    if not len(bins):
        return None, None
    others_up_to = ranks[0].cumsum()
    # Floats, since the product of two counts can pass 64 bits.
    own, tied = ranks[1, bins].astype(np.float64), ranks[0, bins].astype(np.float64)
    above, found = others_up_to[-1] - others_up_to[bins], own.cumsum()
    positives = float(found[-1])
    negatives = max(float(others_up_to[-1]), examples - positives)
    if bins[-1] == 0:
        tied[-1] = negatives - above[-1]
    in_order = float((own * (negatives - above - tied / 2)).sum())
    return ratio(in_order, positives * negatives), float((own * found / (found + above + tied)).sum()) / positives


def pack_ranks(ranks: Ranks) -> bytes:
    """The counts in as few bytes each as the largest needs, all low bytes first, and then compressed."""
    width = max(1, (int(ranks.max()).bit_length() + 7) // 8)
    return zlib.compress(ranks.astype("<i8").view(np.uint8).reshape(-1, 8)[:, :width].T.tobytes(), 1)


def unpack_ranks(packed: bytes) -> Ranks:
    planes = np.frombuffer(zlib.decompress(packed), np.uint8).reshape(-1, 2 * BINS)
    digits = np.zeros((2 * BINS, 8), np.uint8)
    digits[:, : len(planes)] = planes.T
    return digits.view("<i8").reshape(2, BINS)
