"""Reading ranges of topics, from outside the consumer group."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from typing import TypeAlias

from confluent_kafka import KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient

from driftwake.errors import DriftwakeError
from driftwake.kafka.cluster import KafkaCluster
from driftwake.kafka.config import TopicConfig
from driftwake.kafka.confluent import new_reader
from driftwake.kafka.connection import ConnectionConfig
from driftwake.kafka.end_offsets import all_offsets
from driftwake.kafka.errors import raise_if_fatal
from driftwake.kafka.protocols import Message, OffsetKind, TopicPartitionKey
from driftwake.kafka.topics import EXPECTED_SECONDS, partition_count

OffsetRanges: TypeAlias = Mapping[TopicPartitionKey, range]
"""A range of offsets for each topic partition."""

TIMEOUT_SECONDS = 30.0
"""Longer than the timeout of the open transaction of a worker that died."""
_UNKNOWN = {KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_PARTITION}


class TopicReader:
    """A reader of a deployment's topics that never joins its group. The caller closes `admin`."""

    def __init__(self, connection: ConnectionConfig, topics: TopicConfig, admin: AdminClient) -> None:
        self.group = topics.group
        self.topics = topics
        self.connection = connection
        self.admin = admin

    def offset_ranges(
        self, topics: Iterable[str], partitions: int, end: OffsetKind = "stable"
    ) -> dict[TopicPartitionKey, range]:
        """The offsets that each partition of the topics holds now."""
        topic_partitions, cluster = (
            [(topic, one) for topic in topics for one in range(partitions)],
            KafkaCluster(self.admin),
        )
        starts, ends = all_offsets(cluster, topic_partitions, "start"), all_offsets(cluster, topic_partitions, end)
        return {tp: range(starts[tp], ends[tp]) for tp in topic_partitions}

    def read(self, ranges: OffsetRanges) -> Iterator[Message]:
        """The committed records in the ranges. Those of one partition come in order."""
        ends = {tp: offset_range.stop for tp, offset_range in ranges.items() if offset_range}
        if not ends:
            return
        with closing(new_reader(self.connection, self.group)) as reader:
            reader.incremental_assign([TopicPartition(*tp, ranges[tp].start) for tp in ends])
            last_progress_at = time.monotonic()
            while ends:
                if time.monotonic() > last_progress_at + TIMEOUT_SECONDS:
                    topic, partition = min(ends)
                    raise DriftwakeError(
                        f"partition {partition} of {topic} gave nothing for {TIMEOUT_SECONDS:.0f} s. "
                        "Is a broker down, or a transaction hanging?"
                    )
                unread = len(ends)
                messages = reader.consume(2000, 0.01)
                for message in messages:
                    tp, error = (message.topic(), message.partition()), message.error()
                    if error is not None and error.code() != KafkaError._PARTITION_EOF:
                        self._raise_unless_transient(error, message.topic())
                    elif (end := ends.get(tp)) is not None:
                        # Markers and compaction leave gaps, so the last offset need not be a record's.
                        if error is None and message.offset() < end:
                            yield message
                        if message.offset() + (error is None) >= end:
                            del ends[tp]
                            reader.incremental_unassign([TopicPartition(*tp)])
                if len(ends) < unread or any(message.error() is None for message in messages):
                    last_progress_at = time.monotonic()

    def _raise_unless_transient(self, error: KafkaError, topic: str) -> None:
        raise_if_fatal(error)
        if error.code() == KafkaError._AUTO_OFFSET_RESET or (
            error.code() in _UNKNOWN and partition_count(self.admin, topic, EXPECTED_SECONDS) is None
        ):
            raise DriftwakeError(f"records of {topic} were deleted while they were being read. Try again")
