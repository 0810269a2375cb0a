"""The history of a stream's categories: counted from its records and labels, and read when a record is predicted."""

from itertools import pairwise

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftwake.learning.derived import MISSING, Categories
from driftwake.learning.feature_table import FeatureTable
from driftwake.learning.history import statistics
from driftwake.learning.history.layout import FEATURES, Layout
from driftwake.learning.history.statistics import Steps
from driftwake.learning.history.table import CLASSES, HAND, LABELS, NUMBERS, RECORDS, ROW, SIZE, new_table, resized
from driftwake.learning.learner import PREDICT

REVIEW_EVERY = 31
"""The layout looks at one record in so many. A prime, so that it meets each kind of record where kinds take turns."""
_NUMBER_BYTES = ROW["numbers"].itemsize // NUMBERS
_MOST_ROWS = 1 << 30


class StoredRows(Struct, array_like=True):
    """Some rows of the table, and all else that the history holds."""

    layout: Layout
    counters: list[int]
    distinct: bytes
    indices: bytes
    rows: bytes
    """Each is cut after the last number that has a slot."""


class History:
    """The history features of records: for each of their categories its labels, its traffic and its usual numbers.

    The table holds at most `limit` categories, or as many as it was stored with.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._table = new_table()
        self._distinct = np.zeros(FEATURES, np.int64)
        self._indexed = True
        self._set_layout(Layout())
        self._earlier_sources: list[tuple[int, list[str | None]]] = []
        """Those that the last `run` replaced, each with the last step for which it held."""

    def __len__(self) -> int:
        """The rows in use."""
        return int(self._table.counters[SIZE])

    def _set_layout(self, layout: Layout) -> None:
        self._layout, self._plan, self.width = layout, layout.plan(), layout.width
        self._classes: list[str] | None = None
        self._sources = layout.sources()

    def run(
        self,
        table: FeatureTable,
        order: NDArray[np.intp],
        categories: Categories,
        labels: NDArray[np.int32],
        classes: list[str],
        count: bool,
    ) -> NDArray[np.int16]:
        """Run predict and learn steps in order. Returns steps × `width`, with the features of each prediction.

        `order` has each step's record in `table`, and `labels` its number among `classes`, or PREDICT. Without `count`,
        the history is only read.
        """
        if count:
            self._follow_classes(classes)
        self._make_room(min(len(categories.keys), FEATURES * len(order)) if count else 0)
        slot_of = {slot.name: index for index, slot in enumerate(self._layout.classes)}
        slots = np.array([*(slot_of.get(name, CLASSES) for name in classes), PREDICT], np.int32)[labels]
        reviewed: list[int] = []
        if count and (self._layout.features or len(categories.keys)):
            predictions = (labels == PREDICT).nonzero()[0]
            reviewed = predictions[-self._table.counters[RECORDS] % REVIEW_EVERY :: REVIEW_EVERY].tolist()

        features, numbers = np.full((len(order), self.width), MISSING, np.int16), self._numbers(table, order)
        self._earlier_sources = []
        for before, step in pairwise([-1, *reviewed, len(order)]):
            steps = Steps(*categories, slots, numbers, features)
            statistics.run(self._table, self._plan, self._distinct, steps, before + 1, min(step + 1, len(order)), count)
            if step == len(order):
                break
            if self._layout.review(table.records[order[step]], int(self._table.counters[RECORDS]), self._distinct):
                self._earlier_sources.append((step, self._sources))
                self._set_layout(self._layout)
                features, numbers = widened(features, self.width), self._numbers(table, order)
        return features

    def sources_at(self, step: int) -> list[str | None]:
        """`Layout.sources`, at a step of the last `run`."""
        return next((sources for last, sources in self._earlier_sources if step <= last), self._sources)

    def _follow_classes(self, classes: list[str]) -> None:
        if classes != self._classes:
            self._layout.set_classes(classes, int(self._table.counters[LABELS]))
            self._set_layout(self._layout)
            self._classes = classes

    def _make_room(self, rows: int) -> None:
        capacity = len(self._table.rows)
        if not self._indexed:
            self._table, self._indexed = resized(self._table, capacity := len(self)), True
        if capacity < min(len(self) + rows, self._limit):
            self._table = resized(self._table, min(max(len(self) + rows, capacity + capacity // 2), self._limit))

    def _numbers(self, table: FeatureTable, order: NDArray[np.intp]) -> NDArray[np.float64]:
        """Steps × slots: the values of the numbers that have one."""
        names = [slot.name or "" for slot in self._layout.numbers]
        return table.number_columns(names).T.take(order, axis=0) if names else np.zeros((len(order), 0))

    def take_changed(self) -> NDArray[np.intp]:
        """The rows that have changed since the last call. Any change of the history changes a row."""
        changed = np.flatnonzero(self._table.changed)
        self._table.changed[changed] = False
        return changed

    def dump(self, indices: NDArray[np.intp] | None = None) -> bytes:
        """These rows, or all, with all else that the history holds."""
        indices = np.arange(len(self)) if indices is None else indices
        width = ROW.itemsize - _NUMBER_BYTES * (NUMBERS - len(self._layout.numbers))
        rows = self._bytes()[indices, :width].tobytes()
        distinct = self._distinct[: len(self._layout.features)].astype(np.uint8).tobytes()
        counters = self._table.counters.tolist()
        return msgspec.msgpack.encode(
            StoredRows(self._layout, counters, distinct, indices.astype("<i4").tobytes(), rows)
        )

    def load(self, data: bytes) -> NDArray[np.intp]:
        """Take in a `dump`, over any earlier ones, and return its rows, which count as changed. Raises ValueError."""
        stored = msgspec.msgpack.decode(data, type=StoredRows)
        counters, indices = np.array(stored.counters, np.int64), np.frombuffer(stored.indices, "<i4").astype(np.intp)
        if counters.shape != self._table.counters.shape or (counters < 0).any():
            raise ValueError("the history's counters are damaged")
        size = int(counters[SIZE])
        if not len(self) <= size <= _MOST_ROWS or counters[HAND] > size or ((indices < 0) | (indices >= size)).any():
            raise ValueError("the history has a row out of range")
        self._set_layout(stored.layout)
        if size > len(self._table.rows):
            self._table = resized(self._table, max(size, min(2 * size, self._limit)))
        self._table.counters[:], self._indexed = counters, False
        self._distinct[: len(stored.distinct)] = list(stored.distinct)
        width = ROW.itemsize - _NUMBER_BYTES * (NUMBERS - len(stored.layout.numbers))
        self._bytes()[indices, :width] = np.frombuffer(stored.rows, np.uint8).reshape(len(indices), width)
        self._table.changed[indices] = True
        return indices

    def _bytes(self) -> NDArray[np.uint8]:
        return self._table.rows.view(np.uint8).reshape(-1, ROW.itemsize)


def widened(features: NDArray[np.int16], width: int) -> NDArray[np.int16]:
    """History features with at least this many columns. The added ones are missing."""
    if width <= features.shape[1]:
        return features
    return np.pad(features, ((0, 0), (0, width - features.shape[1])), constant_values=MISSING)
