"""What the label guard knows of the past: the features' traffic, the labels' delays, and the peaks that were usual."""

from bisect import bisect_right
from math import sqrt

import numpy as np
from msgspec import Struct, field

HOUR = 3_600_000
DAY = 24 * HOUR
_CYCLES, _CYCLE_SLACK = (DAY, 7 * DAY), 2 * HOUR
_MOST_POINTS = 96
_LEAST_ERROR = 8
"""A smaller one, in features, is chance, and too little for an alarm."""


class Traffic(Struct):
    """How many features had come by some recent stream times. They reach back further than the labels' mean delay."""

    times: list[int] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    seen: tuple[int, int] = 0, 0
    """The time and the count at the latest `add`."""

    def add(self, now: int, features: int, step: int, tolerance: int, jumped: bool) -> None:
        """Take a point if the last is a `step` old, and around a pause or a burst that a straight line would hide.

        That line may misplace features by `tolerance`. Stream time has `jumped` only after the features that showed it.
        """
        uneven = bool(self.times) and self._is_uneven(now, features, tolerance)
        if jumped and self.times and now > self.seen[0] + step:
            self._append(*self.seen)
            self._append(now - 1, self.seen[1])
        elif uneven:
            self._append(*self.seen)
        if not self.times or jumped or uneven or now >= self.times[-1] + step:
            self._append(now, features)
        self.seen = now, features

    def forget_before(self, time: float) -> None:
        """Drop earlier points. The first stays, for a delay that turns out to be longer."""
        times, counts = self.times, self.counts
        while len(times) > 3 and times[2] < time:
            del times[1], counts[1]
        if len(times) > _MOST_POINTS:  # Those go that the line between their neighbours gives best.
            inner, outer = np.array([times, counts])[:, 1::2], np.array([times, counts])[:, ::2]
            errors = np.abs(np.interp(inner[0], *outer) - inner[1])[:-1]
            for place in sorted(2 * np.argsort(errors, kind="stable")[: _MOST_POINTS // 8] + 1, reverse=True):
                del times[place], counts[place]

    def _is_uneven(self, now: int, features: int, tolerance: int) -> bool:
        rate = (features - self.counts[-1]) / max(now - self.times[-1], 1)
        error = abs(self.counts[-1] + rate * (self.seen[0] - self.times[-1]) - self.seen[1])
        return error >= max(_LEAST_ERROR, rate * tolerance)

    def _append(self, time: int, count: int) -> None:
        if not self.times or time > self.times[-1]:
            self.times.append(time)
            self.counts.append(count)

    def count_at(self, time: float, now: int, features: int, at_least: int = 0) -> float:
        """The features that had come by a time, interpolated. It is raised to `at_least` as far as the points allow."""
        times, counts = [*self.times, now + 1], [*self.counts, features]
        if not (after := bisect_right(times, time := min(time, now))):
            return counts[0]
        share = (time - times[after - 1]) / (times[after] - times[after - 1])
        return max(counts[after - 1] + share * (counts[after] - counts[after - 1]), min(at_least, counts[after]))


class History(Struct):
    """The labels that came while the feed was in order: their number and delays, and the time and features covered."""

    labels: float = 0.0
    time: float = 0.0
    features: float = 0.0
    delays: float = 0.0
    squared_delays: float = 0.0

    def add(self, delays: list[int]) -> None:
        self.labels += len(delays)
        self.delays += sum(delays)
        self.squared_delays += sum(delay * delay for delay in delays)

    def halved(self) -> "History":
        return History(self.labels / 2, self.time / 2, self.features / 2, self.delays / 2, self.squared_delays / 2)

    @property
    def delay(self) -> float:
        """The mean, and below, the standard deviation."""
        return self.delays / max(self.labels, 1)

    @property
    def spread(self) -> float:
        return sqrt(max(self.squared_delays / max(self.labels, 1) - self.delay**2, 0))


class Peak(Struct, array_like=True):
    """The largest gap or burst that raised no alarm, in this epoch and the one before; and the last that did."""

    latest: float = 0.0
    earlier: float = 0.0
    alarm: tuple[int, float] | None = None
    """Its onset and its size."""

    def usual(self, onset: int) -> float:
        """The size that is usual for one that begins then. An alarm that recurs a day or a week later is a cycle."""
        usual = max(self.latest, self.earlier)
        if self.alarm and any(abs(onset - self.alarm[0] - cycle) <= _CYCLE_SLACK for cycle in _CYCLES):
            return max(usual, self.alarm[1])
        return usual

    def add(self, size: float) -> None:
        self.latest = max(self.latest, size)

    def next_epoch(self) -> None:
        self.latest, self.earlier = 0.0, self.latest
