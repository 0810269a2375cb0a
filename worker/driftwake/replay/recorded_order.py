"""Runs a recording of the shared topology in the task's order, and predicts each feature where its source did."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from driftwake.batches import InputBatch, RoutedBatch
from driftwake.files.recording import RawRecord
from driftwake.pipeline.shared.local import LocalTopology, Published, Step
from driftwake.records import Feature, Input


@dataclass(slots=True)
class _Held:
    """A record that was read from the file, and whose turn has not come."""

    partition: int
    record: Input
    needs_source: bool
    """Whether it is a feature that the task does not predict."""
    published: Published | None = None


@dataclass
class _Stop:
    """A position at which sources predicted, after the task had passed the first `read_at` ranks."""

    read_at: int
    position: int
    features: list[_Held]


class RecordedOrder:
    """Follows each record's `TaskOrder`. It holds only the records that were on their way to the task at one time.

    Under the workers' settings the task stops at exactly the recorded positions. Under others, or without the first
    records, it stops after the same records, and as many timeouts as come nearest.
    """

    def __init__(self, topology: LocalTopology) -> None:
        self._topology = topology
        self._held: dict[int, _Held] = {}
        self._stops: deque[_Stop] = deque()
        self._offered = self._complete = 0
        """The ranks before the first were offered, and those before the second were read."""
        self._shift = 0
        """The recorded position less the task's, at the last stop."""

    def offer(self, records: Iterable[tuple[RawRecord, Input]]) -> Iterator[Step]:
        """Go on with the file's next records, each with its decoded form."""
        for raw, record in records:
            order = raw.order
            assert order is not None
            is_feature = isinstance(record, Feature)
            needs_source = is_feature and (self._topology.sampling or order.position is not None)
            held = self._held[order.rank] = _Held(raw.partition, record, needs_source)
            self._complete = order.read_at
            if is_feature and order.position is not None:
                last = self._stops[-1] if self._stops else None
                if last is None or (last.read_at, last.position) != (order.read_at, order.position):
                    self._stops.append(last := _Stop(order.read_at, order.position, []))
                last.features.append(held)
        yield from self._run(at_end=False)

    def flush(self) -> Iterator[Step]:
        """Finish, at the end of the file."""
        self._complete = max(self._held, default=self._offered) + 1
        yield from self._run(at_end=True)
        yield from self._topology.flush()

    def _run(self, at_end: bool) -> Iterator[Step]:
        while self._stops:
            yield from self._offer_until(self._stops[0].read_at)
            if (following := self._next_forwarded()) is None and not at_end:
                return
            yield from self._stop(self._stops.popleft(), following)
        yield from self._offer_until(self._complete)

    def _offer_until(self, rank: int) -> Iterator[Step]:
        due = [held for one in range(self._offered, rank) if (held := self._held.pop(one, None))]
        self._offered = max(rank, self._offered)
        if due:
            yield from self._topology.offer(*_batch(due))

    def _next_forwarded(self) -> int | None:
        """The rank of the next record that reaches the task, if the file has been read past it."""
        for rank in range(self._offered, self._complete):
            if (held := self._held.get(rank)) and self._topology.forwards(InputBatch.of([held.record])):
                return rank
        return None

    def _stop(self, stop: _Stop, following: int | None) -> Iterator[Step]:
        topology, held = self._topology, None if following is None else self._held[following]
        # The task cannot have seen a feature that its source has yet to predict.
        seen = [held] if held and (held.published or not held.needs_source) else []
        if (yield from topology.advance(stop.position - self._shift, *_batch(seen))) and following is not None:
            del self._held[following]
        self._shift = stop.position - topology.task.state.position
        batch, _ = _batch(stop.features)
        step, published = topology.predict(batch.inputs.features, batch.partitions)
        for feature, one in zip(stop.features, published, strict=True):
            feature.published = one
        yield step


def _batch(records: list[_Held]) -> tuple[RoutedBatch, list[Published | None]]:
    batch = RoutedBatch.of([(one.partition, one.record) for one in records])
    return batch, [one.published for one in records if isinstance(one.record, Feature)]
