"""The forest's trees: their nodes, the leaves that a row reaches, and the labels that a leaf counts."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.intrinsics import lowest_bit
from driftwake.learning.jit import inline_kernel
from driftwake.learning.minstd import new_random_state
from driftwake.learning.simd import bits, load

N_TREES = 20
MAX_NODES = 1023
LEAF_CLASSES = 4
"""A leaf counts this many classes at most, so a tree's size does not grow with the classes."""
LEAF = -1
"""In `Trees.columns`: the node is a leaf."""


class Trees(NamedTuple):
    """The nodes of all trees, as arrays of trees × nodes. The field names are snapshot keys.

    Node 0 is the root, and a right child follows its left one.
    """

    columns: NDArray[np.int32]
    """The column that the node splits on, or `LEAF`."""
    tests: NDArray[np.int64]
    """For categories, a bit for each that goes left. For a number, viewed as float64, the largest that goes left."""
    children: NDArray[np.int16]
    """The left child."""
    classes: NDArray[np.int16]
    """Trees × nodes × LEAF_CLASSES: the classes that a leaf counts. They take the places in order."""
    counts: NDArray[np.float32]
    """Trees × nodes × LEAF_CLASSES: their counts."""
    lasts: NDArray[np.int16]
    """The last label that reached the leaf since it was fitted, or -1."""
    random: NDArray[np.int64]
    """The state of the random generator that all trees share."""


class Search(NamedTuple):
    """Scratch arrays for finding the leaves that one row reaches."""

    numbers: NDArray[np.float64]
    """By feature: its number, or NaN."""
    categories: NDArray[np.int64]
    """By feature: the bit of its category, or 0."""
    leaves: NDArray[np.uint32]
    """By tree."""


def new_search(features: int) -> Search:
    """Scratch arrays for rows of so many features."""
    return Search(np.zeros(features), np.zeros(features, np.int64), np.zeros(N_TREES, np.uint32))


def new_trees(seed: int) -> Trees:
    """Trees that are each one empty leaf."""
    return Trees(
        columns=np.full((N_TREES, MAX_NODES), LEAF, np.int32),
        tests=np.zeros((N_TREES, MAX_NODES), np.int64),
        children=np.zeros((N_TREES, MAX_NODES), np.int16),
        classes=np.zeros((N_TREES, MAX_NODES, LEAF_CLASSES), np.int16),
        counts=np.zeros((N_TREES, MAX_NODES, LEAF_CLASSES), np.float32),
        lasts=np.zeros((N_TREES, MAX_NODES), np.int16),
        random=new_random_state(seed),
    )


@inline_kernel
def find_leaves(trees: Trees, categorical: NDArray[np.bool_], features: NDArray[np.float32], search: Search) -> None:
    """Write the leaf that the row reaches in each tree.

    The trees descend together, a level at a time, so their loads overlap and no branch depends on a node's test.
    """
    numbers, categories, leaves = search
    for feature in range(len(features)):
        numbers[feature] = np.nan if categorical[feature] else features[feature]
        categories[feature] = 1 << (np.int64(features[feature]) & 63) if categorical[feature] else 0
    descending = 0
    for root in range(N_TREES):
        leaves[root] = 0
        descending |= (trees.columns[root, 0] != LEAF) << root
    while descending:
        level, descending = descending, 0
        while level:
            tree = np.uint64(lowest_bit(level))
            level &= level - 1
            node = leaves[tree]
            column, test = np.uint32(trees.columns[tree, node]), trees.tests[tree, node]
            right = (categories[column] & ~test != 0) | (numbers[column] > np.int64(test).view(np.float64))
            leaves[tree] = child = np.uint32(trees.children[tree, node] + right)
            descending |= (trees.columns[tree, child] != LEAF) << np.int64(tree)


@inline_kernel
def count_label(classes: NDArray[np.int16], counts: NDArray[np.float32], label: int) -> None:
    """Count a label in a leaf. If the leaf is full, a new class replaces the rarest."""
    matches = bits(load(classes, 0, LEAF_CLASSES) == label)
    if matches:
        counts[lowest_bit(matches)] += 1
        return
    rarest = 0
    for other in range(1, LEAF_CLASSES):
        if counts[other] < counts[rarest]:
            rarest = other
    classes[rarest], counts[rarest] = label, 1
