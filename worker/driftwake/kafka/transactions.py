"""The transactional producer. There is one way to recover from any failure: a new producer, then a restore."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeAlias

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from driftwake.errors import DriftwakeError
from driftwake.kafka.errors import raise_if_fatal
from driftwake.kafka.protocols import Clients, Message, Producer
from driftwake.records import Headers

OutgoingRecord: TypeAlias = tuple[bytes | None, bytes | None, Headers | None]
"""A key, a value and headers."""

_TIMEOUT_SECONDS = 10.0
"""By then the broker has timed the transaction out as well."""
_ATTEMPTS = 3
_RECORD_ERRORS = {
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_MSG,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.POLICY_VIOLATION,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
}


class TransactionFailed(Exception):
    """The transaction was aborted, or its outcome is unknown. Either way, memory may be ahead of Kafka."""


class TransactionalProducer:
    """One worker's transactional producer, which begins a transaction at the first `send` or `commit`.

    A failure raises `TransactionFailed`, and the caller then calls `abort`. A record that Kafka rejects three times
    stops the worker.
    """

    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._producer: Producer | None = None
        self._ready = False
        self._open = False
        self._largest_rejected: tuple[int, str, bytes | None, KafkaError] | None = None
        """The largest record that was refused in this transaction: a batch fails as a whole."""
        self._rejection_counts: Counter[tuple[str, bytes | None]] = Counter()

    def init(self) -> bool:
        """Initialize transactions if need be, and tell whether one can begin.

        A new producer first fences its predecessor, and ends whatever that left open.
        """
        if not self._ready:
            self._producer = self._producer or self._clients.producer(self._on_delivery_failure)
            try:
                self._producer.init_transactions(1.0)
                self._ready = True
            except KafkaException as failure:
                raise_if_fatal(failure.args[0])
                if not failure.args[0].retriable():
                    self._producer = None
                    self._clients.clock.sleep(0.5)
        return self._ready

    def send(self, topic: str, records: Iterable[OutgoingRecord], partition: int = -1) -> None:
        """Add records to the transaction. With no `partition`, each goes by its key."""
        producer = self._begin()
        for key, value, headers in records:
            try:
                try:
                    if headers is None:  # Parsing a keyword takes a third of the call.
                        producer.produce(topic, value, key, partition)
                    else:
                        producer.produce(topic, value, key, partition, headers=headers)
                except BufferError:
                    self._flush(producer)
                    producer.produce(topic, value, key, partition, headers=headers)
            except KafkaException as failure:
                self._record_rejection(failure.args[0], topic, key, value)
                raise self._to_exception(failure.args[0]) from None

    def commit(self, offsets: list[TopicPartition], group: object) -> None:
        """Flush, add the input offsets under the consumer's group metadata, and commit."""
        producer = self._begin()
        # Flushed first, so that whoever waits out these offsets then finds all of the transaction's records.
        self._flush(producer)
        try:
            producer.send_offsets_to_transaction(offsets, group, _TIMEOUT_SECONDS)
            producer.commit_transaction(_TIMEOUT_SECONDS)
        except KafkaException as failure:
            raise self._to_exception(failure.args[0]) from None
        self._open = False

    def abort(self) -> None:
        """Abort the open transaction, if there is one, and drop the producer with it."""
        if self._open and self._producer is not None:
            producer, self._producer, self._ready, self._open = self._producer, None, False, False
            producer.purge()
            with suppress(KafkaException):
                producer.abort_transaction(1.0)  # only to spare readers the wait for the next producer
            self._largest_rejected = None

    def close(self) -> None:
        """Abort, and drop even an idle producer: one that is still initializing would fence its successor."""
        self.abort()
        self._producer, self._ready = None, False

    def _begin(self) -> Producer:
        assert self._producer is not None, "tasks run only once `init` has succeeded"
        if not self._open:
            self._open = True
            try:
                self._producer.begin_transaction()
            except KafkaException as failure:
                raise self._to_exception(failure.args[0]) from None
        return self._producer

    def _flush(self, producer: Producer) -> None:
        try:
            if producer.flush(_TIMEOUT_SECONDS):
                raise self._to_exception(KafkaError(KafkaError._TIMED_OUT, "the broker takes no records"))
        except KafkaException as failure:
            raise self._to_exception(failure.args[0]) from None

    def _on_delivery_failure(self, error: KafkaError, message: Message) -> None:
        self._record_rejection(error, message.topic(), message.key(), message.value())

    def _record_rejection(self, error: KafkaError, topic: str, key: bytes | None, value: bytes | None) -> None:
        size = len(key or b"") + len(value or b"")
        if error.code() in _RECORD_ERRORS and (self._largest_rejected is None or size > self._largest_rejected[0]):
            self._largest_rejected = size, topic, key, error

    def _to_exception(self, error: KafkaError) -> Exception:
        with suppress(KafkaException):
            if self._producer is not None:
                self._producer.flush(0)  # brings the reports that say which record it was
        if self._largest_rejected is not None:
            size, topic, key, error = self._largest_rejected
            self._rejection_counts[topic, key] += 1
            if self._rejection_counts[topic, key] >= _ATTEMPTS:
                return DriftwakeError(
                    f"Kafka refused the same record {_ATTEMPTS} times: topic {topic}, key {key and key[:100]!r}, "
                    f"{size:,} bytes: {error.str()}. Nothing is lost; change the topic's settings or rights, "
                    "such as max.message.bytes, and start again."
                )
        else:
            raise_if_fatal(error)
        return TransactionFailed(error.str())
