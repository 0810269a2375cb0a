"""What the label guard knows of the past: the features' traffic, the labels' delays, and the peaks that were usual."""

from bisect import bisect_right
from collections.abc import Sequence
from math import inf, sqrt
from operator import mul

import numpy as np
from msgspec import Struct, field

from driftwake.durations import DAY, HOUR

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
        (time, count), self.seen = self.seen, (now, features)
        if not self.times:
            self._append(now, features)
            return
        last_time, last_count = self.times[-1], self.counts[-1]
        rate = (features - last_count) / (now - last_time if now > last_time else 1)
        error = abs(last_count + rate * (time - last_time) - count)
        uneven = error >= _LEAST_ERROR and error >= rate * tolerance
        if jumped and now > time + step:
            self._append(time, count)
            self._append(now - 1, count)
        elif uneven:
            self._append(time, count)
        if jumped or uneven or now >= last_time + step:
            self._append(now, features)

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

    def _append(self, time: int, count: int) -> None:
        if not self.times or time > self.times[-1]:
            self.times.append(time)
            self.counts.append(count)

    def count_at(self, time: float, now: int, features: int, at_least: int = 0) -> float:
        """The features that had come by a time, interpolated. It is raised to `at_least` as far as the points allow."""
        times, counts, time = self.times, self.counts, now if now < time else time
        if not (after := bisect_right(times, time)):
            return counts[0] if counts else features
        end, total = (times[after], counts[after]) if after < len(times) else (now + 1, features)
        start, before = times[after - 1], counts[after - 1]
        count = before + (time - start) / (end - start) * (total - before)
        return count if count >= at_least else max(count, min(at_least, total))

    def between(self, start: float, end: float, now: int, features: int) -> float:
        """The features that came between two past times, for less work than `count_at`. Infinite across a point."""
        times, counts = self.times, self.counts
        if (after := bisect_right(times, start)) == len(times):
            return (end - start) * (features - counts[-1]) / (now + 1 - times[-1]) if after else 0.0
        if end > times[after]:
            return inf
        return (end - start) * (counts[after] - counts[after - 1]) / (times[after] - times[after - 1]) if after else 0.0


class History(Struct):
    """The labels that came while the feed was in order: their number and delays, and the time and features covered."""

    labels: float = 0.0
    time: float = 0.0
    features: float = 0.0
    delays: float = 0.0
    squared_delays: float = 0.0

    def add(self, delays: Sequence[int]) -> None:
        self.labels += len(delays)
        self.delays += sum(delays)
        self.squared_delays += sum(map(mul, delays, delays))

    def halved(self) -> "History":
        return History(self.labels / 2, self.time / 2, self.features / 2, self.delays / 2, self.squared_delays / 2)

    @property
    def delay(self) -> float:
        """The mean, and below, the standard deviation."""
        return self.delays / self.labels if self.labels > 1 else self.delays

    @property
    def spread(self) -> float:
        labels = self.labels if self.labels > 1 else 1.0
        variance = self.squared_delays / labels - (self.delays / labels) ** 2
        return sqrt(variance) if variance > 0 else 0.0


class Peak(Struct, array_like=True):
    """The largest gap or burst that raised no alarm, in this epoch and the one before; and the last that did."""

    latest: float = 0.0
    earlier: float = 0.0
    alarm: tuple[int, float] | None = None
    """Its onset and its size."""

    def usual(self, onset: int) -> float:
        """The size that is usual for one that begins then. An alarm that recurs a day or a week later is a cycle."""
        usual = self.earlier if self.earlier > self.latest else self.latest
        if self.alarm and any(abs(onset - self.alarm[0] - cycle) <= _CYCLE_SLACK for cycle in _CYCLES):
            return max(usual, self.alarm[1])
        return usual

    def add(self, size: float) -> None:
        if size > self.latest:
            self.latest = size

    def next_epoch(self) -> None:
        self.latest, self.earlier = 0.0, self.latest
