"""Fits one randomised decision tree to a bootstrap sample of a sliding window, with histogram-based splits."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.blend.bins import N_BINS
from driftwake.learning.blend.forest.trees import LEAF, LEAF_CLASSES, MAX_NODES, N_TREES, Trees, count_label
from driftwake.learning.blend.forest.window import Window
from driftwake.learning.intrinsics import aligned_zeros, lowest_bit, popcount
from driftwake.learning.jit import inline_kernel, noalloc_kernel
from driftwake.learning.minstd import random_below
from driftwake.learning.simd import bits, broadcast, cumsum, load, smallest, store, to_float, view, where

MAX_SAMPLES = 4096
"""The largest bootstrap sample."""
MIN_SAMPLES_LEAF = 2
FEATURE_FRACTION = 0.6
"""The share of the features that a split tries, up to MAX_FEATURES."""
MAX_FEATURES = 16
THRESHOLD_PENALTY = 1.5
"""A split must gain this many nats times the log of the thresholds it was chosen from, or noise would win by luck."""
CATEGORY_PENALTY = 0.5
"""The same for each category beyond two."""

_LANES = 16
_FEW_BINS = 6
"""Up to so many, computing each cut's entropy is faster than estimating all of them first."""
_LOG = tuple(np.polynomial.Chebyshev.interpolate(np.log, 4, (1, 2)).convert(kind=np.polynomial.Polynomial).coef)
"""The coefficients of a polynomial that is within 1e-4 of the logarithm from 1 to 2."""
_ESTIMATE_MARGIN = 5e-4
"""For each example: more than twice the error of a cut's entropy when it is estimated with that polynomial."""


class Workspace(NamedTuple):
    """Scratch arrays for fitting a tree.

    A tally counts examples in its low 16 bits, and those of the target class in its high ones.
    """

    sample: NDArray[np.int32]
    """The bootstrap sample, each as its label << 16 | its position in the window. A node's examples are contiguous."""
    spans: NDArray[np.int64]
    """Nodes × 2: each node's part of the sample."""
    drawn: NDArray[np.uint32]
    """The distinct columns that are being tried."""
    repeats: NDArray[np.int64]
    """How often each was drawn."""
    histograms: NDArray[np.int32]
    """Such columns × bins: a tally. All zero between two uses."""
    lefts: NDArray[np.int32]
    """By cut of one column: the tally of what goes left."""
    order: NDArray[np.int64]
    """The categories of one column that are present, each as its tally times N_BINS plus its number."""
    n_log_n: NDArray[np.float32]
    """A table of n log n, for entropies."""


def new_workspace() -> Workspace:
    """A workspace for samples of up to MAX_SAMPLES."""
    sizes = np.arange(MAX_SAMPLES + 1)
    return Workspace(
        np.zeros(MAX_SAMPLES + _LANES, np.int32),
        np.zeros((MAX_NODES, 2), np.int64),
        np.zeros(MAX_FEATURES, np.uint32),
        np.zeros(MAX_FEATURES, np.int64),
        aligned_zeros((MAX_FEATURES, N_BINS), np.int32),
        aligned_zeros((N_BINS,), np.int32),
        np.zeros(N_BINS, np.int64),
        (sizes * np.log(np.maximum(sizes, 1))).astype(np.float32),
    )


@noalloc_kernel
def fit(trees: Trees, tree: int, window: Window, lookback: int, workspace: Workspace) -> int:
    """Fit one tree again, breadth first, on a bootstrap sample of the last `lookback` examples.

    Returns the work that it counts as, in examples visited.
    """
    sample, spans, length = workspace.sample, workspace.spans, len(window.labels)
    lookback = min(lookback, length, window.learned[0])
    size = min(lookback, MAX_SAMPLES)
    for index in range(size):
        position = (window.learned[0] - 1 - random_below(trees.random, lookback)) & (length - 1)
        sample[index] = window.labels[np.uint64(position)] << 16 | position
    spans[0, 0], spans[0, 1] = 0, size
    nodes, work = 1, 0
    for node in range(MAX_NODES):
        trees.columns[tree, node] = LEAF
        store(trees.classes, (tree, node, 0), broadcast(np.int16(0), LEAF_CLASSES))
        store(trees.counts, (tree, node, 0), broadcast(np.float32(0), LEAF_CLASSES))
        if node >= nodes:
            continue
        start, end = spans[node, 0], spans[node, 1]
        samples = sample[start:end]
        column, edge, left_mask = LEAF, 0, 0
        if nodes < MAX_NODES and len(samples) >= 2 * MIN_SAMPLES_LEAF:
            column, edge, left_mask, split_work = _best_split(trees, window, samples, workspace)
            work += split_work
        if column == LEAF:
            for index in range(len(samples)):
                count_label(trees.classes[tree, node], trees.counts[tree, node], samples[index] >> 16)
            trees.lasts[tree, node] = -1
            continue

        bins, left = window.bins[column], 0
        for index in range(len(samples)):
            example = samples[index]
            samples[index] = samples[np.uint64(left)]
            samples[np.uint64(left)] = example
            left += left_mask >> (bins[example & 0xFFFF] & 63) & 1
        trees.columns[tree, node], trees.children[tree, node] = column, nodes
        if window.categorical[column]:
            trees.tests[tree, node] = left_mask
        else:
            trees.tests[tree, node] = np.float64(window.edges[column, edge]).view(np.int64)
        spans[nodes, 0], spans[nodes, 1] = start, start + left
        spans[nodes + 1, 0], spans[nodes + 1, 1] = start + left, end
        nodes += 2
    return work + 4 * size + 2 * MAX_NODES


@inline_kernel
def _best_split(
    trees: Trees, window: Window, samples: NDArray[np.int32], workspace: Workspace
) -> tuple[int, int, int, int]:
    """The one-vs-rest split of the highest information gain, for the class of a randomly drawn sample.

    Returns its column (`LEAF` if none gains), its edge if the column is a number, a bit for each bin that goes left,
    and the work that it counts as.
    """
    n_log_n, size, width = workspace.n_log_n, len(samples), len(window.bins)
    target, positives = samples[random_below(trees.random, size)] >> 16, 0
    for start in range(0, size, _LANES):
        matches = bits(load(samples, start, _LANES) >> 16 == target)
        positives += popcount(matches & (1 << min(size - start, _LANES)) - 1)
    if positives == size or width == 0:
        return LEAF, 0, 0, size

    best_column, best_edge, best_left_mask = LEAF, 0, 0
    best_entropy = np.float64(_entropy(n_log_n, size, positives))
    wanted = min(int(FEATURE_FRACTION * width) + 1, MAX_FEATURES)
    attempts, tried, work = 0, 0, 3 * size
    while attempts < 3 * wanted and (tried < wanted or best_column == LEAF):
        count = min(max(wanted - tried, 1), 3 * wanted - attempts)
        distinct = _draw_columns(trees, width, attempts, count, workspace.drawn, workspace.repeats)
        attempts += count
        _fill_histograms(window.bins, workspace.drawn, distinct, samples, target, workspace.histograms)
        for slot in range(distinct):
            column, histogram = workspace.drawn[slot], workspace.histograms[slot]
            tallies = load(histogram, 0, N_BINS)
            present = bits(tallies > 0)
            filled = popcount(present)
            work += workspace.repeats[slot] * (size + 3 * filled + 30)
            tried += workspace.repeats[slot] * (filled > 1)
            if filled < 2:
                cuts, penalty = 0, 0.0
            elif window.categorical[column]:
                _sort_categories(histogram, present, workspace.order, workspace.lefts)
                cuts, penalty = (1 << filled - 1) - 1, CATEGORY_PENALTY * (filled - 2)
            else:
                lefts, penalty = cumsum(tallies), THRESHOLD_PENALTY * n_log_n[filled - 1] / (filled - 1)
                store(workspace.lefts, 0, lefts)
                cuts = present if penalty < best_entropy else 0
                if cuts and filled > _FEW_BINS:
                    cuts &= _promising_cuts(lefts, size, positives, best_entropy - penalty)
            store(histogram, 0, broadcast(np.int32(0), N_BINS))
            while cuts:
                cut = lowest_bit(cuts)
                cuts &= cuts - 1
                left, left_positives = workspace.lefts[cut] & 0xFFFF, workspace.lefts[cut] >> 16
                right, right_positives = size - left, positives - left_positives
                entropy = penalty + _entropy(n_log_n, left, left_positives) + _entropy(n_log_n, right, right_positives)
                if entropy < best_entropy and min(left, right) >= MIN_SAMPLES_LEAF:
                    best_entropy, best_column, best_left_mask = entropy, column, 0
                    if window.categorical[column]:
                        for rank in range(cut + 1):
                            best_left_mask |= 1 << (workspace.order[rank] & 63)
                    else:
                        best_left_mask = (2 << cut) - 1
                        best_edge = (cut + lowest_bit(present & ~best_left_mask) - 1) // 2
    return best_column, best_edge, best_left_mask, work


@inline_kernel
def _draw_columns(
    trees: Trees, width: int, first: int, count: int, drawn: NDArray[np.uint32], repeats: NDArray[np.int64]
) -> int:
    """Draw a column for each of `count` attempts from the `first` on. Returns how many are distinct."""
    distinct = 0
    for attempt in range(first, first + count):
        column = LEAF
        if attempt & 1:
            # Columns that other trees split on are tried more often, which finds the few that matter among many.
            tree, node = random_below(trees.random, N_TREES), random_below(trees.random, 31)
            column = trees.columns[tree, node]
        if column == LEAF:
            column = random_below(trees.random, width)
        drawn[distinct], repeats[distinct], slot = column, 0, 0
        while drawn[slot] != column:
            slot += 1
        repeats[slot] += 1
        distinct += slot == distinct
    return distinct


@inline_kernel
def _fill_histograms(
    bins: NDArray[np.uint8],
    drawn: NDArray[np.uint32],
    count: int,
    samples: NDArray[np.int32],
    target: int,
    histograms: NDArray[np.int32],
) -> None:
    """Tally the samples by bin in the first `count` drawn columns, which share passes over the samples."""
    for slot in range(0, count - 1, 2):
        first, second = bins[drawn[slot]], bins[drawn[slot + 1]]
        first_histogram, second_histogram = histograms[slot], histograms[slot + 1]
        for index in range(len(samples)):
            position, tally = samples[index] & 0xFFFF, 1 + ((samples[index] >> 16 == target) << 16)
            first_histogram[first[position]] += tally
            second_histogram[second[position]] += tally
    if count & 1:
        last, histogram = bins[drawn[count - 1]], histograms[count - 1]
        for index in range(len(samples)):
            histogram[last[samples[index] & 0xFFFF]] += 1 + ((samples[index] >> 16 == target) << 16)


@inline_kernel
def _sort_categories(
    histogram: NDArray[np.int32], present: int, order: NDArray[np.int64], lefts: NDArray[np.int32]
) -> None:
    """Sort categories by their share of the target class. Their best partition is then a cut of this order."""
    filled = total = 0
    while present:
        category, at = lowest_bit(present), filled
        present &= present - 1
        positives, size = histogram[category] >> 16, histogram[category] & 0xFFFF
        while at > 0 and (order[at - 1] >> 22) * size > positives * (order[at - 1] >> 6 & 0xFFFF):
            order[at] = order[at - 1]
            at -= 1
        order[at] = np.int64(histogram[category]) << 6 | category
        filled += 1
    for rank in range(filled):
        total += order[rank] >> 6
        lefts[rank] = total


@inline_kernel
def _promising_cuts(lefts: Any, size: int, positives: int, to_beat: float) -> int:
    """A bit for each cut whose entropy may be the lowest and below `to_beat`, by an estimate of all of them at once."""
    left, left_positives = to_float(lefts & 0xFFFF, np.float32), to_float(lefts >> 16, np.float32)
    right, right_positives = size - left, positives - left_positives
    entropies = _estimate_n_log_n(left) - _estimate_n_log_n(left_positives) - _estimate_n_log_n(left - left_positives)
    entropies += (
        _estimate_n_log_n(right) - _estimate_n_log_n(right_positives) - _estimate_n_log_n(right - right_positives)
    )
    entropies = where((left >= MIN_SAMPLES_LEAF) & (right >= MIN_SAMPLES_LEAF), entropies, np.inf)
    return bits(entropies <= min(smallest(entropies), to_beat) + _ESTIMATE_MARGIN * size)  # type: ignore[no-any-return]


@inline_kernel
def _estimate_n_log_n(counts: Any) -> Any:
    """n log n for a vector of float32, from each one's exponent and a polynomial of its mantissa."""
    raw = view(counts, np.int32)
    exponent, x = to_float((raw >> 23) - 127, np.float32), view(raw & 0x7FFFFF | 127 << 23, np.float32)
    return counts * (exponent * np.log(2.0) + _LOG[0] + x * (_LOG[1] + x * (_LOG[2] + x * (_LOG[3] + x * _LOG[4]))))


@inline_kernel
def _entropy(n_log_n: NDArray[np.float32], size: int, positives: int) -> Any:
    """The binary entropy of `positives` among `size` examples, in nats, times `size`."""
    return n_log_n[np.uint64(size)] - n_log_n[np.uint64(positives)] - n_log_n[np.uint64(size - positives)]
