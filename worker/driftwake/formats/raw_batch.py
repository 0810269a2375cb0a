"""Kafka records before they are decoded."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, compress
from operator import length_hint
from typing import Any, NamedTuple

from driftwake.formats.envelopes import ADDED_PREFIX
from driftwake.records import Headers


class RawBatch(NamedTuple):
    """Kafka records of one input partition, as columns."""

    keys: list[bytes | None]
    values: list[bytes | None]
    headers: list[Headers | None]
    offsets: list[int]
    timestamps: list[int]

    def runs(self, records: int, size: int) -> Iterator["RawBatch"]:
        """The batch in parts of at most so many `records` and, unless it is one record, `size` bytes of values."""
        before, start = [0, *accumulate(map(length_hint, self.values))], 0
        while start < len(self.values):
            stop = min(start + records, max(start + 1, bisect_right(before, before[start] + size) - 1))
            columns: list[Any] = [column[start:stop] for column in self]
            yield RawBatch(*columns)
            start = stop

    def where(self, mask: Sequence[object]) -> "RawBatch":
        columns: list[Any] = [list(compress(column, mask)) for column in self]
        return RawBatch(*columns)


def longest(column: list[bytes | None]) -> int:
    """The size of the longest key or value."""
    return max(map(len, filter(None, column)), default=0)


def has_added_header(headers: Headers | None) -> bool:
    """Whether a serializer or Debezium may have said in a header how to read the record."""
    return any(name.startswith(ADDED_PREFIX) for name, _ in headers or ())
