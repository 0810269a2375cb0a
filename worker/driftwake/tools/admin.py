"""A deployment's topics and group, seen from outside its workers."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from functools import partial
from typing import Self, cast

from confluent_kafka import KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AclOperation, ConsumerGroupDescription

from driftwake.errors import DriftwakeError
from driftwake.kafka.cluster import KafkaCluster
from driftwake.kafka.config import TopicConfig
from driftwake.kafka.confluent import new_reader
from driftwake.kafka.connection import ConnectionConfig, close_admin, connect
from driftwake.kafka.coordinator import COORDINATOR_ERRORS, ask_coordinator
from driftwake.kafka.end_offsets import ask_until_all_answer
from driftwake.kafka.protocols import OffsetKind, TopicPartitionKey
from driftwake.kafka.range_scan import OffsetRanges
from driftwake.kafka.topic_reader import TIMEOUT_SECONDS, TopicReader


class Deployment(TopicReader):
    """Read-only access to a deployment's topics and consumer group, which it never joins. Use it in a `with`."""

    def __init__(self, connection: ConnectionConfig, topics: TopicConfig) -> None:
        self.group = topics.group  # A missing name is reported before any wait for the brokers.
        super().__init__(connection, topics, connect(connection))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        close_admin(self.admin)

    def ranges_of(self, counts: Mapping[str, int], end: OffsetKind = "stable") -> dict[TopicPartitionKey, range]:
        """`offset_ranges`, for topics that each have their own number of partitions."""
        return {tp: one for topic in counts for tp, one in self.offset_ranges([topic], counts[topic], end).items()}

    def offsets_at(self, ranges: OffsetRanges, timestamp: int) -> dict[TopicPartitionKey, int]:
        """The first offset of each range whose Kafka timestamp is not earlier, or else the range's end."""
        ask = partial(KafkaCluster(self.admin).offsets_at, list(ranges), timestamp, uncommitted=True)
        found = ask_until_all_answer(list(ranges), ask)
        return {tp: one.stop if (offset := found[tp]) is None else min(offset, one.stop) for tp, one in ranges.items()}

    def committed(self, topic_partitions: Iterable[TopicPartitionKey]) -> dict[TopicPartitionKey, int]:
        """The group's committed offsets, for the partitions that have one."""
        return {(one.topic, one.partition): one.offset for one in self.group_offsets(topic_partitions)}

    def group_offsets(self, topic_partitions: Iterable[TopicPartitionKey]) -> list[TopicPartition]:
        """`committed`, with each offset's metadata."""
        wanted = list(topic_partitions)

        def fetch() -> list[TopicPartition]:
            answers = reader.committed([TopicPartition(*tp) for tp in wanted], TIMEOUT_SECONDS)
            for error in (one.error for one in answers if one.error):
                if error.code() in COORDINATOR_ERRORS:  # Such a partition would seem to have no offset.
                    raise KafkaException(error)
            return answers

        with closing(new_reader(self.connection, self.group)) as reader:
            try:
                found = ask_coordinator(fetch, TIMEOUT_SECONDS)
            except KafkaException as failure:
                raise admin_error(f"read the offsets of the group {self.group}", failure) from None
        return [one for one in found if one.offset >= 0]

    def rights(self, topics: Iterable[str]) -> dict[str, list[AclOperation] | None]:
        """What this user may do with each topic. None if there is no such topic, or the brokers do not say."""
        answers = self.admin.describe_topics(
            TopicCollection(list(topics)), include_authorized_operations=True, request_timeout=TIMEOUT_SECONDS
        )
        granted: dict[str, list[AclOperation] | None] = {}
        for topic, answer in answers.items():
            try:
                granted[topic] = answer.result().authorized_operations
            except KafkaException as error:
                granted[topic] = [] if error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED else None
        return granted

    def may_read(self, topic: str) -> bool:
        """False if the brokers deny this user the topic, whether or not it exists."""
        granted = self.rights([topic])[topic]
        return granted is None or AclOperation.READ in granted

    def describe_group(self, *, with_rights: bool = False) -> ConsumerGroupDescription:
        """The coordinator's description of the group. Raises `KafkaException`."""

        def describe() -> ConsumerGroupDescription:
            (answer,) = self.admin.describe_consumer_groups(
                [self.group], include_authorized_operations=with_rights, request_timeout=TIMEOUT_SECONDS
            ).values()
            return cast(ConsumerGroupDescription, answer.result())

        return ask_coordinator(describe, TIMEOUT_SECONDS)

    def workers(self) -> list[str]:
        """The members of the group. One that was killed is among them until its session ends."""
        try:
            group = self.describe_group()
        except KafkaException as failure:
            if failure.args[0].code() == KafkaError.GROUP_ID_NOT_FOUND:
                return []
            raise admin_error(f"describe the group {self.group}", failure) from None
        names = (member.group_instance_id or member.client_id for member in group.members)
        return sorted(name.removeprefix(f"{self.group}-") for name in names)


def admin_error(action: str, failure: KafkaException) -> DriftwakeError:
    """The user's message for a request that failed."""
    text = failure.args[0].str()
    if text.endswith(": "):  # librdkafka gave the request's name, and no cause.
        text += KafkaError(failure.args[0].code()).str()
    return DriftwakeError(f"cannot {action}: {text}")
