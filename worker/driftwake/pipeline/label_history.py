"""Whether the labels' history is shorter than that of the features, judged from the oldest records of each.

Nothing in a topic says that it is younger than another, and labels may be rare and come late. But where the two begin
together, the wait for the first label, less its delay, is a gap like those between the labels that follow. Gaps are
counted in features, so that quiet hours and a stray old record do not lengthen them.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import prod
from statistics import median_low

from driftwake.pipeline.time_diagnostics import describe_timestamp
from driftwake.records import LAST_DATE, NO_TIME, Feature, Label, other_id

MOST_LABELS, MOST_FEATURES = 5000, 100_000
"""How many of the oldest records to look at, over all partitions."""
_FEWEST_LABELS = 5
_DELAYS = 21
"""The delay of the first labels is the median of so many."""
_SIGNIFICANCE = 0.001
_LEAST_RATIO = 3
"""Labels come in clusters, so a wait must be so many times the longest gap, however many gaps there are."""
_STEADY_SHARE = 4
"""Labels flow steadily if they span at least one part in so many of the wait for them. Else they may be one batch."""


class LabelHistory:
    """The oldest labels, and the oldest features among which theirs are looked for. Records need a time."""

    def __init__(self, labels: Iterable[Label], label_timeout: int) -> None:
        ordered = sorted(labels, key=lambda label: label.timestamp)
        self._labels = [(label.timestamp, _ids(label)) for label in ordered]
        self._wanted = {id for _, ids in self._labels for id in ids}
        self._timeout = label_timeout
        self._found: dict[str, int] = {}
        self._times = array("q")
        self._horizon: int | None = None

    def add(self, feature: Feature) -> None:
        self._times.append(feature.timestamp)
        for id in self._wanted.intersection(_ids(feature)):
            self._found.setdefault(id, feature.timestamp)

    def cut_at(self, time: int) -> None:
        """Say that there are features after this time that were not added."""
        self._horizon = time if self._horizon is None else min(self._horizon, time)

    def late_start(self) -> int | None:
        """The time of the first label, if the features before it lack labels that they would have had. Else None."""
        times = sorted(time for time in self._times if self._horizon is None or time <= self._horizon)
        if not times or not self._labels or (first := self._labels[0][0]) <= times[0]:
            return None
        found = [self._feature_time(ids) for _, ids in self._labels]
        # The oldest features have no labels.
        if _waits_too_long([self._rank(times, time) for time in found if time is not None]):
            return first
        # Or they have only those of a long delay: the others would have come before the first one.
        arrivals = [time for time, _ in self._labels]
        delay = median_low(map(self._delay, arrivals[:_DELAYS], found))
        steady = self._horizon is not None or _STEADY_SHARE * (arrivals[-1] - first) >= first - delay - times[0]
        return first if steady and _waits_too_long([self._rank(times, time - delay) for time in arrivals]) else None

    def _feature_time(self, ids: Sequence[str]) -> int | None:
        time = next((self._found[id] for id in ids if id in self._found), None)
        return None if time is None or (self._horizon is not None and time > self._horizon) else time

    def _delay(self, label_time: int, feature_time: int | None) -> int:
        """If the feature was not found, the longest delay that the first label can have."""
        if feature_time is not None:
            return label_time - feature_time
        return (
            self._timeout if self._horizon is None else min(self._timeout, max(self._labels[0][0] - self._horizon, 0))
        )

    def _rank(self, times: list[int], time: int) -> int:
        """How many features precede a time. Past the horizon, it takes their rate as even."""
        if self._horizon is None or time <= self._horizon:
            return bisect_left(times, time)
        return len(times) * (time - times[0]) // max(self._horizon - times[0], 1)


def describe_short_history(labels: int, name: str) -> str:
    """What becomes of the examples from before the time at which the labels of a topic or a file begin."""
    return (
        f"The labels in {name} go back only to {describe_timestamp(labels)}, and the features further. Earlier "
        "examples are predicted and not learned, since default_label would stand in for labels that are missing."
    )


def has_time(record: Feature | Label) -> bool:
    return NO_TIME < record.timestamp < LAST_DATE


def is_usual_gap(wait: int, times: Sequence[int]) -> bool:
    """Whether labels with these times, of which there must be a few, have a gap as long as `wait` between them."""
    gaps = _gaps(times)
    return len(gaps) + 1 >= _FEWEST_LABELS and wait <= max(gaps)


def _waits_too_long(ranks: Sequence[int]) -> bool:
    """Whether the first rank is too high to be one more of the gaps between the others.

    An exponential gap exceeds c times the longest of m others with probability 1/(1+c) * 2/(2+c) * ... * m/(m+c).
    """
    gaps = _gaps(ranks)
    if len(gaps) + 1 < _FEWEST_LABELS or (ratio := min(ranks) / max(gaps)) < _LEAST_RATIO:
        return False
    return prod(count / (count + ratio) for count in range(1, len(gaps) + 1)) < _SIGNIFICANCE


def _gaps(points: Iterable[int]) -> list[int]:
    return [later - earlier for earlier, later in pairwise(sorted(set(points)))]


def _ids(record: Feature | Label) -> list[str]:
    """Those by which the join would pair it."""
    return [record.id, *filter(None, [other_id(record.id, record.key)])]
