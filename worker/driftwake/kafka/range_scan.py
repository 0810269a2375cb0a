"""Follows a consumer through ranges of offsets."""

from collections.abc import Mapping
from typing import TypeAlias

from confluent_kafka import KafkaError, TopicPartition

from driftwake.kafka.protocols import Message, RestoreConsumer, TopicPartitionKey

OffsetRanges: TypeAlias = Mapping[TopicPartitionKey, range]
"""A range of offsets for each topic partition."""


class RangeScan:
    """Assigns each partition at the start of its range, and unassigns it at the end. The caller polls."""

    def __init__(self, consumer: RestoreConsumer, ranges: OffsetRanges) -> None:
        self._consumer = consumer
        self.unread = {tp: offsets for tp, offsets in ranges.items() if offsets}
        """The ranges whose end is not reached yet."""
        if self.unread:
            consumer.incremental_assign([TopicPartition(*tp, offsets.start) for tp, offsets in self.unread.items()])

    def take(self, message: Message) -> bool:
        """Whether a polled message is a record in the ranges. Errors are for the caller to handle."""
        tp, error = (message.topic(), message.partition()), message.error()
        offsets = self.unread.get(tp)
        if offsets is None or (error is not None and error.code() != KafkaError._PARTITION_EOF):
            return False
        # Markers and compaction leave gaps, so the last offset need not be a record's.
        if message.offset() + (error is None) >= offsets.stop:
            del self.unread[tp]
            self._consumer.incremental_unassign([TopicPartition(*tp)])
        return error is None and message.offset() in offsets

    def cancel(self) -> None:
        """Stop fetching."""
        unread, self.unread = self.unread, {}
        if unread:
            self._consumer.incremental_unassign([TopicPartition(*tp) for tp in unread])
