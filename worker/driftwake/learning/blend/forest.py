"""A random forest on a sliding window, as a base learner of the blend.

Trees are refitted round-robin on windows of several lengths, and their leaves go on counting labels between fits.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.blend.base import BaseLearner, Votes, kept_examples, shrink_ring_buffer, window_length, zero_pad
from driftwake.learning.blend.trees import (
    LEAF,
    LEAF_CLASSES,
    MAX_NODES,
    N_BINS,
    Trees,
    Window,
    Workspace,
    count_label,
    fit,
    new_workspace,
)
from driftwake.learning.dela.experts import RANDOM_STATES, new_random_state
from driftwake.learning.jit import noalloc_kernel
from driftwake.learning.learner import COUNTER, PREDICT, Arrays, Column, Kept, Ranges
from driftwake.learning.scaling import StandardizedBatch

N_TREES = 20
WINDOW_LENGTH = 8192
LOOKBACKS = (256, 8192, 1024, 4096, 2048)
"""How many of the last examples a tree is fitted on. The trees cycle through these."""
FIT_BUDGET = 5000
"""The work of fitting that each learned example allows, in examples visited."""
REBIN_EVERY = 1024
"""The most examples between two computations of the bin edges."""
HORIZON = 100.0
"""The time constant of a tree's moving mean loss, in examples."""
INVERSE_TEMPERATURE = 30.0
"""A tree's weight is exp(−this × its loss)."""
LEAF_PRIOR_COUNT = 1.0
"""Added to a leaf's size, so that a small leaf counts for less."""
MISSING = -3e38
"""Stands for a missing number, and lies below every value."""

# Denser in the tails, where rare classes tend to lie.
_QUANTILES = (1 - np.cos(np.linspace(0, np.pi, N_BINS)[:-1])) / 4 + np.linspace(0, 0.5, N_BINS)[:-1]


class Schedule(NamedTuple):
    """The trees' losses, and when to refit and rebin. The field names are snapshot keys."""

    losses: NDArray[np.float64]
    """By tree: the exponential moving mean of its loss. A refitted tree inherits it."""
    credit: NDArray[np.int64]
    """One element: the unspent budget. A tree is refitted when it is positive."""
    fitted: NDArray[np.int64]
    """One element: the fits so far."""
    rebin_at: NDArray[np.int64]
    """One element: the count of examples at which the bin edges are next computed."""


class Forest(BaseLearner):
    """A sliding-window random forest with two votes.

    They are the leaves' class counts, with trees weighted by their recent loss, and the leaves' last labels.
    """

    smoothing = (0.005, 0.05)

    def __init__(self, seed: int) -> None:
        self._window = Window(
            values=np.zeros((0, WINDOW_LENGTH), np.float32),
            bins=np.zeros((0, WINDOW_LENGTH), np.uint8),
            edges=np.zeros((0, N_BINS - 1), np.float32),
            categorical=np.zeros(0, np.bool_),
            labels=np.zeros(WINDOW_LENGTH, np.int32),
            learned=np.zeros(1, np.int64),
        )
        self._trees = Trees(
            columns=np.full((N_TREES, MAX_NODES), LEAF, np.int32),
            tests=np.zeros((N_TREES, MAX_NODES), np.int64),
            children=np.zeros((N_TREES, MAX_NODES), np.int16),
            classes=np.zeros((N_TREES, MAX_NODES, LEAF_CLASSES), np.int16),
            counts=np.zeros((N_TREES, MAX_NODES, LEAF_CLASSES), np.float32),
            lasts=np.zeros((N_TREES, MAX_NODES), np.int16),
            random=new_random_state(seed + 1),
        )
        self._schedule = Schedule(
            np.zeros(N_TREES), np.zeros(1, np.int64), np.zeros(1, np.int64), np.full(1, 4, np.int64)
        )
        self._workspace = new_workspace()
        self._leaves = np.zeros(N_TREES, np.int64)

    def grow(self, columns: list[Column], classes: int) -> None:
        """Resize for new columns or classes."""
        self._columns, features = columns, _columns_by_feature(columns)
        self._sources = np.zeros((len(columns), 2), np.int64)
        for position, ((_, categorical), indices) in enumerate(features.items()):
            self._sources[indices] = [(position, number * categorical) for number in range(1, len(indices) + 1)]

        values, bins, edges, _, labels, learned = self._window
        known, width, length = len(values), len(features), window_length(len(labels), len(features))
        self._window = Window(
            zero_pad(shrink_ring_buffer(values, learned[0], length), width, length),
            zero_pad(shrink_ring_buffer(bins, learned[0], length), width, length),
            zero_pad(edges, width, N_BINS - 1),
            np.array([categorical for _, categorical in features], np.bool_),
            shrink_ring_buffer(labels, learned[0], length),
            learned,
        )
        for position in range(known, width):
            if self._window.categorical[position]:
                self._window.edges[position] = np.arange(N_BINS - 1)
            else:
                self._window.values[position] = self._window.edges[position] = MISSING
                # Binning now also loads this kernel at start-up, and not at the first rebinning.
                _bin(self._window.edges[position], self._window.values[position], self._window.bins[position])
                self._schedule.rebin_at[0] = min(self._schedule.rebin_at[0], learned[0] + 64)

    def drop(self, kept: Kept) -> None:
        """Forget the other columns and the examples of the other classes, and fit every tree again."""
        features = _columns_by_feature([self._columns[index] for index in kept.columns])
        sources = [self._sources[kept.columns[indices]] for indices in features.values()]
        positions = np.array([source[0, 0] for source in sources], np.intp)
        values, _, edges, categorical, labels, learned = self._window
        width, length = len(features), window_length(WINDOW_LENGTH, len(features))
        examples = kept_examples(labels, learned[0], kept, length)
        window = self._window = Window(
            zero_pad(values[np.ix_(positions, examples)], width, length),
            np.zeros((width, length), np.uint8),
            edges[positions],
            categorical[positions],
            zero_pad(kept.class_numbers[labels[examples]].astype(np.int32), length),
            np.array([len(examples)], np.int64),
        )
        for position in np.flatnonzero(window.categorical):
            numbers = np.zeros(N_BINS, np.uint8)
            numbers[sources[position][:, 1]] = np.arange(1, len(sources[position]) + 1)
            renumbered = numbers.take(window.values[position].astype(np.intp), mode="clip")
            window.values[position] = window.bins[position] = renumbered
        self._rebin()

        # A fit reads which features the other trees split on. LEAF reads the last item.
        new_positions = np.full(len(values) + 1, LEAF)
        new_positions[positions] = np.arange(width)
        self._trees.columns[:], self._trees.lasts[:] = new_positions[self._trees.columns], -1
        for tree in range(N_TREES):
            fit(self._trees, tree, window, LOOKBACKS[tree % len(LOOKBACKS)], self._workspace)

    def vote(self, rows: NDArray[np.float64], inputs: StandardizedBatch, votes: Votes) -> None:
        """Run the steps in order, on the raw values, stopping to rebin whenever that is due."""
        step, features = 0, np.zeros((len(rows), len(self._window.values)), np.float32)
        _gather_features(rows, self._sources, features)
        while step < len(rows):
            step = _run(
                self._trees, self._window, self._schedule, self._workspace, self._leaves, features, inputs, votes, step
            )
            if self._window.learned[0] >= self._schedule.rebin_at[0]:
                self._rebin()

    def _rebin(self) -> None:
        """Set the bin edges of each numeric feature to quantiles of the window, and bin the window again."""
        values, bins, edges, categorical, labels, learned = self._window
        held = min(learned[0], len(labels))
        for column in np.flatnonzero(~categorical):
            edges[column] = np.sort(values[column, :held])[(_QUANTILES * held).astype(np.int64)]
            _bin(edges[column], values[column, :held], bins[column])
        self._schedule.rebin_at[0] = learned[0] + min(learned[0] // 2, REBIN_EVERY)

    def state(self) -> Arrays:
        """The window, the trees and the schedule."""
        arrays = self._window._asdict() | self._trees._asdict() | self._schedule._asdict()
        del arrays["categorical"]
        return arrays

    def ranges(self, classes: int) -> Ranges:
        """The valid values of the arrays that serve as indices or counters."""
        return {
            "bins": range(N_BINS),
            "labels": range(classes),
            "learned": COUNTER[1:],
            "columns": range(LEAF, len(self._window.values)),
            "children": range(MAX_NODES - 1),
            "classes": range(classes),
            "lasts": range(-1, classes),
            "random": RANDOM_STATES,
            "fitted": COUNTER,
        }

    def load(self, state: Arrays, classes: int) -> None:
        """Restore a stored state. Raises ValueError if it is invalid, or if a tree has a cycle."""
        super().load(state, classes)
        if ((self._trees.columns != LEAF) & (self._trees.children <= np.arange(MAX_NODES))).any():
            raise ValueError("a tree has a loop")


def _columns_by_feature(columns: list[Column]) -> dict[tuple[str, bool], list[int]]:
    """The numbers of each feature's columns, by its name and whether it is categorical."""
    features: dict[tuple[str, bool], list[int]] = {}
    for index, column in enumerate(columns):
        features.setdefault((column.name, column.category is not None), []).append(index)
    return features


@noalloc_kernel
def _gather_features(rows: NDArray[np.float64], sources: NDArray[np.int64], features: NDArray[np.float32]) -> None:
    """Turn one-hot rows into one value for each feature: its number, or the number of its category.

    `sources` is columns × 2: each column's feature, and its category's number there, from 1 since 0 is no category.
    """
    for step in range(len(rows)):
        for column in range(len(sources)):
            value, feature, category = rows[step, column], sources[column, 0], sources[column, 1]
            if not category:
                features[step, feature] = MISSING if np.isnan(value) else value
            elif value:
                features[step, feature] = category


@noalloc_kernel
def _bin(edges: NDArray[np.float32], values: NDArray[np.float32], bins: NDArray[np.uint8]) -> None:
    """Write each value's bin: the number of edges below it."""
    for index in range(len(values)):
        bins[index] = 0
    for edge in edges:
        for index in range(len(values)):
            bins[index] += edge < values[index]


@noalloc_kernel
def _run(
    trees: Trees,
    window: Window,
    schedule: Schedule,
    workspace: Workspace,
    leaves: NDArray[np.int64],
    rows: NDArray[np.float32],
    inputs: StandardizedBatch,
    votes: Votes,
    first: int,
) -> int:
    """Run steps from `first` until the window is due to be binned again. Returns the next step."""
    for step in range(first, len(rows)):
        row = rows[step]
        if not inputs.repeats[step]:
            _find_leaves(trees, window.categorical, row, leaves)
        if inputs.labels[step] == PREDICT:
            _predict(trees, schedule.losses, leaves, votes, step)
            continue
        _learn(trees, window, schedule.losses, leaves, row, inputs.labels[step])
        schedule.credit[0] = min(schedule.credit[0], 0) + FIT_BUDGET
        if schedule.credit[0] > 0:
            tree = schedule.fitted[0] % N_TREES
            schedule.credit[0] -= fit(trees, tree, window, LOOKBACKS[tree % len(LOOKBACKS)], workspace)
            schedule.fitted[0] += 1
        if window.learned[0] >= schedule.rebin_at[0]:
            return step + 1
    return len(rows)


@noalloc_kernel
def _find_leaves(
    trees: Trees, categorical: NDArray[np.bool_], row: NDArray[np.float32], leaves: NDArray[np.int64]
) -> None:
    """Write the leaf that the row reaches in each tree."""
    thresholds = trees.tests.view(np.float64)
    for tree in range(N_TREES):
        node = 0
        while trees.columns[tree, node] != LEAF:
            column = trees.columns[tree, node]
            if categorical[column]:
                right = trees.tests[tree, node] >> (np.int64(row[column]) & 63) & 1 == 0
            else:
                right = row[column] > thresholds[tree, node]
            node = trees.children[tree, node] + right
        leaves[tree] = node


@noalloc_kernel
def _predict(trees: Trees, losses: NDArray[np.float64], leaves: NDArray[np.int64], votes: Votes, step: int) -> None:
    """Write both votes of one step, from the leaves that its row reached."""
    min_loss = 1.0
    for loss in losses:
        min_loss = min(min_loss, loss)
    total = 1e-9
    for tree in range(N_TREES):
        counts, size = trees.counts[tree, leaves[tree]], LEAF_PRIOR_COUNT
        for count in counts:
            size += count
        weight = np.exp(INVERSE_TEMPERATURE * (min_loss - losses[tree]))
        for position in range(LEAF_CLASSES):
            label, probability = trees.classes[tree, leaves[tree], position], counts[position] / size
            votes[0, step, label] += weight * probability
            total += weight * probability
        if trees.lasts[tree, leaves[tree]] >= 0:
            votes[1, step, trees.lasts[tree, leaves[tree]]] += 1 / N_TREES
    for label in range(votes.shape[2]):
        votes[0, step, label] /= total


@noalloc_kernel
def _learn(
    trees: Trees,
    window: Window,
    losses: NDArray[np.float64],
    leaves: NDArray[np.int64],
    row: NDArray[np.float32],
    label: int,
) -> None:
    """Update each tree's loss and leaf with the example, and append it to the window."""
    for tree in range(N_TREES):
        classes, counts = trees.classes[tree, leaves[tree]], trees.counts[tree, leaves[tree]]
        size, right = 1e-9, 0.0
        for position in range(LEAF_CLASSES):
            size += counts[position]
            right += counts[position] * (classes[position] == label)
        losses[tree] += ((1 - right / size) ** 2 - losses[tree]) / HORIZON
        count_label(classes, counts, label)
        trees.lasts[tree, leaves[tree]] = label

    position = window.learned[0] % len(window.labels)
    window.learned[0] += 1
    window.labels[position] = label
    for column in range(len(row)):
        below = 0
        for edge in range(N_BINS - 1):
            below += window.edges[column, edge] < row[column]
        window.values[column, position], window.bins[column, position] = row[column], below
