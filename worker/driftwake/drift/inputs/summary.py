"""Summaries of windows of records. They depend on no earlier window, so any worker can make them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from operator import ne
from typing import Any
from zlib import crc32

import numpy as np
from msgspec import Struct

from driftwake.drift.segments import LONGEST_TEXT, Condition, shorten
from driftwake.records import Features, Value

WINDOW = 200
"""The records of a window."""
QUANTILES = 50
"""The quantiles of a summary lie at 1%, 3%, and so on to 99%."""
MAX_COLUMNS = 512
FEWEST_VALUES = 20
"""A column with fewer numbers or texts in a window is only counted."""
PREDICTIONS = "(predictions)"
"""The name under which the model's own predictions are watched."""

_NAMED_CATEGORIES = 40
_LARGEST = 1e100
_GOLDEN_RATIO = np.uint32(0x9E3779B1)
_LEVELS = (np.arange(QUANTILES) + 0.5) / QUANTILES
_NUMBER_TYPES = frozenset((float, int, bool))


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
        elif condition.low < -_LARGEST and condition.high > _LARGEST:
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


def feature_columns(features: Sequence[Features]) -> tuple[dict[str, list[Value]], bytes]:
    """The values of the features that most records have, by name, and `WindowSummary.left_out`."""
    names: Iterable[str] = features[0]
    if sum(map(len, features)) == len(features) * len(features[0]) <= len(features) * MAX_COLUMNS:
        try:
            return {name: [record[name] for record in features] for name in sorted(names)}, b""
        except KeyError:
            pass
    counts = Counter(chain.from_iterable(features))
    common = sorted((-count, name) for name, count in counts.items() if count >= FEWEST_VALUES // 4)
    names = sorted(name for _, name in common[:MAX_COLUMNS])
    left_out = fingerprints(name for _, name in common[MAX_COLUMNS:])
    return {name: [record.get(name) for record in features] for name in names}, left_out


def summarize_column(values: list[Any]) -> ColumnSummary:
    """The summary of one column's values in a window, in their order."""
    types, summary = set(map(type, values)), ColumnSummary()
    if not types.isdisjoint(_NUMBER_TYPES):
        _add_numbers(summary, values if len(types) == 1 else [one for one in values if type(one) in _NUMBER_TYPES])
    if str in types:
        _add_texts(summary, values if len(types) == 1 else [one for one in values if type(one) is str])
    return summary


def _add_numbers(summary: ColumnSummary, values: list[float]) -> None:
    numbers = np.fromiter(values, np.float64, len(values))
    ordered = np.sort(numbers)
    if not -_LARGEST <= ordered[0] <= ordered[-1] <= _LARGEST:
        numbers = numbers[np.isfinite(numbers)].clip(-_LARGEST, _LARGEST)
        ordered = np.sort(numbers)
    summary.numbers = size = len(numbers)
    if size < FEWEST_VALUES:
        return
    repeats = ordered.searchsorted(ordered, "right") - np.arange(size)
    commonest = repeats.argmax()
    summary.mode, summary.mode_count = float(ordered[commonest]) + 0.0, int(repeats[commonest])
    summary.changes += int(np.count_nonzero(numbers[1:] != numbers[:-1]))
    summary.distinct += int(np.count_nonzero(repeats == 1))
    summary.quantiles = (ordered[(_LEVELS * size).astype(np.intp)] + 0.0).tolist()


def _add_texts(summary: ColumnSummary, texts: list[str]) -> None:
    summary.texts = len(texts)
    if len(texts) < FEWEST_VALUES:
        return
    counts = Counter(texts)
    if max(map(len, counts)) > LONGEST_TEXT:
        texts = list(map(shorten, texts))
        counts = Counter(texts)
    summary.changes += sum(map(ne, texts, texts[1:]))
    summary.distinct += len(counts)
    repeated = [text for text, count in counts.items() if count > 1]
    repeated.sort(key=counts.__getitem__, reverse=True)
    summary.categories = {text: counts[text] for text in repeated[:_NAMED_CATEGORIES]}
    summary.fingerprints = fingerprints(counts)


def fingerprints(texts: Iterable[str]) -> bytes:
    """A 16-bit hash of each text."""
    # A CRC is linear, so without the multiplication consecutive ids would collide in long runs.
    mixed = np.fromiter(map(crc32, map(str.encode, texts)), np.uint32) * _GOLDEN_RATIO
    return (mixed >> 16).astype("<u2").tobytes()


def is_among(text: str, hashes: bytes) -> bool:
    """Whether `fingerprints` made these hashes of texts that include this one. A True may be a collision."""
    return bool(hashes) and np.frombuffer(fingerprints([text]), "<u2")[0] in np.frombuffer(hashes, "<u2")
