"""The learner `blend`: its base learners and their stacker, behind the `Learner` interface."""

from collections.abc import Collection, Mapping
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.blend import stacker
from driftwake.learning.blend.base import BaseLearner, DerivedLearner
from driftwake.learning.blend.boosting.learner import BoostedTrees
from driftwake.learning.blend.crosses import CrossedSoftmax
from driftwake.learning.blend.dela import DelaBaseLearner
from driftwake.learning.blend.forest.learner import Forest
from driftwake.learning.blend.fourier import FourierSoftmax
from driftwake.learning.blend.linear import SoftmaxRegression
from driftwake.learning.blend.neighbours import NearestNeighbours
from driftwake.learning.blend.recent import RecentLabels
from driftwake.learning.blend.text import TextSoftmax
from driftwake.learning.config import LearnerConfig
from driftwake.learning.derived import Derived
from driftwake.learning.learner import Arrays, Batch, Column, Kept, load_in_place
from driftwake.learning.scaling import check_scales, grow_scales, keep_scales, new_scales, standardize_batch

_CHUNK_VALUES = 1 << 15
"""The most steps × classes that are voted on at once."""
_INITIAL_WEIGHTS = {"labels": 0.0, "crosses": 2.0, "boosting": 2.0, "text": 6.0}
"""Relative to 1 for any other vote. The others already reflect the class priors, which is all that `labels` knows.

They are scaled to a sum of 1 without `text`, which abstains on most streams.
"""
_FORMAT_1_VOTES = 15

BaseLearners: TypeAlias = Mapping[str, BaseLearner | DerivedLearner]


def new_base_learners(seed: int) -> dict[str, BaseLearner | DerivedLearner]:
    """The default base learners. Their names prefix snapshot keys, and their order is that of the stacker's weights."""
    chosen = all_base_learners(seed) | {"fourier": FourierSoftmax(seed, hard_vote=True)}
    return {name: base_learner for name, base_learner in chosen.items() if name not in ("dela", "neighbours")}


def all_base_learners(seed: int) -> dict[str, BaseLearner | DerivedLearner]:
    """Those of a blend that began in format 1: the seven that it had, and then the others."""
    return {
        "dela": DelaBaseLearner(seed),
        "forest": Forest(seed),
        "fourier": FourierSoftmax(seed),
        "linear": SoftmaxRegression(),
        "recent_neighbours": NearestNeighbours(1024, use_age=True),
        "neighbours": NearestNeighbours(4096, use_age=False),
        "labels": RecentLabels(),
        "crosses": CrossedSoftmax(),
        "boosting": BoostedTrees(seed),
        "text": TextSoftmax(),
    }


class Blend:
    """A stacked ensemble of cheap, diverse online classifiers. `base_learners` replace the defaults, for ablations."""

    def __init__(self, config: LearnerConfig, base_learners: BaseLearners | None = None) -> None:
        self.base_learners = base_learners or new_base_learners(config.seed)
        self._smoothing = np.array(
            [value for base_learner in self.base_learners.values() for value in base_learner.smoothing]
        )
        names = np.array([name for name, base_learner in self.base_learners.items() for _ in base_learner.smoothing])
        weights = np.array([_INITIAL_WEIGHTS.get(name, 1.0) for name in names])
        self._stacker = stacker.new_stacker(weights / (weights[names != "text"].sum() or weights.sum() or 1))
        self._scales = new_scales()
        self.context_size = 0

    @classmethod
    def like_stored(cls, config: LearnerConfig, names: Collection[str]) -> Self:
        """A new blend with the base learners that a stored one had, going by the names of its arrays."""
        return cls(config, all_base_learners(config.seed) if any(name.startswith("dela.") for name in names) else None)

    @classmethod
    def of_format_1(cls, config: LearnerConfig) -> Self:
        """A blend as it began in format 1, with the added votes at weight 0."""
        blend = cls(config, all_base_learners(config.seed))
        weights = blend._stacker.weights
        weights[_FORMAT_1_VOTES:] = 0
        weights /= weights.sum()
        return blend

    def grow(self, columns: list[Column], classes: int) -> None:
        """Resize for new columns or classes."""
        self._scales = grow_scales(self._scales, columns)
        for base_learner in self.base_learners.values():
            base_learner.grow(columns, classes)
        self._classes = classes
        self._workspace = stacker.new_workspace(self._smoothing, classes)
        self.context_size = stacker.context_size(len(self._smoothing), classes)

    def drop(self, kept: Kept) -> None:
        """Forget the other columns and classes. The stacker's weights belong to neither."""
        self._scales = keep_scales(self._scales, kept.columns)
        for base_learner in self.base_learners.values():
            base_learner.drop(kept)

    def renumber_context(self, context: NDArray[np.float32], class_numbers: NDArray[np.intp]) -> NDArray[np.float32]:
        """A context from before classes were retired, in the present numbers."""
        return stacker.renumber_context(context, len(self._smoothing), class_numbers)[: self.context_size]

    def widen_context(self, context: NDArray[np.float16]) -> NDArray[np.float16]:
        """A context of format 1, with a place for each of today's votes."""
        votes = len(self._smoothing)
        return stacker.widen_context(context, _FORMAT_1_VOTES, votes) if votes > _FORMAT_1_VOTES else context[:0]

    def apply(self, batch: Batch) -> None:
        """Run a batch that has no derived features."""
        self.apply_derived(batch, Derived.empty(len(batch.labels)))

    def apply_derived(self, batch: Batch, derived: Derived) -> None:
        """Run the batch in chunks: each base learner votes on a chunk, and then the stacker combines and learns."""
        steps, classes = batch.probabilities.shape
        for first in range(0, steps, size := _CHUNK_VALUES // classes):
            rows = batch.rows[first : first + size]
            inputs = standardize_batch(self._scales, rows, batch.labels[first : first + size])
            part = derived.slice(first, first + size)
            votes, offset = np.zeros((len(self._smoothing), len(rows), classes)), 0
            for base_learner in self.base_learners.values():
                own = votes[offset : offset + len(base_learner.smoothing)]
                if isinstance(base_learner, DerivedLearner):
                    base_learner.vote(rows, inputs, part, own)
                else:
                    base_learner.vote(rows, inputs, own)
                offset += len(own)
            stacker.run(self._stacker, self._workspace, votes, batch, first, part.delays)

    def state(self) -> Arrays:
        """The scales, the stacker, and each base learner's arrays under `name.key`."""
        state = self._own_state()
        for name, base_learner in self.base_learners.items():
            state |= {f"{name}.{key}": array for key, array in base_learner.state().items()}
        return state

    def migrate(self, state: Arrays) -> Arrays:
        """A state of format 1, with the parts that it lacks as they are in this new blend."""
        widened = stacker.with_more_votes(state["weights"], state["covariance"], len(self._smoothing))
        return self.state() | state | widened._asdict()

    def format_1_state(self) -> Arrays:
        """The arrays of `state` that format 1 had."""
        added = (
            "multipliers",
            "pace",
            *(f"{name}." for name, one in self.base_learners.items() if isinstance(one, DerivedLearner)),
        )
        return {name: array for name, array in self.state().items() if not name.startswith(added)}

    def load(self, state: Arrays) -> None:
        """Restore a stored state. Raises ValueError if it is invalid."""
        state = state | {"scales": check_scales(state["scales"], like=self._scales)}
        load_in_place(self._own_state(), state)
        if (self._stacker.pace < 0).any():
            raise ValueError("the array pace holds a value out of range")
        for name, base_learner in self.base_learners.items():
            base_learner.load({key: state[f"{name}.{key}"] for key in base_learner.state()}, self._classes)

    def _own_state(self) -> Arrays:
        return {"scales": self._scales, **self._stacker._asdict()}
