"""Softmax regression over hashed sparse features, with a Gaussian posterior for each weight (a diagonal Laplace fit).

A feature's weights for the classes lie side by side in one table, from the position that its hash gives. So memory does
not grow with the features or the classes, and reading a feature costs a few cache lines. Every weight has a prior
variance of 1: a feature's value is scaled by the prior deviation that it is meant to have.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.blend.base import softmax
from driftwake.learning.jit import inline_kernel
from driftwake.learning.learner import COUNTER, Arrays, Kept, load_in_place
from driftwake.learning.simd import broadcast, load, store

LANES = 4096
"""The distances from a feature's position at which a class's weight may lie. New classes take them in turn."""
DAMPING = 0.1
"""The curvature is at least this share of the gradient, which bounds the step after a confident mistake."""
PROCESS_NOISE = 3e-5
"""Added to a weight's variance for each unit of curvature, so that a frequent feature goes on learning."""
MANY_CLASSES, NEGLIGIBLE = 8, 0.005
"""With more classes than the first, one whose gradient is below the second is not updated."""
SWEEP_EXAMPLES, SWEEP_DECAY = 32_768, 0.08
"""Once in so many examples, each weight loses this share of its evidence. Else unique ids would fill the table."""

_SPARE_BITS = np.uint64(8)
_NARROW, _WIDE = 4, 16
"""The lanes of the vectors in which logits are summed, for few classes and for more."""


class Posterior(NamedTuple):
    """The table, and where each class lies in it."""

    weights: NDArray[np.float32]
    precisions: NDArray[np.float32]
    """Beyond the prior's."""
    lanes: NDArray[np.int64]
    """By class."""
    runs: NDArray[np.int64]
    """The classes at which a run of consecutive lanes starts, and then the number of classes."""
    learned: NDArray[np.int64]


class Sparse(NamedTuple):
    """Scratch arrays for one step: its features, and its logits."""

    hashes: NDArray[np.uint64]
    values: NDArray[np.float32]
    logits: NDArray[np.float32]


class HashedSoftmax:
    """The state of such a regression, with 2 ** `bits` weights and up to `most_features` in a step."""

    def __init__(self, bits: int, most_features: int) -> None:
        self._size, self._most_features = (1 << bits) + LANES, most_features
        self._next_lane, nothing = np.zeros(1, np.int64), np.zeros(0, np.int64)
        empty = np.zeros(0, np.float32)
        self.posterior = Posterior(empty, empty, nothing, nothing, np.zeros(1, np.int64))

    def allocate(self) -> None:
        """Make the table, which takes no memory until it is first needed."""
        if not len(self.posterior.weights):
            self._set_table(np.zeros((2, self._size), np.float32))

    def _set_table(self, block: NDArray[np.float32]) -> None:
        """The weights and precisions are one block, as a vector that starts among the last weights reads past them."""
        self.posterior = self.posterior._replace(weights=block[0], precisions=block[1])

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._set_table(np.stack([self.posterior.weights, self.posterior.precisions]))

    def grow(self, classes: int) -> None:
        lanes = self.posterior.lanes.tolist()
        taken = set(lanes)
        while len(lanes) < classes:
            if (lane := int(self._next_lane[0])) not in taken:
                lanes.append(lane)
            self._next_lane[0] = (lane + 1) % LANES
        self._set_lanes(np.array(lanes, np.int64))
        size, logits = self._most_features, np.empty(classes + _WIDE, np.float32)
        self.sparse = Sparse(np.empty(size, np.uint64), np.empty(size, np.float32), logits)

    def drop(self, kept: Kept) -> None:
        self._set_lanes(self.posterior.lanes[kept.classes])

    def _set_lanes(self, lanes: NDArray[np.int64]) -> None:
        runs = np.array([0, *(np.flatnonzero(np.diff(lanes) != 1) + 1), len(lanes)], np.int64)
        self.posterior = self.posterior._replace(lanes=lanes, runs=runs)

    def state(self) -> Arrays:
        """The weights that are in use, with a bitmap of their positions."""
        weights, precisions = self.posterior.weights, self.posterior.precisions
        used = (weights != 0) | (precisions != 0)
        bitmap = np.packbits(used if used.any() else used[:0])
        return self._small_state() | {"used": bitmap, "weights": weights[used], "precisions": precisions[used]}

    def _small_state(self) -> Arrays:
        return {"lanes": self.posterior.lanes, "next_lane": self._next_lane, "learned": self.posterior.learned}

    def load(self, state: Arrays) -> None:
        """Raises ValueError for a damaged state."""
        ranges = {"lanes": range(LANES), "next_lane": range(LANES), "learned": COUNTER}
        load_in_place(self._small_state(), state, ranges)
        self._set_lanes(self.posterior.lanes)
        used, weights, precisions = np.flatnonzero(np.unpackbits(state["used"])), state["weights"], state["precisions"]
        sound = (np.abs(weights) < 1e9).all() and ((precisions >= 0) & (precisions < 1e30)).all()
        if not (sound and len(state["used"]) in (0, self._size // 8) and len(used) == len(weights) == len(precisions)):
            raise ValueError("the hashed weights are damaged")
        if len(used):
            self.allocate()
            self.posterior.weights[used], self.posterior.precisions[used] = weights, precisions


@inline_kernel
def predict(posterior: Posterior, sparse: Sparse, count: int, proba: NDArray[np.float64]) -> None:
    """Write the class probabilities for the first `count` features of `sparse`."""
    weights, runs, logits = posterior.weights, posterior.runs, sparse.logits
    mask = np.uint64(len(weights) - LANES - 1)
    for run in range(len(runs) - 1):
        # A run's last vector spills over into the next run, which starts again from zero.
        first, end, lane = runs[run], runs[run + 1], np.uint64(posterior.lanes[runs[run]])
        if end - first <= _NARROW:
            sums = broadcast(np.float32(0), _NARROW)
            for feature in range(count):
                start = (sparse.hashes[feature] >> _SPARE_BITS & mask) + lane
                sums += sparse.values[feature] * load(weights, start, _NARROW)
            store(logits, first, sums)
            continue
        for label in range(first, end, _WIDE):
            store(logits, label, broadcast(np.float32(0), _WIDE))
        for feature in range(count):
            offset = np.int64((sparse.hashes[feature] >> _SPARE_BITS & mask) + lane) - first
            for label in range(first, end, _WIDE):
                added = sparse.values[feature] * load(weights, offset + label, _WIDE)
                store(logits, label, load(logits, label, _WIDE) + added)
    for label in range(len(proba)):
        proba[label] = sparse.logits[label]
    softmax(proba)


@inline_kernel
def learn(posterior: Posterior, sparse: Sparse, count: int, proba: NDArray[np.float64], label: int) -> None:
    """One Newton step for each class, from the probabilities that `predict` has just written."""
    weights, precisions, classes = posterior.weights, posterior.precisions, len(proba)
    mask = np.uint64(len(weights) - LANES - 1)
    for one in range(classes if classes > 1 else 0):
        gradient = (one == label) - proba[one]
        if classes > MANY_CLASSES and abs(gradient) < NEGLIGIBLE:
            continue
        # The other classes move the opposite way, which with two of them doubles the effect of a step.
        curvature = max(proba[one] * (1 - proba[one]), DAMPING * abs(gradient)) * classes / (classes - 1)
        lane, variance = np.uint64(posterior.lanes[one]), 0.0
        for feature in range(count):
            at = (sparse.hashes[feature] >> _SPARE_BITS & mask) + lane
            variance += sparse.values[feature] * sparse.values[feature] / (1 + precisions[at])
        gain = 1 / (1 + curvature * variance)
        for feature in range(count):
            at, value = (sparse.hashes[feature] >> _SPARE_BITS & mask) + lane, sparse.values[feature]
            weights[at] += gain * gradient * value / (1 + precisions[at])
            precision = precisions[at] + gain * curvature * value * value
            precisions[at] = precision / (1 + PROCESS_NOISE * precision * curvature)
    _sweep(posterior)


@inline_kernel
def _sweep(posterior: Posterior) -> None:
    """Let the next few weights decay to their prior."""
    size = -(-len(posterior.weights) // SWEEP_EXAMPLES)
    start = posterior.learned[0] % SWEEP_EXAMPLES * size
    posterior.learned[0] += 1
    for at in range(start, min(start + size, len(posterior.weights))):
        precision = posterior.precisions[at] * (1 - SWEEP_DECAY)
        if precision > 0:
            kept = precision > 1e-6 or abs(posterior.weights[at]) > 1e-6
            posterior.precisions[at] = kept * max(precision, 1e-7)
            posterior.weights[at] *= kept * (1 - SWEEP_DECAY / (1 + precision))
