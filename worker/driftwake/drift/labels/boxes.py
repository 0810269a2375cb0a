"""Between the scan's boxes of bins, the window's values, and segments in the user's names and units."""

from functools import reduce
from math import floor, inf, log10, nextafter
from operator import iand, ior

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.labels.bins import MISSING, FeatureBins
from driftwake.drift.labels.scan import Box
from driftwake.drift.labels.window import ExampleWindow, category_hashes
from driftwake.drift.segments import Condition, Segment

_NEW_BOUND, _KEPT_BOUND = 8.0, 1.5
"""The evidence, in nats, at which an open end gets a bound, and at which a bound stays."""
_REACH = 5
"""A bound lies within so many mean gaps of the last value inside it, since nothing is known of a wider gap."""


def to_segment(box: Box, bins: list[FeatureBins], window: ExampleWindow) -> Segment:
    """The segment that holds the same rows as a box."""
    used = [(bins[feature], mask) for feature, mask, _ in sorted(box) if feature >= 0]
    return [_condition(window.features[one.feature].name, one, mask) for one, mask in used]


def _condition(name: str, bins: FeatureBins, mask: int) -> Condition:
    first, last = (mask & -mask).bit_length() - 1, mask.bit_length() - 1
    if last == MISSING:
        return Condition(name, missing=True)
    if bins.categories:
        return Condition(name, tuple(sorted(text for code, text in enumerate(bins.categories, 1) if mask >> code & 1)))
    edges = [-inf, *bins.edges, inf]
    high = edges[last]
    return Condition(name, low=edges[first - 1], high=high if high == inf else nextafter(high, -inf))


def members(window: ExampleWindow, segment: Segment, rows: slice) -> NDArray[np.bool_]:
    """Which of these rows lie in a segment of this detector's."""
    if not segment:
        return np.ones(len(window.examples[rows]), np.bool_)
    return reduce(iand, [_meets(window, condition, rows) for condition in segment])


def _meets(window: ExampleWindow, condition: Condition, rows: slice) -> NDArray[np.bool_]:
    values, low, high = window.column(condition.name, bool(condition.categories), rows), condition.low, condition.high
    if condition.categories:
        return reduce(ior, map(values.__eq__, category_hashes(condition.categories)))
    if condition.missing:
        return np.isnan(values) & np.isnan(window.column(condition.name, True, rows))
    return values >= low if high == inf else values <= high if low == -inf else (values >= low) & (values <= high)


def sharpened(window: ExampleWindow, segment: Segment, rows: slice, weights: NDArray[np.float64]) -> Segment:
    """The segment with each bound moved from a bin's edge to where the sum of the weights in it is highest.

    That can make another bound needless, and then it is dropped.
    """
    for _ in range(2 if len(segment) > 1 else 1):
        done: Segment = []
        for place, condition in enumerate(segment):
            if condition.categories or condition.missing:
                done.append(condition)
                continue
            values = window.column(condition.name, False, rows)
            others = members(window, done + segment[place + 1 :], rows) & (weights != 0)
            missing = np.isnan(values)
            (present,) = (others & ~missing).nonzero()
            best = _best_interval(condition, values[present], weights[present])
            if (best.low, best.high) != (-inf, inf) or weights[others & missing].sum() < -_KEPT_BOUND:
                done.append(best)
        segment = done
    return segment


def _best_interval(condition: Condition, values: NDArray[np.float64], weights: NDArray[np.float64]) -> Condition:
    distinct, groups = np.unique(values, return_inverse=True)
    if not len(distinct):
        return condition
    below = np.concatenate([[0], np.bincount(groups, weights).cumsum()])
    opening, closing = below[:-1].copy(), below[1:].copy()
    opening[1:] += _NEW_BOUND if condition.low == -inf else _KEPT_BOUND
    closing[:-1] -= _NEW_BOUND if condition.high == inf else _KEPT_BOUND
    last = int((closing - np.minimum.accumulate(opening)).argmax())
    first = int(opening[: last + 1].argmin())
    low, high = float(distinct[first]), float(distinct[last])
    reach = _REACH * (high - low) / (last - first) if last > first else inf
    low = _round_bound(low, max(distinct[first - 1], low - reach)) if first else -inf
    high = _round_bound(high, min(distinct[last + 1], high + reach)) if last + 1 < len(distinct) else inf
    return Condition(condition.name, low=low, high=high)


def _round_bound(inside: float, outside: float) -> float:
    """The roundest number from `inside` up to, but not at, `outside`.

    >>> _round_bound(60.31, 59.88), _round_bound(1521.0, 1428.0), _round_bound(3.0, 4.0)
    (60.0, 1500.0, 3.0)
    """
    inside, outside = float(inside), float(outside)
    digits = -floor(log10(min(abs(outside - inside), 1e300)))
    for places in range(digits - 2, digits + 2):
        for guess in round(inside / 2 + outside / 2, places), round(inside, places):
            if min(inside, outside) <= guess <= max(inside, outside) and guess != outside:
                return guess + 0.0
    return inside
