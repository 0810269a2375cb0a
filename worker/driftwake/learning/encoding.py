"""Feature encoding: from records of numbers and categories to rows of floats, one-hot and then hashed."""

import struct
import zlib
from array import array
from contextlib import suppress
from copy import deepcopy
from itertools import starmap
from math import isfinite, nan
from operator import itemgetter

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftwake.learning.cardinality import Cardinality
from driftwake.learning.learner import Column
from driftwake.records import Features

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
    """A feature encoder as a snapshot holds it."""

    columns: list[Column]
    seen_names: list[int]
    seen_categories: dict[str, list[int]]
    started: bool
    drop_ids: bool = False
    cardinalities: dict[str, Cardinality] = {}


class FeatureEncoder:
    """An online encoder, with a column for each numeric feature and for each category of a text feature.

    The numbers of the first example get their columns at once. All else waits until it is learned a second time within
    a bounded memory, so unique ids and one-off names never get any.

    With `drop_ids` there are no shared columns, and a text feature with more values than named columns gets none.
    """

    def __init__(self, drop_ids: bool = False) -> None:
        self.drop_ids = drop_ids
        self._cardinalities: dict[str, Cardinality] = {}
        self._seen_names: set[int] = set()
        self._seen_categories: dict[str, set[int]] = {}
        self._started = False
        self.full = False
        """Whether a feature has been left out for want of room."""
        self._set_columns([])

    def _set_columns(self, columns: list[Column]) -> None:
        self.columns: list[Column] = []
        self._numbers: dict[str, int] = {}
        self._categories: dict[str, dict[str, int]] = {}
        self._buckets: dict[str, int] = {}
        """The first of the shared columns, for each feature that has them."""
        for column in columns:
            self._append(column)
        self._index()

    @property
    def numbers_full(self) -> bool:
        """Whether there is no room for another number."""
        return len(self._numbers) >= MAX_NUMBER_COLUMNS

    @property
    def categories_full(self) -> bool:
        """Whether a category may find no room."""
        return len(self.columns) - len(self._numbers) + BUCKETS > MAX_CATEGORY_COLUMNS

    def category_columns(self) -> dict[str, list[int]]:
        """For each text feature that has columns, their numbers: the named ones, and then any shared ones."""
        shared = {name: range(first, first + BUCKETS) for name, first in self._buckets.items()}
        return {name: [*named.values(), *shared.get(name, ())] for name, named in self._categories.items()}

    def is_id(self, name: str) -> bool:
        """Whether `drop_ids` leaves this text feature out at present."""
        return self.drop_ids and name in self._cardinalities and self._cardinalities[name].is_id

    def review_ids(self, columns_in_use: dict[str, int]) -> None:
        """Decide again which features are ids, given how many columns each has used since the last review."""
        for name, cardinality in list(self._cardinalities.items()):
            cardinality.review(columns_in_use.get(name, 0), NAMED_CATEGORIES)
            if not cardinality.is_id and name not in columns_in_use:
                del self._cardinalities[name]

    def keep(self, columns: list[int]) -> None:
        """Give up all other columns. A feature's shared columns must go together, and with any of its named ones."""
        self._set_columns([self.columns[index] for index in columns])

    def transform(self, features: list[Features]) -> NDArray[np.float64]:
        """Records × columns, as a learner takes them. Changes nothing."""
        return self._encode(features)[0]

    def fit_transform(self, features: list[Features]) -> tuple[NDArray[np.float64], dict[int, int]]:
        """`admit` the records in order, then `transform` them. Also gives the width after each row that added to it."""
        rows, incomplete = self._encode(features)
        widths = {row: len(self.columns) for row in incomplete if self.admit(features[row])}
        return self.transform(features) if widths else rows, widths

    def _encode(self, features: list[Features]) -> tuple[NDArray[np.float64], list[int]]:
        """The rows, and the numbers of those that had a feature or a category with no column."""
        packed, incomplete = self._pack_numbers(features), []
        if packed is None:
            rows = list(map(self._encode_record, features))
            packed = b"".join([row for row, _ in rows])
            incomplete = [number for number, (_, whole) in enumerate(rows) if not whole]
        raw = np.frombuffer(packed).reshape(len(features), len(self.columns))
        encoded: NDArray[np.float64] = raw - self._origins
        if (np.abs(encoded) > LARGEST).any():
            encoded = encoded.clip(-LARGEST, LARGEST)
            encoded[np.isinf(raw)] = nan
        return encoded, incomplete

    def _pack_numbers(self, features: list[Features]) -> bytes | None:
        """The raw rows, with no loop in Python, if each record has just the known numbers."""
        if self._numeric_width > 0 and sum(map(len, features)) == self._numeric_width * len(features):
            with suppress(KeyError, struct.error):
                return b"".join(starmap(self._pack, map(self._pick, features)))
        return None

    def _encode_record(self, features: Features) -> "tuple[bytes | array[float], bool]":
        """The raw row, and whether it holds all the features."""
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

    def admit(self, features: Features) -> bool:
        """Count the features and categories of a learned example that have no column. True if columns were added."""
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
        if self.numbers_full:
            self.full = True
            return
        self._append(Column(name, None, origin_of(value)))

    def _admit_category(self, name: str, category: str) -> None:
        if self.drop_ids and not self._may_name(name, category):
            return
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
        if self.drop_ids:
            self._cardinalities[name].forget(_fingerprint(category))

    def _may_name(self, name: str, category: str) -> bool:
        """Count a value that has no column towards its feature's cardinality, and tell whether it may get one."""
        if name not in self._cardinalities:
            if len(self._cardinalities) >= _REMEMBERED_NAMES:
                return False
            self._cardinalities[name] = Cardinality()
        cardinality = self._cardinalities[name]
        cardinality.note(_fingerprint(category), NAMED_CATEGORIES)
        return not cardinality.is_id and len(self._categories.get(name, ())) < NAMED_CATEGORIES

    def _append(self, column: Column) -> None:
        index = len(self.columns)
        self.columns.append(column)
        if column.category is None:
            self._numbers[column.name] = index
        elif len(named := self._categories.setdefault(column.name, {})) < NAMED_CATEGORIES:
            named[column.category] = index
        else:
            self._buckets.setdefault(column.name, index)

    def _index(self) -> None:
        self._blank = array("d", [nan if column.category is None else 0.0 for column in self.columns])
        self._origins = np.array([column.origin for column in self.columns])
        width = len(self.columns)
        self._numeric_width = width if width == len(self._numbers) > 1 else -1
        if self._numeric_width > 0:
            self._pick = itemgetter(*self._numbers)
            self._pack = struct.Struct(f"{width}d").pack

    def state(self) -> StoredEncoder:
        categories = {name: sorted(seen) for name, seen in sorted(self._seen_categories.items())}
        seen = sorted(self._seen_names), categories
        return StoredEncoder(list(self.columns), *seen, self._started, self.drop_ids, deepcopy(self._cardinalities))

    def load(self, state: StoredEncoder) -> None:
        """Restore a stored state, in a new encoder."""
        self._set_columns(state.columns)
        if any(first + BUCKETS > len(self.columns) for first in self._buckets.values()):
            raise ValueError("a feature's shared columns are incomplete")
        if not all(isfinite(column.origin) for column in self.columns):
            raise ValueError("a column's origin is not a number")
        self._seen_names = set(state.seen_names)
        self._seen_categories = {name: set(seen) for name, seen in state.seen_categories.items()}
        self._started, self.drop_ids = state.started, state.drop_ids
        self._cardinalities = deepcopy(state.cardinalities)


def preview(samples: list[Features]) -> list[Column]:
    """The columns that a new model would have after learning these features."""
    encoder = FeatureEncoder()
    for features in samples:
        encoder.admit(features)
    return encoder.columns


def origin_of(first_value: float) -> float:
    """The origin of a column that is added with this value."""
    # A huge integer is a time or a counter, unless it is near its type's limit and so stands for "unknown".
    # A huge float is more likely an outlier. Either would swamp later values.
    largest = _LARGEST_FLOAT_ORIGIN if isinstance(first_value, float) else _LARGEST_INTEGER_ORIGIN
    return 0.0 if abs(first_value) > largest or isinstance(first_value, bool) else float(first_value)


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
