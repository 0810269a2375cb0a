"""Grows one boosted tree, leaf by leaf from histograms, to a Newton step of log loss."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.blend.bins import N_BINS
from driftwake.learning.blend.boosting.training_set import TrainingSet
from driftwake.learning.blend.boosting.trees import LEAF, N_NODES, Ensemble
from driftwake.learning.intrinsics import aligned_zeros, lowest_bit
from driftwake.learning.jit import inline_kernel, noalloc_kernel
from driftwake.learning.simd import bits, broadcast, load, store, where

LEARNING_RATE = 0.14
L2 = 8.0
"""Added to a leaf's sum of Hessians."""
MIN_HESSIAN = 0.01
"""The least sum of Hessians on either side of a split."""

_LANES = 8
_COLUMNS_AT_ONCE = 4


class _Workspace(NamedTuple):
    """Scratch arrays for growing one tree. An item is the gradient or the Hessian of one output."""

    gradients: NDArray[np.float32]
    """Examples × items."""
    rows: NDArray[np.uint32]
    """The examples, with each node's contiguous."""
    spare: NDArray[np.uint32]
    bounds: NDArray[np.int64]
    """By node: where its examples start and stop in `rows`."""
    histograms: NDArray[np.float32]
    """Nodes × chosen columns × bins × items."""
    sums: NDArray[np.float64]
    """Items × bins: one column's cumulative sums."""
    totals: NDArray[np.float64]
    """By item: its sum over one node."""
    cut_gains: NDArray[np.float64]
    """By bin: the gain of splitting one column after it."""
    gains: NDArray[np.float64]
    """By node: the gain of its best split."""
    splits: NDArray[np.int64]
    """By node: that split's column among the chosen, and its last bin that goes left."""


def add_tree(ensemble: Ensemble, tree: int, data: TrainingSet, chosen: NDArray[np.int64]) -> None:
    """Grow one tree on the `chosen` columns, and add it to the scores."""
    size, outputs = data.scores.shape
    items = 2 if outputs == 1 else -(-2 * outputs // _LANES) * _LANES
    width = -(-len(chosen) // _COLUMNS_AT_ONCE) * _COLUMNS_AT_ONCE
    workspace = _Workspace(
        gradients=np.zeros((size, items), np.float32),
        rows=np.arange(size, dtype=np.uint32),
        spare=np.empty(size, np.uint32),
        bounds=np.zeros((N_NODES, 2), np.int64),
        histograms=aligned_zeros((N_NODES, width, N_BINS, items), np.float32),
        sums=np.empty((items, N_BINS)),
        totals=np.empty(items),
        cut_gains=np.empty(N_BINS),
        gains=np.zeros(N_NODES),
        splits=np.zeros((N_NODES, 2), np.int64),
    )
    _write_gradients(data.scores, data.groups, data.weights, workspace.gradients)
    nodes = ensemble.columns[tree], ensemble.thresholds[tree], ensemble.children[tree], ensemble.values[tree]
    _grow(*nodes, np.ascontiguousarray(data.bins.T), data.edges, data.sources, data.scores, chosen, workspace)


@noalloc_kernel
def _write_gradients(
    scores: NDArray[np.float32], groups: NDArray[np.int64], weights: NDArray[np.float32], gradients: NDArray[np.float32]
) -> None:
    size, outputs = scores.shape
    one = np.float32(1)
    if outputs == 1:
        # Flat, and apart from the calls of exp, the second loop is vectorised.
        logits, pairs = scores.reshape(size), gradients.reshape(2 * size)
        for row in range(size):
            pairs[2 * row] = np.exp(-abs(logits[row]))
        for row in range(size):
            odds, weight = pairs[2 * row], weights[row]
            proba = (one if logits[row] > 0 else odds) / (one + odds)
            pairs[2 * row], pairs[2 * row + 1] = weight * ((groups[row] == 1) - proba), weight * proba * (1 - proba)
        return
    for row in range(size):
        total, largest = np.float32(0), scores[row, 0]
        for output in range(outputs):
            largest = scores[row, output] if scores[row, output] > largest else largest
        for output in range(outputs):
            gradients[row, 2 * output] = np.exp(scores[row, output] - largest)
            total += gradients[row, 2 * output]
        for output in range(outputs):
            proba, weight = gradients[row, 2 * output] / total, weights[row]
            gradients[row, 2 * output] = weight * ((groups[row] == output) - proba)
            gradients[row, 2 * output + 1] = weight * proba * (1 - proba)


@noalloc_kernel
def _grow(
    columns: NDArray[np.int64],
    thresholds: NDArray[np.float32],
    children: NDArray[np.int64],
    values: NDArray[np.float32],
    bins: NDArray[np.uint8],
    edges: NDArray[np.float32],
    sources: NDArray[np.int64],
    scores: NDArray[np.float32],
    chosen: NDArray[np.int64],
    workspace: _Workspace,
) -> None:
    """Grow a tree's nodes, always splitting the leaf that gains most. `bins` is columns × examples."""
    rows, bounds, gains, histograms = workspace.rows, workspace.bounds, workspace.gains, workspace.histograms
    bounds[0, 1], count, parent, smaller = len(rows), 1, 0, 0
    while True:
        # The last two leaves are not split, and the histogram of one column gives their values.
        needed = chosen if count < N_NODES else chosen[:1]
        _fill(histograms[smaller], bins, needed, workspace.gradients, rows[bounds[smaller, 0] : bounds[smaller, 1]])
        if smaller:
            _subtract(histograms, parent, smaller, 2 * count - 3 - smaller, len(needed))
        for node in range(max(count - 2, 0), count):
            _find_split(workspace, node, len(needed), values[node])
        for node in range(count):
            parent = node if node == 0 or gains[node] > gains[parent] else parent
        if count == N_NODES or not gains[parent] > 1e-4:
            break
        column, last_bin = chosen[workspace.splits[parent, 0]], workspace.splits[parent, 1]
        start, stop = bounds[parent, 0], bounds[parent, 1]
        columns[parent], thresholds[parent], children[parent] = sources[column], edges[column, last_bin], count
        middle = start + _partition(rows[start:stop], workspace.spare, bins[column], last_bin)
        bounds[count, 0], bounds[count, 1], bounds[count + 1, 0], bounds[count + 1, 1] = start, middle, middle, stop
        gains[parent], smaller, count = 0, count + (middle - start >= stop - middle), count + 2
    for node in range(count):
        if children[node] == LEAF:
            own = rows[bounds[node, 0] : bounds[node, 1]]
            for output in range(scores.shape[1]):
                value = values[node, output]
                for index in range(len(own)):
                    scores[own[index], output] += value


@inline_kernel
def _fill(
    histogram: NDArray[np.float32],
    bins: NDArray[np.uint8],
    chosen: NDArray[np.int64],
    gradients: NDArray[np.float32],
    rows: NDArray[np.uint32],
) -> None:
    """Add the rows' gradients to a node's histogram. Four columns share a pass; the last one fills up its four."""
    last, items = len(chosen) - 1, gradients.shape[1]
    for column in range(0, len(chosen), _COLUMNS_AT_ONCE):
        a, b = bins[chosen[column]], bins[chosen[min(column + 1, last)]]
        c, d = bins[chosen[min(column + 2, last)]], bins[chosen[min(column + 3, last)]]
        sums = histogram[column]
        if items == 2:
            for index in range(len(rows)):
                row = rows[index]
                pair = load(gradients, (0, 2 * row), 2)
                for place in (a[row] + 0, b[row] + N_BINS, c[row] + 2 * N_BINS, d[row] + 3 * N_BINS):
                    store(sums, (0, 2 * place), load(sums, (0, 2 * place), 2) + pair)
            continue
        for index in range(len(rows)):
            row = rows[index]
            places = a[row] + 0, b[row] + N_BINS, c[row] + 2 * N_BINS, d[row] + 3 * N_BINS
            for item in range(0, items, _LANES):
                added = load(gradients, (row, item), _LANES)
                for place in places:
                    store(sums, (place, item), load(sums, (place, item), _LANES) + added)


@inline_kernel
def _subtract(histograms: NDArray[np.float32], whole: int, part: int, rest: int, width: int) -> None:
    for at in range(0, width * N_BINS * histograms.shape[3], N_BINS):
        difference = load(histograms, (whole, 0, 0, at), N_BINS) - load(histograms, (part, 0, 0, at), N_BINS)
        store(histograms, (rest, 0, 0, at), difference)


@inline_kernel
def _find_split(workspace: _Workspace, node: int, width: int, value: NDArray[np.float32]) -> None:
    """Write the node's value as a leaf, and its best split among the first `width` chosen columns."""
    histogram, totals, sums = workspace.histograms[node], workspace.totals, workspace.sums
    unsplit = best = 0.0
    for output in range(len(value)):
        gradient = hessian = 0.0
        for place in range(N_BINS):
            gradient += histogram[0, place, 2 * output]
            hessian += histogram[0, place, 2 * output + 1]
        totals[2 * output], totals[2 * output + 1] = gradient, hessian
        step = gradient / (max(hessian, 0.0) + L2)
        value[output] = LEARNING_RATE * min(max(step, -10.0), 10.0)
        unsplit += step * gradient

    for column in range(width):
        filled = 0
        for output in range(len(value)):
            gradient = hessian = 0.0
            for place in range(N_BINS):
                # An empty bin may hold what rounding left of a subtraction.
                counts = (histogram[column, place, 1] != 0) & (place < N_BINS - 1)
                filled |= counts << place
                gradient += histogram[column, place, 2 * output] * counts
                hessian += histogram[column, place, 2 * output + 1] * counts
                sums[2 * output, place], sums[2 * output + 1, place] = gradient, hessian
        for start in range(0, N_BINS, _LANES):
            gains = broadcast(-unsplit, _LANES)
            left_hessians = right_hessians = broadcast(0.0, _LANES)
            for output in range(len(value)):
                left, hessians = load(sums, (2 * output, start), _LANES), load(sums, (2 * output + 1, start), _LANES)
                right, rest = totals[2 * output] - left, totals[2 * output + 1] - hessians
                rest = where(rest > 0, rest, 0)
                gains += left * left / (where(hessians > 0, hessians, 0) + L2) + right * right / (rest + L2)
                left_hessians, right_hessians = left_hessians + hessians, right_hessians + rest
            allowed = (left_hessians > MIN_HESSIAN) & (right_hessians > MIN_HESSIAN)
            store(workspace.cut_gains, start, where(allowed, gains, 0))
        cuts = filled & bits(load(workspace.cut_gains, 0, N_BINS) > best)
        while cuts:
            place = lowest_bit(cuts)
            cuts &= cuts - 1
            if workspace.cut_gains[place] > best:
                best, workspace.splits[node, 0], workspace.splits[node, 1] = workspace.cut_gains[place], column, place
    workspace.gains[node] = best


@inline_kernel
def _partition(rows: NDArray[np.uint32], spare: NDArray[np.uint32], bins: NDArray[np.uint8], last: int) -> int:
    """Move the rows whose bin is at most `last` to the front, keeping their order, and return how many they are."""
    left = 0
    for index in range(len(rows)):
        row = rows[index]
        rows[np.uint64(left)] = spare[np.uint64(index - left)] = row
        left += bins[row] <= last
    right = rows[left:]
    for index in range(len(right)):
        right[index] = spare[index]
    return left
