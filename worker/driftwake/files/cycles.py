"""Tells a position in a cycle, such as an hour of the day, from a counter or a time. In a short sample both rise."""

import re
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from driftwake.durations import DAY
from driftwake.files.names import words

Numbers: TypeAlias = NDArray[np.float64]

_YEAR_DAYS = 366
"""Also the bound of most cyclic numbers: hours, weekdays, angles, sines and the like."""
_ZONE = 900_000
"""Time zones differ by multiples of this."""
_CYCLIC_WORD = re.compile(r"minute|hour|hr|(week)?day|week|month|season|midnight|phase|tod|do[wmy]|\w+of(day|week)")


def may_be_cyclic(name: str, values: Numbers, times: Numbers | None = None) -> bool:
    """Whether a number that rises throughout a sample may yet start again. `times` are the records', in milliseconds.

    >>> may_be_cyclic("h", np.linspace(6, 18, 100)), may_be_cyclic("row", np.arange(100.0))
    (True, False)
    """
    if times is not None and np.ptp(times) > _YEAR_DAYS * DAY:
        return False
    largest = np.abs(values).max()
    if largest <= 7 * DAY and any(map(_CYCLIC_WORD.fullmatch, words(name))):
        return True
    counts_records = np.all(values % 1 == 0) and np.mean(np.diff(values) > 0) > 0.9
    if largest <= _YEAR_DAYS and not counts_records:
        return True
    return times is not None and any(_is_clock(values * unit, times, unit) for unit in (1, 1000, 60_000))


def _is_clock(elapsed: Numbers, times: Numbers, unit: int) -> bool:
    """Whether `elapsed` is the time since some zone's midnight within the last week, to within one `unit`."""
    starts = times - elapsed
    return bool(elapsed.max() <= 7 * DAY and np.ptp(starts) <= unit and np.median(starts % _ZONE) < unit)
