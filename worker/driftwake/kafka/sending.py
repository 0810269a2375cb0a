"""Sending records to the input topics, as a user's own producer would."""

from typing import Any, cast

from confluent_kafka import KafkaError, KafkaException, Producer

from driftwake.errors import DriftwakeError
from driftwake.kafka.brokers import new_producer
from driftwake.kafka.clients import Message
from driftwake.kafka.connection import ConnectionConfig
from driftwake.records import Headers


class Sender:
    """Holds a bounded number of records, and raises soon after one of them was not delivered."""

    def __init__(self, connection: ConnectionConfig) -> None:
        # The producer's callback must not refer to us, or the cycle would keep its threads until the interpreter ends.
        failures: list[DriftwakeError] = []
        self._failures = failures

        def note(error: KafkaError, message: Message) -> None:
            if not failures:
                failures.append(_undelivered(message.topic(), message.key(), error))

        self._producer = cast(Producer, new_producer(connection, note, **{"message.timeout.ms": 30_000}))

    def send(
        self,
        topic: str,
        key: bytes | None,
        value: bytes | None,
        timestamp: int,
        partition: int = -1,
        headers: Headers | None = None,
    ) -> None:
        while True:
            try:
                self._producer.produce(topic, value, key, partition, timestamp=timestamp, headers=cast(Any, headers))
                return
            except BufferError:
                self.poll(0.05)
            except KafkaException as failure:
                raise _undelivered(topic, key, failure.args[0]) from None

    def poll(self, seconds: float = 0) -> None:
        self._producer.poll(seconds)
        if self._failures:
            self._producer.purge()
            raise self._failures[0]

    def flush(self) -> None:
        while self._producer.flush(0.1):  # in slices, so that Ctrl-C is heard
            self.poll()
        self.poll()


def _undelivered(topic: str, key: bytes | None, error: KafkaError) -> DriftwakeError:
    return DriftwakeError(
        f"Kafka did not take the record with key {key and key[:100]!r} for {topic}: {error.str()}. "
        "Records before it may have been sent"
    )
