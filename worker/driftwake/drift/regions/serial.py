"""Running sign tests for serial dependence: whether a column's value depends on when an example arrives.

An hour, a counter or a price leaves each range of values for long, with no drift, so balls must ignore such a column.
Each arrival is compared with the one before it in its class, and with an arbitrary one in the window. In an
exchangeable column, either is as likely to be the nearer, and the arrival is as likely to lie above as below.
"""

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.regions.windows import Windows
from driftwake.learning.jit import inlined_kernel, inner_kernel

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


@inner_kernel
def compare(windows: Windows, label: int, row: NDArray[np.float64]) -> None:
    """Compare an arrival, column by column, with the previous example of its class and with an arbitrary one."""
    window, values, signs = windows.classes[label], windows.values[label], windows.signs
    size = window["size"]
    if size < 2:
        return
    previous = (window["next_slot"] - 1) % size
    arbitrary = (previous + 1 + int(windows.arrivals[label] * _GOLDEN_RATIO % 1 * (size - 1))) % size
    for column in range(len(row)):
        value = np.float32(row[column])
        rise = value - values[column, arbitrary]
        lead = abs(rise) - abs(value - values[column, previous])
        _count(signs, POOLED + 1, column, _PREVIOUS_NEARER, lead, _HORIZON)
        _count(signs, POOLED + 1, column, _ABOVE, rise, _TREND_HORIZON)
        _count(signs, label + 1, column, _PREVIOUS_NEARER, lead, _HORIZON)
        _count(signs, label + 1, column, _ABOVE, rise, _TREND_HORIZON)


@inlined_kernel
def _count(
    signs: NDArray[np.float64], row: int, column: int, positive: int, difference: np.float32, horizon: float
) -> None:
    """Count the sign of a difference, with no branch, since in most columns it cannot be predicted."""
    decay = 1 - (abs(difference) > 0) * (1 / horizon)
    signs[row, column, positive] = signs[row, column, positive] * decay + (difference > 0)
    signs[row, column, positive + 1] = signs[row, column, positive + 1] * decay + (difference < 0)


@inlined_kernel
def is_serial(signs: NDArray[np.float64], label: int, column: int) -> bool:
    """Whether a column's values in a class significantly follow the order of arrival, in runs or in a trend."""
    counts = signs[label + 1, column]
    above, below = counts[_ABOVE], counts[_BELOW]
    has_trend = _outweighs(max(above, below), min(above, below), _TREND_SHARE)
    return has_trend or _outweighs(counts[_PREVIOUS_NEARER], counts[_ARBITRARY_NEARER], _SERIAL_SHARE)


@inner_kernel
def was_serial(windows: Windows, label: int, column: int, ignored: int) -> bool:
    """Whether a class's window leans to runs or to a trend, without its latest `ignored` instances.

    A class that moves as a whole makes a column look serial, but only from then on.
    """
    size, values = windows.classes[label]["size"], windows.values[label, column]
    oldest, lag = windows.classes[label]["next_slot"] % size, (size - ignored) // 2
    rises = runs = 0.0
    for age in range(lag, size - ignored):
        value = values[(oldest + age) % size]
        rise = value - values[(oldest + age - lag) % size]
        lead = abs(rise) - abs(value - values[(oldest + age - 1) % size])
        rises += int(rise > 0) - int(rise < 0)
        runs += int(lead > 0) - int(lead < 0)
    return bool(max(abs(rises), runs) >= (2 * _SERIAL_SHARE - 1) * lag)


@inlined_kernel
def _outweighs(count: float, other: float, share: float) -> bool:
    return count > share * (count + other) and (count - other) ** 2 > _DEVIATIONS**2 * (count + other)


@inlined_kernel
def has_returned(signs: NDArray[np.float64], label: int, column: int) -> bool:
    """Whether a column has gone back towards an earlier value. One that never has may be a slow clock.

    A column that is constant in the class is judged by the other classes.
    """
    if signs[label + 1, column, _PREVIOUS_NEARER] + signs[label + 1, column, _ARBITRARY_NEARER] == 0:
        label = POOLED
    return bool(signs[label + 1, column, _ARBITRARY_NEARER] > 0)
