"""The subset scan: a search for the box and the onset that have the most evidence of a change.

A box is a set of bins in each of up to three features. Each row has a weight, its log-likelihood ratio for the change,
and a box's score is the sum of the weights in it since the onset, less a penalty for the number of such boxes. Given
the rest of the box, the best interval of a number is a maximum subarray, the best categories are those with a positive
sum, and the best onset is that of a CUSUM. So the search is coordinate ascent, from the most promising single features.
"""

from math import log
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.labels.bins import N_BINS
from driftwake.learning.jit import compact_kernel, inline_kernel

MAX_CONDITIONS = 3
_SEEDS, _CANDIDATES, _ROUNDS = 5, 16, 4
"""The features that an ascent starts from, those that it may add, and the most times that it goes round the box."""
_LEAST_STRENGTH = 2.5
"""A seed with a lower squared z-score is given up."""
_BOUND_PENALTY = 1.5
_SEED_VARIANCE = 2.0
"""Added to a seed's variance, so that one surprising row is no seed."""
WEIGHT, RESIDUAL, VARIANCE = range(3)
"""The rows of `terms`. Residuals and variances choose the seeds."""

BinSet: TypeAlias = tuple[int, int, float]
"""A condition of a box: a feature, the mask of its bins, and the penalty for it."""
Box: TypeAlias = tuple[BinSet, BinSet, BinSet]
_UNUSED = -1, -1, 0.0
"""No condition: the feature is -1, and the mask has every bin."""


class Found(NamedTuple):
    """The best box, its score, and its onset."""

    box: Box
    score: float
    onset: int
    rows: NDArray[np.uint32]
    """Those in the box, in order, also from before the onset."""


class Scanner:
    """The search over one set of binned features, with its working memory."""

    def __init__(self, is_category: NDArray[np.bool_], sizes: NDArray[np.int64]) -> None:
        """`sizes` counts the bins of each feature that can be named, from 1 on. Bin 0 is for missing values."""
        width, choices = len(sizes), (_SEEDS + 1) * _ROUNDS * MAX_CONDITIONS
        candidates, seeds = np.empty(min(width, _CANDIDATES), np.int64), np.empty(width, np.int64)
        self._shared = is_category, sizes, candidates, np.empty(2 * len(candidates) * N_BINS), seeds
        self._strengths, self._memo = np.empty(width), (np.empty((choices, 7), np.int64), np.empty(choices))

    def search(self, codes: NDArray[np.uint8], terms: NDArray[np.float64]) -> Found:
        """The best box for `codes`, rows × features, and `terms`, 3 × rows."""
        rows = np.empty(len(codes) + 1, np.uint32)
        starts = _choose_seeds(codes, terms, *self._shared, self._strengths)
        box, score, onset, count = _ascend(codes, terms, rows, starts, *self._shared, *self._memo)
        return Found(box, score, onset, rows[:count])


@compact_kernel
def _choose_seeds(
    codes: NDArray[np.uint8],
    terms: NDArray[np.float64],
    is_category: NDArray[np.bool_],
    sizes: NDArray[np.int64],
    candidates: NDArray[np.int64],
    sums: NDArray[np.float64],
    seeds: NDArray[np.int64],
    strengths: NDArray[np.float64],
) -> int:
    """List the strongest features as `candidates`, and return how many of them are worth an ascent from their seeds.

    A seed is the category or coarse interval with the highest squared z-score, which dilution lowers only gradually.
    """
    width = codes.shape[1]
    for feature in range(width):
        lane = feature % _CANDIDATES
        if lane == 0:  # The histograms of so many features at a time stay in the first-level cache.
            lanes = _CANDIDATES if width - feature > _CANDIDATES else width - feature
            for cell in range(2 * lanes * N_BINS):
                sums[cell] = 0.0
            for row in range(codes.shape[0]):
                residual, variance = terms[RESIDUAL, row], terms[VARIANCE, row]
                for other in range(lanes):
                    cell = 2 * (other * N_BINS + codes[row, np.uint64(feature + other)])
                    sums[np.uint64(cell)] += residual
                    sums[np.uint64(cell + 1)] += variance
        size, best, seeds[feature] = sizes[feature], 0.0, -1
        stride = 1 if is_category[feature] else (size + 7) >> 3
        for start in range(1 - stride, size + 1, stride):
            first, residual, variance = start * (start > 0), 0.0, _SEED_VARIANCE
            for last in range(first, (first if is_category[feature] or start < 1 else size) + 1):
                cell = 2 * (lane * N_BINS + last)
                residual, variance = residual + sums[np.uint64(cell)], variance + sums[np.uint64(cell + 1)]
                if residual * abs(residual) > best * variance:
                    best, seeds[feature] = residual * residual / variance, (2 << last) - (1 << first)
        strengths[feature] = best
    starts = 0
    for rank in range(candidates.shape[0]):
        strongest, best = 0, -1.0
        for feature in range(width):
            if strengths[feature] > best:
                strongest, best = feature, strengths[feature]
        starts += best >= _LEAST_STRENGTH and rank < _SEEDS
        candidates[rank], strengths[strongest] = strongest, -1.0
    return starts


@compact_kernel
def _ascend(
    codes: NDArray[np.uint8],
    terms: NDArray[np.float64],
    rows: NDArray[np.uint32],
    starts: int,
    is_category: NDArray[np.bool_],
    sizes: NDArray[np.int64],
    candidates: NDArray[np.int64],
    sums: NDArray[np.float64],
    seeds: NDArray[np.int64],
    memo: NDArray[np.int64],
    memo_penalties: NDArray[np.float64],
) -> tuple[Box, float, int, int]:
    """The best box, its score and onset, and the number of its `rows`, by ascents from no box and from each seed.

    An ascent chooses each condition again given the others, then the onset, while the score rises. Ascents often meet,
    so `memo` keeps each choice: the two other conditions, the onset, and the condition that was chosen.
    """
    best, best_score, best_onset, known = (_UNUSED, _UNUSED, _UNUSED), -np.inf, 0, 0
    for rank in range(-1, starts):
        a = _UNUSED if rank < 0 else (candidates[rank], seeds[candidates[rank]], 0.0)
        b, c, score, onset = _UNUSED, _UNUSED, -np.inf, 0
        for _ in range(_ROUNDS):
            moved = score == -np.inf
            for _ in range(MAX_CONDITIONS):  # Each turn chooses b, and rotates the three.
                one, other = (a, c) if a[0] < c[0] else (c, a)
                entry = 0
                while entry < known and (
                    (memo[entry, 0] ^ one[0]) | (memo[entry, 1] ^ one[1]) | (memo[entry, 2] ^ other[0])
                    | (memo[entry, 3] ^ other[1]) | (memo[entry, 4] ^ onset)
                ):  # fmt: skip
                    entry += 1
                if entry == known:
                    count = _rows_in(codes, one, other, _UNUSED, onset, rows)
                    chosen, is_tie = _choose(codes, terms, rows, count, is_category, sizes, candidates, sums, a, b, c)
                    memo[entry, 0], memo[entry, 1], memo[entry, 2], memo[entry, 3] = one[0], one[1], other[0], other[1]
                    memo[entry, 4] = onset
                    memo[entry, 5], memo[entry, 6], memo_penalties[entry] = chosen
                    known += not is_tie
                chosen = memo[entry, 5], memo[entry, 6], memo_penalties[entry]
                moved |= (chosen[0] != b[0]) | (chosen[1] != b[1]) | (chosen[2] != b[2])
                a, b, c = chosen, c, a
            if not moved:
                break
            total, most = 0.0, 0.0
            for index in range(_rows_in(codes, a, b, c, 0, rows) - 1, -1, -1):
                total += terms[WEIGHT, rows[index]]
                if total > most:
                    most, onset = total, rows[index]
            previous, score = score, most - a[2] - b[2] - c[2]
            if score <= previous + 0.5 or score < 2:
                break
        if score > best_score:
            best, best_score, best_onset = (a, b, c), score, onset
    return best, best_score, best_onset, _rows_in(codes, best[0], best[1], best[2], 0, rows)


@compact_kernel
def _rows_in(codes: NDArray[np.uint8], a: BinSet, b: BinSet, c: BinSet, onset: int, rows: NDArray[np.uint32]) -> int:
    """List the rows from `onset` on that meet three conditions, and return their number."""
    count, first, second = 0, np.uint32(a[0] * (a[0] > 0)), np.uint32(b[0] * (b[0] > 0))
    for row in range(onset, codes.shape[0]):
        rows[np.uint64(count)] = index = np.uint32(row)
        count += (a[1] >> codes[index, first]) & (b[1] >> codes[index, second]) & 1 if codes.shape[1] else 1
    if c[0] < 0:
        return count
    kept = 0
    for place in range(count):
        index = rows[np.uint64(kept)] = rows[place]
        kept += c[1] >> codes[index, np.uint64(c[0])] & 1
    return kept


@inline_kernel
def _choose(
    codes: NDArray[np.uint8],
    terms: NDArray[np.float64],
    rows: NDArray[np.uint32],
    count: int,
    is_category: NDArray[np.bool_],
    sizes: NDArray[np.int64],
    candidates: NDArray[np.int64],
    sums: NDArray[np.float64],
    one: BinSet,
    former: BinSet,
    other: BinSet,
) -> tuple[BinSet, bool]:
    """The best condition on these rows, beside two others, or none if none is worth its penalty.

    Also whether it is one of equals. Then the `former` feature stays, and so the choice cannot be reused.
    """
    best, chosen, is_tie, naming = 0.0, _UNUSED, False, log(codes.shape[1])
    for cell in range(candidates.shape[0] * N_BINS):
        sums[cell] = 0.0
    for index in range(count):
        row = rows[index]
        weight = terms[WEIGHT, row]
        best += weight
        for rank in range(candidates.shape[0]):
            sums[np.uint64(rank * N_BINS + codes[row, np.uint64(candidates[rank])])] += weight
    for rank in range(candidates.shape[0]):
        feature, missing = candidates[rank], rank * N_BINS
        if feature == one[0] or feature == other[0]:
            continue
        if is_category[feature]:
            total, mask, penalty = _best_categories(sums, missing, sizes[feature])
        else:
            total, mask, penalty = _best_interval(sums, missing, sizes[feature])
        if sums[missing] - _BOUND_PENALTY > total - penalty:
            total, mask, penalty = sums[missing], 1, _BOUND_PENALTY
        penalty += naming
        if total - penalty >= best and total - penalty > -penalty:
            is_tie = total - penalty == best
            if not is_tie or (feature == former[0] and chosen[0] >= 0):
                best, chosen = total - penalty, (feature, mask, penalty)
    return chosen, is_tie


@inline_kernel
def _best_categories(sums: NDArray[np.float64], missing: int, size: int) -> tuple[float, int, float]:
    """The sum, mask and penalty of the best category, with all others that are worth their own penalty.

    The feature's bins start at `sums[missing]`.
    """
    each, top, most = log(size + 1.0), 1, -np.inf
    total, mask, penalty = 0.0, 0, 0.0
    for code in range(1, size + 1):
        value = sums[np.uint64(missing + code)]
        if value > most:
            top, most = code, value
        if value > each:
            total, mask, penalty = total + value, mask | 1 << code, penalty + each
    return (total, mask, penalty) if mask else (most, 1 << top, each)


@inline_kernel
def _best_interval(sums: NDArray[np.float64], missing: int, size: int) -> tuple[float, int, float]:
    """The sum, mask and penalty of the best interval, by Kadane's algorithm. An open end has no penalty."""
    best, first, last, running, start = -np.inf, 1, 1, 0.0, 1
    for code in range(1, size + 1):
        if running <= -_BOUND_PENALTY:
            running, start = -_BOUND_PENALTY, code
        running += sums[np.uint64(missing + code)]
        if running - _BOUND_PENALTY * (code < size) > best:
            best, first, last = running - _BOUND_PENALTY * (code < size), start, code
    penalty = _BOUND_PENALTY * ((first > 1) + (last < size))
    return best + penalty, (2 << last) - (1 << first), penalty
