"""Polls the group's consumer, sorts its messages by partition, and has them decoded."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import structlog
from confluent_kafka import KafkaError

from driftwake.errors import DriftwakeError
from driftwake.formats.decoding import Decoder, RegistryUnavailable
from driftwake.kafka.errors import raise_if_fatal
from driftwake.kafka.protocols import Clock, Consumer, Message, TopicPartitionKey
from driftwake.ops.monitor import Monitor
from driftwake.runtime.commit_schedule import COMMIT_SECONDS, CommitSchedule
from driftwake.runtime.input_partition import InputPartition

log = structlog.get_logger()

_MAX_POLL_RECORDS = 4000
_REGISTRY_RETRY_SECONDS = 2.0
_QUIET_SECONDS = 1.0
"""After so long without a message, only a new one needs a prompt answer, and that ends a poll's wait."""
_QUIET_POLL_SECONDS = 0.2


class Polled(NamedTuple):
    """The messages of one poll."""

    batches: dict[TopicPartitionKey, list[Message]]
    """Records and EOF events."""
    lost: set[TopicPartitionKey]
    """The partitions whose next offset is out of range."""


class Poller:
    """Chooses the size and the wait of each poll, and pauses inputs while the Schema Registry fails."""

    def __init__(
        self, consumer: Consumer, decoder: Decoder, clock: Clock, monitor: Monitor, schedule: CommitSchedule
    ) -> None:
        self._consumer, self._decoder, self._clock, self._monitor = consumer, decoder, clock, monitor
        self._schedule = schedule
        self._last_poll_empty = False
        self._busy_at = clock.monotonic()
        self._whole_batches_until = 0.0

    def poll(self, backlogs: list[bool], restoring: bool) -> list[Message]:
        """It waits only if no task has a backlog and none is being restored. The group's callbacks run within it."""
        now, waits = self._clock.monotonic(), not (restoring or any(backlogs))
        if not waits:
            count, seconds = 1 if all(backlogs) else _MAX_POLL_RECORDS, 0.0
        elif self._last_poll_empty and now >= self._whole_batches_until:
            # A call waits its whole timeout for a full batch, so only one for a single record can wait long.
            count, seconds = 1, _QUIET_POLL_SECONDS if now > self._busy_at + _QUIET_SECONDS else COMMIT_SECONDS / 2
        else:
            count, seconds = _MAX_POLL_RECORDS, 0.01
        messages = self._consumer.consume(count, seconds)
        self._last_poll_empty = not messages
        if messages or not waits:
            self._busy_at = self._clock.monotonic()
        self._schedule.polled(had_time=waits and len(messages) < _MAX_POLL_RECORDS)
        return messages

    def decode(self, polled: Iterable[tuple[InputPartition, Callable[[Decoder], None]]]) -> None:
        """Call the function that decodes each input's messages. Once the Schema Registry fails, pause the rest."""
        outage = False
        for source, add_records in polled:
            # A batch can straddle a rebalance. What is dropped here is fetched again, after a seek.
            if source.paused:
                continue
            try:
                if not outage:
                    add_records(self._decoder)
                    continue
            except RegistryUnavailable as failure:
                log.warning("records wait for the Schema Registry", cause=str(failure))
                self._monitor.registry_failed()
                # Whether its schema id is a stray one may show only in the records behind it.
                self._whole_batches_until = self._clock.monotonic() + 5 * _REGISTRY_RETRY_SECONDS
                outage = True
            source.pause(self._consumer, until=self._clock.monotonic() + _REGISTRY_RETRY_SECONDS)


def by_partition(messages: list[Message]) -> Polled:
    """Sort a poll's messages. The consumer's errors are logged, or raised if they are fatal."""
    batches: dict[TopicPartitionKey, list[Message]] = defaultdict(list)
    lost = set()
    for message in messages:
        error = message.error()
        if error is None or error.code() == KafkaError._PARTITION_EOF:
            batches[message.topic(), message.partition()].append(message)
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            lost.add((message.topic(), message.partition()))
        else:
            raise_if_fatal(error)
            if error.code() == KafkaError._FATAL:
                raise DriftwakeError(f"The consumer has failed permanently: {error.str()}")
            log.warning("the consumer reports an error", error=error.str())
    return Polled(batches, lost)
