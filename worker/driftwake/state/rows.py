"""A log-structured store for a large table, of which a commit writes only the rows that have changed."""

from collections import deque
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from driftwake.errors import RESET_MODEL, damaged
from driftwake.state.changelog import ChangelogBatch, Digest, store_key

_NUMBER_SIZE = 6
_SPARE_ROWS = 256
_MOST_SEGMENTS = 4096
_SEGMENT_ROWS = 2048
"""Twice as many rows are split over several segments, since the rows of one are copied within one commit."""


class RowTable(Protocol):
    """A table whose rows are numbered from 0, and are never removed."""

    def __len__(self) -> int: ...

    def take_changed(self) -> NDArray[np.intp]:
        """The rows that have changed since the last call, ascending."""

    def dump(self, indices: NDArray[np.intp]) -> bytes:
        """These rows."""

    def load(self, data: bytes) -> NDArray[np.intp]:
        """Take in a `dump`, over any earlier ones, and return its rows. Raises ValueError or LookupError."""


class _Segment(NamedTuple):
    number: int
    rows: NDArray[np.int32]
    digest: Digest


class RowStore:
    """Each commit appends a segment with the changed rows.

    While the segments hold over twice the table's rows, the oldest is deleted, and those of its rows that no later one
    has replaced go into the new segment. So a restore reads at most about twice the table.
    """

    def __init__(self, name: str, values: list[bytes], digest: Digest, table: RowTable) -> None:
        self.digest = digest
        self._name, self._table = name, table
        self._segments = deque[_Segment]()
        self._stored_rows = 0
        self._latest = np.zeros(0, np.int64)
        """By row: the number of the segment that has its present value."""
        try:
            for value in values:
                self._add(int.from_bytes(value[:_NUMBER_SIZE]), table.load(value[_NUMBER_SIZE:]), value)
        except (ValueError, LookupError, OverflowError) as error:
            raise damaged(f"its {name} cannot be read ({error})", RESET_MODEL) from error
        if values:
            table.take_changed()

    def _add(self, number: int, rows: NDArray[np.intp], value: bytes) -> None:
        if len(self._latest) < len(self._table):
            self._latest = np.pad(self._latest, (0, len(self._table) * 5 // 4 - len(self._latest)))
        self._latest[rows] = number
        self._segments.append(_Segment(number, rows.astype(np.int32), Digest.of([value])))
        self._stored_rows += len(rows)

    def flush(self, changes: ChangelogBatch, compact: bool) -> None:
        rows = self._table.take_changed()
        if not len(rows):
            return
        segments, most_rows = self._segments, 2 * len(self._table) + _SPARE_ROWS
        number, parts = segments[-1].number + 1 if segments else 0, [rows]
        excess, budget = self._stored_rows + len(rows) - most_rows, 2 * len(rows) + _SPARE_ROWS
        # The budget spreads the copying of old rows that are still current over many commits.
        while segments and ((excess > 0 and budget > 0) or len(segments) >= _MOST_SEGMENTS):
            oldest = self._remove_oldest(changes)
            parts.append(current := oldest.rows[self._latest[oldest.rows] == oldest.number].astype(np.intp))
            excess, budget = excess - len(oldest.rows) + len(current), budget - len(current)
        rows = np.unique(np.concatenate(parts)) if len(parts) > 1 else rows
        size = max(_SEGMENT_ROWS, 4 * len(self._table) // _MOST_SEGMENTS)
        for offset, part in enumerate(np.array_split(rows, max(len(rows) // size, 1))):
            self._append(changes, number + offset, part)

    def _append(self, changes: ChangelogBatch, number: int, rows: NDArray[np.intp]) -> None:
        value = number.to_bytes(_NUMBER_SIZE) + self._table.dump(rows)
        changes.put(store_key(self._name, number), value)
        self.digest.add(value)
        self._add(number, rows, value)

    def _remove_oldest(self, changes: ChangelogBatch) -> _Segment:
        oldest = self._segments.popleft()
        changes.delete(store_key(self._name, oldest.number), oldest.digest.size)
        self._stored_rows -= len(oldest.rows)
        self.digest.count -= 1
        self.digest.size -= oldest.digest.size
        self.digest.checksum -= oldest.digest.checksum
        return oldest
