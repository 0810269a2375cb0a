from confluent_kafka import Producer

from driftwake.pipeline.routing import partition_for
from tests.brokers import create_topics, read_topic


def test_keys_go_where_a_murmur2_producer_sends_them(kafka, name):
    create_topics(kafka, name, partitions=7)
    producer = Producer({"bootstrap.servers": kafka, "partitioner": "murmur2_random"})
    keys = [bytes(range(256 - length, 256)) for length in range(1, 20)] + [b"%d" % number for number in range(200)]
    for key in keys:
        producer.produce(name, key=key, value=b"")
    producer.flush()
    sent = {message.key(): message.partition() for message in read_topic(kafka, name)}
    assert sent == {key: partition_for(key, 7) for key in keys}
