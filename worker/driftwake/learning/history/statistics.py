"""The kernels that count records and labels in the history table, and read a record's history features from it."""

from math import log
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.derived import MISSING, SCALE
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
    UNSEEN,
    Table,
    find,
    insert,
)
from driftwake.learning.jit import noalloc_kernel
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
_LOG_2 = log(2.0)


class Steps(NamedTuple):
    """The steps of a batch, for the history. The first three fields are their `Categories`."""

    starts: NDArray[np.int64]
    names: NDArray[np.uint64]
    keys: NDArray[np.uint64]
    slots: NDArray[np.int32]
    """By step: PREDICT, or the slot of the label's class, which is CLASSES for one that has none."""
    numbers: NDArray[np.float64]
    """Steps × the slots of numbers."""
    features: NDArray[np.int16]
    """Steps × history features, given as MISSING. Each prediction fills its row."""


@noalloc_kernel
def run(
    table: Table, plan: Plan, distinct: NDArray[np.int64], steps: Steps, first: int, stop: int, count: bool
) -> None:
    """Run the steps from `first` to before `stop`. Without `count`, the table is only read."""
    rows, counters, stream = table.rows, table.counters, table.rows[STREAM]
    for step in range(first, stop):
        label, numbers, out = steps.slots[step], steps.numbers[step], steps.features[step]
        predicts, records, labels = label == PREDICT, counters[RECORDS], counters[LABELS]
        for slot in range(CLASSES if predicts else 0):
            if plan.has_class[slot]:
                at = (slot + CLASSES - 1) % CLASSES * STREAM_HORIZONS
                _read_labels(stream, stream, slot, plan.classes_since[slot], labels, out[at : at + STREAM_HORIZONS])
        # The stream's row comes after those of the categories, which read it as it was before the step.
        last = steps.starts[step + 1]
        for value in range(steps.starts[step], last + 1):
            row, feature = STREAM, len(plan.names)
            if value < last:
                feature = 0
                while feature < len(plan.names) and plan.names[feature] != steps.names[value]:
                    feature += 1
                if feature == len(plan.names):
                    continue
                row = find(table, steps.keys[value])
                if count and row == NO_ROW:
                    row = insert(table, steps.keys[value])
                    distinct[feature] += distinct[feature] <= ID_VALUES
            entry, columns = UNSEEN[0] if row == NO_ROW else rows[row], plan.columns[feature]
            if count:
                table.changed[row] = True
            if predicts:
                for slot in range(CLASSES):
                    at = columns[BASE if slot == 1 else OTHER_CLASSES]
                    if at != NO_COLUMN and plan.has_class[slot]:
                        at += slot // 2 * HORIZONS
                        _read_labels(entry, stream, slot, plan.classes_since[slot], labels, out[at : at + HORIZONS])
                longest = STREAM_HORIZON if row == STREAM else USUAL_HORIZON
                _update_numbers(entry, stream, columns, plan.numbers_since, numbers, longest, out, count)
                _update_traffic(entry, stream, columns[BASE], records + 1, out, count)
            elif count:
                _count_label(entry, plan.classes_since, labels + 1, label)
        counters[RECORDS if predicts else LABELS] += count


@noalloc_kernel
def _quantized(value: float) -> int:
    return int(np.rint(min(max(value, -60.0), 60.0) * SCALE)) if np.isfinite(value) else MISSING


@noalloc_kernel
def _decay(age: int, half_life: float) -> float:
    factor: float = np.exp(age * (-_LOG_2 / half_life)) if age < 40 * half_life else 0.0
    return factor


@noalloc_kernel
def _read_labels(entry: Any, stream: Any, slot: int, since: int, labels: int, out: NDArray[np.int16]) -> None:
    """By horizon: how much likelier a class has been in a row than in the stream over the longest half-life."""
    longest = len(LABEL_HALF_LIVES) - 1
    in_stream = stream.labels[longest, slot] if stream.labelled > since else 0.0
    prior = (in_stream + 0.5) / (stream.labels[longest, CLASSES] + 1.0)
    for horizon in range(len(out)):
        decay = _decay(labels - entry.labelled, LABEL_HALF_LIVES[horizon]) if horizon <= longest else 1.0
        own = entry.labels[horizon, slot] if entry.labelled > since else 0.0
        others = max(entry.labels[horizon, CLASSES] - own, 0.0)
        ratio = (own * decay / prior + PRIOR_LABELS) / (others * decay / (1 - prior) + PRIOR_LABELS)
        out[horizon] = _quantized(np.log(ratio)) if entry.labelled else 0


@noalloc_kernel
def _count_label(entry: Any, classes_since: NDArray[np.int64], now: int, label: int) -> None:
    for horizon in range(HORIZONS):
        decay = _decay(now - entry.labelled, LABEL_HALF_LIVES[horizon]) if horizon < HORIZONS - 1 else OWN_DECAY
        for slot in range(CLASSES):
            before = entry.labels[horizon, slot] if entry.labelled > classes_since[slot] else 0.0
            entry.labels[horizon, slot] = before * decay + (slot == label)
        entry.labels[horizon, CLASSES] = entry.labels[horizon, CLASSES] * decay + 1
    entry.labelled = now


@noalloc_kernel
def _update_traffic(entry: Any, stream: Any, base: int, now: int, out: NDArray[np.int16], count: bool) -> None:
    """Write a category's age and its shares of the traffic, and then with `count` count its record."""
    column, seen, age = base + HORIZONS, entry.seen > 0, now - entry.seen
    if base != NO_COLUMN:
        out[column] = _quantized(np.log(np.float64(age)) if seen else NEVER_SEEN_AGE)
    for horizon in range(len(TRAFFIC_HALF_LIVES)):
        traffic = entry.traffic[horizon] * _decay(age, TRAFFIC_HALF_LIVES[horizon])
        if base != NO_COLUMN:
            share = (traffic + 0.5) / (stream.traffic[horizon] + 1)
            out[column + 1 + horizon] = _quantized(np.log(share) if seen else NEVER_SEEN_SHARE)
        if count:
            entry.traffic[horizon] = traffic + 1
    if count:
        entry.seen = now


@noalloc_kernel
def _update_numbers(
    entry: Any,
    stream: Any,
    columns: NDArray[np.int64],
    numbers_since: NDArray[np.int64],
    numbers: NDArray[np.float64],
    longest: float,
    out: NDArray[np.int16],
    count: bool,
) -> None:
    """Write how a record's numbers compare with a category's usual ones, and then with `count` add them to those.

    `longest` is the time constant of the means.
    """
    for number in range(len(numbers)):
        usual, is_current = entry.numbers[number], entry.seen > numbers_since[number]
        if count and not is_current:
            for field in range(len(usual)):
                usual[field] = 0
        counts, known = count and abs(numbers[number]) < LARGEST_NUMBER, usual[COUNT]
        offset = numbers[number] - usual[MEAN] - usual[MEAN_REST]
        # The id's mean absolute deviation is shrunk to the stream's, so that no unit matters.
        weight = min(max(known - 1.0, 0.0), 20.0)
        deviation = (weight * usual[DEVIATION] + stream.numbers[number, DEVIATION]) / (weight + 1)
        if is_current and known > 0 and deviation > 0:
            score, column = np.arcsinh(offset / deviation), columns[FIRST_NUMBER + number]
            if column != NO_COLUMN and columns[BASE] != NO_COLUMN:
                out[column], out[column + 1] = _quantized(score), _quantized(np.float64(usual[TREND]))
            if counts:
                usual[TREND] += TREND_RATE * (score - usual[TREND])
            if known > 3:
                offset = min(max(offset, -WINSOR_LIMIT * deviation), WINSOR_LIMIT * deviation)
        if counts:
            if known > 0:
                usual[DEVIATION] += (abs(offset) - usual[DEVIATION]) / known
            usual[COUNT] = min(known + 1, longest)
            mean = offset / usual[COUNT] + usual[MEAN_REST] + usual[MEAN]
            usual[MEAN] = mean
            usual[MEAN_REST] = mean - usual[MEAN]
