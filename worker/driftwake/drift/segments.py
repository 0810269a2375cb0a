"""Segments: sets of records that conditions on a few features define, in the user's names and units."""

from itertools import compress
from math import inf
from typing import TypeAlias
from zlib import crc32

from msgspec import Struct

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
        return (self.low <= value <= self.high) != self.negated


Segment: TypeAlias = list[Condition]
"""The records that meet all its conditions. With none, that is every record."""


def rows_in(segment: Segment, features: list[Features], rows: list[int]) -> list[int]:
    """Those of `rows` whose features lie in the segment."""
    for condition in segment:
        name = condition.name
        rows = list(compress(rows, map(condition.holds, [features[row].get(name) for row in rows])))
    return rows


def shorten(text: str) -> str:
    """The text as it is stored, which is abbreviated if it is long. Shortening twice changes nothing more."""
    return text if len(text) <= LONGEST_TEXT else abbreviate(text)


def abbreviate(text: str) -> str:
    """The text, or if it is too long to quote, its start, its end and a hash that tells it from similar ones."""
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:30]}…{text[-19:]} #{crc32(text.encode()):08x}"
