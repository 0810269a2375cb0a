"""Ablation of the blend's base learners. None depends on another, so each runs once and its votes are then replayed."""

import time

import numpy as np
from numpy.typing import NDArray

from benchmarks.data import NO_FLAGS, Stream, run_learner
from driftwake.learning.blend.base import BaseLearner, Votes
from driftwake.learning.blend.learner import Blend, new_base_learners
from driftwake.learning.config import LearnerConfig
from driftwake.learning.diwe.learner import Diwe
from driftwake.learning.learner import Arrays, Batch, Column, Kept
from driftwake.learning.scaling import StandardizedBatch
from driftwake.pipeline.task import compile_kernels


class DiweBaseLearner(Diwe):
    """A small DiwE as a base learner. The default blend has none."""

    smoothing = (0.05,)

    def vote(self, rows: NDArray[np.float64], inputs: StandardizedBatch, votes: Votes) -> None:
        """Run the steps in order, and write DiwE's probabilities as the one vote."""
        self.apply(Batch(rows, inputs.labels, votes[0], np.zeros((0, 0), np.float32), inputs.labels))


class CachedVotes(BaseLearner):
    """Records a base learner's votes on its first pass over a stream, and replays them after each `rewind`."""

    def __init__(self, base_learner: BaseLearner | DiweBaseLearner) -> None:
        self.smoothing, self.seconds = base_learner.smoothing, 0.0
        self._base_learner, self._position = base_learner, 0
        self._recorded: list[Votes] = []

    def rewind(self) -> "CachedVotes":
        """Go back to the start of the stream."""
        self._position = 0
        return self

    def grow(self, columns: list[Column], classes: int) -> None:
        """Resize the base learner, on the first pass only."""
        if self._position == len(self._recorded):
            self._base_learner.grow(columns, classes)

    def drop(self, kept: Kept) -> None:
        """Shrink the base learner, on the first pass only."""
        if self._position == len(self._recorded):
            self._base_learner.drop(kept)

    def vote(self, rows: NDArray[np.float64], inputs: StandardizedBatch, votes: Votes) -> None:
        """Write the recorded votes, computing and timing them on the first pass."""
        if self._position == len(self._recorded):
            started = time.process_time()
            self._base_learner.vote(rows, inputs, votes)
            self.seconds += time.process_time() - started
            self._recorded.append(votes.copy())
        votes[:] = self._recorded[self._position]
        self._position += 1

    def state(self) -> Arrays:
        """The base learner's state."""
        return self._base_learner.state()


def ablate(stream: Stream) -> dict[str, tuple[float, float]]:
    """For each variant: its change in accuracy, in points, and the CPU seconds of the base learner it lacks or adds."""
    config = LearnerConfig(learner="blend")
    small = LearnerConfig(learner="diwe", phis=(0.1, 0.2, 0.4), voting_size=2, buffer_size=200)
    compile_kernels(small, NO_FLAGS)
    defaults = new_base_learners(config.seed)
    cached = {
        name: CachedVotes(base_learner) for name, base_learner in (defaults | {"diwe": DiweBaseLearner(small)}).items()
    }

    def accuracy(names: list[str]) -> float:
        blend = Blend(config, {name: cached[name].rewind() for name in names})
        return run_learner(stream, config, instance=blend).accuracy

    baseline = accuracy(list(defaults))
    variants = {
        f"without {name}": (accuracy([other for other in defaults if other != name]) - baseline, cached[name].seconds)
        for name in defaults
    }
    return variants | {"with diwe": (accuracy([*defaults, "diwe"]) - baseline, cached["diwe"].seconds)}
