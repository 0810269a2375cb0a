"""The test for a flood of one class: a CUSUM of its labels, less twice as many as were expected."""

from math import sqrt
from typing import Literal

from msgspec import Struct, field

from driftwake.durations import DAY
from driftwake.pipeline.label_guard.baseline import History, Peak
from driftwake.pipeline.stream_time import NEVER

_ALLOWANCE = 2
_LEAST_BURST = 20
"""A flood exceeds the allowance by so many labels, plus twice the largest burst that was usual."""
_ENDING_SHARE = 0.25
"""A flood ends once the labels stay under this share of its rate, or under the allowance."""
_NEW_CLASS_SHARE, _NEW_CLASS_TIME = 1 / 6, 3 * DAY
"""For so long, a class that appeared late is usual only up to this share of all labels. So half of them are a flood."""
_REVISION = 7 * DAY
"""A rate that was taken from a flood is measured again over each such time, since the flood may yet stop."""


class Progress(Struct, array_like=True, frozen=True, gc=False):
    """How far the stream has come, by each of three measures that may explain a number of labels."""

    time: int
    features: int
    frontier: int
    """The order of the latest feature that has had a label."""


class Step(Struct, gc=False):
    """One class's part of the latest labels."""

    labels: int
    first_timestamp: int
    """That of the label that came first. The next two are the least and the greatest."""
    earliest: int
    latest: int
    first_arrival: int
    """The stream time at which the first came, and below, the last."""
    last_arrival: int


NO_LABELS = Step(0, NEVER, -NEVER, NEVER, NEVER, NEVER)


class Burst(Struct, array_like=True):
    """The labels of a class since its CUSUM left 0."""

    rates: tuple[float, float]
    """The usual ones at its onset: labels in a millisecond, and for a feature."""
    onset: int
    first_timestamp: int
    last_timestamp: int
    first_arrival: int
    last_arrival: int
    credit: float
    """The allowance that a gap just before it had left unused."""
    expected: float
    until: int
    """The stream time of its last label that was counted."""
    labels: int = 0
    level: float = 0.0
    highest: float = 0.0
    limit: float | None = None
    """Set once it is a flood. The level is held to it, so that the end is soon seen."""


class _Revision(Struct, array_like=True):
    """A class's rate before a flood became usual, and where its time and labels stood when the rate was last set."""

    least_rate: float
    time: float
    labels: float


class FloodTest(Struct, array_like=True):
    """One class's usual rate and its present burst.

    The labels expected are the most that any measure of `Progress` gives, so neither more traffic nor none makes a
    flood. A gap leaves credit, so neither does a batch or a backlog.
    """

    progress: Progress
    absent: tuple[float, float] = 0, 0
    """The time and the features of the history before the class appeared."""
    labels: float = 0.0
    """Those of the history, less the present burst's."""
    revision: _Revision | None = None
    unused: tuple[float, float] = 0, 0
    """The time and the features of recent gaps. Their credit is at the rates of the burst that claims it."""
    earlier: tuple[int, int] | None = None
    """The earliest timestamp and arrival of the step before, in which a burst may have begun."""
    burst: Burst | None = None
    peak: Peak = field(default_factory=Peak)

    @property
    def flood(self) -> Burst | None:
        return self.burst if self.burst and self.burst.limit is not None else None

    def add(
        self, step: Step, progress: Progress, history: History, least_ratio: float | None
    ) -> Literal["started", "ended"] | None:
        """Take a step. A flood has `least_ratio` times the expected labels; with None, nothing is one."""
        before, self.progress, burst, count = self.progress, progress, self.burst, step.labels
        onset, elapsed, arrived = before.time, progress.time - before.time, progress.features - before.features
        rates = in_time, for_feature = burst.rates if burst else self._rates(history)
        by_time, by_traffic = in_time * elapsed, for_feature * arrived
        passed = by_time if by_time > by_traffic else by_traffic
        # The frontier gives no credit: it leaps ahead when a flood's labels have a shorter delay than the true ones.
        by_frontier = for_feature * (progress.frontier - before.frontier)
        expected = passed if passed > by_frontier else by_frontier
        earlier, self.earlier = self.earlier, (step.earliest, step.first_arrival) if count else None
        if burst and burst.limit is not None:
            return self._follow(burst, step, expected, elapsed)
        if least_ratio is None or (burst.level + count if burst else count) <= _ALLOWANCE * expected:
            if burst:
                self._end_burst(burst)
            self.labels += count
            if self.revision:
                self._revise(self.revision, history)
            share = 1 - count / (_ALLOWANCE * passed) if 0 < passed >= count / _ALLOWANCE else 0
            time, features = self.unused[0] - elapsed, self.unused[1] - arrived
            own_time, own_features = share * elapsed, share * arrived
            self.unused = own_time if own_time > time else time, own_features if own_features > features else features
            return None
        if burst is None:
            first, came = earlier or (step.first_timestamp, step.first_arrival)
            owed = max(in_time * self.unused[0], for_feature * self.unused[1])
            burst = self.burst = Burst(rates, onset, first, first, came, came, _ALLOWANCE * owed, owed, onset)
        _extend(burst, step, expected, progress.time)
        burst.level += count - _ALLOWANCE * expected
        if burst.level > burst.highest:
            burst.highest = burst.level
        if burst.level > burst.credit + (limit := 2 * self.peak.usual(burst.onset) + _LEAST_BURST):
            if burst.labels >= least_ratio * burst.expected:
                burst.level = burst.limit = min(limit, burst.labels)
                self.unused = 0, 0
                return "started"
            if burst.expected > burst.credit + 2 * limit:  # Its ratio is known well enough by now.
                self.unused = 0, 0
                self._end_burst(burst)
        return None

    def accept(self, history: History) -> None:
        """End the flood, and take its rate as the usual one."""
        if flood := self.flood:
            time = self._time(history)
            least_rate = self.revision.least_rate if self.revision else self.labels / time
            self.labels, self.burst = flood.labels * time / max(flood.until - flood.onset, 1), None
            self.revision = _Revision(least_rate, time, self.labels)

    def next_epoch(self) -> None:
        """Follow the halving of the history."""
        self.labels, self.absent = self.labels / 2, (self.absent[0] / 2, self.absent[1] / 2)
        if revision := self.revision:
            revision.time, revision.labels = revision.time / 2, revision.labels / 2
        self.peak.next_epoch()

    def _revise(self, revision: _Revision, history: History) -> None:
        if (time := self._time(history)) >= revision.time + _REVISION:
            self.labels = max((self.labels - revision.labels) / (time - revision.time), revision.least_rate) * time
            revision.time, revision.labels = time, self.labels

    def _time(self, history: History) -> float:
        time = history.time - self.absent[0]
        return time if time >= 1 else 1

    def _rates(self, history: History) -> tuple[float, float]:
        """Upper bounds, so that a short history does not give too low a rate."""
        labels = (sqrt(self.labels) + 1) ** 2 + 2
        time, features = self._time(history), history.features - self.absent[1]
        features = features if features > 1 else 1
        if time < self.absent[0] and time < _NEW_CLASS_TIME and not self.revision:
            most = _NEW_CLASS_SHARE * history.labels
            return min(labels / time, most / history.time), min(labels / features, most / max(history.features, 1))
        return labels / time, labels / features

    def _follow(self, flood: Burst, step: Step, expected: float, elapsed: int) -> Literal["ended"] | None:
        limit, count = flood.limit or 0.0, step.labels
        at_its_rate = flood.labels * elapsed / max(flood.until - flood.onset, 1)
        level = min(flood.level + count - max(_ALLOWANCE * expected, _ENDING_SHARE * at_its_rate), limit)
        if count and level >= flood.level:
            _extend(flood, step, expected, self.progress.time)
            flood.highest += count - _ALLOWANCE * expected
        elif flood.level == limit:  # The first step down may hold its last labels.
            _reach(flood, step)
        flood.level = level
        if level > 0:
            return None
        self.burst, self.peak.alarm = None, (flood.onset, flood.highest - flood.credit)
        return "ended"

    def _end_burst(self, burst: Burst) -> None:
        self.labels += burst.labels
        self.peak.add(burst.highest - burst.credit)
        self.burst = None


def _extend(burst: Burst, step: Step, expected: float, until: int) -> None:
    burst.labels += step.labels
    burst.expected += expected
    burst.until = until
    if step.earliest < burst.first_timestamp:
        burst.first_timestamp = step.earliest
    _reach(burst, step)


def _reach(burst: Burst, step: Step) -> None:
    if step.latest > burst.last_timestamp:
        burst.last_timestamp = step.latest
    if step.last_arrival > burst.last_arrival:
        burst.last_arrival = step.last_arrival
