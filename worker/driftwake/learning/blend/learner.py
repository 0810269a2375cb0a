"""The learner `blend`: its base learners and their stacker, behind the `Learner` interface."""

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.blend import stacker
from driftwake.learning.blend.base import BaseLearner
from driftwake.learning.blend.dela import DelaBaseLearner
from driftwake.learning.blend.forest import Forest
from driftwake.learning.blend.fourier import FourierSoftmax
from driftwake.learning.blend.linear import SoftmaxRegression
from driftwake.learning.blend.neighbours import NearestNeighbours
from driftwake.learning.blend.recent import RecentLabels
from driftwake.learning.config import LearnerConfig
from driftwake.learning.learner import Arrays, Batch, Column, Kept, load_in_place
from driftwake.learning.scaling import check_scales, grow_scales, keep_scales, new_scales, standardize_batch

_CHUNK_VALUES = 1 << 15
"""The most steps × classes that are voted on at once."""


def new_base_learners(seed: int) -> dict[str, BaseLearner]:
    """The default base learners. Their names prefix snapshot keys, and their order is that of the stacker's weights."""
    return {
        "dela": DelaBaseLearner(seed),
        "forest": Forest(seed),
        "fourier": FourierSoftmax(seed),
        "linear": SoftmaxRegression(),
        "recent_neighbours": NearestNeighbours(1024, use_age=True),
        "neighbours": NearestNeighbours(4096, use_age=False),
        "labels": RecentLabels(),
    }


class Blend:
    """A stacked ensemble of cheap, diverse online classifiers. `base_learners` replace the defaults, for ablations."""

    def __init__(self, config: LearnerConfig, base_learners: dict[str, BaseLearner] | None = None) -> None:
        self.base_learners = base_learners or new_base_learners(config.seed)
        self._smoothing = np.array(
            [value for base_learner in self.base_learners.values() for value in base_learner.smoothing]
        )
        # The other votes already reflect the class priors, so the votes from labels alone start at weight 0.
        initial_weights = [
            float(name != "labels") for name, base_learner in self.base_learners.items() for _ in base_learner.smoothing
        ]
        self._stacker = stacker.new_stacker(np.array(initial_weights))
        self._scales = new_scales()
        self.context_size = 0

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

    def apply(self, batch: Batch) -> None:
        """Run the batch in chunks: each base learner votes on a chunk, and then the stacker combines and learns."""
        steps, classes = batch.probabilities.shape
        for first in range(0, steps, size := _CHUNK_VALUES // classes):
            rows = batch.rows[first : first + size]
            inputs = standardize_batch(self._scales, rows, batch.labels[first : first + size])
            votes, offset = np.zeros((len(self._smoothing), len(rows), classes)), 0
            for base_learner in self.base_learners.values():
                base_learner.vote(rows, inputs, votes[offset : offset + len(base_learner.smoothing)])
                offset += len(base_learner.smoothing)
            stacker.run(self._stacker, self._workspace, votes, batch, first)

    def state(self) -> Arrays:
        """The scales, the stacker, and each base learner's arrays under `name.key`."""
        state = self._own_state()
        for name, base_learner in self.base_learners.items():
            state |= {f"{name}.{key}": array for key, array in base_learner.state().items()}
        return state

    def load(self, state: Arrays) -> None:
        """Restore a stored state. Raises ValueError if it is invalid."""
        state = state | {"scales": check_scales(state["scales"], like=self._scales)}
        load_in_place(self._own_state(), state)
        for name, base_learner in self.base_learners.items():
            base_learner.load({key: state[f"{name}.{key}"] for key in base_learner.state()}, self._classes)

    def _own_state(self) -> Arrays:
        return {"scales": self._scales, **self._stacker._asdict()}
