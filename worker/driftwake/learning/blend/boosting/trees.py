"""Regression trees with a vector in each leaf, grown leaf by leaf from histograms, to a Newton step of log loss."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.jit import inline_kernel, kernel, noalloc_kernel

N_TREES = 50
N_LEAVES = 10
N_NODES = 2 * N_LEAVES - 1
N_BINS = 64
LEARNING_RATE = 0.14
L2 = 8.0
"""Added to a leaf's sum of Hessians."""
MIN_HESSIAN = 0.01
"""The least sum of Hessians on either side of a split."""
LEAF = 0
"""In `Ensemble.children`."""


class Ensemble(NamedTuple):
    """Trees × nodes. With two groups of classes there is one output, the log-odds of the second; else one for each."""

    columns: NDArray[np.int64]
    thresholds: NDArray[np.float32]
    children: NDArray[np.int64]
    """The node for values up to the threshold, or LEAF. The next node takes the others."""
    values: NDArray[np.float32]
    """Trees × nodes × outputs."""
    intercepts: NDArray[np.float32]
    groups: NDArray[np.int64]
    """By class: its group. The rarest of many classes share one, and a class that the fit did not know has none."""


class TrainingSet(NamedTuple):
    """A sample as it was when a fit began, in bins, and the scores of the trees so far."""

    bins: NDArray[np.uint8]
    """Examples × the columns that vary."""
    edges: NDArray[np.float32]
    """By such a column: the highest value of each bin but the last."""
    sources: NDArray[np.int64]
    """By such a column: its number in `Ensemble.columns`."""
    groups: NDArray[np.int64]
    weights: NDArray[np.float32]
    scores: NDArray[np.float32]
    """Examples × outputs."""


class _Nodes(NamedTuple):
    """The nodes of the tree that is being grown."""

    bounds: NDArray[np.int64]
    """Where each one's examples start and stop in the order of rows."""
    histograms: NDArray[np.float32]
    """Nodes × chosen columns × bins × (the gradient and the Hessian of each output)."""
    gains: NDArray[np.float64]
    splits: NDArray[np.int64]
    """The best one of each: the column among the chosen, and the last bin that goes left."""


def new_ensemble(intercepts: NDArray[np.float32], groups: NDArray[np.int64]) -> Ensemble:
    """One whose trees add nothing yet. With no intercepts it has no trees."""
    shape = N_TREES if len(intercepts) else 0, N_NODES
    values = np.zeros((*shape, len(intercepts)), np.float32)
    return Ensemble(
        np.zeros(shape, np.int64), np.zeros(shape, np.float32), np.zeros(shape, np.int64), values, intercepts, groups
    )


@inline_kernel
def score(ensemble: Ensemble, row: NDArray[np.float32], scores: NDArray[np.float64]) -> None:
    """Write a row's outputs."""
    for output in range(len(scores)):
        scores[output] = ensemble.intercepts[output]
    for tree in range(len(ensemble.children)):
        node = 0
        while ensemble.children[tree, node] != LEAF:
            node = ensemble.children[tree, node] + (row[ensemble.columns[tree, node]] > ensemble.thresholds[tree, node])
        for output in range(len(scores)):
            scores[output] += ensemble.values[tree, node, output]


@kernel
def add_tree(ensemble: Ensemble, tree: int, data: TrainingSet, chosen: NDArray[np.int64]) -> None:
    """Grow one tree on the `chosen` columns, and add it to the scores."""
    size, outputs = data.scores.shape
    gradients, sums = np.empty((size, 2 * outputs), np.float32), np.empty((2, 2 * outputs))
    _gradients(data, gradients)
    rows, spare = np.arange(size), np.empty(size, np.int64)
    nodes = _Nodes(
        np.zeros((N_NODES, 2), np.int64),
        np.zeros((N_NODES, len(chosen), N_BINS, 2 * outputs), np.float32),
        np.zeros(N_NODES),
        np.zeros((N_NODES, 2), np.int64),
    )
    bounds, histograms, values = nodes.bounds, nodes.histograms, ensemble.values[tree]
    bounds[0, 1], count = size, 1
    _fill(histograms[0], data.bins, chosen, gradients, rows)
    _find_split(nodes, 0, sums, values[0])
    while count < N_NODES and nodes.gains.max() > 1e-4:
        parent = nodes.gains.argmax()
        column, last_bin = chosen[nodes.splits[parent, 0]], nodes.splits[parent, 1]
        start, stop = bounds[parent, 0], bounds[parent, 1]
        ensemble.columns[tree, parent], ensemble.children[tree, parent] = data.sources[column], count
        ensemble.thresholds[tree, parent], nodes.gains[parent] = data.edges[column, last_bin], 0
        middle = start + _partition(rows[start:stop], spare, data.bins, column, last_bin)
        bounds[count, 0], bounds[count, 1], bounds[count + 1, 0], bounds[count + 1, 1] = start, middle, middle, stop
        smaller, larger = (count, count + 1) if middle - start < stop - middle else (count + 1, count)
        _fill(histograms[smaller], data.bins, chosen, gradients, rows[bounds[smaller, 0] : bounds[smaller, 1]])
        _subtract(histograms[parent].ravel(), histograms[smaller].ravel(), histograms[larger].ravel())
        for node in range(count, count + 2):
            _find_split(nodes, node, sums, values[node])
        count += 2
    for node in range(count):
        if ensemble.children[tree, node] == LEAF:
            for row in rows[bounds[node, 0] : bounds[node, 1]]:
                for output in range(outputs):
                    data.scores[row, output] += values[node, output]


@noalloc_kernel
def _gradients(data: TrainingSet, gradients: NDArray[np.float32]) -> None:
    size, outputs = data.scores.shape
    for row in range(size):
        total, largest = np.float32(0), np.float32(0 if outputs == 1 else -np.inf)
        for output in range(outputs):
            largest = max(largest, data.scores[row, output])
        for output in range(outputs):
            gradients[row, 2 * output] = np.exp(data.scores[row, output] - largest)
            total += gradients[row, 2 * output]
        if outputs == 1:
            total += np.exp(-largest)
        for output in range(outputs):
            proba, weight = gradients[row, 2 * output] / total, data.weights[row]
            gradients[row, 2 * output] = weight * ((data.groups[row] == output + (outputs == 1)) - proba)
            gradients[row, 2 * output + 1] = weight * proba * (1 - proba)


@noalloc_kernel
def _fill(
    histogram: NDArray[np.float32],
    bins: NDArray[np.uint8],
    chosen: NDArray[np.int64],
    gradients: NDArray[np.float32],
    rows: NDArray[np.int64],
) -> None:
    # Unsigned indices spare the test for a negative one.
    for signed in rows:
        row = np.uint64(signed)
        if gradients.shape[1] == 2:
            gradient, hessian = gradients[row, 0], gradients[row, 1]
            for column in range(len(chosen)):
                place = bins[row, np.uint64(chosen[column])]
                histogram[column, place, 0] += gradient
                histogram[column, place, 1] += hessian
        else:
            for column in range(len(chosen)):
                place = bins[row, np.uint64(chosen[column])]
                for item in range(gradients.shape[1]):
                    histogram[column, place, item] += gradients[row, item]


@noalloc_kernel
def _subtract(whole: NDArray[np.float32], part: NDArray[np.float32], rest: NDArray[np.float32]) -> None:
    for index in range(len(whole)):
        rest[index] = whole[index] - part[index]


@noalloc_kernel
def _find_split(nodes: _Nodes, node: int, sums: NDArray[np.float64], value: NDArray[np.float32]) -> None:
    """Write the node's value as a leaf, and its best split."""
    histogram, total, left = nodes.histograms[node], sums[0], sums[1]
    total[:] = 0
    for place in range(N_BINS):
        for item in range(len(total)):
            total[item] += histogram[0, place, item]
    unsplit = 0.0
    for output in range(len(value)):
        step = total[2 * output] / (max(total[2 * output + 1], 0.0) + L2)
        value[output] = LEARNING_RATE * min(max(step, -10.0), 10.0)
        unsplit += step * total[2 * output]

    best = 0.0
    for column in range(len(histogram)):
        left[:] = 0
        for place in range(N_BINS - 1):
            if histogram[column, place, 1] == 0:
                continue
            gain, left_hessian, right_hessian = -unsplit, 0.0, 0.0
            for output in range(len(value)):
                gradient = left[2 * output] = left[2 * output] + histogram[column, place, 2 * output]
                hessian = left[2 * output + 1] = left[2 * output + 1] + histogram[column, place, 2 * output + 1]
                rest = max(total[2 * output + 1] - hessian, 0.0)
                gain += gradient**2 / (max(hessian, 0.0) + L2) + (total[2 * output] - gradient) ** 2 / (rest + L2)
                left_hessian, right_hessian = left_hessian + hessian, right_hessian + rest
            if gain > best and min(left_hessian, right_hessian) > MIN_HESSIAN:
                best, nodes.splits[node, 0], nodes.splits[node, 1] = gain, column, place
    nodes.gains[node] = best


@noalloc_kernel
def _partition(
    rows: NDArray[np.int64], spare: NDArray[np.int64], bins: NDArray[np.uint8], column: int, last: int
) -> int:
    """Move the rows whose bin is at most `last` to the front, keeping their order, and return how many they are."""
    left = right = 0
    for row in rows:
        goes_left = bins[np.uint64(row), column] <= last
        rows[left] = spare[right] = row
        left, right = left + goes_left, right + (not goes_left)
    for index in range(right):
        rows[left + index] = spare[index]
    return left
