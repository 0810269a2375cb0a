"""Gives every record of the shared topology its `TaskOrder`: the task's where that is known, and by time elsewhere."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from driftwake.files.recording import TaskOrder
from driftwake.pipeline.shared.state import SourceId
from driftwake.pipeline.stream_time import NEVER
from driftwake.tools.record.shared_order import NO_POSITION, SharedOrder, SourceOrder

Numbers: TypeAlias = NDArray[np.int64]

_CHUNK = 100


class PartitionTimes(NamedTuple):
    """The offset of each recorded record of one partition, and the time by which it is merged."""

    offsets: Numbers
    times: Numbers


class Ranking:
    """The order of all recorded records. Each partition keeps that of its offsets.

    The records that the task took keep its order, and each of the others gets a *slot*: how many of those precede it.
    One that its source dropped goes among them by time, for a replay with a larger `join_sample`. One whose step
    retention has deleted goes before them, and one that the task has not reached goes after.
    """

    def __init__(self, order: SharedOrder, partitions: Mapping[SourceId, PartitionTimes]) -> None:
        self._partitions = {id: _Partition(order.sources[id], one) for id, one in sorted(partitions.items())}
        parts = self._partitions.values()
        self.in_committed_order = sum(int(part.known.sum()) for part in parts)
        turns = np.concatenate([part.turns for part in parts])
        by_turn = turns.argsort()
        turns, times = turns[by_turn], np.concatenate([part.times[part.taken] for part in parts])[by_turn]
        np.maximum.accumulate(times, out=times)
        step_positions = np.array(order.positions, np.int64)
        step_slots = turns.searchsorted(np.array([0, *order.turns], np.int64))
        for part in parts:
            part.place(turns, times, step_slots[step_positions.searchsorted(part.positions, "right")], order.truncated)
        self._rank()

    def _rank(self) -> None:
        parts = self._partitions.values()
        taken = np.concatenate([part.taken for part in parts])
        # The sort is stable, so on a tie features go before labels, as in the task's merge.
        by_rank = np.lexsort(
            (np.concatenate([part.times for part in parts]), taken, np.concatenate([part.slots for part in parts]))
        )
        self._ranks_before_slot = np.append(0, np.flatnonzero(taken[by_rank]) + 1)
        ranks = np.split(by_rank.argsort(), np.cumsum([len(part.taken) for part in parts])[:-1])
        self._ranks = dict(zip(self._partitions, ranks, strict=True))

    def of(self, id: SourceId) -> Iterator[TaskOrder]:
        """For each record of one partition."""
        part, ranks = self._partitions[id], self._ranks[id]
        needed = np.where(part.positions == NO_POSITION, ranks, self._ranks_before_slot[part.predicted_at])
        rows = np.column_stack((ranks, _minimum_from_here_on(np.minimum(needed, ranks)), part.positions))
        chunks = (rows[start : start + _CHUNK].tolist() for start in range(0, len(rows), _CHUNK))
        for rank, read_at, position in chain.from_iterable(chunks):
            yield TaskOrder(rank, read_at, None if position == NO_POSITION else position)


class _Partition:
    """The columns of one partition's recorded records."""

    def __init__(self, order: SourceOrder, records: PartitionTimes) -> None:
        offsets, self.times = records
        taken_offsets = np.array(order.offsets, np.int64)
        self.taken = np.isin(offsets, taken_offsets)
        self.turns = np.array(order.turns, np.int64)[taken_offsets.searchsorted(offsets[self.taken])]
        self.positions, in_span = np.full(len(offsets), NO_POSITION), np.zeros(len(offsets), np.bool_)
        spans = np.array(order.spans, np.int64).reshape(-1, 3)
        for (start, stop), position in zip(offsets.searchsorted(spans[:, :2]), spans[:, 2], strict=True):
            self.positions[start:stop], in_span[start:stop] = position, True
        self._mentioned, self._passed = order.passed is not None, offsets < (order.passed or 0)
        self.known = self.taken | (in_span & self._passed)
        """Whether the workers have decided a record's place, or have dropped it."""

    def place(self, turns: Numbers, times: Numbers, predicted_at: Numbers, truncated: bool) -> None:
        """Find the slots, given the turns and times of all that was taken, and the slot of each record's position."""
        self.predicted_at = predicted_at
        self.times = np.maximum.accumulate(np.where(self.taken, NEVER, self.times))
        own = turns.searchsorted(self.turns)
        slots = np.maximum(times.searchsorted(self.times), predicted_at)
        slots[self._passed & ~self.known] = 0
        if self._mentioned or not truncated:  # Otherwise they may be on either side of the steps that are left.
            slots[~self._passed] = len(turns)
        slots[self.taken] = own + 1
        latest = np.full(len(slots), len(turns))
        latest[self.taken] = own
        self.slots = np.minimum(np.maximum.accumulate(slots), _minimum_from_here_on(latest))


def _minimum_from_here_on(numbers: Numbers) -> Numbers:
    return np.minimum.accumulate(numbers[::-1])[::-1]
