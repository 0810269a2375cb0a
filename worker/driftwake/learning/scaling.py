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
        value = row[column]
        if np.isnan(value):
            continue
        seen = scales[COUNT, column]
        scales[COUNT, column] = seen + 1
        rate = 1 / min(seen + 1, HORIZON)
        if scales[IS_CATEGORY, column]:
            # Two different categories then lie as far apart as two standardized numbers do on average.
            scales[MEAN, column] += rate * (value - scales[MEAN, column])
            scales[FACTOR, column] = 1.0
            continue

        distinct = _count_distinct(scales, column, value)
        offset = value - scales[MEAN, column]
        if seen >= SAMPLE_SIZE and distinct > 2 and scales[FACTOR, column] > 0:
            # Consecutive outliers are a level shift, so each widens the limit for the next.
            deviations = max(scales[OUTLIER_LIMIT, column], OUTLIER_DEVIATIONS)
            limit = deviations / scales[FACTOR, column]
            scales[OUTLIER_LIMIT, column] = 1.5 * deviations if abs(offset) > limit else OUTLIER_DEVIATIONS
            if abs(offset) > limit:
                scales[LAST_OUTLIER, column] = seen + 1
            offset = min(max(offset, -limit), limit)
        scales[MEAN, column] += rate * offset
        scales[VARIANCE, column] = (1 - rate) * (scales[VARIANCE, column] + rate * offset * offset)
        if 0 <= seen < SAMPLE_SIZE:
            scales[SAMPLE + int(seen), column] = value
            if seen == SAMPLE_SIZE - 1:
                _drop_early_outliers(scales, column)
        _add_to_block(scales, column, value)
        if scales[BLOCK_COUNT, column] >= BLOCK_SIZE:
            _end_block(scales, column)

        if distinct == 1:
            deviation = 1.0
        elif distinct == 2:
            # An indicator is scaled as if balanced. By its deviation, a rare one would outweigh all other columns.
            deviation = abs(scales[SECOND_VALUE, column] - scales[FIRST_VALUE, column]) / 2
        else:
            deviation = np.sqrt(scales[VARIANCE, column])
        scales[FACTOR, column] = 1 / deviation if deviation > SMALLEST_DEVIATION else 0.0


@inline_kernel
def _add_to_block(scales: Scales, column: int, value: float) -> None:
    scales[BLOCK_COUNT, column] += 1
    offset = value - scales[BLOCK_MEAN, column]
    scales[BLOCK_MEAN, column] += offset / scales[BLOCK_COUNT, column]
    scales[BLOCK_SQUARES, column] += offset * (value - scales[BLOCK_MEAN, column])


@noalloc_kernel
def _end_block(scales: Scales, column: int) -> None:
    """Start again from the block's mean and variance if past values, such as sentinels, inflate the column's.

    A slow feature also varies far less within a block than in all. So either the variance has jumped with outliers and
    the values are back where they were, or it is far beyond what a trend explains.
    """
    variance, usual = scales[VARIANCE, column], scales[USUAL_VARIANCE, column]
    mean, recent = scales[BLOCK_MEAN, column], scales[BLOCK_SQUARES, column] / BLOCK_SIZE
    blocks = min(scales[COUNT, column] / BLOCK_SIZE, LONGEST_TREND)
    jumped = scales[LAST_OUTLIER, column] > 0 and variance > INFLATION * usual > 0
    if variance > INFLATION * recent > 0:
        if jumped and (mean - scales[USUAL_MEAN, column]) ** 2 <= OUTLIER_DEVIATIONS**2 * max(usual, recent):
            scales[MEAN, column], scales[VARIANCE, column] = mean, max(usual, recent)
        elif variance > INFLATION * blocks * blocks * recent:
            scales[MEAN, column], scales[VARIANCE, column] = mean, recent
            jumped = False
        else:
            jumped = False  # The values have settled elsewhere.
    has_outlier = scales[LAST_OUTLIER, column] > scales[COUNT, column] - BLOCK_SIZE
    if usual == 0 or not (jumped or has_outlier):
        scales[USUAL_MEAN, column], scales[USUAL_VARIANCE, column] = scales[MEAN, column], scales[VARIANCE, column]
        scales[LAST_OUTLIER, column] = 0
    scales[BLOCK_COUNT, column] = scales[BLOCK_MEAN, column] = scales[BLOCK_SQUARES, column] = 0


@noalloc_kernel
def _count_distinct(scales: Scales, column: int, value: float) -> float:
    """Update and return the column's number of distinct values: 1, 2, or 3 for more."""
    distinct: float = scales[DISTINCT, column]
    if distinct == 0:
        scales[FIRST_VALUE, column] = scales[SECOND_VALUE, column] = value
        distinct = 1.0
    elif distinct < 3 and value != scales[FIRST_VALUE, column] and value != scales[SECOND_VALUE, column]:
        scales[SECOND_VALUE, column] = value
        distinct += 1
    scales[DISTINCT, column] = distinct
    return distinct


@noalloc_kernel
def _drop_early_outliers(scales: Scales, column: int) -> None:
    """Estimate mean and variance again from the first values, without those far beyond the middle three quarters."""
    sample = scales[SAMPLE : SAMPLE + SAMPLE_SIZE, column]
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
    scales[MEAN, column] = mean
    scales[VARIANCE, column] = squares / kept


@noalloc_kernel
def imputed_value(scales: Scales, column: int) -> float:
    """The value that replaces a missing one: the column's mean.

    A feature with only one value informs by its presence alone, so there it is the mean minus 1.
    """
    fill: float = scales[MEAN, column] - (scales[DISTINCT, column] == 1)
    return fill


@noalloc_kernel
def standardize(scales: Scales, row: NDArray[np.float64], scores: NDArray[np.float32]) -> None:
    """Write the row's z-scores to `scores`, clipped to ±CLIP."""
    for column in range(scales.shape[1]):
        value = imputed_value(scales, column) if np.isnan(row[column]) else row[column]
        offset = value - scales[MEAN, column]
        if scales[DISTINCT, column] == 1:
            # One value gives no scale, and any assumed scale would depend on the unit.
            scores[column] = -1 if np.isnan(row[column]) else np.sign(offset)
        else:
            scores[column] = min(max(offset * scales[FACTOR, column], -CLIP), CLIP)


class StandardizedBatch(NamedTuple):
    """A batch's steps with their rows as z-scores: the input of DELA and of the blend's base learners."""

    scores: NDArray[np.float32]
    """Steps × columns, each row standardized by the examples before it."""
    labels: NDArray[np.int32]
    """By step: the class to learn, or `PREDICT`."""
    repeats: NDArray[np.bool_]
    """By step: whether the step before predicted this same row, so that its intermediate results can be reused."""


def standardize_batch(scales: Scales, rows: NDArray[np.float64], labels: NDArray[np.int32]) -> StandardizedBatch:
    """Standardize the steps in order, updating `scales` with each example among them."""
    inputs = StandardizedBatch(np.empty(rows.shape, np.float32), labels, np.empty(len(rows), np.bool_))
    _standardize_steps(scales, rows, inputs)
    return inputs


@noalloc_kernel
def _standardize_steps(scales: Scales, rows: NDArray[np.float64], inputs: StandardizedBatch) -> None:
    for step in range(len(rows)):
        standardize(scales, rows[step], inputs.scores[step])
        repeats = step > 0 and inputs.labels[step - 1] == PREDICT
        if repeats:
            for column in range(rows.shape[1]):
                now, before = rows[step, column], rows[step - 1, column]
                repeats &= now == before or (np.isnan(now) and np.isnan(before))
        inputs.repeats[step] = repeats
        if inputs.labels[step] != PREDICT:
            observe(scales, rows[step])
