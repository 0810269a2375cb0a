"""Feature encoding: from records of numbers and categories to rows of floats, one-hot and then hashed."""

import zlib
from collections.abc import Iterable
from copy import deepcopy
from itertools import compress, repeat
from math import isfinite, nan
from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftwake.learning.cardinality import Cardinality
from driftwake.learning.feature_table import FeatureTable, checksums
from driftwake.learning.jit import noalloc_kernel
from driftwake.learning.learner import Column
from driftwake.records import Features

MAX_NUMBER_COLUMNS = 2000
MAX_CATEGORY_COLUMNS = 1000
NAMED_CATEGORIES = 32
"""The categories of one feature that get a column each."""
BUCKETS = 16
"""The columns that a feature's further categories share, by hash."""
LARGEST = 1e15

_NO_COLUMN = -1
_FIRST_ADMITTED_ROWS = 48
_REMEMBERED_NAMES = 4096
_REMEMBERED_CATEGORIES = 256
_LONGEST_CATEGORY = 200
_LARGEST_FLOAT_ORIGIN = 1e13
_LARGEST_INTEGER_ORIGIN = 2**62

_Found: TypeAlias = tuple[NDArray[np.intp], NDArray[np.intp]]
"""The column of each number of a table, and of each string."""
_Value: TypeAlias = tuple[int, bool, str]
"""A value of a table: its row, whether it is a string, and its feature."""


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

    def transform(self, table: FeatureTable) -> NDArray[np.float64]:
        """Records × columns, as a learner takes them. Changes nothing."""
        return self._encode(table, self._find_columns(table))

    def fit_transform(self, table: FeatureTable) -> tuple[NDArray[np.float64], dict[int, int]]:
        """`admit` the records, then `transform` them."""
        found = self._find_columns(table)
        widths = self._admit(table, found)
        return self.transform(table) if widths else self._encode(table, found), widths

    def admit(self, table: FeatureTable) -> dict[int, int]:
        """Count the features and categories of learned examples that have no column, in order.

        Returns the width after each row that added to it.
        """
        return self._admit(table, self._find_columns(table))

    def _find_columns(self, table: FeatureTable) -> _Found:
        of_numbers = _look_up(self._numbers, table.names)[table.numbers.features]
        return of_numbers, self._string_columns(table) if table.strings.values else of_numbers[:0]

    def _string_columns(self, table: FeatureTable) -> NDArray[np.intp]:
        names, (_, features, strings) = table.names, table.strings
        named = np.fromiter(map(self._categories.get, names), object, len(names))
        asked, columns = named.astype(np.bool_)[features], np.full(len(strings), _NO_COLUMN)
        keys: Iterable[str] = compress(strings, asked.tobytes())
        keys = map(_shorten, keys) if self._shortens else keys
        columns[asked] = np.fromiter(map(dict.get, named[features[asked]].tolist(), keys, repeat(_NO_COLUMN)), np.intp)
        if self._buckets:
            firsts = _look_up(self._buckets, names)[features]
            shared = (columns == _NO_COLUMN) & (firsts != _NO_COLUMN)
            columns[shared] = firsts[shared] + checksums(compress(strings, shared.tobytes())) % BUCKETS
        return columns

    def _encode(self, table: FeatureTable, found: _Found) -> NDArray[np.float64]:
        rows, (starts, _, numbers) = np.empty((len(table), len(self.columns))), table.numbers
        _fill(rows, self._blank, self._origins, starts, numbers, table.strings.starts, *found)
        return rows

    def _admit(self, table: FeatureTable, found: _Found) -> dict[int, int]:
        numbers = ((found[0] == _NO_COLUMN) & np.isfinite(table.numbers.values)).nonzero()[0]
        strings = (found[1] == _NO_COLUMN).nonzero()[0]
        widths: dict[int, int] = {}
        stop = 0
        # An id settles within a few rows. So the rows are taken in growing parts, each without what has settled.
        while len(numbers) + len(strings := self._unsettled(table, strings)):
            stop = min(2 * stop or _FIRST_ADMITTED_ROWS, len(table))
            first_numbers, numbers = _values_before(table, False, numbers, stop)
            first_strings, strings = _values_before(table, True, strings, stop)
            # Sorted, since the order of a map's keys differs between producers and formats.
            widths |= self._admit_values(table.records, sorted(first_numbers + first_strings))
        if widths:
            self._index()
        return widths

    def _unsettled(self, table: FeatureTable, strings: NDArray[np.intp]) -> NDArray[np.intp]:
        """Those of these strings whose admission may change something."""
        if not len(strings):
            return strings
        settled = np.fromiter(map(self._is_settled, table.names), np.bool_, len(table.names))
        return strings[~settled[table.strings.features[strings]]]

    def _is_settled(self, name: str) -> bool:
        """Whether no string of this feature can change the encoder before the next review."""
        if name in self._buckets:
            return True
        cardinality = self._cardinalities.get(name) if self.drop_ids else None
        return cardinality is not None and len(cardinality.values) > NAMED_CATEGORIES and not self._has_room(name)

    def _admit_values(self, records: list[Features], values: list[_Value]) -> dict[int, int]:
        widths, width, first_row = {}, len(self.columns), None
        for row, is_string, name in values:
            value: Any = records[row][name]
            if is_string:
                if name not in self._buckets and (category := _shorten(value)) not in self._categories.get(name, ()):
                    self._admit_category(name, category)
            elif name not in self._numbers:
                if not self._started:
                    self._started, first_row = True, row
                if row == first_row or _seen_again(self._seen_names, name, _REMEMBERED_NAMES):
                    self._admit_number(name, value)
            if len(self.columns) > width:
                widths[row] = width = len(self.columns)
        return widths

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
        self._cardinalities[name].note(_fingerprint(category), NAMED_CATEGORIES)
        return self._has_room(name)

    def _has_room(self, name: str) -> bool:
        return not self._cardinalities[name].is_id and len(self._categories.get(name, ())) < NAMED_CATEGORIES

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
        self._blank = np.array([nan if column.category is None else 0.0 for column in self.columns])
        self._origins = np.array([column.origin for column in self.columns], np.float64)
        self._shortens = any(len(column.category or "") >= _LONGEST_CATEGORY for column in self.columns)
        """Whether a long string may have a named column."""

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
    encoder.admit(FeatureTable.of(samples))
    return encoder.columns


def origin_of(first_value: float) -> float:
    """The origin of a column that is added with this value."""
    # A huge integer is a time or a counter, unless it is near its type's limit and so stands for "unknown".
    # A huge float is more likely an outlier. Either would swamp later values.
    largest = _LARGEST_FLOAT_ORIGIN if isinstance(first_value, float) else _LARGEST_INTEGER_ORIGIN
    return 0.0 if abs(first_value) > largest or isinstance(first_value, bool) else float(first_value)


@noalloc_kernel
def _fill(
    rows: NDArray[np.float64],
    blank: NDArray[np.float64],
    origins: NDArray[np.float64],
    number_starts: NDArray[np.intp],
    numbers: NDArray[np.float64],
    string_starts: NDArray[np.intp],
    of_numbers: NDArray[np.intp],
    of_strings: NDArray[np.intp],
) -> None:
    for row in range(len(rows)):
        for column in range(len(blank)):
            rows[row, column] = blank[column]
        for at in range(number_starts[row], number_starts[row + 1]):
            if of_numbers[at] != _NO_COLUMN and np.isfinite(numbers[at]):
                rows[row, of_numbers[at]] = min(max(numbers[at] - origins[of_numbers[at]], -LARGEST), LARGEST)
        for at in range(string_starts[row], string_starts[row + 1]):
            if of_strings[at] != _NO_COLUMN:
                rows[row, of_strings[at]] = 1.0


def _values_before(
    table: FeatureTable, is_string: bool, places: NDArray[np.intp], stop: int
) -> tuple[list[_Value], NDArray[np.intp]]:
    """Of the numbers or the strings at these places: those before the row `stop`, and the places of the others."""
    if not len(places):
        return [], places
    starts, features = (table.strings if is_string else table.numbers)[:2]
    count = places.searchsorted(starts[stop])
    rows, named = starts[1:].searchsorted(places[:count], "right").tolist(), features[places[:count]].tolist()
    return list(zip(rows, repeat(is_string), map(table.names.__getitem__, named))), places[count:]


def _look_up(columns: dict[str, int], names: list[str]) -> NDArray[np.intp]:
    return np.fromiter(map(columns.get, names, repeat(_NO_COLUMN)), np.intp, len(names))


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
