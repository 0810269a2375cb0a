"""Estimates the labels' delays from a sample, which shows a long delay less often than a short one.

A pair is seen only if its label falls into a stretch of time that was read, and none is later than the topics' end.
So each pair is weighted by the inverse of the number of sampled features for which that delay would have been seen,
as in a Horvitz-Thompson estimate.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from driftwake.records import NO_TIME
from driftwake.runtime.sample import Sample
from driftwake.tools.init.topic_sample import TopicSample

_MAX_WEIGHT = 20
"""Relative to the least, so that a pair that was seen against the odds does not decide alone."""
_EXPECTED_PAIRS = 3
"""A class that would have so many pairs at the others' rate does not lack them by chance."""


@dataclass(frozen=True)
class Delays:
    """The sampled pairs' delays in milliseconds, with their weights."""

    delays: NDArray[np.int64]
    weights: NDArray[np.float64]
    horizon: int
    """The longest delay that the topics could show: from the oldest feature to the newest record."""
    classes: NDArray[np.object_]
    """Of each pair's label."""
    unpaired: list[str]
    """The classes whose sampled labels all lack their feature, as those of a much slower class may."""

    def by_class(self) -> dict[str, "Delays"]:
        """The pairs of each class alone."""
        rows = {name: self.classes == name for name in sorted(set(self.classes))}
        return {
            name: replace(self, delays=self.delays[own], weights=self.weights[own], classes=self.classes[own])
            for name, own in rows.items()
        }

    def quantile(self, share: float) -> int:
        return max(int(np.quantile(self.delays, share, weights=self.weights, method="inverted_cdf")), 0)


def estimate_delays(sample: Sample, labels: TopicSample) -> Delays | None:
    """None if the sample has no pair. `labels` are the undecoded ones of `sample`."""
    started = {one.id: one.timestamp for _, one in reversed(sample.features) if one.timestamp != NO_TIME}
    timed = [(partition, one) for partition, one in sample.labels if one.timestamp != NO_TIME]
    # The time of a snapshot read may be that of the snapshot.
    pairs = [(partition, one) for partition, one in timed if one.id in started and not one.from_snapshot]
    if not pairs:
        return None
    starts = np.sort(list(started.values()))
    # Not the very first and last, since one wrong clock would then stretch the topics' history.
    oldest, newest = _ends(starts)
    first, last = _ends(np.array([one.timestamp for _, one in timed]))
    end = max(newest, last)
    delays = np.array([one.timestamp - started[one.id] for _, one in pairs])
    if labels.is_whole:
        exposed = _exposed(starts, delays, first, end)
    else:
        exposed, partitions = np.zeros_like(delays), np.array([partition for partition, _ in pairs])
        for (partition, _), times in _windows(sample, labels).items():
            exposed += _exposed(starts, delays, *_ends(np.array(times))) * (partitions == partition)
    weights = 1 / np.maximum(exposed, max(exposed.max() / _MAX_WEIGHT, 1))
    classes = [one.label for _, one in pairs]
    counts, paired = Counter(one.label for _, one in timed if not one.from_snapshot), set(classes)
    least = _EXPECTED_PAIRS * counts.total() / len(pairs)
    unpaired = [name for name, count in counts.most_common() if count >= least and name not in paired]
    return Delays(delays, weights, end - oldest, np.array(classes, object), unpaired)


def _exposed(starts: NDArray[np.int64], delays: NDArray[np.int64], first: int, last: int) -> NDArray[np.intp]:
    """For each delay, the number of features whose label would then lie in this stretch of time."""
    return np.searchsorted(starts, last - delays, "right") - np.searchsorted(starts, first - delays)


def _ends(times: NDArray[np.int64]) -> tuple[int, int]:
    first, last = np.quantile(times, [0.002, 0.998], method="nearest")
    return int(first), int(last)


def _windows(sample: Sample, labels: TopicSample) -> dict[tuple[int, int], list[int]]:
    """The labels' times, by partition and window."""
    window_of = {(one.partition(), one.offset()): n for n, window in enumerate(labels.windows) for one in window}
    times = defaultdict(list)
    for partition, label in sample.labels:
        times[partition, window_of[partition, label.offset]].append(label.timestamp)
    return times
