"""Restarts of the only broker that librdkafka's clients do not outlive."""

from contextlib import closing

import pytest

from driftwake.errors import DriftwakeError
from driftwake.formats.config import FormatConfig
from driftwake.ops.monitor import Monitor
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.worker import Worker
from tests import brokers
from tests.brokers import WorkerProcess, free_port
from tests.simulation.backends import RealBackend
from tests.simulation.streams import task_config


def send_and_await_commit(broker, name, count):
    topic = f"{name}.features"
    brokers.produce(broker.bootstrap, topic, [{"key": str(count), "value": b'{"features": {"x": 1}}'}])
    brokers.wait_until(lambda: brokers.committed_offsets(broker.bootstrap, name, topic) == {0: count}, timeout=180)


def predicted_keys(broker, name):
    return [one.key() for one in brokers.read_topic(broker.bootstrap, f"{name}.predictions")]


def test_a_worker_that_was_idle_through_a_restart_goes_on(local_kafka, name):
    """Its producer is kept over the restart, and then waits for ever to send offsets."""
    with local_kafka() as broker:
        brokers.create_topics(broker.bootstrap, f"{name}.features", f"{name}.labels")
        with WorkerProcess(broker.bootstrap, name, format="json") as worker:
            send_and_await_commit(broker, name, 1)
            broker.restart()
            send_and_await_commit(broker, name, 2)
            assert worker.terminate() == 0
        assert predicted_keys(broker, name) == [b"1", b"2"]


def test_new_clients_do_not_forget_which_state_topic_was_in_use(kafka, name):
    with closing(RealBackend(kafka, name)) as backend:
        settings = WorkerSettings(backend.topics, task_config(learner="diwe"), FormatConfig(format="json"))
        backend.create(*settings.used_topics.values(), partitions=1)
        worker = Worker(settings, backend.clients("one"), Monitor(), 1)
        worker.run(lambda: bool(worker.active_tasks))
        backend.delete(f"{name}.state")
        backend.create(f"{name}.state", partitions=1)
        worker.connect(backend.clients("one"))
        with pytest.raises(DriftwakeError, match="was recreated"):
            worker.run(lambda: bool(worker.active_tasks))


def test_a_worker_whose_clients_have_lost_the_brokers_makes_new_ones(local_kafka, name):
    """These clients never go back to the bootstrap addresses, so they cannot follow the broker to its second one."""
    with local_kafka() as broker:
        brokers.create_topics(broker.bootstrap, f"{name}.features", f"{name}.labels")
        port, no_rebootstrap = free_port(), "--kafka-properties=metadata.recovery.strategy=none"
        with WorkerProcess(f"{broker.bootstrap},127.0.0.1:{port}", name, no_rebootstrap, format="json") as worker:
            send_and_await_commit(broker, name, 1)
            broker.stop()
            worker.wait_for_log("the connection to Kafka is lost")
            worker.wait_for_log("the worker waits for Kafka", timeout=180)
            broker.move(port)
            broker.start()
            send_and_await_commit(broker, name, 2)
            assert "the connection to Kafka is back" in worker.log
            causes = [line["cause"] for line in worker.events if "a transaction failed" in line["event"]]
            assert "no broker answers" in causes
            assert not any(cause.startswith("this worker's session") for cause in causes)
            assert worker.terminate() == 0
        assert predicted_keys(broker, name) == [b"1", b"2"]
