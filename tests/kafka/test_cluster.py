"""The admin client's answers, on three brokers of which one goes down."""

from contextlib import ExitStack

from driftwake.kafka.cluster import KafkaCluster
from driftwake.kafka.connection import ConnectionConfig, connect
from tests import brokers


def test_topics_are_described_again_soon_after_the_broker_that_was_asked_has_gone(local_kafka):
    with brokers.LocalCluster() as cluster, ExitStack() as clients:
        brokers.create_topics(cluster.bootstrap, "orders", partitions=3)
        # Each client takes a broker at random for the controller, so some take the one that stops.
        connection = ConnectionConfig(bootstrap_servers=cluster.bootstrap)
        unanswered = [KafkaCluster(clients.enter_context(connect(connection))) for _ in range(12)]
        assert all(one.topics(["orders"], 10) for one in unanswered)
        cluster.nodes[1].stop()

        def answered():
            unanswered[:] = [one for one in unanswered if not one.topics(["orders"], 0.2)]
            return not unanswered

        brokers.wait_until(answered, timeout=20)
