"""A base learner that ignores the features and predicts from recent labels."""

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.blend.base import BaseLearner, Votes, zero_pad
from driftwake.learning.jit import noalloc_kernel
from driftwake.learning.learner import COUNTER, PREDICT, Arrays, Column, Kept, Ranges
from driftwake.learning.scaling import StandardizedBatch

HORIZONS = (1.0, 10.0, 2000.0)
"""The time constant of each vote's exponential moving average, in examples."""


class RecentLabels(BaseLearner):
    """Three votes: the last label, and the class frequencies over a short and a long horizon."""

    smoothing = (0.3, 0.05, 0.001)

    def __init__(self) -> None:
        self._frequencies = np.zeros((len(HORIZONS), 0))
        self._learned = np.zeros(1, np.int64)

    def grow(self, columns: list[Column], classes: int) -> None:
        """Resize for new columns or classes."""
        self._frequencies = zero_pad(self._frequencies, len(HORIZONS), classes)

    def drop(self, kept: Kept) -> None:
        """Share the frequencies of the other classes among these."""
        if len(kept.classes) < len(kept.class_numbers):
            frequencies = self._frequencies.take(kept.classes, axis=1)
            self._frequencies = frequencies / np.maximum(frequencies.sum(axis=1, keepdims=True), 1e-300)

    def vote(self, rows: NDArray[np.float64], inputs: StandardizedBatch, votes: Votes) -> None:
        """Run the steps in order: a prediction reads the frequencies, and an example updates them."""
        _run(self._frequencies, self._learned, inputs.labels, votes)

    def state(self) -> Arrays:
        """The class frequencies, horizons × classes, and the count of examples."""
        return {"shares": self._frequencies, "learned": self._learned}

    def ranges(self, classes: int) -> Ranges:
        """The valid values of the counter."""
        return {"learned": COUNTER}


@noalloc_kernel
def _run(frequencies: NDArray[np.float64], learned: NDArray[np.int64], labels: NDArray[np.int32], votes: Votes) -> None:
    for step in range(len(labels)):
        learned[0] += labels[step] != PREDICT
        for vote in range(len(HORIZONS)):
            for label in range(frequencies.shape[1]):
                if labels[step] == PREDICT:
                    votes[vote, step, label] = frequencies[vote, label]
                else:
                    frequencies[vote, label] += ((label == labels[step]) - frequencies[vote, label]) / min(
                        learned[0], HORIZONS[vote]
                    )
