"""Compiles the label detector's kernels ahead of time. In a stream they first run after a thousand examples."""

import numpy as np

from driftwake.drift.labels import forest, scan, statistics, transition


def compile_label_kernels() -> None:
    """Call each kernel that Python calls, on one row and with the types of a real call."""
    grid = scan.Grid(np.zeros((1, 1), np.uint8), np.zeros(1, np.bool_), np.ones(1, np.int64))
    proba, labels, rows = np.empty((1, 2), np.float32), np.zeros(1, np.int16), np.zeros(1, np.intp)
    trees, outcomes, numbers = forest.new_forest(2), np.ones(1, np.bool_), np.ones(1)
    forest.fit(trees, grid.codes, grid.is_category, labels, rows, 0)
    forest.predict(trees, grid.codes, 0, proba)
    scan.scan(grid, proba, labels, outcomes, 2.0)
    scan.search(grid, numbers, numbers, numbers, scan.new_box())
    scan.event_probabilities(proba, labels, 0, outcomes, numbers)
    statistics.fit_offset(outcomes, numbers)
    matrix = transition.fit_transition(proba, labels)
    transition.apply_transition(proba, rows, matrix)
    transition.likelihood_ratios(proba, labels, matrix)
