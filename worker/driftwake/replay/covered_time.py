"""The length of time that a replay's predictions cover, by which a count becomes a count a day."""

from math import gcd
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.durations import DAY
from driftwake.records import LAST_DATE

_STRAY_SHARE = 0.01


class _Day(NamedTuple):
    """The timestamps of one day. Any two are a multiple of `step` apart, which is 0 if all are equal."""

    rows: int
    first: int
    last: int
    step: int


class CoveredTime:
    """The time from the first timestamp to the end of the last, which lasts as long as their resolution: a date, a day.

    A stray timestamp is left out: one that is further from the days of the middle 98% than those days are long.

    >>> covered = CoveredTime()
    >>> covered.add(np.array([*range(DAY, 3 * DAY, DAY // 100), 400 * DAY]))
    >>> covered.days()
    2.0
    """

    def __init__(self) -> None:
        self._by_day: dict[int, _Day] = {}

    def add(self, timestamps: NDArray[np.int64]) -> None:
        times = np.sort(timestamps[(timestamps >= 0) & (timestamps < LAST_DATE)])
        starts = np.flatnonzero(np.diff(times // DAY, prepend=-1))
        counts = np.diff(starts, append=len(times))
        steps = np.gcd.reduceat(times - times[starts].repeat(counts), starts)
        columns = times[starts] // DAY, counts, times[starts], times[starts + counts - 1], steps
        for day, *own in zip(*(column.tolist() for column in columns), strict=True):
            self._add_day(day, _Day(*own))

    def merge(self, other: "CoveredTime") -> None:
        for day, own in other._by_day.items():
            self._add_day(day, own)

    def days(self, before: "CoveredTime | None" = None) -> float | None:
        """None unless there are two different times. A first date that is also in `before` is shared by its rows."""
        kept = self._without_strays()
        if not kept or (length := kept[-1].last - kept[0].first) == 0:
            return None
        first = kept[0]
        if resolution := gcd(*(one.step for one in kept)):
            return (length + gcd(resolution, *(one.first - first.first for one in kept))) / DAY
        period = float(np.median(np.diff([one.first for one in kept])))
        earlier = before._by_day.get(first.first // DAY) if before else None
        return (length + period * first.rows / (first.rows + (earlier.rows if earlier else 0))) / DAY

    def _add_day(self, day: int, new: _Day) -> None:
        old = self._by_day.get(day, new._replace(rows=0))
        step = gcd(old.step, new.step, old.first - new.first)
        self._by_day[day] = _Day(old.rows + new.rows, min(old.first, new.first), max(old.last, new.last), step)

    def _without_strays(self) -> list[_Day]:
        if not (days := sorted(self._by_day)):
            return []
        reached = np.cumsum([self._by_day[day].rows for day in days])
        low, high = (days[reached.searchsorted(share * reached[-1])] for share in (_STRAY_SHARE, 1 - _STRAY_SHARE))
        length = high - low + 1
        return [self._by_day[day] for day in days if low - length <= day <= high + length]
