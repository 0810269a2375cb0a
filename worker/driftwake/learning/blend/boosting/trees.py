"""The boosted trees: regression trees with a vector in each leaf, and the leaves that rows reach."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.jit import inline_kernel
from driftwake.learning.simd import broadcast, load, store, where

N_TREES = 50
N_LEAVES = 10
N_NODES = 2 * N_LEAVES - 1
LEAF = 0
"""In `Ensemble.children`."""
ROWS_AT_ONCE = 16
"""The rows that go through a tree together, one in each lane of a vector."""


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


def new_ensemble(intercepts: NDArray[np.float32], groups: NDArray[np.int64]) -> Ensemble:
    """One whose trees add nothing yet. With no intercepts it has no trees."""
    shape = N_TREES if len(intercepts) else 0, N_NODES
    values = np.zeros((*shape, len(intercepts)), np.float32)
    return Ensemble(
        np.zeros(shape, np.int64), np.zeros(shape, np.float32), np.zeros(shape, np.int64), values, intercepts, groups
    )


@inline_kernel
def find_leaves(ensemble: Ensemble, table: NDArray[np.float32], leaves: NDArray[np.int32]) -> None:
    """Write the leaves, trees × ROWS_AT_ONCE, that the rows of a table of columns × ROWS_AT_ONCE reach.

    A child comes after its parent, so one pass over the nodes moves every row to its leaf.
    """
    for tree in range(len(ensemble.children)):
        nodes = broadcast(np.int32(0), ROWS_AT_ONCE)
        for node in range(N_NODES):
            child = ensemble.children[tree, node]
            if child != LEAF:
                above = load(table, (ensemble.columns[tree, node], 0), ROWS_AT_ONCE) > ensemble.thresholds[tree, node]
                nodes = where(nodes == node, where(above, child + 1, broadcast(np.int32(child), ROWS_AT_ONCE)), nodes)
        store(leaves, (tree, 0), nodes)
