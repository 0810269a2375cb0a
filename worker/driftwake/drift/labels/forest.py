"""A small random forest on binned features, whose every prediction is out of bag.

A hash of an example's stream index says which trees may train on it, and only the others predict it. So old and new
examples get equally good predictions, and their residuals can be compared.
"""

from functools import cache
from itertools import chain
from math import ceil, log
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.labels.bins import N_BINS
from driftwake.learning import simd
from driftwake.learning.intrinsics import aligned_zeros, lowest_bit, popcount
from driftwake.learning.jit import compact_kernel, inline_kernel

N_TREES, MAX_NODES = 12, 127
_IN_BAG = 5
"""The trees that train on one example."""
_BAG_RING = (2**_IN_BAG - 1) * (2**N_TREES + 1)
"""Bit n is set if the tree n places after an example's first trains on it, twice round the ring."""
_LEAVES = 64
_TREE_LANES = 16
"""N_TREES, rounded up for SIMD."""
_MIN_LEAF = 4
_FEATURE_SHARE, _FEATURES_TRIED = 0.75, 48
_SHRINKAGE = 6.0
"""A node's distribution is shrunk towards its parent's by so many pseudo-examples."""
_SPLIT_COST, _CATEGORY_COST = 3.0, 0.35
"""The log-likelihood that a split must gain, and what chance adds to it for each category that is sorted."""


class Forest(NamedTuple):
    """Trees × nodes. A node's children lie side by side, after it."""

    features: NDArray[np.int16]
    masks: NDArray[np.uint64]
    """The bins that go to the second child."""
    children: NDArray[np.int16]
    """The first child, or 0 in a leaf."""
    proba: NDArray[np.float32]
    """Trees × nodes × classes."""


def new_forest(classes: int) -> Forest:
    shape = N_TREES, MAX_NODES
    integers = np.zeros(shape, np.int16), np.zeros(shape, np.uint64), np.zeros(shape, np.int16)
    return Forest(*integers, np.zeros((*shape, classes), np.float32))


@inline_kernel
def _mix(number: int) -> int:
    """A hash of 31 bits."""
    mixed = np.uint64(number) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return int(np.int64(mixed >> np.uint64(33)))


@inline_kernel
def _first_tree(index: int) -> int:
    """The first of the trees that train on the example with this stream index. The others follow it in a ring."""
    return int(np.uint32(_mix(index)) % np.uint32(N_TREES))


class Predictor:
    """A forest as bit vectors, so that prediction has no branches (the QuickScorer method).

    Each leaf of a tree is one bit. A feature's bin rules out some leaves, and the one that no feature rules out is hit.
    """

    def __init__(self, forest: Forest, width: int) -> None:
        self._possible = aligned_zeros((width, N_BINS, _TREE_LANES), np.int64)
        self._possible[:] = -1
        self._leaves = np.zeros((N_TREES, _LEAVES, forest.proba.shape[2]), np.float32)
        numbers, below = np.full((N_TREES, MAX_NODES), -1), np.zeros((N_TREES, MAX_NODES), np.int64)
        _number_leaves(forest.features, forest.masks.view(np.int64), forest.children, numbers, below, self._possible)
        trees, nodes = np.nonzero((numbers >= 0) & (forest.children == 0))
        self._leaves[trees, numbers[trees, nodes]] = forest.proba[trees, nodes] / np.float32(N_TREES - _IN_BAG)

    def predict(self, codes: NDArray[np.uint8], first: int) -> NDArray[np.float32]:
        """Rows × classes, from `codes`, rows × features. Row 0 has the stream index `first`."""
        proba = np.zeros((len(codes), self._leaves.shape[2]), np.float32)
        _predict(self._possible, self._leaves, codes, first, np.empty(_TREE_LANES, np.int64), proba)
        return proba


@compact_kernel
def _number_leaves(
    features: NDArray[np.int16],
    masks: NDArray[np.int64],
    children: NDArray[np.int16],
    numbers: NDArray[np.int64],
    below: NDArray[np.int64],
    possible: NDArray[np.int64],
) -> None:
    """Number the leaves, and clear in `possible`, features × bins × trees, the bits of those that a bin rules out."""
    for tree in range(N_TREES):
        numbers[tree, 0] = last = 0
        for node in range(MAX_NODES):
            child = children[tree, node]
            if child and numbers[tree, node] >= 0:
                last += last < _LEAVES - 1
                numbers[tree, child], numbers[tree, child + 1] = numbers[tree, node], last
        for node in range(MAX_NODES - 1, -1, -1):
            child, number = children[tree, node], numbers[tree, node]
            if child and number >= 0:
                left, right = below[tree, child], below[tree, child + 1]
                below[tree, node], feature, mask = left | right, features[tree, node], masks[tree, node]
                for code in range(N_BINS):
                    possible[feature, code, tree] &= ~(left if mask >> code & 1 else right)
            elif 0 <= number < _LEAVES - 1:  # The last bit is never cleared, so that a damaged tree hits some leaf.
                below[tree, node] = 1 << number


@compact_kernel
def _predict(
    possible: NDArray[np.int64],
    leaves: NDArray[np.float32],
    codes: NDArray[np.uint8],
    first: int,
    hit: NDArray[np.int64],
    proba: NDArray[np.float32],
) -> None:
    for row in range(codes.shape[0]):
        left, tree = simd.broadcast(np.int64(-1), _TREE_LANES), _first_tree(first + row) + _IN_BAG - 1
        for feature in range(codes.shape[1]):
            left = left & simd.load(possible, (feature, codes[row, feature], 0), _TREE_LANES)
        simd.store(hit, 0, left)
        for _ in range(N_TREES - _IN_BAG):
            tree = tree + 1 - N_TREES * (tree + 1 >= N_TREES)
            leaf = np.uint64(lowest_bit(hit[np.uint64(tree)]))
            for label in range(proba.shape[1]):
                proba[row, label] += leaves[np.uint64(tree), leaf, label]


def fit(
    codes: NDArray[np.uint8],
    is_category: NDArray[np.bool_],
    labels: NDArray[np.int16],
    classes: int,
    rows: NDArray[np.intp],
    first: int,
) -> Forest:
    """A forest of these rows of `codes`, rows × features. Row 0 has the stream index `first`."""
    forest, width = new_forest(classes), codes.shape[1]
    forest.proba[:, 0] = 1 / classes
    cells = np.add(codes.T, labels.view(np.uint16) * N_BINS, order="C")
    tried = ceil(min(_FEATURE_SHARE, _FEATURES_TRIED / max(width, 1)) * width)
    # Indices are unsigned, which spares numba its test for negative ones.
    data = cells, is_category, labels.view(np.uint16), rows.astype(np.uint32), _n_log_n(len(rows) >> 14)
    bags = np.empty(len(rows), np.uint8), np.empty(len(rows), np.uint32)
    scratch = *bags, aligned_zeros((classes * N_BINS,), np.uint32), aligned_zeros((2, N_BINS), np.uint32)
    for tree in range(N_TREES):
        nodes = forest.features[tree], forest.masks[tree].view(np.int64), forest.children[tree], forest.proba[tree]
        totals = np.zeros((MAX_NODES, classes + 2), np.uint32), np.zeros((4, MAX_NODES))
        arrays: tuple[Any, ...] = *nodes, *data, *scratch, *totals
        _grow(tree, first, tried, *arrays)
    return forest


@cache
def _n_log_n(blocks: int) -> NDArray[np.float64]:
    """n log n for the counts in so many blocks of 2¹⁴, and one more. NumPy's own logarithm varies with the CPU."""
    size = (blocks + 1) << 14
    return np.fromiter(chain([0.0], map(log, range(1, size))), np.float64, size) * np.arange(size, dtype=np.float64)


_START, _STOP = -2, -1
"""The columns of `counts`, after those of the classes, that bound a node's rows in the bag."""
_ENTROPY, _GAIN, _KEY, _LIKELIHOOD = range(4)
"""The rows of `reals`: two by node, and two by bin for the split in hand."""
_SIZE, _ORDER = range(2)
"""The rows of `bins`, for the split in hand."""


@compact_kernel
def _grow(
    tree: int,
    first: int,
    tried: int,
    features: NDArray[np.int16],
    masks: NDArray[np.int64],
    children: NDArray[np.int16],
    proba: NDArray[np.float32],
    cells: NDArray[np.uint16],
    is_category: NDArray[np.bool_],
    labels: NDArray[np.uint16],
    rows: NDArray[np.uint32],
    n_log_n: NDArray[np.float64],
    first_trees: NDArray[np.uint8],
    bag: NDArray[np.uint32],
    histogram: NDArray[np.uint32],
    bins: NDArray[np.uint32],
    counts: NDArray[np.uint32],
    reals: NDArray[np.float64],
) -> None:
    """Grow one tree, splitting the leaf with the most entropy first, and prune the branches that gained too little.

    Pruning afterwards keeps a split that is of use only together with the next, as in XOR. `cells`, features × rows,
    holds each value's place in `histogram`, which is by class and then by bin. Tree 0 fills `first_trees`.
    """
    width, length = cells.shape
    size, nodes, filled, node = 0, 1, 0, 0
    for index in range(rows.shape[0]):
        if tree == 0:
            first_trees[index] = _first_tree(first + rows[index])
        bag[np.uint64(size)] = rows[index]
        size += _BAG_RING >> tree + N_TREES - first_trees[index] & 1
    counts[0, _STOP] = size
    while True:
        for child in range(filled, nodes):
            start, stop = np.int64(counts[child, _START]), np.int64(counts[child, _STOP])
            for index in range(start, stop):
                counts[child, labels[bag[index]]] += 1
            entropy, prior = n_log_n[stop - start], _SHRINKAGE if child else 1.0
            for label in range(proba.shape[1]):
                proba[child, label] = (counts[child, label] + prior * proba[node, label]) / (stop - start + prior)
                entropy -= n_log_n[counts[child, label]]
            reals[_ENTROPY, child] = entropy
        filled, entropy = nodes, 0.0
        for leaf in range(nodes):
            if reals[_ENTROPY, leaf] > entropy:
                node, entropy = leaf, reals[_ENTROPY, leaf]
        if nodes == MAX_NODES or entropy <= 2 * _SPLIT_COST:
            break
        start, stop, reals[_ENTROPY, node] = np.int64(counts[node, _START]), np.int64(counts[node, _STOP]), 0.0
        best, seed = -np.inf, _mix(((first + length) * N_TREES + tree) * 256 + node)
        pivot = int(labels[bag[start + seed % (stop - start)]])
        for turn in range(tried):
            feature = np.uint32((seed + turn) % width)
            for index in range(start, stop):
                histogram[cells[feature, bag[index]]] += 1
            sort_by = pivot if is_category[feature] else -1
            gain, mask = _best_split(histogram, counts, node, sort_by, n_log_n, bins, reals)
            if gain > best:
                best, features[node], masks[node] = gain, feature, mask
        if best > -np.inf:
            reals[_GAIN, node], children[node] = entropy + best - _SPLIT_COST, nodes
            feature, mask, middle = np.uint32(features[node]), ~masks[node], start
            for index in range(start, stop):
                row = bag[index]
                bag[index], bag[np.uint64(middle)] = bag[np.uint64(middle)], row
                middle += mask >> (cells[feature, row] & N_BINS - 1) & 1
            counts[nodes, _START], counts[nodes, _STOP] = start, middle
            counts[nodes + 1, _START], counts[nodes + 1, _STOP] = middle, stop
            nodes += 2
    for node in range(nodes - 1, -1, -1):
        child = children[node]
        if child:
            reals[_GAIN, node] += reals[_GAIN, child] + reals[_GAIN, child + 1]
            if reals[_GAIN, node] <= 0:
                reals[_GAIN, node], children[node] = 0.0, 0


@inline_kernel
def _best_split(
    histogram: NDArray[np.uint32],
    counts: NDArray[np.uint32],
    node: int,
    pivot: int,
    n_log_n: NDArray[np.float64],
    bins: NDArray[np.uint32],
    reals: NDArray[np.float64],
) -> tuple[float, int]:
    """The best split's log-likelihood, less what chance adds, and its mask. It leaves `histogram` zeroed.

    Bins are taken in their own order or, with a `pivot`, in that of their share of this class.
    """
    classes, total = counts.shape[1] - 2, np.int64(counts[node, _STOP] - counts[node, _START])
    sizes = simd.load(histogram, 0, N_BINS)
    for label in range(1, classes):
        sizes += simd.load(histogram, label * N_BINS, N_BINS)
    simd.store(bins, (_SIZE, 0), sizes)
    simd.store(reals, (_LIKELIHOOD, 0), simd.broadcast(0.0, N_BINS))
    occupied = unplaced = simd.bits(sizes > 0)
    used = popcount(occupied)
    if pivot >= 0:
        shares = simd.to_float(simd.load(histogram, pivot * N_BINS, N_BINS), np.float64)
        keys = (shares + _SHRINKAGE * counts[node, pivot] / total) / (simd.to_float(sizes, np.float64) + _SHRINKAGE)
        simd.store(reals, (_KEY, 0), keys)
    for slot in range(used):
        code, rank = lowest_bit(unplaced), slot
        if pivot >= 0:  # Counting the smaller keys has no branches, and beats sorting so few.
            keys, key = simd.load(reals, (_KEY, 0), N_BINS), reals[_KEY, np.uint64(code)]
            rank = popcount(occupied & (simd.bits(keys < key) | simd.bits(keys == key) & ~unplaced))
        bins[_ORDER, np.uint64(rank)], unplaced = code, unplaced & unplaced - 1
    present = 0
    for label in range(classes):
        count, left = counts[node, label], 0
        if count:
            present += 1
            for slot in range(used):
                cell = np.uint32(label * N_BINS + bins[_ORDER, slot])
                left, histogram[cell] = left + histogram[cell], 0
                reals[_LIKELIHOOD, slot] += n_log_n[np.uint32(left)] + n_log_n[np.uint32(count - left)]
    best, left, taken, mask = -np.inf, 0, 0, 0
    for slot in range(used):
        code = bins[_ORDER, slot]
        left, taken = left + bins[_SIZE, code], taken | (1 << code if pivot >= 0 else (2 << code) - 1)
        likelihood = reals[_LIKELIHOOD, slot] - n_log_n[np.uint32(left)] - n_log_n[np.uint32(total - left)]
        if (left >= _MIN_LEAF) & (total - left >= _MIN_LEAF) & (likelihood > best):
            best, mask = likelihood, ~taken
    return best - (present - 2) / 2 - (_CATEGORY_COST * (used - 2) if pivot >= 0 else 0.0), mask
