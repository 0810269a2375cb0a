"""The EOF events that the group's consumer adds. librdkafka's own are switched off here."""

from contextlib import closing

import pytest
from confluent_kafka import OFFSET_BEGINNING, KafkaError, Producer, TopicPartition

from driftwake.kafka.consumer import PromptEofConsumer
from tests.brokers import create_topics, end_offsets, produce, wait_until


def consumer_of(kafka, topic):
    consumer = PromptEofConsumer({"bootstrap.servers": kafka, "group.id": topic})
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    return closing(consumer)


def read(consumer, count):
    """The offsets of the records below `count`, read two at a time, with those of the events among them as text."""
    found = []

    def is_read():
        for message in consumer.consume(2, 0.5):
            assert message.error() is None or message.error().code() == KafkaError._PARTITION_EOF
            found.append(f"end at {message.offset()}" if message.error() else message.offset())
        return count - 1 in found

    wait_until(is_read)
    return found


def test_the_end_is_reported_with_the_last_record_and_no_sooner(kafka, name):
    create_topics(kafka, name)
    produce(kafka, name, [{"value": b"v"}] * 5)
    with consumer_of(kafka, name) as consumer:
        assert read(consumer, 5) == [0, 1, 2, 3, 4, "end at 5"]


def test_an_end_that_was_reached_before_a_pause_and_a_seek_is_not_reported_early(kafka, name):
    create_topics(kafka, name)
    produce(kafka, name, [{"value": b"v"}] * 5)
    with consumer_of(kafka, name) as consumer:
        read(consumer, 5)
        consumer.pause([TopicPartition(name, 0)])
        consumer.seek(TopicPartition(name, 0, 1))
        consumer.resume([TopicPartition(name, 0)])
        assert read(consumer, 5) == [1, 2, 3, 4, "end at 5"]


@pytest.mark.parametrize("leaves_one_open", [False, True])
def test_the_end_lies_past_a_transactions_marker_and_not_before_an_open_one(kafka, name, leaves_one_open):
    create_topics(kafka, name)
    with closing(Producer({"bootstrap.servers": kafka, "transactional.id": name})) as producer:
        producer.init_transactions(30)
        producer.begin_transaction()
        producer.produce(name, b"v")
        producer.commit_transaction(30)
        if leaves_one_open:
            producer.begin_transaction()
            producer.produce(name, b"v")
            producer.flush(30)
        wait_until(lambda: end_offsets(kafka, name) == {0: 2 + leaves_one_open})
        with consumer_of(kafka, name) as consumer:
            assert read(consumer, 1) == ([0] if leaves_one_open else [0, "end at 2"])
