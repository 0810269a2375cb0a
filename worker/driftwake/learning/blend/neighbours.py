"""A k-nearest-neighbour base learner with online metric learning.

It learns a weight for each column, in the manner of neighbourhood components analysis (NCA), by RMSProp.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.blend.base import (
    BaseLearner,
    Votes,
    kept_examples,
    shrink_ring_buffer,
    softmax,
    window_length,
    zero_pad,
)
from driftwake.learning.intrinsics import BLOCK, aligned_zeros, lowest_bit, popcount
from driftwake.learning.jit import inline_kernel, noalloc_kernel
from driftwake.learning.learner import COUNTER, PREDICT, Arrays, Column, Kept, Ranges
from driftwake.learning.scaling import StandardizedBatch
from driftwake.learning.simd import bits, broadcast, load, smallest, store, view, where

N_NEIGHBOURS = 32
MAX_CANDIDATES = 2 * BLOCK
LEARNING_RATE = 0.03
HORIZON = 500.0
"""The time constant of the moving mean of squared gradients, in examples."""
WEIGHT_DECAY = 0.0003
EPSILON = 0.02
"""Added to the correct class's probability before it divides the gradient."""
MAX_LOG_WEIGHT = 7.0
FULL_WEIGHT_COLUMNS = 4
"""More columns than these share their weight."""
DAMPING = 0.01
"""Added to the root mean square gradient before it divides the learning rate."""

_LANES = 16
_FARTHEST = 2**31 - 1
"""Above the bits of any distance."""


class Window(NamedTuple):
    """A ring buffer of the last examples, and the learned metric. The field names are snapshot keys."""

    scores: NDArray[np.float32]
    """Columns × examples, standardized."""
    labels: NDArray[np.int32]
    learned: NDArray[np.int64]
    """One element: the examples learned so far."""
    relevance: NDArray[np.float64]
    """The logarithm of the weight of age, and then of each column."""
    squares: NDArray[np.float64]
    """The exponential moving mean of each relevance's squared gradient."""


class Workspace(NamedTuple):
    """Scratch arrays for one neighbour search."""

    ages: NDArray[np.float32]
    """The distance term for each age, oldest first and repeated twice, so that any rotation of the ring is a slice."""
    weights: NDArray[np.float32]
    """The weight of age, and then of each column."""
    distances: NDArray[np.int32]
    """The bits of float32 distances, which are ordered as the distances are."""
    minima: NDArray[np.int32]
    candidates: NDArray[np.int64]
    """A distance in the high half, and an age in the low one."""
    ranked: NDArray[np.int64]
    nearest: NDArray[np.uint64]
    """The neighbours' positions in the window, nearest first."""
    similarity: NDArray[np.float64]
    """By neighbour: the softmax of the negated distances."""


class NearestNeighbours(BaseLearner):
    """kNN over a sliding window of `length` examples. With `use_age`, age is one more term of the distance."""

    smoothing = (0.01, 0.1, 0.02)
    """For three votes: the neighbours weighted by distance, by rank, and equally."""

    def __init__(self, length: int, use_age: bool) -> None:
        self._longest, self._use_age = length, use_age
        self._window = Window(
            np.zeros((0, length), np.float32), np.zeros(length, np.int32), np.zeros(1, np.int64), *np.zeros((2, 1))
        )

    def grow(self, columns: list[Column], classes: int) -> None:
        """Resize for new columns or classes."""
        scores, labels, learned, relevance, squares = self._window
        width, length = len(columns), window_length(len(labels), len(columns))
        self._window = Window(
            zero_pad(shrink_ring_buffer(scores, learned[0], length), width, length),
            shrink_ring_buffer(labels, learned[0], length),
            learned,
            zero_pad(relevance, 1 + width),
            zero_pad(squares, 1 + width),
        )
        ages = np.log(np.arange(length, 0, -1), dtype=np.float32) * self._use_age
        self._workspace = Workspace(
            ages=np.tile(ages, 2),
            weights=np.zeros(1 + width, np.float32),
            distances=aligned_zeros((length,), np.int32),
            minima=aligned_zeros((BLOCK,), np.int32),
            candidates=aligned_zeros((MAX_CANDIDATES + _LANES,), np.int64),
            ranked=np.zeros(N_NEIGHBOURS + 1, np.int64),
            nearest=np.zeros(N_NEIGHBOURS, np.uint64),
            similarity=np.zeros(N_NEIGHBOURS),
        )

    def drop(self, kept: Kept) -> None:
        """Forget the other columns, and the examples of the other classes. The window may become longer again."""
        scores, labels, learned, relevance, squares = self._window
        width, terms = len(kept.columns), np.append(0, 1 + kept.columns)
        length = window_length(self._longest, width)
        examples = kept_examples(labels, learned[0], kept, length)
        # A column's weight is also divided by the width, and is to stay as it was learned.
        narrowing = max(width, FULL_WEIGHT_COLUMNS) / max(len(scores), FULL_WEIGHT_COLUMNS)
        relevance = relevance[terms] + (terms > 0) * np.log(narrowing)
        self._window = Window(
            zero_pad(scores[np.ix_(kept.columns, examples)], width, length),
            zero_pad(kept.class_numbers[labels[examples]].astype(np.int32), length),
            np.array([len(examples)], np.int64),
            relevance.clip(-MAX_LOG_WEIGHT, MAX_LOG_WEIGHT),
            squares[terms],
        )

    def vote(self, rows: NDArray[np.float64], inputs: StandardizedBatch, votes: Votes) -> None:
        """Run the steps in order. An example updates the metric and then enters the window."""
        _run(self._window, self._workspace, inputs, votes)

    def state(self) -> Arrays:
        """The window and the metric."""
        return self._window._asdict()

    def ranges(self, classes: int) -> Ranges:
        """The valid values of the labels and the counter."""
        return {"labels": range(classes), "learned": COUNTER}


@noalloc_kernel
def _run(window: Window, workspace: Workspace, inputs: StandardizedBatch, votes: Votes) -> None:
    length, found = len(window.labels), 0
    for step in range(len(inputs.labels)):
        scores, label = inputs.scores[step], inputs.labels[step]
        if step == 0 or inputs.labels[step - 1] != PREDICT:
            for term in range(len(workspace.weights)):
                share = min(FULL_WEIGHT_COLUMNS / len(scores), 1.0) if term else 0.5
                workspace.weights[term] = np.exp(window.relevance[term]) * share
        if not inputs.repeats[step]:
            _compute_distances(window, workspace, scores)
            found = _select_nearest(workspace, window.learned[0])
            for rank in range(found):
                workspace.similarity[rank] = -np.int32(workspace.distances[workspace.nearest[rank]]).view(np.float32)
            softmax(workspace.similarity[:found])
        if label == PREDICT:
            by_rank = 0.5
            for rank in range(found):
                neighbour_label = np.uint32(window.labels[workspace.nearest[rank]])
                votes[0, step, neighbour_label] += workspace.similarity[rank]
                votes[1, step, neighbour_label] += by_rank
                votes[2, step, neighbour_label] += 1 / found
                by_rank /= 2
            continue
        _update_metric(window, workspace, scores, label, found)
        position = window.learned[0] & length - 1
        for column in range(len(scores)):
            window.scores[column, position] = scores[column]
        window.labels[position] = label
        window.learned[0] += 1


@inline_kernel
def _compute_distances(window: Window, workspace: Workspace, scores: NDArray[np.float32]) -> None:
    """Write the weighted squared distance from a standardized row to each example in the window."""
    length, stored, weights = len(window.labels), window.scores, workspace.weights
    oldest, grouped = length - (window.learned[0] & length - 1), len(scores) & ~3
    for start in range(0, min(window.learned[0], length), BLOCK):
        sums = weights[0] * load(workspace.ages, oldest + start, BLOCK)
        for column in range(0, grouped, 4):
            a = load(stored, (column, start), BLOCK) - scores[column]
            b = load(stored, (column + 1, start), BLOCK) - scores[column + 1]
            c = load(stored, (column + 2, start), BLOCK) - scores[column + 2]
            d = load(stored, (column + 3, start), BLOCK) - scores[column + 3]
            first = weights[column + 1] * a * a + weights[column + 2] * b * b
            sums += first + (weights[column + 3] * c * c + weights[column + 4] * d * d)
        for column in range(grouped, len(scores)):
            diff = load(stored, (column, start), BLOCK) - scores[column]
            sums += weights[column + 1] * diff * diff
        store(workspace.distances, start, view(sums, np.int32))


@inline_kernel
def _select_nearest(workspace: Workspace, learned: int) -> int:
    """Rank the nearest examples, the newer first on a tie, and return how many there are."""
    distances, candidates, length = workspace.distances, workspace.candidates, len(workspace.distances)
    held = min(learned, length)
    bound, size = _distance_bound(distances, held, workspace.minima), 0
    for start in range(0, held, BLOCK):
        within = bits(load(distances, start, BLOCK) <= bound)
        if held - start < BLOCK:
            within &= (1 << held - start) - 1
        while within:
            position = start + lowest_bit(within)
            within &= within - 1
            age = (learned - 1 - position) & (length - 1)
            candidates[np.uint64(size)] = np.int64(distances[np.uint64(position)]) << 32 | age
            size += 1
        if size > MAX_CANDIDATES - BLOCK or start + BLOCK >= held:
            size = _keep_smallest(candidates, size, workspace.ranked)
            bound = np.int32(candidates[size - 1] >> 32)
    for rank in range(size):
        workspace.nearest[rank] = (learned - 1 - candidates[rank]) & (length - 1)
    return size


@inline_kernel
def _distance_bound(distances: NDArray[np.int32], held: int, minima: NDArray[np.int32]) -> np.int32:
    """An upper bound on the N_NEIGHBOURS-th smallest of the first `held` distances, and seldom much above it.

    It is the distance of that rank among the minima of interleaved lanes.
    """
    lowest, ranks = broadcast(np.int32(_FARTHEST), BLOCK), broadcast(np.int32(0), BLOCK)
    for start in range(0, held - BLOCK + 1, BLOCK):
        block = load(distances, start, BLOCK)
        lowest = where(block < lowest, block, lowest)
    store(minima, 0, lowest)
    for lane in range(BLOCK):
        ranks = where(minima[lane] <= lowest, ranks + 1, ranks)
    return smallest(where(ranks >= N_NEIGHBOURS, lowest, _FARTHEST))  # type: ignore[no-any-return]


@inline_kernel
def _keep_smallest(values: NDArray[np.int64], size: int, ranked: NDArray[np.int64]) -> int:
    """Sort the N_NEIGHBOURS smallest of `size` distinct values to the front, and return how many there are.

    It ranks by counting, which has no branch to mispredict.
    """
    store(values, size, broadcast(_FARTHEST << 32, _LANES))
    for index in range(size):
        rank = 0
        for start in range(0, size, _LANES):
            rank += popcount(bits(load(values, start, _LANES) < values[index]))
        ranked[np.uint64(min(rank, N_NEIGHBOURS))] = values[index]
    store(values, 0, load(ranked, 0, N_NEIGHBOURS))
    return min(size, N_NEIGHBOURS)


@inline_kernel
def _update_metric(window: Window, workspace: Workspace, scores: NDArray[np.float32], label: int, found: int) -> None:
    """One gradient step on the NCA loss: −log(the summed similarity of the neighbours that share the label)."""
    nearest, coefficients, length = workspace.nearest, workspace.similarity, len(window.labels)
    ages = workspace.ages[length - (window.learned[0] & length - 1) :]
    correct_proba = gradient = 0.0
    for rank in range(found):
        correct_proba += coefficients[rank] * (window.labels[nearest[rank]] == label)
    for rank in range(found):
        coefficients[rank] *= ((window.labels[nearest[rank]] == label) - correct_proba) / (correct_proba + EPSILON)
        gradient += coefficients[rank] * ages[nearest[rank]]
    decay = 1 / min(window.learned[0] + 1, HORIZON)
    for term in range(len(workspace.weights)):
        if term:
            stored, value, gradient = window.scores[term - 1], scores[term - 1], 0.0
            for rank in range(found):
                diff = stored[nearest[rank]] - value
                gradient += coefficients[rank] * (diff * diff)
        gradient *= workspace.weights[term]
        window.squares[term] += decay * (gradient * gradient - window.squares[term])
        relevance = window.relevance[term] * (1 - WEIGHT_DECAY) - LEARNING_RATE * gradient / (
            np.sqrt(window.squares[term]) + DAMPING
        )
        window.relevance[term] = min(max(relevance, -MAX_LOG_WEIGHT), MAX_LOG_WEIGHT)
