"""DELA as a base learner of the blend."""

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.blend.base import BaseLearner, Votes
from driftwake.learning.config import LearnerConfig
from driftwake.learning.dela.learner import Dela
from driftwake.learning.learner import Arrays, Column, Kept
from driftwake.learning.scaling import StandardizedBatch


class DelaBaseLearner(BaseLearner):
    """One vote, from a DELA ensemble of three experts. Beside the other base learners, more experts add little."""

    smoothing = (0.2,)

    def __init__(self, seed: int) -> None:
        self._dela = Dela(LearnerConfig(seed=seed, dela_max_experts=3, dela_budget=100))

    def grow(self, columns: list[Column], classes: int) -> None:
        """Resize for new columns or classes."""
        self._dela.grow(columns, classes)

    def drop(self, kept: Kept) -> None:
        """Forget the other columns and classes."""
        self._dela.drop(kept)

    def vote(self, rows: NDArray[np.float64], inputs: StandardizedBatch, votes: Votes) -> None:
        """Run the steps in order, and write the experts' weighted vote."""
        self._dela.apply_standardized(inputs, votes[0])

    def state(self) -> Arrays:
        """The state of the DELA ensemble."""
        return self._dela.state()

    def load(self, state: Arrays, classes: int) -> None:
        """Restore a stored state. Raises ValueError if it is invalid."""
        self._dela.load(state)
