"""`driftwake run --topology shared` on real Kafka, with inputs that are not co-partitioned."""

import json
from contextlib import closing
from random import Random
from zlib import crc32

import pytest
from confluent_kafka import murmur2

from driftwake.errors import UsageError
from driftwake.kafka.internal_topics import RETENTION_BYTES
from driftwake.kafka.topics import topic_settings
from driftwake.records import Side
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.topics import ensure_topics
from tests import brokers
from tests.simulation import shared_oracle, streams
from tests.simulation.backends import RealBackend

SETTINGS = {"format": "json", "topology": "shared"} | streams.SMALL_MODEL


@pytest.fixture
def backend(kafka, name):
    with closing(RealBackend(kafka, name)) as backend:
        backend.create(backend.topics.inputs[Side.FEATURES], partitions=7)
        backend.create(backend.topics.inputs[Side.LABELS], partitions=2)
        yield backend


def send(backend, first, count, feature_partitions):
    """Features keyed by customer with librdkafka's partitioner, and labels keyed by id with Java's."""
    random, records = Random(first), ([], [])
    for one in streams.stream(random, count, first=first, anomaly_rate=0):
        if one.side == Side.FEATURES:
            customer = b"customer-%d" % random.randrange(200)
            records[one.side].append(one._replace(key=customer, partition=crc32(customer) % feature_partitions))
        else:
            records[one.side].append(one._replace(partition=murmur2(one.key, 2)))
    for topic, own in zip(backend.topics.inputs, records, strict=True):
        backend.append(topic, own)


def predictions(backend):
    return [json.loads(message.value()) for message in backend.read(backend.topics.topic("predictions"))]


def test_one_model_predicts_every_feature_once_while_the_features_gain_partitions(kafka, name, backend):
    send(backend, 0, 1000, 7)
    with brokers.WorkerProcess(kafka, name, **SETTINGS) as worker:
        worker.wait_for_log("partition restored")
        brokers.wait_until(lambda: len(predictions(backend)) == 1000)
        backend.grow(backend.topics.inputs[Side.FEATURES], 10)
        send(backend, 2000, 1000, 10)
        brokers.wait_until(lambda: len(predictions(backend)) == 2000)
        assert worker.terminate() == 0
    send(backend, 4000, 1000, 10)
    with (
        brokers.WorkerProcess(kafka, name, until_caught_up=True, **SETTINGS) as first,
        brokers.WorkerProcess(kafka, name, until_caught_up=True, **SETTINGS) as second,
    ):
        assert (first.wait(), second.wait()) == (0, 0)

    topics, config = backend.topics, streams.task_config(topology="shared")
    assert shared_oracle.check(backend.read, topics, config)["predictions"] == 3000
    made = predictions(backend)
    assert {one["partition"] for one in made} == set(range(10))
    assert all(one["model_version"] >= int(one["id"]) - 2015 for one in made if int(one["id"]) >= 4000)
    assert shared_oracle.updates(backend.read(topics.topic("examples")))[-1].position == 6000
    assert backend.committed(topics.topic("repartition")) == backend.ends(topics.topic("repartition"))
    for kind in "repartition", "examples":
        assert topic_settings(backend._admin, topics.topic(kind))["retention.bytes"] == str(RETENTION_BYTES)


def test_the_partitioned_topology_names_the_shared_one_for_such_inputs(kafka, name, backend):
    with brokers.WorkerProcess(kafka, name, format="json") as worker:
        assert worker.wait() == 2
        assert "--topology shared" in worker.log


@pytest.mark.parametrize(
    ("kind", "partitions", "policy", "cause"),
    [("repartition", 1, "compact", "Set it to delete"), ("checkpoint", 1, "compact", "has 1 partition, and needs 2")],
)
def test_an_internal_topic_that_would_lose_records_is_refused(kafka, name, backend, kind, partitions, policy, cause):
    brokers.create_topics(kafka, backend.topics.topic(kind), partitions=partitions, config={"cleanup.policy": policy})
    with pytest.raises(UsageError, match=cause):
        ensure_topics(backend._admin, WorkerSettings(backend.topics, streams.task_config(topology="shared")))
