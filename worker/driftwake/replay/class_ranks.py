"""The ranks of every class against the rest, from which a replay gives ROC AUC and average precision by class."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from driftwake.pipeline.ranking import BINS, bins_of, no_ranks, ranking_scores
from driftwake.probabilities import ABSENT, Block, ClassList
from driftwake.records import MAX_CLASSES

_MOST_CLASSES = 3 * MAX_CLASSES
"""Further classes are not ranked. Each takes 32 KiB."""


class ClassRanks:
    """The ranks of each class by its name, in one array, so that a batch is counted in one call."""

    def __init__(self) -> None:
        self._examples = 0
        self._slots: dict[str, int] = {}
        self._free: list[int] = []
        self._ranks = np.zeros((1, 2, BINS), np.int64)
        """By slot. Slot 0 takes the classes for which there is no room, and is never read."""
        self._slots_of = lru_cache(16)(self._find_slots)

    def add(self, block: Block, truth: NDArray[np.intp], labels: list[str]) -> None:
        """`truth` has the column of each of the block's labels, and `labels` are those of its whole batch."""
        self._examples += len(truth)
        cells = bins_of(block.matrix) + 2 * BINS * self._slots_of(block.classes)
        known = np.flatnonzero(truth != ABSENT)
        cells[known, truth[known]] += BINS
        np.add.at(self._ranks.reshape(-1), cells.ravel(), 1)
        for row in block.rows[truth == ABSENT].tolist():
            slot = self._slot(labels[row])
            self._ranks[slot, 1, 0] += 1

    def merge(self, other: "ClassRanks") -> None:
        self._examples += other._examples
        for name, theirs in other._slots.items():
            slot = self._slot(name)
            self._ranks[slot] += other._ranks[theirs]

    def scores(self, name: str) -> tuple[float | None, float | None]:
        """ROC AUC and average precision."""
        slot = self._slots.get(name)
        return ranking_scores(no_ranks() if slot is None else self._ranks[slot], self._examples)

    def keep_only(self, names: Iterable[str]) -> None:
        """Free the room of all other classes."""
        for name in self._slots.keys() - names:
            self._free.append(slot := self._slots.pop(name))
            self._ranks[slot] = 0
        self._slots_of.cache_clear()

    def clear(self) -> None:
        """Start again in the same memory, which is quicker than asking for as much anew."""
        self._examples = 0
        self.keep_only(())

    def _find_slots(self, classes: ClassList) -> NDArray[np.intp]:
        return np.array([self._slots.get(name) or self._slot(name) for name in classes.names], np.intp)

    def _slot(self, name: str) -> int:
        """The slot of a class, which is taken if it has none. That may replace `_ranks`."""
        if name not in self._slots:
            if len(self._slots) >= _MOST_CLASSES:
                return 0
            if not self._free:
                size = len(self._ranks)
                grown = np.zeros((min(2 * size + 1, _MOST_CLASSES + 1), 2, BINS), np.int64)
                grown[:size] = self._ranks
                self._ranks, self._free = grown, list(range(len(grown) - 1, size - 1, -1))
            self._slots[name] = self._free.pop()
        return self._slots[name]
