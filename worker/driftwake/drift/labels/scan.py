"""The subset scan: a search for the box and the onset that have the most evidence of a change.

A box is a set of bins in each of up to three features. Each row has a weight, its log-likelihood ratio for the change,
and a box's score is the sum of the weights in it since the onset, less a penalty for the number of such boxes. Given
the rest of the box, the best interval of a number is a maximum subarray, the best categories are those with a positive
sum, and the best onset is that of a CUSUM. So the search is coordinate ascent, from the most promising single features.
"""

from math import log, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.labels.forest import in_mask
from driftwake.drift.labels.statistics import fit_offset
from driftwake.learning.jit import inline_kernel, kernel, noalloc_kernel

MAX_CONDITIONS = 3
DISAGREEMENT = -1
"""In place of a class: the event that a row's label is not the one that the reference finds likeliest."""
_BINS = 64
_SEEDS, _CANDIDATES = 5, 16
"""The features that an ascent starts from, and those that it may add."""
_LEAST_SCORE, _LEAST_STRENGTH = 5.0, 2.5
"""A box with a lower score, or a seed with a lower squared z-score, is given up."""
_BOUND_PENALTY = 1.5
_SEED_VARIANCE = 2.0
"""Added to a seed's variance, so that one surprising row is no seed."""


class Grid(NamedTuple):
    """The binned features of the window."""

    codes: NDArray[np.uint8]
    """Rows × features."""
    is_category: NDArray[np.bool_]
    sizes: NDArray[np.int64]
    """The bins that can be named, from 1 on. Bin 0 is for missing values."""


class Box(NamedTuple):
    """Conditions on bins. A place that is not used has the feature -1."""

    features: NDArray[np.int64]
    masks: NDArray[np.uint64]
    penalties: NDArray[np.float64]


@kernel
def new_box() -> Box:
    return Box(np.full(MAX_CONDITIONS, -1, np.int64), np.zeros(MAX_CONDITIONS, np.uint64), np.zeros(MAX_CONDITIONS))


@noalloc_kernel
def event_probabilities(
    proba: NDArray[np.float32],
    labels: NDArray[np.int16],
    event: int,
    outcomes: NDArray[np.bool_],
    expected: NDArray[np.float64],
) -> None:
    """For each row, whether an event happened, and its probability. The event is a class, or DISAGREEMENT."""
    for row in range(len(labels)):
        column = event
        if event == DISAGREEMENT:
            column = 0
            for other in range(1, proba.shape[1]):
                column = other if proba[row, other] > proba[row, column] else column
        outcomes[row] = (labels[row] == column) != (event == DISAGREEMENT)
        probability = 1 - proba[row, column] if event == DISAGREEMENT else proba[row, column]
        expected[row] = min(max(probability, 1e-3), 1 - 1e-3)


class Found(NamedTuple):
    """A box in which an event has been more common than expected, from the row `onset` on."""

    score: float
    """The log-likelihood ratio of the likeliest odds ratio, less the box's penalty."""
    event: int
    onset: int
    box: Box


@kernel
def scan(
    grid: Grid, proba: NDArray[np.float32], labels: NDArray[np.int16], usable: NDArray[np.bool_], odds_ratio: float
) -> list[Found]:
    """`search` for a rise in the odds of each of the likeliest events by about `odds_ratio`."""
    size, found = len(labels), []
    outcomes, expected, rows = np.empty(size, np.bool_), np.empty(size), np.empty(size + 1, np.int64)
    weights, residuals, variances = np.empty(size), np.empty(size), np.empty(size)
    for event in _events(proba, labels, usable):
        event_probabilities(proba, labels, event, outcomes, expected)
        most = 0.0
        for row in range(size):
            p, counted = expected[row], usable[row]
            weights[row] = counted * log((odds_ratio if outcomes[row] else 1.0) / (1 - p + odds_ratio * p))
            residuals[row], variances[row] = counted * (outcomes[row] - p), counted * p * (1 - p)
            most += max(weights[row], 0.0)
        if most < _LEAST_SCORE:
            continue
        box = new_box()
        score, onset = search(grid, weights, residuals, variances, box)
        if score >= _LEAST_SCORE:
            count = 0
            for row in rows[: _rows_in(grid, box, -1, onset, rows)]:
                outcomes[count], expected[count] = outcomes[row], expected[row]
                count += usable[row]
            _, ratio = fit_offset(outcomes[:count], expected[:count])
            found.append(Found(ratio - box.penalties[0] - box.penalties[1] - box.penalties[2], event, onset, box))
    return found


@kernel
def _events(proba: NDArray[np.float32], labels: NDArray[np.int16], usable: NDArray[np.bool_]) -> list[int]:
    """The two classes that are most in excess, and disagreement with the reference, which shows classes that swap.

    If the reference finds one class likeliest throughout, and there is one other, disagreement is that other class.
    """
    classes = proba.shape[1]
    expected, counts, likeliest = np.zeros(classes), np.zeros(classes), np.zeros(classes)
    for row in range(len(labels)):
        best = 0
        for label in range(classes):
            expected[label] += usable[row] * proba[row, label]
            best = label if proba[row, label] > proba[row, best] else best
        counts[labels[row]] += usable[row]
        likeliest[best] += 1
    first, second, present, most_often = -1, -1, 0, 0.0
    for label in range(classes):
        most_often = max(most_often, likeliest[label])
        if counts[label]:
            present, counts[label] = present + 1, (counts[label] - expected[label]) / sqrt(expected[label] + 1)
            if first < 0 or counts[label] > counts[first]:
                first, second = label, first
            elif second < 0 or counts[label] > counts[second]:
                second = label
    events = [label for label in (first, second) if label >= 0]
    if present > 2 or most_often < len(labels):
        events.append(DISAGREEMENT)
    return events


@kernel
def search(
    grid: Grid, weights: NDArray[np.float64], residuals: NDArray[np.float64], variances: NDArray[np.float64], best: Box
) -> tuple[float, int]:
    """Improve on the box `best` in place, and return its score and onset. Residuals and variances choose the seeds."""
    size, width = grid.codes.shape
    strengths, seeds, sums = np.zeros(width), np.zeros(width, np.uint64), np.zeros((2, _BINS))
    for feature in range(width):
        sums[:] = 0
        for row in range(size):
            sums[0, grid.codes[row, feature]] += residuals[row]
            sums[1, grid.codes[row, feature]] += variances[row]
        strengths[feature], seeds[feature] = _seed(sums, grid.is_category[feature], grid.sizes[feature])
    candidates, starts = np.empty(min(width, _CANDIDATES), np.int64), 0
    for rank in range(len(candidates)):
        strongest = 0
        for feature in range(width):
            strongest = feature if strengths[feature] > strengths[strongest] else strongest
        starts += strengths[strongest] >= _LEAST_STRENGTH
        candidates[rank], strengths[strongest] = strongest, -1

    box = Box(best.features.copy(), best.masks.copy(), best.penalties.copy())
    rows, best_score, best_onset = np.empty(size + 1, np.int64), -np.inf, 0
    for rank in range(-1, min(starts, _SEEDS)):
        if rank >= 0:
            box.features[:], box.penalties[:] = -1, 0
            box.features[0], box.masks[0] = candidates[rank], seeds[candidates[rank]]
        score, onset = _ascend(grid, weights, candidates, box, rows, sums[0])
        if score > best_score:
            best_score, best_onset = score, onset
            for place in range(MAX_CONDITIONS):
                best.features[place], best.masks[place] = box.features[place], box.masks[place]
                best.penalties[place] = box.penalties[place]
    return best_score, best_onset


@inline_kernel
def _bins(first: int, last: int) -> np.uint64:
    """The mask of the bins from `first` to `last`."""
    return (np.uint64(2) << np.uint64(last)) - (np.uint64(1) << np.uint64(first))


@noalloc_kernel
def _seed(sums: NDArray[np.float64], is_category: bool, size: int) -> tuple[float, np.uint64]:
    """The category or coarse interval with the highest squared z-score, which dilution lowers only gradually."""
    best, mask, stride = 0.0, _bins(0, _BINS - 1), 1 if is_category else (size + 7) // 8
    for first in range(1 - stride, size + 1, stride):
        residual, variance = 0.0, _SEED_VARIANCE
        for last in range(max(first, 0), (max(first, 0) if is_category or first < 1 else size) + 1):
            residual, variance = residual + sums[0, last], variance + sums[1, last]
            if residual > 0 and residual * residual > best * variance:
                best, mask = residual * residual / variance, _bins(max(first, 0), last)
    return best, mask


@noalloc_kernel
def _ascend(
    grid: Grid,
    weights: NDArray[np.float64],
    candidates: NDArray[np.int64],
    box: Box,
    rows: NDArray[np.int64],
    sums: NDArray[np.float64],
) -> tuple[float, int]:
    """Choose each condition of the box again given the others, then the onset, while the score rises."""
    score, onset = -np.inf, 0
    for _ in range(4):
        for turn in range(MAX_CONDITIONS):
            place = (turn + 1) % MAX_CONDITIONS
            _choose(grid, weights, candidates, box, place, rows[: _rows_in(grid, box, place, onset, rows)], sums)
        total, most = 0.0, 0.0
        for index in range(_rows_in(grid, box, -1, 0, rows) - 1, -1, -1):
            total += weights[rows[index]]
            if total > most:
                most, onset = total, rows[index]
        previous, score = score, most - box.penalties[0] - box.penalties[1] - box.penalties[2]
        if score <= previous + 0.5 or score < 2:
            break
    return score, onset


@noalloc_kernel
def _rows_in(grid: Grid, box: Box, skipped: int, onset: int, rows: NDArray[np.int64]) -> int:
    """List the rows from `onset` on that meet all conditions but one, and return their number."""
    count = len(grid.codes) - onset
    for index in range(count):
        rows[index] = onset + index
    for place in range(MAX_CONDITIONS):
        feature, mask = box.features[place], box.masks[place]
        if place != skipped and feature >= 0:
            kept = 0
            for index in range(count):
                row = rows[kept] = rows[index]
                kept += in_mask(mask, grid.codes[row, feature])
            count = kept
    return count


@noalloc_kernel
def _choose(
    grid: Grid,
    weights: NDArray[np.float64],
    candidates: NDArray[np.int64],
    box: Box,
    place: int,
    rows: NDArray[np.int64],
    sums: NDArray[np.float64],
) -> None:
    """Put the best condition on these rows in one place of the box, or none if none is worth its penalty."""
    best, former, codes = 0.0, box.features[place], grid.codes
    for row in rows:
        best += weights[row]
    box.features[place], box.penalties[place] = -1, 0
    for rank in range(-1, len(candidates)):
        feature = former if rank < 0 else candidates[rank]
        taken = feature == box.features[0] or feature == box.features[1] or feature == box.features[2]
        if feature < 0 or taken or (rank >= 0 and feature == former):
            continue
        sums[:] = 0
        for row in rows:
            sums[codes[row, feature]] += weights[row]
        size = grid.sizes[feature]
        total, mask, penalty = _best_categories(sums, size) if grid.is_category[feature] else _best_interval(sums, size)
        if sums[0] - _BOUND_PENALTY > total - penalty:
            total, mask, penalty = sums[0], _bins(0, 0), _BOUND_PENALTY
        penalty += log(codes.shape[1])
        if total - penalty > max(best, -penalty):
            best, box.features[place], box.masks[place], box.penalties[place] = total - penalty, feature, mask, penalty


@noalloc_kernel
def _best_categories(sums: NDArray[np.float64], size: int) -> tuple[float, np.uint64, float]:
    """The sum, mask and penalty of the best category, with all others that are worth their own penalty."""
    each, top = log(size + 1.0), 1
    for code in range(1, size + 1):
        top = code if sums[code] > sums[top] else top
    total, mask, penalty = 0.0, np.uint64(0), 0.0
    for code in range(1, size + 1):
        if code == top or sums[code] > each:
            total, mask, penalty = total + sums[code], mask | _bins(code, code), penalty + each
    return total, mask, penalty


@noalloc_kernel
def _best_interval(sums: NDArray[np.float64], size: int) -> tuple[float, np.uint64, float]:
    """The sum, mask and penalty of the best interval, by Kadane's algorithm. An open end has no penalty."""
    best, first, last, running, start = -np.inf, 1, 1, 0.0, 1
    for code in range(1, size + 1):
        if running <= -_BOUND_PENALTY:
            running, start = -_BOUND_PENALTY, code
        running += sums[code]
        if running - _BOUND_PENALTY * (code < size) > best:
            best, first, last = running - _BOUND_PENALTY * (code < size), start, code
    penalty = _BOUND_PENALTY * ((first > 1) + (last < size))
    return best + penalty, _bins(first, last), penalty
