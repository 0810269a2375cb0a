"""Reading ranges of topics, from outside the consumer group."""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing

from confluent_kafka import KafkaError
from confluent_kafka.admin import AdminClient

from driftwake.errors import DriftwakeError
from driftwake.kafka.cluster import KafkaCluster
from driftwake.kafka.config import TopicConfig
from driftwake.kafka.confluent import new_reader
from driftwake.kafka.connection import ConnectionConfig
from driftwake.kafka.end_offsets import all_offsets
from driftwake.kafka.errors import raise_if_fatal
from driftwake.kafka.protocols import Message, OffsetKind, TopicPartitionKey
from driftwake.kafka.range_scan import OffsetRanges, RangeScan
from driftwake.kafka.topics import EXPECTED_SECONDS, partition_count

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
        if not any(ranges.values()):
            return
        with closing(new_reader(self.connection, self.group)) as reader:
            scan, last_progress_at = RangeScan(reader, ranges), time.monotonic()
            while unread := len(scan.unread):
                if time.monotonic() > last_progress_at + TIMEOUT_SECONDS:
                    topic, partition = min(scan.unread)
                    raise DriftwakeError(
                        f"partition {partition} of {topic} gave nothing for {TIMEOUT_SECONDS:.0f} s. "
                        "Is a broker down, or a transaction hanging?"
                    )
                messages = reader.consume(2000, 0.01)
                for message in messages:
                    if scan.take(message):
                        yield message
                    elif (error := message.error()) is not None:
                        self._raise_unless_transient(error, message.topic())
                if len(scan.unread) < unread or any(message.error() is None for message in messages):
                    last_progress_at = time.monotonic()

    def _raise_unless_transient(self, error: KafkaError, topic: str) -> None:
        raise_if_fatal(error)
        if error.code() == KafkaError._AUTO_OFFSET_RESET or (
            error.code() in _UNKNOWN and partition_count(self.admin, topic, EXPECTED_SECONDS) is None
        ):
            raise DriftwakeError(f"records of {topic} were deleted while they were being read. Try again")
