"""The end offsets of the inputs at one moment, and whether the group has committed up to them."""

import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from confluent_kafka import KafkaException, TopicPartition

from driftwake.errors import DriftwakeError
from driftwake.kafka.errors import raise_if_fatal
from driftwake.kafka.protocols import Cluster, OffsetKind, RestoreConsumer, TopicPartitionKey

T = TypeVar("T")

_TIMEOUT_SECONDS = 30.0


def all_offsets(
    cluster: Cluster, topic_partitions: list[TopicPartitionKey], kind: OffsetKind
) -> dict[TopicPartitionKey, int]:
    """`Cluster.offsets`, of every partition."""
    return ask_until_all_answer(topic_partitions, lambda timeout: cluster.offsets(topic_partitions, kind, timeout))


def ask_until_all_answer(
    topic_partitions: list[TopicPartitionKey], ask: Callable[[float], dict[TopicPartitionKey, T]]
) -> dict[TopicPartitionKey, T]:
    """Repeat a request, which is given its timeout, until every partition has answered. Raises after 30 s."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while len(offsets := ask(_TIMEOUT_SECONDS / 3)) < len(topic_partitions):
        if time.monotonic() > deadline:
            topic, partition = next(tp for tp in topic_partitions if tp not in offsets)
            raise DriftwakeError(f"No broker answers for partition {partition} of {topic}. Check brokers and rights.")
        time.sleep(0.1)  # a request can also fail at once, as it does while a leader changes
    return offsets


class EndOffsets:
    """The last stable offset of each input partition that holds records, as of construction."""

    def __init__(self, cluster: Cluster, inputs: Mapping[str, int]) -> None:
        """`inputs` has each topic's number of partitions."""
        topic_partitions = [(topic, partition) for topic, count in inputs.items() for partition in range(count)]
        starts, ends = all_offsets(cluster, topic_partitions, "start"), all_offsets(cluster, topic_partitions, "stable")
        self.ends = {tp: end for tp, end in ends.items() if end > starts[tp]}

    def reached(self, reader: RestoreConsumer) -> bool:
        """Whether the group has committed all of them. False if the coordinator does not answer in time."""
        if not self.ends:
            return True
        try:
            committed = reader.committed([TopicPartition(*tp) for tp in self.ends], 1.0)
        except KafkaException as failure:
            raise_if_fatal(failure.args[0])
            return False
        return all(one.offset >= self.ends[one.topic, one.partition] for one in committed)

    def passed_by(self, offsets: Mapping[TopicPartitionKey, int]) -> bool:
        """Whether these offsets have reached all of them."""
        return all(offsets.get(tp, 0) >= end for tp, end in self.ends.items())
