"""The confluent-kafka clients behind `protocols.py`, with the properties that exactly-once and latency depend on."""

import time
from collections.abc import Callable
from typing import Any, cast

import confluent_kafka
from confluent_kafka import KafkaError
from confluent_kafka.admin import AdminClient

from driftwake.kafka.cluster import KafkaCluster
from driftwake.kafka.connection import ConnectionConfig
from driftwake.kafka.consumer import PromptEofConsumer
from driftwake.kafka.producer import BoundedProducer
from driftwake.kafka.protocols import (
    Cluster,
    Consumer,
    Message,
    Producer,
    RestoreConsumer,
)

# librdkafka's own back-offs would stall a merge or a commit for 100 to 1,000 ms.
_LOW_LATENCY = {"retry.backoff.ms": 10, "reconnect.backoff.max.ms": 1000, "socket.nagle.disable": True}
_FETCH_DEFAULTS = {
    **_LOW_LATENCY,
    "fetch.wait.max.ms": 10,
    "fetch.queue.backoff.ms": 10,
    "fetch.error.backoff.ms": 100,
    "queued.min.messages": 20_000,
    "queued.max.messages.kbytes": 16_384,
    "max.partition.fetch.bytes": 262_144,
}
_CONSUMER_REQUIRED = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
}
_PRODUCER_REQUIRED = {"enable.idempotence": True, "partitioner": "murmur2_random", "delivery.report.only.error": True}


def new_reader(connection: ConnectionConfig, group: str) -> RestoreConsumer:
    """A `read_committed` consumer that can fetch the group's offsets, and never joins the group."""
    properties = {**_FETCH_DEFAULTS, **connection.properties("consumer"), **_CONSUMER_REQUIRED, "group.id": group}
    return cast(RestoreConsumer, confluent_kafka.Consumer(properties))


def new_producer(
    connection: ConnectionConfig, on_failure: Callable[[KafkaError, Message], None], **properties: Any
) -> Producer:
    """An idempotent producer that partitions by murmur2. `properties` are defaults, which the user's own override.

    End a transactional one by dropping it. Its `close` aborts the open transaction with no timeout, and so hangs while
    the brokers are down.
    """
    defaults = {**_LOW_LATENCY, "linger.ms": 20, "compression.type": "lz4", "queue.buffering.max.kbytes": 65_536}
    chosen = {
        **defaults,
        **properties,
        **connection.properties("producer"),
        **_PRODUCER_REQUIRED,
        "on_delivery": on_failure,
    }
    return cast(Producer, BoundedProducer(chosen))


class KafkaClients:
    """The `Clients` protocol on real Kafka. One name is both the static member's id and the transactional id."""

    def __init__(self, connection: ConnectionConfig, admin: AdminClient, group: str, instance_id: str) -> None:
        self.clock = time
        self.cluster: Cluster = KafkaCluster(admin)
        self._connection = connection
        self._group = group
        self._identity = f"{group}-{instance_id}"

    def consumer(self) -> Consumer:
        properties = {
            **_FETCH_DEFAULTS,
            # A fetch returns as soon as there is a record, so this only sets how often an idle worker asks.
            "fetch.wait.max.ms": 50,
            "session.timeout.ms": 10_000,
            "heartbeat.interval.ms": 500,
            # If a starting broker does not know an input, the group assigns none of it until the next refresh.
            "topic.metadata.refresh.interval.ms": 5000,
            "metadata.max.age.ms": 900_000,  # as by default; unset, it would follow the interval
            **self._connection.properties("consumer"),
            **_CONSUMER_REQUIRED,
            "group.id": self._group,
            "group.instance.id": self._identity,
            # The cooperative assignors would separate partition i of the features from partition i of the labels.
            "group.protocol": "classic",
            "partition.assignment.strategy": "range",
        }
        return cast(Consumer, PromptEofConsumer(properties))

    def restore_consumer(self) -> RestoreConsumer:
        return new_reader(self._connection, self._group)

    def producer(self, on_failure: Callable[[KafkaError, Message], None]) -> Producer:
        properties = {"transactional.id": self._identity, "transaction.timeout.ms": 10_000}
        return new_producer(self._connection, on_failure, **properties)
