"""The kernels that count records and labels in the history table, and read a record's history features from it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.derived import MISSING, SCALE, Categories
from driftwake.learning.history.layout import (
    BASE,
    FIRST_NUMBER,
    ID_VALUES,
    NO_COLUMN,
    OTHER_CLASSES,
    STREAM_HORIZONS,
    Plan,
)
from driftwake.learning.history.table import (
    CLASSES,
    COUNT,
    DEVIATION,
    HORIZONS,
    LABEL_HALF_LIVES,
    LABELS,
    MEAN,
    MEAN_REST,
    NO_ROW,
    RECORDS,
    STREAM,
    TRAFFIC_HALF_LIVES,
    TREND,
    Table,
    find,
    insert,
)
from driftwake.learning.jit import inline_kernel, noalloc_kernel
from driftwake.learning.learner import PREDICT

PRIOR_LABELS = 2.0
"""The pseudo-count that shrinks a category's share of a class to the stream's."""
OWN_DECAY = 0.5
"""At the last horizon, each of a category's labels multiplies the weight of its earlier ones by this."""
NEVER_SEEN_SHARE, NEVER_SEEN_AGE = -16.0, 20.0
"""The logarithms that stand for a new category."""
USUAL_HORIZON, STREAM_HORIZON = 100.0, 256.0
"""The time constant of a number's mean and mean absolute deviation, in values of an id and of the stream."""
TREND_RATE = 0.15
WINSOR_LIMIT = 3.0
"""In deviations: how far one value can pull the usual one."""
LARGEST_NUMBER = 1e18


class Steps(NamedTuple):
    """The steps of a batch, for the history."""

    categories: Categories
    slots: NDArray[np.int32]
    """By step: PREDICT, or the slot of the label's class, which is CLASSES for one that has none."""
    counted: bool
    """Whether the records and labels are counted. If not, nothing changes."""


@noalloc_kernel
def run(
    table: Table,
    plan: Plan,
    distinct: NDArray[np.int64],
    steps: Steps,
    first: int,
    numbers: NDArray[np.float64],
    features: NDArray[np.int16],
) -> None:
    """Run as many steps from `first` on as `features` has rows. Each prediction fills its row, given as MISSING.

    `numbers` has a row for each prediction, with a value for each slot.
    """
    predicted, (starts, names, keys) = 0, steps.categories
    for step in range(first, first + len(features)):
        slot, out = steps.slots[step], features[step - first]
        if slot == PREDICT:
            _read_stream(table, plan, out)
        elif not steps.counted:
            continue
        for value in range(starts[step], starts[step + 1]):
            feature = _slot_of(plan, names[value])
            if feature < 0:
                continue
            row = find(table, keys[value])
            if slot == PREDICT:
                _read(table, plan, row, plan.columns[feature], numbers[predicted], out)
                if not steps.counted:
                    continue
            if row == NO_ROW:
                row = insert(table, keys[value])
                distinct[feature] = min(distinct[feature] + 1, ID_VALUES + 1)
            if slot == PREDICT:
                _count_record(table, plan, row, numbers[predicted])
            else:
                _count_label(table, plan, row, slot)
        if slot != PREDICT:
            _count_label(table, plan, STREAM, slot)
            table.counters[LABELS] += 1
            continue
        if steps.counted:
            _count_record(table, plan, STREAM, numbers[predicted])
            table.counters[RECORDS] += 1
        predicted += 1


@inline_kernel
def _slot_of(plan: Plan, name: np.uint64) -> int:
    for feature in range(len(plan.names)):
        if plan.names[feature] == name:
            return feature
    return -1


@inline_kernel
def _quantized(value: float) -> int:
    return int(np.rint(min(max(value, -60.0), 60.0) * SCALE)) if np.isfinite(value) else MISSING


@inline_kernel
def _decay(age: int, half_life: float) -> float:
    factor: float = np.exp(age * (-np.log(2.0) / half_life)) if age < 40 * half_life else 0.0
    return factor


@inline_kernel
def _label_decay(age: int, horizon: int) -> float:
    return _decay(age, LABEL_HALF_LIVES[horizon]) if horizon < len(LABEL_HALF_LIVES) else 1.0


@inline_kernel
def _class_count(entry: Any, plan: Plan, horizon: int, slot: int) -> float:
    count: float = entry.labels[horizon, slot] if entry.labelled > plan.classes_since[slot] else 0.0
    return count


@inline_kernel
def _log_odds_ratio(table: Table, plan: Plan, row: int, horizon: int, slot: int) -> int:
    """How much likelier a class has been in a row than in the stream over the longest half-life."""
    if row == NO_ROW:
        return 0
    stream, entry, longest = table.rows[STREAM], table.rows[row], len(LABEL_HALF_LIVES) - 1
    prior = (_class_count(stream, plan, longest, slot) + 0.5) / (stream.labels[longest, CLASSES] + 1.0)
    decay = _label_decay(table.counters[LABELS] - entry.labelled, horizon)
    own = _class_count(entry, plan, horizon, slot)
    others = max(entry.labels[horizon, CLASSES] - own, 0.0)
    return _quantized(np.log((own * decay / prior + PRIOR_LABELS) / (others * decay / (1 - prior) + PRIOR_LABELS)))


@noalloc_kernel
def _read_stream(table: Table, plan: Plan, out: NDArray[np.int16]) -> None:
    for slot in range(CLASSES):
        if plan.has_class[slot]:
            for horizon in range(STREAM_HORIZONS):
                column = (slot + CLASSES - 1) % CLASSES * STREAM_HORIZONS + horizon
                out[column] = _log_odds_ratio(table, plan, STREAM, horizon, slot)


@inline_kernel
def _read(
    table: Table, plan: Plan, row: int, columns: NDArray[np.int64], numbers: NDArray[np.float64], out: NDArray[np.int16]
) -> None:
    """Write the features of one category, whose row may be NO_ROW."""
    for slot in range(CLASSES):
        column = columns[BASE] if slot == 1 else columns[OTHER_CLASSES]
        if column != NO_COLUMN and plan.has_class[slot]:
            for horizon in range(HORIZONS):
                out[column + slot // 2 * HORIZONS + horizon] = _log_odds_ratio(table, plan, row, horizon, slot)
    if columns[BASE] == NO_COLUMN:
        return

    stream, entry, column = table.rows[STREAM], table.rows[max(row, STREAM)], columns[BASE] + HORIZONS
    seen, age = row != NO_ROW and entry.seen > 0, table.counters[RECORDS] + 1 - entry.seen
    out[column] = _quantized(np.log(age) if seen else NEVER_SEEN_AGE)
    for horizon in range(len(TRAFFIC_HALF_LIVES)):
        share = (entry.traffic[horizon] * _decay(age, TRAFFIC_HALF_LIVES[horizon]) + 0.5) / (
            stream.traffic[horizon] + 1
        )
        out[column + 1 + horizon] = _quantized(np.log(share) if seen else NEVER_SEEN_SHARE)

    for number in range(len(numbers)):
        column, usual = columns[FIRST_NUMBER + number], entry.numbers[number]
        if column != NO_COLUMN and seen and entry.seen > plan.numbers_since[number] and usual[COUNT] > 0:
            deviation = _deviation(usual, stream.numbers[number])
            if deviation > 0:
                out[column] = _quantized(np.arcsinh((numbers[number] - usual[MEAN] - usual[MEAN_REST]) / deviation))
                out[column + 1] = _quantized(usual[TREND])


@inline_kernel
def _deviation(usual: NDArray[np.float32], of_stream: NDArray[np.float32]) -> float:
    """A number's mean absolute deviation for an id, shrunk to the stream's, so that no unit matters."""
    weight = min(max(usual[COUNT] - 1.0, 0.0), 20.0)
    deviation: float = (weight * usual[DEVIATION] + of_stream[DEVIATION]) / (weight + 1)
    return deviation


@inline_kernel
def _count_label(table: Table, plan: Plan, row: int, label: int) -> None:
    entry, now = table.rows[row], table.counters[LABELS] + 1
    for horizon in range(HORIZONS):
        decay = _label_decay(now - entry.labelled, horizon) if horizon < len(LABEL_HALF_LIVES) else OWN_DECAY
        for slot in range(CLASSES):
            entry.labels[horizon, slot] = _class_count(entry, plan, horizon, slot) * decay + (slot == label)
        entry.labels[horizon, CLASSES] = entry.labels[horizon, CLASSES] * decay + 1
    entry.labelled, table.changed[row] = now, True


@inline_kernel
def _count_record(table: Table, plan: Plan, row: int, numbers: NDArray[np.float64]) -> None:
    entry, now = table.rows[row], table.counters[RECORDS] + 1
    for horizon in range(len(TRAFFIC_HALF_LIVES)):
        entry.traffic[horizon] = entry.traffic[horizon] * _decay(now - entry.seen, TRAFFIC_HALF_LIVES[horizon]) + 1
    for number in range(len(numbers)):
        usual = entry.numbers[number]
        if entry.seen <= plan.numbers_since[number]:
            usual[:] = 0
        if abs(numbers[number]) < LARGEST_NUMBER:
            horizon_length = STREAM_HORIZON if row == STREAM else USUAL_HORIZON
            _count_number(usual, table.rows[STREAM].numbers[number], numbers[number], horizon_length)
    entry.seen, table.changed[row] = now, True


@inline_kernel
def _count_number(usual: NDArray[np.float32], of_stream: NDArray[np.float32], value: float, horizon: float) -> None:
    count, offset, deviation = usual[COUNT], value - usual[MEAN] - usual[MEAN_REST], _deviation(usual, of_stream)
    if count > 0:
        if deviation > 0:
            usual[TREND] += TREND_RATE * (np.arcsinh(offset / deviation) - usual[TREND])
            if count > 3:
                offset = min(max(offset, -WINSOR_LIMIT * deviation), WINSOR_LIMIT * deviation)
        usual[DEVIATION] += (abs(offset) - usual[DEVIATION]) / count
    usual[COUNT] = min(count + 1, horizon)
    mean = offset / usual[COUNT] + usual[MEAN_REST] + usual[MEAN]
    usual[MEAN] = mean
    usual[MEAN_REST] = mean - usual[MEAN]
