"""The distance of the region test: Euclidean, over standardised columns that do not depend on the order of arrival.

A ball keeps the factors that it was created with, one for each column. A factor of 0 leaves the column out, and a
negative one measures it on its log scale.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.by_reference import by_reference
from driftwake.drift.distances import (
    Blocks,
    add_squares,
    copy_row,
    locate,
    measure,
    new_blocks,
    nonzero_bits,
    put,
    store_block,
)
from driftwake.drift.regions.serial import POOLED, has_returned, is_serial, was_serial
from driftwake.drift.regions.skew import log_scaled, log_unit
from driftwake.drift.regions.thresholds import MIN_BALL_SIZE
from driftwake.drift.regions.windows import Windows
from driftwake.learning import simd
from driftwake.learning.intrinsics import BLOCK, aligned_zeros, popcount
from driftwake.learning.jit import compact_kernel, inline_kernel
from driftwake.learning.learner import Column
from driftwake.learning.scaling import BLOCK_COUNT, DISTINCT, FACTOR, IS_CATEGORY, MEAN, VARIANCE, Scales

STORED, CURRENT, PROBE = range(3)
"""Distances are from the arrival, by each instance's factors or by its own; or from the centre of one ball."""
_NORMAL_QUARTILE = 0.4506
"""A quarter of all pairs of standard normal values are closer than this."""
_MAX_SCALE_MULTIPLIER, _SCALE_PAIRS, _SCALE_LEARNING_RATE = 2.0, 4, 0.01
SKEWED = np.dtype([("column", np.int64), ("origin", np.float64), ("unit", np.float64)])
VALUES, FACTORS = range(2)


class Metric(NamedTuple):
    """What the distance derives from the windows, and its scratch arrays. None of it is stored.

    In an extended row, each skewed column is on its log scale, and its plain value is appended for older balls.
    """

    blocks: Blocks
    """Of extended rows. The set 2 · class + VALUES has the features, and 2 · class + FACTORS their factors."""
    skewed: NDArray[np.void]
    """One SKEWED for each column that has a log scale."""
    serial: NDArray[np.bool_]
    """Classes × columns: what `is_serial` says."""
    point: NDArray[np.float64]
    """The arrival, with its skewed columns on their log scales."""
    arrival: NDArray[np.float32]
    """(VALUES, FACTORS) × columns: the arrival as a window holds it."""
    extended: NDArray[np.float32]
    """(VALUES, FACTORS) × extended columns: the arrival, and after it is stored, any instance."""
    quantized: NDArray[np.int16]
    """(STORED, CURRENT, PROBE) × slots: squared distances."""


def new_metric(windows: Windows, columns: list[Column]) -> Metric:
    """The metric of these windows."""
    classes, length, width = windows.values.shape
    logged = np.flatnonzero(windows.log_units).tolist()
    skewed = np.array([(at, columns[at].origin, windows.log_units[at]) for at in logged], SKEWED)
    sources = [*range(width), *logged]
    numeric = sorted(
        (at for at, source in enumerate(sources) if columns[source].category is None), key=sources.__getitem__
    )
    metric = Metric(
        new_blocks(2 * classes, length, len(sources), numeric),
        skewed,
        np.zeros((classes, width), np.bool_),
        np.zeros(width),
        np.zeros((2, width), np.float32),
        np.zeros((2, len(sources)), np.float32),
        aligned_zeros((3, windows.radii.shape[2]), np.int16),
    )
    _derive(by_reference(windows), by_reference(metric))
    return metric


@compact_kernel
def _derive(windows: Windows, metric: Metric) -> None:
    for label in range(len(windows.classes)):
        for slot in range(windows.classes[label]["size"]):
            extend(metric.skewed, windows.values[label, slot], windows.factors[label, slot], metric.extended)
            _put_extended(metric.blocks, label, slot, metric.extended)
        for column in range(len(metric.point)):
            metric.serial[label, column] = is_serial(windows.signs, label, column)


def adopt_log_scales(windows: Windows, scales: Scales, columns: list[Column], sample: NDArray[np.float32]) -> bool:
    """Move the columns that are skewed in `sample`, examples × columns, to a log scale for good. True if any were."""
    adopted = False
    for index in np.flatnonzero((scales[DISTINCT] > 2) & (windows.log_units == 0)).tolist():
        values = sample[:, index].astype(np.float64) + columns[index].origin
        if unit := log_unit(values):
            logs, adopted = np.arcsinh(values / unit), True
            windows.log_units[index], windows.scale_multipliers[:, index] = unit, 1
            scales[[MEAN, VARIANCE, FACTOR], index] = np.nanmean(logs), np.nanvar(logs), 1 / np.nanstd(logs)
            scales[BLOCK_COUNT:, index] = 0
    return adopted


@compact_kernel
def extend(
    skewed: NDArray[np.void], values: NDArray[np.float32], factors: NDArray[np.float32], extended: NDArray[np.float32]
) -> None:
    """Fill `extended` from an instance's values and factors. No factor there is negative."""
    copy_row(values, extended[VALUES])
    copy_row(factors, extended[FACTORS])
    for index in range(len(skewed)):
        one, plain = skewed[index], len(values) + index
        column = one["column"]
        extended[VALUES, column] = log_scaled(values[column], one["origin"], one["unit"])
        extended[VALUES, plain] = values[column]
        extended[FACTORS, column], extended[FACTORS, plain] = max(-factors[column], 0), max(factors[column], 0)


@inline_kernel
def set_arrival(windows: Windows, scales: Scales, metric: Metric, label: int, row: NDArray[np.float64]) -> bool:
    """Fill `point`, `arrival` and `extended`, and tell whether any column is serially dependent in the class."""
    window, instances = windows.classes[label], windows.instances[label]
    # By a column that is newer than nearly all of the window, arrivals would differ from it.
    established = instances[(window["next_slot"] - window["size"] + window["size"] // 50) % len(instances)]["n_columns"]
    values, factors, any_serial = metric.arrival[VALUES], metric.arrival[FACTORS], False
    multipliers, serial = windows.scale_multipliers[label], metric.serial[label]
    own, pooled = windows.signs[label + 1], windows.signs[POOLED + 1]
    for column in range(len(row)):
        factor = scales[FACTOR, column] * multipliers[column]
        factor = -factor if windows.log_units[column] else factor
        used = (column < established) & (not serial[column]) & has_returned(own[column], pooled[column])
        metric.point[column], values[column], factors[column] = row[column], row[column], factor if used else 0.0
        any_serial |= serial[column]
    extend(metric.skewed, values, factors, metric.extended)
    for index in range(len(metric.skewed)):
        column = metric.skewed[index]["column"]
        metric.point[column] = metric.extended[VALUES, column]
    return any_serial


@compact_kernel
def uses_serial_number(windows: Windows, scales: Scales, label: int, slot: int, silence: int) -> bool:
    """Whether an instance's balls measure a numeric column that proves to have been serial before their silence."""
    for column in range(windows.values.shape[2]):
        used = windows.factors[label, slot, column] != 0 and not scales[IS_CATEGORY, column]
        if used and is_serial(windows.signs, label, column) and was_serial(windows, label, column, silence):
            return True
    return False


@compact_kernel
def measure_arrival(
    blocks: Blocks, label: int, size: int, extended: NDArray[np.float32], quantized: NDArray[np.int16]
) -> int:
    """Fill the STORED and CURRENT rows of `quantized`. Returns how many `blocks.categories` the arrival has."""
    point, values, factors = extended[VALUES], 2 * label + VALUES, 2 * label + FACTORS
    found = measure(blocks, values, size, point, extended[FACTORS], quantized[CURRENT])
    for block in range(locate(size + BLOCK - 1)[0]):
        has, uses = blocks.nonzero[values, block], blocks.nonzero[factors, block]
        sums = simd.load(blocks.counts, (factors, block * BLOCK), BLOCK)
        for index in range(found):
            column = np.uint64(blocks.categories[index])
            sums = simd.where(simd.mask(uses[column]), simd.where(simd.mask(has[column]), sums - 1, sums + 1), sums)
        for index in range(len(blocks.numeric)):
            column = np.uint64(blocks.numeric[index])
            if uses[column]:
                stored, centre = simd.load(blocks.numbers, (values, block, index * BLOCK), BLOCK), point[column]
                scaled_by = simd.load(blocks.numbers, (factors, block, index * BLOCK), BLOCK)
                complete = (blocks.columns[column]["incomplete"] == 0) & (centre == centre)
                sums = add_squares(sums, stored, simd.broadcast(centre, BLOCK), scaled_by, complete)
        store_block(quantized[STORED], block, sums, size)
    return found


@compact_kernel
def measure_instance(
    blocks: Blocks, width: int, label: int, slot: int, among: int, size: int, quantized: NDArray[np.int16]
) -> None:
    """Fill `quantized` with the distances from an instance, by its factors, to the `size` of the class `among`.

    `width` counts the columns of a row that is not extended.
    """
    own, lane = locate(slot)
    centres, factors = blocks.numbers[2 * label + VALUES, own], blocks.numbers[2 * label + FACTORS, own]
    has, uses = blocks.nonzero[2 * label + VALUES, own], blocks.nonzero[2 * label + FACTORS, own]
    for block in range(locate(size + BLOCK - 1)[0]):
        sums, plain = simd.broadcast(np.float32(0), BLOCK), width
        for column in range(width):
            offset = blocks.columns[column]["offset"]
            if offset < 0:
                differ = blocks.nonzero[2 * among + VALUES, block, column] ^ -(has[column] >> lane & 1)
                sums = simd.where(simd.mask(differ & -(uses[column] >> lane & 1)), sums + 1, sums)
                continue
            # A skewed column's plain values are in the next lanes.
            if plain < len(blocks.columns) and blocks.columns[plain]["offset"] == offset + BLOCK:
                offset, plain = offset + BLOCK * (uses[plain] >> lane & 1), plain + 1
            values = simd.load(blocks.numbers, (2 * among + VALUES, block, offset), BLOCK)
            centre, factor = (
                simd.broadcast(centres[offset + lane], BLOCK),
                simd.broadcast(factors[offset + lane], BLOCK),
            )
            sums = add_squares(sums, values, centre, factor, False)
        store_block(quantized, block, sums, size)


@compact_kernel
def update_multipliers(
    multipliers: NDArray[np.float64], window: np.void, blocks: Blocks, label: int, extended: NDArray[np.float32]
) -> None:
    """Move each column's scale towards Rousseeuw and Croux's Qn in the class: the first quartile of pair differences.

    The deviation of a column with clusters is the distance between them, and by that scale noise would blur them.
    """
    size = window["size"]
    for pair in range(_SCALE_PAIRS if size > MIN_BALL_SIZE else 0):
        block, lane = locate((window["next_slot"] + (2 * pair + 1) * size // (2 * _SCALE_PAIRS)) % size)
        numbers = blocks.numbers[2 * label + VALUES, block]
        for index in range(len(blocks.numeric)):
            column = np.uint64(blocks.numeric[index])
            diff = abs((numbers[index * BLOCK + lane] - extended[VALUES, column]) * extended[FACTORS, column])
            if diff > 0 and column < len(multipliers):
                change = 1 + _SCALE_LEARNING_RATE * ((diff < _NORMAL_QUARTILE) - 0.25)
                multipliers[column] = min(max(multipliers[column] * change, 1.0), _MAX_SCALE_MULTIPLIER)


@inline_kernel
def store_arrival(windows: Windows, metric: Metric, label: int, slot: int) -> None:
    """Write the arrival's features and factors to a slot."""
    copy_row(metric.arrival[VALUES], windows.values[label, slot])
    copy_row(metric.arrival[FACTORS], windows.factors[label, slot])
    _put_extended(metric.blocks, label, slot, metric.extended)


@compact_kernel
def _put_extended(blocks: Blocks, label: int, slot: int, extended: NDArray[np.float32]) -> None:
    """Write an instance to its two sets. The count beside its factors is of the categories that its balls measure."""
    values, factors, count = extended[VALUES], extended[FACTORS], 0
    put(blocks, 2 * label + VALUES, slot, values)
    put(blocks, 2 * label + FACTORS, slot, factors)
    for word in range(len(blocks.categorical) if len(blocks.numeric) < len(values) else 0):
        count += popcount(nonzero_bits(values, word) & nonzero_bits(factors, word) & blocks.categorical[word])
    blocks.counts[2 * label + FACTORS, slot] = count
