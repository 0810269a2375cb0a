"""The label transition matrix that describes a change of label.

T[a, b] is the probability that an example which would have had class a now has b. That covers a class that grew or
shrank, classes that swapped, and a new class.
"""

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.jit import compact_kernel

_SMALLEST = 1e-6
_PRIOR = 1.0
"""The pseudo-examples of each class that keep their label."""
_ITERATIONS, _CONVERGED = 25, 2e-3


def fit_transition(
    proba: NDArray[np.float32], labels: NDArray[np.int16], rows: NDArray[np.intp]
) -> NDArray[np.float64]:
    """The matrix T for which `proba` times T best predicts the labels of these rows, by expectation maximisation."""
    classes = proba.shape[1]
    matrix: NDArray[np.float64] = (1 + np.eye(classes)) / (classes + 1)
    _maximise(proba, labels, rows, matrix, np.full((classes, classes), 0.1 / classes))
    return matrix


@compact_kernel
def _maximise(
    proba: NDArray[np.float32],
    labels: NDArray[np.int16],
    rows: NDArray[np.intp],
    matrix: NDArray[np.float64],
    counts: NDArray[np.float64],
) -> None:
    classes, least = proba.shape[1], counts[0, 0]
    for _ in range(_ITERATIONS):
        for index in range(rows.shape[0]):
            row = np.uint64(rows[index])
            label, total = np.uint16(labels[row]), 0.0
            for old in range(classes):
                total += (proba[row, old] + _SMALLEST) * matrix[old, label]
            scale = 1 / total
            for old in range(classes):
                counts[old, label] += (proba[row, old] + _SMALLEST) * matrix[old, label] * scale
        moved = False
        for old in range(classes):
            counts[old, old], total = counts[old, old] + _PRIOR, 0.0
            for new in range(classes):
                total += counts[old, new]
            for new in range(classes):
                moved |= abs(counts[old, new] / total - matrix[old, new]) >= _CONVERGED
                matrix[old, new], counts[old, new] = counts[old, new] / total, least
        if not moved:
            break


def apply_transition(proba: NDArray[np.float32], rows: NDArray[np.intp], matrix: NDArray[np.float64]) -> None:
    """Multiply these rows of `proba` by the matrix. BLAS would round a row differently by the number of rows."""
    _multiply(proba, rows, matrix, np.zeros(len(matrix)))


@compact_kernel
def _multiply(
    proba: NDArray[np.float32], rows: NDArray[np.intp], matrix: NDArray[np.float64], product: NDArray[np.float64]
) -> None:
    for index in range(rows.shape[0]):
        row = np.uint64(rows[index])
        for old in range(matrix.shape[0]):
            share = proba[row, old]
            for new in range(matrix.shape[0]):
                product[new] += share * matrix[old, new]
        for new in range(matrix.shape[0]):
            proba[row, new], product[new] = product[new], 0.0


def likelihood_ratios(
    proba: NDArray[np.float32], labels: NDArray[np.int16], matrix: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The probability of each row's own label after the transition, over that before. Neither is taken to be near 0."""
    ratios = np.empty(len(labels))
    _fill_ratios(proba, labels, matrix, ratios)
    return ratios


@compact_kernel
def _fill_ratios(
    proba: NDArray[np.float32], labels: NDArray[np.int16], matrix: NDArray[np.float64], ratios: NDArray[np.float64]
) -> None:
    floor = 0.01 / matrix.shape[0]
    for row in range(labels.shape[0]):
        before, after = proba[row, labels[row]], 0.0
        for old in range(matrix.shape[0]):
            after += proba[row, old] * matrix[old, labels[row]]
        ratios[row] = (after if after > floor else floor) / (before if before > floor else floor)
