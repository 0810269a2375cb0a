"""Notices workers of the group whose settings differ from this one's."""

from collections import deque
from collections.abc import Collection

import structlog
from confluent_kafka import KafkaException, TopicPartition

from driftwake.kafka.protocols import Clients, RestoreConsumer, TopicPartitionKey
from driftwake.ops.monitor import Monitor
from driftwake.runtime.offset_metadata import checksums_in, checksums_of, settings_suffix
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.stored_settings import chosen_settings

log = structlog.get_logger()

_INTERVAL_SECONDS = 10.0
"""Between two rounds of the partitions, and after one that was not answered."""
_STEP_SECONDS = _TIMEOUT_SECONDS = 0.5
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
        self._unread = deque[TopicPartitionKey]()
        self._others: dict[TopicPartitionKey, set[str]] = {}
        """The settings that differ, for each partition where any did when it was last read."""
        self._differing: set[str] = set()

    def with_checksums(self, offsets: list[TopicPartition]) -> list[TopicPartition]:
        """The offsets as they are to be committed."""
        return [
            TopicPartition(one.topic, one.partition, one.offset, f"{one.metadata}{self._suffix}") for one in offsets
        ]

    def check(
        self, clients: Clients, reader: RestoreConsumer, topics: list[str], assigned: Collection[TopicPartitionKey]
    ) -> None:
        """If it is time to, look at the next partition of `topics` that is not `assigned` to this worker.

        One at a time, since the answer waits until no transaction is open on any that is asked for. The admin client
        would not wait, but librdkafka can abort the process if such a request of it is under way in an outage.
        """
        if clients.clock.monotonic() < self._check_at:
            return
        if not self._unread:
            counts = {name: info.partitions for name, info in clients.cluster.topics(topics, 1.0).items() if info}
            self._unread += ((name, one) for name, count in counts.items() for one in range(count))
        while self._unread and self._unread[0] in assigned:
            self._unread.popleft()
        answered = not self._unread or self._read(reader, self._unread.popleft())
        self._check_at = clients.clock.monotonic() + (_STEP_SECONDS if self._unread and answered else _INTERVAL_SECONDS)
        self._others = {tp: names for tp, names in sorted(self._others.items()) if names and tp not in assigned}
        self._report(clients.clock.monotonic())

    def _read(self, reader: RestoreConsumer, tp: TopicPartitionKey) -> bool:
        try:
            (committed,) = reader.committed([TopicPartition(*tp)], _TIMEOUT_SECONDS)
        except KafkaException:
            return False
        if committed.error is None:
            self._others[tp] = self._differing_in(committed.metadata or "")
        return True

    def _report(self, now: float) -> None:
        differing = set[str]().union(*self._others.values())
        self._monitor.workers_settings_differ(len(differing))
        if differing and (differing != self._differing or now >= self._remind_at):
            self._remind_at = now + _REMINDER_SECONDS
            log.warning(
                "other workers of the group have other settings; unless a change is being rolled out, one is a stray",
                name=self._group,
                settings=sorted(differing),
                partitions=[f"{topic}/{partition}" for topic, partition in self._others][:_MAX_LOGGED_PARTITIONS],
            )
        elif self._differing and not differing:
            log.info("the workers of the group have the same settings again")
        self._differing = differing

    def _differing_in(self, metadata: str) -> set[str]:
        theirs = checksums_in(metadata)
        return set() if theirs is None else {name for name, _ in theirs.items() ^ self._own.items()}
