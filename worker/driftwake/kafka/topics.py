"""Finding and creating a deployment's topics, before the loop starts.

A broker that has just restarted answers "unknown topic" until it has the cluster's metadata. So a topic counts as
missing only once it has been so for a while.
"""

import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import TypeAlias

import structlog
from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType

from driftwake.errors import DriftwakeError, UsageError
from driftwake.kafka.cluster import KafkaCluster
from driftwake.kafka.topic_creation import create_topic, explain_refusal

log = structlog.get_logger()

PartitionCounts: TypeAlias = dict[str, int]
"""The number of partitions of each topic that exists."""

STATE_RETENTION_SECONDS = 3600
STATE_SETTINGS = {
    "cleanup.policy": "compact",
    # The segment being written is never compacted, so it is kept small. This is the least that Confluent Cloud takes.
    "segment.bytes": str(50 * 1024 * 1024),
    "segment.ms": "600000",
    "delete.retention.ms": str(STATE_RETENTION_SECONDS * 1000),
    "min.cleanable.dirty.ratio": "0.1",
}
"""All but the first only keep the topic small, and restores short."""
EXPECTED_SECONDS = 5.0
"""How long to wait for a topic that has to be there."""
_OPTIONAL_SECONDS = 1.0
"""How long to wait for a topic that may well not be there."""
_NOT_KNOWN_YET = {KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.LEADER_NOT_AVAILABLE}
_TIMEOUT_SECONDS = 15.0


def partition_counts(
    admin: AdminClient,
    topics: Collection[str],
    wait: float = _OPTIONAL_SECONDS,
    plausible: Callable[[PartitionCounts], bool] = lambda _: True,
) -> PartitionCounts:
    """The topics' numbers of partitions. It asks again for `wait` seconds, until all are there and `plausible`."""
    deadline, counts = time.monotonic() + wait, PartitionCounts()
    while topics:
        answers = admin.describe_topics(TopicCollection(list(topics)), request_timeout=_TIMEOUT_SECONDS)
        for topic, answer in answers.items():
            if (failure := answer.exception()) is None:
                if count := len(answer.result().partitions):
                    counts[topic] = count
            elif failure.args[0].code() not in _NOT_KNOWN_YET:
                raise DriftwakeError(f"cannot describe the topic {topic}: {failure.args[0].str()}")
        if (len(counts) == len(topics) and plausible(counts)) or time.monotonic() >= deadline:
            break
        time.sleep(0.1)
    return counts


def partition_count(admin: AdminClient, topic: str, wait: float = _OPTIONAL_SECONDS) -> int | None:
    """The topic's number of partitions, or None if it does not exist."""
    return partition_counts(admin, [topic], wait).get(topic)


def input_partitions(admin: AdminClient, inputs: tuple[str, str]) -> int:
    """The inputs' number of partitions. Raises unless both exist and are co-partitioned."""
    return input_counts(admin, inputs, shared=False)[inputs[0]]


def input_counts(admin: AdminClient, inputs: tuple[str, str], *, shared: bool) -> PartitionCounts:
    """Each input's number of partitions. Raises unless both exist and, if the topology is not shared, have the same."""
    counts = partition_counts(admin, inputs, EXPECTED_SECONDS, lambda found: shared or len(set(found.values())) == 1)
    if missing := " and ".join(topic for topic in inputs if topic not in counts):
        raise DriftwakeError(
            f"missing input: {missing}. Create the two inputs{'' if shared else ' with one partition count'}, send a "
            "file with `driftwake publish`, or name your own with --features-topic and --labels-topic"
        )
    features, labels = (counts[topic] for topic in inputs)
    if features != labels and not shared:
        raise UsageError(
            f"{inputs[0]} has {features} partitions and {inputs[1]} has {labels}. A label must reach the partition of "
            "its feature, so both need the same number. For inputs that are not co-partitioned, set --topology shared"
        )
    return {topic: counts[topic] for topic in inputs}


def topic_settings(admin: AdminClient, topic: str) -> dict[str, str] | None:
    """An existing topic's configuration, or None without the right to read it."""
    resource, deadline = ConfigResource(ResourceType.TOPIC, topic), time.monotonic() + EXPECTED_SECONDS
    while True:
        (answer,) = admin.describe_configs([resource], request_timeout=_TIMEOUT_SECONDS).values()
        if (failure := answer.exception()) is None:
            return {name: entry.value for name, entry in answer.result().items() if entry.value is not None}
        if failure.args[0].code() not in _NOT_KNOWN_YET or time.monotonic() > deadline:
            return None
        time.sleep(0.1)


def create_missing(admin: AdminClient, topics: Collection[str], partitions: int, settings: Mapping[str, str]) -> None:
    """Create the topics that do not exist, with the `settings` that the brokers allow, and wait until they answer."""
    existing = partition_counts(admin, topics, wait=0)
    creations = {topic: create_topic(admin, topic, partitions, settings) for topic in topics if topic not in existing}
    for topic, creation in creations.items():
        if not creation.errors:
            left_out = {"settings_not_allowed": list(creation.left_out)} if creation.left_out else {}
            replicas = creation.replicas if creation.replicas > 0 else "default"
            log.info("topic created", topic=topic, partitions=partitions, replicas=replicas, **left_out)
    refused = {topic: creation for topic, creation in creations.items() if creation.refused}
    # A user who may not create topics is refused even those that exist.
    existing = partition_counts(admin, refused, EXPECTED_SECONDS)
    if refused := {topic: creation for topic, creation in refused.items() if topic not in existing}:
        raise DriftwakeError(explain_refusal(refused, partitions, settings))
    topic_partitions, deadline = [(topic, 0) for topic in creations], time.monotonic() + _TIMEOUT_SECONDS
    while (
        len(KafkaCluster(admin).offsets(topic_partitions, "end", 1.0)) < len(topic_partitions)
        and time.monotonic() < deadline
    ):
        time.sleep(0.05)
        for topic in creations:  # The client remembers that the topic was unknown, until it asks again.
            with suppress(KafkaException):
                admin.list_topics(topic, 1.0)


def check_state_topic(admin: AdminClient, topic: str, partitions: int) -> None:
    """Raise unless the changelog topic has enough partitions and is compacted, with no deletion by age."""
    count = partition_counts(admin, [topic], EXPECTED_SECONDS, lambda found: found[topic] >= partitions).get(topic)
    if count is None:
        raise DriftwakeError(f"the brokers do not know the state topic {topic}. Is it being deleted? Try again")
    if count < partitions:
        shared = "If the state is of the shared topology, set --topology shared. " * (count == 1)
        raise UsageError(
            f"the state topic {topic} has {count} partitions and the inputs have {partitions}. {shared}If the inputs "
            "have grown, keys no longer go where their model is: `driftwake reset` drops the state and starts again"
        )
    require_compacted(admin, "state", topic)


def require_compacted(admin: AdminClient, kind: str, topic: str) -> None:
    """Raise unless a topic that holds state is compacted, with no deletion by age."""
    if (policy := (topic_settings(admin, topic) or {}).get("cleanup.policy", "compact")).lower() != "compact":
        raise UsageError(
            f"the {kind} topic {topic} has cleanup.policy={policy}, so Kafka would delete the model. "
            "Set it to compact alone or, if the service cannot change it, create the topic anew"
        )
