"""Ablation of the blend's parts. No base learner depends on another, so each runs once and its votes are replayed."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.data import NO_FLAGS, Run, Stream, run_learner
from driftwake.learning.blend.base import BaseLearner, DerivedLearner, Votes
from driftwake.learning.blend.learner import Blend, all_base_learners, new_base_learners
from driftwake.learning.config import LearnerConfig
from driftwake.learning.derived import Derived
from driftwake.learning.diwe.learner import Diwe
from driftwake.learning.learner import Arrays, Batch, Column, Kept
from driftwake.learning.scaling import StandardizedBatch
from driftwake.pipeline.task import compile_kernels

_SMALL_DIWE = LearnerConfig(learner="diwe", phis=(0.1, 0.2, 0.4), voting_size=2, buffer_size=200)


class DiweBaseLearner(Diwe):
    """A small DiwE as a base learner. The default blend has none."""

    smoothing = (0.05,)

    def vote(self, rows: NDArray[np.float64], inputs: StandardizedBatch, votes: Votes) -> None:
        """Run the steps in order, and write DiwE's probabilities as the one vote."""
        self.apply(Batch(rows, inputs.labels, votes[0], np.zeros((0, 0), np.float32), inputs.labels))


class CachedVotes(DerivedLearner):
    """Records a base learner's votes on its first pass over a stream, and replays them after each `rewind`."""

    def __init__(self, base_learner: BaseLearner | DerivedLearner | DiweBaseLearner) -> None:
        self.smoothing, self.seconds = base_learner.smoothing, 0.0
        self._base_learner: Any = base_learner
        self._position, self._recording = 0, True
        self._recorded: list[Votes] = []

    def rewind(self) -> "CachedVotes":
        """Go back to the start of the stream."""
        self._position, self._recording = 0, not self._recorded
        return self

    def grow(self, columns: list[Column], classes: int) -> None:
        if self._recording:
            self._base_learner.grow(columns, classes)

    def drop(self, kept: Kept) -> None:
        if self._recording:
            self._base_learner.drop(kept)

    def vote(self, rows: NDArray[np.float64], inputs: StandardizedBatch, derived: Derived, votes: Votes) -> None:
        """Write the recorded votes, computing and timing them on the first pass."""
        if self._recording:
            started = time.process_time()
            more = [derived] if isinstance(self._base_learner, DerivedLearner) else []
            self._base_learner.vote(rows, inputs, *more, votes)
            self.seconds += time.process_time() - started
            self._recorded.append(votes.copy())
        votes[:] = self._recorded[self._position]
        self._position += 1

    def state(self) -> Arrays:
        raise TypeError("recorded votes are not stored")

    def load(self, state: Arrays, classes: int) -> None:
        raise TypeError("recorded votes are not stored")


class WithoutHistory(Blend):
    """A blend that is shown no history features."""

    def apply_derived(self, batch: Batch, derived: Derived) -> None:
        super().apply_derived(batch, derived._replace(history=np.zeros((len(batch.labels), 0), np.int16)))


class WithoutDelays(Blend):
    """A blend whose stacker takes every label for immediate."""

    def apply_derived(self, batch: Batch, derived: Derived) -> None:
        super().apply_derived(batch, derived._replace(delays=np.minimum(derived.delays, 0)))


def ablate(stream: Stream, measure: Callable[[Run], float]) -> tuple[float, dict[str, tuple[float, float]]]:
    """The whole blend's measure, and for each variant its own and the CPU seconds of the base learner that differs."""
    config = LearnerConfig(learner="blend")
    compile_kernels(_SMALL_DIWE, NO_FLAGS)
    defaults = new_base_learners(config.seed)
    available = all_base_learners(config.seed) | defaults | {"diwe": DiweBaseLearner(_SMALL_DIWE)}
    cached = {name: CachedVotes(base_learner) for name, base_learner in available.items()}

    def run(names: list[str], kind: type[Blend] = Blend) -> float:
        return measure(run_learner(stream, config, instance=kind(config, {n: cached[n].rewind() for n in names})))

    whole, variants = run(list(defaults)), {}
    for name, one in cached.items():
        names = [other for other in defaults if other != name] if name in defaults else [*defaults, name]
        variants[f"{'without' if name in defaults else 'with'} `{name}`"] = run(names), one.seconds
    variants["without history features"] = measure(run_learner(stream, config, instance=WithoutHistory(config))), 0.0
    variants["without the rules for late labels"] = run(list(defaults), WithoutDelays), 0.0
    return whole, variants
