"""Creating the topics that a worker needs, before its loop starts."""

from confluent_kafka.admin import AdminClient

from driftwake.errors import DriftwakeError
from driftwake.kafka.config import INTERNAL_KINDS
from driftwake.kafka.internal_topics import INTERNAL_TOPICS, TopicLayout, check_internal_topic
from driftwake.kafka.topics import STATE_SETTINGS, PartitionCounts, check_state_topic, create_missing, input_counts
from driftwake.runtime.settings import WorkerSettings


def own_topics(settings: WorkerSettings, partitions: int) -> list[tuple[list[str], TopicLayout]]:
    """The topics that a worker writes, grouped by how it creates them. The features have so many `partitions`."""
    used = settings.used_topics
    groups = [([used["state"]], TopicLayout(1 if settings.shared else partitions, STATE_SETTINGS))]
    groups += [([used[kind]], layout) for kind, layout in INTERNAL_TOPICS.items() if kind in used]
    others = {*settings.topics.inputs, *(topics[0] for topics, _ in groups)}
    return [([topic for topic in used.values() if topic not in others], TopicLayout(partitions, {})), *groups]


def ensure_topics(admin: AdminClient, settings: WorkerSettings) -> PartitionCounts:
    """Create the missing output, changelog and internal topics, and return each input's number of partitions."""
    counts = input_counts(admin, settings.topics.inputs, shared=settings.shared)
    partitions, errors = counts[settings.topics.topic("features")], []
    for topics, layout in own_topics(settings, partitions):
        try:
            create_missing(admin, topics, *layout)
        except DriftwakeError as error:
            errors.append(str(error))
    if errors:
        raise DriftwakeError("\n".join(errors))
    check_state_topic(admin, settings.topics.topic("state"), 1 if settings.shared else partitions)
    for kind in INTERNAL_KINDS if settings.shared else ():
        check_internal_topic(admin, kind, settings.topics.topic(kind))
    return counts
