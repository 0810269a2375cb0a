"""Which part of a segment has been seen since a change.

The latest examples all have about one hour of the day and one weekday. They cannot tell a change at that hour from a
change at all hours, and an error of the reference at that hour does not average out over them.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.labels.bins import N_BINS
from driftwake.learning.jit import compact_kernel

_UNSEEN_SHARE = 0.25
"""The share of a segment, beyond what chance explains, that has to lie in bins that were not seen."""
_LEAST_SURPRISE = 6.0
"""And the examples that those bins should have had."""
_HARDLY, _NEW_SHARE = 12, 0.4


class PartlySeen(NamedTuple):
    """A binned feature that has taken only some of its usual values."""

    feature: int
    seen: NDArray[np.bool_]
    """By bin."""


def partly_seen(before: NDArray[np.uint8], since: NDArray[np.uint8]) -> list[PartlySeen]:
    """The features that `since` covers in part, the least covered first. Both are rows × features."""
    shares, seen = _histograms(before) / max(len(before), 1), _histograms(since) > 0
    excess = (shares * (~seen - (1 - shares) ** len(since))).sum(axis=1)
    seen_share = np.maximum((shares * seen).sum(axis=1), 0.01)
    # For a few rows: their log-likelihood ratio for keeping to the seen bins, less the cost of naming those.
    ratio = -len(since) * np.log(seen_share) - seen.sum(axis=1) * np.log(N_BINS)
    is_clear = (ratio >= _LEAST_SURPRISE) & (seen_share <= _UNSEEN_SHARE)
    found = np.flatnonzero(is_clear | (excess >= max(_UNSEEN_SHARE, _LEAST_SURPRISE / max(len(since), 1))))
    return [PartlySeen(feature, seen[feature]) for feature in sorted(found.tolist(), key=lambda one: -excess[one])]


def with_new_values(before: NDArray[np.uint8], since: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Which rows of `since` lie in bins that `before` hardly had, in a feature in which many of them do."""
    old, new = _histograms(before), _histograms(since)
    is_new = old < _HARDLY
    gained = ((new / len(since) - old / len(before)) * is_new).sum(axis=1)
    return ~covered(since, [PartlySeen(one, ~is_new[one]) for one in np.flatnonzero(gained >= _NEW_SHARE).tolist()])


def covered(codes: NDArray[np.uint8], limits: list[PartlySeen]) -> NDArray[np.bool_]:
    """Which rows lie in bins that were seen."""
    inside = np.ones(len(codes), np.bool_)
    for feature, seen in limits:
        inside &= seen[codes[:, feature]]
    return inside


def _histograms(codes: NDArray[np.uint8]) -> NDArray[np.intp]:
    counts = np.zeros((codes.shape[1], N_BINS), np.intp)
    _count(codes, counts)
    return counts


@compact_kernel
def _count(codes: NDArray[np.uint8], counts: NDArray[np.intp]) -> None:
    for row in range(codes.shape[0]):
        for feature in range(codes.shape[1]):
            counts[feature, codes[row, feature]] += 1
