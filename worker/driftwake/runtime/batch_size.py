"""How much work one call of a task may do, so that a transaction ends long before its timeout."""

BATCH_BYTES = 8 * 1024 * 1024
"""About the most that a batch takes of an input, and a transaction of all, since each record is copied many times."""
_SLICE_SECONDS = 0.04
"""How long one call of the task should take, whatever a record costs, so that commits stay on time."""
_FIRST, _LARGEST = 100, 4000
_COMMITS_TO_DOUBLE = 10


class BatchSize:
    """One task's batch size, which follows the time that its batches take."""

    def __init__(self) -> None:
        self.value = _FIRST

    def adapt(self, work: int, seconds: float, full: bool) -> None:
        """Take in a batch that did this much work. It is `full` if it had to leave some."""
        if seconds > 2 * _SLICE_SECONDS:
            # One pause, as for a garbage collection, must not cost more than a few batches to make up.
            size = min(self.value, work)
            self.value = max(int(size * _SLICE_SECONDS / seconds), size // 16, 1)
        elif full and seconds < _SLICE_SECONDS:
            self.value = min(2 * work, 2 * self.value, _LARGEST)


class BatchCeiling:
    """A worker's limit on every batch size. It outlives the tasks, which begin anew after an abort.

    So work that is too slow for one transaction is tried again in smaller slices, down to a single record.
    """

    def __init__(self) -> None:
        self.value = _LARGEST
        self._commits = 0

    def aborted(self) -> None:
        self.value, self._commits = max(self.value // 8, 1), 0

    def committed(self) -> None:
        self._commits += 1
        if self._commits % _COMMITS_TO_DOUBLE == 0:
            self.value = min(2 * self.value, _LARGEST)
