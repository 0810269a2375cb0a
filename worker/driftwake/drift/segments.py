"""Segments: sets of records that conditions on a few features define, in the user's names and units."""

import struct
from itertools import compress, repeat
from math import inf
from typing import TypeAlias
from zlib import crc32

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftwake.records import Features, Value

LONGEST_TEXT = 100
"""A longer category may be stored as `shorten` gives it."""
_LONGEST_QUOTE = 60


class Condition(Struct, frozen=True, omit_defaults=True):
    """A test of one feature: that it is one of `categories`, a number from `low` to `high`, or `missing`.

    >>> Condition("amount", low=60.0, high=80.0).holds(70), Condition("shop", ("A",), negated=True).holds("A")
    (True, False)
    """

    name: str
    categories: tuple[str, ...] = ()
    """Each in full, or shortened."""
    low: float = inf
    high: float = -inf
    """Both ends belong to the range, and may be infinite. By default it is empty."""
    missing: bool = False
    negated: bool = False

    def holds(self, value: Value) -> bool:
        if isinstance(value, str):
            found = value in self.categories or (len(value) > LONGEST_TEXT and shorten(value) in self.categories)
            return found != self.negated
        if value is None or value != value:
            return self.missing != self.negated
        return (self.low <= float(value) <= self.high) != self.negated

    def holds_for(self, values: list[Value]) -> NDArray[np.bool_]:
        """`holds` for each of many values."""
        try:
            numbers = np.frombuffer(struct.pack(f"{len(values)}d", *values))
        except struct.error:
            verdicts = {value: self.holds(value) for value in set(values)}
            return np.frombuffer(bytes(map(verdicts.__getitem__, values)), np.bool_)
        found = np.where(np.isnan(numbers), self.missing, (self.low <= numbers) & (numbers <= self.high))
        return ~found if self.negated else found


Segment: TypeAlias = list[Condition]
"""The records that meet all its conditions. With none, that is every record."""


def rows_in(segment: Segment, features: list[Features]) -> NDArray[np.intp]:
    """The rows whose features lie in the segment."""
    rows = np.arange(len(features))
    for condition in segment:
        if not features:
            break
        holds = condition.holds_for(list(map(dict.get, features, repeat(condition.name))))
        rows, features = rows[holds], list(compress(features, holds.tobytes()))
    return rows


def shorten(text: str) -> str:
    """The text as it is stored, which is abbreviated if it is long. Shortening twice changes nothing more."""
    return text if len(text) <= LONGEST_TEXT else abbreviate(text)


def abbreviate(text: str) -> str:
    """The text, or if it is too long to quote, its start, its end and a hash that tells it from similar ones."""
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:30]}…{text[-19:]} #{crc32(text.encode()):08x}"
