"""Summaries of windows of records. They depend on no earlier window, so any worker can make them."""

from collections.abc import Collection

import numpy as np
from msgspec import Struct

from driftwake.drift.crc import crc32_of
from driftwake.drift.segments import Condition

WINDOW = 200
"""The records of a window."""
QUANTILES = 50
"""The quantiles of a summary lie at 1%, 3%, and so on to 99%."""
MAX_COLUMNS = 512
FEWEST_VALUES = 20
"""A column with fewer numbers or texts in a window is only counted."""
PREDICTIONS = "(predictions)"
"""The name under which the model's own predictions are watched."""
LARGEST = 1e100
"""Numbers are clipped to this size."""
_GOLDEN_RATIO = np.uint32(0x9E3779B1)


class ColumnSummary(Struct, array_like=True):
    """One column in one window. A value that is neither a finite number nor text is missing."""

    numbers: int = 0
    texts: int = 0
    changes: int = 0
    """How many values differ from the one before."""
    distinct: int = 0
    mode: float = 0.0
    """The commonest number."""
    mode_count: int = 0
    quantiles: list[float] = []
    categories: dict[str, int] = {}
    """The counts of the commonest texts that occur more than once, commonest first."""
    fingerprints: bytes = b""
    """Two bytes for each distinct text."""

    @property
    def present(self) -> int:
        return self.numbers + self.texts

    def share(self, condition: Condition) -> float:
        """About what share of the window's records meets the condition."""
        count: float = sum(self.categories.get(category, 0) for category in condition.categories)
        if condition.missing:
            count += WINDOW - self.present
        if condition.low == condition.high == self.mode:
            count += self.mode_count
        elif self.quantiles:
            count += self.numbers * sum(condition.low <= x <= condition.high for x in self.quantiles) / QUANTILES
        elif condition.low < -LARGEST and condition.high > LARGEST:
            count += self.numbers
        return 1 - count / WINDOW if condition.negated else count / WINDOW


class WindowSummary(Struct, array_like=True, tag=0):
    """`WINDOW` consecutive records."""

    columns: dict[str, ColumnSummary]
    outputs: list[str]
    """The columns that hold a model's output, and no feature."""
    positive_class: str | None
    """`PREDICTIONS` is this class's probability, or with None, that of the likeliest class."""
    first_timestamp: int
    timestamp: int
    """That of the last record, as are `order` and `id`."""
    order: int
    id: str
    left_out: bytes = b""
    """The `fingerprints` of the names for which `MAX_COLUMNS` left no room."""


def fingerprints(texts: Collection[str]) -> bytes:
    """A 16-bit hash of each text."""
    # A CRC is linear, so without the multiplication consecutive ids would collide in long runs.
    mixed = crc32_of(texts) * _GOLDEN_RATIO
    return (mixed >> 16).astype("<u2").tobytes()


def is_among(text: str, hashes: bytes) -> bool:
    """Whether `fingerprints` made these hashes of texts that include this one. A True may be a collision."""
    return bool(hashes) and np.frombuffer(fingerprints([text]), "<u2")[0] in np.frombuffer(hashes, "<u2")
