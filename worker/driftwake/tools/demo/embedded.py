"""librdkafka's mock cluster, as the demo's embedded broker.

It speaks the wire protocol on loopback, but cannot create or describe topics: they appear when they are asked for.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

import confluent_kafka
from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from driftwake.kafka.confluent import KafkaClients
from driftwake.kafka.connection import ConnectionConfig
from driftwake.kafka.protocols import OffsetKind, TopicInfo, TopicPartitionKey
from driftwake.ops.monitor import Monitor
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.supervisor import new_worker

_TIMEOUT_SECONDS = 30.0


@contextmanager
def embedded_broker() -> Iterator[ConnectionConfig]:
    """Run the broker for the length of a block, and give the connection to it."""
    # The broker lives as long as this client does.
    with confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 2}) as host:
        (broker,) = host.list_topics(timeout=_TIMEOUT_SECONDS).brokers.values()
        yield ConnectionConfig(bootstrap_servers=f"{broker.host}:{broker.port}")


class _EmbeddedCluster:
    """The `Cluster` protocol, without the admin requests that the mock cluster lacks."""

    def __init__(self, client: confluent_kafka.Consumer) -> None:
        self._client = client

    def offsets(
        self, topic_partitions: Sequence[TopicPartitionKey], kind: OffsetKind, timeout: float
    ) -> dict[TopicPartitionKey, int]:
        found = {}
        for tp in topic_partitions:
            with suppress(KafkaException):
                start, end = self._client.get_watermark_offsets(TopicPartition(*tp), timeout)
                found[tp] = start if kind == "start" else end
        return found

    def offsets_at(
        self, topic_partitions: Sequence[TopicPartitionKey], timestamp: int, timeout: float
    ) -> dict[TopicPartitionKey, int | None]:
        found = self._client.offsets_for_times([TopicPartition(*tp, timestamp) for tp in topic_partitions], timeout)
        return {(one.topic, one.partition): one.offset if one.offset >= 0 else None for one in found}

    def reachable(self, topic: str, timeout: float) -> bool:
        return topic in self.topics([topic], timeout)

    def topics(self, names: Sequence[str], timeout: float) -> dict[str, TopicInfo | None]:
        found: dict[str, TopicInfo | None] = {}
        for name in names:
            with suppress(KafkaException):
                found[name] = TopicInfo(name, len(self._client.list_topics(name, timeout).topics[name].partitions))
        return found


def create_topics(connection: ConnectionConfig, settings: WorkerSettings) -> int:
    """Create the topics by asking for them. Returns their number of partitions, which is the broker's choice."""
    with confluent_kafka.Producer(connection.properties("producer")) as producer:
        topics = [producer.list_topics(name, _TIMEOUT_SECONDS).topics[name] for name in settings.used_topics.values()]
    return len(topics[0].partitions)


def run_embedded_worker(
    connection: ConnectionConfig,
    settings: WorkerSettings,
    partitions: int,
    monitor: Monitor,
    should_stop: Callable[[], bool],
) -> None:
    group = settings.topics.group
    with (
        closing(confluent_kafka.Consumer({**connection.properties("consumer"), "group.id": group})) as client,
        AdminClient(connection.properties("admin")) as admin,
    ):
        clients = KafkaClients(connection, admin, group, "demo")
        clients.cluster = _EmbeddedCluster(client)
        counts = dict.fromkeys(settings.topics.inputs, partitions)
        new_worker(settings, clients, monitor, counts, None).run(should_stop)
