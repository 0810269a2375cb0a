"""DELA's experts: Passive-Aggressive I, the randomised budget Perceptron and Projectron++, all with kernels.

Each scores class c as f_c(x) = Σ β_ci · k(x_i, x), over a budget of support vectors. A support vector counts for two
classes at most: on side 0 its own, and on side 1 its rival, the wrong class that scored highest when it was stored.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.jit import inline_kernel, noalloc_kernel
from driftwake.learning.minstd import random_below
from driftwake.learning.simd import broadcast, load, store, to_float, where


class Expert(IntEnum):
    """A kind of expert. The numbers are stored in snapshots."""

    PASSIVE_AGGRESSIVE = 0
    BUDGET_PERCEPTRON = 1
    PROJECTRON = 2


NO_CLASS = -1
AGGRESSIVENESS = 1.0
"""Passive-Aggressive's C."""
SPARSENESS = 0.1
"""Projectron++'s η."""
MIN_RESIDUAL = 1e-3
"""A vector whose residual from a class's span is at most this share of κ would make the Gram matrix near singular."""
LANES = 32
"""Support vectors are read so many at a time, also past the budget, where what is computed is not used."""
FEW_CLASSES = 4
"""Up to so many classes, scores are summed class by class, which is faster than adding to each vector's classes."""

_PASSIVE_AGGRESSIVE, _BUDGET_PERCEPTRON = int(Expert.PASSIVE_AGGRESSIVE), int(Expert.BUDGET_PERCEPTRON)


class SupportVectors(NamedTuple):
    """The experts' support vectors and coefficients.

    The first axis is the expert's slot. The field names are snapshot keys.
    """

    stored: NDArray[np.int64]
    """The number of vectors ever stored. At most the budget of them are still held."""
    vectors: NDArray[np.float32]
    """Columns × budget."""
    classes: NDArray[np.int32]
    """Sides × budget."""
    betas: NDArray[np.float64]
    """Sides × budget."""
    inverses: NDArray[np.float64]
    """Projectron++ only. Sides × budget × budget: each vector's row of the inverse Gram matrix of that side's class."""
    random: NDArray[np.int64]
    """The state of the random generator that all slots share."""


class Workspace(NamedTuple):
    """Scratch arrays for one input: the input itself, its kernel values and its scores.

    Here the budget is rounded up to a multiple of LANES.
    """

    vector: NDArray[np.float32]
    terms: NDArray[np.float64]
    """FEW_CLASSES × budget: what each support vector adds to a class's score."""
    kernels: NDArray[np.float64]
    """Slots × budget: k(x_i, x)."""
    scores: NDArray[np.float64]
    """Slots × classes."""
    projections: NDArray[np.float64]
    """2 × budget: K⁻¹k for the label and for the rival."""


def overreadable(array: NDArray[Any]) -> NDArray[Any]:
    """A copy of the array that has LANES more elements allocated after its end."""
    return np.append(array, np.zeros(LANES, array.dtype))[: array.size].reshape(array.shape)


@noalloc_kernel
def score(supports: SupportVectors, workspace: Workspace, slot: int, gaussian: bool) -> int:
    """Compute one expert's kernel values and class scores for the input, and return its predicted class."""
    held = min(supports.stored[slot], supports.vectors.shape[2])
    vector, kernels, scores = workspace.vector, workspace.kernels[slot], workspace.scores[slot]
    vectors, classes, betas = supports.vectors[slot], supports.classes[slot], supports.betas[slot]
    few = len(scores) <= FEW_CLASSES
    for start in range(0, held, LANES):
        sums = broadcast(np.float32(0), LANES)
        if gaussian:
            for column in range(len(vector)):
                diff = load(vectors, (column, start), LANES) - vector[column]
                sums += diff * diff
            values = _exp_negative(to_float(sums, np.float64))
        else:
            for column in range(len(vector)):
                sums += load(vectors, (column, start), LANES) * vector[column]
            values = 1.0 + to_float(sums, np.float64)
        store(kernels, start, values)
        for label in range(len(scores) if few else 0):
            as_rival = where(load(classes, (1, start), LANES) == label, load(betas, (1, start), LANES), 0)
            beta = where(load(classes, (0, start), LANES) == label, load(betas, (0, start), LANES), as_rival)
            store(workspace.terms, (label, start), beta * values)

    for label in range(len(scores)):
        total = 0.0
        for index in range(held if few else 0):
            total += workspace.terms[label, index]
        scores[label] = total
    for index in range(0 if few else held):
        for side in range(2):
            label = classes[side, index]
            if label != NO_CLASS:
                scores[np.uint32(label)] += betas[side, index] * kernels[index]
    best = 0
    for label in range(1, len(scores)):
        if scores[label] > scores[best]:
            best = label
    return best


@inline_kernel
def _exp_negative(distances: Any) -> Any:
    """exp(−distance) for a vector, as the 1024th power of a short Taylor series."""
    x = where(distances < 300.0, distances, 300.0) * (-1 / 1024)
    y = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
    for _ in range(10):
        y = y * y
    return y


@inline_kernel
def train(supports: SupportVectors, workspace: Workspace, slot: int, kind: int, label: int, kappa: float) -> None:
    """Apply the update rule of the expert's kind to the input that `score` has just seen. `kappa` is k(x, x)."""
    scores = workspace.scores[slot]
    rival = NO_CLASS
    for other in range(len(scores)):
        if other != label and (rival == NO_CLASS or scores[other] > scores[rival]):
            rival = other
    if rival == NO_CLASS:
        return
    margin = scores[label] - scores[rival]
    if margin >= 1:
        return

    budget, stored = supports.vectors.shape[2], supports.stored[slot]
    beta, index, for_label, for_rival = 1.0, stored, label, rival
    if kind == _PASSIVE_AGGRESSIVE:
        beta, index = min(AGGRESSIVENESS, (1 - margin) / (2 * kappa)), stored % budget
    elif kind == _BUDGET_PERCEPTRON:
        if margin > 0:
            return
        if stored >= budget:
            index = random_below(supports.random, budget)
    else:
        for_label, for_rival = _project(supports, workspace, slot, (label, rival), margin, kappa)
        if for_label == NO_CLASS and for_rival == NO_CLASS:
            return

    for column in range(len(workspace.vector)):
        supports.vectors[slot, column, index] = workspace.vector[column]
    supports.classes[slot, 0, index], supports.classes[slot, 1, index] = for_label, for_rival
    supports.betas[slot, 0, index], supports.betas[slot, 1, index] = beta, -beta
    supports.stored[slot] += 1


@inline_kernel
def _project(
    supports: SupportVectors, workspace: Workspace, slot: int, pair: tuple[int, int], margin: float, kappa: float
) -> tuple[int, int]:
    """Projectron++'s step for a label and its rival. Returns those of the two whose support sets the input joins."""
    held, classes, inverses = supports.stored[slot], supports.classes[slot], supports.inverses[slot]
    kernels, projections = workspace.kernels[slot], workspace.projections

    # With two classes the support sets are mostly one and the same, which halves the work.
    same_sets = True
    for index in range(held):
        first, second = classes[0, index], classes[1, index]
        same_sets &= (first == pair[0] or second == pair[0]) == (first == pair[1] or second == pair[1])
    for which in range(2):
        projection = projections[which]
        copied = which == 1 and same_sets
        for index in range(held):
            projection[index] = projections[0, index] if copied else 0.0
        for index in range(0 if copied else held):
            for side in range(2):
                if classes[side, index] == pair[which]:
                    row, weight = inverses[side, index], kernels[index]
                    for other in range(held):
                        projection[other] += weight * row[other]
    label_residual = rival_residual = kappa
    for index in range(held):
        label_residual -= kernels[index] * projections[0, index]
        rival_residual -= kernels[index] * projections[1, index]
    residuals = (max(label_residual, 0.0), max(rival_residual, 0.0))

    step = 1.0
    if margin > 0:
        loss, residual = 1 - margin, residuals[0] + residuals[1]
        gain = loss - residual / (2 * SPARSENESS)
        if gain <= 0:
            return NO_CLASS, NO_CLASS
        step = min(1.0, min(loss, 2 * gain) / (2 * kappa - residual))
    adding = margin <= 0 and held < classes.shape[1] and max(residuals[0], residuals[1]) > SPARSENESS
    joins = (adding and residuals[0] > MIN_RESIDUAL * kappa, adding and residuals[1] > MIN_RESIDUAL * kappa)

    for which in range(2):
        projection = projections[which]
        if joins[which]:
            projection[held] = -1.0
        for index in range(held + joins[which]):
            for side in range(2):
                if not (side == which if index == held else classes[side, index] == pair[which]):
                    continue
                if joins[which]:
                    row, weight = inverses[side, index], projection[index] / residuals[which]
                    for other in range(held + 1):
                        row[other] += weight * projection[other]
                else:
                    supports.betas[slot, side, index] += (1 - 2 * which) * step * projection[index]
    return pair[0] if joins[0] else NO_CLASS, pair[1] if joins[1] else NO_CLASS
