"""Requests to the brokers that a restore makes in small steps, so that its worker keeps polling."""

from collections.abc import Generator, Sequence
from typing import TypeAlias, TypeVar

from confluent_kafka import KafkaException, TopicPartition

from driftwake.kafka.errors import raise_if_fatal
from driftwake.kafka.protocols import Clients, OffsetKind, RestoreConsumer, TopicInfo, TopicPartitionKey

T = TypeVar("T")
Steps: TypeAlias = Generator[None, None, T]
"""Work that yields whenever the worker may go on with something else, and returns its result."""

STALL_SECONDS = 60.0
_REQUEST_SECONDS = 1.0
_PAUSE_SECONDS = 0.05


class RestoreStalled(Exception):
    """A read has made no progress for a minute, or has outlasted the retention of tombstones."""


class BrokerQueries:
    """The group's offsets, and those of topics. Every request is repeated until it is answered."""

    def __init__(self, clients: Clients, consumer: RestoreConsumer) -> None:
        self._clients, self.consumer = clients, consumer

    def committed(self, topic_partitions: Sequence[TopicPartitionKey]) -> Steps[list[TopicPartition]]:
        """The group's offsets. Ask for them first: that waits out what their last owner may yet commit."""
        while True:
            try:
                found = self.consumer.committed([TopicPartition(*tp) for tp in topic_partitions], _REQUEST_SECONDS)
                errors = [one.error for one in found if one.error]
            except KafkaException as failure:
                errors = [failure.args[0]]
            if not errors:
                by_partition = {(one.topic, one.partition): one for one in found}
                return [by_partition[tp] for tp in topic_partitions]
            for error in errors:
                raise_if_fatal(error)
            yield from self.pause()

    def offsets(self, topic_partitions: Sequence[TopicPartitionKey], kind: OffsetKind) -> Steps[list[int]]:
        while len(found := self._clients.cluster.offsets(topic_partitions, kind, _REQUEST_SECONDS)) < len(
            topic_partitions
        ):
            yield from self.pause()
        return [found[tp] for tp in topic_partitions]

    def offsets_at(self, topic_partitions: Sequence[TopicPartitionKey], timestamp: int) -> Steps[list[int | None]]:
        cluster = self._clients.cluster
        while len(found := cluster.offsets_at(topic_partitions, timestamp, _REQUEST_SECONDS)) < len(topic_partitions):
            yield from self.pause()
        return [found[tp] for tp in topic_partitions]

    def topics(self, names: Sequence[str]) -> Steps[list[TopicInfo]]:
        while True:
            found = self._clients.cluster.topics(names, _REQUEST_SECONDS)
            if len(known := [info for name in names if (info := found.get(name))]) == len(names):
                return known
            yield from self.pause()

    def pause(self, seconds: float = _PAUSE_SECONDS) -> Steps[None]:
        for _ in range(round(seconds / _PAUSE_SECONDS)):
            self._clients.clock.sleep(_PAUSE_SECONDS)
            yield
