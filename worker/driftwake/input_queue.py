"""A first-in, first-out queue of decoded records."""

from collections import deque

from driftwake.batches import InputBatch

_NO_RECORDS = InputBatch.empty()


class InputQueue:
    """Decoded records that wait to be processed, first in and first out. It holds the batches as they came."""

    def __init__(self) -> None:
        self._batches: deque[InputBatch] = deque()
        self._size = 0
        self._start = 0
        """How many records of the first batch have left."""

    def __len__(self) -> int:
        return self._size

    def append(self, batch: InputBatch) -> None:
        if batch:
            self._batches.append(batch)
            self._size += len(batch)

    def put_back(self, batch: InputBatch) -> None:
        """Return records to the front."""
        if batch:
            if self._start:
                self._batches[0], self._start = self._batches[0].split(self._start)[1], 0
            self._batches.appendleft(batch)
            self._size += len(batch)

    def pop(self, count: int) -> InputBatch:
        """Remove up to `count` records from the front."""
        parts, left = [], min(count, self._size)
        while left > 0:
            parts.append(part := self._batches[0].slice(self._start, self._start + left))
            size = len(part.kinds)
            left, self._size, self._start = left - size, self._size - size, self._start + size
            if self._start == len(self._batches[0].kinds):
                self._batches.popleft()
                self._start = 0
        return InputBatch.concat(parts) if parts else _NO_RECORDS
