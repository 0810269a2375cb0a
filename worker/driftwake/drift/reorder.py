"""A buffer that puts examples back into the order of their features, since sorted labels would look like drift."""

from heapq import heapify, heappop, heappush
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from driftwake.drift.instances import InstanceRef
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


class ReorderBuffer(Struct):
    """A bounded min-heap of examples, by the order of their features.

    An example waits only while an older feature waits, and only once labels have been seen to come out of order.
    So labels that are sparse but in order are not delayed by all the features that will never get one.
    """

    heap: list[BufferedExample] = field(default_factory=list, name="held")
    depth: int = 0
    """The most examples that may wait. It doubles each time that one comes too late."""
    max_released: int = field(default=-1, name="released")
    """The highest order that was released."""
    in_order_count: int = field(default=0, name="calm")
    """The examples that came in order since the depth last changed."""
    serial: int = 0
    """Breaks ties in the heap by arrival."""

    def try_bypass(self, orders: list[int]) -> bool:
        """Release a whole batch unbuffered if none of it would have to wait, and tell whether that was so."""
        if self.depth or self.heap or orders[0] < self.max_released or orders != sorted(orders):
            return False
        self.max_released = orders[-1]
        return True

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
        heapify(heap)
        self.heap = heap

    def push(
        self, order: int, oldest: int | None, row: bytes, label: int, predicted: int, ref: InstanceRef, limit: int
    ) -> list[BufferedExample]:
        """Add one example, and return those that are released, in order. At most `limit` stay.

        `oldest` is the order of the oldest feature that still waits for its label.
        """
        if order < self.max_released:
            self.depth, self.in_order_count = max(2 * self.depth, _INITIAL_DEPTH), 0
        elif self.depth:
            self.in_order_count += 1
            if self.in_order_count == _SHRINK_AFTER:
                self.depth, self.in_order_count = self.depth // 2, 0
        self.depth = min(self.depth, limit)
        heappush(self.heap, BufferedExample(order, self.serial, row, label, predicted, ref))
        self.serial += 1
        released = []
        while self.heap and (len(self.heap) > self.depth or oldest is None or self.heap[0].order < oldest):
            released.append(heappop(self.heap))
            self.max_released = max(self.max_released, released[-1].order)
        if not self.heap:
            self.serial = 0
        return released
