"""Real Apache Kafka for tests and benchmarks, and the tools that they share."""

from tests.brokers.choice import NoBrokerError, any_kafka
from tests.brokers.local import LocalKafka, free_port
from tests.brokers.local_cluster import LocalCluster
from tests.brokers.processes import WorkerProcess, compile_once, driftwake, flags_of
from tests.brokers.topics import (
    add_partitions,
    admin_client,
    committed_offsets,
    create_topics,
    delete_topics,
    end_offsets,
    produce,
    read_topic,
    unique_name,
)
from tests.brokers.waiting import wait_until

__all__ = [
    "LocalCluster",
    "LocalKafka",
    "NoBrokerError",
    "WorkerProcess",
    "add_partitions",
    "admin_client",
    "any_kafka",
    "committed_offsets",
    "compile_once",
    "create_topics",
    "delete_topics",
    "driftwake",
    "end_offsets",
    "flags_of",
    "free_port",
    "produce",
    "read_topic",
    "unique_name",
    "wait_until",
]
