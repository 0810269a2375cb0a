"""Online standardization (z-scores) that is robust to outliers and independent of a column's unit and zero.

All state is one float64 array, fields × columns: `(value - scales[MEAN, c]) * scales[FACTOR, c]` is a z-score.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.jit import inline_kernel, noalloc_kernel
from driftwake.learning.learner import PREDICT, Column

Scales: TypeAlias = NDArray[np.float64]

# The rows of `Scales`. Their order is part of the stored format.
MEAN = 0
FACTOR = 1  # 1 / standard deviation
COUNT = 2  # values seen
VARIANCE = 3
DISTINCT = 4  # distinct values seen: 0, 1, 2, or 3 for more
FIRST_VALUE, SECOND_VALUE = 5, 6  # the first two distinct values
OUTLIER_LIMIT = 7  # the current winsorizing limit, in standard deviations
IS_CATEGORY = 8
SAMPLE = 9  # the first of SAMPLE_SIZE rows

SAMPLE_SIZE = 24
"""The first values of a column are kept, to estimate again once outliers among them can be recognised."""
_FORMAT_1_FIELDS = SAMPLE + SAMPLE_SIZE
BLOCK_COUNT = _FORMAT_1_FIELDS  # the values of the current block
BLOCK_MEAN, BLOCK_SQUARES = BLOCK_COUNT + 1, BLOCK_COUNT + 2  # their mean, and their summed squared deviations
USUAL_VARIANCE = BLOCK_COUNT + 3  # the variance at the end of the last block that had no outlier and was not inflated
LAST_OUTLIER = BLOCK_COUNT + 4  # the count at the last value that was winsorized since then, or 0
USUAL_MEAN = BLOCK_COUNT + 5  # the mean at that time
FIELDS = BLOCK_COUNT + 6
BLOCK_SIZE = 512
"""After every so many values, the variance is compared with theirs."""
INFLATION = 9.0
"""A variance is inflated at this multiple of what explains it."""
LONGEST_TREND = 100.0
"""In blocks. A steady trend over k blocks has k² times the variance of one, until `HORIZON` limits it."""
HORIZON = 10_000.0
"""The time constant of the exponential moving mean and variance, in values."""
OUTLIER_DEVIATIONS = 6.0
"""Winsorizing: a value counts as at most this many standard deviations from the mean."""
CLIP = 5.0
"""The largest absolute z-score."""
SMALLEST_DEVIATION = 1e-30


def new_scales() -> Scales:
    """Scales with no columns."""
    return np.zeros((FIELDS, 0))


def grow_scales(scales: Scales, columns: list[Column]) -> Scales:
    """A copy of the scales, extended to the columns that are new."""
    known = scales.shape[1]
    resized = np.zeros((FIELDS, len(columns)))
    resized[:, :known] = scales
    resized[IS_CATEGORY, known:] = [column.category is not None for column in columns[known:]]
    return resized


def keep_scales(scales: Scales, columns: NDArray[np.intp]) -> Scales:
    """A copy of the scales of these columns."""
    return scales.take(columns, axis=1)


def check_scales(stored: Scales, like: Scales) -> Scales:
    """The stored scales with all of today's fields. Raises ValueError unless they are valid and fit `like`."""
    if len(stored) == _FORMAT_1_FIELDS:
        stored = np.pad(stored, ((0, FIELDS - _FORMAT_1_FIELDS), (0, 0)))
    if stored.shape != like.shape or not (np.abs(stored) < 1e35).all() or (stored[FACTOR:FIRST_VALUE] < 0).any():
        raise ValueError("the feature scales are damaged")
    return stored


@noalloc_kernel
def observe(scales: Scales, row: NDArray[np.float64]) -> None:
    """Update the running mean and variance with a learned row. FACTOR is 0 until a column has had a value."""
    for column in range(scales.shape[1]):
        value, own = row[column], scales[:, column]
        if np.isnan(value):
            continue
        seen = own[COUNT]
        own[COUNT] = seen + 1
        rate = 1 / min(seen + 1, HORIZON)
        if own[IS_CATEGORY]:
            # Two different categories then lie as far apart as two standardized numbers do on average.
            own[MEAN] += rate * (value - own[MEAN])
            own[FACTOR] = 1.0
            continue

        if own[DISTINCT] == 0:
            own[FIRST_VALUE] = own[SECOND_VALUE] = value
            own[DISTINCT] = 1.0
        elif own[DISTINCT] < 3 and value != own[FIRST_VALUE] and value != own[SECOND_VALUE]:
            own[SECOND_VALUE] = value
            own[DISTINCT] += 1
        distinct = own[DISTINCT]
        offset = value - own[MEAN]
        if seen >= SAMPLE_SIZE and distinct > 2 and own[FACTOR] > 0:
            # Consecutive outliers are a level shift, so each widens the limit for the next.
            deviations = max(own[OUTLIER_LIMIT], OUTLIER_DEVIATIONS)
            limit = deviations / own[FACTOR]
            own[OUTLIER_LIMIT] = 1.5 * deviations if abs(offset) > limit else OUTLIER_DEVIATIONS
            if abs(offset) > limit:
                own[LAST_OUTLIER] = seen + 1
            offset = min(max(offset, -limit), limit)
        own[MEAN] += rate * offset
        own[VARIANCE] = (1 - rate) * (own[VARIANCE] + rate * offset * offset)
        if 0 <= seen < SAMPLE_SIZE:
            own[SAMPLE + np.intp(seen)] = value
            if seen == SAMPLE_SIZE - 1:
                _drop_early_outliers(own)

        own[BLOCK_COUNT] += 1
        offset = value - own[BLOCK_MEAN]
        own[BLOCK_MEAN] += offset / own[BLOCK_COUNT]
        own[BLOCK_SQUARES] += offset * (value - own[BLOCK_MEAN])
        if own[BLOCK_COUNT] >= BLOCK_SIZE:
            _end_block(own)

        if distinct == 1:
            deviation = 1.0
        elif distinct == 2:
            # An indicator is scaled as if balanced. By its deviation, a rare one would outweigh all other columns.
            deviation = abs(own[SECOND_VALUE] - own[FIRST_VALUE]) / 2
        else:
            deviation = np.sqrt(own[VARIANCE])
        own[FACTOR] = 1 / deviation if deviation > SMALLEST_DEVIATION else 0.0


@noalloc_kernel
def _end_block(own: NDArray[np.float64]) -> None:
    """Start a column's `own` scales again from its block if past values, such as sentinels, inflate its variance.

    A slow feature also varies far less within a block than in all. So either the variance has jumped with outliers and
    the values are back where they were, or it is far beyond what a trend explains.
    """
    variance, usual = own[VARIANCE], own[USUAL_VARIANCE]
    mean, recent = own[BLOCK_MEAN], own[BLOCK_SQUARES] / BLOCK_SIZE
    blocks = min(own[COUNT] / BLOCK_SIZE, LONGEST_TREND)
    jumped = own[LAST_OUTLIER] > 0 and variance > INFLATION * usual > 0
    if variance > INFLATION * recent > 0:
        shift = mean - own[USUAL_MEAN]
        if jumped and shift * shift <= OUTLIER_DEVIATIONS * OUTLIER_DEVIATIONS * max(usual, recent):
            own[MEAN], own[VARIANCE] = mean, max(usual, recent)
        elif variance > INFLATION * blocks * blocks * recent:
            own[MEAN], own[VARIANCE] = mean, recent
            jumped = False
        else:
            jumped = False  # The values have settled elsewhere.
    has_outlier = own[LAST_OUTLIER] > own[COUNT] - BLOCK_SIZE
    if usual == 0 or not (jumped or has_outlier):
        own[USUAL_MEAN], own[USUAL_VARIANCE] = own[MEAN], own[VARIANCE]
        own[LAST_OUTLIER] = 0
    own[BLOCK_COUNT] = own[BLOCK_MEAN] = own[BLOCK_SQUARES] = 0


@noalloc_kernel
def _drop_early_outliers(own: NDArray[np.float64]) -> None:
    """Estimate mean and variance again from the first values, without those far beyond the middle three quarters."""
    sample = own[SAMPLE : SAMPLE + SAMPLE_SIZE]
    for end in range(1, SAMPLE_SIZE):
        at = end
        while at > 0 and sample[at - 1] > sample[at]:
            sample[at - 1], sample[at] = sample[at], sample[at - 1]
            at -= 1
    low, high = sample[SAMPLE_SIZE // 8], sample[SAMPLE_SIZE - 1 - SAMPLE_SIZE // 8]
    if low == high:
        return
    margin = np.pi * OUTLIER_DEVIATIONS * (high - low)  # irrational, so that no value on a grid lies on the edge
    kept, mean, squares = 0, 0.0, 0.0
    for value in sample:
        if low - margin <= value <= high + margin:
            kept += 1
            offset = value - mean
            mean += offset / kept
            squares += offset * (value - mean)
    own[MEAN] = mean
    own[VARIANCE] = squares / kept


@inline_kernel
def imputed_value(scales: Scales, column: int) -> float:
    """The value that replaces a missing one: the column's mean.

    A feature with only one value informs by its presence alone, so there it is the mean minus 1.
    """
    fill: float = scales[MEAN, column] - (scales[DISTINCT, column] == 1)
    return fill


class StandardizedBatch(NamedTuple):
    """A batch's steps with their rows as z-scores: the input of DELA and of the blend's base learners."""

    scores: NDArray[np.float32]
    """Steps × columns, each row standardized by the examples before it."""
    labels: NDArray[np.int32]
    """By step: the class to learn, or `PREDICT`."""
    repeats: NDArray[np.bool_]
    """By step: whether the step before predicted this same row, so that its intermediate results can be reused."""


def standardize_batch(scales: Scales, rows: NDArray[np.float64], labels: NDArray[np.int32]) -> StandardizedBatch:
    """Standardize the steps in order, clipped to ±CLIP, and update `scales` with each example among them."""
    inputs = StandardizedBatch(np.empty(rows.shape, np.float32), labels, np.empty(len(rows), np.bool_))
    _standardize_steps(scales, rows, *inputs)
    return inputs


@noalloc_kernel
def _standardize_steps(
    scales: Scales,
    rows: NDArray[np.float64],
    scores: NDArray[np.float32],
    labels: NDArray[np.int32],
    repeats: NDArray[np.bool_],
) -> None:
    for step in range(len(rows)):
        row, before = rows[step], rows[step - 1]
        same = step > 0 and labels[step - 1] == PREDICT
        for column in range(len(row)):
            value = row[column]
            missing = np.isnan(value)
            same &= (value == before[column]) | (missing & np.isnan(before[column]))
            offset = 0.0 if missing else value - scales[MEAN, column]
            if scales[DISTINCT, column] == 1:
                # One value gives no scale, and any assumed scale would depend on the unit.
                scores[step, column] = -1.0 if missing else np.sign(offset)
            else:
                scores[step, column] = min(max(offset * scales[FACTOR, column], -CLIP), CLIP)
        repeats[step] = same
        if labels[step] != PREDICT:
            observe(scales, row)
