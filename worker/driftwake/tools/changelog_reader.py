"""Reading the changelog topic from outside a worker, with no store's values in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from driftwake.kafka.range_scan import OffsetRanges
from driftwake.state.changelog import ChangelogTable, Entries
from driftwake.state.manifest import MANIFEST_KEY
from driftwake.tools.admin import Deployment
from driftwake.tools.key_set import KeySet

_PROGRESS_EVERY = 10_000


@dataclass
class PartitionKeys:
    """What one partition holds: the records of its manifest, and the keys of all else."""

    manifest: ChangelogTable = field(default_factory=ChangelogTable)
    keys: KeySet = field(default_factory=KeySet)


def read_records(
    deployment: Deployment, ranges: OffsetRanges, advance: Callable[[int], None] = lambda _: None
) -> Iterator[tuple[int, bytes, bytes | None]]:
    """The partition, key and value of each committed record."""
    for count, message in enumerate(deployment.read(ranges), 1):
        yield message.partition(), message.key() or b"", message.value()
        if count % _PROGRESS_EVERY == 0:
            advance(_PROGRESS_EVERY)


def read_manifests(deployment: Deployment, ranges: OffsetRanges, advance: Callable[[int], None]) -> dict[int, Entries]:
    """The manifest records of each partition that has any."""
    tables = {partition: ChangelogTable() for _, partition in ranges}
    for partition, key, value in read_records(deployment, ranges, advance):
        if key.startswith(MANIFEST_KEY):
            tables[partition].apply(key, value)
    return {partition: table.entries for partition, table in tables.items() if table.entries}


def read_keys(deployment: Deployment, ranges: OffsetRanges, advance: Callable[[int], None]) -> dict[int, PartitionKeys]:
    """The manifest and the other keys of each partition that has any."""
    found = {partition: PartitionKeys() for _, partition in ranges}
    for partition, key, value in read_records(deployment, ranges, advance):
        one = found[partition]
        (one.manifest if key.startswith(MANIFEST_KEY) else one.keys).apply(key, value)
    return {partition: one for partition, one in found.items() if one.manifest.entries or one.keys}
