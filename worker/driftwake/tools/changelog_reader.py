"""Reading the changelog topic from outside a worker."""

from collections.abc import Callable

from driftwake.kafka.protocols import TopicPartitionKey
from driftwake.state.changelog import ChangelogTable, Entries
from driftwake.state.manifest import MANIFEST_KEY
from driftwake.tools.admin import Deployment, OffsetRanges

_PROGRESS_EVERY = 10_000


def read_manifests(
    deployment: Deployment, ranges: OffsetRanges, advance: Callable[[int], None], *, all_keys: bool = False
) -> dict[int, Entries]:
    """The manifest records of each partition that has any. With `all_keys`, also the other keys, with empty values."""
    tables = {partition: ChangelogTable() for _, partition in ranges}
    for count, message in enumerate(deployment.read(ranges), 1):
        key, value = message.key() or b"", message.value()
        if key.startswith(MANIFEST_KEY):
            tables[message.partition()].apply(key, value)
        elif all_keys:
            tables[message.partition()].apply(key, value and b"")
        if count % _PROGRESS_EVERY == 0:
            advance(_PROGRESS_EVERY)
    return {partition: table.entries for partition, table in tables.items() if table.entries}


def read_partition(deployment: Deployment, topic_partition: TopicPartitionKey, offsets: range) -> Entries:
    """The latest value of every key in one partition, as a worker restores them."""
    table = ChangelogTable()
    for message in deployment.read({topic_partition: offsets}):
        table.apply(message.key() or b"", message.value())
    return table.entries
