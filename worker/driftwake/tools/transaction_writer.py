"""Writes changelog records from outside a worker, in transactions that keep within their timeout."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from typing import TypeAlias

from confluent_kafka import KafkaException

from driftwake.kafka.confluent import new_producer
from driftwake.kafka.connection import ConnectionConfig
from driftwake.kafka.protocols import TopicPartitionKey
from driftwake.kafka.topic_reader import TIMEOUT_SECONDS
from driftwake.state.changelog import ChangelogRecord

Changes: TypeAlias = Iterable[tuple[TopicPartitionKey, Iterable[ChangelogRecord]]]
"""What to write to each partition."""

_TRANSACTION_MS = 600_000
_TIMEOUT_SHARE = 0.5
"""A transaction that has been open for this share of its timeout takes no further records."""
_CHUNK_RECORDS = 10_000


class TransactionWriter:
    """A transactional producer for one `write`."""

    def __init__(
        self,
        connection: ConnectionConfig,
        transactional_id: str,
        before_commit: Callable[[], None],
        timeout_ms: int | None = None,
    ) -> None:
        """`before_commit` is called once a transaction's records are delivered, and aborts it by raising."""
        properties = {"transactional.id": transactional_id, "transaction.timeout.ms": timeout_ms or _TRANSACTION_MS}
        # A record that is not delivered fails the commit.
        self._producer = new_producer(connection, lambda *_: None, **properties)
        in_force = (properties | connection.properties("producer"))["transaction.timeout.ms"]
        self._seconds = _TIMEOUT_SHARE * _number(str(in_force)) / 1000
        self._before_commit, self._deadline = before_commit, 0.0
        self.commits = 0

    def write(self, atomic: Changes, rest: Changes, advance: Callable[[int], None]) -> None:
        """Write all in one transaction if its timeout allows. If not, some of `rest` follows in further ones."""
        self._producer.init_transactions(TIMEOUT_SECONDS)
        try:
            self._begin()
            for tp, records in atomic:
                self._produce(tp, records)
            for tp, records in rest:
                remaining = iter(records)
                while chunk := list(islice(remaining, _CHUNK_RECORDS)):
                    if time.monotonic() >= self._deadline:
                        self._commit()
                        self._begin()
                    self._produce(tp, chunk)
                    advance(len(chunk))
            self._commit()
        except BaseException:
            with suppress(KafkaException):
                self._producer.abort_transaction(TIMEOUT_SECONDS)  # or workers would wait for its timeout
            raise

    def abort_earlier(self) -> None:
        """End any transaction that an earlier producer of this id has left open."""
        self._producer.init_transactions(TIMEOUT_SECONDS)

    def _begin(self) -> None:
        self._producer.begin_transaction()
        self._deadline = time.monotonic() + self._seconds

    def _produce(self, tp: TopicPartitionKey, records: Iterable[ChangelogRecord]) -> None:
        (topic, partition), producer = tp, self._producer
        for key, value in records:
            try:
                producer.produce(topic, value, key, partition)
            except BufferError:
                producer.flush(TIMEOUT_SECONDS)
                producer.produce(topic, value, key, partition)

    def _commit(self) -> None:
        self._producer.flush(TIMEOUT_SECONDS)
        self._before_commit()
        self._producer.commit_transaction(TIMEOUT_SECONDS)
        self.commits += 1


def _number(text: str) -> int:
    """A property that librdkafka has accepted, which may be in more forms than Python reads."""
    return int(text) if text.isdecimal() else _TRANSACTION_MS
