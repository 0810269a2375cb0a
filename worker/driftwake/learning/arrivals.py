"""When each class or column has arrived, and the rule by which one has stopped arriving.

One class that was seen once may be a mistake or merely rare, and nothing tells which. But a producer's mistake makes
many in a short time, of which next to none comes again, while many of a real long tail do. So a burst of new items is
retired soon after it falls silent, and any other item only after a very long silence. All times count examples.
"""

from typing import Self, cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

ARRIVALS = np.dtype(
    [
        ("count", np.int64),
        ("first", np.int64),  # when it was added, or UNKNOWN
        ("last", np.int64),
        ("suspected", np.int64),  # when it was found in a silent burst or in want of room. An arrival clears it.
    ]
)
UNKNOWN = -1
"""In `first`: the item is older than the table, as in a model of an earlier release."""
REVIEW_INTERVAL = 1024
_FIRST_REVIEW = 32
_OVERDUE_SILENCE, _OVERDUE_GAPS = 5 * REVIEW_INTERVAL, 4
"""An item is overdue after a silence of the first, and of the second times its mean gap."""
_GRACE = 2 * REVIEW_INTERVAL
"""How long the items of a silent burst still stay, so that the last of the burst are judged beside the first."""
_BURSTS = ((16, 15, 512), (64, 60, 8192))
"""A burst is silent if of so many items in a row, so many are overdue, and all were added within so many examples."""
_UNEVEN = 16
"""An item that was added about so many of a burst's usual gaps before or after it is no part of it."""
LONG_SILENCE = 200_000
_FEW = 16


def until_review(now: int) -> int:
    """The examples until the next review, or 0 if one is due. They are at 32, 64, …, and then at a fixed interval."""
    if now < REVIEW_INTERVAL:
        return max(1 << max(now - 1, 0).bit_length(), _FIRST_REVIEW) - now
    return -now % REVIEW_INTERVAL


class Arrivals:
    """A table with a row of ARRIVALS for each item, in the order in which they were added."""

    def __init__(self) -> None:
        self.table = np.zeros(0, ARRIVALS)

    def extend(self, size: int, now: int, first: int | None = None) -> None:
        """Add items that have not arrived yet, up to `size` in all."""
        if size > len(self.table):
            added = np.array([(0, now if first is None else first, now, 0)] * (size - len(self.table)), ARRIVALS)
            self.table = np.concatenate([self.table, added])

    def keep(self, items: NDArray[np.intp]) -> None:
        """Forget all other items."""
        self.table = self.table[items]

    def overdue(self, now: int) -> NDArray[np.bool_]:
        """By item: whether its silence is long, both in itself and for how often the item used to come."""
        table = self.table
        mean_gap = (table["last"] - table["first"]) / np.maximum(table["count"] - 1, 1)
        overdue: NDArray[np.bool_] = now - table["last"] > np.maximum(_OVERDUE_SILENCE, _OVERDUE_GAPS * mean_gap)
        return overdue

    def review(self, now: int) -> NDArray[np.bool_]:
        """By item: whether it has stopped arriving. Notes the silent bursts for later reviews."""
        table, overdue = self.table, self.overdue(now)
        if not overdue.any():
            return overdue
        self.suspect(self._in_silent_burst(overdue), now)
        suspected = overdue & (table["suspected"] > table["last"]) & (now - table["suspected"] >= _GRACE)
        # A few items that were once common cost little, and may be seasons, or the positives during a label outage.
        long_silent = overdue & (now - table["last"] > LONG_SILENCE)
        minor = (table["count"] < _FEW) | (long_silent.sum() >= _FEW)
        stopped: NDArray[np.bool_] = suspected | (long_silent & minor)
        return stopped

    def suspect(self, items: NDArray[np.bool_], now: int) -> None:
        """Have later reviews stop these items once they are overdue, unless they arrive first."""
        self.table["suspected"][items & (self.table["suspected"] <= self.table["last"])] = now

    def _in_silent_burst(self, overdue: NDArray[np.bool_]) -> NDArray[np.bool_]:
        first, found = self.table["first"], np.zeros(len(overdue), np.bool_)
        for size, least, span in _BURSTS:
            if len(overdue) < size:
                continue
            silent = np.convolve(overdue, np.ones(size), "valid") >= least
            if silent.any():
                gaps = sliding_window_view(np.diff(first), size - 1)
                even = gaps.max(axis=1) <= _UNEVEN * (np.median(gaps, axis=1) + 2)
                burst = even & (gaps.sum(axis=1) <= span) & (first[: len(gaps)] != UNKNOWN)
                found |= np.convolve(silent & burst, np.ones(size)) > 0
        return found & overdue

    def state(self) -> list[tuple[int, int, int, int]]:
        """The rows as plain values."""
        return cast(list[tuple[int, int, int, int]], self.table.tolist())

    @classmethod
    def restore(cls, rows: list[tuple[int, int, int, int]]) -> Self:
        """The table of `state`."""
        arrivals = cls()
        arrivals.table = np.array(rows, ARRIVALS)
        return arrivals


def stopped_classes(arrivals: Arrivals, now: int, room: int) -> NDArray[np.bool_]:
    """Review a table of classes. If they fill their `room`, those of unknown history need only be overdue."""
    stopped = arrivals.review(now)
    if len(stopped) >= room:
        stopped |= arrivals.overdue(now) & (arrivals.table["count"] == 0)
    return stopped
