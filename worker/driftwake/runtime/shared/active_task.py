"""The shared task on the worker that is assigned the repartition topic."""

import uuid

from confluent_kafka import TopicPartition

from driftwake.errors import RESET
from driftwake.kafka.framing import Assembler
from driftwake.kafka.protocols import Message, TopicPartitionKey
from driftwake.pipeline.output import Output
from driftwake.pipeline.shared.messages import ModelUpdate, SourceBatch
from driftwake.pipeline.shared.task import SharedTask
from driftwake.runtime.batch_size import BatchSize
from driftwake.runtime.input_partition import InputPartition
from driftwake.runtime.redrive import run_of
from driftwake.state.changelog import unpack


class ActiveSharedTask:
    """The `SharedTask`, with its fetch position in the repartition topic and its commit state."""

    def __init__(self, task: SharedTask, repartition: TopicPartitionKey) -> None:
        self.task = task
        self.run, self.redrive_position = run_of(task), task.redrive_position
        self.input = InputPartition(repartition, task.state.repartition_offset)
        self.ownership_token = uuid.uuid4().hex
        """The metadata of the committed offset. While it still carries it, no other worker has run the task."""
        self.committed: int | None = None
        self.has_backlog = False
        self.dirty = False
        self._assembler = Assembler()
        self._batch_size = BatchSize()

    @property
    def uncommitted(self) -> bool:
        return self.dirty or self.task.state.repartition_offset != self.committed

    def offsets(self) -> list[TopicPartition]:
        return [TopicPartition(*self.input.topic_partition, self.task.state.repartition_offset, self.ownership_token)]

    def mark_committed(self) -> None:
        self.committed, self.dirty = self.task.state.repartition_offset, False

    def add_records(self, messages: list[Message]) -> None:
        """Offer the sources' batches to the merge. An EOF event moves the offset past the last markers."""
        for message in messages:
            is_record = message.error() is None
            if message.offset() < self.input.next_offset:
                continue
            self.input.next_offset = message.offset() + is_record
            if is_record and (value := self._assembler.add(message)) is not None:
                self.task.merge.offer(unpack(value, SourceBatch, RESET))
                self.dirty = True
        self.task.state.repartition_offset = self._assembler.resume_offset(self.input.next_offset)

    def process(self, ceiling: int) -> tuple[Output, ModelUpdate | None]:
        """Process one batch of merged records."""
        limit = min(self._batch_size.value, ceiling)
        output, update = self.task.process(limit, by_cost=True)
        self.dirty |= update is not None
        self.has_backlog = output.work >= limit
        return output, update

    def took(self, output: Output, seconds: float) -> None:
        """Adapt the batch size to the time that the last batch took, with its publishing."""
        if output.work:
            self._batch_size.adapt(output.work, seconds, self.has_backlog)
