"""A task assigned to this worker, with its fetch positions and commit state."""

import uuid
from collections.abc import Callable

from confluent_kafka import KafkaError, TopicPartition

from driftwake.formats.decoding import Decoder
from driftwake.kafka.protocols import Clock, Consumer, Message, TopicPartitionKey
from driftwake.pipeline.output import Output
from driftwake.pipeline.task import Task
from driftwake.records import Side
from driftwake.runtime.batch_size import BATCH_BYTES, BatchSize
from driftwake.runtime.buffered_sizes import BufferedSizes
from driftwake.runtime.fingerprints import Fingerprinter
from driftwake.runtime.input_partition import InputPartition
from driftwake.runtime.offset_metadata import LATE_START
from driftwake.runtime.redrive import run_of
from driftwake.state.changelog import ChangelogRecord


class ActiveTask:
    """A `Task` assigned to this worker, with its fetch positions and commit state. Pairs are indexed by `Side`."""

    def __init__(
        self, partition: int, task: Task, topic_partitions: list[TopicPartitionKey], committed: tuple[int | None, ...]
    ) -> None:
        self.partition = partition
        self.task = task
        self.run, self.redrive_position = run_of(task), task.redrive_position
        self.inputs = [
            InputPartition(tp, offset or 0) for tp, offset in zip(topic_partitions, task.offsets, strict=True)
        ]
        self.ownership_token = uuid.uuid4().hex + LATE_START * (task.input_start.start_from != "earliest")
        """The metadata of the committed offsets. While they still carry it, no other worker has run the task."""
        self.committed = committed
        self.dirty = False
        """Whether the task has changed since the last commit."""
        self.uncommitted_bytes = 0
        """The size of the records that it has taken since then, from its inputs and out of the join's stores."""
        self.has_backlog = False
        """Whether the task had more to do than its last batch allowed."""
        self._fingerprinters = [Fingerprinter(task.metadata, side) for side in Side]
        self._buffered_sizes = [BufferedSizes() for _ in Side]
        self._batch_size = BatchSize()

    @property
    def uncommitted(self) -> bool:
        return self.dirty or self.task.offsets != self.committed

    def changes(self, snapshot: bool) -> list[ChangelogRecord]:
        """The task's changes of state since the last commit, with the fingerprints of the records that it took."""
        for fingerprinter, offset in zip(self._fingerprinters, self.task.offsets, strict=True):
            fingerprinter.update(offset or 0)
        return self.task.changes(snapshot)

    def offsets(self) -> list[TopicPartition]:
        """The input offsets to commit, with the ownership token as their metadata."""
        return [
            TopicPartition(*source.topic_partition, offset or 0, self.ownership_token)
            for source, offset in zip(self.inputs, self.task.offsets, strict=True)
        ]

    def mark_committed(self) -> None:
        self.committed, self.dirty, self.uncommitted_bytes = self.task.offsets, False, 0

    def add_records(self, side: Side, messages: list[Message], decoder: Decoder) -> None:
        """Decode one input's messages and buffer them in the task. An EOF event marks the input as caught up.

        If the Schema Registry fails, `RegistryUnavailable` is raised and `next_offset` is the record that failed.
        """
        fetched = self.inputs[side].decode(side, messages, decoder)
        self.task.offer(side, fetched.batch)
        self._fingerprinters[side].offered(fetched.messages)
        self._buffered_sizes[side].add(fetched.offsets, fetched.sizes)
        if fetched.failure is not None:
            raise fetched.failure
        if (event := messages[-1].error()) is not None:
            assert event.code() == KafkaError._PARTITION_EOF
            self.task.set_caught_up(side, True, messages[-1].offset())

    def apply_backpressure(self, consumer: Consumer, buffer_bytes: int, now: float) -> None:
        """Pause an input whose buffer is over `buffer_bytes`, and resume it once that is half empty."""
        for side, source in zip(Side, self.inputs, strict=True):
            was_paused = source.paused
            source.apply_backpressure(consumer, self.task.buffered(side), buffer_bytes, now)
            if was_paused or source.paused:
                self.task.set_caught_up(side, False)

    def pause(self, consumer: Consumer, side: Side) -> None:
        """Stop fetching an input. It is not caught up until its next EOF event."""
        self.inputs[side].pause(consumer)
        self.mark_paused(side)

    def mark_paused(self, side: Side) -> None:
        self.inputs[side].paused = True
        self.task.set_caught_up(side, False)

    def process(self, clock: Clock, ceiling: int, publish: Callable[[int, Output, str], None]) -> Output:
        """Process and publish one batch of buffered records, and adapt the batch size to the time that this took."""
        started_at, limit = clock.monotonic(), min(self._batch_size.value, ceiling)
        for sizes in self._buffered_sizes:
            limit = sizes.limit(limit, BATCH_BYTES)
        read_before = self.task.read_bytes
        output = self.task.process(limit, by_cost=True)
        self.uncommitted_bytes += self.task.read_bytes - read_before
        for sizes, offset in zip(self._buffered_sizes, self.task.offsets, strict=True):
            self.uncommitted_bytes += sizes.remove_before(offset or 0)
        self.dirty |= output.work > 0
        self.has_backlog = output.work >= limit
        publish(self.partition, output, self.run)
        if output.work:
            self._batch_size.adapt(output.work, clock.monotonic() - started_at, self.has_backlog)
        return output
