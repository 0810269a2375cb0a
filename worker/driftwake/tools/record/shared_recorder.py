"""Writes the input topics of the shared topology to a recording."""

import heapq
import tempfile
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np

from driftwake.batches import InputBatch
from driftwake.files.recording import RawRecord, RecordingHeader, TaskOrder, write_recording
from driftwake.kafka.protocols import TopicPartitionKey
from driftwake.pipeline.shared.source import Source, SourceState
from driftwake.pipeline.shared.state import SourceId
from driftwake.records import Side
from driftwake.tools.record.inputs import RecordedInputs
from driftwake.tools.record.ranking import PartitionTimes, Ranking
from driftwake.tools.record.shared_order import SharedOrder
from driftwake.tools.record.spool import spool

_BATCH_RECORDS = 2000


class SharedRecorder:
    """Records all partitions of both inputs, each record with its place in the shared task's order."""

    def __init__(self, inputs: RecordedInputs) -> None:
        self._inputs = inputs
        self.order = SharedOrder(self._by_source({tp: offsets.start for tp, offsets in inputs.ranges.items()}))
        self.in_committed_order = 0
        """The records that the task has taken, or that their sources have dropped."""

    @property
    def by_time(self) -> int:
        """The other records."""
        return sum(self._inputs.records) - self.in_committed_order

    def read_order(self, advance: Callable[[int], None]) -> None:
        """Read the order that the workers committed. Without this, the order is by time throughout."""
        inputs = self._inputs
        self.order.read(inputs.deployment, self._by_source(inputs.committed), advance)
        inputs.extend(
            {(inputs.topics[id.side], id.partition): one.passed or 0 for id, one in self.order.sources.items()}
        )

    def write(self, path: Path, advance: Callable[[int], None]) -> RecordingHeader:
        inputs, records = self._inputs, self._records(path.parent, advance)
        features, labels = inputs.partitions
        return write_recording(
            path,
            records,
            inputs.topics,
            features,
            inputs.formats,
            inputs.fetch,
            label_partitions=labels,
            starts=inputs.starts,
        )

    def _by_source(self, offsets: Mapping[TopicPartitionKey, int]) -> dict[SourceId, int]:
        topics = self._inputs.topics
        return {SourceId(Side(topics.index(topic)), partition): one for (topic, partition), one in offsets.items()}

    def _records(self, folder: Path, advance: Callable[[int], None]) -> Iterator[RawRecord]:
        with tempfile.TemporaryFile(dir=folder) as scratch:
            ids = [SourceId(side, partition) for side in Side for partition in range(self._inputs.partitions[side])]
            spooled = {id: self._spool(id, scratch, advance) for id in ids}
            ranking = Ranking(self.order, {id: times for id, (_, times) in spooled.items()})
            self.in_committed_order = ranking.in_committed_order
            partitions = [_with_order(records, ranking.of(id)) for id, (records, _) in spooled.items()]
            yield from heapq.merge(*partitions, key=_place_in_file)

    def _spool(
        self, id: SourceId, scratch: IO[bytes], advance: Callable[[int], None]
    ) -> tuple[Iterator[RawRecord], PartitionTimes]:
        """Copy a partition to `scratch`. A `Source` gives the times, so a wrong clock counts as it does in a worker."""
        inputs, offsets, times = self._inputs, array("q"), array("q")
        source, unread = Source(SourceState(id), inputs.join.skew), inputs.read(*id, advance)

        def records() -> Iterator[RawRecord]:
            while batch := list(islice(unread, _BATCH_RECORDS)):
                offsets.extend(one.offset for one in batch)
                source.offer(InputBatch.of(map(inputs.decode_for_order, batch)))
                times.extend(source.pop(len(source))[1])
                yield from batch
            source.set_end(inputs.ranges[inputs.topics[id.side], id.partition].stop)
            times.extend(source.pop(len(source))[1])

        spooled = spool(records(), scratch)
        return spooled, PartitionTimes(np.frombuffer(offsets, np.int64), np.frombuffer(times, np.int64))


def _with_order(records: Iterable[RawRecord], orders: Iterable[TaskOrder]) -> Iterator[RawRecord]:
    for record, order in zip(records, orders, strict=True):
        record.order = order
        yield record


def _place_in_file(record: RawRecord) -> tuple[int, int]:
    assert record.order is not None
    return record.order.read_at, record.order.position or 0
