"""Explains a drift: which features set flagged instances apart from those that still arrive, in the user's units."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.learner import Column
from driftwake.records import RegionFeature

_MAX_FEATURES = 3
_CANDIDATES = 8
_MIN_SEPARATION = 0.2
_MIN_INSTANCES = 5


class _Ranges(NamedTuple):
    """A low quantile, the median and a high quantile of each column. A category's range is the one value 1."""

    low: NDArray[np.float32]
    typical: NDArray[np.float32]
    high: NDArray[np.float32]

    def contain(self, values: NDArray[np.float32]) -> NDArray[np.bool_]:
        """Which of `values`, columns × instances, lie in their column's range."""
        return (values >= self.low[:, None]) & (values <= self.high[:, None])


def describe_region(
    flagged: NDArray[np.float32],
    before: NDArray[np.float32],
    since: NDArray[np.float32],
    columns: list[Column],
    label: str,
) -> list[RegionFeature]:
    """Up to three features that bound the region which a class has left, or none if no few features do.

    The arrays are columns × instances of one class: those flagged, and all from before and since the onset.
    The first instances to be flagged are no fair sample of the region, and stand out even in columns of pure noise. So
    they only propose where to look, and all that is reported comes from comparing before with since.
    """
    if min(flagged.shape[1], before.shape[1], since.shape[1]) < _MIN_INSTANCES or not columns:
        return []
    # Flags that lie in several places have no one range in common, but those in one of them do.
    for group in flagged, _larger_group(flagged):
        bounding, inside = _emptied_box(group, before, since, columns)
        if bounding:
            break
    else:
        return []
    drifted = before[:, inside]
    ranges = _ranges(drifted, columns, 0.05)
    among_drifted, among_since = ranges.contain(drifted), ranges.contain(since)
    separations = among_drifted.mean(axis=1) - among_since.mean(axis=1)
    if separations[list(bounding)].max() < _MIN_SEPARATION:
        return []
    significant = _log_likelihood_ratio(among_drifted, among_since) > np.log(len(columns)) + 8
    further = np.flatnonzero(significant & (separations >= _MIN_SEPARATION)).tolist()
    chosen = sorted({*bounding, *further}, key=lambda index: (index not in bounding, -separations[index], index))
    return [_feature(columns[index], label, separations[index], ranges, index) for index in chosen[:_MAX_FEATURES]]


def describe_values(values: NDArray[np.float32], column: Column, label: str) -> RegionFeature:
    """The feature for values of one numeric column that none of the later arrivals has."""
    return _feature(column, label, 1.0, _ranges(values[None], [column], 0.05), 0)


def _ranges(values: NDArray[np.float32], columns: list[Column], tail: float) -> _Ranges:
    ordered = np.sort(values, axis=1)
    last = np.maximum(np.count_nonzero(~np.isnan(values), axis=1) - 1, 0)
    ranges = _Ranges(*(ordered[np.arange(len(last)), np.rint(last * q).astype(int)] for q in (tail, 0.5, 1 - tail)))
    is_category = np.array([column.category is not None for column in columns])
    ranges.low[is_category] = ranges.high[is_category] = 1
    return ranges


def _larger_group(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """The instances on the fuller side of the column that falls most clearly into two groups."""
    ordered = np.sort(np.nan_to_num(values).astype(np.float64), axis=1)
    size = ordered.shape[1]
    left = np.arange(1, size)
    centred = ordered - ordered.mean(axis=1, keepdims=True)
    between = centred.cumsum(axis=1)[:, :-1] ** 2 / (left * (size - left))
    explained = between / np.maximum((centred**2).sum(axis=1, keepdims=True), 1e-300)
    column, cut = np.unravel_index(explained.argmax(), explained.shape)
    lower = np.nan_to_num(values[column]) <= ordered[column, cut]
    return values[:, lower if 2 * lower.sum() >= size else ~lower]


def _emptied_box(
    flagged: NDArray[np.float32], before: NDArray[np.float32], since: NDArray[np.float32], columns: list[Column]
) -> tuple[tuple[int, ...], NDArray[np.bool_]]:
    """The few columns whose flagged ranges bound the box that emptied most surely, and which of `before` lie in it.

    A column of noise thins both sides alike, so it weakens the contrast. It may cut off an outlier by luck,
    and so each column after the first has to add more than that would.
    """
    ranges = _ranges(flagged, columns, 0.02)
    in_before, in_since = ranges.contain(before), ranges.contain(since)
    overlap = in_since.mean(axis=1) - ranges.contain(flagged).mean(axis=1)
    candidates = np.argsort(overlap, kind="stable")[:_CANDIDATES].tolist()
    boxes = [box for size in range(1, _MAX_FEATURES + 1) for box in combinations(candidates, size)]
    box_before, box_since = (np.array([side[list(box)].all(axis=0) for box in boxes]) for side in (in_before, in_since))
    penalties = (np.log(len(in_before)) + 6) * np.array([len(box) for box in boxes])
    scores = _log_likelihood_ratio(box_before, box_since) - penalties + 4
    best = int(scores.argmax())
    return boxes[best] if scores[best] > 0 else (), box_before[best]


def _log_likelihood_ratio(first: NDArray[np.bool_], second: NDArray[np.bool_]) -> NDArray[np.float64]:
    """For each row, the log-likelihood ratio for `first` being true more often than `second`, or 0 if it is not."""

    def log_likelihood(outcomes: NDArray[np.bool_]) -> NDArray[np.float64]:
        counts = np.array([outcomes.sum(axis=1), (~outcomes).sum(axis=1)])
        return np.asarray((counts * np.log(np.maximum(counts, 1) / outcomes.shape[1])).sum(axis=0))

    ratio = log_likelihood(first) + log_likelihood(second) - log_likelihood(np.hstack([first, second]))
    return np.where(first.mean(axis=1) > second.mean(axis=1), ratio, 0)


def _feature(column: Column, label: str, separation: float, ranges: _Ranges, index: int) -> RegionFeature:
    separation = round(max(float(separation), 0.0), 3)
    if column.category is not None:
        return RegionFeature(column.name, label, separation, category=column.category)
    # float32 has seven digits, and more would show only its rounding.
    size = max(abs(float(ranges.low[index])), abs(float(ranges.high[index])))
    digits = 5 - int(np.floor(np.log10(size))) if size else 15
    bounds = (round(float(bound[index]) + column.origin, digits) + 0.0 for bound in ranges)
    return RegionFeature(column.name, label, separation, None, *bounds)


def name_region(features: list[RegionFeature]) -> str:
    """The features of a drifted region as a phrase, for an episode's summary.

    >>> amount = RegionFeature("amount", "fraud", 0.9, low=851.2, typical=900.3, high=948.8)
    >>> name_region([amount, RegionFeature("shop", "fraud", 0.6, category="A")])
    'amount near 900 (851 to 949) and shop = A'
    """
    return " and ".join(map(_phrase, features)) or "a region that no single feature sets apart"


def _phrase(feature: RegionFeature) -> str:
    if feature.low is None or feature.typical is None or feature.high is None:
        return f"{feature.name} = {feature.category}"
    if feature.low == feature.high:
        return f"{feature.name} = {feature.low:.15g}"
    digits = 1 - int(np.floor(np.log10(feature.high - feature.low)))
    low, typical, high = (f"{round(x, digits) + 0.0:.15g}" for x in (feature.low, feature.typical, feature.high))
    return f"{feature.name} near {typical} ({low} to {high})"
