"""The internal topics of the shared topology: how they are created, and what an existing one must be like."""

from collections.abc import Mapping
from typing import NamedTuple

from confluent_kafka.admin import AdminClient

from driftwake.durations import DAY
from driftwake.errors import DriftwakeError, UsageError
from driftwake.kafka.config import InternalKind
from driftwake.kafka.topics import EXPECTED_SECONDS, STATE_SETTINGS, partition_counts, require_compacted, topic_settings

MODEL_PARTITION, SOURCES_PARTITION = 0, 1
"""Of the checkpoint topic. Of the other two, and of the state topic, only partition 0 is used."""
RETENTION_BYTES = 2**30
"""Several times what the sources may have written to the repartition topic before the shared task has read it."""


class TopicLayout(NamedTuple):
    partitions: int
    settings: Mapping[str, str]
    """Most important first."""


def _log_settings(retention_ms: int) -> dict[str, str]:
    return {
        "cleanup.policy": "delete",
        "retention.bytes": str(RETENTION_BYTES),
        "retention.ms": str(retention_ms),
        "segment.bytes": str(100 * 2**20),  # Kafka deletes whole segments
    }


INTERNAL_TOPICS: dict[InternalKind, TopicLayout] = {
    # Not by age: what is unread when all workers stop must still be there however late they start again.
    "repartition": TopicLayout(1, _log_settings(-1)),
    "examples": TopicLayout(1, _log_settings(7 * DAY)),
    "checkpoint": TopicLayout(2, STATE_SETTINGS),
}


def check_internal_topic(admin: AdminClient, kind: InternalKind, topic: str) -> None:
    """Raise if an existing internal topic has too few partitions, or a cleanup policy that would lose records."""
    wanted = INTERNAL_TOPICS[kind].partitions
    count = partition_counts(admin, [topic], EXPECTED_SECONDS, lambda found: found[topic] >= wanted).get(topic)
    if count is None:
        raise DriftwakeError(f"the brokers do not know the {kind} topic {topic}. Is it being deleted? Try again")
    if count < wanted:
        raise UsageError(f"the {kind} topic {topic} has {count} partition, and needs {wanted}. Add one")
    if kind == "checkpoint":
        require_compacted(admin, kind, topic)
    elif "compact" in (policy := (topic_settings(admin, topic) or {}).get("cleanup.policy", "")).lower():
        raise UsageError(
            f"the {kind} topic {topic} has cleanup.policy={policy}, so Kafka would delete records before they are "
            "read. Set it to delete"
        )
