"""A small random forest on binned features, whose every prediction is out of bag.

A hash of an example's stream index says which trees may train on it, and only the others predict it. So old and new
examples get equally good predictions, and their residuals can be compared.
"""

from math import log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.jit import inline_kernel, kernel, noalloc_kernel

N_TREES, MAX_NODES = 12, 127
_IN_BAG = 5
"""The trees that train on one example."""
_BINS = 64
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
def in_mask(mask: np.uint64, code: int) -> int:
    """1 if a bin is in a set of bins, else 0."""
    return int(np.int64((mask >> np.uint64(code)) & np.uint64(1)))


@noalloc_kernel
def predict(forest: Forest, codes: NDArray[np.uint8], first: int, proba: NDArray[np.float32]) -> None:
    """Fill `proba`, rows × classes, from `codes`, rows × features. Row 0 has the stream index `first`."""
    features, masks, children, leaves = forest
    for row in range(len(codes)):
        proba[row] = 0
        offset = _mix(first + row) % N_TREES
        for turn in range(_IN_BAG, N_TREES):
            tree, node = (offset + turn) % N_TREES, 0
            while children[tree, node]:
                node = children[tree, node] + in_mask(masks[tree, node], codes[row, features[tree, node]])
            for label in range(proba.shape[1]):
                proba[row, label] += leaves[tree, node, label] / np.float32(N_TREES - _IN_BAG)


@kernel
def fit(
    forest: Forest,
    codes: NDArray[np.uint8],
    is_category: NDArray[np.bool_],
    labels: NDArray[np.int16],
    rows: NDArray[np.intp],
    first: int,
) -> None:
    """Fill a new forest from these rows of `codes`."""
    n_log_n = np.zeros(len(rows) + 1)
    for count in range(1, len(n_log_n)):
        n_log_n[count] = count * log(count)
    bag = np.empty(len(rows), np.int64)
    for tree in range(N_TREES):
        size = 0
        for row in rows:
            bag[size] = row
            size += (tree + N_TREES - _mix(first + row) % N_TREES) % N_TREES < _IN_BAG
        _grow(forest, tree, codes, is_category, labels, bag[:size], n_log_n, first + len(codes))


@kernel
def _grow(
    forest: Forest,
    tree: int,
    codes: NDArray[np.uint8],
    is_category: NDArray[np.bool_],
    labels: NDArray[np.int16],
    bag: NDArray[np.int64],
    n_log_n: NDArray[np.float64],
    seed: int,
) -> None:
    """Grow one tree, splitting the leaf with the most entropy first, and prune the branches that gained too little.

    Pruning afterwards keeps a split that is of use only together with the next, as in XOR.
    """
    classes, width = forest.proba.shape[2], codes.shape[1]
    starts, stops = np.zeros(MAX_NODES, np.int64), np.zeros(MAX_NODES, np.int64)
    counts, entropies, gains = np.zeros((MAX_NODES, classes), np.int32), np.zeros(MAX_NODES), np.zeros(MAX_NODES)
    histogram, scratch = np.zeros((_BINS, classes), np.int32), np.zeros((4, _BINS))
    stops[0], nodes = len(bag), 1
    forest.proba[tree, 0] = 1 / classes
    entropies[0] = _fill_node(forest.proba[tree], counts, 0, 0, labels, bag, n_log_n)
    share = min(_FEATURE_SHARE, _FEATURES_TRIED / max(width, 1))
    while nodes < MAX_NODES:
        node = 0
        for leaf in range(nodes):
            node = leaf if entropies[leaf] > entropies[node] else node
        if entropies[node] <= 2 * _SPLIT_COST:
            break
        rows, best, node_seed = bag[starts[node] : stops[node]], -np.inf, _mix((seed * N_TREES + tree) * 256 + node)
        for turn in range(width):
            feature = (node_seed + turn) % width
            if turn < share * width:
                for row in rows:
                    histogram[codes[row, feature], labels[row]] += 1
                pivot = labels[rows[node_seed % len(rows)]] if is_category[feature] else -1
                gain, mask = _best_split(histogram, counts[node], pivot, n_log_n, scratch)
                if gain > best:
                    best, forest.features[tree, node], forest.masks[tree, node] = gain, feature, mask
        if best > -np.inf:
            gains[node], forest.children[tree, node] = entropies[node] + best - _SPLIT_COST, nodes
            middle = starts[node] + _partition(rows, codes, forest.features[tree, node], forest.masks[tree, node])
            starts[nodes], stops[nodes], starts[nodes + 1], stops[nodes + 1] = starts[node], middle, middle, stops[node]
            for child in range(nodes, nodes + 2):
                own = bag[starts[child] : stops[child]]
                entropies[child] = _fill_node(forest.proba[tree], counts, child, node, labels, own, n_log_n)
            nodes += 2
        entropies[node] = 0
    for node in range(nodes - 1, -1, -1):
        child = forest.children[tree, node]
        if child:
            gains[node] += gains[child] + gains[child + 1]
            if gains[node] <= 0:
                gains[node], forest.children[tree, node] = 0, 0


@noalloc_kernel
def _fill_node(
    proba: NDArray[np.float32],
    counts: NDArray[np.int32],
    node: int,
    parent: int,
    labels: NDArray[np.int16],
    rows: NDArray[np.int64],
    n_log_n: NDArray[np.float64],
) -> float:
    """Set a node's class counts and distribution, and return the entropy of its rows, in nats for them all."""
    for row in rows:
        counts[node, labels[row]] += 1
    entropy, prior = n_log_n[len(rows)], _SHRINKAGE if node else 1.0
    for label in range(counts.shape[1]):
        proba[node, label] = (counts[node, label] + prior * proba[parent, label]) / (len(rows) + prior)
        entropy -= n_log_n[counts[node, label]]
    return float(entropy)


@noalloc_kernel
def _best_split(
    histogram: NDArray[np.int32],
    totals: NDArray[np.int32],
    pivot: int,
    n_log_n: NDArray[np.float64],
    scratch: NDArray[np.float64],
) -> tuple[float, np.uint64]:
    """The best split's log-likelihood, less what chance adds, and its mask. It leaves `histogram` zeroed.

    Bins are taken in their own order or, with a `pivot`, in that of their share of this class.
    """
    order, keys, sizes, likelihoods = scratch[0], scratch[1], scratch[2], scratch[3]
    used, total, present = 0, 0, 0
    for count in totals:
        total, present = total + count, present + (count > 0)
    for code in range(_BINS):
        size = 0
        for label in range(len(totals)):
            size += histogram[code, label]
        if size:
            key = (
                code
                if pivot < 0
                else (histogram[code, pivot] + _SHRINKAGE * totals[pivot] / total) / (size + _SHRINKAGE)
            )
            slot = used
            while slot and keys[slot - 1] > key:
                order[slot], keys[slot], slot = order[slot - 1], keys[slot - 1], slot - 1
            order[slot], keys[slot], sizes[code], likelihoods[used], used = code, key, size, 0, used + 1
    for label in range(len(totals)):
        left = 0
        for slot in range(used if totals[label] else 0):
            left += histogram[int(order[slot]), label]
            histogram[int(order[slot]), label] = 0
            likelihoods[slot] += n_log_n[left] + n_log_n[totals[label] - left]
    best, left, taken, mask = -np.inf, 0, np.uint64(0), np.uint64(0)
    for slot in range(used):
        code = int(order[slot])
        left, bit = left + int(sizes[code]), np.uint64(1) << np.uint64(code)
        taken |= bit if pivot >= 0 else bit | (bit - np.uint64(1))
        likelihood = likelihoods[slot] - n_log_n[left] - n_log_n[total - left]
        if min(left, total - left) >= _MIN_LEAF and likelihood > best:
            best, mask = likelihood, ~taken
    return best - (present - 2) / 2 - (_CATEGORY_COST * (used - 2) if pivot >= 0 else 0.0), mask


@noalloc_kernel
def _partition(rows: NDArray[np.int64], codes: NDArray[np.uint8], feature: int, mask: np.uint64) -> int:
    """Move the rows whose bin is not in `mask` to the front, and return their number."""
    front = 0
    for index in range(len(rows)):
        row = rows[index]
        rows[index], rows[front] = rows[front], row
        front += 1 - in_mask(mask, codes[row, feature])
    return front
