"""The sizes of an input's buffered records, by which batches and transactions are bounded."""

from bisect import bisect_left
from itertools import accumulate


class BufferedSizes:
    """The offsets of the records that a task has buffered, with a running total of their bytes."""

    def __init__(self) -> None:
        self._offsets: list[int] = []
        self._totals = [0]

    def add(self, offsets: list[int], sizes: list[int]) -> None:
        self._offsets += offsets
        self._totals[-1:] = accumulate(sizes, initial=self._totals[-1])

    def limit(self, records: int, size: int) -> int:
        """Lower a limit on the `records` of the next batch, so that it ends with the one that reaches `size` bytes."""
        count = bisect_left(self._totals, self._totals[0] + size)
        return min(records, count) if count < len(self._offsets) else records

    def remove_before(self, offset: int) -> int:
        """Forget the records before an offset. Returns their bytes."""
        count = bisect_left(self._offsets, offset)
        removed = self._totals[count] - self._totals[0]
        del self._offsets[:count], self._totals[:count]
        return removed
