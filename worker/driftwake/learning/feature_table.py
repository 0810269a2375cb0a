"""The features of a batch of records as arrays, which encoders and detectors read with no Python work for a value."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, compress, count, repeat, starmap
from operator import itemgetter
from typing import Any, Generic, NamedTuple, Self, TypeVar
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from driftwake.batches import gather
from driftwake.records import Features

Values = TypeVar("Values", bound=NDArray[np.float64] | list[str])

_NOT = bytes.maketrans(b"\0\1", b"\1\0")


class Entries(NamedTuple, Generic[Values]):
    """A sparse matrix of records × features. The entries of record n are `starts[n]` to `starts[n + 1]`.

    They come in no particular order.
    """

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
        names, values = list(records[0]) if records else [], None
        if len(names) > 1 and sum(map(len, records)) == len(names) * len(records):
            # Most often every record has the same names, and often they are all numbers.
            pick, starts = itemgetter(*names), np.arange(len(records) + 1) * len(names)
            features = np.arange(len(names))[None].repeat(len(records), axis=0).ravel()
            with suppress(KeyError, struct.error):
                packed = bytearray().join(starmap(struct.Struct(f"{len(names)}d").pack, map(pick, records)))
                no_strings = Entries(np.zeros(len(starts), np.intp), features[:0], list[str]())
                return cls(records, names, Entries(starts, features, np.frombuffer(packed)), no_strings)
            with suppress(KeyError):
                values = list(chain.from_iterable(map(pick, records)))
        if values is None:
            places = defaultdict[str, int](count().__next__)
            features = np.fromiter(map(places.__getitem__, chain.from_iterable(records)), np.intp)
            names, starts = list(places), np.fromiter(chain([0], map(len, records)), np.intp).cumsum()
            values = list(chain.from_iterable(map(dict.values, records)))
        return cls(records, names, *_part_by_type(starts, features, values))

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


def _part_by_type(
    starts: NDArray[np.intp], features: NDArray[np.intp], values: list[Any]
) -> tuple[Entries[NDArray[np.float64]], Entries[list[str]]]:
    is_string = bytes(map(isinstance, values, repeat(str)))
    at, is_number = np.frombuffer(is_string, np.bool_).nonzero()[0], is_string.translate(_NOT)
    strings = Entries(at.searchsorted(starts), features[at], list(compress(values, is_string)))
    numbers = np.fromiter(compress(values, is_number), np.float64, len(values) - len(at))
    return Entries(starts - strings.starts, features[np.frombuffer(is_number, np.bool_)], numbers), strings
