"""One model's scores, counted by part of the stream, so that its start can be left out once the end is known."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from driftwake.replay.threshold_counts import ThresholdCounts

MOST_PARTS = 50
"""Each takes a quarter of a megabyte."""
_LEFT_OUT = 1 / 3


class ThresholdParts:
    """A `ThresholdCounts` for each run of predictions. A label counts in the part of its prediction."""

    def __init__(self) -> None:
        self._parts = defaultdict[int, ThresholdCounts](ThresholdCounts)

    def add_predictions(
        self,
        parts: NDArray[np.int64],
        scores: NDArray[np.float64],
        times: NDArray[np.int64] | None,
        alerts: NDArray[np.bool_],
    ) -> None:
        for counts, rows in self._split(parts):
            counts.add_predictions(scores[rows], None if times is None else times[rows], alerts[rows])

    def add_labels(
        self, parts: NDArray[np.int64], scores: NDArray[np.float64], truth: NDArray[np.bool_], alerts: NDArray[np.bool_]
    ) -> None:
        for counts, rows in self._split(parts):
            counts.add_labels(scores[rows], truth[rows], alerts[rows])

    def copy(self) -> "ThresholdParts":
        other = ThresholdParts()
        for number, counts in self._parts.items():
            other._parts[number].merge(counts)
        return other

    def end_of_start(self) -> int:
        """The first part after the model's start, which holds up to a third of the labelled rows that had a score.

        A young model's scores are unlike its later ones. Counting labelled rows leaves most of them to judge by,
        however late labels come, and leaves nothing out where the model has learned nothing.
        """
        numbers = sorted(self._parts)
        reached = np.cumsum([self._parts[number].labelled_with_a_score for number in numbers])
        return numbers[int(np.argmax(reached > _LEFT_OUT * reached[-1]))] if numbers and reached[-1] else 0

    def since(self, first: int) -> ThresholdCounts:
        """The counts of this part and all later ones."""
        total = ThresholdCounts()
        for number, counts in self._parts.items():
            (total.merge if number >= first else total.leave_out)(counts)
        return total

    def _split(self, parts: NDArray[np.int64]) -> Iterator[tuple[ThresholdCounts, NDArray[np.bool_]]]:
        return ((self._parts[number], parts == number) for number in np.bincount(parts).nonzero()[0].tolist())
