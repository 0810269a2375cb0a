"""Finds the columns that are better measured on a log scale, such as amounts and durations.

On a linear scale, all the small values of such a column look alike, and each large one is an outlier.
"""

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.jit import inline_kernel

_MIN_VALUES = 50
_MIN_SKEWNESS, _STANDARD_ERRORS = 0.25, 2.5
_LOW_QUANTILE, _UNITS_BELOW, _UNITS_BELOW_WITH_ZEROS = 0.05, 256.0, 4.0
"""The scale turns linear so far below the column's 5th percentile. Zeros are to lie near its other values."""


@inline_kernel
def log_scaled(value: np.float32, origin: float, unit: float) -> np.float32:
    """An encoded value on its column's log scale: the inverse hyperbolic sine, which also takes 0 and less."""
    return np.float32(np.arcsinh((np.float64(value) + origin) / unit))


def log_unit(values: NDArray[np.float64]) -> float:
    """The unit for `log_scaled`, or 0 unless that scale removes most of a significant skew. `values` may hold NaN."""
    values = values[~np.isnan(values)]
    if len(values) < _MIN_VALUES:
        return 0.0
    skewness = _skewness(values)
    if skewness < max(_MIN_SKEWNESS, _STANDARD_ERRORS * (6 / len(values)) ** 0.5):
        return 0.0
    low, positive = np.quantile(values, _LOW_QUANTILE), values[values > 0]
    if low < 0 or len(np.unique(positive)) < 3:
        return 0.0
    units_below = _UNITS_BELOW if len(positive) == len(values) else _UNITS_BELOW_WITH_ZEROS
    unit = float(np.quantile(positive, _LOW_QUANTILE)) / units_below
    return unit if abs(_skewness(np.arcsinh(values / unit))) < skewness / 2 else 0.0


def _skewness(values: NDArray[np.float64]) -> float:
    centred = values - values.mean()
    squares = centred * centred
    cubed_deviation = squares.mean() ** 1.5
    return float((squares * centred).mean() / cubed_deviation) if cubed_deviation > 0 else 0.0
