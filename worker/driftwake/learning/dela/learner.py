"""The learner `dela`: the state of a DELA ensemble, and its `Learner` interface."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.config import LearnerConfig
from driftwake.learning.dela.ensemble import FREE, Params, Pool, run
from driftwake.learning.dela.experts import (
    FEW_CLASSES,
    LANES,
    NO_CLASS,
    Expert,
    SupportVectors,
    Workspace,
    overreadable,
)
from driftwake.learning.intrinsics import aligned_zeros
from driftwake.learning.learner import COUNTER, DROPPED, Arrays, Batch, Column, Kept, load_in_place
from driftwake.learning.minstd import RANDOM_STATES, new_random_state
from driftwake.learning.scaling import (
    StandardizedBatch,
    check_scales,
    grow_scales,
    keep_scales,
    new_scales,
    standardize_batch,
)


class Dela:
    """DELA on standardized features. A class's probability is its share of the weighted vote.

    `experts` is the initial pool. Unless `adaptive`, no weight changes and no expert is added or removed.
    """

    context_size = 0

    def __init__(self, config: LearnerConfig, experts: Sequence[Expert] = tuple(Expert), adaptive: bool = True) -> None:
        self._gamma, self._experts = config.dela_gamma, experts
        self._params = Params(config.promotion, config.demotion, adaptive, config.dela_kernel == "gaussian", 1.0)
        self._scales = new_scales()
        slots, budget = config.dela_max_experts, config.dela_budget
        self.pool = Pool(
            kinds=np.full(slots, FREE, np.int64),
            weights=np.zeros(slots),
            streaks=np.zeros(slots, np.int64),
            history=np.full((slots, config.dela_window), NO_CLASS, np.int32),
            mistakes=np.zeros(config.dela_window, np.int64),
            learned=np.zeros(1, np.int64),
        )
        self.pool.kinds[: len(experts)] = experts
        self.pool.weights[: len(experts)] = 1 / len(experts)
        self.supports = SupportVectors(
            stored=np.zeros(slots, np.int64),
            vectors=np.zeros((slots, 0, budget), np.float32),
            classes=overreadable(np.zeros((slots, 2, budget), np.int32)),
            betas=overreadable(np.zeros((slots, 2, budget))),
            inverses=aligned_zeros((slots, 2, budget, budget), np.float64),
            random=new_random_state(config.seed),
        )
        self._predictions = np.zeros(slots, np.int64)

    def __setstate__(self, state: dict[str, object]) -> None:
        """A copy of an array lacks the room after its end, which `score` reads."""
        vars(self).update(state)
        padded = {name: overreadable(getattr(self.supports, name)) for name in ("vectors", "classes", "betas")}
        self.supports = self.supports._replace(**padded)

    @property
    def pool_size(self) -> int:
        """The number of experts."""
        return int(np.count_nonzero(self.pool.kinds != FREE))

    def grow(self, columns: list[Column], classes: int) -> None:
        """Resize for new columns or classes."""
        self._scales = grow_scales(self._scales, columns)
        slots, known, budget = self.supports.vectors.shape
        vectors = np.pad(self.supports.vectors, ((0, 0), (0, len(columns) - known), (0, 0)))
        self.supports = self.supports._replace(vectors=overreadable(vectors))
        self._columns = columns
        self._params = self._params._replace(root_gamma=self._root_gamma(columns))
        padded = -(-budget // LANES) * LANES
        self._workspace = Workspace(
            vector=np.zeros(len(columns), np.float32),
            terms=aligned_zeros((FEW_CLASSES, padded), np.float64),
            kernels=aligned_zeros((slots, padded), np.float64),
            scores=np.zeros((slots, classes)),
            projections=aligned_zeros((2, padded), np.float64),
        )

    def _root_gamma(self, columns: list[Column]) -> float:
        return float((self._gamma or 1 / max(len({column.name for column in columns}), 1)) ** 0.5)

    def drop(self, kept: Kept) -> None:
        """Forget the other columns and classes.

        A Projectron++ that this touches starts again, since its Gram matrices no longer hold and it frees no vector.
        """
        self._scales = keep_scales(self._scales, kept.columns)
        stored, vectors, classes, betas, inverses, _ = self.supports
        held = np.arange(betas.shape[2]) < stored[:, None]
        retired = np.append(kept.class_numbers == DROPPED, False)[classes]  # NO_CLASS reads the appended item
        touched = (retired.any(axis=1) & held).any(axis=1) | (len(kept.columns) < len(self._columns))
        restarted = touched & (self.pool.kinds == Expert.PROJECTRON)
        stored[restarted], inverses[restarted] = 0, 0.0

        numbers = np.append(np.where(kept.class_numbers == DROPPED, NO_CLASS, kept.class_numbers), NO_CLASS)
        classes[:], self.pool.history[:] = numbers[classes], numbers.take(self.pool.history, mode="wrap")
        if len(kept.classes) < len(kept.class_numbers):
            self._restore_kinds()
        rescale = self._root_gamma([self._columns[index] for index in kept.columns]) / self._params.root_gamma
        vectors = vectors.take(kept.columns, axis=1) * np.float32(rescale)
        self.supports = self.supports._replace(vectors=overreadable(vectors))

    def _restore_kinds(self) -> None:
        """Give each kind of the first pool an expert again, in place of the lightest of a kind that has several.

        While every label is a new class all experts are wrong and are replaced, by copies of fewer and fewer kinds.
        """
        pool = self.pool
        for kind in self._experts:
            spare = (pool.kinds == FREE) | ((pool.kinds == pool.kinds[:, None]).sum(axis=1) > 1)
            if kind not in pool.kinds and spare.any():
                slot = np.where(spare, pool.weights, np.inf).argmin()
                pool.kinds[slot], pool.streaks[slot], pool.history[slot] = kind, 0, NO_CLASS
                self.supports.stored[slot], self.supports.inverses[slot] = 0, 0.0
                pool.weights[slot] = 1 / self.pool_size
                pool.weights[:] /= pool.weights.sum()

    def renumber_context(self, context: NDArray[np.float32], class_numbers: NDArray[np.intp]) -> NDArray[np.float32]:
        """Its contexts are empty."""
        return context

    def apply(self, batch: Batch) -> None:
        """Run the batch's predict and learn steps in order."""
        self.apply_standardized(standardize_batch(self._scales, batch.rows, batch.labels), batch.probabilities)

    def apply_standardized(self, inputs: StandardizedBatch, proba: NDArray[np.float64]) -> None:
        """Run steps that are already standardized. `proba` is steps × classes, given zeroed."""
        run(self.pool, self.supports, self._params, self._workspace, self._predictions, inputs, proba)

    def state(self) -> Arrays:
        """The scales, the pool and the support vectors. Only Projectron++ experts store inverse Gram matrices."""
        inverses = self.supports.inverses[self.pool.kinds == Expert.PROJECTRON]
        return {"scales": self._scales, **self.pool._asdict(), **self.supports._asdict(), "inverses": inverses}

    def load(self, state: Arrays) -> None:
        """Restore a stored state. Raises ValueError if it is invalid."""
        state = state | {"scales": check_scales(state["scales"], like=self._scales)}
        ranges = {
            "kinds": range(FREE, len(Expert)),
            "learned": COUNTER,
            "stored": COUNTER,
            "classes": range(NO_CLASS, self._workspace.scores.shape[1]),
            "random": RANDOM_STATES,
        }
        load_in_place({name: array for name, array in self.state().items() if name != "inverses"}, state, ranges)
        projectrons, inverses = self.pool.kinds == Expert.PROJECTRON, self.state()["inverses"]
        load_in_place({"inverses": inverses}, state)
        self.supports.inverses[projectrons] = inverses
        if not self.pool_size or (self.supports.stored[projectrons] > self.supports.betas.shape[2]).any():
            raise ValueError("the pool of experts contradicts itself")
