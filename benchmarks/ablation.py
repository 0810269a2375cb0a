"""The blend with other sets of voters. No voter depends on another, so each runs once and is then played back."""

import time

import numpy as np
from numpy.typing import NDArray

from benchmarks.data import NO_FLAGS, Stream, run_learner
from driftwake.learning.blend.learner import Blend, new_voters
from driftwake.learning.blend.voter import Voter, Votes
from driftwake.learning.config import LearnerConfig
from driftwake.learning.dela.inputs import Inputs
from driftwake.learning.diwe.learner import Diwe
from driftwake.learning.learner import Arrays, Batch, Column
from driftwake.learning.model import compile_kernels


class DiweVoter(Diwe):
    """A small DiwE, which the blend does without."""

    floors = (0.05,)

    def vote(self, rows: NDArray[np.float64], inputs: Inputs, votes: Votes) -> None:
        self.apply(Batch(rows, inputs.labels, votes[0], np.zeros((0, 0), np.float32), inputs.labels))


class Taped(Voter):
    """Records a voter on its first pass over a stream, and plays that back after each `rewind`."""

    def __init__(self, voter: Voter | DiweVoter) -> None:
        self.floors, self.seconds = voter.floors, 0.0
        self._voter, self._played = voter, 0
        self._tape: list[Votes] = []

    def rewind(self) -> "Taped":
        self._played = 0
        return self

    def grow(self, columns: list[Column], classes: int) -> None:
        if self._played == len(self._tape):
            self._voter.grow(columns, classes)

    def vote(self, rows: NDArray[np.float64], inputs: Inputs, votes: Votes) -> None:
        if self._played == len(self._tape):
            began = time.process_time()
            self._voter.vote(rows, inputs, votes)
            self.seconds += time.process_time() - began
            self._tape.append(votes.copy())
        votes[:] = self._tape[self._played]
        self._played += 1

    def state(self) -> Arrays:
        return self._voter.state()


def ablate(stream: Stream) -> dict[str, tuple[float, float]]:
    """For each variant: its change in accuracy, and the CPU seconds of the voter that it lacks or adds."""
    config = LearnerConfig(learner="blend")
    small = LearnerConfig(learner="diwe", phis=(0.1, 0.2, 0.4), voting_size=2, buffer_size=200)
    compile_kernels(small, NO_FLAGS)
    usual = new_voters(config.seed)
    tapes = {name: Taped(voter) for name, voter in (usual | {"diwe": DiweVoter(small)}).items()}

    def accuracy(names: list[str]) -> float:
        blend = Blend(config, {name: tapes[name].rewind() for name in names})
        return run_learner(stream, config, instance=blend).accuracy

    whole = accuracy(list(usual))
    variants = {
        f"without {name}": (accuracy([other for other in usual if other != name]) - whole, tapes[name].seconds)
        for name in usual
    }
    return variants | {"with diwe": (accuracy([*usual, "diwe"]) - whole, tapes["diwe"].seconds)}
