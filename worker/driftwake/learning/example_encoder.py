"""Encoding of labelled examples, whose columns and classes are added as they come and retired when they stop."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from driftwake.errors import UsageError
from driftwake.learning.arrivals import until_review
from driftwake.learning.encoding import FeatureEncoder, StoredEncoder
from driftwake.learning.feature_table import FeatureTable
from driftwake.learning.learner import Column, Kept
from driftwake.learning.usage import StoredUsage, Usage
from driftwake.records import MAX_CLASSES, Features

LARGEST_BATCH = 2048
"""The most rows to encode at once, since a row may have thousands of columns."""
TOO_MANY_CLASSES = f"the labels have more than {MAX_CLASSES:,} classes; is the label an id or a quantity?"


class Segment(NamedTuple):
    """The examples from `start` to `stop` of a batch, between which no column and no class is added or retired."""

    start: int
    stop: int
    table: FeatureTable
    rows: NDArray[np.float64]
    """Examples × columns."""
    labels: NDArray[np.int32]
    grown: tuple[list[Column], list[str]] | None
    """All the columns and classes, if they changed just before the first example."""
    kept: Kept | None = None
    """Those of the earlier ones that stay, if some were retired then. It comes with `grown`, and applies before it."""


class ExampleEncoder:
    """A feature encoder and a numbering of the classes, both fitted online.

    At fixed counts of examples it retires the columns and classes that have stopped arriving: see `usage.py`.
    """

    def __init__(self, drop_ids: bool = False) -> None:
        """`drop_ids` is that of `FeatureEncoder`."""
        self.features = FeatureEncoder(drop_ids)
        self.usage = Usage()
        self.retires = True
        """Off for a reader that cannot follow `Segment.kept`. It is not stored."""
        self.classes: list[str] = []
        """In the order first seen."""
        self.class_numbers: dict[str, int] = {}

    @classmethod
    def restore(cls, features: StoredEncoder, classes: list[str], usage: StoredUsage | None = None) -> Self:
        """Raises ValueError for a damaged state."""
        if not len(set(classes)) == len(classes) <= MAX_CLASSES:
            raise ValueError("its classes do not add up")
        encoder = cls()
        encoder.features.load(features)
        for label in classes:
            encoder._number_class(label)
        encoder.usage = Usage.restore(usage, encoder.features.columns, len(classes))
        return encoder

    def copy(self) -> Self:
        return self.restore(self.features.state(), self.classes, self.usage.state())

    def admit(self, table: FeatureTable, labels: list[str]) -> None:
        """Add the columns and the classes of examples, without encoding them or counting their arrival."""
        for label in dict.fromkeys(labels):
            self._number_class(label)
        self.features.admit(table)
        self.usage.grow(self.features.columns, len(self.classes), known_since_added=False)

    def _number_class(self, label: str) -> None:
        if label in self.class_numbers:
            return
        if len(self.classes) == MAX_CLASSES:
            raise UsageError(TOO_MANY_CLASSES)
        self.class_numbers[label] = len(self.classes)
        self.classes.append(label)

    def fit_transform(self, table: FeatureTable, labels: list[str]) -> Iterator[Segment]:
        """Encode examples as if one at a time, each with the columns and classes known once it is learned.

        The first segment, which may be empty, has those that were known before. While a segment is out, the encoder
        may be ahead of it by appended columns and classes, but has retired none since.
        """
        start, kept, ahead = 0, None, until_review(self.usage.learned)
        while True:
            stop = start + self._with_room(labels[start : start + ahead])
            yield from self._segments(table.slice(start, stop), labels[start:stop], start, kept)
            if stop == len(labels):
                return
            start, kept = stop, self._retire(table.records[stop], labels[stop])
            ahead = 1 + until_review(self.usage.learned + 1)

    def _with_room(self, labels: list[str]) -> int:
        """How many of these examples come before the first class for which there is no room."""
        room = MAX_CLASSES - len(self.classes)
        if not self.retires or len(labels) <= room:
            return len(labels)
        new = [label for label in dict.fromkeys(labels) if label not in self.class_numbers]
        return labels.index(new[room]) if len(new) > room else len(labels)

    def _retire(self, features: Features, label: str) -> Kept | None:
        """Retire what is due before this example is learned. None if that is nothing."""
        if not self.retires:
            return None
        columns, classes = np.zeros(len(self.features.columns), np.bool_), np.zeros(len(self.classes), np.bool_)
        if not until_review(self.usage.learned):
            columns, classes = self.usage.review(self.features, features)
        if label in self.class_numbers:
            classes[self.class_numbers[label]] = False
        elif len(classes) - classes.sum() == MAX_CLASSES:
            # The join has refused or forgotten a class by its own count of labels, which may run ahead of this one.
            classes[self.usage.least_used_class()] = True
        if not (columns.any() or classes.any()):
            return None
        kept = Kept.without(columns, classes)
        self.features.keep(kept.columns.tolist())
        self.usage.drop(kept)
        self.classes = [self.classes[number] for number in kept.classes]
        self.class_numbers = {name: number for number, name in enumerate(self.classes)}
        return kept

    def _segments(self, table: FeatureTable, labels: list[str], first: int, kept: Kept | None) -> Iterator[Segment]:
        """The segments of examples between which nothing is retired. They stand at `first` in their batch."""
        width, n_classes = len(self.features.columns), len(self.classes)
        new_classes = {labels.index(label): label for label in set(labels).difference(self.class_numbers)}
        for row in sorted(new_classes):
            self._number_class(new_classes[row])
        rows, widths = self.features.fit_transform(table)
        numbers = np.fromiter(map(self.class_numbers.__getitem__, labels), np.int32, len(labels))

        starts = sorted({*widths, *new_classes})
        for number, (start, stop) in enumerate(pairwise([0, *starts, len(labels)])):
            grown = None
            if number:
                width, n_classes, kept = widths.get(start, width), n_classes + (start in new_classes), None
            if number or kept:
                grown = self.features.columns[:width], self.classes[:n_classes]
                self.usage.grow(grown[0], n_classes)
            encoded = np.ascontiguousarray(rows[start:stop, :width])
            if stop > start:
                self.usage.count(encoded, numbers[start:stop])
            yield Segment(
                first + start, first + stop, table.slice(start, stop), encoded, numbers[start:stop], grown, kept
            )
