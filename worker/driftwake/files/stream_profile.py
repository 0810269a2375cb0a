"""The classes and columns of a stream, counted, by which a warm start is compared with live traffic."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from driftwake.batches import InputBatch
from driftwake.records import Features

_WHOLE_ROWS = 10_000
_THEN_EVERY = 17
"""Past the first rows, the columns are counted in one of so many. A prime, in case kinds of row take turns."""


@dataclass
class StreamProfile:
    """How often each class and each column occurs."""

    classes: Counter[str] = field(default_factory=Counter)
    unlabelled: int = 0
    """About how many rows got no label."""
    rows: int = 0
    """Those whose columns were counted."""
    numbers: Counter[str] = field(default_factory=Counter)
    """By column, the rows in which it is a number or a boolean."""
    strings: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, batches: Iterable[InputBatch]) -> Self:
        """The profile of a whole stream."""
        profile, rows = cls(), 0
        for batch in batches:
            profile.add(batch.features.features[:: 1 if rows < _WHOLE_ROWS else _THEN_EVERY], batch.labels.labels)
            rows += len(batch.features)
        profile.unlabelled = max(rows - profile.classes.total(), 0)
        return profile

    def add(self, rows: list[Features], labels: list[str]) -> None:
        self.classes.update(labels)
        self.rows += len(rows)
        self.strings.update(name for row in rows for name, value in row.items() if isinstance(value, str))
        self.numbers.update(name for row in rows for name, value in row.items() if isinstance(value, int | float))

    @property
    def columns(self) -> Counter[str]:
        """By column, the rows in which it has a value."""
        return self.numbers + self.strings
