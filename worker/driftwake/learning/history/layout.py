"""Which features and classes have a history, and which columns of the history features are whose."""

from math import isfinite
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from driftwake.learning.derived import MAX_COLUMNS
from driftwake.learning.hashing import hash_name
from driftwake.learning.history.table import CLASSES, HORIZONS, NUMBERS, TRAFFIC_HALF_LIVES
from driftwake.records import Features

FEATURES = 64
"""The most categorical features that have a history."""
MAX_PAIRS = 48
"""The most pairs of an id and a number whose usual value is compared."""
ID_VALUES = 32
"""A feature with more distinct values is an id."""
IDLE_RECORDS = 6000
"""A feature that has been absent for so long gives its slot to a new one."""

BASE, OTHER_CLASSES, FIRST_NUMBER = range(3)
"""The groups of columns of a feature. `BASE` has the second class's labels and the traffic; each number is a group."""
GROUP_WIDTHS = (HORIZONS + len(TRAFFIC_HALF_LIVES) + 1, HORIZONS * (CLASSES - 1), *[2] * NUMBERS)
STREAM_HORIZONS = 2
"""The first columns are the labels of the stream as a whole, for each class at this many of the half-lives."""
NO_COLUMN = -1
_NUMBER = int, float


class Slot(Struct, array_like=True):
    """The place of a feature or a class in the table's rows. What a row holds from before `since` is another's."""

    name: str | None
    since: int
    last_seen: int = 0


class Plan(NamedTuple):
    """A `Layout`, for kernels."""

    names: NDArray[np.uint64]
    """By categorical feature: the hash of its name."""
    columns: NDArray[np.int64]
    """Features × groups: the first column of each, or NO_COLUMN. One more row, with none, stands for the stream."""
    classes_since: NDArray[np.int64]
    has_class: NDArray[np.bool_]
    """By slot: whether it has columns now. Of two classes, one tells all."""
    numbers_since: NDArray[np.int64]


class Layout(Struct):
    """The slots and their columns. Columns are only appended, so those of a waiting record keep their meaning."""

    features: list[Slot] = field(default_factory=list)
    numbers: list[Slot] = field(default_factory=list)
    classes: list[Slot] = field(default_factory=lambda: [Slot(None, 0) for _ in range(CLASSES)])
    groups: list[tuple[int, int]] = field(default_factory=list)
    """The feature's slot and the group, in the order of their columns."""
    candidates: list[int] = field(default_factory=list)
    """The hashes of the latest names that were seen once. A name gets a slot when it is seen again."""

    @property
    def width(self) -> int:
        return STREAM_HORIZONS * CLASSES + sum(GROUP_WIDTHS[group] for _, group in self.groups)

    def sources(self) -> list[str | None]:
        """For each column, the feature that it tells of. None for those of the stream as a whole.

        A number's distance from its usual value for an id is the number's. The recent mean of that is the id's.
        """
        sources: list[str | None] = [None] * (STREAM_HORIZONS * CLASSES)
        for feature, group in self.groups:
            own = [self.features[feature].name] * GROUP_WIDTHS[group]
            sources += own if group < FIRST_NUMBER else [self.numbers[group - FIRST_NUMBER].name, *own[1:]]
        return sources

    def set_classes(self, classes: list[str], labels: int) -> None:
        """Free the slots of classes that are gone, and give free slots to the first classes that have none."""
        held = [slot.name for slot in self.classes]
        waiting = (name for name in classes if name not in held)
        for index, name in enumerate(held):
            if name not in classes and (successor := next(waiting, None)) != name:
                self.classes[index] = Slot(successor, labels)

    def review(self, record: Features, records: int, distinct: NDArray[np.int64]) -> bool:
        """Give slots to a record's features, and columns to what needs them. Returns whether anything changed.

        `distinct` counts each categorical feature's values, up to just over ID_VALUES.
        """
        categorical = [name for name, value in record.items() if isinstance(value, str)]
        taken = self._admit(self.features, categorical, FEATURES, records)
        for feature in taken:
            distinct[feature] = 0
        ids = (distinct > ID_VALUES).nonzero()[0].tolist()
        if ids:
            numeric = [name for name, value in record.items() if isinstance(value, _NUMBER) and isfinite(value)]
            taken += self._admit(self.numbers, numeric, NUMBERS, records)

        wanted = [(feature, BASE) for feature in range(len(self.features))]
        if self._counts_all_classes():
            wanted += [(feature, OTHER_CLASSES) for feature in range(len(self.features))]
        wanted += [(one, FIRST_NUMBER + number) for number in range(len(self.numbers)) for one in ids][:MAX_PAIRS]
        known, before = set(self.groups), len(self.groups)
        for feature, group in wanted:
            if (feature, group) not in known and self.width + GROUP_WIDTHS[group] <= MAX_COLUMNS:
                self.groups.append((feature, group))
        return bool(taken) or len(self.groups) > before

    def _counts_all_classes(self) -> bool:
        return self.classes[-1].name is not None

    def _admit(self, slots: list[Slot], names: list[str], most: int, records: int) -> list[int]:
        """Note that these names were seen. Returns the slots that were given to new ones."""
        new, first = set(names), not slots
        for slot in slots:
            if slot.name in new:
                new.remove(slot.name)
                slot.last_seen = records
        if not new:
            return []
        free = [index for index, slot in enumerate(slots) if records - slot.last_seen > IDLE_RECORDS]
        free += range(len(slots), most)
        taken: list[int] = []
        for name in sorted(new)[: 2 * most] if free else ():
            if not first and (hashed := hash_name(name)) not in self.candidates:
                self.candidates = [*self.candidates, hashed][-2 * FEATURES :]
            elif free:
                taken.append(index := free.pop(0))
                slots[index : index + 1] = [Slot(name, records, records)]
        return taken

    def plan(self) -> Plan:
        """Raises ValueError or IndexError for a damaged layout."""
        fits = len(self.features) <= FEATURES and len(self.numbers) <= NUMBERS and len(self.classes) == CLASSES
        if not fits or self.width > MAX_COLUMNS:
            raise ValueError("the history has too many features")
        columns = np.full((len(self.features) + 1, len(GROUP_WIDTHS)), NO_COLUMN, np.int64)
        column = STREAM_HORIZONS * CLASSES
        for feature, group in self.groups:
            columns[:-1][feature, group] = column
            column += GROUP_WIDTHS[group]
        has_class = [
            slot.name is not None and (index == 1 or self._counts_all_classes())
            for index, slot in enumerate(self.classes)
        ]
        return Plan(
            np.array([hash_name(slot.name or "") for slot in self.features], np.uint64),
            columns,
            np.array([slot.since for slot in self.classes], np.int64),
            np.array(has_class),
            np.array([slot.since for slot in self.numbers], np.int64),
        )
