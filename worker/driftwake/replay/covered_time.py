"""The length of time that a replay's predictions cover, by which a count becomes a count a day."""

import numpy as np
from numpy.typing import NDArray

from driftwake.records import LAST_DATE

DAY = 86_400_000
_STRAY_SHARE = 0.01


class CoveredTime:
    """The time from the first timestamp to the last, but for stray ones.

    A timestamp is stray if it is further from the days of the middle 98% than those days are long.

    >>> covered = CoveredTime()
    >>> covered.add(np.array([*range(DAY, 3 * DAY + 1, DAY // 100), 400 * DAY]))
    >>> covered.days()
    2.0
    """

    def __init__(self) -> None:
        self._by_day: dict[int, tuple[int, int, int]] = {}
        """The number of timestamps, the first and the last."""

    def add(self, timestamps: NDArray[np.int64]) -> None:
        times = np.sort(timestamps[(timestamps >= 0) & (timestamps < LAST_DATE)])
        days, starts, counts = np.unique(times // DAY, return_index=True, return_counts=True)
        columns = days, counts, times[starts], times[starts + counts - 1]
        for day, count, first, last in zip(*(column.tolist() for column in columns), strict=True):
            before, earliest, latest = self._by_day.get(day, (0, first, last))
            self._by_day[day] = before + count, min(first, earliest), max(last, latest)

    def days(self) -> float | None:
        """None unless there are two different times."""
        if not self._by_day:
            return None
        days = sorted(self._by_day)
        reached = np.cumsum([self._by_day[day][0] for day in days])
        low, high = (days[reached.searchsorted(share * reached[-1])] for share in (_STRAY_SHARE, 1 - _STRAY_SHARE))
        length = high - low + 1
        kept = [self._by_day[day] for day in days if low - length <= day <= high + length]
        return (kept[-1][2] - kept[0][1]) / DAY or None
