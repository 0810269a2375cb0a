"""Fitting one tree to a sample of a window of binned examples."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.compiling import lean_kernel
from driftwake.learning.dela.experts import draw

BINS = 64
NODES = 1023
TALLIES = 4
"""A leaf counts this many classes at most, so a tree's size does not grow with the classes."""
LEAF = -1
SAMPLE = 4096
SMALLEST_LEAF = 2
TRIED_SHARE = 0.3
MOST_TRIED = 16
PROVEN = 2
LEAST_GAIN = 1.0


class Window(NamedTuple):
    """A ring of the last examples."""

    values: NDArray[np.float32]
    """Columns × examples."""
    bins: NDArray[np.uint8]
    """Columns × examples: how many of the column's edges lie below the value."""
    edges: NDArray[np.float32]
    """Columns × (BINS − 1), ascending."""
    labels: NDArray[np.int32]
    learned: NDArray[np.int64]


class Trees(NamedTuple):
    """Trees × nodes. Node 0 is the root, and a right child follows its left one."""

    columns: NDArray[np.int32]
    thresholds: NDArray[np.float32]
    """A value above it goes right."""
    children: NDArray[np.int16]
    classes: NDArray[np.int16]
    """× TALLIES."""
    counts: NDArray[np.float32]
    """× TALLIES."""
    lasts: NDArray[np.int16]
    random: NDArray[np.int64]


class Bench(NamedTuple):
    """Room to fit a tree in."""

    sample: NDArray[np.uint16]
    """Places in the window. A node's examples lie together."""
    targets: NDArray[np.uint32]
    spans: NDArray[np.int64]
    """Nodes × 2: each node's part of the sample."""
    histogram: NDArray[np.uint32]
    """For each bin, its examples in the low 16 bits and those of the target class in the high ones."""
    entropies: NDArray[np.float32]
    """n log n."""


def new_bench() -> Bench:
    sizes = np.arange(SAMPLE + 1)
    return Bench(
        np.zeros(SAMPLE, np.uint16),
        np.zeros(SAMPLE, np.uint32),
        np.zeros((NODES, 2), np.int64),
        np.zeros(BINS, np.uint32),
        (sizes * np.log(np.maximum(sizes, 1))).astype(np.float32),
    )


@lean_kernel
def tally(classes: NDArray[np.int16], counts: NDArray[np.float32], label: int) -> None:
    """Count a label in a leaf. A class that finds no room takes that of the rarest."""
    place = 0
    for other in range(TALLIES):
        if classes[other] == label:
            counts[other] += 1
            return
        if counts[other] < counts[place]:
            place = other
    classes[place], counts[place] = label, 1


@lean_kernel
def fit(trees: Trees, tree: int, window: Window, reach: int, bench: Bench) -> int:
    """Grow the tree afresh, level by level, on a bootstrap of the last `reach` examples. Returns the work it took."""
    sample, spans, length = bench.sample, bench.spans, len(window.labels)
    reach = min(reach, length, window.learned[0])
    size = min(reach, SAMPLE)
    for index in range(size):
        sample[index] = (window.learned[0] - 1 - draw(trees.random, reach)) & (length - 1)
    spans[0, 0], spans[0, 1] = 0, size
    nodes, work = 1, 0
    for node in range(NODES):
        trees.columns[tree, node] = LEAF
        for place in range(TALLIES):
            trees.classes[tree, node, place], trees.counts[tree, node, place] = 0, 0
        if node >= nodes:
            continue
        start, end = spans[node, 0], spans[node, 1]
        members = sample[start:end]
        column = edge = LEAF
        if nodes < NODES and len(members) >= 2 * SMALLEST_LEAF:
            column, edge, spent = _best_split(trees, window, members, bench)
            work += spent
        if column == LEAF:
            for member in members:
                tally(trees.classes[tree, node], trees.counts[tree, node], window.labels[member])
            trees.lasts[tree, node] = -1
            continue

        bins, left = window.bins[column], 0
        for index in range(len(members)):
            member = members[index]
            members[index] = members[np.uint64(left)]
            members[np.uint64(left)] = member
            left += bins[member] <= edge
        trees.columns[tree, node], trees.children[tree, node] = column, nodes
        trees.thresholds[tree, node] = window.edges[column, edge]
        spans[nodes, 0], spans[nodes, 1] = start, start + left
        spans[nodes + 1, 0], spans[nodes + 1, 1] = start + left, end
        nodes += 2
    return work + 4 * size + 2 * NODES


@lean_kernel
def _best_split(trees: Trees, window: Window, members: NDArray[np.uint16], bench: Bench) -> tuple[int, int, int]:
    """The column and edge that best part one class, drawn from the members, from the rest; and the work it took."""
    targets, histogram, entropies = bench.targets, bench.histogram, bench.entropies
    size, width = len(members), len(window.bins)
    target, hits = window.labels[members[draw(trees.random, size)]], 0
    for index in range(size):
        hit = window.labels[members[index]] == target
        targets[index] = 1 + (hit << 16)
        hits += hit
    if hits == size or width == 0:
        return LEAF, LEAF, size

    best_column = best_edge = LEAF
    least = entropies[size] - entropies[hits] - entropies[size - hits] - LEAST_GAIN
    wanted = min(int(TRIED_SHARE * width) + 1, MOST_TRIED)
    tried, work = 0, 3 * size
    for attempt in range(3 * wanted):
        if tried >= wanted and best_column != LEAF:
            break
        column = LEAF
        if attempt % PROVEN == 1:
            # Columns that other trees split on are tried more often, which finds the few that matter among many.
            column = trees.columns[draw(trees.random, len(trees.columns)), draw(trees.random, np.int64(31))]
        if column == LEAF:
            column = draw(trees.random, width)
        bins, low, high = window.bins[column], BINS, 0
        for index in range(size):
            at = bins[members[index]]
            histogram[at] += targets[index]
            low, high = min(low, at), max(high, at)
        work += size + 2 * (high - low) + 30
        tried += low < high
        below, previous = 0, low
        for at in range(low, high + 1):
            count = np.int64(histogram[at])
            if count == 0:
                continue
            left, left_hits = below & 0xFFFF, below >> 16
            right, right_hits = size - left, hits - left_hits
            if left >= SMALLEST_LEAF and right >= SMALLEST_LEAF:
                entropy = (entropies[left] - entropies[left_hits] - entropies[left - left_hits]) + (
                    entropies[right] - entropies[right_hits] - entropies[right - right_hits]
                )
                if entropy < least:
                    least, best_column, best_edge = entropy, column, (previous + at - 1) // 2
            histogram[at], below, previous = 0, below + count, at
    return best_column, best_edge, work
