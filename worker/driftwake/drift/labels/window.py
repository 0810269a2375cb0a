"""The sliding window of labelled examples that the label detector searches, as columns of raw values."""

from collections.abc import Collection
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftwake.batches import Columns, column_of
from driftwake.drift.crc import crc32_of
from driftwake.drift.instances import InstanceRef
from driftwake.learning.feature_table import FeatureTable
from driftwake.learning.snapshot import StoredArray, read_arrays, store_arrays
from driftwake.records import Features

MAX_FEATURES = 256
_MAX_LENGTH, _MIN_LENGTH, _MAX_VALUES = 8192, 3072, 1 << 19
_MIN_PRESENT = 8
"""A feature with fewer values in the window gives its place back."""
_LONGEST_CATEGORY = 200
"""A longer text is prose, and counts as missing."""

EXAMPLE = np.dtype(
    [
        ("label", np.int16),  # its class number
        ("hit", np.int8),  # 1 if the model had found its label likeliest, 0 if not, -1 with no prediction
        ("outdated", np.int8),  # 1 once an ended episode has shown it to be of another concept
        ("flagged", np.int8),
        ("score", np.float32),  # the user's own model's, or NaN
    ]
)


class LabelledBatch(Columns):
    """Examples in the order of their features. Those that wait for a full step are stored, so this is a format."""

    refs: list[InstanceRef]
    features: list[Features]
    scores: list[float | None]
    hits: list[int]


class WindowFeature(NamedTuple):
    """A feature of the window. One that has both numbers and text is two."""

    name: str
    is_category: bool


class WindowState(Struct):
    first: int
    classes: list[str]
    features: list[WindowFeature]
    categories: list[str]
    refs: list[InstanceRef]
    arrays: dict[str, StoredArray]


class ExampleWindow:
    """The latest examples, oldest first. It grows by `append`, and `trim` cuts it back."""

    def __init__(self) -> None:
        self.first = 0
        """The stream index of row 0."""
        self.classes: list[str] = []
        self.features: list[WindowFeature] = []
        self.refs: list[InstanceRef] = []
        self.categories: set[str] = set()
        """The categories that `keep_categories` kept, and those seen since."""
        self._values = np.empty((0, 0))
        self._examples = np.empty(0, EXAMPLE)

    def __len__(self) -> int:
        return len(self.refs)

    @property
    def values(self) -> NDArray[np.float64]:
        """Features × rows. A category is its hash, and a missing value NaN."""
        return self._values[:, : len(self)]

    @property
    def examples(self) -> NDArray[np.void]:
        return self._examples[: len(self)]

    @property
    def length(self) -> int:
        """The rows that `trim` keeps, which are fewer with many features."""
        return min(max(_MAX_VALUES // max(len(self.features), 1), _MIN_LENGTH), _MAX_LENGTH)

    def append(self, batch: LabelledBatch, table: FeatureTable | None = None) -> None:
        """`table` holds its features, if they have been read already."""
        start, stop = len(self), len(self) + len(batch)
        if stop > len(self._examples):
            self._reserve((stop // 1024 + 1) * 1024)
        table = table or FeatureTable.of(batch.features)
        if len(self.features) < MAX_FEATURES:
            self._admit_features(table)
        self._write_values(table, slice(start, stop))
        labels = column_of(batch.refs, "label")
        self.classes += [label for label in dict.fromkeys(labels) if label not in self.classes]
        numbers = {label: self.classes.index(label) for label in set(labels)}
        added = self._examples[start:stop]
        added["outdated"] = added["flagged"] = 0
        added["label"], added["hit"] = list(map(numbers.__getitem__, labels)), batch.hits
        added["score"] = np.nan if batch.scores.count(None) == len(batch) else np.array(batch.scores, np.float64)
        self.refs += batch.refs

    def _reserve(self, rows: int) -> None:
        values, examples = np.full((len(self.features), rows), np.nan), np.zeros(rows, EXAMPLE)
        values[:, : len(self)], examples[: len(self)] = self.values, self.examples
        self._values, self._examples = values, examples

    def _admit_features(self, table: FeatureTable) -> None:
        """Add features in the order in which they first have a value, and by name within one record."""
        known = set(self.features)
        found: list[tuple[int, WindowFeature]] = []
        for is_category, entries in (False, table.numbers), (True, table.strings):
            is_new = np.array([(name, is_category) not in known for name in table.names], np.bool_)
            if is_new.any() and (wanted := is_new[entries.features]).any():
                wanted &= is_category or ~np.isnan(entries.values)
                features, firsts = np.unique(entries.features[wanted], return_index=True)
                new = [WindowFeature(table.names[feature], is_category) for feature in features]
                found += zip(entries.rows()[wanted][firsts].tolist(), new, strict=True)
        if found:
            self.features += [feature for _, feature in sorted(found)[: MAX_FEATURES - len(self.features)]]
            added = np.full((len(self.features) - len(self._values), len(self._examples)), np.nan)
            self._values = np.vstack([self._values, added])

    def _write_values(self, table: FeatureTable, rows: slice) -> None:
        is_category = np.array(column_of(self.features, "is_category"), np.bool_)
        names = column_of(self.features, "name")
        numbers = table.number_columns(list(compress(names, ~is_category)))
        numbers[np.isinf(numbers)] = np.nan
        self._values[~is_category, rows] = numbers
        if names := list(compress(names, is_category)):
            self._values[is_category, rows] = table.string_columns(names, self._hashes(table, set(names)))

    def _hashes(self, table: FeatureTable, names: set[str]) -> NDArray[np.float64]:
        """The hash of each string of these features, or NaN for prose. They are added to `categories`."""
        texts = table.strings.values
        is_short = np.fromiter(map(len, texts), np.intp, len(texts)) <= _LONGEST_CATEGORY
        is_wanted = is_short & np.fromiter(map(names.__contains__, table.names), np.bool_)[table.strings.features]
        wanted = texts if is_wanted.all() else list(compress(texts, is_wanted.tobytes()))
        self.categories.update(wanted)
        hashes = np.full(len(texts), np.nan)
        hashes[is_wanted] = category_hashes(wanted)
        return hashes

    def column(self, name: str, is_category: bool, rows: slice) -> NDArray[np.float64]:
        """One feature in these rows. It is missing throughout if the window does not have it."""
        try:
            return self._values[self.features.index(WindowFeature(name, is_category)), : len(self.refs)][rows]
        except ValueError:
            return np.full(len(self.refs), np.nan)[rows]

    def trim(self, start: int = 0) -> None:
        """Drop the oldest rows, at least those before `start`, and the classes and features that have left."""
        stop = len(self)
        drop = max(stop - self.length, start)
        for column in *self._values, self._examples.view(f"V{EXAMPLE.itemsize}"):
            column[: stop - drop] = column[drop:stop]
        self.first, self.refs = self.first + drop, self.refs[drop:]
        kept = [len(self) - np.count_nonzero(np.isnan(column)) >= _MIN_PRESENT for column in self.values]
        if not all(kept):
            self.features, self._values = list(compress(self.features, kept)), self._values[kept]
        labels = self.examples["label"]
        is_present = np.bincount(labels, minlength=len(self.classes)) > 0
        if not is_present.all():
            self.classes, labels[:] = list(compress(self.classes, is_present)), (is_present.cumsum() - 1)[labels]

    def keep_categories(self, texts: list[str]) -> None:
        """Forget the text of all other categories. Their hashes stay in the window."""
        self.categories = set(texts)

    def state(self) -> WindowState:
        arrays = store_arrays(self._arrays())
        return WindowState(self.first, self.classes, self.features, sorted(self.categories), self.refs, arrays)

    def _arrays(self) -> dict[str, NDArray[Any]]:
        return {"values": self.values} | {name: self.examples[name] for name in EXAMPLE.names or ()}

    @classmethod
    def restore(cls, state: WindowState) -> Self:
        """Raises ValueError for a damaged state."""
        window = cls()
        arrays = read_arrays(state.arrays, like=window._arrays())
        window.first, window.classes, window.features = state.first, state.classes, state.features
        window.refs, window._values = state.refs, arrays.pop("values")
        window.keep_categories(state.categories)
        window._examples = np.zeros(len(window), EXAMPLE)
        shapes = {array.shape for array in arrays.values()}
        if shapes != {(len(window),)} or window._values.shape != (len(window.features), len(window)):
            raise ValueError("the arrays of the label detector differ in size")
        for name, array in arrays.items():
            window._examples[name] = array
        if not (0 <= state.first < 2**62 and np.isin(arrays["label"], range(len(state.classes))).all()):
            raise ValueError("the label detector's window contradicts itself")
        return window


def category_hashes(texts: Collection[str]) -> NDArray[np.float64]:
    """The values that stand for these categories in the window."""
    return crc32_of(texts).astype(np.float64)
