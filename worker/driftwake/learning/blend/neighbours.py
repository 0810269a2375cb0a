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
from driftwake.learning.intrinsics import BLOCK, lowest_bit, mask_at_most, popcount
from driftwake.learning.jit import noalloc_kernel
from driftwake.learning.learner import COUNTER, PREDICT, Arrays, Column, Kept, Ranges
from driftwake.learning.scaling import StandardizedBatch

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
    distances: NDArray[np.float32]
    minima: NDArray[np.int32]
    candidates: NDArray[np.int64]
    """A distance in the high half, and an age in the low one."""
    nearest: NDArray[np.int64]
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
            distances=np.zeros(length, np.float32),
            minima=np.zeros(BLOCK, np.int32),
            candidates=np.zeros(MAX_CANDIDATES, np.int64),
            nearest=np.zeros(N_NEIGHBOURS + 1, np.int64),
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
        if not inputs.repeats[step]:
            _compute_distances(window, workspace, scores)
            found = _select_nearest(workspace, window.learned[0])
            for rank in range(found):
                workspace.similarity[rank] = -workspace.distances[workspace.nearest[rank]]
            softmax(workspace.similarity[:found])
        if label == PREDICT:
            for rank in range(found):
                neighbour_label = window.labels[workspace.nearest[rank]]
                votes[0, step, neighbour_label] += workspace.similarity[rank]
                votes[1, step, neighbour_label] += 0.5 ** (rank + 1)
                votes[2, step, neighbour_label] += 1 / found
            continue
        _update_metric(window, workspace, scores, label, found)
        position = window.learned[0] % length
        for column in range(len(scores)):
            window.scores[column, position] = scores[column]
        window.labels[position] = label
        window.learned[0] += 1


@noalloc_kernel
def _compute_distances(window: Window, workspace: Workspace, scores: NDArray[np.float32]) -> None:
    """Write the weighted squared distance from a standardized row to each example in the window."""
    length, distances = len(window.labels), workspace.distances
    held = min(window.learned[0], length)
    for term in range(len(workspace.weights)):
        workspace.weights[term] = np.exp(window.relevance[term]) * (
            min(FULL_WEIGHT_COLUMNS / len(scores), 1.0) if term else 0.5
        )
    ages, weight = workspace.ages[length - window.learned[0] % length :], workspace.weights[0]
    for position in range(held):
        distances[position] = weight * ages[position]
    # Four columns to a pass, since reading and writing the distances costs as much as a column does.
    stored, weights, unrolled = window.scores, workspace.weights[1:], len(scores) & ~3
    for column in range(0, unrolled, 4):
        rows = stored[column], stored[column + 1], stored[column + 2], stored[column + 3]
        values = scores[column], scores[column + 1], scores[column + 2], scores[column + 3]
        factors = weights[column], weights[column + 1], weights[column + 2], weights[column + 3]
        for position in range(held):
            a, b = rows[0][position] - values[0], rows[1][position] - values[1]
            c, d = rows[2][position] - values[2], rows[3][position] - values[3]
            distances[position] += (factors[0] * a * a + factors[1] * b * b) + (factors[2] * c * c + factors[3] * d * d)
    for column in range(unrolled, len(scores)):
        value, row, weight = scores[column], stored[column], weights[column]
        for position in range(held):
            diff = row[position] - value
            distances[position] += weight * diff * diff


@noalloc_kernel
def _select_nearest(workspace: Workspace, learned: int) -> int:
    """Rank the nearest examples, the newer first on a tie, and return how many there are."""
    keys = workspace.distances.view(np.int32)  # The bits of distances are ordered as the distances are.
    candidates, nearest, length = workspace.candidates, workspace.nearest, len(keys)
    held = min(learned, length)
    bound, size = _distance_bound(keys[:held], workspace.minima), np.int64(0)
    for start in range(0, held, BLOCK):
        within = mask_at_most(keys, start, bound)
        if held - start < BLOCK:
            within &= (1 << held - start) - 1
        while within:
            position = start + lowest_bit(within)
            within &= within - 1
            candidates[size] = np.int64(keys[position]) << 32 | (learned - 1 - position) & (length - 1)
            size += 1
        if size > MAX_CANDIDATES - BLOCK:
            size = _keep_smallest(candidates[:size], nearest)
            bound = np.int32(candidates[size - 1] >> 32)
    size = _keep_smallest(candidates[:size], nearest)
    for rank in range(size):
        nearest[rank] = (learned - 1 - candidates[rank]) & (length - 1)
    return int(size)


@noalloc_kernel
def _distance_bound(keys: NDArray[np.int32], minima: NDArray[np.int32]) -> np.int32:
    """An upper bound on the N_NEIGHBOURS-th smallest key, and seldom much above it.

    It is the key of that rank among the minima of interleaved lanes.
    """
    bound = np.int32(2**31 - 1)
    for lane in range(len(minima)):
        minima[lane] = bound
    for start in range(0, len(keys) - BLOCK + 1, BLOCK):
        block = keys[start:]
        for lane in range(len(minima)):
            minima[lane] = min(block[lane], minima[lane])
    for minimum in minima:
        enough = popcount(mask_at_most(minima, 0, minimum)) >= N_NEIGHBOURS
        bound = min(bound, minimum if enough else bound)
    return bound


@noalloc_kernel
def _keep_smallest(values: NDArray[np.int64], scratch: NDArray[np.int64]) -> np.int64:
    """Sort the N_NEIGHBOURS smallest of distinct values to the front, and return how many there are.

    It ranks by counting, which has no branch to mispredict.
    """
    for value in values:
        rank = 0
        for other in range(len(values)):
            rank += values[other] < value
        scratch[min(rank, N_NEIGHBOURS)] = value
    kept = min(len(values), N_NEIGHBOURS)
    for rank in range(kept):
        values[rank] = scratch[rank]
    return np.int64(kept)


@noalloc_kernel
def _update_metric(window: Window, workspace: Workspace, scores: NDArray[np.float32], label: int, found: int) -> None:
    """One gradient step on the NCA loss: −log(the summed similarity of the neighbours that share the label)."""
    nearest, coefficients, length = workspace.nearest, workspace.similarity, len(window.labels)
    correct_proba = 0.0
    for rank in range(found):
        correct_proba += coefficients[rank] * (window.labels[nearest[rank]] == label)
    for rank in range(found):
        coefficients[rank] *= ((window.labels[nearest[rank]] == label) - correct_proba) / (correct_proba + EPSILON)
    ages = workspace.ages[length - window.learned[0] % length :]
    decay = 1 / min(window.learned[0] + 1, HORIZON)
    for term in range(len(workspace.weights)):
        gradient = 0.0
        for rank in range(found):
            if term:
                diff = window.scores[term - 1, nearest[rank]] - scores[term - 1]
                gradient += coefficients[rank] * (diff * diff)
            else:
                gradient += coefficients[rank] * ages[nearest[rank]]
        gradient *= workspace.weights[term]
        window.squares[term] += decay * (gradient * gradient - window.squares[term])
        relevance = window.relevance[term] * (1 - WEIGHT_DECAY) - LEARNING_RATE * gradient / (
            np.sqrt(window.squares[term]) + DAMPING
        )
        window.relevance[term] = min(max(relevance, -MAX_LOG_WEIGHT), MAX_LOG_WEIGHT)
