"""Writes the input topics of the partitioned topology to a recording."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from driftwake.files.recording import RawRecord, RecordingHeader, write_recording
from driftwake.kafka.topics import input_partitions
from driftwake.records import Side, Tombstone
from driftwake.tools.record.commit_order import CommittedOrder
from driftwake.tools.record.inputs import RecordedInputs
from driftwake.tools.record.ordering import OffsetPair, in_order
from driftwake.tools.record.spool import interleave


class Recorder:
    """Records each partition's two inputs in the order in which its task takes them."""

    def __init__(self, inputs: RecordedInputs) -> None:
        self._inputs = inputs
        self._partitions = input_partitions(inputs.deployment.admin, inputs.topics)
        self._order: CommittedOrder | None = None
        self.in_committed_order = 0
        """The features whose position in the order a worker has decided."""
        self._feature_tombstones = 0
        """With skipped change events. These leave no output to tell their position, and it does not matter."""

    @property
    def by_time(self) -> int:
        """The other features."""
        return max(self._inputs.records[Side.FEATURES] - self.in_committed_order - self._feature_tombstones, 0)

    @property
    def redriven(self) -> bool:
        """Whether the workers are known to have taken dead letters again."""
        return self._order is not None and self._order.redriven

    def read_order(self, advance: Callable[[int], None]) -> None:
        """Read the order that the workers committed. Without this, the order is the merge's throughout."""
        inputs, wanted = self._inputs, {}
        for partition in range(self._partitions):
            offset_range = inputs.ranges[tp := (inputs.topics[Side.FEATURES], partition)]
            # Predictions past the group's offset are those of a run before a reset.
            wanted[partition] = range(
                offset_range.start, min(offset_range.stop, inputs.committed.get(tp, offset_range.stop))
            )
        self._order = CommittedOrder(wanted)
        self._order.read(inputs.deployment, inputs.formats, inputs.fetch, advance)

    def write(self, path: Path, advance: Callable[[int], None]) -> RecordingHeader:
        inputs, records = self._inputs, self._records(path.parent, advance)
        return write_recording(
            path, records, inputs.topics, self._partitions, inputs.formats, inputs.fetch, starts=inputs.starts
        )

    def _records(self, folder: Path, advance: Callable[[int], None]) -> Iterator[RawRecord]:
        partitions = (
            in_order(
                self._features(partition, advance),
                self._inputs.read(Side.LABELS, partition, advance),
                self._offset_pairs(partition),
                self._inputs.decode_for_order,
                self._inputs.join,
            )
            for partition in range(self._partitions)
        )
        with tempfile.TemporaryFile(dir=folder) as scratch:
            yield from interleave(partitions, scratch)

    def _offset_pairs(self, partition: int) -> Iterator[OffsetPair]:
        if self._order is None:
            return
        for offset, label_offset in self._order.entries(partition):
            self.in_committed_order += 1
            yield offset, label_offset
            yield offset + 1, label_offset
        features, labels = (self._inputs.committed.get((topic, partition), 0) for topic in self._inputs.topics)
        yield features, labels

    def _features(self, partition: int, advance: Callable[[int], None]) -> Iterator[RawRecord]:
        without_output = self._order.without_output(partition) if self._order else None
        for one in self._inputs.read(Side.FEATURES, partition, advance):
            if without_output and (one.value is None or without_output(one.offset)):
                self._feature_tombstones += isinstance(self._inputs.decode(one), Tombstone)
            yield one
