"""Notices workers of the group whose settings differ from this one's."""

from collections.abc import Collection

import structlog
from confluent_kafka import TopicPartition

from driftwake.kafka.protocols import Clients, TopicPartitionKey
from driftwake.ops.monitor import Monitor
from driftwake.runtime.offset_metadata import checksums_in, checksums_of, settings_suffix
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.stored_settings import chosen_settings

log = structlog.get_logger()

_INTERVAL_SECONDS = 10.0
_REMINDER_SECONDS = 600.0
_MAX_LOGGED_PARTITIONS = 10


class SettingsWatch:
    """Commits checksums of this worker's settings with its offsets, and compares those of the other partitions.

    The stored settings cannot show a stray worker, which replaces them with its first commit and may be one that nobody
    scrapes. The offsets show it to every worker, until its partitions return to workers that agree.
    """

    def __init__(self, settings: WorkerSettings, monitor: Monitor) -> None:
        self._group, self._monitor = settings.topics.group, monitor
        self._own = checksums_of(chosen_settings(settings))
        self._suffix = settings_suffix(self._own)
        self._check_at = self._remind_at = float("-inf")
        self._differing: set[str] = set()

    def with_checksums(self, offsets: list[TopicPartition]) -> list[TopicPartition]:
        """The offsets as they are to be committed."""
        return [
            TopicPartition(one.topic, one.partition, one.offset, f"{one.metadata}{self._suffix}") for one in offsets
        ]

    def check(self, clients: Clients, topics: Collection[str], assigned: Collection[TopicPartitionKey]) -> None:
        """Every ten seconds, compare the partitions of `topics` that are not `assigned` to this worker."""
        if (now := clients.clock.monotonic()) < self._check_at:
            return
        self._check_at = now + _INTERVAL_SECONDS
        if (committed := clients.cluster.offset_metadata(self._group, 1.0)) is None:
            return
        others = {
            tp: names
            for tp, metadata in sorted(committed.items())
            if tp[0] in topics and tp not in assigned and (names := self._differing_in(metadata))
        }
        differing = set[str]().union(*others.values())
        self._monitor.workers_settings_differ(len(differing))
        if differing and (differing != self._differing or now >= self._remind_at):
            self._remind_at = now + _REMINDER_SECONDS
            log.warning(
                "other workers of the group have other settings; unless a change is being rolled out, one is a stray",
                name=self._group,
                settings=sorted(differing),
                partitions=[f"{topic}/{partition}" for topic, partition in others][:_MAX_LOGGED_PARTITIONS],
            )
        elif self._differing and not differing:
            log.info("the workers of the group have the same settings again")
        self._differing = differing

    def _differing_in(self, metadata: str) -> set[str]:
        theirs = checksums_in(metadata)
        return set() if theirs is None else {name for name, _ in theirs.items() ^ self._own.items()}
