"""The features of a batch of records as arrays, which encoders and detectors read with no Python work for a value."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, compress, count, repeat
from typing import Any, Generic, NamedTuple, Self, TypeVar
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from driftwake.batches import gather
from driftwake.records import Features

Values = TypeVar("Values", bound=NDArray[np.float64] | list[str])

_NOT = bytes.maketrans(b"\0\1", b"\1\0")


class Entries(NamedTuple, Generic[Values]):
    """A sparse matrix of records × features. The entries of record n are `starts[n]` to `starts[n + 1]`."""

    starts: NDArray[np.intp]
    features: NDArray[np.intp]
    """For each entry, the place of its feature in `FeatureTable.names`."""
    values: Values

    def rows(self) -> NDArray[np.intp]:
        """For each entry, its record."""
        return np.arange(len(self.starts) - 1).repeat(self.starts[1:] - self.starts[:-1])

    def slice(self, start: int, stop: int) -> "Entries[Values]":
        first, last = self.starts[start], self.starts[stop]
        values: Any = self.values[first:last]
        return Entries(self.starts[start : stop + 1] - first, self.features[first:last], values)

    def take(self, rows: NDArray[np.intp]) -> "Entries[Values]":
        starts, at = take_rows(self.starts, rows)
        values: Any = gather(at.tolist())(self.values) if isinstance(self.values, list) else self.values[at]
        return Entries(starts, self.features[at], values)


def take_rows(starts: NDArray[np.intp], rows: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The `starts` of some rows of a sparse matrix, and the places of their entries."""
    taken = np.zeros(len(rows) + 1, np.intp)
    if not starts[-1]:
        return taken, taken[:0]
    firsts = starts[rows]
    sizes = starts[1:][rows] - firsts
    sizes.cumsum(out=taken[1:])
    return taken, (firsts - taken[:-1]).repeat(sizes) + np.arange(taken[-1])


class FeatureTable:
    """Some records, with their values parted into numbers and strings.

    >>> table = FeatureTable.of([{"price": 2, "shop": "A"}, {"shop": "B", "price": None}, {"price": 3.5}])
    >>> table.strings.values, table.number_columns(["price", "shop"]).tolist()
    (['A', 'B'], [[2.0, nan, 3.5], [nan, nan, nan]])
    """

    __slots__ = "names", "numbers", "records", "strings"

    def __init__(
        self,
        records: list[Features],
        names: list[str],
        numbers: Entries[NDArray[np.float64]],
        strings: Entries[list[str]],
    ) -> None:
        self.records, self.strings = records, strings
        self.names = names
        """Of the features, each once. A part of a table may keep some that none of its records has."""
        self.numbers = numbers
        """All values but the strings. None is NaN."""

    @classmethod
    def of(cls, records: list[Features]) -> Self:
        names, starts, features = _layout(records)
        values: list[Any] = list(chain.from_iterable(map(dict.values, records)))
        try:
            numbers = np.frombuffer(bytearray(struct.pack(f"{len(values)}d", *values)))
        except struct.error:
            is_string = bytes(map(isinstance, values, repeat(str)))
            at = np.frombuffer(is_string, np.bool_).nonzero()[0]
            strings = Entries(at.searchsorted(starts), features[at], list(compress(values, is_string)))
            is_number = is_string.translate(_NOT)
            numbers = np.fromiter(compress(values, is_number), np.float64, len(values) - len(at))
            starts, features = starts - strings.starts, features[np.frombuffer(is_number, np.bool_)]
        else:
            strings = Entries(np.zeros(len(starts), np.intp), features[:0], [])
        return cls(records, names, Entries(starts, features, numbers), strings)

    def __len__(self) -> int:
        return len(self.records)

    def slice(self, start: int, stop: int) -> Self:
        stop = min(stop, len(self))
        if stop - start == len(self):
            return self
        return self._part(self.records[start:stop], self.numbers.slice(start, stop), self.strings.slice(start, stop))

    def take(self, rows: NDArray[np.intp]) -> Self:
        records = gather(rows.tolist())(self.records)
        return self._part(records, self.numbers.take(rows), self.strings.take(rows))

    def _part(
        self, records: list[Features], numbers: Entries[NDArray[np.float64]], strings: Entries[list[str]]
    ) -> Self:
        # Readers do some work for each name, so a part has no more names than values.
        if len(self.names) > len(numbers.features) + len(strings.features):
            return self.of(records)
        return type(self)(records, self.names, numbers, strings)

    def number_columns(self, names: Sequence[str]) -> NDArray[np.float64]:
        """These features × records: the number that each has, or NaN."""
        return self._columns(names, self.numbers, self.numbers.values)

    def string_columns(self, names: Sequence[str], values: NDArray[Any]) -> NDArray[np.float64]:
        """These features × records: the item of `values` for the string that each has, or NaN."""
        return self._columns(names, self.strings, values)

    def _columns(self, names: Sequence[str], entries: Entries[Any], values: NDArray[Any]) -> NDArray[np.float64]:
        places = dict(zip(names, count()))
        # The other features go to one more row.
        offsets = np.fromiter(map(places.get, self.names, repeat(len(names))), np.intp, len(self.names)) * len(self)
        columns = np.full((len(names) + 1, len(self)), np.nan)
        columns.ravel()[offsets[entries.features] + entries.rows()] = values
        return columns[:-1]


def checksums(strings: Iterable[str]) -> NDArray[np.uint32]:
    """The CRC-32 of each string."""
    return np.fromiter(map(crc32, map(str.encode, strings)), np.uint32)


def _layout(records: list[Features]) -> tuple[list[str], NDArray[np.intp], NDArray[np.intp]]:
    """The distinct names, and the `starts` and `features` of all the values."""
    keys, names = list(chain.from_iterable(records)), list(records[0]) if records else []
    if len(keys) == len(names) * len(records) and keys == names * len(records):
        features = np.empty((len(records), len(names)), np.intp)
        features[:] = np.arange(len(names))
        return names, np.arange(len(records) + 1) * len(names), features.ravel()
    places = defaultdict[str, int](count().__next__)
    flat = np.fromiter(map(places.__getitem__, keys), np.intp, len(keys))
    return list(places), np.fromiter(chain([0], map(len, records)), np.intp, len(records) + 1).cumsum(), flat
