"""The shared task's merge: puts the batches of any number of sources into one order, by their records' times."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.errors import RESET, StateError
from driftwake.pipeline.lookahead import NEIGHBOURS
from driftwake.pipeline.shared.messages import BatchSpan, ForwardedBatch, SourceBatch, TakenOrder, unpack_records
from driftwake.pipeline.shared.state import Progress, SharedState, SourceId, SourceProgress
from driftwake.pipeline.stream_time import NEVER, lower_tercile
from driftwake.state.registry import StoreRegistry
from driftwake.state.store import Keyed, Serde

_MOST_BARRIERS = 64
_NO_LIMIT = 2**62


class _StoredBatch(Keyed):
    batch: SourceBatch


@dataclass
class _Buffered:
    """What the merge needs of a stored batch before it reaches it."""

    id: str
    span: BatchSpan
    progress: Progress
    times: NDArray[np.int64]
    barrier: int
    """The number of the first barrier after it was read."""
    came_after: int
    """The number of the latest barrier at which its records were not yet on the broker."""
    records: ForwardedBatch | None = None


@dataclass
class _Queue:
    """One source's batches. Of the first, `stored.row` records have been taken."""

    stored: SourceProgress
    batches: deque[_Buffered] = field(default_factory=deque)
    barriers: deque[tuple[int, int]] = field(default_factory=deque)
    """The number and the end offset of each barrier that the source has yet to reach."""

    @property
    def offset(self) -> int:
        """How far the source has forwarded its partition."""
        return (self.batches[-1].progress if self.batches else self.stored.taken).offset

    def pass_barriers(self) -> None:
        while self.barriers and self.barriers[0][1] <= self.offset:
            self.barriers.popleft()

    def correct_strays(self, following: list[int], jump: int) -> None:
        """Let the last few records go with the `following` batch, if they are far ahead of it.

        A source does the same within its buffer, but it cannot for the records that end it.
        """
        if not (times := [time for time in following[:NEIGHBOURS] if time != NEVER]):
            return
        time, tails = lower_tercile(times), []
        for batch in islice(reversed(self.batches), NEIGHBOURS):
            in_line = np.flatnonzero((batch.times <= time + jump) & (batch.times != NEVER))
            tails.append(batch.times[in_line[-1] + 1 if len(in_line) else 0 :])
            if len(in_line):
                break
        if sum(map(len, tails)) <= NEIGHBOURS:
            for tail in tails:
                np.minimum(tail, time, out=tail)

    def upcoming(self, limit: int) -> Iterator[tuple[_Buffered, int, int]]:
        """The batches of the next `limit` records, each with the rows at which they start and stop in it."""
        start = self.stored.row
        for batch in self.batches:
            if limit <= 0:
                return
            stop = min(len(batch.times), start + limit)
            yield batch, start, stop
            limit, start = limit - (stop - start), 0


class MergeStep(NamedTuple):
    """What one step has taken."""

    order: TakenOrder
    progress: list[tuple[SourceId, Progress]]


class SourceMerge:
    """Buffers the sources' batches in the store `batch`, and gives their records by time: features first on a tie.

    Each source keeps its own order. A source with nothing buffered may have earlier records that it has not forwarded
    yet, and only the brokers can tell. So the driver adds a *barrier* after it has read batches: the end offsets that
    all input partitions have then. A record is given only once every source has a later record buffered, or has
    forwarded its partition up to the first barrier after that record was read.

    So an idle partition holds nothing back, even with no worker. A slow or new one holds back all that may be later
    than its unread records, and with that, stream time and the timeouts. A record does not wait for those that came
    after its barrier, so one that is stamped in the future cannot hold its own partition back for long.
    """

    def __init__(self, stores: StoreRegistry, state: SharedState, jump: int) -> None:
        """A few records that are more than `jump` ahead of those behind them go with those."""
        self._jump = jump
        self._state, self._store = state, stores.keyed("batch", Serde(_StoredBatch))
        self._queues = {one.source: _Queue(one) for one in state.sources}
        self._barriers = 0
        self._peeked: list[_Queue] = []
        self._owners = np.zeros(0, np.intp)
        """For each record of the last `peek`, its place in `_peeked`."""
        self._spans: list[BatchSpan] = []
        self._finished: dict[SourceId, Progress] = {}
        self.needs_barrier = False
        """Whether a batch was read after the last barrier."""
        for stored in self._store.first(len(self._store)):
            self._buffer(stored)

    def offer(self, batch: SourceBatch) -> None:
        """Buffer a source's next batch. One that was offered before is dropped."""
        queue, number = self._queue(batch.source), batch.progress.batches
        if number > queue.stored.received + 1:
            raise StateError(
                f"The repartition topic lacks batches {queue.stored.received + 1} to {number - 1} of {batch.source}: "
                f"they were deleted before they were read. Restore the topic from a copy, or {RESET}."
            )
        if number > queue.stored.received:
            queue.stored.received = number
            self._state.stored_batches += 1
            order = self._state.stored_batches
            self._store.add(stored := _StoredBatch(str(order), order, 0, batch))
            self._buffer(stored)
            self._drop_finished(queue)

    def add_barrier(self, ends: Mapping[SourceId, int]) -> None:
        """Take in the end offset of every input partition, as the brokers gave it after the last `offer`."""
        self._barriers, self.needs_barrier = self._barriers + 1, False
        for source, end in ends.items():
            queue = self._queue(source)
            if end > (queue.barriers[-1][1] if queue.barriers else queue.offset):
                if len(queue.barriers) < _MOST_BARRIERS:
                    queue.barriers.append((self._barriers, end))
                else:
                    queue.barriers[-1] = queue.barriers[-1][0], end
            elif queue.barriers and end < queue.barriers[-1][1]:  # The topic was recreated, or has lost records.
                queue.barriers = deque((number, min(end, earlier)) for number, earlier in queue.barriers)
                queue.pass_barriers()

    def waits_for(self) -> list[tuple[SourceId, int]]:
        """The sources that have unread records and none buffered, each with the number of its latest batch."""
        empty = [queue for queue in self._queues.values() if queue.barriers and not queue.batches]
        return [(queue.stored.source, queue.stored.received) for queue in empty]

    def __len__(self) -> int:
        """The batches that are buffered."""
        return len(self._store)

    def peek(self, limit: int) -> ForwardedBatch:
        """Up to `limit` records whose place in the order is certain. They stay buffered until `advance`."""
        queues = [queue for _, queue in sorted(self._queues.items()) if queue.batches]
        owners, ranks = self._order(queues, limit)
        self._peeked, self._owners = queues, owners
        counts = np.bincount(owners, minlength=len(queues))
        parts = [
            self._records(batch).slice(start, stop)
            for queue, count in zip(queues, counts.tolist(), strict=True)
            for batch, start, stop in queue.upcoming(count)
        ]
        merged, rows = ForwardedBatch.concat(parts), (counts.cumsum() - counts)[owners] + ranks
        return merged if (np.diff(rows) > 0).all() else merged.take(rows.tolist())

    def advance(self, taken: ForwardedBatch, observed: bool) -> MergeStep:
        """Remove the records that were `taken` of the last `peek`. `observed`: the next one has moved stream time."""
        count, queues = len(taken.inputs), self._peeked
        if not observed:
            self._state.observed = None
        elif count < len(self._owners):
            self._state.observed = queues[self._owners[count]].stored.source
        owners = self._owners[:count]
        for queue, rows in zip(queues, np.bincount(owners, minlength=len(queues)).tolist(), strict=True):
            queue.stored.row += rows
            self._drop_finished(queue)
        sides = np.array([queue.stored.source.side for queue in queues], np.intp)[owners]
        partitions = np.array([queue.stored.source.partition for queue in queues], np.intp)[owners]
        order = TakenOrder(sides.tolist(), partitions.tolist(), taken.offsets(), self._spans)
        step = MergeStep(order, list(self._finished.items()))
        self._peeked, self._owners, self._spans, self._finished = [], owners[:0], [], {}
        return step

    @property
    def has_finished_batches(self) -> bool:
        """Whether `advance` has progress to tell, even if no record is taken."""
        return bool(self._finished)

    def _order(self, queues: list[_Queue], limit: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """For each record that may be taken: which of the queues has it, and its rank there."""
        if not queues:
            return np.zeros(0, np.intp), np.zeros(0, np.intp)
        upcoming = [list(queue.upcoming(limit)) for queue in queues]
        # A source keeps its order, so a record cannot go before the latest of those that precede it.
        columns = [np.maximum.accumulate(np.concatenate([one.times[a:b] for one, a, b in each])) for each in upcoming]
        sizes, pieces = np.array(list(map(len, columns))), list(chain.from_iterable(upcoming))
        times, owners = np.concatenate(columns), np.repeat(np.arange(len(queues)), sizes)
        ranks = np.arange(len(times)) - (sizes.cumsum() - sizes)[owners]
        sides = np.array([queue.stored.source.side for queue in queues])[owners]
        lengths = [stop - start for _, start, stop in pieces]
        barriers = np.repeat([one.barrier for one, _, _ in pieces], lengths)
        for owner, queue in enumerate(queues):
            if queue.stored.source == self._state.observed:
                first = sizes[:owner].sum()
                times[first], sides[first], barriers[first] = NEVER, -1, 0
        order = np.lexsort((owners, ranks, sides, times))

        # From its last buffered record on, a source admits only what was read before a barrier that it has reached.
        admitted = np.full(len(order) + 1, _NO_LIMIT)
        admitted[0] = min([self._barriers, *(self._reached(one) for one in self._queues.values() if not one.batches)])
        for place in np.flatnonzero(ranks[order] == sizes[owners[order]] - 1).tolist():
            admitted[place + 1] = self._reached(queues[owners[order[place]]])
        if (held := barriers[order] > np.minimum.accumulate(admitted)[:-1]).any():
            order, rest = np.split(order, [held.argmax()])
            came_after = np.repeat([one.came_after for one, _, _ in pieces], lengths)
            order = np.concatenate([order, rest[self._overtaking(barriers[rest], came_after[rest])]])
        return owners[order[:limit]], ranks[order[:limit]]

    def _overtaking(self, barriers: NDArray[np.int64], came_after: NDArray[np.int64]) -> NDArray[np.intp]:
        """Which of the records from the first held one on may go, since all that precede them came only later."""
        old = barriers <= min(came_after[0], *map(self._reached, self._queues.values()))
        must_wait = old & (barriers > np.minimum.accumulate(np.where(old, _NO_LIMIT, came_after)))
        return np.flatnonzero(old & ~np.logical_or.accumulate(must_wait))

    def _reached(self, queue: _Queue) -> int:
        """The number of the latest barrier up to which the source has forwarded its partition."""
        return queue.barriers[0][0] - 1 if queue.barriers else self._barriers

    def _queue(self, source: SourceId) -> _Queue:
        if source not in self._queues:
            self._state.sources.append(stored := SourceProgress(source))
            self._queues[source] = _Queue(stored)
        return self._queues[source]

    def _buffer(self, stored: _StoredBatch) -> None:
        batch, queue = stored.batch, self._queues[stored.batch.source]
        span = BatchSpan(batch.source, batch.first_offset, batch.progress.offset, batch.position)
        times = np.array(batch.times, np.int64)
        queue.correct_strays(batch.times, self._jump)
        barriers = self._barriers + 1, self._reached(queue)
        queue.batches.append(_Buffered(stored.id, span, batch.progress, times, *barriers))
        queue.pass_barriers()
        self.needs_barrier = True

    def _records(self, batch: _Buffered) -> ForwardedBatch:
        if batch.records is None:
            stored = self._store.get(batch.id)
            assert stored is not None
            batch.records = unpack_records(stored.batch)
            if batch.span.position is not None and batch.span.position < self._state.model_since:
                batch.records = batch.records.without_contexts()
            self._spans.append(batch.span)
        return batch.records

    def _drop_finished(self, queue: _Queue) -> None:
        """Remove the first batch if it is taken, and the empty ones behind it."""
        while queue.batches and queue.stored.row >= len(queue.batches[0].times):
            batch = queue.batches.popleft()
            if batch.records is None:
                self._spans.append(batch.span)
            self._store.pop(batch.id)
            queue.stored.row -= len(batch.times)
            queue.stored.taken = self._finished[queue.stored.source] = batch.progress
