"""The test for a flood of one class: a CUSUM of its labels, less twice as many as were expected."""

from math import sqrt
from operator import mul, sub
from typing import Literal, NamedTuple

from msgspec import Struct, field

from driftwake.pipeline.label_guard.baseline import History, Peak

_ALLOWANCE = 2
_LEAST_BURST = 20
"""A flood exceeds the allowance by so many labels, plus twice the largest burst that was usual."""
_ENDING_SHARE = 0.25
"""A flood ends once the labels stay under this share of its rate, or under the allowance."""


class Progress(NamedTuple):
    """How far the stream has come, by each of three measures that may explain a number of labels."""

    time: int
    features: int
    frontier: int
    """The order of the latest feature that has had a label."""


class Step(NamedTuple):
    """One class's part of the latest labels."""

    progress: Progress
    timestamps: list[int]


class Burst(Struct, array_like=True):
    """The labels of a class since its CUSUM left 0."""

    rates: tuple[float, float]
    """The usual ones at its onset: labels in a millisecond, and for a feature."""
    onset: int
    first_timestamp: int
    last_timestamp: int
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


class FloodTest(Struct, array_like=True):
    """One class's usual rate and its present burst.

    The labels expected are the most that any measure of `Progress` gives, so neither more traffic nor none makes a
    flood. A gap leaves credit, so neither does a batch or a backlog.
    """

    progress: Progress
    labels: float = 0.0
    """Those of the history, less the present burst's."""
    unused: tuple[float, float] = 0, 0
    """The time and the features of recent gaps. Their credit is at the rates of the burst that claims it."""
    last_timestamp: int | None = None
    """The earliest of the step before, in which a burst may have begun."""
    burst: Burst | None = None
    peak: Peak = field(default_factory=Peak)

    @property
    def flood(self) -> Burst | None:
        return self.burst if self.burst and self.burst.limit is not None else None

    def add(self, step: Step, history: History, least_ratio: float | None) -> Literal["started", "ended"] | None:
        """Take a step. A flood has `least_ratio` times the expected labels; with None, nothing is one."""
        onset, count = self.progress.time, len(step.timestamps)
        elapsed, arrived, covered = map(sub, step.progress, self.progress)
        self.progress = step.progress
        rates = self.burst.rates if self.burst else self._rates(history)
        # The frontier gives no credit: it leaps ahead when a flood's labels have a shorter delay than the true ones.
        expected = max(passed := max(rates[0] * elapsed, rates[1] * arrived), rates[1] * covered)
        earlier, self.last_timestamp = self.last_timestamp, min(step.timestamps, default=None)
        if flood := self.flood:
            return self._follow(flood, step, expected, elapsed)
        burst = self.burst
        if least_ratio is None or (burst.level if burst else 0) + count <= _ALLOWANCE * expected:
            self._end_burst()
            self.labels += count
            share = max(1 - count / (_ALLOWANCE * passed), 0) if passed else 0
            self.unused = max(self.unused[0] - elapsed, share * elapsed), max(self.unused[1] - arrived, share * arrived)
            return None
        if burst is None:
            first = step.timestamps[0] if earlier is None else earlier
            owed = max(map(mul, rates, self.unused))
            burst = self.burst = Burst(rates, onset, first, first, _ALLOWANCE * owed, owed, onset)
        _extend(burst, step, expected)
        burst.level += count - _ALLOWANCE * expected
        burst.highest = max(burst.highest, burst.level)
        if burst.level > burst.credit + (limit := 2 * self.peak.usual(burst.onset) + _LEAST_BURST):
            if burst.labels >= least_ratio * burst.expected:
                burst.level = burst.limit = min(limit, burst.labels)
                self.unused = 0, 0
                return "started"
            if burst.expected > burst.credit + 2 * limit:  # Its ratio is known well enough by now.
                self.unused = 0, 0
                self._end_burst()
        return None

    def accept(self, history: History) -> None:
        """End the flood, and take its rate as the usual one."""
        if flood := self.flood:
            self.labels, self.burst = flood.labels * history.time / max(flood.until - flood.onset, 1), None

    def _rates(self, history: History) -> tuple[float, float]:
        """Upper bounds, so that a short history does not give too low a rate."""
        labels = (sqrt(self.labels) + 1) ** 2 + 2
        return labels / max(history.time, 1), labels / max(history.features, 1)

    def _follow(self, flood: Burst, step: Step, expected: float, elapsed: int) -> Literal["ended"] | None:
        limit, count = flood.limit or 0.0, len(step.timestamps)
        at_its_rate = flood.labels * elapsed / max(flood.until - flood.onset, 1)
        level = min(flood.level + count - max(_ALLOWANCE * expected, _ENDING_SHARE * at_its_rate), limit)
        if count and level >= flood.level:
            _extend(flood, step, expected)
            flood.highest += count - _ALLOWANCE * expected
        elif flood.level == limit:  # The first step down may hold its last labels.
            flood.last_timestamp = max([flood.last_timestamp, *step.timestamps])
        flood.level = level
        if level > 0:
            return None
        self.burst, self.peak.alarm = None, (flood.onset, flood.highest - flood.credit)
        return "ended"

    def _end_burst(self) -> None:
        if self.burst:
            self.labels += self.burst.labels
            self.peak.add(self.burst.highest - self.burst.credit)
            self.burst = None


def _extend(burst: Burst, step: Step, expected: float) -> None:
    burst.labels += len(step.timestamps)
    burst.expected += expected
    burst.until = step.progress.time
    burst.first_timestamp = min([burst.first_timestamp, *step.timestamps])
    burst.last_timestamp = max([burst.last_timestamp, *step.timestamps])
