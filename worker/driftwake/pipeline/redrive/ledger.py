"""The ledger: which dead letters a task has taken again, and how far it has read the re-drive topic."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftwake.durations import DAY
from driftwake.state.manifest import Section
from driftwake.state.registry import StoreRegistry
from driftwake.state.store import Keyed, Serde

LEDGER_STORE = "redriven"
_SEGMENT_IDS = 10_000
"""So that a segment fits into one changelog record."""
_KEPT_MILLISECONDS = 30 * DAY
"""Longer than the re-drive topic keeps a request, and than any two clocks disagree."""


class RedrivePosition(Struct):
    """The task's section of the manifest for re-drives."""

    topic_id: str = ""
    offset: int = 0
    """The next offset to read of the re-drive topic with that id."""
    segments: int = 0
    """How many the ledger has ever had."""


REDRIVE = Section("redrive", RedrivePosition)


class LedgerSegment(Keyed):
    """The ids of the dead letters of one request. `since` is when that was written."""

    packed: bytes

    @property
    def letter_ids(self) -> NDArray[np.int64]:
        return np.frombuffer(self.packed, "<i8")


class Ledger:
    """The set of re-driven dead letters, at 8 bytes each in the store. It is what makes a request take effect once."""

    def __init__(self, stores: StoreRegistry) -> None:
        self.position = stores.section(REDRIVE)
        self._segments = stores.keyed(LEDGER_STORE, Serde(LedgerSegment))
        self._sorted: NDArray[np.int64] | None = None
        """All the ids, once a request has come."""

    def unseen(self, ids: list[int]) -> set[int]:
        """Those of the ids that it does not have."""
        known, asked = self._all(), np.array(ids, np.int64)
        return set(asked[known.searchsorted(asked) == known.searchsorted(asked, "right")].tolist())

    def add(self, ids: set[int], written_at: int) -> None:
        known, new = self._all(), np.array(sorted(ids), "<i8")
        self._sorted = np.insert(known, known.searchsorted(new), new)
        for start in range(0, len(new), _SEGMENT_IDS):
            number = self.position.segments = self.position.segments + 1
            self._segments.add(LedgerSegment(str(number), number, written_at, new[start:][:_SEGMENT_IDS].tobytes()))

    def forget_deleted(self, oldest_letter: int) -> None:
        """Drop the ids of dead letters that retention has deleted long ago. The oldest that is left has this time."""
        while (oldest := self._segments.oldest) is not None and oldest.since + _KEPT_MILLISECONDS < oldest_letter:
            self._segments.pop(oldest.id)
            self._sorted = None

    def _all(self) -> NDArray[np.int64]:
        if self._sorted is None:
            parts = [one.letter_ids for one in self._segments.first(len(self._segments))]
            self._sorted = np.sort(np.concatenate([np.zeros(0, np.int64), *parts]))
        return self._sorted
