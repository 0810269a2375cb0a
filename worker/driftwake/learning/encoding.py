"""From a record's features to a row of numbers."""

import struct
import zlib
from array import array
from math import isfinite, nan
from operator import itemgetter
from typing import TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftwake.learning.learner import Column
from driftwake.records import Features

Row: TypeAlias = "bytes | array[float]"

MAX_NUMBER_COLUMNS = 2000
MAX_CATEGORY_COLUMNS = 1000
NAMED_CATEGORIES = 32
"""The categories of one feature that get a column each."""
BUCKETS = 16
"""The columns that a feature's further categories share, by hash."""
LARGEST = 1e15

_REMEMBERED_NAMES = 4096
_REMEMBERED_CATEGORIES = 256
_LONGEST_CATEGORY = 200
_LARGEST_FLOAT_ORIGIN = 1e13
_LARGEST_INTEGER_ORIGIN = 2**62


class StoredEncoder(Struct):
    columns: list[Column]
    seen_names: list[int]
    seen_categories: dict[str, list[int]]
    started: bool


class FeatureEncoder:
    """Gives a column to each numeric feature and to each category of a text feature.

    The numbers of the first example get their columns at once. All else waits until it is learned a second time within
    a bounded memory, so unique ids and one-off names never get any.
    """

    def __init__(self) -> None:
        self.columns: list[Column] = []
        self._numbers: dict[str, int] = {}
        self._categories: dict[str, dict[str, int]] = {}
        self._buckets: dict[str, int] = {}
        """The first of the shared columns, for each feature that has them."""
        self._seen_names: set[int] = set()
        self._seen_categories: dict[str, set[int]] = {}
        self._started = False
        self.full = False
        """Whether a feature has been left out for want of room."""
        self._index()

    def encode(self, features: Features) -> tuple[Row, bool]:
        """The raw row, for `stack`, and whether it holds all the features. Changes nothing."""
        if len(features) == self._numeric_width:
            try:
                return self._pack(*self._pick(features)), True
            except (KeyError, struct.error):
                pass
        row, whole, numbers = self._blank[:], True, self._numbers
        for name, value in features.items():
            if isinstance(value, str):
                column = self._category_column(name, value)
                value = 1.0
            elif value is None:
                continue
            else:
                column = numbers.get(name)
            if column is None:
                whole = False
            else:
                row[column] = value
        return row, whole

    def stack(self, rows: list[Row], width: int) -> NDArray[np.float64]:
        """Raw rows, encoded while there were `width` columns, as a learner takes them."""
        raw = np.frombuffer(b"".join(rows)).reshape(len(rows), width)
        stacked: NDArray[np.float64] = np.clip(raw - self._origins[:width], -LARGEST, LARGEST)
        stacked[np.isinf(raw)] = nan
        return stacked

    def admit(self, features: Features) -> bool:
        """Take note of what `encode` left out of an example that is being learned. True if columns were added."""
        width = len(self.columns)
        numbers, categories = [], []
        for name, value in features.items():
            if isinstance(value, str):
                if self._category_column(name, value) is None:
                    categories.append((name, value))
            elif name not in self._numbers and value is not None and isfinite(value):
                numbers.append((name, value))
        # Sorted, since the order of a map's keys differs between producers and formats.
        for name, number in sorted(numbers):
            if not self._started or _seen_again(self._seen_names, name, _REMEMBERED_NAMES):
                self._admit_number(name, number)
        for name, category in sorted(categories):
            self._admit_category(name, _shorten(category))
        self._started = self._started or bool(numbers)
        if len(self.columns) == width:
            return False
        self._index()
        return True

    def _category_column(self, name: str, category: str) -> int | None:
        named = self._categories.get(name)
        if named is None:
            return None
        column = named.get(_shorten(category))
        if column is None and name in self._buckets:
            return self._buckets[name] + _fingerprint(category) % BUCKETS
        return column

    def _admit_number(self, name: str, value: float) -> None:
        if len(self._numbers) >= MAX_NUMBER_COLUMNS:
            self.full = True
            return
        # A huge integer is a time or a counter, unless it is near its type's limit and so stands for "unknown".
        # A huge float is more likely a stray. Either would swamp later values.
        stray = abs(value) > (_LARGEST_FLOAT_ORIGIN if isinstance(value, float) else _LARGEST_INTEGER_ORIGIN)
        self._append(Column(name, None, 0.0 if stray or isinstance(value, bool) else float(value)))

    def _admit_category(self, name: str, category: str) -> None:
        if name not in self._seen_categories:
            if len(self._seen_categories) >= MAX_CATEGORY_COLUMNS:
                self._seen_categories.clear()
            self._seen_categories[name] = set()
        if not _seen_again(self._seen_categories[name], category, _REMEMBERED_CATEGORIES):
            return
        added = [category]
        if len(self._categories.get(name, ())) == NAMED_CATEGORIES:
            added = [f"(others, group {bucket + 1} of {BUCKETS})" for bucket in range(BUCKETS)]
        if len(self.columns) - len(self._numbers) + len(added) > MAX_CATEGORY_COLUMNS:
            self.full = True
            return
        for text in added:
            self._append(Column(name, text, 0.0))

    def _append(self, column: Column) -> None:
        place = len(self.columns)
        self.columns.append(column)
        if column.category is None:
            self._numbers[column.name] = place
        elif len(named := self._categories.setdefault(column.name, {})) < NAMED_CATEGORIES:
            named[column.category] = place
        else:
            self._buckets.setdefault(column.name, place)

    def _index(self) -> None:
        self._blank = array("d", [nan if column.category is None else 0.0 for column in self.columns])
        self._origins = np.array([column.origin for column in self.columns])
        # A record of just the known numbers is packed in two calls, with no loop in Python.
        width = len(self.columns)
        self._numeric_width = width if width == len(self._numbers) > 1 else -1
        if self._numeric_width > 0:
            self._pick = itemgetter(*self._numbers)
            self._pack = struct.Struct(f"{width}d").pack

    def state(self) -> StoredEncoder:
        categories = {name: sorted(seen) for name, seen in sorted(self._seen_categories.items())}
        return StoredEncoder(list(self.columns), sorted(self._seen_names), categories, self._started)

    def load(self, state: StoredEncoder) -> None:
        """Take up a stored state, in a new encoder."""
        for column in state.columns:
            self._append(column)
        if any(first + BUCKETS > len(self.columns) for first in self._buckets.values()):
            raise ValueError("a feature's shared columns are incomplete")
        if not all(isfinite(column.origin) for column in self.columns):
            raise ValueError("a column's origin is not a number")
        self._seen_names = set(state.seen_names)
        self._seen_categories = {name: set(seen) for name, seen in state.seen_categories.items()}
        self._started = state.started
        self._index()


def preview(samples: list[Features]) -> list[Column]:
    """The columns that a new model would have after learning these features."""
    encoder = FeatureEncoder()
    for features in samples:
        encoder.admit(features)
    return encoder.columns


def _seen_again(seen: set[int], text: str, limit: int) -> bool:
    fingerprint = _fingerprint(text)
    if fingerprint in seen:
        seen.remove(fingerprint)
        return True
    if len(seen) >= limit:
        seen.clear()
    seen.add(fingerprint)
    return False


def _fingerprint(text: str) -> int:
    return zlib.crc32(text.encode())


def _shorten(category: str) -> str:
    if len(category) <= _LONGEST_CATEGORY:
        return category
    return f"{category[: _LONGEST_CATEGORY - 9]}…{_fingerprint(category):08x}"
