"""Running sign tests for serial dependence: whether a column's value depends on when an example arrives.

An hour, a counter or a price leaves each range of values for long, with no drift, so balls must ignore such a column.
Each arrival is compared with the one before it in its class, and with an arbitrary one in the window. In an
exchangeable column, either is as likely to be the nearer, and the arrival is as likely to lie above as below.
"""

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.regions.windows import Windows
from driftwake.learning.jit import compact_kernel, inline_kernel

_PREVIOUS_NEARER, _ARBITRARY_NEARER, _ABOVE, _BELOW = range(4)
"""The last axis of `Windows.signs`."""
POOLED = -1
"""In place of a class: the counts of all classes together."""
_HORIZON, _TREND_HORIZON = 200.0, 2000.0
"""The comparisons that are remembered. Ties are none, so a column that seldom changes is remembered for long."""
_SERIAL_SHARE, _TREND_SHARE = 0.7, 0.6
"""A normal column gives the first at an autocorrelation of about 0.75. One region that moves gives less of either."""
_DEVIATIONS = 3.0
_GOLDEN_RATIO = 0.6180339887498949


@compact_kernel
def compare(
    windows: Windows, label: int, row: NDArray[np.float32], serial: NDArray[np.bool_], differing: NDArray[np.int64]
) -> None:
    """Compare an arrival, column by column, with the previous example of its class and with an arbitrary one.

    `serial` is kept equal to `is_serial` for each column. `differing` is scratch, with room for one column more.
    """
    window, values, signs = windows.classes[label], windows.values[label], windows.signs
    size, count = window["size"], 0
    if size < 2:
        return
    last = (window["next_slot"] - 1) % size
    previous = values[last]
    arbitrary = values[(last + 1 + np.int64(windows.arrivals[label] * _GOLDEN_RATIO % 1 * (size - 1))) % size]
    for column in range(len(row)):  # Most categories are 0 in all three, and ties count for nothing.
        differing[np.uint64(count)] = column
        count += (row[column] != previous[column]) | (row[column] != arbitrary[column])
    for index in range(count):
        column = differing[index]
        rise = row[column] - arbitrary[column]
        lead = abs(rise) - abs(row[column] - previous[column])
        for counts in signs[POOLED + 1, column], signs[label + 1, column]:
            _count(counts, _PREVIOUS_NEARER, lead, _HORIZON)
            _count(counts, _ABOVE, rise, _TREND_HORIZON)
        serial[column] = is_serial(signs, label, column)


@inline_kernel
def _count(counts: NDArray[np.float64], positive: int, difference: np.float32, horizon: float) -> None:
    """Count the sign of a difference, with no branch, since in most columns it cannot be predicted."""
    decay = 1 - (abs(difference) > 0) * (1 / horizon)
    counts[positive] = counts[positive] * decay + (difference > 0)
    counts[positive + 1] = counts[positive + 1] * decay + (difference < 0)


@inline_kernel
def is_serial(signs: NDArray[np.float64], label: int, column: int) -> bool:
    """Whether a column's values in a class significantly follow the order of arrival, in runs or in a trend."""
    counts = signs[label + 1, column]
    above, below = counts[_ABOVE], counts[_BELOW]
    has_trend = _outweighs(max(above, below), min(above, below), _TREND_SHARE)
    return has_trend | _outweighs(counts[_PREVIOUS_NEARER], counts[_ARBITRARY_NEARER], _SERIAL_SHARE)


@compact_kernel
def was_serial(windows: Windows, label: int, column: int, ignored: int) -> bool:
    """Whether a class's window leans to runs or to a trend, without its latest `ignored` instances.

    A class that moves as a whole makes a column look serial, but only from then on.
    """
    size, values = windows.classes[label]["size"], windows.values[label]
    oldest, lag = windows.classes[label]["next_slot"] % size, (size - ignored) // 2
    rises = runs = 0.0
    for age in range(lag, size - ignored):
        value = values[(oldest + age) % size, column]
        rise = value - values[(oldest + age - lag) % size, column]
        lead = abs(rise) - abs(value - values[(oldest + age - 1) % size, column])
        rises += (rise > 0) - (rise < 0)
        runs += (lead > 0) - (lead < 0)
    return bool(max(abs(rises), runs) >= (2 * _SERIAL_SHARE - 1) * lag)


@inline_kernel
def _outweighs(count: float, other: float, share: float) -> bool:
    total = count + other
    return (count > share * total) & ((count - other) * (count - other) > _DEVIATIONS * _DEVIATIONS * total)


@inline_kernel
def has_returned(own: NDArray[np.float64], pooled: NDArray[np.float64]) -> bool:
    """Whether a column has gone back towards an earlier value. One that never has may be a slow clock.

    A column that is constant in the class is judged by the other classes. The arguments are its signs in both.
    """
    returned: bool = (own[_ARBITRARY_NEARER] > 0) | (own[_PREVIOUS_NEARER] == 0) & (pooled[_ARBITRARY_NEARER] > 0)
    return returned
