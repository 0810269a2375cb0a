"""A buffer that puts examples back into the order of their features, since sorted labels would look like drift."""

from collections.abc import Callable, Iterable
from itertools import chain
from operator import itemgetter
from typing import NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from driftwake.batches import gather
from driftwake.drift.instances import InstanceRef
from driftwake.learning.jit import compact_kernel
from driftwake.learning.learner import DROPPED, Kept

_INITIAL_DEPTH = 16
_SHRINK_AFTER = 20_000
"""After so many examples in order, the buffer is halved."""


class BufferedExample(NamedTuple):
    """An example in the buffer, with its row as float64 bytes. Sorted and stored by position."""

    order: int
    serial: int
    row: bytes
    label: int
    predicted: int
    ref: InstanceRef


Pack: TypeAlias = Callable[[list[int]], tuple[Iterable[bytes], Iterable[int], Iterable[int], Iterable[InstanceRef]]]


class Released(NamedTuple):
    """The examples that a batch has made due, in the order of their release."""

    earlier: list[BufferedExample]
    """Those among them that came in earlier batches."""
    positions: NDArray[np.intp]
    """Of each, in `earlier` followed by the whole batch."""
    triggers: NDArray[np.intp]
    """The row of the example that released each."""

    def is_whole(self, size: int) -> bool:
        """Whether they are the batch of `size` examples as it came."""
        return not self.earlier and self.positions.tobytes() == np.arange(size).tobytes()


class ReorderBuffer(Struct):
    """A bounded priority queue of examples, by the order of their features.

    An example waits only while an older feature waits, and only once labels have been seen to come out of order.
    So labels that are sparse but in order are not delayed by all the features that will never get one.
    """

    heap: list[BufferedExample] = field(default_factory=list, name="held")
    """Sorted. Earlier releases stored any order that makes a heap."""
    depth: int = 0
    """The most examples that may wait. It doubles each time that one comes too late."""
    max_released: int = field(default=-1, name="released")
    """The highest order that was released."""
    in_order_count: int = field(default=0, name="calm")
    """The examples that came in order since the depth last changed."""
    serial: int = 0
    """Breaks ties by arrival."""

    def __post_init__(self) -> None:
        self.heap.sort(key=itemgetter(0, 1))

    def release(self, orders: list[int], oldest_waiting: list[int | None], limit: int, pack: Pack) -> Released:
        """Take in a batch of examples one at a time, and release those that are due. At most `limit` stay.

        `oldest_waiting` is the order of the oldest feature that still waited for its label. `pack` is called with the
        rows of the batch that stay, if any do, and gives the last four fields of their `BufferedExample`s as columns.
        """
        if not (self.depth or self.heap) and orders[0] >= self.max_released and orders == sorted(orders):
            self.max_released = orders[-1]
            return Released([], np.arange(len(orders)), np.arange(len(orders)))
        held, count = self.heap, len(self.heap) + len(orders)
        every = np.fromiter(chain(map(itemgetter(0), held), orders), np.int64, count)
        ranked = every.argsort(kind="stable")
        waiting, (ranks, serials, positions, triggers) = np.zeros(count, np.bool_), np.empty((4, count), np.intp)
        ranks[ranked] = np.arange(count)
        waiting[ranks[: len(held)]] = True
        counters = np.array([self.depth, self.max_released, self.in_order_count, self.serial])
        oldest = np.array(oldest_waiting, np.float64)
        released = _release(every[ranked], ranks, oldest, limit, counters, waiting, serials, positions, triggers)
        self.depth, self.max_released, self.in_order_count, self.serial = counters.tolist()
        positions, triggers = ranked[positions[:released]], triggers[:released]
        if not held and released == count:
            return Released([], positions, triggers)

        staying = ranked[waiting]
        self.heap = gather(staying[staying < len(held)].tolist())(held)
        if rows := (staying[staying >= len(held)] - len(held)).tolist():
            fields = gather(rows)(orders), serials[rows].tolist(), *pack(rows)
            self.heap += map(BufferedExample._make, zip(*fields, strict=True))
            self.heap.sort(key=itemgetter(0))
        was_held = positions < len(held)
        earlier = gather(positions[was_held].tolist())(held)
        return Released(
            earlier, np.where(was_held, was_held.cumsum() - 1, positions - len(held) + len(earlier)), triggers
        )

    def drop(self, kept: Kept) -> None:
        """Take the other columns out of the rows that wait, and the examples of the other classes out of the buffer."""
        numbers, heap = dict(enumerate(kept.class_numbers.tolist())), []
        for one in self.heap:
            if numbers[one.label] != DROPPED:
                row = np.frombuffer(one.row)
                narrower = row[kept.columns[kept.columns < len(row)]].tobytes()
                heap.append(
                    one._replace(row=narrower, label=numbers[one.label], predicted=numbers.get(one.predicted, -1))
                )
        self.heap = heap


@compact_kernel
def _release(
    orders: NDArray[np.int64],
    ranks: NDArray[np.intp],
    oldest: NDArray[np.float64],
    limit: int,
    counters: NDArray[np.int64],
    waiting: NDArray[np.bool_],
    serials: NDArray[np.intp],
    released: NDArray[np.intp],
    triggers: NDArray[np.intp],
) -> int:
    """Fill `released` with the ranks of the examples that are due, and return how many there are.

    `orders` and `waiting` are by rank. `ranks` is of those that were held and then of the batch, whose rows have
    `oldest` (NaN for none) and get `serials`.
    """
    depth, max_released, in_order, serial = counters[0], counters[1], counters[2], counters[3]
    held = size = len(ranks) - len(oldest)
    lowest = count = 0
    for row in range(len(oldest)):
        rank = ranks[held + row]
        if orders[rank] < max_released:
            depth, in_order = max(2 * depth, _INITIAL_DEPTH), 0
        elif depth:
            in_order += 1
            if in_order == _SHRINK_AFTER:
                depth, in_order = depth >> 1, 0
        depth, lowest = min(depth, limit), min(lowest, rank) if size else rank
        waiting[rank], serials[row], size = True, serial, size + 1
        while size:
            while not waiting[lowest]:
                lowest += 1
            if size <= depth and orders[lowest] >= oldest[row]:
                break
            waiting[lowest], released[count], triggers[count] = False, lowest, row
            size, count, max_released = size - 1, count + 1, max(max_released, orders[lowest])
        serial = serial + 1 if size else 0
    counters[0], counters[1], counters[2], counters[3] = depth, max_released, in_order, serial
    return count
