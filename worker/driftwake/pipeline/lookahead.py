"""The ids and times of one input's buffered records, which the merge reads before it takes them."""

from bisect import bisect_right
from math import inf

from driftwake.batches import InputBatch
from driftwake.pipeline.stream_time import NEVER
from driftwake.records import NO_TIME, Side

LOOKAHEAD = 256
"""The records of each input that the merge looks at. It is fixed, so that the order does not depend on fetches."""
NEIGHBOURS = 16
RETRIED = 0.05
"""The share of records that may repeat an id while ids are still taken to be unique."""


class Lookahead:
    """One input's buffered records, by row. A record with no usable time has `NEVER`, and an unusable one no id."""

    def __init__(self, jump: int) -> None:
        self._jump = jump
        self.times: list[int] = []
        self.ids: list[str | None] = []
        self.removed = 0
        """How many records came before row 0."""
        self._steps_back: list[int] = []
        """The positions, counting the removed records, where time goes back by more than a jump."""
        self._scanned, self._last = 0, NEVER
        self._span = (0, 0), inf

    def extend(self, side: Side, batch: InputBatch) -> None:
        records = batch.labels if side else batch.features
        times: list[int] = records.timestamps
        ids: list[str | None] = list(records.ids)
        if batch.unusable or NO_TIME in times:
            times = batch.in_order(times, times, [NO_TIME] * len(batch.unusable))
            times = [NEVER if time == NO_TIME else time for time in times]
            ids = batch.in_order(ids, ids, [None] * len(batch.unusable))
        self.times += times
        self.ids += ids

    def remove(self, count: int) -> None:
        del self.times[:count], self.ids[:count]
        self.removed += count
        del self._steps_back[: bisect_right(self._steps_back, self.removed)]

    def span(self, row: int) -> float:
        """The time that 16 records take at the input's pace from this row on. Infinite if too few are left to tell."""
        position = self.removed + row, min(len(self.times) - row, NEIGHBOURS)
        if self._span[0] != position:
            times = [time for time in self.times[row : row + NEIGHBOURS] if time != NEVER]
            self._span = position, (times[-1] - times[0]) * NEIGHBOURS / (len(times) - 1) if times[2:] else inf
        return self._span[1]

    def latest(self) -> int:
        """The latest time in the lookahead."""
        return max(self.times[:LOOKAHEAD])

    def ids_repeat(self) -> bool:
        """Whether more ids come again in the lookahead than a producer's retries would explain."""
        ids = list(filter(None, self.ids[:LOOKAHEAD]))
        return len(ids) - len(set(ids)) > RETRIED * len(ids) + 1

    def steps_back(self, row: int) -> int | None:
        """The first row after this one, within the lookahead, where time goes back by more than a jump."""
        if self._scanned < self.removed + row + LOOKAHEAD and self._scanned < self.removed + len(self.times):
            self._scan(min(len(self.times), row + 2 * LOOKAHEAD))
        if not (steps := self._steps_back) or (index := bisect_right(steps, self.removed + row)) == len(steps):
            return None
        return first if (first := steps[index] - self.removed) < row + LOOKAHEAD else None

    def time_behind(self, row: int) -> int | None:
        """The time of the records behind this one, if they go back to more than a jump before it."""
        if (first := self.steps_back(row)) is None:
            return None
        times = sorted(time for time in self.times[first : min(first + NEIGHBOURS, row + LOOKAHEAD)] if time != NEVER)
        time = times[len(times) // 3]
        return time if time < self.times[row] - self._jump else None

    def _scan(self, end: int) -> None:
        if self._scanned < self.removed:
            self._scanned, self._last = self.removed, NEVER
        for position, time in enumerate(self.times[self._scanned - self.removed : end], self._scanned):
            if time != NEVER:
                if time < self._last - self._jump:
                    self._steps_back.append(position)
                self._last = time
        self._scanned = self.removed + end
