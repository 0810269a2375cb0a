"""Real Kafka and the simulated broker behind the same few methods, so that one test runs on both."""

import time
import warnings
import weakref
from contextlib import suppress
from random import Random

from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions

from driftwake.kafka.config import TopicConfig
from driftwake.kafka.confluent import KafkaClients
from driftwake.kafka.connection import ConnectionConfig, close_admin
from tests import brokers
from tests.simulation.broker.process import Process
from tests.simulation.broker.server import Broker, Timeouts


class SimulatedBackend:
    """The in-memory broker, with a simulated clock."""

    def __init__(self, seed=0):
        self.topics = TopicConfig(name="sim")
        self.broker = Broker(Random(seed), Timeouts())

    def now(self):
        return self.broker.now

    def pause(self, seconds):
        self.broker.advance(seconds)

    def clients(self, instance_id, timeouts=None, queue_size=100_000):
        self.broker.timeouts = timeouts or self.broker.timeouts
        return Process(self.broker, instance_id, queue_size=queue_size)

    def create(self, *topics, partitions=1, size_limit=1_048_588):
        for topic in topics:
            self.broker.create(topic, partitions, size_limit)

    def delete(self, topic):
        self.broker.delete(topic)

    def grow(self, topic, partitions):
        self.broker.grow(topic, partitions)

    def truncate(self, topic, partition, offset):
        self.broker.log((topic, partition)).truncate(offset)

    def compact(self, topic):
        """Removes superseded records, and tombstones whatever their age. It may take several calls."""
        for log in self.broker.topics[topic]:
            log.compact(self.broker.random, tombstones=True)

    def forget_group(self):
        self.broker.group.offsets = {}

    def append(self, topic, records):
        for record in records:
            self.broker.log((topic, record.partition)).append(record.key, record.value, time=record.timestamp)

    def read(self, topic):
        return [message for log in self.broker.topics[topic] for message in log.committed()]

    def ends(self, topic):
        return {partition: log.end for partition, log in enumerate(self.broker.topics[topic])}

    def committed(self, topic):
        return {tp[1]: offset for tp, (offset, _) in self.broker.group.offsets.items() if tp[0] == topic}


class RealBackend:
    """A real broker. `close` closes every client that it has made."""

    def __init__(self, bootstrap, name):
        self.topics = TopicConfig(name=name)
        self.bootstrap = bootstrap
        self._admin = brokers.admin_client(bootstrap)
        self._consumers = []
        self._producers = []
        """Weak references, since a worker ends a producer by dropping it."""

    now = staticmethod(time.monotonic)
    pause = staticmethod(time.sleep)

    def clients(self, instance_id, timeouts=None, queue_size=100_000):
        session, transaction, poll = (int(seconds * 1000) for seconds in timeouts or Timeouts())
        properties = {
            "session.timeout.ms": session,
            "heartbeat.interval.ms": 100,
            "transaction.timeout.ms": transaction,
            "max.poll.interval.ms": poll,
            "queue.buffering.max.messages": queue_size,
        }
        connection = ConnectionConfig(
            bootstrap_servers=self.bootstrap, kafka_properties={key: str(value) for key, value in properties.items()}
        )
        clients = KafkaClients(connection, self._admin, self.topics.group, instance_id)
        clients.consumer, clients.restore_consumer = (
            self._tracked(clients.consumer),
            self._tracked(clients.restore_consumer),
        )
        clients.producer = self._tracked_weakly(clients.producer)
        return clients

    def create(self, *topics, partitions=1, size_limit=1_048_588):
        config = {"max.message.bytes": size_limit, "message.timestamp.after.max.ms": 2**62}
        brokers.create_topics(self.bootstrap, *topics, partitions=partitions, config=config)

    def delete(self, topic):
        brokers.delete_topics(self.bootstrap, topic)

    def grow(self, topic, partitions):
        self._admin.create_partitions([NewPartitions(topic, partitions)])[topic].result()
        brokers.wait_until(lambda: len(self._admin.list_topics(topic).topics[topic].partitions) == partitions)

    def truncate(self, topic, partition, offset):
        for future in self._admin.delete_records([TopicPartition(topic, partition, offset)]).values():
            future.result()

    def compact(self, topic):
        """Sets the cleaner to work, and rolls the segment of partition 0 with a tombstone that hides nothing."""
        eager = {"cleanup.policy": "compact", "delete.retention.ms": 0, "segment.ms": 1, "min.cleanable.dirty.ratio": 0}
        entries = [ConfigEntry(*map(str, one), incremental_operation=AlterConfigOpType.SET) for one in eager.items()]
        resource = ConfigResource("topic", topic, incremental_configs=entries)
        self._admin.incremental_alter_configs([resource])[resource].result()
        brokers.produce(self.bootstrap, topic, [{"key": b"unused", "value": None, "partition": 0}])
        time.sleep(0.3)

    def forget_group(self):
        group = self.topics.group
        brokers.wait_until(lambda: self._admin.delete_consumer_groups([group])[group].exception() is None)

    def append(self, topic, records):
        fields = "key", "value", "partition", "timestamp"
        brokers.produce(self.bootstrap, topic, ({name: getattr(each, name) for name in fields} for each in records))

    def read(self, topic):
        return brokers.read_topic(self.bootstrap, topic)

    def ends(self, topic):
        return brokers.end_offsets(self.bootstrap, topic)

    def committed(self, topic):
        return brokers.committed_offsets(self.bootstrap, self.topics.group, topic)

    def close(self):
        for consumer in self._consumers:
            with suppress(RuntimeError, KafkaException):  # closed already, or fenced
                consumer.close()
        for reference in self._producers:
            if (producer := reference()) is not None:
                # Closing aborts an open transaction, and warns if the producer was fenced.
                with suppress(KafkaException), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                    producer.purge()
                    producer.close()
        close_admin(self._admin)

    def _tracked_weakly(self, make):
        def tracked(on_failure):
            self._producers.append(weakref.ref(producer := make(on_failure)))
            return producer

        return tracked

    def _tracked(self, make):
        def tracked():
            self._consumers.append(make())
            return self._consumers[-1]

        return tracked


class Stalled(AssertionError):
    """A condition did not come to hold in time."""


def repeat(backend, step, until, what="the condition", timeout=90):
    """Calls `step` until the condition holds, by the backend's own clock."""
    deadline = backend.now() + timeout
    while not (result := until()):
        if backend.now() >= deadline:
            raise Stalled(f"waited {timeout} s for {what}")
        step()
    return result
