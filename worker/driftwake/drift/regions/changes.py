"""Describes the change behind an episode of the region test: where it is, its cause, and the rates on either side."""

from bisect import bisect_left
from math import log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.drift.by_reference import by_reference
from driftwake.drift.regions.explain import describe_region, describe_values, name_region
from driftwake.drift.regions.metric import PROBE, Metric, measure_instance
from driftwake.drift.regions.stops import Stop, is_named
from driftwake.drift.regions.thresholds import N_BALLS
from driftwake.drift.regions.windows import Windows
from driftwake.drift.segments import Condition, Segment
from driftwake.learning.learner import Column
from driftwake.records import Cause, RegionFeature

_DESCRIBED_CLASSES = 2
_MARGIN = 0.25
"""A feature's range holds 90% of the region's instances, so a segment is wider by this share on either side."""
_SAMPLED_BALLS = 20
_REPLACED_SHARE, _REPLACED_LOG_RATIO = 1 / 3, 5.0
"""A label has changed if other classes make up so much of what a class lost in a region, and significantly."""


class Change(NamedTuple):
    """What an episode says of its change. The rates are those of a `DriftEvent`."""

    description: str
    features: list[RegionFeature]
    segments: list[Segment]
    cause: Cause
    label: str | None
    rate_before: float | None
    rate_since: float | None
    arrivals: tuple[int, ...] = ()
    """The stream indices of the leading class's instances in its region, in order. Empty after a stop."""

    def was_thinning(self, since: int, onset: int) -> bool:
        """Whether the region had already lost half its arrivals between an earlier stream index and its own onset."""
        before, between = bisect_left(self.arrivals, since), bisect_left(self.arrivals, onset)
        if not before or onset <= since:
            return False
        return 2 * (between - before + 1) < before * (onset - since) / (since - self.arrivals[0])


class View(NamedTuple):
    """The windows, with what it takes to read them."""

    windows: Windows
    metric: Metric
    columns: list[Column]
    classes: list[str]


def describe_stop(view: View, stop: Stop) -> Change:
    """The change in which a class, a category or a range stopped arriving."""
    windows = view.windows
    label = view.classes[stop.members.sum(axis=1).argmax() if stop.label is None else stop.label]
    if stop.column is None:
        return Change(f"the class {label!r} stopped arriving", [], [], "stopped_arriving", label, stop.share, 0.0)
    column = view.columns[stop.column]
    if column.category is None:
        values = windows.values[..., stop.column][stop.members]
        feature = describe_values(values, column, label)
        segment = [
            Condition(column.name, low=float(values.min()) + column.origin, high=float(values.max()) + column.origin)
        ]
    else:
        feature = RegionFeature(column.name, label, 1.0, category=column.category)
        segment = segment_of([feature])
    share = float(_rates(windows, stop.members, stop.onset)[0].sum()) if column.category is None else stop.share
    return Change(
        f"{name_region([feature])} stopped arriving", [feature], [segment], "stopped_arriving", None, share, 0.0
    )


def describe_silences(view: View, flagged: NDArray[np.bool_], onset: int) -> Change:
    """The change that confirmed the `flagged` instances, classes × slots, from the stream index `onset` on."""
    counts = flagged.sum(axis=1)
    labels = np.argsort(-counts, kind="stable")[:_DESCRIBED_CLASSES].tolist()
    parts = [
        _describe_class(view, label, flagged[label], onset) for label in labels if 4 * counts[label] >= counts.max()
    ]
    parts.sort(key=lambda part: part.cause != "label_changed")
    return parts[0]._replace(
        description="; ".join(part.description for part in parts),
        features=[feature for part in parts for feature in part.features],
        segments=[segment for part in parts for segment in part.segments],
    )


def _describe_class(view: View, label: int, flagged: NDArray[np.bool_], onset: int) -> Change:
    windows, name = view.windows, view.classes[label]
    measured = 2 * np.count_nonzero(windows.factors[label, flagged], axis=0) > flagged.sum()
    used = [index for index in np.flatnonzero(measured).tolist() if is_named(view.columns[index])]
    slots = windows.slots_by_age(label)
    values, later = (
        windows.values[label].T[used][:, slots],
        windows.instances["arrival_index"][label, slots] >= onset,
    )
    sides = values[:, flagged[slots]], values[:, ~later], values[:, later]
    features = describe_region(*sides, [view.columns[index] for index in used], name)
    segments = [segment_of(features)] if features else []
    inside = in_segment(windows.values, view.columns, segments[0]) if segments else _in_balls(view, label, flagged)

    arrivals = tuple(windows.instances["arrival_index"][label, slots[inside[label, slots]]].tolist())
    before, since, rows_since = _rates(windows, inside, onset)
    if _is_replaced(label, before * rows_since, since * rows_since):
        rates = float(before[label] / before.sum()), float(since[label] / since.sum())
        description = f"{name_region(features)} stopped being {name!r}"
        return Change(description, features, segments, "label_changed", name, *rates, arrivals)
    description = f"{name_region(features)} stopped arriving as {name!r}"
    rates = float(before.sum()), float(since.sum())
    return Change(description, features, segments, "stopped_arriving", None, *rates, arrivals)


def segment_of(features: list[RegionFeature]) -> Segment:
    conditions = []
    for one in features:
        if one.low is None or one.high is None:
            conditions.append(Condition(one.name, (one.category or "",)))
        else:
            margin = _MARGIN * (one.high - one.low)
            conditions.append(Condition(one.name, low=one.low - margin, high=one.high + margin))
    return conditions


def in_segment(values: NDArray[np.float32], columns: list[Column], segment: Segment) -> NDArray[np.bool_]:
    """Which instances lie in a segment. The last two axes of `values` are slots and columns."""
    inside = np.ones(values.shape[:-1], np.bool_)
    for one in segment:
        category = one.categories[0] if one.categories else None
        index = next(at for at, column in enumerate(columns) if column.name == one.name and column.category == category)
        if category is None:
            low, high = one.low - columns[index].origin, one.high - columns[index].origin
            rounding = 1e-5 * abs(high)
            inside &= (values[..., index] >= low - rounding) & (values[..., index] <= high + rounding)
        else:
            inside &= values[..., index] == 1
    return inside


def _in_balls(view: View, label: int, flagged: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which instances, classes × slots, lie in the most silent ball of one of a few flagged instances."""
    windows, inside = view.windows, np.zeros(view.windows.instances.shape, np.bool_)
    slots, quantized = np.flatnonzero(flagged), view.metric.quantized[PROBE]
    blocks = by_reference(view.metric.blocks)
    for slot in slots[:: len(slots) // _SAMPLED_BALLS + 1].tolist():
        ball = (windows.silences[label, :, slot] * np.arange(1.0, N_BALLS + 1) ** 2).argmax()
        for among, size in enumerate(windows.classes["size"].tolist()):
            measure_instance(blocks, len(view.columns), label, slot, among, size, quantized)
            inside[among, :size] |= quantized[:size] <= windows.radii[label, ball, slot]
    return inside


def _rates(
    windows: Windows, inside: NDArray[np.bool_], onset: int
) -> tuple[NDArray[np.float64], NDArray[np.float64], int]:
    """The share of all arrivals that each class had `inside`, before and since the onset; and the arrivals since.

    The window of a common class may begin after the onset. Its share is then taken not to have changed.
    """
    arrived, sizes, seen = windows.instances["arrival_index"], windows.classes["size"], int(windows.totals["seen"])
    inside = inside & windows.filled
    first = np.where(sizes == windows.length, arrived.min(axis=1), 0)
    since = (inside & (arrived >= onset)).sum(axis=1) / np.maximum(seen - np.maximum(first, onset), 1)
    before = (inside & (arrived < onset)).sum(axis=1) / np.maximum(onset - first, 1)
    return np.where(first < onset, before, since), since, seen - onset


def _is_replaced(label: int, expected: NDArray[np.float64], observed: NDArray[np.float64]) -> bool:
    """Whether other classes arrive in a region in place of this one. The counts are by class, since the onset."""
    lost, usual = expected[label] - observed[label], expected.sum() - expected[label] + 0.5
    others = observed.sum() - observed[label]
    if not others - usual > _REPLACED_SHARE * lost > 0:
        return False
    return bool(others * log(others / usual) - (others - usual) > _REPLACED_LOG_RATIO)
