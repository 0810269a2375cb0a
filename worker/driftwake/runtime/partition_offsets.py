"""What the brokers say of a task's offsets, with which its restore begins."""

from typing import NamedTuple

from confluent_kafka import KafkaException, TopicPartition

from driftwake.kafka.errors import raise_if_fatal
from driftwake.kafka.protocols import Clients, RestoreConsumer
from driftwake.records import Side
from driftwake.runtime.offset_metadata import token_in
from driftwake.runtime.settings import WorkerSettings

_REQUEST_SECONDS = 1.0


class PartitionOffsets(NamedTuple):
    """The offsets of one task's group, changelog and inputs, from the brokers. Sequences are indexed by `Side`."""

    committed: tuple[int | None, ...]
    ownership_token: str | None
    changelog_start: int
    changelog_end: int
    ranges: list[tuple[int, int]]
    """Each input's first offset and its end."""
    topic_ids: list[str]
    """Of the inputs, and then of the changelog."""
    group: list[TopicPartition]
    """`committed`, as the brokers give it."""

    @property
    def logs_are_short(self) -> bool:
        """Whether the brokers lack what the group has committed, as one may seem to that is still loading its logs."""
        return any(
            committed is not None and (committed > end or not self.changelog_end)
            for committed, (_, end) in zip(self.committed, self.ranges, strict=True)
        )


def fetch_offsets(
    settings: WorkerSettings, clients: Clients, consumer: RestoreConsumer, partitions: list[int]
) -> dict[int, PartitionOffsets]:
    """The offsets of each partition that the brokers fully answer for."""
    cluster = clients.cluster
    inputs = [tp for partition in partitions for tp in settings.inputs(partition)]
    try:
        # This comes first: it waits out the offsets that the last owner has sent and may yet commit.
        found = consumer.committed([TopicPartition(*tp) for tp in inputs], _REQUEST_SECONDS)
    except KafkaException as failure:
        raise_if_fatal(failure.args[0])
        clients.clock.sleep(0.05)
        return {}
    for error in (one.error for one in found if one.error):
        raise_if_fatal(error)
    group = {(one.topic, one.partition): one for one in found if not one.error}
    # Uncommitted ends, since an open transaction of anyone's hides what was committed behind it.
    logs = [*inputs, *map(settings.changelog, partitions)]
    ends, starts = cluster.offsets(logs, "end", _REQUEST_SECONDS), cluster.offsets(logs, "start", _REQUEST_SECONDS)
    names = *settings.topics.inputs, settings.topics.topic("state")
    topics = cluster.topics(names, _REQUEST_SECONDS)
    ids = [info.id for name in names if (info := topics.get(name))]
    fetched = {}
    for partition in partitions:
        topic_partitions, state = settings.inputs(partition), settings.changelog(partition)
        if (
            len(ids) == len(names)
            and state in ends
            and state in starts
            and all(one in group and one in ends and one in starts for one in topic_partitions)
        ):
            fetched[partition] = PartitionOffsets(
                committed=tuple(group[one].offset if group[one].offset >= 0 else None for one in topic_partitions),
                ownership_token=token_in(group[topic_partitions[Side.FEATURES]].metadata),
                changelog_start=starts[state],
                changelog_end=ends[state],
                ranges=[(starts[one], ends[one]) for one in topic_partitions],
                topic_ids=ids,
                group=[group[one] for one in topic_partitions],
            )
    if not fetched:
        clients.clock.sleep(0.05)
    return fetched
