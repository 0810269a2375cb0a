"""A random forest on a sliding window, as a base learner of the blend.

Trees are refitted round-robin on windows of several lengths, and their leaves go on counting labels between fits.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.blend import bins
from driftwake.learning.blend.base import BaseLearner, Votes
from driftwake.learning.blend.forest.fitting import Workspace, fit, new_workspace
from driftwake.learning.blend.forest.trees import (
    LEAF,
    LEAF_CLASSES,
    MAX_NODES,
    N_TREES,
    Search,
    Trees,
    count_label,
    find_leaves,
    new_search,
    new_trees,
)
from driftwake.learning.blend.forest.window import (
    Window,
    append,
    find_sources,
    gather_features,
    narrowed,
    new_window,
    rebin,
    widened,
)
from driftwake.learning.jit import inline_kernel, noalloc_kernel
from driftwake.learning.learner import COUNTER, PREDICT, Arrays, Column, Kept, Ranges
from driftwake.learning.minstd import RANDOM_STATES
from driftwake.learning.scaling import StandardizedBatch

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
        self._window, self._trees = new_window(), new_trees(seed + 1)
        self._schedule = Schedule(
            np.zeros(N_TREES), np.zeros(1, np.int64), np.zeros(1, np.int64), np.full(1, 4, np.int64)
        )
        self._workspace = new_workspace()

    def grow(self, columns: list[Column], classes: int) -> None:
        """Resize for new columns or classes."""
        known, window = len(self._window.values), widened(self._window, columns)
        self._columns, self._sources, self._window = columns, find_sources(columns), window
        self._features, self._search = np.zeros(len(window.values), np.float32), new_search(len(window.values))
        if not window.categorical[known:].all():
            self._schedule.rebin_at[0] = min(self._schedule.rebin_at[0], window.learned[0] + 64)

    def drop(self, kept: Kept) -> None:
        """Forget the other columns and the examples of the other classes, and fit every tree again."""
        # A fit reads which features the other trees split on. LEAF reads the last item.
        new_positions = np.full(len(self._window.values) + 1, LEAF)
        self._window, positions = narrowed(self._window, self._columns, kept)
        self._rebin()
        new_positions[positions] = np.arange(len(positions))
        self._trees.columns[:], self._trees.lasts[:] = new_positions[self._trees.columns], -1
        # Through the kernel of `vote`, with no steps: called from here, `fit` would be compiled a second time.
        no_steps = StandardizedBatch(np.zeros((0, 0), np.float32), np.zeros(0, np.int32), np.zeros(0, np.bool_))
        self._run(np.zeros((0, 0)), no_steps, np.zeros((0, 0, 0)), 0, refits=N_TREES)

    def vote(self, rows: NDArray[np.float64], inputs: StandardizedBatch, votes: Votes) -> None:
        """Run the steps in order, on the raw values, stopping to rebin whenever that is due."""
        step = 0
        while step < len(rows):
            step = self._run(rows, inputs, votes, step)
            if self._window.learned[0] >= self._schedule.rebin_at[0]:
                self._rebin()

    def _run(
        self, rows: NDArray[np.float64], inputs: StandardizedBatch, votes: Votes, first: int, refits: int = 0
    ) -> int:
        state = self._trees, self._window, self._schedule, self._workspace, self._search, self._features
        return _run(*state, self._sources, rows, inputs, votes, first, refits)

    def _rebin(self) -> None:
        rebin(self._window)
        learned = self._window.learned[0]
        self._schedule.rebin_at[0] = learned + min(learned // 2, REBIN_EVERY)

    def state(self) -> Arrays:
        """The window, the trees and the schedule."""
        arrays = self._window._asdict() | self._trees._asdict() | self._schedule._asdict()
        del arrays["categorical"]
        return arrays

    def ranges(self, classes: int) -> Ranges:
        """The valid values of the arrays that serve as indices or counters."""
        return {
            "bins": range(bins.N_BINS),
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


@noalloc_kernel
def _run(
    trees: Trees,
    window: Window,
    schedule: Schedule,
    workspace: Workspace,
    search: Search,
    features: NDArray[np.float32],
    sources: NDArray[np.int64],
    rows: NDArray[np.float64],
    inputs: StandardizedBatch,
    votes: Votes,
    first: int,
    refits: int,
) -> int:
    """Fit the first `refits` trees, then run steps from `first` until rebinning is due. Returns the next step."""
    for tree in range(refits):
        fit(trees, tree, window, LOOKBACKS[tree % len(LOOKBACKS)], workspace)
    for step in range(first, len(rows)):
        label = inputs.labels[step]
        if not inputs.repeats[step]:
            gather_features(rows[step], sources, features)
            find_leaves(trees, window.categorical, features, search)
        if label == PREDICT:
            _predict(trees, schedule.losses, search.leaves, votes[0, step], votes[1, step])
            continue
        _learn(trees, schedule.losses, search.leaves, label)
        append(window, features, label)
        schedule.credit[0] = min(schedule.credit[0], 0) + FIT_BUDGET
        if schedule.credit[0] > 0:
            tree = schedule.fitted[0] % N_TREES
            schedule.credit[0] -= fit(trees, tree, window, LOOKBACKS[tree % len(LOOKBACKS)], workspace)
            schedule.fitted[0] += 1
        if window.learned[0] >= schedule.rebin_at[0]:
            return step + 1
    return len(rows)


@inline_kernel
def _predict(
    trees: Trees,
    losses: NDArray[np.float64],
    leaves: NDArray[np.uint32],
    by_counts: NDArray[np.float64],
    by_last: NDArray[np.float64],
) -> None:
    """Write both votes of one step, from the leaves that its row reached."""
    min_loss, total = 1.0, 1e-9
    for tree in range(N_TREES):
        min_loss = min(min_loss, losses[tree])
    for tree in range(N_TREES):
        leaf, size = leaves[tree], LEAF_PRIOR_COUNT
        for position in range(LEAF_CLASSES):
            size += trees.counts[tree, leaf, position]
        weight = np.exp(INVERSE_TEMPERATURE * (min_loss - losses[tree]))
        for position in range(min(LEAF_CLASSES, len(by_counts))):
            share = weight * (trees.counts[tree, leaf, position] / size)
            by_counts[np.uint16(trees.classes[tree, leaf, position])] += share
            total += share
        last = trees.lasts[tree, leaf]
        by_last[max(last, 0)] += (last >= 0) * (1 / N_TREES)
    for label in range(len(by_counts)):
        by_counts[label] /= total


@inline_kernel
def _learn(trees: Trees, losses: NDArray[np.float64], leaves: NDArray[np.uint32], label: int) -> None:
    """Update each tree's loss and leaf with the example."""
    for tree in range(N_TREES):
        classes, counts = trees.classes[tree, leaves[tree]], trees.counts[tree, leaves[tree]]
        size, right = 1e-9, 0.0
        for position in range(LEAF_CLASSES):
            size += counts[position]
            right += counts[position] * (classes[position] == label)
        wrong = 1 - right / size
        losses[tree] += (wrong * wrong - losses[tree]) / HORIZON
        count_label(classes, counts, label)
        trees.lasts[tree, leaves[tree]] = label
