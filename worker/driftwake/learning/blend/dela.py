"""DELA as a voter."""

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.blend.voter import Voter, Votes
from driftwake.learning.config import LearnerConfig
from driftwake.learning.dela.inputs import Inputs
from driftwake.learning.dela.learner import Dela
from driftwake.learning.learner import Arrays, Column


class DelaVoter(Voter):
    """The pool is kept small, since beside the other votes more experts add little."""

    floors = (0.2,)

    def __init__(self, seed: int) -> None:
        self._dela = Dela(LearnerConfig(seed=seed, dela_max_experts=3, dela_budget=100))

    def grow(self, columns: list[Column], classes: int) -> None:
        self._dela.grow(columns, classes)

    def vote(self, rows: NDArray[np.float64], inputs: Inputs, votes: Votes) -> None:
        self._dela.apply_standardised(inputs, votes[0])

    def state(self) -> Arrays:
        return self._dela.state()

    def load(self, state: Arrays, classes: int) -> None:
        self._dela.load(state)
