"""The two papers' learners as voters. Both are kept small, since beside the other votes more of either adds little."""

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.blend.voter import Voter, Votes
from driftwake.learning.config import LearnerConfig
from driftwake.learning.dela.inputs import Inputs
from driftwake.learning.dela.learner import Dela
from driftwake.learning.diwe.learner import Diwe
from driftwake.learning.learner import Batch


class DiweVoter(Diwe, Voter):
    floors = (0.05,)

    def __init__(self) -> None:
        super().__init__(LearnerConfig(phis=(0.1, 0.2, 0.4), voting_size=2, buffer_size=200))

    def vote(self, rows: NDArray[np.float64], inputs: Inputs, votes: Votes) -> None:
        self.apply(Batch(rows, inputs.labels, votes[0], np.zeros((0, 0), np.float32), inputs.labels))


class DelaVoter(Dela, Voter):
    floors = (0.2,)

    def __init__(self, seed: int) -> None:
        super().__init__(LearnerConfig(seed=seed, dela_max_experts=3, dela_budget=100))

    def vote(self, rows: NDArray[np.float64], inputs: Inputs, votes: Votes) -> None:
        self.apply_standardised(inputs, votes[0])
