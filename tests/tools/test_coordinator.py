"""The tools wait for a group's coordinator, which a new cluster does not have at first."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaError, KafkaException

from driftwake.errors import DriftwakeError
from driftwake.kafka.config import TopicConfig
from driftwake.kafka.connection import ConnectionConfig
from driftwake.kafka.coordinator import ask_coordinator
from driftwake.tools import admin
from driftwake.tools.admin import Deployment, admin_error
from driftwake.tools.reset import Reset
from tests.brokers.topics import create_topics


def connect(bootstrap, name):
    return Deployment(ConnectionConfig(bootstrap_servers=bootstrap), TopicConfig(name=name))


def delete_group(deployment):
    reset = Reset(deployment, model_only=False)
    reset.scan(lambda _: None)
    return reset.apply(lambda _: None)


def test_the_first_requests_for_a_group_on_a_new_cluster_are_answered(local_kafka):
    requests = [
        lambda deployment: deployment.committed([("a", 0)]),
        Deployment.workers,
        delete_group,
    ] * 3

    def ask(index):
        with connect(broker.bootstrap, f"group-{index}") as deployment:
            return requests[index](deployment)

    # So many partitions take the broker a second or more to create, and until then it answers "Not coordinator".
    with local_kafka({"offsets.topic.num.partitions": 200}) as broker, ThreadPoolExecutor(len(requests)) as pool:
        create_topics(broker.bootstrap, "a", partitions=1)
        assert list(pool.map(ask, range(len(requests)))) == [{}, [], None] * 3


def test_a_partition_that_the_coordinator_cannot_answer_for_is_not_taken_to_have_no_offset(kafka, name, monkeypatch):
    loading = KafkaError(KafkaError.COORDINATOR_LOAD_IN_PROGRESS)
    answers = [(-1001, loading), (7, None), (-1001, loading)]

    def committed(*_):
        offset, error = answers.pop(0)
        return [SimpleNamespace(topic="a", partition=0, offset=offset, error=error)]

    monkeypatch.setattr(admin, "new_reader", lambda *_: SimpleNamespace(committed=committed, close=lambda: None))
    with connect(kafka, name) as deployment:
        assert deployment.committed([("a", 0)]) == {("a", 0): 7}
        monkeypatch.setattr(admin, "TIMEOUT_SECONDS", -1)
        with pytest.raises(DriftwakeError, match=f"offsets of the group {name}: .*load in progress"):
            deployment.committed([("a", 0)])


def test_a_denied_request_is_not_repeated():
    requests = []

    def request():
        requests.append(1)
        raise KafkaException(KafkaError(KafkaError.GROUP_AUTHORIZATION_FAILED))

    with pytest.raises(KafkaException):
        ask_coordinator(request, 5)
    assert len(requests) == 1


def test_an_error_that_has_only_the_requests_name_gets_its_cause():
    failure = KafkaException(KafkaError(KafkaError.NOT_COORDINATOR, "ConsumerGroupDescribe: "))
    assert str(admin_error("describe", failure)) == "cannot describe: ConsumerGroupDescribe: Broker: Not coordinator"
