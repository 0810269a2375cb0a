"""Which features set flagged instances apart from those that still arrive, in the user's own names and units."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.learner import Column
from driftwake.records import RegionFeature

_MOST_FEATURES = 3
_LEAST_SEPARATION = 0.2


def describe_region(
    flagged: NDArray[np.float32], others: NDArray[np.float32], columns: list[Column], label: str
) -> list[RegionFeature]:
    """Both arrays are columns × instances. A gap that chance could give among so many columns is not reported."""
    if not flagged.size or not others.size:
        return []
    spread = 0.4 * np.sqrt(1 / flagged.shape[1] + 1 / others.shape[1])
    least = max(_LEAST_SEPARATION, spread * (1.5 + np.sqrt(2 * np.log(len(columns)))))
    found = sorted(_separations(flagged, others, columns, label, least), key=lambda feature: -feature.separation)
    return found[:_MOST_FEATURES]


def _separations(
    flagged: NDArray[np.float32], others: NDArray[np.float32], columns: list[Column], label: str, least: float
) -> Iterator[RegionFeature]:
    """A column's separation is the share of the flagged in their own middle range, less that of the others."""
    ordered = np.sort(flagged, axis=1)
    last = np.maximum(np.count_nonzero(~np.isnan(flagged), axis=1) - 1, 0)
    low, typical, high = (ordered[np.arange(len(last)), np.rint(last * q).astype(int)] for q in (0.05, 0.5, 0.95))
    is_category = np.array([column.category is not None for column in columns])
    low[is_category] = high[is_category] = 1
    inside, beside = (((side >= low[:, None]) & (side <= high[:, None])).mean(axis=1) for side in (flagged, others))
    for index in np.flatnonzero(inside - beside >= least).tolist():
        name, category, origin = columns[index]
        separation = round(float(inside[index] - beside[index]), 3)
        if category is not None:
            yield RegionFeature(name, label, separation, category=category)
            continue
        # float32 has seven digits, and more would show only its rounding.
        size = max(abs(float(low[index])), abs(float(high[index])), 1e-30)
        digits = 5 - int(np.floor(np.log10(size)))
        bounds = (round(float(bound[index]) + origin, digits) + 0.0 for bound in (low, typical, high))
        yield RegionFeature(name, label, separation, None, *bounds)


def in_words(features: list[RegionFeature], label: str) -> str:
    """
    >>> amount = RegionFeature("amount", "fraud", 0.9, low=851.2, typical=900.3, high=948.8)
    >>> in_words([amount, RegionFeature("shop", "fraud", 0.6, category="A")], "fraud")
    "amount near 900 (851 to 949) and shop = A stopped being 'fraud'"
    """
    if not features:
        return f"a region that no single feature sets apart stopped being {label!r}"
    return f"{' and '.join(map(_phrase, features))} stopped being {label!r}"


def _phrase(feature: RegionFeature) -> str:
    if feature.low is None or feature.typical is None or feature.high is None:
        return f"{feature.name} = {feature.category}"
    if feature.low == feature.high:
        return f"{feature.name} = {feature.low:.12g}"
    digits = 1 - int(np.floor(np.log10(feature.high - feature.low)))
    low, typical, high = (f"{round(x, digits) + 0.0:.12g}" for x in (feature.low, feature.typical, feature.high))
    return f"{feature.name} near {typical} ({low} to {high})"
