"""The use that learned examples make of an encoder's columns and classes, and the choice of those to retire."""

from math import isfinite, log1p
from typing import Self, cast

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftwake.learning.arrivals import UNKNOWN, Arrivals, stopped_classes
from driftwake.learning.encoding import BUCKETS, NAMED_CATEGORIES, FeatureEncoder, origin_of
from driftwake.learning.jit import noalloc_kernel
from driftwake.learning.learner import Column, Kept
from driftwake.records import MAX_CLASSES, Features

_SPREAD = np.dtype([("count", np.int64), ("low", np.float64), ("high", np.float64)])
"""A column's latest values."""
_ENOUGH_VALUES = 16
_LARGEST_OFFSET = 2.0**18
"""Values that lie this many times their range from the origin have 6 bits of float32 left to tell them apart."""
_FAR = 1e9
"""Values this far from the origin may be equal only because the encoder has rounded or clipped them."""


class StoredUsage(Struct):
    """A `Usage` as a snapshot holds it."""

    learned: int
    reviewed: int
    classes: list[tuple[int, int, int, int]]
    columns: list[tuple[int, int, int, int]]
    spreads: list[tuple[int, float, float]]


class Usage:
    """When each column and class has arrived, and where each number's latest values lie."""

    def __init__(self) -> None:
        self.learned = 0
        """The examples counted so far."""
        self._reviewed = 0
        self._classes, self._columns = Arrivals(), Arrivals()
        self._spreads = np.zeros(0, _SPREAD)
        self._categorical = np.zeros(0, np.bool_)

    def grow(self, columns: list[Column], classes: int, known_since_added: bool = True) -> None:
        """Resize for new columns or classes."""
        first = None if known_since_added else UNKNOWN
        self._classes.extend(classes, self.learned, first)
        self._columns.extend(len(columns), self.learned, first)
        if len(columns) > len(self._spreads):
            self._spreads = np.concatenate([self._spreads, np.zeros(len(columns) - len(self._spreads), _SPREAD)])
        if added := columns[len(self._categorical) :]:
            self._categorical = np.append(self._categorical, [column.category is not None for column in added])

    def count(self, rows: NDArray[np.float64], labels: NDArray[np.int32]) -> None:
        """Take in learned examples × columns, and their class numbers."""
        _count(self._classes.table, self._columns.table, self._spreads, self._categorical, rows, labels, self.learned)
        self.learned += len(labels)

    def drop(self, kept: Kept) -> None:
        """Forget the other columns and classes."""
        self._classes.keep(kept.classes)
        self._columns.keep(kept.columns)
        self._spreads, self._categorical = self._spreads[kept.columns], self._categorical[kept.columns]

    def review(self, encoder: FeatureEncoder, coming: Features) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """By column and by class: whether to retire it. `coming` is the record that is about to be learned."""
        now = self.learned
        retired, overdue = self._columns.review(now), self._columns.overdue(now)
        crowded = np.where(self._categorical, encoder.categories_full, encoder.numbers_full)
        by_feature, in_use = encoder.category_columns(), self._columns.table["last"] >= self._reviewed
        encoder.review_ids({name: int(in_use[columns].sum()) for name, columns in by_feature.items()})
        for name, columns in by_feature.items():
            crowded[columns] |= len(columns) >= NAMED_CATEGORIES
            if encoder.is_id(name):
                retired[columns] = True
        self._columns.suspect(crowded, now)
        retired |= crowded & overdue
        for columns in by_feature.values():
            if len(columns) > NAMED_CATEGORIES:
                retired[columns] = _retired_of_overflowed(overdue[columns])
        retired[self._far_from_origin(encoder.columns, coming)] = True
        self._reviewed = now
        return retired, stopped_classes(self._classes, now, MAX_CLASSES)

    def least_used_class(self) -> int:
        """The class with the fewest examples, and of those the longest silent. Never that of the last example."""
        table = self._classes.table
        return int(np.lexsort((table["last"], table["count"], table["last"] == self.learned - 1))[0])

    def _far_from_origin(self, columns: list[Column], coming: Features) -> list[int]:
        """The numbers whose origin costs them their precision. Added again, they take a current value as origin."""
        judged = ~self._categorical & (self._spreads["count"] >= _ENOUGH_VALUES)
        low, high = self._spreads["low"], self._spreads["high"]
        offset = np.minimum(np.abs(low), np.abs(high))
        found = np.flatnonzero(judged & (low < high) & (offset > _LARGEST_OFFSET * (high - low))).tolist()
        for index in np.flatnonzero(judged & (low == high) & (offset >= _FAR)).tolist():
            name, _, origin = columns[index]
            if isinstance(value := coming.get(name), int | float) and isfinite(value) and origin_of(value) != origin:
                found.append(index)
        self._spreads[judged] = 0
        return list(found)

    def state(self) -> StoredUsage:
        """The state to store."""
        spreads = cast(list[tuple[int, float, float]], self._spreads.tolist())
        return StoredUsage(self.learned, self._reviewed, self._classes.state(), self._columns.state(), spreads)

    @classmethod
    def restore(cls, state: StoredUsage | None, columns: list[Column], classes: int) -> Self:
        """The usage of these columns and classes. With no state their history is unknown. Raises ValueError."""
        usage = cls()
        if state is not None:
            if (len(state.classes), len(state.columns), len(state.spreads)) != (classes, len(columns), len(columns)):
                raise ValueError("the counts of its columns and classes do not add up")
            if not 0 <= state.learned < 2**62:
                raise ValueError("its count of examples is out of range")
            usage.learned, usage._reviewed = state.learned, state.reviewed
            usage._classes, usage._columns = Arrivals.restore(state.classes), Arrivals.restore(state.columns)
            usage._spreads = np.array(state.spreads, _SPREAD)
        usage.grow(columns, classes, known_since_added=False)
        return usage


def _retired_of_overflowed(overdue: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which columns to retire, of a feature that has all its named columns and then its hash buckets.

    The buckets go with the overdue named columns, so that their values can be named. That loses what was learned of
    them, so it waits until those values would fit, or half of the named columns are overdue.
    """
    free, used_buckets = int(overdue[:NAMED_CATEGORIES].sum()), int((~overdue[NAMED_CATEGORIES:]).sum())
    # Linear counting (Whang et al., 1990) estimates the distinct values from the buckets in use.
    fits = used_buckets < BUCKETS and round(-BUCKETS * log1p(-used_buckets / BUCKETS)) <= free
    if fits or 2 * free >= NAMED_CATEGORIES:
        return overdue | (np.arange(len(overdue)) >= NAMED_CATEGORIES)
    return np.zeros_like(overdue)


@noalloc_kernel
def _count(
    classes: NDArray[np.void],
    columns: NDArray[np.void],
    spreads: NDArray[np.void],
    categorical: NDArray[np.bool_],
    rows: NDArray[np.float64],
    labels: NDArray[np.int32],
    first: int,
) -> None:
    for step in range(len(labels)):
        classes[labels[step]]["count"] += 1
        classes[labels[step]]["last"] = first + step
        for column in range(len(columns)):
            value, spread = rows[step, column], spreads[column]
            if np.isnan(value) or (categorical[column] and value == 0):
                continue
            columns[column]["count"] += 1
            columns[column]["last"] = first + step
            spread["low"] = min(spread["low"], value) if spread["count"] else value
            spread["high"] = max(spread["high"], value) if spread["count"] else value
            spread["count"] += 1
