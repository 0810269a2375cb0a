"""Making, filling and reading topics on a real broker."""

import time
import uuid
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec

from driftwake.kafka.coordinator import ask_coordinator
from tests.brokers.waiting import wait_until

TIMEOUT = 60
QUICK = {"retry.backoff.ms": 10, "log_level": 2}


def unique_name(prefix="test"):
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


def admin_client(bootstrap):
    """An admin client. Use it in a `with`: one that outlives its broker logs every attempt to reconnect."""
    return AdminClient({"bootstrap.servers": bootstrap, **QUICK})


def create_topics(bootstrap, *topics, partitions=1, config=None):
    """Creates topics with up to three replicas, and waits for their leaders. Their records never expire."""
    with admin_client(bootstrap) as admin:
        config = {"retention.ms": "-1"} | {key: str(value) for key, value in (config or {}).items()}
        replicas = min(3, len(admin.list_topics(timeout=TIMEOUT).brokers))
        new_topics = [NewTopic(topic, partitions, replicas, config=config) for topic in topics]
        for future in admin.create_topics(new_topics).values():
            future.result(TIMEOUT)

        def have_leaders():
            try:
                return all(len(_end_offsets(admin, topic)) == partitions for topic in topics)
            except KafkaException:
                return False

        wait_until(have_leaders, f"leaders of {topics}")


def add_partitions(bootstrap, *topics, partitions):
    """Gives topics so many partitions in all, and waits until the broker knows them."""
    with admin_client(bootstrap) as admin:
        for future in admin.create_partitions([NewPartitions(topic, partitions) for topic in topics]).values():
            future.result(TIMEOUT)
        wait_until(
            lambda: all(len(admin.list_topics(one, TIMEOUT).topics[one].partitions) == partitions for one in topics)
        )


def delete_topics(bootstrap, *topics):
    with admin_client(bootstrap) as admin:
        for future in admin.delete_topics(list(topics)).values():
            future.result(TIMEOUT)
        wait_until(lambda: not set(topics) & set(admin.list_topics(timeout=TIMEOUT).topics), f"{topics} to go")


def produce(bootstrap, topic, records):
    """Sends records, each a dict of `Producer.produce` arguments: key, value, partition, timestamp, headers."""
    producer = Producer(
        {"bootstrap.servers": bootstrap, "partitioner": "murmur2_random", "enable.idempotence": True, **QUICK}
    )
    errors = []
    try:
        for count, record in enumerate(records, 1):
            producer.produce(topic, on_delivery=lambda error, _: error and errors.append(error), **record)
            if count % 50_000 == 0:
                producer.flush(TIMEOUT)
        assert producer.flush(TIMEOUT) == 0, f"records for {topic} were not delivered"
    finally:
        producer.purge()  # or `close` would wait for records that cannot be delivered
        producer.close()
    assert not errors, errors[0]


def read_topic(bootstrap, topic, isolation="read_committed"):
    """Every message up to the end, by partition and offset. An open transaction hides what follows its start."""
    with closing(_consumer(bootstrap, unique_name("reader"), isolation)) as consumer:
        metadata = consumer.list_topics(topic, TIMEOUT).topics[topic]
        assert metadata.error is None, f"{topic}: {metadata.error}"
        unread = set(metadata.partitions)
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unread])
        messages = []
        deadline = time.monotonic() + TIMEOUT
        while unread:
            assert time.monotonic() < deadline, f"partitions {unread} of {topic} did not end"
            for message in consumer.consume(10_000, 0.02):
                if message.error() is None:
                    messages.append(message)
                    deadline = time.monotonic() + TIMEOUT
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unread.discard(message.partition())
                else:
                    raise KafkaException(message.error())
    return sorted(messages, key=lambda message: (message.partition(), message.offset()))


def end_offsets(bootstrap, topic):
    """Partition -> its next offset, open transactions included."""
    with admin_client(bootstrap) as admin:
        return _end_offsets(admin, topic)


def committed_offsets(bootstrap, group, topic):
    """Partition -> the group's committed offset, for those that have one. Does not wait for open transactions."""
    with closing(_consumer(bootstrap, group, "read_uncommitted")) as consumer:
        partitions = consumer.list_topics(topic, TIMEOUT).topics[topic].partitions
        wanted = [TopicPartition(topic, partition) for partition in partitions]
        found = ask_coordinator(lambda: consumer.committed(wanted, TIMEOUT), TIMEOUT)
    return {each.partition: each.offset for each in found if each.offset >= 0}


def _end_offsets(admin, topic):
    partitions = admin.list_topics(topic, TIMEOUT).topics[topic].partitions
    if not partitions:
        return {}
    futures = admin.list_offsets({TopicPartition(topic, partition): OffsetSpec.latest() for partition in partitions})
    return {each.partition: future.result(TIMEOUT).offset for each, future in futures.items()}


def _consumer(bootstrap, group, isolation):
    return Consumer(
        {
            "bootstrap.servers": bootstrap,
            "group.id": group,
            "isolation.level": isolation,
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 10,
            "fetch.queue.backoff.ms": 10,
            **QUICK,
        }
    )
