"""Sums over a sliding window of records, small enough to go with every commit."""

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

WINDOW = 1000
BLOCK = 100


class RecentSums(Struct):
    """Sums of integer columns over the last 1,000 to 1,099 records. Integers, so that batching cannot alter them.

    >>> sums = RecentSums()
    >>> sums.add(np.arange(1250), np.full(1250, 2))
    >>> sums.totals(2) == [1050, sum(range(200, 1250)), 2100]
    True
    """

    blocks: list[list[int]] = field(default_factory=list)
    """For each block of records, their number and then the sum of each column. Only the last may be short."""

    def add(self, *columns: NDArray[np.int64] | NDArray[np.bool_], block: int = BLOCK) -> None:
        """Count the next records. With another `block`, always the same, the window is ten of those."""
        size, blocks = len(columns[0]), self.blocks
        if not size:
            return
        room = block - blocks[-1][0] if blocks else 0
        starts = sorted({0, *range(room, size, block)})
        added = np.add.reduceat(np.array([np.ones(size, np.int64), *columns]), starts, axis=1).T
        if room:
            added[0] += blocks.pop()
        blocks += added.tolist()
        del blocks[: -(WINDOW // BLOCK + (blocks[-1][0] < block))]

    def totals(self, columns: int) -> list[int]:
        """The number of records in the window, and then the sum of each of its `columns`."""
        return [sum(block[column] for block in self.blocks) for column in range(1 + columns)]
