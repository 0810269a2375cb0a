"""A first-in, first-out queue of decoded records."""

from collections import deque

from driftwake.batches import InputBatch


class InputQueue:
    """Decoded records that wait to be processed, first in and first out. It holds the batches as they came."""

    def __init__(self) -> None:
        self._batches: deque[InputBatch] = deque()
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def append(self, batch: InputBatch) -> None:
        if batch:
            self._batches.append(batch)
            self._size += len(batch)

    def put_back(self, batch: InputBatch) -> None:
        """Return records to the front."""
        if batch:
            self._batches.appendleft(batch)
            self._size += len(batch)

    def pop(self, count: int) -> InputBatch:
        """Remove up to `count` records from the front."""
        parts, left = [], count
        while left > 0 and self._batches:
            head = self._batches.popleft()
            self._size -= len(head)
            if len(head) > left:
                head, rest = head.split(left)
                self.put_back(rest)
            parts.append(head)
            left -= len(head)
        return InputBatch.concat(parts)
