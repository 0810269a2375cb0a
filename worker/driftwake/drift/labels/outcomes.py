"""The events whose odds are tested: that a label is a given class, or that it disagrees with the reference."""

from math import log, sqrt

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.labels.scan import RESIDUAL, VARIANCE, WEIGHT
from driftwake.drift.labels.statistics import Sample
from driftwake.learning.jit import compact_kernel, inline_kernel

DISAGREEMENT = -1
"""In place of a class: the event that a row's label is not the one that the reference finds likeliest."""
_LEAST, _MOST = 1e-3, 1 - 1e-3


def sample_of(proba: NDArray[np.float32], labels: NDArray[np.int16], rows: NDArray[np.intp], event: int) -> Sample:
    """For these rows, whether an event happened, and its probability."""
    sample = Sample(rows, np.empty(len(rows), np.bool_), np.empty(len(rows)))
    _fill_sample(proba, labels, event, *sample)
    return sample


def likeliest_events(proba: NDArray[np.float32], labels: NDArray[np.int16], usable: NDArray[np.bool_]) -> list[int]:
    """The two classes that are most in excess, and disagreement with the reference, which shows classes that swap.

    If the reference finds one class likeliest throughout, and there is one other, disagreement is that other class.
    """
    totals = np.zeros((2, proba.shape[1]))
    varies = _add_totals(proba, labels, usable, totals)
    excess = {
        label: (count - expected) / sqrt(expected + 1)
        for label, (count, expected) in enumerate(zip(*totals.tolist(), strict=True))
        if count
    }
    events = sorted(excess, key=excess.__getitem__, reverse=True)
    return [*events[:2], DISAGREEMENT] if varies or len(events) > 2 else events


@compact_kernel
def _add_totals(
    proba: NDArray[np.float32], labels: NDArray[np.int16], usable: NDArray[np.bool_], totals: NDArray[np.float64]
) -> bool:
    """Add up each class's count and expected count, and return whether the likeliest class varies."""
    first, varies = _likeliest(proba, 0), False
    for row in range(labels.shape[0]):
        varies = varies or _likeliest(proba, row) != first
        if usable[row]:
            totals[0, labels[row]] += 1.0
            for label in range(proba.shape[1]):
                totals[1, label] += proba[row, label]
    return varies


@compact_kernel
def fill_terms(
    proba: NDArray[np.float32],
    labels: NDArray[np.int16],
    usable: NDArray[np.bool_],
    event: int,
    odds_ratio: float,
    terms: NDArray[np.float64],
) -> float:
    """Fill the scan's `terms` for a rise in an event's odds by `odds_ratio`. Returns the most that a box can score."""
    most = 0.0
    for row in range(labels.shape[0]):
        (happened, p), counted = _outcome(proba, labels, row, event), usable[row]
        weight = counted * log((odds_ratio if happened else 1.0) / (1 - p + odds_ratio * p))
        terms[WEIGHT, row], most = weight, most + weight * happened
        terms[RESIDUAL, row], terms[VARIANCE, row] = counted * (happened - p), counted * p * (1 - p)
    return most


@compact_kernel
def _fill_sample(
    proba: NDArray[np.float32],
    labels: NDArray[np.int16],
    event: int,
    rows: NDArray[np.intp],
    outcomes: NDArray[np.bool_],
    expected: NDArray[np.float64],
) -> None:
    for index in range(rows.shape[0]):
        outcomes[index], expected[index] = _outcome(proba, labels, rows[index], event)


@inline_kernel
def _outcome(proba: NDArray[np.float32], labels: NDArray[np.int16], row: int, event: int) -> tuple[bool, float]:
    column = _likeliest(proba, row) if event == DISAGREEMENT else event
    p = 1 - proba[row, column] if event == DISAGREEMENT else proba[row, column]
    return (labels[row] == column) != (event == DISAGREEMENT), _LEAST if p < _LEAST else _MOST if p > _MOST else p


@inline_kernel
def _likeliest(proba: NDArray[np.float32], row: int) -> int:
    best, most = 0, proba[row, 0]
    for label in range(1, proba.shape[1]):
        if proba[row, label] > most:
            best, most = label, proba[row, label]
    return best
