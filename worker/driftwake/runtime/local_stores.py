"""A worker's folders in `state_dir`: whether a restore can go on from one, and when one is removed."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import structlog

from driftwake.kafka.protocols import Clients
from driftwake.ops.monitor import Monitor, RebuildReason
from driftwake.pipeline.learn import MODEL_STORES
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.state_reader import FolderReader, MemoryReader, StateReader
from driftwake.state.database import DatabaseDamaged, disk_error
from driftwake.state.directory import StateDirectory, partition_of
from driftwake.state.folder import Origin, StoreFolder

log = structlog.get_logger()

UNASSIGNED_SECONDS = 600.0
"""How long the store of a partition that has moved away is kept, in case it comes back, unless space is short."""
_SPARE_BYTES = 64 * 1024 * 1024
_INTERVAL_SECONDS = 2.0
_MOST_DAMAGES, _DAMAGE_SECONDS = 3, 3600.0


class ChangelogRange(NamedTuple):
    """A changelog partition as the brokers have it now."""

    topic_id: str
    start: int
    end: int


class LocalStores:
    """Gives each restore its `StateReader`. With no directory, all are in memory and there is nothing else to do."""

    def __init__(
        self, settings: WorkerSettings, clients: Clients, monitor: Monitor, directory: StateDirectory | None
    ) -> None:
        self._settings, self._clients, self._monitor, self._directory = settings, clients, monitor, directory
        self._folders: dict[int, StoreFolder] = {}
        self._discarded: set[int] = set()
        """Partitions whose store is missing because it was removed here, which has been logged."""
        self._unassigned_since: dict[int, float] = {}
        self._damaged_at: dict[int, list[float]] = {}
        self._maintained_at = float("-inf")

    def reader(self, partition: int, changelog: ChangelogRange) -> StateReader:
        """Begin a partition's restore. Its earlier task, if it had one, must not be used again."""
        if (directory := self._directory) is None:
            return MemoryReader()
        origin = Origin(self._settings.topics.topic("state"), changelog.topic_id, partition)
        try:
            folder = self._open(directory, partition)
            unusable = None if folder.is_new else _unusable(folder, origin, changelog)
        except DatabaseDamaged as damage:
            unusable = "damaged", damage.cause
        if unusable:
            self._discard(partition, *unusable)
            folder = self._open(directory, partition)
        if folder.is_new and changelog.end and partition not in self._discarded:
            self._report_rebuild(partition, "missing", "the folder has no store of this partition")
        self._discarded.discard(partition)
        folder.checkpoint.origin, self._folders[partition] = origin, folder
        return FolderReader(folder, changelog.end, partial(self._discard, partition, "too_old"))

    def discard_damaged(self, damage: DatabaseDamaged) -> None:
        """Remove a store that has failed while in use. A disk that goes on damaging it stops the worker."""
        partition, now = partition_of(damage.path), self._clients.clock.monotonic()
        assert partition is not None
        times = [time for time in self._damaged_at.get(partition, ()) if time > now - _DAMAGE_SECONDS]
        self._damaged_at[partition] = [*times, now]
        self._discard(partition, "damaged", damage.cause)
        if len(times) + 1 >= _MOST_DAMAGES:
            raise disk_error(damage.path, f"it was damaged {_MOST_DAMAGES} times within an hour ({damage.cause})")

    def maintain(self, assigned: Collection[int]) -> None:
        """Move the checkpoints on, report sizes, and remove what is no longer needed. Call it between transactions."""
        now = self._clients.clock.monotonic()
        if (directory := self._directory) is None or now < self._maintained_at + _INTERVAL_SECONDS:
            return
        self._maintained_at, sizes, free = now, directory.sizes(), directory.free_bytes()
        short_of_space = free is not None and free < sum(sizes.values()) // 4 + _SPARE_BYTES
        since = self._unassigned_since = {
            partition: self._unassigned_since.get(partition, now) for partition in sizes if partition not in assigned
        }
        for partition in since:
            self._folders.pop(partition, None)
            directory.release(partition)
            if short_of_space or now >= since[partition] + UNASSIGNED_SECONDS:
                directory.remove(partition)
                log.info("the store of a partition that has moved away is removed", partition=partition)
                del sizes[partition]
        self._monitor.disk(sizes, free)
        self._advance_offsets()

    def _advance_offsets(self) -> None:
        """Give the next commits an end offset. One that succeeds shows that nobody else had committed before it."""
        used = {
            self._settings.changelog(partition): folder
            for partition, folder in self._folders.items()
            if folder.checkpoint.offset == folder.next_offset
        }
        for tp, end in (self._clients.cluster.offsets(list(used), "end", 1.0) if used else {}).items():
            used[tp].next_offset = max(used[tp].next_offset, end)

    def _open(self, directory: StateDirectory, partition: int) -> StoreFolder:
        return StoreFolder(directory.open(partition), MODEL_STORES if self._settings.shared else ())

    def _discard(self, partition: int, reason: RebuildReason, cause: str) -> None:
        assert self._directory is not None
        self._report_rebuild(partition, reason, cause)
        self._folders.pop(partition, None)
        self._directory.remove(partition)
        self._discarded.add(partition)

    def _report_rebuild(self, partition: int, reason: RebuildReason, cause: str) -> None:
        write = log.info if reason == "missing" else log.warning
        write("the store in state_dir is rebuilt from the changelog", partition=partition, reason=reason, cause=cause)
        self._monitor.rebuilt(reason)


def _unusable(folder: StoreFolder, origin: Origin, changelog: ChangelogRange) -> tuple[RebuildReason, str] | None:
    """Why the changelog's tail cannot bring a folder up to date, as far as that shows before it is read."""
    stored, offset = folder.checkpoint.origin, folder.checkpoint.offset
    if stored != origin:
        return "foreign", f"it is of another deployment or topic: {_describe(stored)}, and not {_describe(origin)}"
    if offset >= changelog.end:
        return "ahead", f"it is ahead of the changelog: at offset {offset}, where that ends at {changelog.end}"
    if offset < changelog.start:
        return "too_old", f"it is at offset {offset}, and the changelog now starts at {changelog.start}"
    return None


def _describe(origin: Origin) -> str:
    return f"partition {origin.partition} of {origin.topic} with the id {origin.topic_id}"
