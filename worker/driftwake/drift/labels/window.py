"""The sliding window of labelled examples that the label detector searches, as columns of raw values."""

import zlib
from collections.abc import Iterable
from itertools import repeat
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftwake.batches import Columns, column_of
from driftwake.drift.instances import InstanceRef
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
        self.categories: dict[str, float] = {}
        """The hashes of the categories that `keep_categories` kept, and of those seen since."""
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

    def append(self, batch: LabelledBatch) -> None:
        start, stop = len(self), len(self) + len(batch)
        if stop > len(self._examples):
            self._reserve(stop + 1024)
        self._admit_features(batch.features)
        for index, (name, is_category) in enumerate(self.features):
            self._values[index, start:stop] = self._encode(_column(batch.features, name), is_category)
        labels = column_of(batch.refs, "label")
        self.classes += dict.fromkeys(label for label in dict.fromkeys(labels) if label not in self.classes)
        numbers = {label: self.classes.index(label) for label in set(labels)}
        added = self._examples[start:stop]
        added[:] = 0
        added["label"], added["hit"] = list(map(numbers.__getitem__, labels)), batch.hits
        added["score"] = np.array(batch.scores, np.float64)
        self.refs += batch.refs

    def _reserve(self, rows: int) -> None:
        values, examples = np.full((len(self.features), rows), np.nan), np.zeros(rows, EXAMPLE)
        values[:, : len(self)], examples[: len(self)] = self.values, self.examples
        self._values, self._examples = values, examples

    def _admit_features(self, records: list[Features]) -> None:
        """Add features in the order in which they first have a value, and by name within one record."""
        known, room = set(self.features), MAX_FEATURES - len(self.features)
        if not room or known.issuperset(_kinds(records)):
            return
        found: dict[WindowFeature, None] = {}
        for record in records:
            found |= dict.fromkeys(sorted(_kinds([record]) - known))
            if len(found) >= room:
                break
        self.features += list(found)[:room]
        added = np.full((len(self.features) - len(self._values), len(self._examples)), np.nan)
        self._values = np.vstack([self._values, added])

    def _encode(self, column: list[Any], is_category: bool) -> NDArray[np.float64]:
        if is_category:
            for text in set(column).difference(self.categories):
                if isinstance(text, str) and len(text) <= _LONGEST_CATEGORY:
                    self.categories[text] = category_hash(text)
            return np.fromiter(map(self.categories.get, column, repeat(np.nan)), np.float64, len(column))
        if str in set(map(type, column)):
            column = [None if isinstance(value, str) else value for value in column]
        numbers = np.array(column, np.float64)
        numbers[np.isinf(numbers)] = np.nan
        return numbers

    def trim(self, start: int = 0) -> None:
        """Drop the oldest rows, at least those before `start`, and the classes and features that have left."""
        drop = max(len(self) - self.length, start)
        values, examples = self.values[:, drop:], self.examples[drop:]
        kept = np.count_nonzero(~np.isnan(values), axis=1) >= _MIN_PRESENT
        self.features = [feature for feature, keep in zip(self.features, kept, strict=True) if keep]
        self._values, self._examples = values[kept], examples.copy()
        present, self._examples["label"] = np.unique(self._examples["label"], return_inverse=True)
        self.classes = [self.classes[number] for number in present]
        self.first, self.refs = self.first + drop, self.refs[drop:]

    def keep_categories(self, texts: Iterable[str]) -> None:
        """Forget the text of all other categories. Their hashes stay in the window."""
        self.categories = {text: category_hash(text) for text in texts}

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


def category_hash(text: str) -> float:
    """The value that stands for a category in the window."""
    return float(zlib.crc32(text.encode()))


def _column(records: list[Features], name: str) -> list[Any]:
    return list(map(dict.get, records, repeat(name)))


def _kinds(records: list[Features]) -> set[WindowFeature]:
    """The features that have a value in any of the records."""
    shapes = set(zip(map(tuple, records), map(tuple, map(map, repeat(type), map(dict.values, records))), strict=True))
    pairs = {pair for names, types in shapes for pair in zip(names, types, strict=True)}
    return {WindowFeature(name, kind is str) for name, kind in pairs if kind is not type(None)}
