"""The label transition matrix that describes a change of label.

T[a, b] is the probability that an example which would have had class a now has b. That covers a class that grew or
shrank, classes that swapped, and a new class.
"""

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.jit import kernel

_SMALLEST = 1e-6
_PRIOR = 1.0
"""The pseudo-examples of each class that keep their label."""
_ITERATIONS, _CONVERGED = 25, 2e-3


@kernel
def fit_transition(proba: NDArray[np.float32], labels: NDArray[np.int16]) -> NDArray[np.float64]:
    """The matrix T for which `proba` times T best predicts the labels, by expectation maximisation."""
    classes = proba.shape[1]
    matrix, counts = np.empty((classes, classes)), np.empty((classes, classes))
    for old in range(classes):
        for new in range(classes):
            matrix[old, new] = (1 + (old == new)) / (classes + 1)
    for _ in range(_ITERATIONS):
        counts[:] = 0.1 / classes
        for row in range(len(labels)):
            new, total = labels[row], 0.0
            for old in range(classes):
                total += (proba[row, old] + _SMALLEST) * matrix[old, new]
            scale = 1 / total
            for old in range(classes):
                counts[old, new] += (proba[row, old] + _SMALLEST) * matrix[old, new] * scale
        moved = 0.0
        for old in range(classes):
            counts[old, old], total = counts[old, old] + _PRIOR, 0.0
            for new in range(classes):
                total += counts[old, new]
            for new in range(classes):
                moved = max(moved, abs(counts[old, new] / total - matrix[old, new]))
                matrix[old, new] = counts[old, new] / total
        if moved < _CONVERGED:
            break
    return matrix


@kernel
def apply_transition(proba: NDArray[np.float32], rows: NDArray[np.intp], matrix: NDArray[np.float64]) -> None:
    """Multiply these rows of `proba` by the matrix. BLAS would round a row differently by the number of rows."""
    product = np.empty(len(matrix))
    for row in rows:
        product[:] = 0
        for old in range(len(matrix)):
            for new in range(len(matrix)):
                product[new] += proba[row, old] * matrix[old, new]
        for new in range(len(matrix)):
            proba[row, new] = product[new]


@kernel
def likelihood_ratios(
    proba: NDArray[np.float32], labels: NDArray[np.int16], matrix: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The probability of each row's own label after the transition, over that before. Neither is taken to be near 0."""
    ratios, floor = np.empty(len(labels)), 0.01 / len(matrix)
    for row in range(len(labels)):
        after = 0.0
        for old in range(len(matrix)):
            after += proba[row, old] * matrix[old, labels[row]]
        ratios[row] = max(after, floor) / max(float(proba[row, labels[row]]), floor)
    return ratios
