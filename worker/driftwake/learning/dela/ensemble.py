"""DELA's ensemble (Algorithm 1): weighted majority voting over a pool in which experts are added and removed."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.dela.experts import NO_CLASS, SupportVectors, Workspace, score, train
from driftwake.learning.jit import inline_kernel, noalloc_kernel
from driftwake.learning.learner import PREDICT
from driftwake.learning.scaling import StandardizedBatch

FREE = -1
"""In `Pool.kinds`: the slot holds no expert."""
SMALLEST_WEIGHT = 1e-12


class Params(NamedTuple):
    """The ensemble's hyperparameters."""

    promotion: float
    """Multiplies the weight of a right expert when the ensemble is wrong."""
    demotion: float
    """Multiplies the weight of a wrong expert when the ensemble is wrong."""
    adaptive: bool
    """Whether weights change and experts are added and removed."""
    gaussian: bool
    """Whether the kernel is Gaussian (RBF) rather than linear."""
    root_gamma: float
    """√γ. It multiplies an input before that is used or stored, so a change of γ leaves the Gram matrices valid."""


class Pool(NamedTuple):
    """The experts' weights and recent predictions, by slot. The field names are snapshot keys.

    Ties between experts go to the lowest slot, and a new expert takes the lowest free one.
    """

    kinds: NDArray[np.int64]
    """An `Expert`, or `FREE`."""
    weights: NDArray[np.float64]
    streaks: NDArray[np.int64]
    """Each expert's consecutive mistakes."""
    history: NDArray[np.int32]
    """Slots × Q: a ring buffer of each expert's predictions of the last examples; `NO_CLASS` before it was added."""
    mistakes: NDArray[np.int64]
    """A ring buffer of Q: 1 where the ensemble was wrong."""
    learned: NDArray[np.int64]
    """One element: the examples recorded so far."""


@noalloc_kernel
def run(
    pool: Pool,
    supports: SupportVectors,
    params: Params,
    workspace: Workspace,
    predictions: NDArray[np.int64],
    inputs: StandardizedBatch,
    proba: NDArray[np.float64],
) -> None:
    """Run the predict and learn steps in order.

    `proba` is steps × classes, given zeroed, and every step's row gets the weighted vote (line 7). `predictions` is
    scratch space, by slot.
    """
    for step in range(len(inputs.labels)):
        kappa = 1.0
        for column in range(len(workspace.vector)):
            workspace.vector[column] = inputs.scores[step, column] * params.root_gamma
            if not params.gaussian:
                kappa += workspace.vector[column] * workspace.vector[column]
        for slot in range(len(pool.kinds)):
            if pool.kinds[slot] != FREE:
                if not inputs.repeats[step]:
                    predictions[slot] = score(supports, workspace, slot, params.gaussian)
                proba[step, predictions[slot]] += pool.weights[slot]

        label = np.int64(inputs.labels[step])
        if label == PREDICT:
            continue
        if params.adaptive:
            majority = 0
            for other in range(1, proba.shape[1]):
                if proba[step, other] > proba[step, majority]:
                    majority = other
            _record(pool, predictions, label, majority != label)
            if majority != label:
                added = _adapt(pool, supports, params, predictions, label)
                if added != FREE:
                    score(supports, workspace, added, params.gaussian)
        for slot in range(len(pool.kinds)):
            if pool.kinds[slot] != FREE:
                train(supports, workspace, slot, pool.kinds[slot], int(label), kappa)


@inline_kernel
def _record(pool: Pool, predictions: NDArray[np.int64], label: np.int64, wrong: bool) -> None:
    """Append the experts' predictions, and whether the ensemble was wrong, to the ring buffers."""
    now = pool.learned[0] % len(pool.mistakes)
    pool.learned[0] += 1
    pool.mistakes[now] = wrong
    for slot in range(len(pool.kinds)):
        if pool.kinds[slot] != FREE:
            pool.history[slot, now] = predictions[slot]
            pool.streaks[slot] = 0 if predictions[slot] == label else pool.streaks[slot] + 1


@inline_kernel
def _adapt(
    pool: Pool, supports: SupportVectors, params: Params, predictions: NDArray[np.int64], label: np.int64
) -> int:
    """Reweight, remove and add experts after a mistake of the ensemble (lines 8 to 26).

    Returns the slot of the expert that was added, or `FREE`.
    """
    slots, window = pool.history.shape
    size = mistakes = 0
    for slot in range(slots):
        size += pool.kinds[slot] != FREE
    for mistake in pool.mistakes:
        mistakes += mistake
    new_kind = pool.kinds[_most_diverse(pool)] if 2 * mistakes >= window else FREE

    added, total = FREE, 0.0
    for slot in range(slots):
        if pool.kinds[slot] != FREE:
            if predictions[slot] == label:
                pool.weights[slot] *= params.promotion
            elif pool.streaks[slot] < window or size < 2:
                pool.weights[slot] *= params.demotion
            else:
                _remove(pool, supports, slot)
                size -= 1
        if pool.kinds[slot] == FREE and new_kind != FREE and added == FREE:
            added = slot
            pool.kinds[slot], pool.weights[slot] = new_kind, 1.0
        total += pool.weights[slot]
    for slot in range(slots):
        if pool.kinds[slot] != FREE:
            pool.weights[slot] = max(pool.weights[slot] / total, SMALLEST_WEIGHT)
    return added


@inline_kernel
def _most_diverse(pool: Pool) -> int:
    """The expert that disagreed most with the others over the window (equations 1 to 3)."""
    slots, window = pool.history.shape
    chosen, most = 0, -1
    for slot in range(slots):
        if pool.kinds[slot] == FREE:
            continue
        disagreements = 0
        for other in range(slots):
            for time in range(window):
                own, others = pool.history[slot, time], pool.history[other, time]
                disagreements += (own != others) & (own != NO_CLASS) & (others != NO_CLASS)
        if disagreements > most:
            chosen, most = slot, disagreements
    return chosen


@inline_kernel
def _remove(pool: Pool, supports: SupportVectors, slot: int) -> None:
    """Free an expert's slot."""
    held = min(supports.stored[slot], supports.vectors.shape[2])
    for side in range(2):
        for index in range(held):
            for other in range(held):
                supports.inverses[slot, side, index, other] = 0.0
    for time in range(pool.history.shape[1]):
        pool.history[slot, time] = NO_CLASS
    pool.kinds[slot], pool.weights[slot], pool.streaks[slot], supports.stored[slot] = FREE, 0.0, 0, 0
