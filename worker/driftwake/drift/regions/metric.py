"""The distance of the region test: Euclidean, over standardised columns that do not depend on the order of arrival.

A ball keeps the factors that it was created with, one for each column. A factor of 0 leaves the column out, and a
negative one measures it on its log scale.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.distances import is_complete, padded_length, quantize, squared_diff, squared_diff_with_missing
from driftwake.drift.regions.serial import has_returned, is_serial, was_serial
from driftwake.drift.regions.skew import log_scaled, log_unit
from driftwake.drift.regions.thresholds import MIN_BALL_SIZE
from driftwake.drift.regions.windows import Windows
from driftwake.learning.jit import inlined_kernel, inner_kernel, noalloc_kernel
from driftwake.learning.learner import Column
from driftwake.learning.scaling import BLOCK_COUNT, DISTINCT, FACTOR, IS_CATEGORY, MEAN, VARIANCE, Scales

STORED, CURRENT, PROBE = range(3)
"""Distances are from the arrival, by each instance's factors or by its own; or from the centre of one ball."""
_NORMAL_QUARTILE = 0.4506
"""A quarter of all pairs of standard normal values are closer than this."""
_MAX_SCALE_MULTIPLIER, _SCALE_PAIRS, _SCALE_LEARNING_RATE = 2.0, 4, 0.01


class Metric(NamedTuple):
    """What the distance derives from the windows, and its scratch arrays. None of it is stored."""

    origins: NDArray[np.float64]
    log_rows: NDArray[np.int64]
    """For each column, its row in `logs`, or -1 if it has no log scale."""
    logs: NDArray[np.float32]
    """Classes × skewed columns × slots: the features on their log scales."""
    category_counts: NDArray[np.float32]
    """Classes × (STORED, CURRENT) × slots: the squared distance from each instance to a point with no category."""
    counted: NDArray[np.float32]
    """Classes × columns: the factors by which the CURRENT counts were summed."""
    point: NDArray[np.float64]
    """The arrival, with its skewed columns on their log scales."""
    instance: NDArray[np.float64]
    """2 × columns: room for an instance, as a row and as such a point."""
    factors: NDArray[np.float32]
    """For the arrival's own balls."""
    distances: NDArray[np.float32]
    """(STORED, CURRENT, PROBE) × slots: squared distances, which are 0 between uses."""
    quantized: NDArray[np.int16]
    """The same, quantized."""


def new_metric(windows: Windows, columns: list[Column]) -> Metric:
    """The metric of these windows."""
    classes, width, length = windows.values.shape
    skewed, shape = windows.log_units > 0, (3, padded_length(length))
    metric = Metric(
        np.array([column.origin for column in columns], np.float64),
        np.where(skewed, skewed.cumsum() - 1, -1),
        np.zeros((classes, skewed.sum(), length), np.float32),
        np.zeros((classes, 2, length), np.float32),
        np.zeros((classes, width), np.float32),
        np.zeros(width),
        np.zeros((2, width)),
        np.zeros(width, np.float32),
        np.zeros(shape, np.float32),
        np.zeros(shape, np.int16),
    )
    _derive(windows, metric, np.array([column.category is not None for column in columns], np.bool_))
    return metric


@noalloc_kernel
def _derive(windows: Windows, metric: Metric, is_category: NDArray[np.bool_]) -> None:
    for label in range(len(windows.classes)):
        size, counts = windows.classes[label]["size"], metric.category_counts[label, STORED]
        for column in range(len(is_category)):
            values, factors = windows.values[label, column], windows.factors[label, column]
            if is_category[column]:
                for slot in range(size):
                    counts[slot] += values[slot] * factors[slot]
            elif metric.log_rows[column] >= 0:
                logs = metric.logs[label, metric.log_rows[column]]
                for slot in range(size):
                    logs[slot] = log_scaled(values[slot], metric.origins[column], windows.log_units[column])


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


@inner_kernel
def set_arrival(windows: Windows, scales: Scales, metric: Metric, label: int, row: NDArray[np.float64]) -> bool:
    """Fill `metric.point` and `metric.factors`, and tell whether any column is serially dependent in the class."""
    established, any_serial = _established_columns(windows, label), False
    for column in range(len(row)):
        factor = scales[FACTOR, column] * windows.scale_multipliers[label, column]
        metric.point[column] = row[column]
        if metric.log_rows[column] >= 0:
            metric.point[column] = log_scaled(row[column], metric.origins[column], windows.log_units[column])
            factor = -factor
        serial = is_serial(windows.signs, label, column)
        used = column < established and not serial and has_returned(windows.signs, label, column)
        metric.factors[column] = factor if used else 0
        any_serial |= serial
    return any_serial


@inner_kernel
def uses_serial_number(windows: Windows, scales: Scales, label: int, slot: int, silence: int) -> bool:
    """Whether an instance's balls measure a numeric column that proves to have been serial before their silence."""
    for column in range(windows.values.shape[1]):
        used = windows.factors[label, column, slot] != 0 and not scales[IS_CATEGORY, column]
        if used and is_serial(windows.signs, label, column) and was_serial(windows, label, column, silence):
            return True
    return False


@inlined_kernel
def _established_columns(windows: Windows, label: int) -> int:
    """The columns that nearly all of a class's window had. By a newer one, arrivals would differ from the window."""
    window, instances = windows.classes[label], windows.instances[label]
    slot = (window["next_slot"] - window["size"] + window["size"] // 50) % len(instances)
    columns: int = instances[slot]["n_columns"]
    return columns


@inner_kernel
def measure_arrival(windows: Windows, scales: Scales, metric: Metric, label: int, row: NDArray[np.float64]) -> None:
    """Fill the STORED and CURRENT rows of `metric.quantized`, after `set_arrival`."""
    size, by_stored, by_current = windows.classes[label]["size"], metric.distances[STORED], metric.distances[CURRENT]
    _add_categories(windows, scales, metric, label, row)
    for column in range(len(row)):
        if scales[IS_CATEGORY, column]:
            continue
        values, factors, centre = windows.values[label, column], windows.factors[label, column], np.float32(row[column])
        current = metric.factors[column]
        if metric.log_rows[column] >= 0:
            logs, log_centre = metric.logs[label, metric.log_rows[column]], np.float32(metric.point[column])
            for slot in range(size):
                value, log, factor = values[slot], logs[slot], factors[slot]
                stored, arrived = (log, log_centre) if factor < 0 else (value, centre)
                by_stored[slot] += squared_diff_with_missing(stored, arrived, abs(factor))
                by_current[slot] += squared_diff_with_missing(log, log_centre, -current)
        elif is_complete(scales, column, centre, windows.totals["seen"]):
            for slot in range(size):
                value = values[slot]
                by_stored[slot] += squared_diff(value, centre, factors[slot])
                by_current[slot] += squared_diff(value, centre, current)
        else:
            for slot in range(size):
                value = values[slot]
                by_stored[slot] += squared_diff_with_missing(value, centre, factors[slot])
                by_current[slot] += squared_diff_with_missing(value, centre, current)
    quantize(by_stored, size, metric.quantized[STORED])
    quantize(by_current, size, metric.quantized[CURRENT])


@inlined_kernel
def _add_categories(windows: Windows, scales: Scales, metric: Metric, label: int, row: NDArray[np.float64]) -> None:
    """Start the distances with the one-hot columns, visiting only the arrival's own.

    Their values and factors are 0 or 1, so the sums are exact in any order.
    """
    size, by_stored, by_current = windows.classes[label]["size"], metric.distances[STORED], metric.distances[CURRENT]
    stored_counts, current_counts = metric.category_counts[label, STORED], metric.category_counts[label, CURRENT]
    any_category = False
    for column in range(len(row)):
        if not scales[IS_CATEGORY, column]:
            continue
        values, factors, current = windows.values[label, column], windows.factors[label, column], metric.factors[column]
        change, any_category = current - metric.counted[label, column], True
        if change:
            metric.counted[label, column] = current
            for slot in range(size):
                current_counts[slot] += change * values[slot]
        if row[column]:
            for slot in range(size):
                step = np.float32(1) - np.float32(2) * values[slot]
                by_stored[slot] += step * factors[slot]
                by_current[slot] += step * current
    for slot in range(size if any_category else 0):
        by_stored[slot] += stored_counts[slot]
        by_current[slot] += current_counts[slot]


@noalloc_kernel
def measure_instance(windows: Windows, metric: Metric, label: int, slot: int, among: int) -> None:
    """Fill the PROBE row of `metric.quantized`: from an instance, by its factors, to those of the class `among`."""
    size, distances = windows.classes[among]["size"], metric.distances[PROBE]
    for column in range(windows.values.shape[1]):
        factor, log_row = windows.factors[label, column, slot], metric.log_rows[column]
        if factor < 0:
            values, centre = metric.logs[among, log_row], metric.logs[label, log_row, slot]
        else:
            values, centre = windows.values[among, column], windows.values[label, column, slot]
        for other in range(size if factor else 0):
            distances[other] += squared_diff_with_missing(values[other], centre, abs(factor))
    quantize(distances, size, metric.quantized[PROBE])


@inner_kernel
def update_multipliers(windows: Windows, scales: Scales, metric: Metric, label: int) -> None:
    """Move each column's scale towards Rousseeuw and Croux's Qn in the class: the first quartile of pair differences.

    The deviation of a column with clusters is the distance between them, and by that scale noise would blur them.
    """
    window, multipliers = windows.classes[label], windows.scale_multipliers[label]
    size = window["size"]
    for pair in range(_SCALE_PAIRS if size > MIN_BALL_SIZE else 0):
        slot = (window["next_slot"] + (2 * pair + 1) * size // (2 * _SCALE_PAIRS)) % size
        for column in range(len(multipliers)):
            if scales[IS_CATEGORY, column]:
                continue
            log_row = metric.log_rows[column]
            value = windows.values[label, column, slot] if log_row < 0 else metric.logs[label, log_row, slot]
            diff = abs((value - np.float32(metric.point[column])) * metric.factors[column])
            if diff > 0:
                change = 1 + _SCALE_LEARNING_RATE * ((diff < _NORMAL_QUARTILE) - 0.25)
                multipliers[column] = min(max(multipliers[column] * change, 1.0), _MAX_SCALE_MULTIPLIER)


@inner_kernel
def store_arrival(
    windows: Windows, scales: Scales, metric: Metric, label: int, slot: int, row: NDArray[np.float64]
) -> None:
    """Write the arrival's features and factors to a slot."""
    count = 0.0
    for column in range(len(row)):
        windows.values[label, column, slot] = row[column]
        windows.factors[label, column, slot] = metric.factors[column]
        if scales[IS_CATEGORY, column]:
            count += row[column] * metric.factors[column]
        elif metric.log_rows[column] >= 0:
            metric.logs[label, metric.log_rows[column], slot] = metric.point[column]
    metric.category_counts[label, STORED, slot] = metric.category_counts[label, CURRENT, slot] = count
